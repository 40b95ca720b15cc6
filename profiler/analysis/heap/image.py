"""The blocks of one process image: a process from its fork or exec to its exec or exit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.blocks import FOREVER, Blocks, Lifetimes, Search, size_of
from hpcprof.profiler.analysis.heap.doubts import Doubts
from hpcprof.profiler.analysis.heap.freed import FreedBlocks
from hpcprof.profiler.analysis.heap.level import Level
from hpcprof.profiler.analysis.heap.live import LiveBlocks
from hpcprof.profiler.analysis.heap.mappings import Mappings
from hpcprof.profiler.analysis.heap.netting import net
from hpcprof.profiler.analysis.heap.nodes import ImageKey
from hpcprof.profiler.analysis.heap.rows import Rows
from hpcprof.profiler.analysis.heap.totals import Tally

_BLOCKS_PER_PIECE = 8  # an unmapped piece takes as much of our memory as this many blocks


class Inheritance(NamedTuple):
    live: LiveBlocks
    mappings: Mappings
    own_malloc: bool
    ancestors: frozenset[ImageKey]


class Image:
    """Times are ticks of the log. `samples` are the sorted ticks of unresolved samples."""

    def __init__(self, start: int, tally: Tally, to_times: Callable[[Integers], Integers]) -> None:
        self.start = start
        self.end = FOREVER  # by the kernel's records, or when the shim had to stop
        self.silent_since = FOREVER  # when the process was found to have ended
        self.own_malloc = False
        self.ancestors: frozenset[ImageKey] = frozenset()  # whose contexts its blocks may have
        self._tally = tally
        self._live, self._freed, self._mappings = LiveBlocks(), FreedBlocks(), Mappings()
        self._doubts = Doubts()
        self.level = Level(start, to_times)

    def copy_for_fork(self, pid: int) -> Inheritance:
        ancestors = self.ancestors | {ImageKey(self.start, pid)}
        return Inheritance(self._live.copy(), self._mappings.copy(), self.own_malloc, ancestors)

    def inherit(self, inheritance: Inheritance) -> None:
        self._live, self._mappings, self.own_malloc, self.ancestors = inheritance

    def apply(self, threads: Sequence[Rows], samples: Integers) -> None:
        """Take in the next rows of each thread."""
        threads = [it for it in threads if it.allocations.size + it.frees.size + it.balances.size]
        if not threads:
            return
        for rows in threads:
            self._doubts.add(rows.doubts, samples)
        changes = net(threads, samples, self._tally)
        ended, released = changes.lifetimes, changes.released
        for lives in self._live.remove(*changes.freed):
            self._freed.add(lives, samples)
            if self.ancestors:  # an inherited block counts for the process that allocated it
                lives = lives.take(np.flatnonzero(lives.alloc_tick >= self.start))
            self._tally.count_live(lives.label, -1, self.level.peak_tick)
            ended.append(lives)
            released.append((lives.free_tick, size_of(lives.label)))
        for lives in changes.transient:
            self._freed.add(lives, samples)
        self._tally.count_live(changes.survivors[1], 1, self.level.peak_tick)
        allocated = [changes.allocated]
        for ticks, rises, falls in (rows.balances for rows in threads if rows.balances.size):
            self.level.skips_since = min(self.level.skips_since, int(ticks[0]))
            allocated.append((ticks, rises))
            released.append((ticks + 1, falls))
        if self.level.add(allocated, released):
            self._mark_peak(ended, *changes.survivors[1:])
        self._live.add(*changes.survivors)

    def _mark_peak(self, ended: list[Lifetimes], labels: Integers, ticks: Integers) -> None:
        """Undo what the batch did after the peak. `labels` and `ticks` are its survivors'."""
        peak = self.level.peak_tick
        self._tally.count_at_peak(labels[ticks > peak], -1, peak)
        for lives in ended:
            was_live = (lives.alloc_tick <= peak) & (lives.free_tick > peak)
            was_live &= lives.free_tick != FOREVER
            self._tally.count_at_peak(lives.label[was_live], 1, peak)

    def map(self, tick: int, start: int, size: int, context: int) -> None:
        self.unmap(tick, start, size)
        self._mappings.map(start, size, context, tick)
        self._tally.count_mapping(context, size)

    def unmap(self, tick: int, start: int, size: int) -> None:
        for piece in self._mappings.unmap(start, start + size, tick):
            if piece.alloc_tick >= self.start:  # a mapping counts as freed with its first page
                blocks = piece.start == piece.block_start
                self._tally.count_mapped(piece.context, -blocks, piece.start - piece.end)

    def lose_track(self, tick: int, samples: Integers) -> None:
        """End every block at `tick`: events were dropped, so any may have been freed."""
        self.level.is_lost |= self.silent_since > tick
        for lives in self._live.clear(tick):
            self._freed.add(lives, samples)
        self._mappings.unmap(0, FOREVER, tick)

    def retire(self, tick: int) -> None:
        self._freed.retire(tick)
        self._mappings.retire(tick)
        self._doubts.retire(tick)

    def freed_blocks(self) -> int:
        return len(self._freed) + _BLOCKS_PER_PIECE * len(self._mappings)

    def resolve(self, ticks: Integers, addresses: Integers) -> Blocks:
        search = Search(ticks, addresses)
        self._live.search(search)
        self._freed.search(search)
        doubtful = self._doubts.among(search)
        if not self.own_malloc:  # or its arenas would pass for the user's mappings
            self._mappings.search(search)
        search.forget(doubtful)
        return search.found
