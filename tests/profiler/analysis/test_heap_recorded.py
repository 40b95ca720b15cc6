"""Heap blocks from `record` to the report."""

import contextlib
import os
import resource
import subprocess
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.analysis.code.frames import Frames
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.objects import allocation_totals
from hpcprof.profiler.analysis.objects.allocation_contexts import AllocationContexts
from hpcprof.profiler.analysis.objects.allocation_paths import PathTotals
from hpcprof.profiler.analysis.objects.allocation_totals import AllocationTotals
from hpcprof.profiler.analysis.process.replay import Processes
from hpcprof.profiler.analysis.process.threads import Threads
from hpcprof.profiler.analysis.process.timeline import Timeline
from hpcprof.profiler.shim.launch import ShimLog
from tests.support import hpcprof, line_of, rows
from tests.support.heap import follow, installed, keep_up
from tests.support.live import recorded_until, start, wait_until


@pytest.fixture(scope="module")
def owners(build):
    return build("heap_owners.c", "-pthread")


@pytest.mark.parametrize("allocator", [None, "libjemalloc.so.2"])
def test_each_owner_of_an_address_gets_its_own_samples(owners, record, allocator):
    preload = f'export LD_PRELOAD="$LD_PRELOAD {installed(allocator)}";' if allocator else ""
    profile = record("sh", "-c", f'{preload} exec "$0"', owners, options=("-F", "2000"))
    for function, owner in (("first", "first"), ("second", "second"), ("inherited", "second")):
        found = rows(profile, "objects", "--function", f"chase_{function}")
        heap = [row for row in found if row["object_kind"] == "heap"]
        site = f"heap_owners.c:{line_of('heap_owners.c', f'// {owner} owner')}"
        assert [row["object_site"] for row in heap] == [site]
        assert heap[0]["samples"] > 0.8 * sum(row["samples"] for row in found)


def test_allocations_are_counted_exactly(build, record):
    profile = record(build("heap_counts.c", "-D_GNU_SOURCE", "-pthread"), "wrapper")
    found = {
        (row["blocks"], row["bytes"], row["freed_blocks"]) for row in rows(profile, "allocations")
    }
    assert found >= {(100_000, 10_100_000, 100_000), (100_000, 10_200_000, 75_000)}


def test_no_context_is_named_before_its_code_is_known(build):
    builder, before = ProfileBuilder(), time.monotonic_ns()
    heap, _ = follow(build("heap_counts.c", "-D_GNU_SOURCE", "-pthread"), "wrapper")
    processes = Processes(Threads(builder, Timeline(0)), lambda mmap: None)
    contexts = AllocationContexts(builder, Frames(builder, None), heap, processes)
    totals = AllocationTotals(builder, heap, contexts, processes)
    totals.update(before)
    assert not contexts.named and builder.profile().allocations.blocks.sum() >= 200_000
    totals.update(time.monotonic_ns())
    assert contexts.named


def test_no_block_is_lost_when_the_lightest_paths_are_dropped(build, monkeypatch):
    monkeypatch.setattr(allocation_totals, "_MOST_PAST_PATHS", 1500)
    program, log = build("heap_counts.c", "-D_GNU_SOURCE", "-pthread"), ShimLog()
    builder, heap = ProfileBuilder(), Heap(log.descriptor)
    # With no mappings, no two processes have a path in common.
    processes = Processes(Threads(builder, Timeline(0)), lambda mmap: None)
    contexts = AllocationContexts(builder, Frames(builder, None), heap, processes)
    totals = AllocationTotals(builder, heap, contexts, processes)
    for _ in range(4):
        subprocess.run([program, "branching"], env=log.environment(os.environ), check=True)
        for _ in ("its events", "its exit", "the log up to its exit"):
            keep_up(heap)
        heap.retire(now := time.monotonic_ns())
        totals.recycle(heap.take_departed(1), now)
    totals.update(now)
    assert builder.profile().allocations.bytes.sum() == 4 * 1024 * 20000
    assert len(heap.nodes) < 5000 and not len(heap.nodes.in_use())


@given(st.lists(st.lists(st.tuples(st.integers(-5, 5), st.integers(1, 99)), max_size=9)))
def test_totals_by_path_agree_with_a_dict(batches):
    totals, sizes = PathTotals(), {0: []}
    for batch in batches:
        paths, values = np.array(batch, np.int64).reshape(-1, 2).T
        totals = totals.plus(paths, np.tile(values, (6, 1)))
        for path, value in batch:
            sizes.setdefault(path, []).append(value)
    expected = [[sum(sizes[it])] * 5 + [max(sizes[it], default=0)] for it in sorted(sizes)]
    assert (totals.paths.tolist(), totals.figures.T.tolist()) == (sorted(sizes), expected)


def test_a_run_that_uses_up_its_contexts_still_counts_every_block(build, record):
    program = build("heap_counts.c", "-D_GNU_SOURCE", "-pthread")
    found = rows(
        record("sh", "-c", 'for _ in 1 2 3 4 5; do "$0" countless; done', program), "allocations"
    )
    assert sum(row["blocks"] for row in found) >= 5 * 2**18


@contextlib.contextmanager
def recorded_shell(profile):
    """Gives a function that runs a command, and returns once the analysis has seen its end."""

    def run(command):
        print(f"{command}; echo ran", file=front.stdin, flush=True)
        assert front.stdout.readline() == "ran\n"
        ended = time.time_ns()
        wait_until(lambda: recorded_until(profile) > ended + 200_000_000)

    with start(profile, "sh", stdin=subprocess.PIPE) as front:
        yield run
        front.communicate()


def test_ended_processes_leave_their_contexts_to_later_ones(build, tmp_path):
    program = build("heap_counts.c", "-D_GNU_SOURCE", "-pthread")
    with recorded_shell(tmp_path / "p") as run:
        for _ in range(3):  # 1.2 million contexts in all
            run(f"for _ in $(seq 100); do {program} branching; done; {program} wrapper")
    found = rows(tmp_path / "p", "allocations", "--limit", "0")
    assert not any(
        "[truncated]" in row["allocation_context"] for row in found if row["bytes"] > 1e6
    )
    totals = {(row["blocks"], row["bytes"], row["freed_blocks"]) for row in found}
    assert totals >= {(300_000, 30_300_000, 300_000), (300_000, 30_600_000, 225_000)}
    assert {row["blocks"] for row in found if row["bytes"] == 20000 * row["blocks"]} == {300}
    assert 0 <= sum(row["blocks"] for row in found) - 300 * 2**10 - 600_000 < 20_000


def test_a_block_keeps_its_name_in_a_child_after_its_parent_has_gone(build, tmp_path):
    counter = build("heap_counts.c", "-D_GNU_SOURCE", "-pthread")
    os.mkfifo(gate := tmp_path / "gate")
    with recorded_shell(tmp_path / "p") as run:
        run(f"{build('lifecycles.c', '-D_GNU_SOURCE')} bequeaths {gate}; {counter} countless")
        run(f"{counter} countless; cat {gate}")
    heavy = [
        row for row in rows(tmp_path / "p", "objects", "--function", "chase") if row["samples"] > 20
    ]
    site = f"lifecycles.c:{line_of('lifecycles.c', '// bequeathed')}"
    assert [row["object_site"] for row in heavy] == [site]
    (own,) = rows(tmp_path / "p", "allocations", "--function", "same_call")
    assert own["blocks"] == 2


def test_a_limit_on_file_size_costs_only_the_heap(owners, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20, 20 << 20))

    done = hpcprof("record", "-o", tmp_path / "run.hpcprof", owners, preexec_fn=limit)
    assert done.stdout == "done\n" and "ulimit -f" in done.stderr
    assert rows(tmp_path / "run.hpcprof", "objects")[0]["object_kind"] == "mapping"


def test_a_stack_keeps_its_context_once_a_function_is_seen_to_recurse(build, record):
    profile = read_profile(record(build("later_recursion.c", "-O3", compiler="gcc")))
    allocations, objects = profile.allocations, profile.objects
    large = allocations.largest == 1 << 24
    assert allocations.blocks[large].sum() == 4
    assert set(objects.context[objects.size == 1 << 24]) == set(allocations.context[large])
