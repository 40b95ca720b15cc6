"""Pairs each thread's consecutive samples into sweeps: runs within one entry into a loop."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from statistics import fmean, median, median_low
from typing import NamedTuple

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.analysis.loops.catalog import Loop
from hpcprof.unwind.access.nests.counting import Count

_FEWEST_MOVES = 8  # of different lengths, to find their common divisor
LEAP = 8  # times the usual progress: the counter was set, and did not count


class Mark(NamedTuple):
    """Where a sample stands in one loop."""

    loop: Loop
    call: int  # the call instruction that the loop's function is in, or NONE
    position: Count
    is_linked: bool  # the loop of the mark before is entered once in each iteration
    is_sole: bool = True  # it is entered at most once


class Sighting(NamedTuple):
    clock: int  # the thread's sampled CPU time
    period: int
    weight: float  # how many samples it stands for
    follows: bool  # one period has passed since the thread's last sample
    marks: tuple[Mark, ...]  # innermost first
    time: int = 0
    process: int = 0
    in_kernel: bool = False


@dataclass
class Sweep:
    members: list[tuple[Sighting, int]]  # each with the anchor's place among its marks
    steps: list[float] = field(default_factory=list)  # the anchor's iterations between them


@dataclass
class Anchor:
    sweeps: list[Sweep] = field(default_factory=list)
    samples: int = 0
    backward: int = 0  # pairs that lie in two entries
    # By thread: its pairs, and those of them that an outer counter shows to be in one entry.
    pairs: Counter[int] = field(default_factory=Counter)
    vouched: Counter[int] = field(default_factory=Counter)
    cycles: list[int] = field(default_factory=list)  # time from one sweep's start to the next


Route = tuple[tuple[Loop, int], ...]  # from a loop outwards, with the calls on the way


def route_of(marks: tuple[Mark, ...]) -> Route:
    """Samples in the first loop's callees take the same route as those in its own code."""
    return tuple((it.loop, NONE if it.call == marks[0].call else it.call) for it in marks)


def find_steps(threads: list[list[Sighting]]) -> None:
    """Scale the counters whose step no sample holds: it is the greatest divisor of their moves."""
    moves: dict[tuple[Loop, int], list[int]] = defaultdict(list)
    for first, second in (pair for thread in threads for pair in pairwise(thread)):
        earlier = {(it.loop, n): at for it in first.marks for n, at in it.position.unscaled}
        for mark in second.marks if earlier and second.follows else ():
            for which, at in mark.position.unscaled:
                if move := at - earlier.get((mark.loop, which), at):
                    moves[mark.loop, which].append(move)
    steps = {}
    for key, seen in moves.items():
        middle = median_low(seen)
        usual = sorted({each for each in seen if 1 / 3 < each / middle < 3})
        halves = math.gcd(*usual[::2]), math.gcd(*usual[1::2])
        if len(usual) >= _FEWEST_MOVES and math.gcd(*halves) == max(halves):
            steps[key] = math.copysign(halves[0], middle)
    for mark in (mark for thread in threads for each in thread for mark in each.marks):
        for which, at in mark.position.unscaled:
            if step := steps.get((mark.loop, which)):
                mark.position.counters[which] = at / step


def join_counters(threads: list[list[Sighting]]) -> None:
    """Give one number to counters that are the same variable, before and after its increment.

    Without optimisation, a sample often holds only one of the two, and would pair with few others.
    """
    marks = [mark for thread in threads for each in thread for mark in each.marks]
    gaps: dict[tuple[Loop, int, int], list[float]] = defaultdict(list)
    for mark in marks:
        for (first, at), (second, other) in combinations(sorted(mark.position.counters.items()), 2):
            gaps[mark.loop, first, second].append(at - other)
    twins = {
        (loop, second): (first, seen[0])
        for (loop, first, second), seen in gaps.items()
        if len(seen) >= _FEWEST_MOVES and len(set(seen)) == 1 and abs(seen[0]) <= 1
    }
    for mark in marks if twins else ():
        for which, at in list(mark.position.counters.items()):
            if twin := twins.get((mark.loop, which)):
                mark.position.counters.setdefault(twin[0], at + twin[1])


def iterations_between(first: Count, second: Count) -> float | None:
    """Iterations from one sample to the next. None if unknown; negative if in two entries."""
    moves = [second.counters[it] - at for it, at in first.counters.items() if it in second.counters]
    if first.left and second.left:
        moves.append(first.left - second.left)
    if not moves:
        return None
    return moves[0] if max(moves) - min(moves) <= 1 else -1


class _Teams:
    """Shares out the progress of a dynamic schedule's counter, which all its threads advance."""

    def __init__(self, threads: list[list[Sighting]], counts: dict[Loop, list[Count]]) -> None:
        self.counters: dict[Loop, int] = {}  # of each such loop, one that goes on across chunks
        for loop, seen in counts.items():
            for which in {n for each in seen for n in each.counters} if loop.is_dealt else ():
                values = [each.counters[which] for each in seen if which in each.counters]
                chunk = max(each.trips or each.left or 0 for each in seen)
                if len(values) > len(seen) / 2 and max(values) - min(values) > 2 * chunk > 0:
                    self.counters[loop] = which
        self._times: dict[tuple[Loop, int], list[int]] = defaultdict(list)
        everyone = (it for each in threads for it in each) if self.counters else ()
        for sighting in sorted(everyone, key=lambda it: it.time):
            for mark in sighting.marks:
                self._times[mark.loop, sighting.process].append(sighting.time)

    def moved(self, start: Mark, end: Mark, first: Sighting, second: Sighting) -> float | None:
        """One thread's part: the counter's move, over the periods that all threads ran for."""
        before, after = (it.position.counters.get(self.counters[end.loop]) for it in (start, end))
        if before is None or after is None:
            return None
        times = self._times[end.loop, second.process]
        # Timers that tick together put samples on either side of its ends, so shift the window.
        half = (second.time - first.time) // 2
        periods = fmean(
            bisect_right(times, second.time + shift) - bisect_right(times, first.time + shift)
            for shift in (-half, half)
        )
        return (after - before) / max(periods, 1)


def find_sweeps(
    threads: list[list[Sighting]], counts: dict[Loop, list[Count]]
) -> dict[Loop, Anchor]:
    anchors: dict[Loop, Anchor] = defaultdict(Anchor)
    # A counter that hardly varies would seem to stand still however often its loop was entered.
    varies = {
        loop
        for loop, seen in counts.items()
        if len({(*each.counters.values(), each.left) for each in seen}) > 2
    }
    teams = _Teams(threads, counts)
    for number, thread in enumerate(threads):
        open_sweeps: dict[Loop, Sweep] = {}
        started: dict[Loop, int] = {}
        for sighting in thread:
            previous, open_sweeps = open_sweeps, {}
            for level, mark in enumerate(sighting.marks):
                if mark.loop in open_sweeps:  # recursion
                    continue
                anchor, sweep, moved = anchors[mark.loop], previous.get(mark.loop), None
                anchor.samples += 1
                if (
                    sweep
                    and (last := sweep.members[-1])[0].clock + sighting.period == sighting.clock
                ):
                    outwards = last[0].marks[last[1] :], sighting.marks[level:]
                    moved, is_vouched = _compare(*outwards, varies)
                    if mark.loop in teams.counters:
                        moved = teams.moved(outwards[0][0], mark, last[0], sighting)
                    if moved is not None and moved >= 0 and sighting.follows:
                        sweep.members.append((sighting, level))
                        sweep.steps.append(moved)
                        anchor.pairs[number] += 1
                        anchor.vouched[number] += is_vouched
                        open_sweeps[mark.loop] = sweep
                        continue
                    anchor.backward += moved is not None and moved < 0
                if moved is None or moved < 0:
                    if mark.loop in started:
                        anchor.cycles.append(sighting.clock - started[mark.loop])
                    started[mark.loop] = sighting.clock
                open_sweeps[mark.loop] = Sweep([(sighting, level)])
                anchor.sweeps.append(open_sweeps[mark.loop])
    for anchor in anchors.values():
        anchor.sweeps = [sweep for sweep in anchor.sweeps if sweep.steps]
        if steps := [step for sweep in anchor.sweeps for step in sweep.steps]:
            leap = LEAP * max(median(steps), 1)
            anchor.sweeps = [each for each in anchor.sweeps if fmean(each.steps) <= leap]
    return anchors


def _compare(
    first: tuple[Mark, ...], second: tuple[Mark, ...], varies: set[Loop]
) -> tuple[float | None, bool]:
    """How far the first of these loops moved, and whether those around it show one entry."""
    moved, is_vouched = iterations_between(first[0].position, second[0].position), False
    if any(a != b for a, b in zip(route_of(first), route_of(second), strict=False)):
        return -1, False
    # A dynamic schedule's own loop has no counter, and its chunks make up one sweep.
    witness = int(first[0].loop.is_dealt)
    for level, (before, after) in enumerate(zip(first[1:], second[1:], strict=False)):
        outer = iterations_between(before.position, after.position)
        if outer:
            return -1, False
        if level == witness:
            is_sole = all(each.is_sole for each in second[1 : level + 2])
            is_vouched = outer == 0 and is_sole and after.loop in varies
            # A loop that is always seen in its first iteration has only one, as over one block.
            witness += outer == 0 == after.position.done and after.loop not in varies
    return moved, is_vouched
