"""The speed of a loop whose sweeps are too short for two samples, timed by a neighbour.

Say one sample finds a loop of known speed with 0.7 ms to go, and the next, 1 ms later, finds the
short loop. That one lies 0.3 ms after the neighbour's end. If the code between the two loops takes
the same time whenever it runs, such times lie on a straight line against the short loop's counter,
and its slope is the time of an iteration. The same holds for a neighbour that comes after it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcprof.profiler.analysis.loops.catalog import Loop
from hpcprof.profiler.analysis.loops.sweeps import Mark, Sighting

_FEWEST_POINTS, _FEWEST_IN_ALL = 6, 16  # on one line, and on all of a loop's
_MOST_POINTS = 200
_COARSEST = 0.02  # of the period: a neighbour with longer iterations is too coarse a clock
_KEPT = 0.8  # of a line's points; an interrupt or a page fault delays the others
_SCATTER = 0.15  # of a sweep's time: how far from the line those may lie, as a root mean square
_PRECISION = 0.06  # the standard error of the result


class _Line(NamedTuple):
    slope: float
    error: float
    points: int


def timed_by_neighbours(
    threads: Iterable[list[Sighting]], paces: Mapping[Loop, float], trips: Mapping[Loop, float]
) -> dict[Loop, tuple[float, int]]:
    """Nanoseconds an iteration, and the pairs behind that, for those of `trips` that can be timed.

    `paces` has the nanoseconds of the loops that may serve as clocks.
    """
    points: dict[tuple[Loop, object], list[tuple[float, float]]] = defaultdict(list)
    pairs = ((n, *pair) for n, thread in enumerate(threads) for pair in pairwise(thread))
    for number, first, second in pairs:
        if not second.follows or first.clock + second.period != second.clock:
            continue
        if first.in_kernel or second.in_kernel:
            continue
        way = tuple(tuple((it.loop, it.call) for it in each.marks) for each in (first, second))
        for timed, short, is_before in ((first, second, True), (second, first, False)):
            for clock in _apart(timed, short):
                if not paces.get(clock.loop, np.inf) < _COARSEST * second.period:
                    continue
                part, origin = _part(clock, None, is_left=is_before), None
                if not part and clock.position.counters:
                    # A thread's sweeps start and end at the same counts, which only shift the line.
                    which, at = min(clock.position.counters.items())
                    part, origin = -at if is_before else at, (number, which)
                if part:
                    rest = second.period - part * paces[clock.loop]
                    for mark in (it for it in _apart(short, timed) if it.loop in trips):
                        if own := _part(mark, trips[mark.loop], is_left=not is_before):
                            points[mark.loop, (way, clock.loop, origin)].append((own, rest))
                    break
    lines: dict[Loop, list[_Line]] = defaultdict(list)
    for (loop, _), seen in points.items():
        if len(seen) >= _FEWEST_POINTS and (line := _fit(seen[:_MOST_POINTS], trips[loop])):
            lines[loop].append(line)
    return {
        loop: (pace, sum(it.points for it in found))
        for loop, found in lines.items()
        if (pace := _agreed(found))
    }


def _apart(sighting: Sighting, other: Sighting) -> Iterator[Mark]:
    """The loops of one sample that the other is not in, the outermost first."""
    shared = {each.loop for each in other.marks}
    return (each for each in reversed(sighting.marks) if each.loop not in shared)


def _part(mark: Mark, usual_trips: float | None, is_left: bool) -> float | None:
    """The iterations that are left, or else those that are done."""
    count = mark.position
    if is_left or not count.left:
        return count.left if is_left else count.done
    trips = count.trips or usual_trips
    return trips - count.left if trips else count.done


def _fit(points: list[tuple[float, float]], trips: float) -> _Line | None:
    """The line through most of the points, if they lie close to it."""
    counts, times = np.array(points, float).T
    across, up = (np.subtract.outer(each, each) for each in (counts, times))
    if not (apart := across > trips / 8).any():
        return None
    # The median slope of all pairs ignores the outliers, and so finds them.
    offsets = times - np.median(up[apart] / across[apart]) * counts
    kept = np.argsort(np.abs(offsets - np.median(offsets)))[: int(_KEPT * len(points)) + 1]
    counts, times = (each[kept] - each[kept].mean() for each in (counts, times))
    if not (spread := counts @ counts):
        return None
    slope = counts @ times / spread
    scatter = np.sqrt(np.sum((times - slope * counts) ** 2) / (len(kept) - 2))
    if not scatter < _SCATTER * slope * min(trips, np.ptp(counts) * 1.25):
        return None
    return _Line(float(slope), float(scatter / np.sqrt(spread)), len(points))


def _agreed(lines: list[_Line]) -> float | None:
    """The mean over the loop's neighbours, each by how often it was one."""
    slopes, errors, points = np.array(lines).T
    weights = points / points.sum()
    is_sure = np.linalg.norm(weights * errors / slopes) <= _PRECISION
    is_alike = slopes.max() < 2 * slopes.min()
    if not (is_sure and is_alike and points.sum() >= _FEWEST_IN_ALL):
        return None
    return float(1 / (weights @ (1 / slopes)))
