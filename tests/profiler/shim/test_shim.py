"""The shim in real programs, against what they say of their own blocks."""

import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hpcprof.formats.errors import InputError
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.shim import abi, launch
from hpcprof.profiler.shim.launch import ShimLog
from hpcprof.profiler.shim.library import library_path
from tests.support import PROGRAMS, PROJECT, tool
from tests.support.heap import (
    announce,
    check_probes,
    counts,
    cross_compile,
    follow,
    installed,
    keep_up,
    probes,
)

C_FLAGS = ("-D_GNU_SOURCE", "-pthread")
SHARED = ("-shared", "-fPIC")
ALLOCATORS = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"]
KINDS = {"constructor", "destructor", "failed_realloc", "new_aligned", "hole", "freed_elsewhere"}


def only_probes(output):
    return len(probes(output)) == len(output.splitlines())


@pytest.fixture(scope="module")
def counter(build):
    return build("heap_counts.c", *C_FLAGS)


@pytest.fixture(scope="module")
def processes(build):
    return build("heap_processes.c", *C_FLAGS, "-ldl")


@pytest.mark.parametrize("cycle_clock", [True, False])
def test_every_kind_of_block(build, monkeypatch, tmp_path, cycle_clock):
    if not cycle_clock:
        monkeypatch.setenv("HPCPROF_SYSFS", str(tmp_path))
    heap, output = follow(build("heap_kinds.cpp"), "huge")
    assert check_probes(heap, output) >= KINDS | {"after_throw", "mremap", "mmap_huge"}
    assert only_probes(output)
    assert [heap.stack(each.context).kind for each in counts(heap, 231)] == ["calloc"]
    assert all(heap.stack(each).whole for each in heap.totals().blocks.nonzero()[0])
    assert [each[1:] for each in counts(heap, 5 << 30)] == [(1, 1)]


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_other_allocators(build, allocator, linked):
    library = installed(allocator)
    environment = {"TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD": str(2**63 - 1)}
    if "mimalloc" in allocator:
        environment["NEW_ABORTS"] = "1"
    if not linked:
        environment["LD_PRELOAD"] = library
    program = build("heap_kinds.cpp", *(["-Wl,--no-as-needed", library] if linked else []))
    heap, output = follow(program, environment=environment)
    assert check_probes(heap, output) >= KINDS
    assert [each[1:] for each in counts(heap, 999)] == [(1, 1)]


@pytest.mark.parametrize(
    ("allocator", "function"), list(zip(ALLOCATORS, ["dallocx", "tc_free", "mi_free"], strict=True))
)
def test_an_allocators_own_free_ends_the_block(processes, allocator, function):
    preload = {"LD_PRELOAD": installed(allocator)}
    heap, output = follow(processes, "frees_by_name", function, environment=preload)
    assert check_probes(heap, output) == {"held", "freed"}


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_sanitizers(build, sanitizer):
    options = "allocator_may_return_null=1"
    program = build("heap_kinds.cpp", f"-fsanitize={sanitizer}")
    command = [tool("setarch"), "-R", program]  # old sanitizers fail under wide randomisation
    heap, output = follow(*command, environment={"ASAN_OPTIONS": options, "TSAN_OPTIONS": options})
    assert check_probes(heap, output) >= KINDS


def test_the_users_own_preload_still_serves(build):
    library = build("heap_allocator.c", *SHARED, "-fno-builtin")
    heap, output = follow(build("heap_kinds.cpp"), environment={"LD_PRELOAD": str(library)})
    assert check_probes(heap, output) >= KINDS
    starts = [probe[4] for probe in probes(output) if probe[0] in ("malloc", "calloc", "large")]
    assert starts == sorted(starts) and starts[-1] - starts[0] < 1000


def test_malloc_in_the_executable_is_not_followed(build, processes):
    own = build("heap_processes.c", *C_FLAGS, PROGRAMS / "heap_allocator.c", "-fno-builtin")
    for program, followed in ((own, False), (processes, True)):
        heap, output = follow(program, "simple")
        keep_up(heap)
        assert heap.followed(*probes(output)[0][1:3]) == followed


def check_stacks(heap, output, unseen_by_libgcc=0):
    sizes, totals = defaultdict(list), heap.totals()
    for line in output.splitlines():
        size, *addresses = map(int, line.split())
        sizes[tuple(addresses)].append(size)
    assert len(sizes) > 40
    for expected, its_sizes in sizes.items():
        (context,) = (totals.largest == max(its_sizes)).nonzero()[0]
        stack = heap.stack(context)
        assert stack.whole and stack.addresses[1 : 1 + len(expected)] == expected
        assert len(stack.addresses) <= 1 + len(expected) + unseen_by_libgcc
        assert totals.bytes[context] == sum(its_sizes)


@pytest.mark.parametrize(
    ("compiler", "flag"),
    [("gcc", "-O2"), ("gcc", "-O0"), ("gcc", "-fno-omit-frame-pointer"), ("clang", "-w")],
)
def test_stacks_agree_with_libgcc(build, compiler, flag):
    check_stacks(*follow(build("heap_stacks.c", *C_FLAGS, flag, compiler=compiler)))


@pytest.mark.parametrize(
    ("triple", "emulator"), [("aarch64", "aarch64"), ("powerpc64le", "ppc64le")]
)
def test_other_architectures(build, monkeypatch, tmp_path, triple, emulator):
    compiler, library = tool(f"{triple}-linux-gnu-gcc"), tmp_path / "shim.so"
    program = build("heap_stacks.c", *C_FLAGS, compiler=compiler)
    cross_compile(compiler, (PROJECT / "profiler" / "shim").glob("*.c"), library)
    monkeypatch.setenv("HPCPROF_SYSFS", str(tmp_path))
    log = ShimLog()
    command = [tool(f"qemu-{emulator}"), "-L", f"/usr/{triple}-linux-gnu"]
    command += ["-E", f"LD_PRELOAD={library}"]
    address = {"HPCPROF_LOG": log.environment({})["HPCPROF_LOG"]}
    monkeypatch.setattr(log, "environment", lambda given: given | address)  # not the emulator's
    heap, output = follow(*command, program, log=log)
    check_stacks(heap, output, unseen_by_libgcc=emulator == "ppc64le")  # clone


def test_callers_of_one_wrapper_stay_apart(counter):
    heap, _ = follow(counter, "wrapper", live=True)
    assert [each[1:] for each in counts(heap, 101)] == [(100_000, 100_000)]
    assert [each[1:] for each in counts(heap, 102)] == [(100_000, 75_000)]


def test_recursion_is_folded(counter):
    heap, _ = follow(counter, "recursion")
    (tree,) = counts(heap, 103)
    assert tree.blocks == 2**16 - 1 and heap.stack(tree.context).whole
    by_whole = {heap.stack(each.context).whole: each.blocks for each in counts(heap, 104)}
    assert sum(by_whole.values()) == 5001 and by_whole[True] > 300
    assert len(heap.totals().blocks) < 50


def test_stacks_that_differ_far_from_the_call_stay_apart(counter):
    heap, _ = follow(counter, "repeating")
    assert [each.blocks for each in counts(heap, 20000)] == [7] * 2**14


def test_contexts_are_bounded_and_large_blocks_keep_whole_ones(counter):
    heap, _ = follow(counter, "countless")
    totals = heap.totals()
    assert totals.blocks[totals.largest == 20000].sum() == 2**18 and len(totals.blocks) < 140_000
    assert [heap.stack(each.context).whole for each in counts(heap, 1 << 20)] == [True]


def test_many_threads_on_small_stacks(counter):
    heap, output = follow(counter, "threads", live=True)
    assert [each[1:] for each in counts(heap, 105)] == [(400_000, 399_996)]
    assert [each[1:] for each in counts(heap, 106)] == [(10_000, 10_000)]
    assert [each[1:] for each in counts(heap, 107)] == [(512, 512)]
    assert heap.gaps == 0 and len(heap.threads()) == 10_516
    threads = {thread.tid: thread for thread in heap.threads()}
    for line in output.splitlines():
        tid, variable, function = map(int, line.split()[1:])
        thread = threads[tid]
        assert thread.low < variable < thread.high <= thread.low + (256 << 10)
        assert thread.function == function and thread.start < thread.end


def test_ten_million_live_blocks(counter):
    tracemalloc.start()
    try:
        heap, output = follow(counter, "millions", live=True)
        assert check_probes(heap, output) == {"first", "last"}
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [each[1:] for each in counts(heap, 23)] == [(10_000_000, 0)]
    assert peak < 48 * 10_000_000


def test_a_stopped_recorder_leaves_a_gap_and_no_wrong_name(counter):
    log = ShimLog(every_block=True)
    heap = Heap(log.descriptor)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([counter, "flood"], env=log.environment(os.environ), **pipes) as program:
        early = "".join(iter(program.stdout.readline, "full\n"))
        announce(heap, early)
        keep_up(heap)
        late, _ = program.communicate("\n")
    announce(heap, late)
    assert check_probes(heap, early + late) == {"before", "in_gap", "uncertain", "after"}
    assert heap.gaps == 1 and program.returncode == 0


def test_a_stalled_analysis_costs_no_live_block_its_name(counter, monkeypatch):
    monkeypatch.setattr("hpcprof.profiler.analysis.heap.heap._PATIENCE", 50_000_000)
    log = ShimLog(every_block=True)
    heap = Heap(log.descriptor)
    pipes = {"input": "\n", "text": True, "env": log.environment(os.environ)}
    with ThreadPoolExecutor() as pool:
        output = pool.submit(subprocess.check_output, [counter, "flood"], **pipes)
        while not output.done():
            heap.drain()
            time.sleep(0.01)
    announce(heap, output.result())
    _, pid, moment, address, *_ = probes(output.result())[2]
    assert heap.resolve(pid, np.array([moment]), np.array([address])).size[0] == 108
    assert [each[1:] for each in counts(heap, 109)] == [(6_000_000, 6_000_000)]
    assert heap.gaps == 1 and heap.waited_seconds > 0.01


def test_the_front_beats_until_the_analysis_does():
    def heartbeat():
        log.beat_for_analysis()
        return abi.Header.from_buffer_copy(os.pread(log.descriptor, 4096, 0)).heartbeat

    log = ShimLog()
    for _ in range(2):
        assert time.monotonic_ns() <= heartbeat()


def test_regions_are_counted_in_a_gap(build):
    log = ShimLog()
    os.pwrite(log.descriptor, b"\1", abi.Header.gap.offset)
    command = build("teams.c", "-fopenmp"), "frequent", "100"
    subprocess.check_output(command, env=log.environment(os.environ))
    assert Heap(log.descriptor).regions()["entries"].tolist() == [100]


def test_without_a_recorder_the_program_runs_as_if_bare(processes, tmp_path):
    log = ShimLog()
    environment = log.environment(os.environ)
    with open(tmp_path / "other", "wb") as other:
        os.dup2(other.fileno(), log.descriptor)
    command = [processes, "looks_at_itself"]
    assert subprocess.check_output(command, env=environment) == subprocess.check_output(command)
    os.close(log.descriptor)
    assert (tmp_path / "other").read_bytes() == b""


def test_the_program_sees_no_descriptor_thread_or_error_of_ours(processes):
    _, output = follow(processes, "looks_at_itself")
    assert output == subprocess.check_output([processes, "looks_at_itself"], text=True)


def test_a_quiet_programs_log_is_small_and_private(processes):
    log = ShimLog()
    subprocess.check_output([processes, "simple"], env=log.environment(os.environ))
    status = os.fstat(log.descriptor)
    assert status.st_blocks * 512 <= 16 * os.sysconf("SC_PAGESIZE")
    assert status.st_mode & 0o777 == 0o600 and not os.get_inheritable(log.descriptor)


@pytest.mark.parametrize(
    ("case", "pids"),
    [
        ("forks", 3),
        ("bare_clone", 2),
        ("forks_among_threads", 50),
        ("spawns", 3),
        ("closes_everything", 3),
        ("clears_environment", 3),
        ("signals", 1),
        ("coroutine", 1),
        ("wrong_cfi", 1),
    ],
)
def test_processes(processes, case, pids):
    heap, output = follow(processes, case)
    assert "simple" in check_probes(heap, output) and only_probes(output)
    assert len({probe[1] for probe in probes(output)}) == pids
    totals = heap.totals()
    assert (totals.freed_blocks <= totals.blocks).all()


def test_chunks_of_ended_processes_come_back(processes):
    log = ShimLog()
    heap = Heap(log.descriptor)
    for _ in range(100):
        subprocess.check_output([processes, "simple"], env=log.environment(os.environ))
        keep_up(heap)
    assert len(counts(heap, 300)) == 100
    assert os.fstat(log.descriptor).st_blocks * 512 < 50 * os.sysconf("SC_PAGESIZE")


def test_another_library_at_the_same_address(build, processes):
    libraries = [build("heap_plugin.cpp", *SHARED, f"-DFRAME={size}") for size in (1024, 2048)]
    heap, output = follow(processes, "plugins", *libraries)
    assert len(set(output.splitlines())) == 1
    first, second = (heap.stack(counts(heap, size)[0].context) for size in (1024, 2048))
    assert first.whole and first.addresses == second.addresses and first.time < second.time


def test_a_plugin_keeps_its_own_operator_new(build, processes):
    library = build("heap_plugin.cpp", *SHARED, "-DFRAME=64", "-DOWN_NEW")
    assert follow(processes, "plugins", library)[1].startswith("own new")


def test_cpp_loaded_into_python():
    heap, output = follow(
        sys.executable, "-c", "import numpy; numpy.zeros(1234567, 'u1')", live=True
    )
    assert output == "" and [each[1:] for each in counts(heap, 1234567)] == [(1, 1)]


def test_installed_under_a_path_with_a_space_and_a_colon(processes, monkeypatch, tmp_path):
    copy = shutil.copy(library_path(), tmp_path / "a b:c.so")
    monkeypatch.setattr(launch, "library_path", lambda: str(copy))
    heap, output = follow(processes, "simple")
    assert check_probes(heap, output) == {"simple"} and only_probes(output)


def test_a_child_that_cannot_read_the_shim_hears_nothing_of_it(monkeypatch, tmp_path):
    copy = shutil.copy(library_path(), tmp_path / "shim.so")
    monkeypatch.setattr(launch, "library_path", lambda: str(copy))
    script = f"rm {copy}; printenv LD_PRELOAD"
    assert follow("sh", "-c", script, environment={"LD_PRELOAD": "libm.so.6"})[1] == "libm.so.6\n"


def test_a_library_with_another_layout_is_refused(monkeypatch):
    monkeypatch.setattr(abi, "NODES_OFFSET", abi.NODES_OFFSET + 8)
    with pytest.raises(InputError, match=r"log\.nodes.*install hpcprof-py again"):
        ShimLog()
