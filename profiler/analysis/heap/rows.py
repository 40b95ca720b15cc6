"""Decoding the words in which a thread logs its allocations and frees: see log.h."""

from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.blocks import context_of
from hpcprof.profiler.shim import abi

_LOW_HALF = (1 << 32) - 1
_HINT_MASK = (1 << abi.HINT_BITS) - 1
CONTROL_MASK = (1 << abi.CONTROL_BITS) - 1
_CONTROLS = abi.CONTROL_TICK, abi.CONTROL_HIGH, abi.CONTROL_SIZE, abi.CONTROL_BALANCE
_BALANCE_MASK = (1 << abi.BALANCE_BITS) - 1
NO_DOUBTS = NO_BALANCES = np.zeros((3, 0), np.int64)


class Rows(NamedTuple):
    """What one thread logged, in columns.

    An untimed event is given the earliest tick that it can have had. So a block that follows a
    free in its run may seem to hold an address while that was still the freed block's. `doubts`
    has the first and last ticks given to such blocks in each run, and when it had surely ended.
    """

    allocations: Integers  # address, tick, label
    frees: Integers  # address, tick, and the number from 1 of the allocation that it probably ends
    first_allocation: int  # how many came before these
    doubts: Integers = NO_DOUBTS
    balances: Integers = NO_BALANCES  # of skipped blocks: tick, bytes gained, and bytes then lost

    def split(self, tick: int) -> tuple["Rows", "Rows"]:
        """Split into the rows up to this tick and those after."""
        allocated, freed = (int(each[1].searchsorted(tick, "right")) for each in self[:2])
        doubted, balanced = (
            int(each[0].searchsorted(tick, "right")) for each in (self.doubts, self.balances)
        )
        return (
            Rows(
                self.allocations[:, :allocated],
                self.frees[:, :freed],
                self.first_allocation,
                self.doubts[:, :doubted],
                self.balances[:, :balanced],
            ),
            Rows(
                self.allocations[:, allocated:],
                self.frees[:, freed:],
                self.first_allocation + allocated,
                self.doubts[:, doubted:],
                self.balances[:, balanced:],
            ),
        )


class Unread(NamedTuple):
    """A stream's words, in whole chunks."""

    words: Integers
    start: int  # the first that is unread
    first_allocation: int  # how many came before the chunks
    # Two rows of ticks: a run begun before the first had ended by the second. The last column is
    # from after these words were written.
    turns: Integers


def decode(unread: Unread, until: int) -> tuple[Rows, int]:
    """The events up to the tick `until`, and the word at which they stop."""
    words, start, first, turns = unread
    controls = np.flatnonzero(words < 0)
    values = words.take(controls)
    kinds = (values >> abi.CONTROL_BITS).astype(np.int8) & 7
    values &= CONTROL_MASK
    (marks, ticks), (highs, halves), (sized, sizes), (balanced, amounts) = (
        (controls.take(rows), values.take(rows))
        for rows in (np.flatnonzero(kinds == kind) for kind in _CONTROLS)
    )
    lengths = np.diff(marks, append=len(words))
    later = int(ticks.searchsorted(until, "right"))  # a run is never cut
    stop = max(int(marks[later]) if later < len(marks) else len(words), start)
    to_tick = (ticks - marks - 1).repeat(lengths)

    def columns(places: Integers) -> Integers:
        address, tick, rest = rows = np.empty((3, len(places)), np.int64)
        words.take(places, out=rest, mode="clip")
        np.bitwise_and(rest, _LOW_HALF, out=address)
        if (halves == halves[0]).all():
            address |= halves[0] << 32
        else:
            address |= (halves << 32).repeat(np.diff(places.searchsorted(highs), append=len(rest)))
        rest >>= 32
        np.add(to_tick.take(places, mode="clip"), places, out=tick)
        return rows

    allocated = np.flatnonzero(words[:stop].view(np.uint64) < abi.EVENT_FREE)
    freed = np.flatnonzero(words[:stop] >= abi.EVENT_FREE)
    allocations, frees = columns(allocated), columns(freed)
    sizes, large = sizes[sized < stop - 1], allocated.searchsorted(sized[sized < stop - 1])
    allocations[2, large] = sizes << abi.CONTEXT_BITS | context_of(allocations[2, large])
    hints = frees[2]
    hints &= _HINT_MASK
    if first + len(allocated) > _HINT_MASK:
        hints[:] = np.where(hints, ((hints - first) & _HINT_MASK) + first, 0)

    runs = np.flatnonzero((lengths > 2) & (marks + lengths > start) & (marks < stop))
    first_free = np.append(freed, len(words))[freed.searchsorted(marks[runs] + 2)]
    since, last = np.maximum(first_free + 1, start), marks[runs] + lengths[runs] - 1
    runs, since, last = (each[since <= last] for each in (runs, since, last))
    next_turn = turns[1].take(turns[0].searchsorted(ticks[runs]), mode="clip")
    ended = np.minimum(np.append(ticks, turns[1, -1])[runs + 1], next_turn)
    last_tick = np.minimum(to_tick[last] + last, ended - 1)
    doubts = np.stack((to_tick[last] + since, last_tick, ended))

    due = slice(*balanced.searchsorted((start, stop)))
    balanced, amounts = balanced[due], amounts[due]
    rise, fall = amounts >> abi.BALANCE_BITS, amounts & _BALANCE_MASK
    balances = np.stack((to_tick[balanced] + balanced, rise, fall))

    read = int(allocated.searchsorted(start))
    frees = frees[:, freed.searchsorted(start) :]
    return Rows(allocations[:, read:], frees, first + read, doubts, balances), stop
