"""How many bytes one process image holds: at its peak, and over time.

Only its own blocks from malloc and new count: neither mappings, nor what it inherited at a fork.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from hpcprof.formats.columns.grouping import distinct
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.blocks import FOREVER
from hpcprof.profiler.shim.abi import BALANCE_MARGIN

SPANS = 128  # of the series over time; neighbours are joined as the run goes on
_FIRST_SPAN = 1 << 20  # nanoseconds
_BIN_BITS = 8
_NOTABLE_RISE = 8  # within a bin, as a divisor of the peak
_LEAST_RISE = 1 << 20
_MOST_POINTS = 256

Events = tuple[Integers, Integers]  # ticks and sizes


def _sums_between(edges: Integers, shift: int, ticks: Integers, sizes: Integers) -> Integers:
    """The sum of the sizes in each bin. The edges are `1 << shift` apart."""
    sums = np.zeros(len(edges) - 1, np.int64)
    if (ticks[1:] < ticks[:-1]).any():
        np.add.at(sums, (ticks - edges[0]) >> shift, sizes)
    else:  # as one thread's are, which is several times quicker
        starts = ticks.searchsorted(edges)
        used = np.flatnonzero(np.diff(starts))
        sums[used] = np.add.reduceat(sizes, starts[used])
    return sums


class Series:
    """The greatest heap and resident size in each of some equal spans of time. NONE is unknown."""

    def __init__(self, start: int) -> None:
        self.start = self.end = start
        self.span = _FIRST_SPAN
        self.heap, self.resident = np.full((2, SPANS), NONE)
        self._filled = 0  # the span of the latest change of the heap

    def _spans(self, times: Integers) -> Integers:
        self.end = max(self.end, int(times.max()))
        while self.end - self.start >= SPANS * self.span:
            for column in (self.heap, self.resident):
                column[: SPANS // 2] = column.reshape(-1, 2).max(axis=1)
                column[SPANS // 2 :] = NONE
            self.span, self._filled = 2 * self.span, self._filled // 2
        return np.maximum(times - self.start, 0) // self.span

    def add_heap(self, before: int, times: Integers, levels: Integers) -> None:
        """The heap held `before` bytes until the first of these times, which ascend."""
        spans = self._spans(times)
        np.maximum.at(self.heap, spans, levels)
        begun = np.arange(self._filled + 1, spans[-1] + 1)
        carried = np.append(before, levels)[spans.searchsorted(begun)]
        self.heap[begun] = np.maximum(self.heap[begun], carried)
        self._filled = max(self._filled, int(spans[-1]))

    def add_resident(self, times: Integers, sizes: Integers) -> None:
        spans = self._spans(times)
        np.maximum.at(self.resident, spans, sizes)

    def columns(self, level: int) -> tuple[Integers, Integers, Integers]:
        """Each span's start, heap and resident size. The heap has stayed at `level` lately."""
        count = (self.end - self.start) // self.span + 1
        heap = np.maximum(self.heap[:count], 0)
        heap[self._filled + 1 :] = level
        return self.start + self.span * np.arange(count), heap, self.resident[:count].copy()


class Level:
    def __init__(self, start: int, to_times: Callable[[Integers], Integers]) -> None:
        self.bytes = self.peak = 0
        self.peak_time = int(to_times(np.array([start]))[0])
        self.peak_tick = start
        self.resident_peak = NONE
        self.is_lost = False  # events were dropped, so the figures stop there
        self.skips_since = FOREVER  # the tick of the first balance of skipped blocks
        self.writers: set[int] = set()
        self.series = Series(self.peak_time)
        self._to_times = to_times

    @property
    def margin(self) -> int:
        """How far the figures may be off, since each thread logs its balance only now and then."""
        return (self.skips_since < FOREVER) * len(self.writers) * BALANCE_MARGIN

    def add(self, allocated: Sequence[Events], freed: Sequence[Events]) -> bool:
        """Take in a batch's allocations and frees. True at a new peak.

        Putting every event in order would cost as much as all the rest of the replay. So events
        are summed in bins of time, and ordered only in bins that may hold a peak.
        """
        signed = [(1, *each) for each in allocated] + [(-1, *each) for each in freed]
        parts = [(sign, ticks, sizes) for sign, ticks, sizes in signed if len(ticks)]
        if self.is_lost or not parts:
            return False
        first = min(int(ticks.min()) for _, ticks, _ in parts)
        last = max(int(ticks.max()) for _, ticks, _ in parts)
        shift = max((last - first).bit_length() - _BIN_BITS, 0)
        rise, fall = np.zeros((2, ((last - first) >> shift) + 1), np.int64)
        edges = first + (np.arange(len(rise) + 1) << shift)
        for sign, ticks, sizes in parts:
            total = rise if sign > 0 else fall
            total += sign * _sums_between(edges, shift, ticks, sizes)
        levels = self.bytes + np.cumsum(rise + fall)
        moments = np.minimum(first - 1 + (np.arange(1, len(levels) + 1) << shift), last)
        best = max(self.peak + 1, int(levels.max()))
        is_ordered = (levels - fall >= best) | (rise > best // _NOTABLE_RISE + _LEAST_RISE)
        if is_ordered.any():
            chosen = []
            for sign, ticks, sizes in reversed(parts):  # at one tick, frees come first
                rows = np.flatnonzero(is_ordered.take((ticks - first) >> shift))
                chosen.append((ticks[rows], sign * sizes[rows]))
            ticks, changes = np.concatenate(chosen, axis=1)
            rows = np.argsort(ticks, kind="stable")
            others = np.cumsum(np.where(is_ordered, 0, rise + fall))
            exact = self.bytes + np.cumsum(changes[rows]) + others[(ticks[rows] - first) >> shift]
            if len(rows) > _MOST_POINTS:  # of so many, only each bin's highest and last matter
                ends = distinct(ticks[rows].searchsorted(edges[1:][is_ordered]))
                tops = [a + exact[a:b].argmax() for a, b in pairwise([0, *ends]) if a < b]
                kept = distinct(tops, ends[ends > 0] - 1)
                rows, exact = rows[kept], exact[kept]
            places = moments[~is_ordered].searchsorted(ticks[rows])
            moments = np.insert(moments[~is_ordered], places, ticks[rows])
            levels = np.insert(levels[~is_ordered], places, exact)
        times = self._to_times(moments)
        self.series.add_heap(self.bytes, times, levels)
        self.bytes, highest = int(levels[-1]), int(levels.argmax())
        if levels[highest] <= self.peak:
            return False
        self.peak, self.peak_time = int(levels[highest]), int(times[highest])
        self.peak_tick = int(moments[highest])
        return True

    def add_resident(self, ticks: Integers, sizes: Integers, peak: int) -> None:
        self.series.add_resident(self._to_times(ticks), sizes)
        self.resident_peak = max(self.resident_peak, peak)
