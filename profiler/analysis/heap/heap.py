"""The heap of every profiled process, over time. Times are CLOCK_MONOTONIC nanoseconds.

One thread calls `note_samples` and then `drain`, every few milliseconds. Another may call the other
methods, later.
"""

import threading
from collections.abc import Iterable

import numpy as np

from hpcprof.formats.perf.samples import Integers, Mask, Words
from hpcprof.profiler.analysis.heap.blocks import FOREVER, Blocks, Search
from hpcprof.profiler.analysis.heap.clock import Clock
from hpcprof.profiler.analysis.heap.log import Log
from hpcprof.profiler.analysis.heap.nodes import AllocationStack
from hpcprof.profiler.analysis.heap.replay import Replay, ThreadStack
from hpcprof.profiler.analysis.heap.totals import Totals
from hpcprof.profiler.analysis.heap.usage import Holdings, Usage, holdings_of, usage_of
from hpcprof.unwind.host import sample_clock

_BATCHES_PER_DRAIN = 8
_PATIENCE = 3_000_000_000  # nanoseconds for which the program may wait on a full log
_MOST_FREED_BLOCKS = 1_500_000  # of 32 bytes; past this the log fills and the program waits


class Heap:
    def __init__(self, descriptor: int, stopped: tuple[int, int] | None = None) -> None:
        self.gaps = 0  # times that the log was full, and events or freed blocks were dropped
        self._log = Log(descriptor)
        self.nodes, self.python_records = self._log.nodes, self._log.python_records
        self._clock = Clock(self._log.header, stopped)
        self._replay = Replay(self._clock)
        self._lock = threading.Lock()
        self._announced = 0  # the tick up to which all samples are known
        self._replayed = self._freed = 0
        self._stalled_since, self._skipping = FOREVER, False
        self._log.beat()

    def note_samples(
        self,
        pids: Integers,
        times: Integers,
        complete_until: int,
        clocks: tuple[int, int] | None = None,
    ) -> None:
        """Announce samples. A freed block is kept only if such a sample falls in its lifetime."""
        with self._lock:
            now = self._clock.learn(*clocks) if clocks else self._clock.now()
            ticks = self._clock.ticks(times)
            for pid in set(pids.tolist()):
                self._replay.note_samples(pid, ticks[pids == pid])
            self._replay.look_for_exits()
            complete = min(self._tick(complete_until), now)
            self._announced = max(self._announced, complete)

    def drain(self) -> bool:
        """Make room in the log. Returns whether there is more to read at once.

        A small batch costs nearly as much as a full one, so it waits until it is asked about.
        """
        for _ in range(_BATCHES_PER_DRAIN):
            with self._lock:
                self._log.beat()
                self._freed = sum(image.freed_blocks() for _, image in self._replay.each_image())
                if not self._log.has_full_batch():
                    return False
                is_held_up = self._replayed >= self._announced or self._freed > _MOST_FREED_BLOCKS
                if is_held_up and not self._skip_ahead():
                    return False
                self._replay_batch()
        return True

    def _skip_ahead(self) -> bool:
        """Read on without waiting for the analysis, if it has blocked the program too long.

        Its samples then lose the names of blocks that have been freed meanwhile, whereas a gap in
        the log would cost every live block its name for good.
        """
        if not self._log.is_full():
            return False
        self._stalled_since = min(self._stalled_since, sample_clock.now_ns())
        if sample_clock.now_ns() - self._stalled_since < _PATIENCE:
            return False
        self.gaps += not self._skipping
        self._skipping = True
        self._announced = self._clock.now()
        for _, image in self._replay.each_image():
            image.retire(FOREVER)
        return True

    @property
    def wants_retiring(self) -> bool:
        """Whether so many freed blocks await their samples that the program will soon block."""
        return self._freed > _MOST_FREED_BLOCKS // 2

    @property
    def waited_seconds(self) -> float:
        """How long the program's threads have waited for room in the log, in sum."""
        return float(self._log.header.waited / 1e9)

    def _replay_batch(self) -> None:
        gap = self._log.header.gap or FOREVER
        until, events = self._log.read(min(self._announced, gap), self._clock)
        for key in sorted(events):
            self._replay.apply(key, events[key])
        self._replayed = max(self._replayed, until)
        self._log.release(until, self._replay.take_silent(until))
        if until == gap:
            self.gaps += 1
            self._log.header.gap = 0
            self._replay.lose_track(gap, self._clock.now())

    def _catch_up(self, tick: int) -> None:
        while self._replayed < min(tick, self._announced):
            self._log.beat()
            self._replay_batch()

    def _tick(self, moment: int) -> int:
        return int(self._clock.ticks(moment))

    def resolve(self, pid: int, times: Integers, addresses: Integers | Words) -> Blocks:
        """The innermost block that held each address at its time."""
        with self._lock:
            ticks, signed = self._clock.ticks(times), addresses.astype(np.int64)
            self._catch_up(ticks.max(initial=0))
            blocks = Search(ticks, signed).found
            for image in self._replay.images.get(pid, {}).values():
                end = min(image.end, image.silent_since)
                rows = np.flatnonzero((ticks >= image.start) & (ticks < end))
                if len(rows):
                    found = image.resolve(ticks[rows], signed[rows])
                    for column, part in zip(blocks, found, strict=True):
                        column[rows] = part
            return blocks

    def ended(self, pid: int, moment: int) -> None:
        """Note that the process exited or executed another program, perhaps without the shim."""
        with self._lock:
            tick = self._tick(moment)
            self._catch_up(tick)
            for image in self._replay.images.get(pid, {}).values():
                if image.start <= tick:
                    image.end = min(image.end, tick)

    def retire(self, until: int) -> None:
        """Discard what only times before `until` need. They will not be asked for again."""
        with self._lock:
            tick = self._tick(until)
            self._catch_up(tick)
            self._replay.retire(tick)
            self._stalled_since, self._skipping = FOREVER, False
            self._clock.retire(min(tick, self._replayed))

    def followed(self, pid: int, moment: int) -> bool:
        """Whether the program that the process ran at that time has its heap logged."""
        with self._lock:
            self._catch_up(tick := self._tick(moment))
            while True:  # the shim may start a little later
                images = self._replay.images.get(pid, {}).values()
                is_followed = any(image.end > tick and not image.own_malloc for image in images)
                if is_followed or self._replayed >= self._announced:
                    return is_followed
                self._catch_up(self._replayed + 1)

    def has_skipped(self, pid: int, times: Integers) -> Mask:
        """Whether the program that the process ran at each time had had blocks skipped by then."""
        with self._lock:
            ticks, found = self._clock.ticks(times), np.zeros(len(times), bool)
            for image in self._replay.images.get(pid, {}).values():
                end = min(image.end, image.silent_since)
                found |= (ticks >= image.level.skips_since) & (ticks < end)
            return found

    def take_departed(self, fewest: int) -> Integers | None:
        """Take the contexts of ended processes for recycling, if there are at least `fewest`."""
        if self.nodes.count_in_use() < fewest:
            return None
        with self._lock:
            images = self._replay.departed - self._replay.ancestors()
        if not images or len(contexts := self.nodes.of_images(images)) < fewest:
            return None
        self._replay.departed -= images
        return contexts

    def recycle(self, contexts: Integers) -> None:
        self.nodes.clear(contexts)
        with self._lock:  # also a memory barrier, for weakly ordered CPUs
            self._replay.tally.clear(contexts)
            self.nodes.hand_back(len(contexts))

    def allocated_bytes(self, contexts: Iterable[int]) -> int:
        with self._lock:
            ids = np.fromiter(contexts, np.int64)
            return int(self._replay.tally.bytes_of(ids) @ self.nodes.weights(ids))

    def stack(self, context: int) -> AllocationStack:
        return self.nodes.stack(context)

    def totals(self) -> Totals:
        with self._lock:
            self._catch_up(self._announced)
            count = len(self.nodes)
            return self._replay.tally.totals(count).weighted(self.nodes.weights(slice(count)))

    def usage(self) -> list[Usage]:
        """The figures of each image that is running, or that has ended since the last call."""
        with self._lock:
            self._catch_up(self._announced)
            return [usage_of(*each) for each in self._replay.take_levels()]

    def holdings(self, usage: Usage) -> Holdings:
        """An image's figures by context, as they stand now. Ask before recycling its contexts."""
        with self._lock:
            return holdings_of(usage, self.nodes, self._replay.tally)

    @property
    def peak_bytes(self) -> int:
        """The highest peak of any image so far."""
        return self._replay.peak_bytes

    def regions(self) -> np.ndarray:
        """A row for each parallel region, in each context and process: see log.h."""
        return self._log.regions()

    def python_used(self) -> int:
        return int(self._log.header.python_used)

    def unmarked_entries(self) -> int:
        """How many entries into parallel regions found the region table full."""
        return int(self._log.header.unmarked_entries)

    def threads(self) -> list[ThreadStack]:
        """The threads started by pthread_create, in order of their start within a process."""
        with self._lock:
            self._catch_up(self._announced)
            return list(self._replay.threads)
