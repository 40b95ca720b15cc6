"""The verdict on a loop, from constructed figures."""

from dataclasses import replace

import pytest

from hpcprof.profiler.query.ceilings import Ceilings
from hpcprof.profiler.query.limits import judged
from hpcprof.profiler.query.loops import Chain, Limit, LoopArray, LoopNest, Pattern
from tests.support.constructed import Sketch, prose

NS = 1e-9
CEILINGS = Ceilings(1, False, NS / 4, NS, NS, 4 * NS, NS, 2e10, 2e10, 6e10, 6e10, 100 * NS, 10 * NS)
STREAM = LoopArray(0, loads=1, load_bytes=8, line_bytes=8, level="memory")
GATHER = replace(STREAM, pattern=Pattern.INDIRECT, line_bytes=64, seconds=0.8)
CACHED = replace(STREAM, level="cache")


def verdict(nanoseconds, *arrays, **figures):
    figures = {"instructions": 5, "trips": 1000, "ceilings": CEILINGS, **figures}
    rate = nanoseconds and 1e9 / nanoseconds
    nest = judged(LoopNest(0, seconds=1, iterations_per_second=rate, arrays=arrays, **figures))
    return nest.limit, nest.nearness and round(nest.nearness, 2)


def test_a_stream_near_the_ceiling_is_bound_by_bandwidth():
    assert verdict(1, STREAM, STREAM) == (Limit.BANDWIDTH, 0.8)


def test_long_streams_that_hold_the_samples_are_bound_by_bandwidth_further_below_it():
    waited = replace(STREAM, seconds=0.4)
    assert verdict(2.5, waited, waited, trips=10_000) == (Limit.BANDWIDTH, 0.32)
    assert verdict(5, waited, waited, trips=10_000) == (Limit.UNKNOWN, None)
    assert verdict(2.5, waited, waited, trips=1000) == (Limit.UNKNOWN, None)


def test_a_chain_bounds_a_loop_only_if_it_is_too_long_to_overlap_the_next():
    chain = Chain("reduction", seconds=2 * NS)
    assert verdict(2, STREAM, chain=chain) == (Limit.DEPENDENCY, 1)
    assert verdict(0.5, STREAM, chain=chain, trips=6) == (Limit.BANDWIDTH, 0.8)


def test_divisions_bound_the_core():
    assert verdict(2.5, STREAM, divides=2) == (Limit.CORE, 0.8)


def test_waiting_at_scattered_accesses_is_latency_even_without_a_rate():
    assert verdict(20, GATHER) == (Limit.LATENCY, 0.5)
    assert verdict(None, GATHER, ceilings=None) == (Limit.LATENCY, None)


@pytest.mark.parametrize(
    ("array", "figures"),
    [
        (replace(GATHER, in_step=True), {}),
        (replace(GATHER, level="cache"), {}),
        (GATHER, {"missed_share": 0.0}),
    ],
)
def test_a_gather_that_hits_the_cache_is_no_latency(array, figures):
    assert verdict(20, array, **figures) == (Limit.UNKNOWN, None)


def test_indirect_accesses_that_outrun_random_ones_are_streams():
    assert verdict(1, STREAM, GATHER) == (Limit.BANDWIDTH, 0.8)


def test_page_faults_are_the_kernels():
    assert verdict(5, STREAM, kernel_seconds=0.8) == (Limit.KERNEL, None)


def test_without_a_rate_only_a_loop_in_the_cache_is_judged():
    assert verdict(None, CACHED) == (Limit.CORE, None)
    assert verdict(None, STREAM) == (Limit.UNKNOWN, None)


def test_a_nest_takes_its_callees_and_its_page_faults_and_weighs_runs_by_time():
    sketch = Sketch()
    (head,), subject = sketch.frames("solve:12"), sketch.object(name="grid", kind="static")
    for period, rate in ((3, 1e9), (1, 2e9)):
        row = sketch.builder.append("nests", head=head, frame=head, period=period, rate=rate)
        array = {"pattern": "unit", "load_bytes": 8, "object": subject}
        sketch.builder.append("nest_arrays", nest=row, frame=head, **array)
    sketch.builder.intern("nest_code", head=head, start=16 * 10, end=16 * 13)
    sketch.sample("main:1 > solve:11", 800).sample("main:1 > solve:20", 500)
    sketch.sample("main:1 > solve:12 > f:90", 100).sample("main:1 > solve:10 > [kernel]", 100)
    (row,) = sketch.view("loops").rows
    figures = "seconds", "call_seconds", "kernel_seconds", "bytes_per_second"
    assert [row[each] for each in figures] == pytest.approx([1, 0.1, 0.1, 1e10])
    assert sketch.view("objects").rows[0]["traffic_bytes"] == pytest.approx(1e10)
    assert "no ceilings" in prose(sketch.view("loops"))


@pytest.mark.parametrize(("in_callee", "has_array"), [(100, True), (0, False)])
def test_page_faults_do_not_hide_that_a_callee_moves_the_bytes(in_callee, has_array):
    sketch = Sketch()
    (head,) = sketch.frames("clear:12")
    row = sketch.builder.append("nests", head=head, frame=head, period=1, rate=1e6, calls=1)
    if has_array:
        sketch.builder.append("nest_arrays", nest=row, frame=head, pattern="unit", load_bytes=8)
    sketch.builder.intern("nest_code", head=head, start=16 * 10, end=16 * 13)
    sketch.sample("main:1 > clear:11", 10).sample("main:1 > clear:12 > f:90 > [kernel]", 900)
    if in_callee:
        sketch.sample("main:1 > clear:12 > f:90", in_callee)
    (row,) = sketch.view("loops").rows
    assert (row["iterations_per_second"], row["bytes_per_second"]) == (1e6, None)


@pytest.mark.parametrize("nanoseconds", [2.5, None])
def test_guessed_work_does_not_put_a_loop_at_the_cores_limit(nanoseconds):
    assert verdict(nanoseconds, CACHED, divides=2, is_guessed=True) == (Limit.UNKNOWN, None)


def test_a_loop_that_spends_its_time_in_the_maths_library_is_the_cores():
    assert verdict(None, STREAM, call_seconds=0.7, mathematics_seconds=0.7) == (Limit.CORE, None)
    assert verdict(None, STREAM, call_seconds=0.7) == (Limit.UNKNOWN, None)


def test_long_copies_beyond_the_cache_are_bandwidth():
    assert verdict(900, call_seconds=0.9, copy_seconds=0.9) == (Limit.BANDWIDTH, None)


@pytest.mark.parametrize(
    ("nanoseconds", "array", "figures", "limit"),
    [
        (5, STREAM, {"is_guessed": True}, Limit.CORE),  # a cut-off
        (5, STREAM, {}, Limit.CORE),  # mispredicted branches
        (5, STREAM, {"stalled_seconds": 0.4}, Limit.UNKNOWN),
        (5, STREAM, {"atomics": 1}, Limit.UNKNOWN),
        (5, replace(GATHER, seconds=0.1), {}, Limit.UNKNOWN),
        (5, replace(CACHED, stores=1, seconds=0.4), {"threads": 2}, Limit.UNKNOWN),  # sharing
        (None, STREAM, {"instructions": 100}, Limit.CORE),
        (None, STREAM, {}, Limit.UNKNOWN),  # its bytes need more time than its instructions
    ],
)
def test_samples_that_rule_memory_out_leave_the_core(nanoseconds, array, figures, limit):
    assert verdict(nanoseconds, array, **{"stalled_seconds": 0.1, **figures}) == (limit, None)


@pytest.mark.parametrize(
    ("nanoseconds", "trips", "limit"),
    [
        (None, 100_000, Limit.BANDWIDTH),
        (None, 30, Limit.UNKNOWN),
        (5, 30, Limit.LATENCY),
        (5, 100_000, Limit.UNKNOWN),
    ],
)
def test_waiting_for_a_stream_is_judged_by_the_length_of_its_sweeps(nanoseconds, trips, limit):
    assert verdict(nanoseconds, replace(STREAM, seconds=0.9), trips=trips)[0] == limit


@pytest.mark.parametrize(
    ("nanoseconds", "branches", "limit"),
    [(40, 0, Limit.LATENCY), (40, 1, Limit.UNKNOWN), (400, 0, Limit.UNKNOWN)],
)
def test_a_gather_that_no_sample_names_is_blamed_if_nothing_else_can_be(
    nanoseconds, branches, limit
):
    assert verdict(nanoseconds, replace(GATHER, seconds=0), branches=branches)[0] == limit


@pytest.mark.parametrize(
    ("bound", "array", "stalled", "limit"),
    [
        (0.45, STREAM, 0.7, Limit.UNKNOWN),
        (0.45, STREAM, 0.1, Limit.CORE),
        (0.45, CACHED, 0.7, Limit.CORE),
        (0.56, replace(STREAM, seconds=0.65), 0.65, Limit.UNKNOWN),
        (0.56, STREAM, None, Limit.CORE),
        (0.9, replace(STREAM, seconds=0.65), 0.65, Limit.CORE),
    ],
)
def test_a_low_bound_of_the_core_does_not_rule_memory_out(bound, array, stalled, limit):
    assert verdict(2 / bound, array, instructions=40, stalled_seconds=stalled)[0] == limit


@pytest.mark.parametrize(
    ("level", "times", "expected"),
    [
        ("memory", 1.3, ("memory", Limit.BANDWIDTH)),
        ("memory", 2, ("", Limit.CORE)),
        ("last cache", 2, ("", Limit.CORE)),
    ],
)
def test_traffic_far_above_a_ceiling_disproves_the_level(level, times, expected):
    array = replace(STREAM, level=level, reach=1 << 22, load_bytes=32, line_bytes=32)
    rate = times * (CEILINGS.memory_read if level == "memory" else CEILINGS.last_cache_read) / 32
    figures = {"iterations_per_second": rate, "instructions": 12, "ceilings": CEILINGS}
    nest = judged(LoopNest(0, seconds=1, arrays=(array,), **figures))
    assert (nest.arrays[0].level, nest.limit) == expected


def test_a_loop_that_outruns_its_ceiling_is_not_near_it():
    column_walk = replace(GATHER, pattern=Pattern.STRIDED, stride=4096)
    assert verdict(9, column_walk) == (Limit.LATENCY, 1)
    assert verdict(4, column_walk) == (Limit.LATENCY, None)
