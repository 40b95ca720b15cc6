"""Completes stacks that were deeper than their copy, where the evidence agrees on how.

The last frame that a copy holds is the truncation point. Its callers come from neighbouring
samples, or from polls of the live stack before and after the sample. A poll may have been saved
as bytes, to be unwound here later.
"""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from hpcprof.unwind.snapshots import Indices, Mask, Snapshots
from hpcprof.unwind.stack.fast_rules import REALIGNED
from hpcprof.unwind.stack.memory import ReadLive, ReadThread, copy_of
from hpcprof.unwind.stack.rule_cache import RuleCache
from hpcprof.unwind.stack.stacks import Stacks, Tail
from hpcprof.unwind.stack.stitch.live_stack import LiveStack
from hpcprof.unwind.stack.stitch.neighbours import from_neighbours
from hpcprof.unwind.stack.stitch.poller import Poll, Probe, StackPoller

_NEGLIGIBLE_SHARE = 0.01  # of a thread's samples
_LONGEST_PROOF = 8  # polls in a row that must agree
_PAUSE = 0.001  # seconds
_LONGEST_WAIT = 0.5
_WAIT_SHARE = 0.05  # of the time
_ADDED_FRAMES = 1 << 22  # in one batch
_REALIGNMENT = 128  # bytes by which the CFA of a realigned frame may be in doubt
_SAVED_BYTES = 32 << 20  # of one thread's saved stacks that are unwound for a batch, at most
_SAVED_LATER = 100_000_000  # nanoseconds after a batch's last sample

Saved = tuple[int, int, int, bytes]  # a thread, a time, an address in its stack, and what lay there


class _TruncationPoints:
    """The distinct last frames of one thread's truncated stacks.

    A live stack matches if it has the copy's outer half, whose innermost frame is the anchor.
    """

    def __init__(self, cache: RuleCache, snapshots: Snapshots, stacks: Stacks, rows: Indices):
        self.rows = rows
        self._cache = cache
        self._snapshots = snapshots
        firsts, lasts = stacks.start[rows], stacks.start[rows + 1] - 1
        self._trusted = snapshots.stack_words[rows] // 2
        middles = snapshots.stack_pointer[rows] + 8 * self._trusted.astype(np.uint64)
        depth = lasts - firsts
        self._anchor_depth = np.array(
            [
                stacks.cfa[first:last].searchsorted(middle, "right")
                for first, last, middle in zip(firsts, lasts, middles, strict=True)
            ]
        )
        frames = firsts + np.array([self._anchor_depth, depth])
        self._anchor_cfa = stacks.cfa[frames[0]]
        # Thousands of samples share a few points, so each is looked for once.
        cfas, pcs = stacks.cfa[frames].view(np.int64), stacks.pc[frames].view(np.int64)
        numbers: dict[tuple[int, ...], int] = {}
        keys = zip(*np.vstack((cfas, pcs, depth - self._anchor_depth)).tolist(), strict=True)
        self.of_row = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
        points = np.array(list(numbers), np.int64).T
        self._cfa, self._distance = points[:2].astype(np.uint64), points[4]
        both = points[2:4].tolist()
        self._function = np.array([[cache.function[pc] for pc in row] for row in both], np.uint64)
        realigned = [[cache.caller_steps[pc].kind == REALIGNED for pc in row] for row in both]
        self._slack = np.array(realigned, np.uint64) * np.uint64(_REALIGNMENT)
        users = defaultdict(set)
        for cfa, function in zip(self._cfa[1].tolist(), self._function[1].tolist(), strict=True):
            users[cfa].add(function)
        self._contested = {cfa for cfa, functions in users.items() if len(functions) > 1}

    def find(self, live: LiveStack) -> Indices:
        """Each truncation point's frame in a live stack, or -1."""
        anchor, point = live.find(self._cfa, self._function, self._slack)
        return np.where((anchor >= 0) & (point - anchor == self._distance), point, -1)

    def matches(self, polls: list[Poll]) -> tuple[Indices, Indices]:
        """By poll and truncation point: its frame or -1, and the hash of its callers."""
        found = {live: self.find(live) for live in {poll.live for poll in polls}}
        hashes = {live: live.callers_hash.view(np.int64)[at] for live, at in found.items()}
        shape = (len(polls), len(self._distance))
        return (
            np.array([found[poll.live] for poll in polls], np.int64).reshape(shape),
            np.array([hashes[poll.live] for poll in polls], np.int64).reshape(shape),
        )

    def probes(self, among: Mask, read: ReadLive) -> list[Probe]:
        """Probes from the latest sample (likeliest to be live), the deepest and the middle one."""
        indices = np.flatnonzero(among)
        chosen = (
            indices[-1],
            indices[self._anchor_cfa[indices].argmin()],
            indices[len(indices) // 2],
        )
        return [self._probe(index, read) for index in dict.fromkeys(chosen)]

    def _probe(self, index: int, read: ReadLive) -> Probe:
        row, trusted = int(self.rows[index]), int(self._trusted[index])
        low, _, words = copy_of(self._snapshots, row)
        copy = (low, low + 8 * trusted, memoryview(bytes(words[:trusted])).cast("q"))
        registers, first = self._snapshots.registers[row].copy(), int(self._anchor_depth[index])
        return Probe(self._cache, registers, copy, first, self._contested, read)


class Stitcher:
    def __init__(self) -> None:
        self._poller = StackPoller()
        self._waits_paid_until = 0.0
        self._saved: dict[int, list[Saved]] = {}

    def add_saved(self, stacks: Iterable[Saved]) -> None:
        """Take the stacks that were saved among the coming samples, in place of earlier ones."""
        self._saved = {}
        for stack in stacks:
            self._saved.setdefault(stack[0], []).append(stack)

    def complete(
        self,
        cache: RuleCache,
        snapshots: Snapshots,
        stacks: Stacks,
        truncated: Indices,
        threads: Indices,
        times: Indices,
        read_live: ReadThread | None,
    ) -> Stacks:
        tails = from_neighbours(threads, stacks, truncated)
        truncated = truncated[~np.isin(truncated, list(tails))]
        by_thread = {}
        for thread in sorted(set(threads[truncated].tolist())):
            rows = truncated[threads[truncated] == thread]
            is_known = read_live or thread in self._saved
            if is_known and len(rows) > _NEGLIGIBLE_SHARE * np.count_nonzero(threads == thread):
                by_thread[thread] = _TruncationPoints(cache, snapshots, stacks, rows)
                self._unwind_saved(thread, by_thread[thread], times[rows])
        if read_live:
            self._observe(by_thread, read_live, int(times.min()))
        for thread, points in by_thread.items():
            tails |= _from_polls(points, times[points.rows], self._poller.polls(thread))
        added = np.cumsum([len(pc) for pc, _ in tails.values()])
        tails = dict(list(tails.items())[: np.searchsorted(added, _ADDED_FRAMES, "right")])
        whole = stacks.whole.copy()
        whole[list(tails)] = True
        return stacks.extended(tails, whole)

    def _unwind_saved(self, thread: int, points: _TruncationPoints, times: Indices) -> None:
        saved = self._saved.get(thread, [])
        due = [each for each in saved if each[1] <= times[-1] + _SAVED_LATER]
        del saved[: len(due)]
        step = 1 + sum(len(data) for *_, data in due) // _SAVED_BYTES
        for _, when, address, data in due[::step]:
            before = times <= max(when, times[0])
            for probe in points.probes(before, partial(_part_of, address, data)):
                if self._poller.unwind(thread, probe, when):
                    break

    def _observe(
        self,
        by_thread: dict[int, _TruncationPoints],
        read_live: ReadThread,
        earliest: int,
    ) -> None:
        """Have the threads watched from now on, and gather polls of new truncation points."""
        counts, newcomers = {}, []
        for thread, points in by_thread.items():
            polls = self._poller.polls(thread)
            counts[thread] = (points.matches(polls)[0] >= 0).sum(axis=0)
            newcomers += [] if polls else [thread]
            every = np.ones(len(points.rows), bool)
            self._poller.watch(thread, points.probes(every, partial(read_live, thread)))
        began = time.monotonic()
        paid = max(self._waits_paid_until, began - _LONGEST_WAIT / _WAIT_SHARE)
        deadline = began + (began - paid) * _WAIT_SHARE
        for turn in itertools.count():
            for thread, count in list(counts.items()):
                if not self._poll(thread, by_thread[thread], count, turn, read_live):
                    del counts[thread]
            if not counts or time.monotonic() >= deadline:
                break
            time.sleep(_PAUSE)
        # Watch new threads for as long as the batch is old: stable callers were likely the same.
        deadline = min(deadline, 2 * began - earliest / 1e9)
        while time.monotonic() < deadline and any(map(self._poller.is_watching, newcomers)):
            time.sleep(5 * _PAUSE)
        self._waits_paid_until = paid + (time.monotonic() - began) / _WAIT_SHARE

    def _poll(
        self,
        thread: int,
        points: _TruncationPoints,
        matches: Indices,
        turn: int,
        read_live: ReadThread,
    ) -> bool:
        """Poll once and add to `matches`. False if no more polls are needed or the thread ended."""
        unproved = matches[points.of_row] < _LONGEST_PROOF
        if unproved.mean() <= _NEGLIGIBLE_SHARE:
            return False
        probes = points.probes(unproved, partial(read_live, thread))
        try:
            if live := self._poller.poll(thread, probes[turn % len(probes)]):
                matches += points.find(live) >= 0
        except ProcessLookupError:
            return False
        return True


def _part_of(start: int, data: bytes, address: int, size: int) -> bytes:
    return data[address - start : address - start + size] if address >= start else b""


def _from_polls(points: _TruncationPoints, times: Indices, polls: list[Poll]) -> dict[int, Tail]:
    """Find outer frames for samples that lie within a run of polls that agree on the callers.

    The more often those have changed, the longer the run must be, and the nearer its polls.
    """
    if not polls:
        return {}
    frames, callers_hash = points.matches(polls)
    matched, columns = frames >= 0, np.arange(frames.shape[1])
    order = np.argsort(~matched, axis=0, kind="stable")  # each point's matches come first
    callers_hash, is_valid = callers_hash[order, columns], matched[order, columns]
    run = np.cumsum(
        (np.diff(callers_hash, axis=0, prepend=callers_hash[:1]) != 0) & is_valid, axis=0
    )
    numbers = run + columns * len(polls)  # of the runs, ascending from each point to the next
    ascending = numbers.T[is_valid.T]
    polled = np.array([poll.time for poll in polls])
    when, so_far = polled[order], np.insert(np.cumsum(matched, axis=0), 0, 0, axis=0)
    # From here on, each array has an entry for each sample.
    point = points.of_row
    earlier, count = so_far[polled.searchsorted(times, "right"), point], so_far[-1, point]
    before, after = np.clip([earlier - 1, earlier], 0, np.maximum(count - 1, 0))
    own, changes = numbers[before, point], run[-1, point]
    base, start, end = ascending.searchsorted([point * len(polls), own, own + 1])
    first, length = start - base, end - start
    duration = when[first + np.maximum(length - 1, 0), point] - when[first, point]
    unseen = abs(when[before, point] - times) + abs(when[after, point] - times)
    is_proved = numbers[after, point] == own
    is_proved &= length >= np.minimum(2 + 3 * changes, _LONGEST_PROOF)
    is_proved &= (changes == 0) | (2 * unseen <= duration)
    tails = {}
    for index in np.flatnonzero(is_proved).tolist():
        poll = order[before[index], point[index]]
        live, beyond = polls[poll].live, frames[poll, point[index]] + 1
        tails[int(points.rows[index])] = live.pc[beyond:], live.cfa[beyond:]
    return tails
