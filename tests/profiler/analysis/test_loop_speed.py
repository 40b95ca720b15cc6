"""Speeds from samples of a simulated loop, whose sweeps may be shorter than the period."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate
from types import SimpleNamespace

import pytest

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.analysis.loops.arrays import _span, array_uses
from hpcprof.profiler.analysis.loops.catalog import Spot
from hpcprof.profiler.analysis.loops.progress import NO_TRIPS, SKIPPED, TOO_SHORT, measure_speeds
from hpcprof.profiler.analysis.loops.sweeps import Mark, Sighting
from hpcprof.unwind.access.nests.counting import Count
from hpcprof.unwind.access.nests.streams import Motion, Stream, Touch
from hpcprof.unwind.instructions.values import ZERO, Value

PERIOD, TRIPS = 1_000_000, 100_000


@dataclass(eq=False)
class Loop:
    parent: object = None
    is_dealt: bool = False
    own_share = 1
    last_trips = ()
    counters = SimpleNamespace(resumes=False, is_always_entered=False)


def simulated(sweep, share=1, jitter=0.0, counted=False, headroom=4, seed=0, step=None):
    """The measured speed, and its ratio to the truth. `sweep` is in periods."""
    generator, outer = random.Random(seed), Loop()
    loop, sightings, start, entry = Loop(outer if counted else None), [], 0.0, 0
    length = sweep
    for sample in range(1, 1500):
        while sample >= start + length / share:
            start, entry = start + length / share, entry + 1
            length = sweep * (1 + generator.gauss(0, jitter))
        if (done := int((sample - start) / length * TRIPS)) < TRIPS:
            count = Count({0: done}, TRIPS - done, TRIPS)
            if step:
                count = Count({}, None, None, unscaled=((0, 12345 + step * done),))
            marks = [Mark(loop, NONE, count, False)]
            marks += [Mark(outer, NONE, Count({0: entry}, None, None), True)] * counted
            sightings.append(Sighting(sample * PERIOD, PERIOD, 1, True, tuple(marks)))
    fastest = sweep * PERIOD / TRIPS / headroom
    speed = measure_speeds([sightings], lambda each: fastest * (each is loop)).get(loop)
    if not speed or not speed.iterations:
        return speed, None
    return speed, speed.iterations / len(sightings) / (TRIPS / sweep)


@pytest.mark.parametrize(("sweep", "share"), [(40.3, 1), (5.7, 1), (2.3, 0.03), (1.6, 0.1)])
def test_sweeps_longer_than_the_period_give_the_rate(sweep, share):
    assert simulated(sweep, share, jitter=0.01)[1] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("sweep", [0.9, 0.48, 0.0971, 0.003])
def test_shorter_ones_are_refused_unless_an_outer_counter_is_known(sweep):
    speed, ratio = simulated(sweep)
    assert (ratio, speed.why_not) == (None, TOO_SHORT)
    assert simulated(sweep, counted=True)[1] == pytest.approx(1, abs=0.03)


def test_a_step_that_no_sample_holds_is_the_divisor_of_the_moves():
    assert simulated(30, jitter=0.05, step=11_560)[1] == pytest.approx(1, abs=0.03)


def test_samples_in_a_loops_callees_pair_with_those_in_its_own_code():
    outer = Loop()
    loop, sightings = Loop(outer), []
    for n in range(1, 100):
        call = (NONE, 7)[n % 2]
        counts = Count({0: 50 * n}, None, None), Count({0: 0}, None, None)
        marks = Mark(loop, call, counts[0], False), Mark(outer, call, counts[1], True)
        sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, marks))
    assert measure_speeds([sightings], lambda each: 0)[loop].iterations == pytest.approx(50 * 99)


def test_a_change_of_sampling_rate_does_not_look_like_random_phases():
    loop, sightings, clock = Loop(), [], 0
    for n in range(400):
        clock += (period := PERIOD * (1 + (n > 200)))
        done = clock * 3 // 100 % TRIPS
        mark = Mark(loop, NONE, Count({0: done}, TRIPS - done, TRIPS), False)
        sightings.append(Sighting(clock, period, 1, True, (mark,)))
    speed = measure_speeds([sightings], lambda each: 20)[loop]
    assert speed.iterations == pytest.approx(clock * 0.03, rel=0.01)


def test_no_length_of_sweep_gives_a_rate_that_is_far_out():
    generator = random.Random(1)
    for seed in range(80):
        sweep, share = 10 ** generator.uniform(-1.5, 1), generator.choice([1, 0.5, 0.1])
        _, ratio = simulated(sweep, share, generator.choice([0.01, 0.03, 0.1]), seed=seed)
        assert ratio is None or 0.85 < ratio < 1.15, (sweep, share, seed)


def test_a_counter_pairs_with_its_own_value_after_the_increment():
    generator, loop, sightings = random.Random(0), Loop(), []
    for n in range(1, 400):
        held = generator.choices([[0], [2], [0, 2]], [4, 4, 1])[0]
        count = Count({which: 1000 * n + which // 2 for which in held}, None, None)
        sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, (Mark(loop, NONE, count, False),)))
    speed = measure_speeds([sightings], lambda each: 10)[loop]
    assert speed.iterations == pytest.approx(1000 * 399)


@pytest.mark.parametrize("apart", [1 << 38, 24])
def test_the_gap_between_two_threads_copies_is_no_part_of_an_array(apart):
    spots = [
        Spot(0, 4096 + thread * apart + 8 * (n % 3), True, 0, 8, (), thread)
        for thread in range(2)
        for n in range(9)
    ]
    assert _span(spots) == pytest.approx(48, rel=0.2)


def after_a_long_loop(sweep, pause, jitter, seed=0, has_bound=True):
    """A short loop's measured speed over the truth. Up to `pause` periods precede a sweep."""
    generator, long, short, sightings, start = random.Random(seed), Loop(), Loop(), [], 0.0
    while start < 2500:
        for loop, length in ((long, 5.3), (None, pause * generator.random()), (short, sweep)):
            end = start + length * (1 + generator.gauss(0, jitter))
            for sample in range(math.ceil(start), math.ceil(end)) if loop else ():
                done = int((sample - start) / (end - start) * TRIPS)
                count = Count({0: done}, TRIPS - done, TRIPS)
                if loop is long and not has_bound:
                    count = Count({0: 12345 + done}, None, None)
                mark = Mark(loop, NONE, count, False)
                sightings.append(Sighting(sample * PERIOD, PERIOD, 1, True, (mark,)))
            start = end
    speed = measure_speeds([sightings], lambda loop: 20 * (loop is long)).get(short)
    samples = sum(each.marks[0].loop is short for each in sightings)
    return speed and speed.iterations and speed.iterations / samples / (TRIPS / sweep)


@pytest.mark.parametrize("sweep", [0.2, 0.45, 0.8])
@pytest.mark.parametrize("has_bound", [True, False])
def test_a_short_loop_is_timed_by_the_end_of_its_neighbour(sweep, has_bound):
    ratio = after_a_long_loop(sweep, pause=0.02, jitter=0.02, has_bound=has_bound)
    assert ratio == pytest.approx(1, abs=0.05)


def test_no_neighbour_gives_a_rate_that_is_far_out():
    generator = random.Random(2)
    for seed in range(40):
        sweep, pause = 10 ** generator.uniform(-1.5, 0), 10 ** generator.uniform(-2, 0.5)
        ratio = after_a_long_loop(sweep, pause, generator.choice([0.02, 0.1]), seed, seed % 2)
        assert ratio is None or 0.8 < ratio < 1.25, (sweep, pause, seed)


def rows_of(steps, row, last_trips=()):
    """The iterations of an inner loop, whose outer loop takes these steps between samples."""
    outer = Loop()
    inner, is_linked = Loop(outer), not last_trips
    inner.last_trips = last_trips
    sightings = []
    for n, done in enumerate(accumulate(steps), 1):
        around = Mark(outer, NONE, Count({0: done}, None, None), is_linked)
        marks = Mark(inner, NONE, Count({}, None, row), False), around
        sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, marks))
    return measure_speeds([sightings], lambda each: 0)[inner].iterations


def test_rows_that_end_on_their_data_are_counted_by_the_lengths_seen_after_them():
    assert rows_of([50] * 100, None, [20.0, 40.0] * 20) == pytest.approx(100 * 50 * 30)
    assert rows_of([50] * 100, None, [30.0, -4e9] * 20) is None  # half of them were skipped


def test_a_leap_over_empty_rows_counts_for_no_work():
    assert rows_of([50] * 50 + [9000] + [50] * 49, 30) == pytest.approx(100 * 50 * 30)


def test_bursts_of_short_sweeps_in_a_loop_with_calls_are_not_taken_for_slow_ones():
    loop, sightings = Loop(), []
    loop.own_share = 0.3
    for n in (each for each in range(1, 1200) if each % 12 < 6):  # then other code runs as long
        done = int(n % 12 * 1.13 % 1 * TRIPS)
        mark = Mark(loop, NONE, Count({0: done}, TRIPS - done, TRIPS), False)
        sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, (mark,)))
    assert measure_speeds([sightings], lambda each: 2.4)[loop].iterations is None


def nested(shapes, is_linked=True):
    """The speeds of two loops with these trip counts, in one that takes 50 steps a period."""
    generator, top = random.Random(0), Loop()
    inner, sightings = Loop(middle := Loop(top)), []
    for n in range(1, 1200):
        if n % 4:  # sweeps of three samples
            rows = Count({}, None, None)
            trips = [rows._replace(trips=each) for each in generator.choice(shapes)]
            marks = (
                Mark(inner, NONE, trips[0], False),
                Mark(middle, NONE, trips[1], is_linked),
                Mark(top, NONE, Count({0: 50 * n}, None, None), True),
            )
            sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, marks))
    speeds = measure_speeds([sightings], lambda each: PERIOD / 100 * (each is top))
    return speeds[inner], speeds[middle]


def test_the_stages_of_an_fft_are_counted_by_the_product_of_their_trips():
    inner, middle = nested([(1 << n, 128 >> n) for n in range(8)])
    assert inner.iterations == pytest.approx(900 * 50 * 128)
    assert (middle.iterations, middle.why_not) == (None, NO_TRIPS)


def test_a_loop_of_fixed_length_that_may_be_skipped_says_so():
    assert nested([(30, 40)], is_linked=False)[0].why_not == SKIPPED


def loop_with(streams, probes):
    waits = defaultdict(Counter)
    return SimpleNamespace(streams=streams, probes=probes, hits={}, hops={}, waits=waits)


@pytest.mark.parametrize(
    ("distance", "run", "pitch", "loaded"),
    [
        (2048, 0, 0, 32),  # the halves of an array
        (64, 64, 128, 32),  # runs that take turns
        (64, 48, 64, 16),  # the rows of a stencil
        (64, 64, 64, 16),
    ],
)
def test_only_streams_that_meet_count_once(distance, run, pitch, loaded):
    touch = Touch(0, 0, 0, 0, 16, 1, True, False, False)
    streams = [Stream(Motion.STEADY, ZERO, Value(16), ZERO, None, [touch])] * 2
    probes = []
    for n in range(16):
        block = 1 + n % 2 << 20  # it is called with two arrays
        starts = block + 128 * n, block + 128 * n + distance
        probes.append((1, [Spot(0, at, True, block, 16, (), 0, run, pitch) for at in starts]))
    loop = loop_with(streams, probes)
    (use,) = array_uses(loop, {0: 1}, 64).values()
    assert use.amounts["load_bytes"] == loaded


@pytest.mark.parametrize(("sweep", "is_known"), [(1.5, True), (0.3, False)])
def test_a_counter_vouches_through_a_loop_of_one_iteration(sweep, is_known):
    loop, once, steps, sightings = Loop(), Loop(), Loop(), []
    for n in range(1, 1500):
        step, phase = divmod(n / (1.87 * sweep), 1)
        if (done := int(phase * 1.87 * TRIPS)) < TRIPS:
            marks = (
                Mark(loop, NONE, Count({0: done}, None, None), False),
                Mark(once, 1, Count({0: 0}, None, None, 0), True),
                Mark(steps, 2, Count({0: step}, None, None), False),
            )
            sightings.append(Sighting(n * PERIOD, PERIOD, 1, True, marks))
    found = measure_speeds([sightings], lambda each: 0)[loop].iterations
    assert found == (pytest.approx(len(sightings) * TRIPS / sweep, rel=0.03) if is_known else None)


def test_a_frames_array_keeps_its_name_at_instructions_with_few_samples():
    touch = Touch(0, 0, 0, 0, 16, 1, True, False, False)
    streams = [Stream(Motion.STEADY, ZERO, Value(16), ZERO, None, [touch])]
    places = [(1, 0x1100, 0x1000), (1, 0x1200, 0x1000), (2, 0x1180, 0), (3, 0x9000, 0)]
    probes = [(1, [Spot(subject, at, True, block, 16, ())]) for subject, at, block in places]
    loop = loop_with(streams, probes)
    uses = array_uses(loop, {0: 1}, 64)
    assert {key.object: use.amounts["load_bytes"] for key, use in uses.items()} == {1: 12, 3: 4}
