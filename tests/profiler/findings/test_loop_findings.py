"""Findings about loops whose every figure a test wrote: their kinds, totals, cures and ranges."""

from dataclasses import replace

import pytest

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.findings import cured_loop
from hpcprof.profiler.findings.cured_loop import USUAL
from hpcprof.profiler.findings.evidence import Evidence, Nest
from hpcprof.profiler.query.limits import judged
from hpcprof.profiler.query.loop_figures import CACHE, MEMORY
from hpcprof.profiler.query.loops import Chain, LoopArray, LoopNest, Pattern
from hpcprof.profiler.report.views.findings import subject
from tests.support.constructed import Sketch, column, prose

GCC = "GNU C17 12.2.0 -march=x86-64 -g"
LARGE = 1 << 28


class Loops(Sketch):
    """A run of one second. Each loop has a line of its own, and the rest of the time is in none."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.loops = {}
        monkeypatch.setattr(Evidence, "nests", property(lambda evidence: self._nests(evidence)))

    def loop(self, milliseconds, *arrays, made="main:2", **figures):
        """Each array is a dictionary of its figures. The samples wait for the first."""
        line, seconds = 10 + len(self.loops), milliseconds / 1000
        (frame,) = self.frames(f"main:{line}")
        arrays = tuple(
            LoopArray(self.object(made, f"a{line}_{n}", size=LARGE), frame=frame, **each)
            for n, each in enumerate(arrays)
        )
        self.sample(f"main:{line}", milliseconds, object=arrays[0].object if arrays else NONE)
        figures = {"instructions": 8, "element_bits": 64, "vector_bits": 64, **figures}
        self.loops[frame] = judged(
            LoopNest(frame, seconds=seconds, arrays=arrays, ceilings=USUAL, **figures)
        )
        return self

    def _nests(self, evidence):
        frames = evidence.profile.contexts.frame[evidence.query.sums.context]
        rows = {frame: (frames == frame).nonzero()[0] for frame in self.loops}
        return [Nest(it, rows[at], evidence.share(rows[at])) for at, it in self.loops.items()]

    def report(self):
        self.sample("main:1", 1000 - round(1000 * sum(it.seconds for it in self.loops.values())))
        return self.view("findings")


@pytest.fixture
def run(monkeypatch):
    return Loops(monkeypatch)


def stream(level=MEMORY, reach=1 << 25, **figures):
    return {
        "loads": 1,
        "load_bytes": 32,
        "line_bytes": 32,
        "level": level,
        "reach": reach,
    } | figures


def streaming(run, milliseconds):
    speed = 0.9 * USUAL.memory_read
    return run.loop(
        milliseconds, stream(), bytes_per_second=speed, iterations_per_second=speed / 32
    )


def scattered(pattern, seconds):
    return stream(reach=LARGE, pattern=pattern, seconds=seconds, load_bytes=8, line_bytes=64)


def test_small_loops_add_up_before_the_floor(run):
    for _ in range(24):
        streaming(run, 40)
    report = run.report()
    (row,) = report.rows
    assert (row["kind"], row["share"]) == ("bandwidth-bound", pytest.approx(0.96))
    assert column(row["members"], "site") == [f"app.c:{line}" for line in range(10, 34)]
    assert row["facts"]["nearness"] == pytest.approx(0.9)
    assert "with 23 more like it" in row["problem"]
    assert "members a10_0 in main (app.c:10) 4.0%" in prose(report)


def test_silence_says_what_was_judged_and_what_is_at_its_limit(run):
    streaming(run, 40)
    chain = Chain("recurrence", seconds=2e-9)
    report = run.loop(800, chain=chain, flops=2, iterations_per_second=0.95 / 2e-9).report()
    assert report.rows == []
    assert "Judged: 2 hot loops with 84% of the time" in prose(report)
    assert "chain of arithmetic: 80% of the time, in main (app.c:11)" in prose(report)


def test_findings_are_ranked_by_gain_and_not_by_share(run):
    run.loop(500, scattered(Pattern.INDIRECT, 0.5))
    run.loop(450, scattered(Pattern.CHASE, 0.45), made="main:2 > std::_Hashtable<long>::insert:3")
    first, second = run.report().rows
    assert (first["kind"], second["kind"]) == ("pointer-chasing", "random-access")
    assert second["speedup_low"] < first["speedup_low"] <= first["speedup_high"] < 2.3
    assert "at the machine's limit" in second["problem"]
    assert "prefetch" not in second["cure"]


def test_prefetching_is_the_cure_where_misses_cannot_overlap(run):
    (row,) = run.loop(900, scattered(Pattern.INDIRECT, 0.9), instructions=90).report().rows
    assert "At app.c:10, prefetch" in row["cure"]


@pytest.mark.parametrize(
    ("made", "cure"),
    [
        ("main:2 > std::_Hashtable<long>::insert:3", "open addressing"),
        ("main:2 > std::_Rb_tree<long>::insert:3", "B-tree"),
        ("main:2", "interleave several"),
    ],
)
def test_the_cure_of_a_chase_fits_its_container(run, made, cure):
    (row,) = run.loop(900, scattered(Pattern.CHASE, 0.9), made=made).report().rows
    assert cure in row["cure"]


@pytest.mark.parametrize(
    ("figures", "reason"),
    [
        ({"flags": GCC}, "unoptimized"),
        ({"flags": f"{GCC} -O3 -O0"}, "unoptimized"),
        ({"flags": f"{GCC} -O2"}, "flags"),
        ({"flags": "clang version 14.0.6"}, "unknown"),
        ({"branches": 1}, "branches"),
        ({"chain": Chain("reduction", seconds=USUAL.add_seconds)}, "reduction"),
        ({"vector_bits": 128}, "narrow"),
        ({"vector_bits": 128, "cpu_vector_bits": 128}, None),
        ({"vector_bits": 256, "flags": f"{GCC} -O3 -mavx2"}, None),
        ({"chain": Chain("recurrence", seconds=2e-9)}, None),
        ({"trips": 3}, None),
        ({"flops": 0}, None),
    ],
    ids=str,
)
def test_a_scalar_loop_has_the_reason_that_its_code_shows(run, figures, reason):
    figures = {"flags": f"{GCC} -O3", "flops": 2, "cpu_vector_bits": 512, "trips": 999} | figures
    rows = run.loop(900, stream(CACHE, 4096), **figures).report().rows
    assert [row["facts"]["reason"] for row in rows] == [reason] * bool(reason)
    for row in rows:
        assert "app.c:10" in row["cure"]
        assert (row["speedup_low"] == 1) == (reason in ("unknown", "branches"))


@pytest.mark.parametrize(
    ("stride", "trips", "is_conflict"),
    [(2048, 256, True), (-4096, 64, True), (2048 + 64, 256, False), (2048, 16, False)],
)
def test_a_power_of_two_stride_conflicts_once_it_overflows_its_sets(
    run, stride, trips, is_conflict
):
    column_walk = stream(CACHE, 1 << 18, pattern=Pattern.STRIDED, stride=stride, line_bytes=64)
    rows = run.loop(900, column_walk, trips=trips).report().rows
    assert column(rows, "kind") == ["cache-conflict"] * is_conflict
    assert all(f"to {abs(stride) + 64:,} bytes" in row["cure"] for row in rows)


@pytest.mark.parametrize(("split", "kinds"), [(1, ["misaligned"]), (0.25, [])])
def test_vectors_across_lines_cost_up_to_twice_their_time(run, split, kinds):
    rows = run.loop(1000, stream(CACHE, 4096, width=64, misaligned=split), trips=64).report().rows
    assert column(rows, "kind") == kinds
    assert all(1 < row["speedup_low"] < 2 < row["speedup_high"] < 2.8 for row in rows)


def test_a_bandwidth_cure_names_the_loop_and_speaks_of_no_matrix_without_one(run):
    speed = 0.9 * USUAL.memory_read
    gathers = [stream(pattern=Pattern.INDIRECT, in_step=True)] * 2
    run.loop(500, *gathers, bytes_per_second=speed, iterations_per_second=speed / 64)
    ((frame, loop),) = run.loops.items()
    run.loops[frame] = replace(loop, frame=run.frames("main:9")[0])
    (row,) = run.report().rows
    assert row["cure"].startswith("Move fewer bytes at app.c:9: fuse the loops")


def test_a_sparse_product_may_gather_from_several_vectors(run):
    speed, chain = 0.9 * USUAL.memory_read, Chain("reduction", seconds=USUAL.add_seconds)
    gathers = [stream(CACHE, 4096, pattern=Pattern.INDIRECT, loads=0.5)] * 2
    rates = {"bytes_per_second": speed, "iterations_per_second": speed / 64}
    (row,) = run.loop(900, stream(), stream(), *gathers, chain=chain, **rates).report().rows
    assert "apply the matrix to several vectors" in row["cure"]


def test_a_shorter_chain_overlaps_the_rest_of_its_loop(run):
    chain = Chain("reduction", seconds=2 * USUAL.add_seconds)
    figures = {"flops": 6, "vector_bits": 128, "trips": 999, "instructions": 24}
    run.loop(1000, stream(CACHE), chain=chain, iterations_per_second=1 / chain.seconds, **figures)
    (nest,) = run.loops.values()
    halved = {limit: it / 2 for limit, it in cured_loop.present_needs(nest).items()}
    assert sum(halved.values()) > 0.8 * chain.seconds
    assert 0.3 < cured_loop.saving(nest, halved).low < 0.5


@pytest.mark.parametrize(("bound", "is_less"), [(0.2, True), (0.9, False)])
def test_optimising_gains_less_where_branches_may_take_the_time(monkeypatch, bound, is_less):
    figures = {"flags": GCC, "instructions": 50}
    figures["iterations_per_second"] = bound / (10 * USUAL.cycle_seconds)
    plain, branching = (
        Loops(monkeypatch).loop(600, stream(CACHE), branches=it, **figures).report().rows[0]
        for it in (0, 2)
    )
    assert (branching["speedup_high"] < plain["speedup_high"]) == is_less


def test_a_site_that_is_a_part_of_the_name_is_still_given():
    row = {"object": "main_grid", "object_site": "main", "objects": [], "object_tells_site": False}
    assert subject(row) == "main_grid (main)"


@pytest.mark.parametrize("bits", [64, 128])
def test_wider_vectors_promise_nothing_where_memory_may_be_the_limit(run, bits):
    figures = {"flags": f"{GCC} -O2", "flops": 2, "cpu_vector_bits": 512, "vector_bits": bits}
    rate = 0.45 / (20 * USUAL.cycle_seconds)
    run.loop(1000, stream(seconds=0.7), instructions=100, iterations_per_second=rate, **figures)
    (row,) = run.report().rows
    assert (row["kind"], row["speedup_low"]) == ("scalar-loop", 1)
    assert row["evidence"].startswith("Its limit is not known")


@pytest.mark.parametrize(
    ("level", "verdict"), [(CACHE, "A chain of arithmetic"), (MEMORY, "Its limit is not known")]
)
def test_a_sum_in_order_of_vectors_is_not_called_scalar(run, level, verdict):
    chain = Chain("reduction", seconds=8 * USUAL.add_seconds)
    run.loop(900, stream(level), chain=chain, flops=16, vector_bits=512, trips=64)
    (row,) = run.report().rows
    assert "partly vectorised" in row["problem"]
    assert row["evidence"].startswith(verdict)
    assert "512 bits at a time, but adds the lanes one by one" in row["evidence"]


def test_a_loop_with_a_cure_is_not_said_to_be_at_its_limit(run):
    report = streaming(run, 900).report()
    assert column(report.rows, "kind") == ["bandwidth-bound"]
    assert "Already near" not in prose(report)


def test_each_stride_has_its_own_padding_and_only_a_nest_is_swapped(run):
    for stride, depth in ((4096, 1), (1 << 20, 2)):
        walk = stream(CACHE, 1 << 18, pattern=Pattern.STRIDED, stride=stride, line_bytes=64)
        run.loop(400, walk, trips=256, depth=depth)
    first, second = run.loops
    run.loops[second] = replace(
        run.loops[second],
        arrays=(replace(run.loops[second].arrays[0], object=run.loops[first].arrays[0].object),),
    )
    rows, planes = sorted(column(run.report().rows, "cure"))
    assert "app.c:10 steps over, from 4,096 to 4,160" in rows
    assert "app.c:11 steps over, from 1,048,576 to 1,048,640" in planes
    assert ("swap" in rows, "swap" in planes) == (False, True)
