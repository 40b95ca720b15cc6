"""What the code of a loop nest tells, on each architecture, and what a sample adds to it."""

import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.unwind.access.nests.chains import longest_chain
from hpcprof.unwind.access.nests.counting import Counters
from hpcprof.unwind.access.nests.evolution import Evolution
from hpcprof.unwind.access.nests.forest import Forest
from hpcprof.unwind.access.nests.readings import Frame, Reading
from hpcprof.unwind.access.nests.streams import Motion, find_streams, split_distant
from hpcprof.unwind.access.nests.work import block_frequencies, count_work
from hpcprof.unwind.arch import x86_64
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.arithmetic import arithmetic
from hpcprof.unwind.instructions.function import Function, function_at
from hpcprof.unwind.instructions.graph import reach
from hpcprof.unwind.instructions.instruction import instruction_set

COMPILERS = {
    "x86_64": "x86_64-linux-gnu-gcc",
    "aarch64": "aarch64-linux-gnu-gcc",
    "ppc64le": "powerpc64le-linux-gnu-gcc",
}


@pytest.mark.parametrize(
    ("architecture", "text", "flops", "bits"),
    [
        ("x86_64", "vfmadd231pd zmm0, zmm1, zmmword ptr [rax]", 16, 512),
        ("x86_64", "mulps xmm0, xmm1", 4, 128),
        ("x86_64", "vdivsd xmm0, xmm1, xmm2", 1, 64),
        ("x86_64", "vpaddd ymm0, ymm1, ymm2", 0, 256),
        ("x86_64", "vandpd ymm0, ymm1, ymm2", 0, 0),
        ("x86_64", "cvtsi2sd xmm0, rax", 0, 0),
        ("x86_64", "fmulp st(1)", 1, 64),
        ("aarch64", "fmla v0.4s, v1.4s, v2.s[0]", 8, 128),
        ("aarch64", "fmadd d0, d1, d2, d3", 2, 64),
        ("aarch64", "madd x0, x1, x2, x3", 0, 0),
        ("ppc64le", "xvmaddadp vs0, vs1, vs2", 4, 128),
        ("ppc64le", "fadds f0, f1, f2", 1, 32),
    ],
)
def test_an_instructions_operations_and_width(architecture, text, flops, bits):
    found = arithmetic(architecture, text)
    assert (found.flops, found.vector_bits) == (flops, bits)


def test_operations_on_scalable_vectors_are_unknown():
    flops = arithmetic("aarch64", "fadd z0.d, p0/m, z0.d, z1.d").flops
    assert flops != flops


@pytest.fixture(scope="module", params=COMPILERS)
def innermost(request, build):
    flags = "-fno-tree-vectorize", "-fno-unroll-loops", "-fno-reorder-blocks"
    binary = Binary.open(str(build("nests.c", *flags, compiler=COMPILERS[request.param])))
    symbols = binary.function_symbols
    starts = {symbols.name(n): int(start) for n, start in enumerate(symbols.starts)}

    def study(name):
        forest = Forest(function_at(binary, starts[name]))
        evolution = Evolution(binary, forest, range(len(forest.spans)))
        return evolution, max(evolution.carried, key=lambda loop: len([*loop.outwards()]))

    return study


@pytest.mark.parametrize(
    ("name", "motions", "flops", "chain"),
    [
        ("triad", [Motion.STEADY] * 3, 2, None),
        ("stencil", [Motion.STEADY] * 4, 2, None),
        ("sparse", [Motion.STEADY, Motion.STEADY, Motion.INDIRECT], 2, "reduction"),
        ("total", [Motion.STEADY], 1, "reduction"),
        ("filter", [Motion.STEADY] * 2, 2, "recurrence"),
        ("chase", [Motion.CHASE], 0, "integer"),
    ],
)
def test_a_loops_streams_work_and_chain(innermost, name, motions, flops, chain):
    evolution, loop = innermost(name)
    assert sorted(each.motion for each in find_streams(evolution, loop)) == motions
    work = count_work(evolution, loop, block_frequencies(evolution.forest, loop, {}))
    assert (work.flops, work.divides) == (flops, name == "filter")
    found = longest_chain(evolution, loop)
    assert (found and found.kind) == chain


def assembled(build, tmp_path, code):
    if platform.machine() != "x86_64":
        pytest.skip("the assembler here is not for x86-64")
    source = tmp_path / "nest.S"
    source.write_text(f".intel_syntax noprefix\n.type f, @function\nf: {code}; ret\n.size f, .-f\n")
    binary = Binary.open(str(build(source, "-nostdlib", "-shared")))
    forest = Forest(function_at(binary, int(binary.function_symbols.starts[0])))
    return Evolution(binary, forest, range(len(forest.spans)))


def reading_at_nop(evolution, stack=None, **registers):
    (index,) = (at for at, each in evolution.code.items() if each.text == "nop")
    values = [0] * x86_64.ARCHITECTURE.register_count
    for name, value in registers.items():
        values[getattr(x86_64, name.upper())] = value
    return Reading(evolution, index, Frame(values, (stack or {}).get), 0)


def count_at_nop(evolution, loop, stack=None, **registers):
    return Counters(evolution, loop).read(reading_at_nop(evolution, stack, **registers))


@pytest.mark.parametrize(("branch", "trips"), [("jne", 10), ("jl", 10), ("jle", 11)])
def test_a_sample_gives_the_trip_count_and_the_iterations_left(build, tmp_path, branch, trips):
    evolution = assembled(
        build, tmp_path, f"xor eax, eax; 1: add rax, 8; nop; cmp rax, rdx; {branch} 1b"
    )
    count = count_at_nop(evolution, *evolution.carried, ax=32, dx=80)
    assert ([*count.counters.values()], count.left, count.trips) == ([3], trips - 3, trips)


@pytest.mark.parametrize(
    ("advance", "counter"),
    [("inc dword ptr [rsp + 12]", 7), ("movq rax, xmm3; add rax, 800; movq xmm3, rax", 5)],
)
def test_an_outer_counter_is_read_from_the_frame_or_from_an_inner_pointer(
    build, tmp_path, advance, counter
):
    inner = "movq rsi, xmm3; xor eax, eax; 2: nop; inc rax; cmp rax, rdx; jne 2b"
    evolution = assembled(build, tmp_path, f"1: {inner}; {advance}; jmp 1b")
    outer, _ = evolution.carried
    count = count_at_nop(evolution, outer, {0x1008: 7 << 32}, si=4000, sp=0x1000)
    assert set(count.counters.values()) == {counter}


def test_a_loop_whose_first_test_was_copied_before_it_keeps_its_counter(build, tmp_path):
    evolution = assembled(
        build,
        tmp_path,
        "test edi, edi; je 2f; 1: add rcx, rcx; jmp 3f; 2: add rsi, rsi;"
        "3: nop; inc rbx; cmp rbx, rdx; je 4f; test edi, edi; je 2b; jmp 1b; 4:",
    )
    (loop,) = evolution.carried
    count = count_at_nop(evolution, loop, bx=5, dx=9)
    assert ([*count.counters.values()], count.trips) == ([5], None)


@pytest.mark.parametrize(
    ("guard", "is_entered"),
    [
        ("test edx, edx", True),
        ("cmp dword ptr [rdi + rbx*4], 0", False),
        ("test bl, 1", False),
        # As a compiler tests whether two arrays overlap:
        ("lea r8, [rdi + rbx*8]; cmp r8, r9; setae al; cmp r10, r8; seta cl; or al, cl", True),
        ("cmp rbx, r9; setae al; cmp r10, [rdi + rbx*8]; seta cl; test al, cl", False),
    ],
)
def test_a_loop_behind_a_test_of_data_is_not_always_entered(build, tmp_path, guard, is_entered):
    evolution = assembled(
        build,
        tmp_path,
        f"1: {guard}; je 3f; xor eax, eax; 2: inc rax; cmp rax, rdx; jne 2b;"
        "3: inc rbx; cmp rbx, rsi; jne 1b",
    )
    _, inner = evolution.carried
    assert Counters(evolution, inner).is_always_entered is is_entered


@given(st.lists(st.tuples(st.sampled_from([0x75, 0x75, 0xEB]), st.integers(0, 12)), max_size=12))
def test_any_control_flow_gives_nested_loops_that_hold_all_its_cycles(branches):
    code = b"".join(
        bytes([0x48, 0xFF, 0xC0, opcode, (min(to, len(branches)) - at - 1) * 5 % 256])
        for at, (opcode, to) in enumerate(branches)
    )
    forest = Forest(Function(instruction_set("x86_64"), 0, code + b"\xc3"))
    for block, loop in enumerate(forest.loop_of):
        is_on_cycle = block in reach(forest.successors[block], forest.successors.__getitem__)
        assert bool(loop) == is_on_cycle
        assert all(loop.blocks <= each.blocks for each in (loop.outwards() if loop else ()))
        if loop and forest.has_one_entry(loop):
            assert all(forest.dominates(loop.header, each) for each in loop.blocks)
            assert loop.size == sum(len(forest.spans[each]) for each in loop.blocks)
    evolution = Evolution(None, forest, range(len(forest.spans)))
    for loop in evolution.carried:
        Counters(evolution, loop)
        longest_chain(evolution, loop)


@pytest.mark.parametrize(("guard", "is_skipped"), [("je 2f", True), ("nop", False)])
def test_a_sum_behind_an_if_is_no_chain_and_its_work_is_a_guess(build, tmp_path, guard, is_skipped):
    evolution = assembled(
        build,
        tmp_path,
        f"1: cmp dword ptr [rdi + rbx*4], 0; {guard}; movsd xmm0, [rdx + rcx*8];"
        "addsd xmm0, xmm1; movsd [rdx + rcx*8], xmm0; 2: inc rbx; cmp rbx, rsi; jne 1b",
    )
    (loop,) = evolution.carried
    work = count_work(evolution, loop, dict.fromkeys(loop.own, 1))
    assert (work.flops, work.guessed_flops) == (1, is_skipped)
    assert (longest_chain(evolution, loop) is None) == is_skipped


def test_a_slot_is_read_at_the_size_of_what_it_holds_now(build, tmp_path):
    evolution = assembled(
        build,
        tmp_path,
        "mov [rsp + 8], rdi; mov dword ptr [rsp + 8], 0; 1: nop; inc dword ptr [rsp + 8]; jmp 1b",
    )
    count = count_at_nop(evolution, *evolution.carried, {0x1008: 0x4008 << 48 | 7}, sp=0x1000)
    assert [*count.counters.values()] == [7]


def test_copies_of_a_test_may_compare_either_way_round(build, tmp_path):
    evolution = assembled(
        build,
        tmp_path,
        "1: nop; inc rax; test esi, esi; je 2f; cmp rax, rdx; jne 1b; ret; 2: cmp rdx, rax; jne 1b",
    )
    assert count_at_nop(evolution, *evolution.carried, ax=3, dx=10).left == 7


def test_a_counter_survives_an_inner_loop_that_saves_and_restores_it(build, tmp_path):
    inner = "2: nop; mov [rsp + 8], rcx; xor ecx, ecx; mov rcx, [rsp + 8]; dec rax; jne 2b"
    evolution = assembled(build, tmp_path, f"1: mov eax, 9; {inner}; add rcx, 8; jmp 1b")
    outer, _ = evolution.carried
    assert set(count_at_nop(evolution, outer, cx=48).counters.values()) == {6}


def test_a_gap_that_closes_from_either_end_counts_down(build, tmp_path):
    evolution = assembled(
        build,
        tmp_path,
        "1: nop; cmp byte ptr [rdi + rax], 0; je 2f; inc rax; jmp 3f; 2: dec rdx;"
        "3: cmp rdx, rax; jg 1b",
    )
    assert count_at_nop(evolution, *evolution.carried, ax=30, dx=100).left == 70


@pytest.mark.parametrize(
    ("guard", "trips"), [("cmp dword ptr [rsi], -1", 12), ("cmp byte ptr [rbp + rbx], 0", None)]
)
def test_a_row_that_ends_at_a_sentinel_shows_its_length_afterwards(build, tmp_path, guard, trips):
    evolution = assembled(
        build,
        tmp_path,
        f"1: mov rsi, [rdi + rbx*8]; {guard}; je 3f; mov rdx, rsi;"
        "2: add rdx, 16; cmp dword ptr [rdx], -1; jne 2b; 3: nop; inc rbx; jmp 1b",
    )
    _, row = evolution.carried
    reading = reading_at_nop(evolution, si=0x5000, dx=0x5000 + 12 * 16)
    assert Counters(evolution, row).last_trips(reading) == trips


@pytest.mark.parametrize(
    ("guard", "resumes"),
    [
        ("", True),
        ("ucomisd xmm0, [rbp + rbx*8]; je 3f", True),
        ("cmp [rbp + rbx], cl; je 3f", False),
    ],
)
def test_a_running_index_does_not_count_rows_that_a_mask_skips(build, tmp_path, guard, resumes):
    evolution = assembled(
        build,
        tmp_path,
        f"1: {guard}; mov rax, [rdi + rbx*8]; mov rdx, [rdi + rbx*8 + 8];"
        "2: inc rax; cmp rax, rdx; jne 2b; 3: inc rbx; jmp 1b",
    )
    _, row = evolution.carried
    assert Counters(evolution, row).resumes is resumes


@pytest.mark.parametrize(("otherwise", "resumes"), [("", True), ("addsd xmm1, xmm0;", False)])
def test_a_copy_of_the_latch_is_no_else(build, tmp_path, otherwise, resumes):
    latch = "inc rbx; cmp rbx, rsi; jne 1b; ret"
    evolution = assembled(
        build,
        tmp_path,
        "1: mov rax, [rdi + rbx*8]; ucomisd xmm0, [rbp + rax*8]; jp 4f; je 3f;"
        "4: mov rdx, [rdi + rbx*8 + 8];"
        f"2: inc rax; cmp rax, rdx; jne 2b; {latch}; 3: {otherwise} {latch}",
    )
    _, row = evolution.carried
    assert Counters(evolution, row).resumes is resumes


@pytest.mark.parametrize(
    ("advance", "motion"),
    [
        ("inc rcx; cmp rcx, rsi; jl 1b; xor ecx, ecx; inc rbx", Motion.CREEPING),
        ("imul rbx, rsi; inc rbx", Motion.IRREGULAR),
    ],
)
def test_collapsed_counters_creep_but_a_generators_state_leaps(build, tmp_path, advance, motion):
    address = "mov rax, rbx; imul rax, rsi; add rax, rcx"
    evolution = assembled(
        build, tmp_path, f"1: {address}; mov rdx, [rdi + rax*8]; {advance}; jmp 1b"
    )
    assert [each.motion for each in find_streams(evolution, *evolution.carried)] == [motion]


def test_two_arrays_behind_one_register_are_two_streams(build, tmp_path):
    accesses = "mov [rdi], rax; mov [rdi + 8], rax; mov [rdi + 2080], rax"
    evolution = assembled(build, tmp_path, f"1: nop; {accesses}; add rdi, 16; jmp 1b")
    (stream,) = find_streams(evolution, *evolution.carried)
    reading = reading_at_nop(evolution, di=0x1000)
    parts = [(it.read(reading)[0], len(it.touches)) for it in split_distant(stream)]
    assert parts == [(0x1000, 2), (0x1000 + 2080, 1)]
