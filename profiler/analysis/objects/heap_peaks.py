"""Keeping the profile's tables of heaps, their levels and their holders up to date."""

from itertools import zip_longest
from typing import Any

import numpy as np

from hpcprof.formats.columns.grouping import distinct
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.heap.nodes import ImageKey
from hpcprof.profiler.analysis.heap.usage import Holdings, Usage
from hpcprof.profiler.analysis.hotness import Hotness
from hpcprof.profiler.analysis.objects.allocation_contexts import AllocationContexts
from hpcprof.profiler.analysis.process.timeline import Timeline

_LISTED = 100  # contexts, by each of their figures
_LEAST_PEAK = 0.01  # of the highest, for a process to get a row
_WORTH_A_VARIABLE, _LEAST_DESCRIBED = 0.01, 1 << 20  # a share of the peak, and bytes
_NOTABLE_GROWTH, _LEAST_GROWTH = 1.1, 16 << 20
_FIGURES = (
    *("final_blocks", "final_bytes", "peak_blocks", "peak_bytes"),
    *("measured_bytes", "touched_bytes"),
)  # in the order of `Held`

Values = dict[str, Any]


class _Rows:
    """Rows of a table that are written again and again. Only what changes goes to the file."""

    def __init__(self, builder: ProfileBuilder, table: str) -> None:
        self._builder, self._table = builder, table
        self.written: dict[object, tuple[int, Values]] = {}

    def write(self, key: object, values: Values) -> None:
        row, before = self.written.get(key, (NONE, None))
        if before is None:
            row = self._builder.append(self._table, run=0, **values)
        elif before != values:
            self._builder.revise(self._table, row, **values)
        self.written[key] = row, values

    def replace(self, rows: list[Values], unused: Values) -> None:
        for key, (values, _) in enumerate(zip_longest(rows, list(self.written))):
            self.write(key, values or self.written[key][1] | unused)


class HeapPeaks:
    def __init__(
        self, builder: ProfileBuilder, heap: Heap, contexts: AllocationContexts, timeline: Timeline
    ) -> None:
        self._heap, self._contexts, self._timeline = heap, contexts, timeline
        self._heaps, self._levels, self._holders = (
            _Rows(builder, table) for table in ("heaps", "heap_levels", "heap_holders")
        )
        self._highest: ImageKey | None = None
        self._peak = NONE
        self._unnamed = 0  # bytes at the peak from code that was not yet known
        self._variables: dict[int, str] = {}  # by the profile's context

    @property
    def is_outdated(self) -> bool:
        """Whether the heap has grown by much. If memory runs out, there may be no later update."""
        explained = self._peak - self._unnamed
        return self._heap.peak_bytes > _NOTABLE_GROWTH * explained + _LEAST_GROWTH

    def update(self, now: int) -> None:
        """Call this before any contexts are recycled, too. Code is known up to `now`."""
        usages = {usage.image: usage for usage in self._heap.usage()}
        former, leader = self._highest, max(usages.values(), key=_peak_of, default=None)
        if leader and leader.peak_bytes > self._peak:
            self._highest = leader.image
        if former and former != self._highest:
            self._heaps.write(former, self._heaps.written[former][1] | {"is_highest": False})
        if self._highest in usages:
            holdings = self._heap.holdings(usages[self._highest])
            usages[self._highest], self._peak = holdings.usage, holdings.usage.peak_bytes
            self._write_levels(*holdings.series)
            self._write_holders(holdings, now)
        for image, usage in usages.items():
            if usage.peak_bytes >= _LEAST_PEAK * self._peak or image in self._heaps.written:
                self._heaps.write(image, self._heap_row(usage))

    def _heap_row(self, usage: Usage) -> Values:
        return {
            "pid": usage.image.pid,
            "peak_bytes": usage.peak_bytes,
            "peak_time": max(self._timeline.at(usage.peak_time), 0),
            "final_bytes": usage.final_bytes,
            "resident_peak": usage.resident_peak,
            "is_lost": usage.is_lost,
            "margin": usage.margin,
            "is_highest": usage.image == self._highest,
        }

    def _write_levels(self, starts: Array, heap: Array, resident: Array) -> None:
        times = np.maximum(self._timeline.elapsed(starts), 0)
        rows = np.stack((times, heap, resident), axis=1).tolist()
        names = "time", "bytes", "resident"
        self._levels.replace([dict(zip(names, row, strict=True)) for row in rows], {"time": NONE})

    def _write_holders(self, holdings: Holdings, now: int) -> None:
        held = holdings.held
        untouched = held.measured_bytes - held.touched_bytes
        is_known = holdings.first_seen <= now
        self._unnamed = int(held.peak_bytes[~is_known].sum())
        weights = np.stack((held.peak_bytes, held.bytes, untouched)) * is_known
        chosen = distinct(np.argsort(-weights, axis=1)[:, :_LISTED])
        chosen = chosen[weights[:, chosen].any(axis=0)]
        ids = holdings.contexts[chosen].tolist()
        self._contexts.name(ids)
        least = max(_WORTH_A_VARIABLE * self._peak, _LEAST_DESCRIBED)
        sums: dict[tuple[int, bool], Array] = {}
        for place, each, figures in zip(chosen, ids, np.stack(held)[:, chosen].T, strict=True):
            context = self._contexts.named[each].context
            if weights[:, place].max() >= least and context not in self._variables:
                _, named = self._contexts.describe(each, Hotness.MAJOR)
                self._variables[context] = named.name if named else ""
            key = context, bool(holdings.is_mapping[place])
            sums[key] = sums.get(key, 0) + figures
        rows = [
            {
                "context": context,
                "site": self._contexts.sites.get(context, NONE),
                "variable": self._variables.get(context, ""),
                "is_mapping": is_mapping,
                **dict(zip(_FIGURES, figures.tolist(), strict=True)),
            }
            for (context, is_mapping), figures in sorted(sums.items())
        ]
        self._holders.replace(rows, dict.fromkeys(_FIGURES, 0))


def _peak_of(usage: Usage) -> int:
    return usage.peak_bytes
