"""Pairing a batch's allocations with its frees, and dropping the blocks that no sample saw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcprof.formats.perf.samples import Integers, Mask
from hpcprof.profiler.analysis.heap.blocks import FOREVER, Lifetimes, context_of, size_of
from hpcprof.profiler.analysis.heap.rows import Rows
from hpcprof.profiler.analysis.heap.totals import Tally

_MARK_BITS = 18
_SEVERAL = -1


class Changes(NamedTuple):
    transient: list[Lifetimes]  # allocated and freed in this batch
    # In order of address:
    freed: tuple[Integers, Integers]  # the address and tick of frees of earlier blocks
    survivors: tuple[Integers, Integers, Integers]  # the start, label and tick of those that remain
    # For the heap's level:
    allocated: tuple[Integers, Integers]  # the tick and size of every allocation
    released: list[tuple[Integers, Integers]]  # the tick and size of their frees
    lifetimes: list[Lifetimes]  # each of them that was freed is here once with its free's tick


def net(threads: Sequence[Rows], samples: Integers, tally: Tally) -> Changes:
    """Count the allocations, and drop the blocks that lived between two samples.

    The shim logs with each free its guess at the allocation. Only unpaired rows need sorting.
    """
    start, alloc_tick, label = _joined([rows.allocations for rows in threads])
    address, tick, _ = _joined([rows.frees for rows in threads])
    sizes = size_of(label)
    tally.count_allocations(context_of(label), sizes)
    allocations = _guessed_allocations(threads)
    paired = allocations < len(start)
    if len(start):
        paired &= start.take(allocations, mode="clip") == address
    if len(threads) > 1:
        numbers = np.arange(1, len(threads) + 1, dtype=np.int16)
        _unpair_shared(paired, address, numbers.repeat([len(rows.frees[0]) for rows in threads]))
    unpaired = np.flatnonzero(~paired)
    allocations[unpaired] = len(start)  # one more allocation stands for all that are unknown
    free_tick = np.full(len(start) + 1, FOREVER)
    free_tick[allocations] = tick
    lifetimes = Lifetimes(start, label, alloc_tick, free_tick[:-1])
    is_open = lifetimes.free_tick == FOREVER
    sampled = np.flatnonzero((lifetimes.free_tick > _next_samples(threads, samples)) & ~is_open)
    still_live = lifetimes.take(np.flatnonzero(is_open))
    sorted_out, freed, survivors = _pair_by_address(
        still_live, address.take(unpaired), tick.take(unpaired)
    )
    released = [
        (tick, np.append(sizes, 0).take(allocations)),
        (sorted_out.free_tick, size_of(sorted_out.label)),
    ]
    transient = [sorted_out, lifetimes.take(sampled)]
    return Changes(
        transient, freed, survivors, (alloc_tick, sizes), released, [sorted_out, lifetimes]
    )


def _joined(parts: Sequence[Integers]) -> Integers:
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _guessed_allocations(threads: Sequence[Rows]) -> Integers:
    """For each free, an index into the batch's allocations, or one past their end."""
    parts, offset = [], 0
    outside = sum(len(rows.allocations[0]) for rows in threads)
    for allocations, frees, first_allocation, *_ in threads:
        inside = (frees[2] > first_allocation) & (
            frees[2] <= first_allocation + len(allocations[0])
        )
        parts.append(np.where(inside, frees[2] + (offset - first_allocation - 1), outside))
        offset += len(allocations[0])
    return _joined(parts)


def _next_samples(threads: Sequence[Rows], samples: Integers) -> Integers:
    """For each allocation, the tick of the first sample that could see it."""
    parts, samples = [], np.append(samples, FOREVER)
    for alloc_tick in (rows.allocations[1] for rows in threads if rows.allocations.size):
        within = samples[
            samples.searchsorted(alloc_tick[0]) : samples.searchsorted(alloc_tick[-1]) + 1
        ]
        counts = alloc_tick.searchsorted(within, "right")
        counts[1:] -= counts[:-1].copy()
        parts.append(within.repeat(counts))
    return _joined(parts) if parts else samples[:0]


def _unpair_shared(paired: Mask, addresses: Integers, threads: NDArray[np.int16]) -> None:
    """Distrust pairs at any address that another thread has freed as well.

    That thread may have freed the block, and allocated the one that this thread then freed.
    """
    slots = (addresses >> 4 ^ addresses >> (4 + _MARK_BITS)) & ((1 << _MARK_BITS) - 1)
    marks = np.zeros(1 << _MARK_BITS, np.int16)
    unpaired = np.flatnonzero(~paired)
    marks[slots[unpaired]] = threads[unpaired]
    mark = marks[slots]
    shared = slots[(mark != 0) & (mark != threads)]
    if len(shared):
        marks[shared] = _SEVERAL
        paired &= marks[slots] != _SEVERAL


def _stable_order(addresses: Integers) -> Integers:
    """A stable argsort, several times faster: it sorts values with the index in their low bits."""
    bits = len(addresses).bit_length()
    if not bits:
        return addresses
    alignment = int(np.bitwise_or.reduce(addresses))
    keys = addresses >> ((alignment & -alignment).bit_length() - 1)
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(addresses, kind="stable")
    keys <<= bits
    keys |= np.arange(len(keys))
    keys.sort()
    return keys & ((1 << bits) - 1)


def _pair_by_address(
    allocations: Lifetimes, freed: Integers, freed_at: Integers
) -> tuple[Lifetimes, tuple[Integers, Integers], tuple[Integers, Integers, Integers]]:
    """Pair by sorting on address and time: the next event at a block's address ends it."""
    address, tick = np.append(freed, allocations.start), np.append(freed_at, allocations.alloc_tick)
    order = np.argsort(tick, kind="stable")  # quick, on a few sorted runs
    order = order.take(_stable_order(address.take(order)))
    address, tick = address.take(order), tick.take(order)
    allocation = order - len(freed)
    repeats = np.zeros(len(order) + 1, bool)
    repeats[1:-1] = address[1:] == address[:-1]
    is_allocation = allocation >= 0

    def blocks(rows: Integers) -> tuple[Integers, Integers, Integers]:
        return address.take(rows), allocations.label.take(allocation.take(rows)), tick.take(rows)

    earlier = np.flatnonzero(~is_allocation & ~repeats[:-1])
    transient = np.flatnonzero(is_allocation & repeats[1:])
    return (
        Lifetimes(*blocks(transient), tick.take(transient + 1)),
        (address.take(earlier), tick.take(earlier)),
        blocks(np.flatnonzero(is_allocation & ~repeats[1:])),
    )
