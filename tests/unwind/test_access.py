"""The rules of address recovery, each on a few x86-64 instructions with a sample at `here`."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcprof.unwind.access.recovery import Recovery
from hpcprof.unwind.arch import NAMES, architecture, x86_64
from hpcprof.unwind.code_map import CodeMap
from hpcprof.unwind.instructions.disassembler import decode
from hpcprof.unwind.instructions.function import Function, locate
from hpcprof.unwind.instructions.instruction import instruction_set
from hpcprof.unwind.snapshots import Snapshots
from tests.support.snippets import BIAS, STACK, A, B
from tests.support.stepping import located_at, loop_around

RESUME_FLAG = 1 << 16
EQUAL = {"di": A, "fused": True, "flags": 1 << 6}  # as a comparison of equal values leaves them


NONE = (0, False)
CASES = {
    "previous instruction": (
        "mov rcx, [rdi + rsi*8 + 16]; here: mov rdx, [rax]",
        {"di": A, "si": 3, "ax": B},
        (A + 40, True),
    ),
    "no memory operand": ("mov rcx, [rdi]; add rcx, 1; here:", {"di": A}, NONE),
    "lea": ("lea rcx, [rdi + 8]; here:", {"di": A}, NONE),
    "long nop": ("nop dword ptr [rax]; here:", {"ax": A}, NONE),
    "prefetch": ("prefetcht0 [rax]; here:", {"ax": A}, NONE),
    "near target": ("mov rcx, [rdi]; here: dec rsi; jnz here", {"di": A}, NONE),
    "far target": ("jz here; .nops 5000; mov rcx, [rdi]; here:", {"di": A}, NONE),
    "return from a call": ("call [rbx + 8]; here:", {"bx": A}, NONE),
    "middle of an instruction": ("mov rcx, [rdi]; .byte 0xb8; here: .long 0", {"di": A}, NONE),
    "bytes that end like a load": ("mov eax, 0x0f8b4890; here:", {"di": A}, NONE),
    "after unknown bytes": (".byte 0x62, 0xff, 0x06; mov rcx, [rdi]; here:", {"di": A}, NONE),
    "well after unknown bytes": (
        ".byte 0x06; .nops 32; mov rcx, [rdi]; here:",
        {"di": A},
        (A, True),
    ),
    "divide": ("divsd xmm0, [rdi]; here:", {"di": A}, NONE),
    "integer divide": ("idiv qword ptr [rdi]; here:", {"di": A}, NONE),
    "root": ("vsqrtpd ymm0, [rdi]; here:", {"di": A}, NONE),
    "quotient added to a stream": (
        "1: divsd xmm0, xmm1; addsd xmm0, [rdi]; here: add rdi, 8; jmp 1b",
        {"di": A},
        NONE,
    ),
    "root scaled, then added": (
        "1: vsqrtpd ymm1, ymm0; vmulpd ymm2, ymm1, ymm3; vaddpd ymm0, ymm2, [rdi]; here:"
        "add rdi, 32; jmp 1b",
        {"di": A},
        NONE,
    ),
    "remainder added to a stream": (
        "1: div rcx; add rdx, [rdi]; here: add rdi, 8; jmp 1b",
        {"di": A},
        NONE,
    ),
    "quotient stored": (
        "1: divsd xmm0, xmm1; movsd [rdi], xmm0; here: add rdi, 8; jmp 1b",
        {"di": A},
        NONE,
    ),
    "quotient added, no skid": (
        "1: divsd xmm0, xmm1; here: addsd xmm0, [rdi]; add rdi, 8; jmp 1b",
        {"di": A, "skid": 0},
        NONE,
    ),
    "quotient added to a gather": (
        "1: mov rax, [rsi]; divsd xmm0, xmm1; addsd xmm0, [rdi + rax*8]; here: add rsi, 8; jmp 1b",
        {"di": A, "ax": 2},
        (A + 16, True),
    ),
    "quotient added to a column": (
        "1: divsd xmm0, xmm1; addsd xmm0, [rdi]; here: add rdi, 4096; jmp 1b",
        {"di": A},
        (A, True),
    ),
    "one division among many streams": (
        "1: divsd xmm0, xmm1; addsd xmm0, [rdi + rax]; here: addsd xmm0, [rsi + rax];"
        "addsd xmm0, [rdx + rax]; addsd xmm0, [rcx + rax]; movsd [rbx + rax], xmm0;"
        "add rax, 8; jmp 1b",
        {"di": A},
        (A, True),
    ),
    "sum beside a division": (
        "1: divsd xmm0, xmm1; addsd xmm2, [rdi]; here: add rdi, 8; jmp 1b",
        {"di": A},
        (A, True),
    ),
    "remainder as an index": (
        "1: div rcx; add rbx, [rdi + rdx*8]; here: jmp 1b",
        {"di": A, "dx": 2},
        (A + 16, True),
    ),
    "resumed": (
        "mov rcx, [rdi]; here: mov [rsi], rcx",
        {"di": A, "si": B, "flags": RESUME_FLAG},
        (B, True),
    ),
    "page fault": (
        "mov rcx, [rdi]; here: mov rsi, [rsi]",
        {"di": A, "si": B, "at_ip": True},
        (B, True),
    ),
    "system call": ("syscall; here: mov [rsi], rax", {"si": B, "at_ip": True}, NONE),
    "repeat finished": ("mov rax, [rbx]; here: rep movsb", {"bx": A, "cx": 0, "si": B}, (A, True)),
    "repeated store": ("nop; here: rep stosq", {"cx": 5, "di": B}, (B, True)),
    "after a repeat": ("rep stosq; here:", {"di": B + 64}, (B + 56, True)),
    "gather": ("vgatherdpd ymm0, [rdi + xmm1*8], ymm2; here:", {"di": A}, (A + 8, False)),
    "scatter": ("vscatterqpd [rdi + zmm1*8]{k1}, zmm0; here:", {"di": A}, (A + 8, False)),
    "gather of pointers": ("vgatherqpd ymm0, [ymm1*1], ymm2; here:", {"ax": A}, NONE),
    "index overwritten": ("mov rax, [rdi + rax*8]; here:", {"di": A, "ax": B}, (A + 8, False)),
    "counted from 1": ("mov rax, [rdi + rax*8 - 8]; here:", {"di": A}, (A, False)),
    "base overwritten": ("mov rax, [rax + rdx*8]; here:", {"ax": A, "dx": B // 8}, NONE),
    "loaded value is no base": ("1: mov rax, [rbx]; mov rax, [rax]; here: jmp 1b", {"ax": A}, NONE),
    "survivor is an offset": ("mov rax, [rax + rdx]; here:", {"dx": 0x404040}, NONE),
    "survivor is a pointer": ("mov rax, [rax + rdx]; here:", {"dx": A}, (A + 1, False)),
    "copy survives": ("lea rax, [rbx + 8]; mov rax, [rax + 4]; here:", {"bx": A}, (A + 12, True)),
    "copy changed": ("mov rax, rbx; add rbx, 64; mov rax, [rax]; here:", {"bx": A + 64}, (A, True)),
    "copy lost": ("mov rax, rbx; xor ebx, ecx; mov rax, [rax]; here:", {"bx": A}, NONE),
    "link": ("1: mov rax, [rax + 8]; here: test rax, rax; jnz 1b", {"ax": A}, (A + 8, True)),
    "last link": ("1: mov rax, [rax + 8]; here: test rax, rax; jnz 1b", {"ax": 0}, NONE),
    "unrolled links": (
        "1: mov rax, [rdi]; mov rax, [rax]; here: mov rdi, [rax]; jmp 1b",
        {"ax": A},
        (A, True),
    ),
    "links of two kinds": ("1: mov rax, [rax]; here: mov rax, [rax + 8]; jmp 1b", {"ax": A}, NONE),
    "from the stack": (
        "movsxd rax, dword ptr [rsp + 4]; shl rax, 3; add rax, [rsp + 8]; mov rax, [rax]; here:",
        {"stack": [-2 % 2**32 << 32, A]},
        (A - 16, True),
    ),
    "beyond the stack copy": ("mov rax, [rsp + 8]; mov rax, [rax]; here:", {"stack": [A]}, NONE),
    "slot overwritten": (
        "mov rax, [rsp]; mov [rsp], rcx; mov rax, [rax]; here:",
        {"stack": [B]},
        NONE,
    ),
    "slot just written": (
        "call f; mov [rsp], rax; mov rax, [rsp]; mov rax, [rax]; here:",
        {"stack": [A]},
        (A, True),
    ),
    "slot written by a callee": (
        "mov [rsp], rbx; mov rdi, rsp; call f; mov rax, [rsp]; mov rax, [rax]; here:",
        {"stack": [A], "bx": B},
        (A, True),
    ),
    "red zone, argument kept": (
        "mov [rbp - 8], rdi; jmp 1f; 1: mov rax, [rbp - 8]; mov rax, [rax + 8]; here:",
        {"bp": STACK, "di": A},
        (A + 8, True),
    ),
    "red zone, argument changed": (
        "mov [rbp - 8], rdi; mov rdi, rsi; jmp 1f; 1: mov rax, [rbp - 8]; mov rax, [rax]; here:",
        {"bp": STACK, "di": A},
        NONE,
    ),
    "red zone, either argument": (
        "mov [rbp - 8], rdi; jz 1f; mov [rbp - 8], rsi; 1: mov rax, [rbp-8]; mov rax, [rax]; here:",
        {"bp": STACK, "di": A, "si": B},
        NONE,
    ),
    "no skid": ("mov rcx, [rdi]; here: mov rdx, [rsi]", {"di": A, "si": B, "skid": 0}, (B, True)),
    "more skid": ("mov rcx, [rdi]; add rdi, 8; here:", {"di": A + 8, "skid": 2}, (A, True)),
    "not fused": ("cmp [rdi], rax; je 1f; here: nop; 1:", {"di": A}, NONE),
    "fused": ("cmp [rdi], rax; je 1f; here: nop; 1:", {"di": A, "fused": True}, (A, True)),
    "fused, taken": ("cmp [rdi], rax; je here; ret; here:", EQUAL, (A, True)),
    "fused, after padding": ("cmp [rdi], rax; je here; ret; nop; here:", EQUAL, (A, True)),
    "fused, around an if": ("cmp [rdi], rax; je here; inc rcx; here:", EQUAL, (A, True)),
    "fused, but came the other way": ("cmp [rdi], rax; jne here; inc rcx; here:", EQUAL, NONE),
    "fused, or a load": ("cmp [rdi], rax; je here; mov rcx, [rsi]; here:", EQUAL, NONE),
    "fused, or a division": ("cmp [rdi], rax; je here; div rcx; here:", EQUAL, NONE),
    "fused twice": ("cmp [rdi], rax; je here; cmp [rsi], rax; jne f; here:", EQUAL, NONE),
}


@pytest.mark.parametrize("case", CASES)
def test_rule(assemble, case):
    code, state, expected = CASES[case]
    assert assemble(code).sample(**state) == expected


@pytest.mark.parametrize(
    ("branch", "opposite", "is_taken"),
    [
        ("jb", "jae", lambda left, right: left % 256 < right % 256),
        ("jbe", "ja", lambda left, right: left % 256 <= right % 256),
        ("jl", "jge", lambda left, right: left < right),
        ("jle", "jg", lambda left, right: left <= right),
        ("je", "jne", lambda left, right: left == right),
        ("js", "jns", lambda left, right: (left - right) % 256 > 127),
    ],
)
def test_the_flags_tell_whether_a_fused_branch_was_taken(assemble, branch, opposite, is_taken):
    snippets = [assemble(f"cmp [rdi], al; {it} here; inc rcx; here:") for it in (branch, opposite)]
    for left, right in itertools.product((-128, -1, 1, 127), repeat=2):
        rest = left - right
        carry, sign, overflow = left % 256 < right % 256, rest % 256 > 127, not -128 <= rest < 128
        flags = carry | (rest == 0) << 6 | sign << 7 | overflow << 11
        found = [each.sample(di=A, fused=True, flags=flags) != NONE for each in snippets]
        assert found == [is_taken(left, right), not is_taken(left, right)]


def test_the_ends_of_a_repeated_copy_take_turns(assemble):
    snippet = assemble("nop; here: rep movsb")
    snippet.sample(count=10, cx=100, si=A, di=B)
    ends = zip(snippet.found.address.tolist(), snippet.sites, strict=True)
    assert sorted((address, site.is_store) for address, site in ends) == (
        [(A, False)] * 5 + [(B, True)] * 5
    )


def test_statics_move_with_their_module(assemble):
    snippet = assemble("mov rax, [rip + table + 8]; here:")
    assert snippet.sample() == (BIAS + snippet.labels["table"] + 8, True)
    snippet = assemble("lea rax, [rip + table]; mov rax, [rax + rcx*8]; here:")
    assert snippet.sample(cx=2) == (BIAS + snippet.labels["table"] + 16, True)


def test_thread_locals_are_offsets_from_the_thread_pointer(assemble):
    snippet = assemble("mov rax, fs:[rcx*8 - 64]; here:")
    assert snippet.sample(cx=2) == (-48 % 2**64, True)
    assert snippet.found.thread_local[0]


def test_where_a_walk_began_is_not_given_as_an_address(assemble):
    snippet = assemble(
        "mov [rbp - 8], rdi; 1: mov rax, [rbp - 8]; mov rax, [rax + 8]; here: add rcx, rax;"
        "mov rax, [rbp - 8]; mov rax, [rax]; mov [rbp - 8], rax; jmp 1b"
    )
    assert snippet.sample(bp=STACK, di=A, ax=B) == NONE
    assert snippet.found.chase_start[0] == A + 8


@pytest.mark.parametrize(
    ("instruction", "width", "is_store", "is_atomic"),
    [
        ("vmovsd [rdi], xmm0", 8, True, False),
        ("vmovntpd [rdi], ymm0", 32, True, False),
        ("vmovupd [rdi]{k1}, zmm0", 64, True, False),
        ("vextractf128 [rdi], ymm0, 1", 16, True, False),
        ("fstp qword ptr [rdi]", 8, True, False),
        ("sete byte ptr [rdi]", 1, True, False),
        ("add dword ptr [rdi], 1", 4, True, False),
        ("lock xadd [rdi], eax", 4, True, True),
        ("lock cmpxchg [rdi], rcx", 8, True, True),
        ("xchg [rdi], rax", 8, True, True),
        ("cmp word ptr [rdi], 1", 2, False, False),
        ("test [rdi], eax", 4, False, False),
        ("fld qword ptr [rdi]", 8, False, False),
        ("mul qword ptr [rdi]", 8, False, False),
        ("push qword ptr [rdi]", 8, False, False),
        ("vfmadd231pd zmm0, zmm1, [rdi]{1to8}", 8, False, False),
    ],
)
def test_width_and_direction(assemble, instruction, width, is_store, is_atomic):
    snippet = assemble(f"{instruction}; here:")
    assert snippet.sample(di=A) == (A, True)
    (site,) = snippet.sites
    assert (site.width, site.is_store, site.is_atomic) == (width, is_store, is_atomic)


def test_a_site_tells_its_operand(assemble):
    snippet = assemble(
        "mov rax, [rbp - 24]; mov rax, [rax + 16]; mov ecx, [rax + rdx*4 + 4]; here:"
    )
    snippet.sample(ax=A)
    (site,) = snippet.sites
    function, index = locate(site.binary, site.address)
    operand = function.instruction(index).effect.operands[site.operand]
    assert (operand.base, operand.index_register) == (x86_64.AX, x86_64.DX)
    assert (operand.scale, operand.displacement) == (4, 4)
    assert loop_around(site) is None


def test_precise_samples_need_no_registers(assemble):
    snippet, recovery = assemble("nop; here: divsd xmm0, [rdi]"), Recovery("x86_64")
    here = BIAS + snippet.labels["here"]
    sites = recovery.sites_at(snippet.code, np.array([here, here - 1, 0x1000, here], np.uint64))
    assert sites.tolist() == [0, -1, -1, 0]
    assert recovery.sites[0].text == "divsd xmm0, qword ptr [rdi]"
    generated = CodeMap([(BIAS, BIAS + 2**20, 0, None)])
    assert recovery.sites_at(generated, np.array([here], np.uint64)).tolist() == [-1]


def test_a_prefixed_power_instruction_is_not_read_as_two():
    plwz_then_blr = bytes.fromhex("01000006 08008380 2000804e")
    function = Function(instruction_set("ppc64le"), 0x1000, plwz_then_blr)
    assert [function.address(index) for index in range(len(function))] == [0x1000, 0x1008]
    assert not function.instruction(0).effect.operands


class Noise:
    """Stands for a binary whose one function is data, as tables in the midst of code are."""

    def __init__(self, name, code):
        self.architecture, self.code = name, code

    def function_bounds(self, address):
        return 0, len(self.code)

    def read(self, address, size):
        return self.code[max(address, 0) : address + size]


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32))
def test_any_bytes_and_registers_can_be_studied(name, seed):
    random, machine = np.random.default_rng(seed), architecture(name)
    binary = Noise(name, random.bytes(256))
    registers = random.integers(0, 2**64, (256, machine.register_count), np.uint64)
    registers[:, machine.ip] = np.arange(256)
    zeros = np.zeros(256, np.int64)
    snapshots = Snapshots(registers, registers[:, machine.sp], registers[0], zeros, zeros + 8)
    recovery, code = Recovery(name), CodeMap([(0, 256, 0, binary)])
    found = recovery.recover(code, snapshots, random.random(256) < 0.3)
    assert (found.site >= 0)[found.address != 0].all()
    for site in recovery.sites:
        assert decode(instruction_set(name), binary.read(site.address, 15), 0).size == site.size
    assert all(it.address >= 0 for row in range(256) for it in located_at(binary, snapshots, row))
