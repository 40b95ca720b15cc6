"""Skipping small blocks: what is estimated, what stays exact, and what is never skipped."""

import json
import subprocess
import sys

import numpy as np
import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.query.accesses import TouchIndex
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.shim import abi, launch
from tests.support import hpcprof
from tests.support.heap import follow, probes

MANY, NODES = 1_500_000, 5000
LONGEST_TURN = 1.5 * 32 * abi.WEIGHT
WITH_FIXED_BUDGET = """
from hpcprof.profiler.commands.main import main
from hpcprof.profiler.shim import launch
launch.BLOCK_INTERVAL = 10**12
raise SystemExit(main())
"""


@pytest.fixture
def run(build, monkeypatch):
    """Time adds nothing to the budget here, so the machine's speed does not matter."""
    monkeypatch.setattr(launch, "BLOCK_INTERVAL", 10**12)
    program = build("heap_skips.c", "-D_GNU_SOURCE", "-pthread")
    return lambda case, **how: follow(program, case, log=launch.ShimLog(**how))


def of_size(heap, size):
    totals = heap.totals()
    return totals._make(int(column[totals.largest == size].sum()) for column in totals)


def test_counts_are_estimated_and_the_peak_is_kept(run):
    (heap, _), (whole, _) = run("generations"), run("generations", every_block=True)
    for size, blocks in ((121, MANY), (57, MANY // 2)):
        found, exact = of_size(heap, size), of_size(whole, size)
        assert (exact.blocks, exact.skipped_blocks) == (blocks, 0)
        assert found.blocks == found.freed_blocks == pytest.approx(blocks, rel=0.05)
        assert found.bytes == size * found.blocks and found.skipped_blocks > 0.6 * blocks
    assert of_size(heap, 100_000).blocks == 1
    (usage,), (exact,) = heap.usage(), whole.usage()
    assert usage.peak_bytes == exact.peak_bytes == 121 * NODES + 100_000
    assert usage.final_bytes == exact.final_bytes == 0
    assert (usage.margin, exact.margin) == (abi.BALANCE_MARGIN, 0)
    held = heap.holdings(usage).held
    assert held.peak_bytes.sum() == usage.peak_bytes and held.peak_blocks.sum() == NODES + 1


def test_a_program_that_must_wait_for_the_log_gives_up_its_savings(build, run, monkeypatch):
    untroubled = of_size(run("generations")[0], 121)
    monkeypatch.setattr(abi, "BACKLOG_CHUNKS", 2)
    program = build("heap_skips.c", "-D_GNU_SOURCE", "-pthread")
    kept_waiting = of_size(follow(program, "generations", live=True)[0], 121)
    assert kept_waiting.blocks == pytest.approx(MANY, rel=0.05)
    assert untroubled.skipped_blocks < 0.8 * MANY < kept_waiting.skipped_blocks


def test_a_site_that_grows_is_followed_whole(run):
    heap, _ = run("growing")
    assert of_size(heap, 20).skipped_blocks > 100_000
    found = of_size(heap, 122)
    assert (found.blocks, found.freed_blocks, found.skipped_blocks) == (500_000, 450_000, 0)


def test_a_new_caller_ends_the_skipping_within_a_turn(run):
    heap, _ = run("stranger")
    assert of_size(heap, 123).skipped_blocks > MANY / 3
    totals = heap.totals()
    kept = (totals.freed_blocks == 0) & (totals.largest == 123)
    assert (totals.blocks - totals.skipped_blocks)[kept].sum() > 10 * NODES - LONGEST_TURN


@pytest.mark.parametrize(("case", "threads"), [("turns", 1), ("threads", 2)])
def test_a_block_has_its_own_name_or_is_known_to_be_skipped(run, case, threads):
    heap, output = run(case)
    named = []
    for _, pid, moment, address, start, size in probes(output):
        found = heap.resolve(pid, np.array([moment]), np.array([address], np.uint64))
        assert (found.start[0], found.size[0]) in ((start, size), (0, 0))
        assert heap.has_skipped(pid, np.array([moment]))[0]
        named.append(found.size[0] > 0)
    assert 0 < np.mean(named) < 0.2
    (usage,) = heap.usage()
    assert usage.margin == threads * abi.BALANCE_MARGIN
    assert abs(usage.final_bytes) <= usage.peak_bytes < usage.margin


def test_skipped_blocks_count_only_for_the_process_that_allocated_them(run):
    heap, _ = run("forking")
    figures = sorted((it.peak_bytes, it.final_bytes, it.margin > 0) for it in heap.usage())
    assert figures == [(20, 0, True), (128 * NODES, 128 * NODES, True)]


def test_reports_say_what_was_skipped(build, tmp_path):
    program = build("heap_skips.c", "-D_GNU_SOURCE", "-pthread")
    for options in ((), ("--every-block",)):
        words = "record", "-o", tmp_path / f"p{len(options)}", *options, program, "reading"
        subprocess.run([sys.executable, "-c", WITH_FIXED_BUDGET, *words], check=True)

    def report(view, *options):
        profile = tmp_path / f"p{len(options)}"
        return json.loads(hpcprof("report", profile, "--view", view, "--format", "json").stdout)

    skipped, named, *_ = (row for row in report("objects")["rows"] if row["object_kind"] == "heap")
    assert skipped["object"] == "[skipped blocks]" and named["skipped_blocks"] > 0
    assert named["blocks"] == pytest.approx(10_000_000, rel=0.05)
    assert (
        f"~{named['blocks']:,}"
        in hpcprof("report", tmp_path / "p0", "--view", "allocations").stdout
    )
    query = Query(read_profile(tmp_path / "p0"))
    (size,) = TouchIndex(query).total_bytes[query.index.is_skipped]  # findings need it
    assert size == 129 * named["skipped_blocks"]
    assert not any("skipped" in note for note in report("objects", "--every-block")["notes"])
    for view in ("summary", "objects", "allocations", "memory", "findings"):
        assert any("counts of small blocks are estimates" in it for it in report(view)["notes"])
    keys = "peak_bytes", "peak_is_exact", "peak_margin_bytes"
    assert [report("memory")[key] for key in keys] == [129 * 10 * NODES, False, 8192]
    assert [report("memory", "--every-block")[key] for key in keys] == [129 * 10 * NODES, True, 0]
