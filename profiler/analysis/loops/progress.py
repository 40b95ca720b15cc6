"""A loop's speed, from how far its counters move between one thread's consecutive samples.

The loop whose counter is followed is the *anchor*. Loops inside it are too short for that, so their
iterations are the anchor's times their trip counts. A *sweep* is a run of samples in one entry into
the anchor. If entries are shorter than the period, two samples may only seem to share one, as a
wheel seems to turn slowly in a film. Such an anchor is refused.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from statistics import fmean, harmonic_mean, median, quantiles, stdev
from typing import NamedTuple

from hpcprof.profiler.analysis.loops.catalog import Loop
from hpcprof.profiler.analysis.loops.handover import timed_by_neighbours
from hpcprof.profiler.analysis.loops.sweeps import (
    LEAP,
    Anchor,
    Mark,
    Route,
    Sighting,
    Sweep,
    find_steps,
    find_sweeps,
    iterations_between,
    join_counters,
    route_of,
)
from hpcprof.unwind.access.nests.counting import Count

_FEWEST_PAIRS = 5
_FEWEST_SAMPLES = 16  # of a loop that shares its anchor's time with others
_FEWEST_ITERATIONS = 6  # for one sweep, whose ends are each uncertain by an iteration
_FEWEST_IN_ALL = 24  # iterations
_FEWEST_TRIPS = 4  # in a loop whose trip count varies; with fewer, it may often be skipped
_FORWARD = 0.8  # of pairs; random phases give a half
_TIGHT = 0.35  # interquartile range over median; random phases give 1.25
_IN_PAIRS = 0.3  # of the pairs that sweeps of their apparent length would give
_LONGEST_BEAT = 25  # periods; no program keeps in step with the timer for so long
_LEAST_COVERED, _AMPLE = 0.15, 200  # of a loop's samples; or else so many
_EVEN = 0.6  # harmonic over arithmetic mean, of trip counts that one figure can stand for
_ERRATIC = 0.25  # of the sweeps, in which no one figure can
_MARGIN = 1.5  # for the error of a share of samples
_HANDOVERS = 2  # a loop that was timed by its neighbour may time the next; the errors add up
_LONGEST_ROW = 100_000  # iterations; a greater count is what a skipped loop left in the registers
_SELDOM_SKIPPED = 0.9
_PRECISION = 0.07  # the standard error of a mean

TOO_FEW = "too few samples"
NO_COUNTER = "no counter in the sampled registers"
NO_TRIPS = "it is short, and its trip count varies or is in no sample"
SKIPPED = "it is short, and a test before it may skip it"
TOO_SHORT = "its sweeps are too short for the sampling period"


class Speed(NamedTuple):
    iterations: float | None  # in the whole run, over all threads
    trips: float | None
    longest: float | None = None  # the most iterations that were ever left
    why_not: str = ""


class _Estimate(NamedTuple):
    iterations: float
    period: float  # the time that they took, with that of inner loops and callees
    samples: int
    distance: int  # levels below the anchor


def measure_speeds(
    threads: Iterable[list[Sighting]], fastest: Callable[[Loop], float]
) -> dict[Loop, Speed]:
    """`fastest` gives nanoseconds in which no machine could run an iteration's own work."""
    threads = list(threads)
    find_steps(threads)
    join_counters(threads)
    counts: dict[Loop, list[Count]] = defaultdict(list)
    periods: dict[Loop, float] = defaultdict(float)
    for sighting in (each for thread in threads for each in thread):
        for mark in sighting.marks:
            counts[mark.loop].append(mark.position)
            periods[mark.loop] += sighting.weight * sighting.period
    trips = {loop: _ended_trips(loop) or _usual_trips(seen) for loop, seen in counts.items()}
    estimates: dict[Loop, list[_Estimate]] = defaultdict(list)
    for loop, anchor in find_sweeps(threads, counts).items():
        if _is_coherent(anchor, counts[loop]):
            found = _estimate(anchor, trips)
            if not _may_be_aliased(anchor, found[loop], found, fastest):
                for each, estimate in found.items():
                    estimates[each].append(estimate)
    paces = _paces(estimates, counts)
    for _ in range(_HANDOVERS):
        short = {loop: it for loop, it in trips.items() if it and loop not in paces}
        for loop, (pace, pairs) in timed_by_neighbours(threads, paces, short).items():
            found = _estimate(_at_pace(threads, loop, pace), trips)
            is_possible = _least_time(found, fastest) <= found[loop].period
            if is_possible and pairs >= _fewest(counts[loop]):
                for each in found.keys() - paces.keys():
                    estimates[each].append(found[each])
        paces = _paces(estimates, counts)
    speeds = {}
    for loop, seen in counts.items():
        longest = max(each.left or 0 for each in seen) or None
        if loop in paces:
            speeds[loop] = Speed(periods[loop] / paces[loop], trips[loop], longest)
        else:
            why = TOO_SHORT if any(each.counters for each in seen) else NO_COUNTER
            if loop.parent in paces:
                why = SKIPPED if trips[loop] and not loop.counters.is_always_entered else NO_TRIPS
            why = TOO_FEW if len(seen) < _FEWEST_SAMPLES else why
            speeds[loop] = Speed(None, trips[loop], longest, why)
    return speeds


def _paces(
    estimates: dict[Loop, list[_Estimate]], counts: dict[Loop, list[Count]]
) -> dict[Loop, float]:
    """Nanoseconds an iteration, from each loop's best estimate."""
    paces = {}
    for loop, found in estimates.items():
        if usable := [it for it in found if it.samples >= _fewest(counts[loop])]:
            best = max(usable, key=lambda it: it.samples * 0.5**it.distance)
            paces[loop] = best.period / best.iterations
    return paces


def _fewest(counts: list[Count]) -> float:
    """The samples that an estimate must rest on, to stand for all these."""
    return min(_LEAST_COVERED * len(counts), _AMPLE)


def _at_pace(threads: list[list[Sighting]], loop: Loop, pace: float) -> Anchor:
    """All of a loop's samples, as if they made one sweep."""
    everyone = (each for thread in threads for each in thread)
    members = [(it, n) for it in everyone for n, mark in enumerate(it.marks) if mark.loop is loop]
    return Anchor(
        [Sweep(members, [it.period / pace * (not it.in_kernel) for it, _ in members[1:]])]
    )


def _least_time(found: dict[Loop, _Estimate], fastest: Callable[[Loop], float]) -> float:
    return sum(each.iterations * fastest(loop) for loop, each in found.items())


def _usual_trips(counts: list[Count]) -> float | None:
    """The mean trip count. Samples favour long entries, which the harmonic mean undoes."""
    known = [each.trips for each in counts if each.trips]
    if len(known) >= len(counts) / 4:
        usual = harmonic_mean(known)
        may_be_skipped = min(known) < max(known) and usual < _FEWEST_TRIPS
        return usual if usual >= _EVEN * fmean(known) and not may_be_skipped else None
    # With one trip count, the iterations left and those done are spread evenly below it.
    left = [each.left for each in counts if each.left]
    done = [each.done + 1 for each in counts if each.done is not None and each.done >= 0]
    parts = max(left, done, key=len)
    return (
        max(parts) if len(parts) >= _FEWEST_SAMPLES and fmean(parts) >= 0.4 * max(parts) else None
    )


def _ended_trips(loop: Loop) -> float | None:
    """The mean trip count of a loop that ends on its data, unless it is often skipped."""
    ran = [each for each in loop.last_trips if 1 <= each <= _LONGEST_ROW and each.is_integer()]
    if len(ran) < max(_FEWEST_SAMPLES, _SELDOM_SKIPPED * len(loop.last_trips)):
        return None
    mean = fmean(ran)
    is_sure = stdev(ran) <= _PRECISION * mean * len(ran) ** 0.5
    # A short loop's exit is mispredicted for some counts, and those get most of the samples.
    return mean if is_sure and mean >= _FEWEST_TRIPS else None


def _is_coherent(anchor: Anchor, counts: list[Count]) -> bool:
    """Whether the pairs look like those of long sweeps, and not like random phases."""
    steps = [step for sweep in anchor.sweeps for step in sweep.steps]
    if len(steps) < _FEWEST_PAIRS or sum(steps) < _FEWEST_ITERATIONS * len(anchor.sweeps) ** 0.5:
        return False
    if sum(steps) < _FEWEST_IN_ALL or _favours_slow_entries(anchor, steps, counts):
        return False
    longest = max(each.trips or each.left or 0 for each in counts) or math.inf
    expected = anchor.samples * max(1 - median(steps) / longest, 0.1)
    is_forward = len(steps) >= _FORWARD * (len(steps) + anchor.backward)
    # The sampling rate may change during a run.
    pairs = (pair for it in anchor.sweeps for pair in zip(it.steps, it.members[1:], strict=True))
    low, middle, high = quantiles([step / sighting.period for step, (sighting, _) in pairs], n=4)
    is_tight = high - low <= _TIGHT * middle
    return len(steps) >= _IN_PAIRS * expected and (is_forward or is_tight or _is_vouched(anchor))


def _favours_slow_entries(anchor: Anchor, steps: list[float], counts: list[Count]) -> bool:
    """Whether more entries were seen than this speed allows: most were too short for a pair."""
    trips = [each.trips for each in counts if each.trips]
    if not trips or median(steps) < min(trips) / 3:
        return False
    return fmean(steps) * anchor.samples < _FORWARD * len(anchor.cycles) * harmonic_mean(trips)


def _is_vouched(anchor: Anchor) -> bool:
    """Whether an outer counter shows that its pairs lie in one entry each."""
    # Of a parallel region's threads, only the first has the caller on its stack.
    pairs = anchor.pairs.items()
    return any(anchor.vouched[it] >= max(_FORWARD * n, _FEWEST_PAIRS) for it, n in pairs)


def _may_be_aliased(
    anchor: Anchor, own: _Estimate, found: dict[Loop, _Estimate], fastest: Callable[[Loop], float]
) -> bool:
    """Whether a whole further sweep could hide between two samples.

    Sweeps that seem to begin every C nanoseconds would then be 1 + C / period times as fast.
    """
    if _least_time(found, fastest) > own.period:
        return True  # no machine is so fast, so these were not its iterations
    if _is_vouched(anchor):
        return False
    period = median(sweep.members[0][0].period for sweep in anchor.sweeps)
    longest = max(len(each.steps) for each in anchor.sweeps)
    beat = median(anchor.cycles) / period if len(anchor.cycles) > 2 else longest
    if beat >= _LONGEST_BEAT or _least_time(found, fastest) * (1 + beat) >= own.period:
        return False
    # Callees take time too, so its own instructions have only the rest. That bound is close to
    # real speeds, so it must also hold if the sweeps come in bursts, with no pause between them.
    least = _least_time(found, lambda loop: fastest(loop) / loop.own_share)
    step = median(step for sweep in anchor.sweeps for step in sweep.steps)
    trips = median(it.marks[n].position.trips or 0 for s in anchor.sweeps for it, n in s.members)
    return least * (1 + min(beat, trips / (step or 1))) < _MARGIN * own.period


def _estimate(anchor: Anchor, trips: dict[Loop, float | None]) -> dict[Loop, _Estimate]:
    """The iterations of the anchor and of each loop within it, and the time that they took."""
    periods: dict[Route, float] = defaultdict(float)
    samples: Counter[Route] = Counter()
    ended = {loop for loop in trips if _ended_trips(loop)}
    by_sweep: list[dict[Route, list[tuple[Mark, ...]]]] = []
    for sweep in anchor.sweeps:
        by_sweep.append(defaultdict(list))
        for position, (sighting, level) in enumerate(sweep.members):
            part = 0.5 if position in (0, len(sweep.steps)) else 1
            for route, marks in _routes(sighting.marks[: level + 1], ended):
                periods[route] += part * sighting.weight * sighting.period
                samples[route] += 1
                by_sweep[-1][route].append(marks)
    total = sum(len(each.members) for each in anchor.sweeps)
    found: dict[Loop, _Estimate] = {}
    for route, count in samples.items():
        factors = [_factor(route, each, trips) for each in by_sweep]
        known = [each for each in factors if each]
        if not known or (count < _FEWEST_SAMPLES and count < total / 2):
            continue
        if not trips[route[0][0]] and _is_erratic(route, by_sweep, factors):
            continue
        iterations, usual = 0.0, median(known)
        for sweep, seen, factor in zip(anchor.sweeps, by_sweep, factors, strict=True):
            # Where several samples were to be expected and none came, another version of it ran.
            if route in seen or len(sweep.members) * count < 3 * total:
                weights = (sighting.weight for sighting, _ in sweep.members[1:])
                steps = sweep.steps if len(route) == 1 else _without_leaps(sweep.steps)
                moved = sum(step * it for step, it in zip(steps, weights, strict=True))
                iterations += moved * (factor or usual)
        loop = route[0][0]
        before = found.get(loop, _Estimate(0, 0, 0, 0))
        found[loop] = _Estimate(
            before.iterations + iterations,
            before.period + periods[route],
            before.samples + count,
            len(route) - 1,
        )
    return found


def _is_erratic(
    route: Route, by_sweep: list[dict[Route, list[tuple[Mark, ...]]]], factors: list[float | None]
) -> bool:
    """Whether trip counts vary within sweeps, so that a few samples agree only by chance."""
    pairs = zip((each.get(route, []) for each in by_sweep), factors, strict=True)
    judged = [it for seen, it in pairs if len(seen) > 1 and not _resumes(seen[0])]
    return judged.count(None) > _ERRATIC * len(judged)


def _without_leaps(steps: list[float]) -> list[float]:
    """A counter leaps where the loops within have nothing to do, as over empty buckets."""
    usual = max(median(steps), 1)
    return [usual if each > LEAP * usual else each for each in steps]


def _routes(marks: tuple[Mark, ...], ended: set[Loop]) -> Iterator[tuple[Route, tuple[Mark, ...]]]:
    """Each tail of the marks whose first loop is counted by the last."""
    for first in reversed(range(len(marks))):
        tail = marks[first:]
        if len(tail) > 1 and not (tail[1].is_linked or _resumes(tail) or tail[0].loop in ended):
            return
        yield route_of(tail), tail


def _resumes(marks: tuple[Mark, ...]) -> bool:
    return len(marks) == 2 and marks[0].loop.counters.resumes


def _factor(
    route: Route, sweep: dict[Route, list[tuple[Mark, ...]]], trips: dict[Loop, float | None]
) -> float | None:
    """Iterations of a route's first loop in one of its anchor, from one sweep's samples."""
    if len(route) == 1:
        return 1
    if not (seen := sweep.get(route)):
        return None
    if _resumes(seen[0]):
        inner = outer = 0.0
        for first, second in pairwise(seen):
            counters = first[0].position._replace(left=None), second[0].position
            rows = first[1].position._replace(left=None), second[1].position
            if (
                (moved := iterations_between(*counters))
                and moved > 0
                and (passed := iterations_between(*rows))
            ):
                inner, outer = inner + moved, outer + passed
        if outer or not seen[0][1].is_linked:
            return inner / outer if outer else None
    counts = [each[0].position for each in seen]
    # The stages of an FFT trade one loop's trips for the other's, and keep their product.
    shapes = {(it[0].position.trips or 0, it[1].position.trips or 0) for it in seen}
    product, *others = {inner * outer for inner, outer in shapes}
    if len(route) > 2 and len(shapes) > 1 and product and not others:
        around = _factor(route_of(seen[0][2:]), sweep, trips)
        return around and product * around
    own = _usual_trips(counts) if any(each.trips for each in counts) else trips[route[0][0]]
    around = _factor(route_of(seen[0][1:]), sweep, trips)
    return own and around and own * around
