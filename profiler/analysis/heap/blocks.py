"""Columns of blocks, and finding the block that held an address at a time."""

from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers, Mask
from hpcprof.profiler.shim.abi import CONTEXT_BITS

FOREVER = np.iinfo(np.int64).max


def context_of(labels: Integers) -> Integers:
    """The allocation context of each label. A label is `size << CONTEXT_BITS | context`."""
    return labels & ((1 << CONTEXT_BITS) - 1)


def size_of(labels: Integers) -> Integers:
    return (labels.view(np.uint64) >> np.uint64(CONTEXT_BITS)).view(np.int64)


class Lifetimes(NamedTuple):
    """Blocks, each of which lived from the tick `alloc_tick` until just before `free_tick`."""

    start: Integers
    label: Integers
    alloc_tick: Integers
    free_tick: Integers

    def take(self, rows: Integers) -> "Lifetimes":
        return Lifetimes(*(column.take(rows) for column in self))


class Blocks(NamedTuple):
    """Per sample, the block that held its address."""

    context: Integers  # -1 where there is none
    start: Integers
    size: Integers
    alloc_tick: Integers
    mapped: Mask  # from mmap
    freed: Mask  # since the sample, as far as the log has been read


class Search:
    """Samples, and the best block found for each so far."""

    def __init__(self, ticks: Integers, addresses: Integers) -> None:
        self.ticks, self.addresses = ticks, addresses
        count = len(ticks)
        start, size, self.alloc_tick = np.zeros((3, count), np.int64)
        flags = np.zeros((2, count), bool)
        self.found = Blocks(np.full(count, -1), start, size, self.alloc_tick, *flags)

    def offer(
        self,
        rows: Integers,
        start: Integers,
        size: Integers,
        context: Integers,
        alloc_tick: Integers,
        free_tick: Integers | None = None,
    ) -> None:
        """Take these blocks for `rows` where they are newer than the best so far.

        Blocks overlap only if the shim missed a free, so the newest is the right one.
        """
        order = np.argsort(alloc_tick)
        better = order[alloc_tick[order] > self.alloc_tick[rows[order]]]
        rows = rows[better]
        self.alloc_tick[rows] = alloc_tick[better]
        self.found.start[rows] = start[better]
        self.found.size[rows] = size[better]
        self.found.context[rows] = context[better]
        self.found.freed[rows] = free_tick is not None and free_tick[better] != FOREVER

    def forget(self, rows: Integers) -> None:
        for column in self.found:
            column[rows] = 0
        self.found.context[rows] = -1

    def match(
        self,
        rows: Integers,
        start: Integers,
        end: Integers,
        alloc_tick: Integers,
        free_tick: Integers,
    ) -> tuple[Integers, Integers]:
        """Join these samples with the ranges that held their addresses at their times."""
        addresses, ticks = self.addresses[rows], self.ticks[rows]
        by_address, by_time = np.argsort(addresses), np.argsort(ticks)
        low, high = addresses[by_address].searchsorted((start, end))
        first, last = ticks[by_time].searchsorted((alloc_tick, free_tick))
        # Each range's candidates are the samples in its addresses or its lifetime: take the fewer.
        counts = np.maximum(np.minimum(high - low, last - first), 0)
        begin = np.where(high - low == counts, low, first + len(rows))
        places = np.arange(counts.sum()) + np.repeat(begin - (np.cumsum(counts) - counts), counts)
        tried = np.append(by_address, by_time)[places]
        ranges = np.repeat(np.arange(len(counts)), counts)
        held = (start[ranges] <= addresses[tried]) & (addresses[tried] < end[ranges])
        held &= (alloc_tick[ranges] <= ticks[tried]) & (ticks[tried] < free_tick[ranges])
        return rows[tried[held]], ranges[held]
