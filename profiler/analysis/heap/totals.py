"""Blocks and bytes by allocation context."""

import mmap
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.blocks import context_of, size_of
from hpcprof.profiler.shim.abi import NODES

_COLUMNS = 10


class Totals(NamedTuple):
    """Allocation totals, indexed by context id."""

    blocks: Integers
    bytes: Integers
    freed_blocks: Integers
    freed_bytes: Integers
    skipped_blocks: Integers  # if there are any, all these counts are estimates
    largest: Integers

    def weighted(self, weights: Integers) -> "Totals":
        blocks, size, freed, freed_size = (column * weights for column in self[:4])
        return Totals(blocks, size, freed, freed_size, blocks - self.blocks, self.largest)


class Held(NamedTuple):
    """What some contexts hold."""

    blocks: Integers
    bytes: Integers
    peak_blocks: Integers  # at their image's peak
    peak_bytes: Integers
    measured_bytes: Integers  # of huge blocks, as they were freed or the process exited
    touched_bytes: Integers  # of those, in memory


class Tally:
    """Counts allocated and live blocks by context. The freed ones are the difference.

    Copying every context's live count at each new peak would be slow. So a context's is saved only
    when it first changes after a peak, and marked with that peak's tick.
    """

    def __init__(self) -> None:
        # Untouched pages cost nothing, and contexts are numbered from the start.
        memory = mmap.mmap(-1, _COLUMNS * NODES * 8, mmap.MAP_PRIVATE)
        self._columns = columns = np.frombuffer(memory, np.int64).reshape(_COLUMNS, NODES)
        self._blocks, self._bytes, self._largest, self._saved_for = columns[:4]
        self._live, self._saved, self._huge = columns[4:6], columns[6:8], columns[8:]

    def count_allocations(self, contexts: Integers, sizes: Integers) -> None:
        np.add.at(self._blocks, contexts, 1)
        np.add.at(self._bytes, contexts, sizes)
        np.maximum.at(self._largest, contexts, sizes)

    def count_live(self, labels: Integers, sign: int, peak_tick: int) -> None:
        self._count(self._live, labels, sign, peak_tick)

    def count_at_peak(self, labels: Integers, sign: int, peak_tick: int) -> None:
        self._count(self._saved, labels, sign, peak_tick)

    def _count(self, columns: Integers, labels: Integers, sign: int, peak_tick: int) -> None:
        contexts = context_of(labels)
        unsaved = contexts[self._saved_for.take(contexts) != peak_tick]
        self._saved_for[unsaved] = peak_tick
        for saved, live in zip(self._saved, self._live, strict=True):
            saved[unsaved] = live.take(unsaved)
        np.add.at(columns[0], contexts, sign)
        np.add.at(columns[1], contexts, sign * size_of(labels))

    def count_touched(self, label: int, touched_pages: int, pages: int) -> None:
        size, context = divmod(label % (1 << 64), NODES)
        self._huge[:, context] += size, size * touched_pages // max(pages, 1)

    def held(self, contexts: Integers, peak_tick: int) -> Held:
        live = self._live[:, contexts]
        at_peak = np.where(self._saved_for[contexts] == peak_tick, self._saved[:, contexts], live)
        return Held(*live, *at_peak, *self._huge[:, contexts])

    def count_mapping(self, context: int, size: int) -> None:
        self._blocks[context] += 1
        self._bytes[context] += size
        self._largest[context] = max(self._largest[context], size)
        self.count_mapped(context, 1, size)

    def count_mapped(self, context: int, blocks: int, size: int) -> None:
        self._live[0][context] += blocks
        self._live[1][context] += size

    def clear(self, contexts: Integers) -> None:
        self._columns[:, contexts] = 0

    def bytes_of(self, contexts: Integers) -> Integers:
        sizes: Integers = self._bytes.take(contexts)
        return sizes

    def totals(self, contexts: int) -> Totals:
        blocks, size = self._blocks[:contexts].copy(), self._bytes[:contexts].copy()
        freed = blocks - self._live[0][:contexts], size - self._live[1][:contexts]
        return Totals(blocks, size, *freed, np.zeros_like(blocks), self._largest[:contexts].copy())
