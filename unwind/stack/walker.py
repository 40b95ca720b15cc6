"""From registers and stack copies to call stacks. A batch is walked in lock step, in NumPy."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from hpcprof.unwind.arch import architecture
from hpcprof.unwind.code_map import CodeMap
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.snapshots import Indices, Mask, Snapshots
from hpcprof.unwind.stack.cursor import Cursor, End
from hpcprof.unwind.stack.fast_rules import IN_LINK, OUTERMOST, PLAIN, REALIGNED, Reducer
from hpcprof.unwind.stack.memory import ReadThread, StackMemory, copy_of
from hpcprof.unwind.stack.rule_cache import BinaryRules, RuleCache
from hpcprof.unwind.stack.stacks import Stacks, Tail
from hpcprof.unwind.stack.stitch.stitcher import Stitcher

__all__ = ["Stacks", "Walker"]

FEWEST_IN_LOCK_STEP = 48  # for fewer, a Python loop beats NumPy's cost per call


class _Frontier(NamedTuple):
    """The frame that each unfinished unwind has reached."""

    rows: Indices
    pc: Indices
    sp: Indices
    fp: Indices

    def take(self, chosen: Indices | Mask) -> "_Frontier":
        return _Frontier(*(column[chosen] for column in self))


class Walker:
    def __init__(self, architecture_name: str) -> None:
        self.architecture = architecture(architecture_name)
        self._rules = BinaryRules(Reducer(self.architecture))
        self._cache: WeakKeyDictionary[CodeMap, RuleCache] = WeakKeyDictionary()
        self.stitcher = Stitcher()

    def walk(
        self,
        code: CodeMap,
        snapshots: Snapshots,
        threads: Indices,
        read_live: ReadThread | None,
        times: Indices | None = None,
    ) -> Stacks:
        """Walk samples of one address space, which come in time order.

        `read_live(thread, address, size)` gives as much of that memory as it can, perhaps none.
        It is also called later, from another thread. `times` are on CLOCK_MONOTONIC.
        """
        if code not in self._cache:
            self._cache[code] = RuleCache(code, self._rules)
        cache = self._cache[code]
        ends = np.full(len(snapshots), End.LOST, np.int8)
        stacks, unfinished = self._in_lock_step(cache, snapshots, ends)
        tails: dict[int, Tail] = {}
        for frontier in unfinished:
            for row, pc, sp, fp in zip(*(column.tolist() for column in frontier), strict=True):
                memory = StackMemory(copy_of(snapshots, row))
                cursor = Cursor(cache, snapshots.registers[row], memory)
                known = slice(stacks.start[row], stacks.start[row + 1])
                cursor.pcs += stacks.pc[known].tolist()
                cursor.cfas += stacks.cfa[known].tolist()
                depth = len(cursor.pcs)
                ends[row] = cursor.resume(pc, sp, fp)
                pcs, cfas = np.array([cursor.pcs[depth:], cursor.cfas[depth:]], np.int64)
                tails[row] = pcs.view(np.uint64), cfas.view(np.uint64)
        stacks = stacks.extended(tails, ends == End.WHOLE)
        if not len(truncated := np.flatnonzero(ends == End.TRUNCATED)):
            return stacks
        times = np.full(len(threads), sample_clock.now_ns()) if times is None else times
        return self.stitcher.complete(
            cache, snapshots, stacks, truncated, threads, times, read_live
        )

    def _in_lock_step(
        self, cache: RuleCache, snapshots: Snapshots, ends: NDArray[np.int8]
    ) -> tuple[Stacks, list[_Frontier]]:
        """Unwind all samples a frame at a time. Also returns those that a `Cursor` must finish."""
        registers = snapshots.registers.view(np.int64)
        special = (self.architecture.ip, self.architecture.sp, self.architecture.frame_pointer)
        frontier = _Frontier(
            np.arange(len(snapshots)), *(registers[:, number] for number in special)
        )
        levels: list[tuple[Indices, Indices, Indices]] = []
        unfinished = []
        copies = _Copies(snapshots)
        while len(frontier.rows) >= FEWEST_IN_LOCK_STEP:
            rows, pc, sp, fp = frontier
            steps = cache.caller_steps if levels else cache.innermost_steps
            kind, from_fp, cfa_offset, return_offset, fp_offset = steps.columns(pc)
            cfa = np.where(from_fp, fp, sp) + cfa_offset
            fp_slot, saves_fp = cfa + fp_offset, fp_offset != 0
            is_simple = kind == PLAIN
            if (realigned := np.flatnonzero(kind == REALIGNED)).size:
                cfa[realigned], is_simple[realigned] = copies.read(rows[realigned], cfa[realigned])
                fp_slot[realigned], saves_fp[realigned] = fp[realigned], True
            is_simple &= cfa > sp
            return_address, held = copies.read(rows, cfa + return_offset)
            if not levels and self.architecture.link is not None:
                in_link = (kind == IN_LINK) & (cfa >= sp)
                return_address[in_link] = registers[in_link, self.architecture.link]
                held |= in_link
                is_simple |= in_link
            saved_fp, holds_fp = copies.read(rows, fp_slot)
            caller_pc = (return_address & self.architecture.address_mask) - 1
            callers = _Frontier(rows, caller_pc, cfa, np.where(saves_fp & holds_fp, saved_fp, fp))
            goes_on = is_simple & held & (holds_fp | ~saves_fp | (fp_slot < sp))
            if goes_on.all():
                levels.append((rows, pc, cfa))
                frontier = callers
                continue
            is_outermost = kind == OUTERMOST
            ends[rows[is_outermost]] = End.WHOLE
            ends[rows[is_simple & ~goes_on]] = End.TRUNCATED
            done = is_simple | is_outermost
            levels.append((rows[done], pc[done], cfa[done]))
            if not done.all():
                unfinished.append(frontier.take(~done))
            frontier = callers.take(np.flatnonzero(goes_on))
        return _by_sample(levels, ends == End.WHOLE), [*unfinished, frontier]


class _Copies:
    """A faster `Snapshots.read`, for the thousands of reads that unwinding a batch takes."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._words = snapshots.words.view(np.int64)
        self._low = snapshots.stack_pointer.view(np.int64)
        self._start = snapshots.stack_start
        self._count = snapshots.stack_words.astype(np.uint64)

    def read(self, rows: Indices, addresses: Indices) -> tuple[Indices, Mask]:
        index = addresses - self._low[rows] >> 3
        held = index.view(np.uint64) < self._count[rows]
        return self._words.take((self._start[rows] + index) * held), held


def _by_sample(levels: list[tuple[Indices, Indices, Indices]], whole: Mask) -> Stacks:
    rows, pcs, cfas = np.concatenate([np.zeros((3, 0), np.int64), *levels], axis=1)
    start = np.append(0, np.cumsum(np.bincount(rows, minlength=len(whole))))
    depths = np.repeat(np.arange(len(levels)), [len(level[0]) for level in levels])
    places = start[rows] + depths
    pc, cfa = np.empty((2, len(rows)), np.uint64)
    pc[places], cfa[places] = pcs.view(np.uint64), cfas.view(np.uint64)
    return Stacks(start, pc, cfa, whole)
