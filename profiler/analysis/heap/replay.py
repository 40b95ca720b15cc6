"""Replays the log's events into an image per process. Times are ticks of the log."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.blocks import FOREVER
from hpcprof.profiler.analysis.heap.clock import Clock
from hpcprof.profiler.analysis.heap.image import Image, Inheritance
from hpcprof.profiler.analysis.heap.level import Level
from hpcprof.profiler.analysis.heap.log import Events, Note
from hpcprof.profiler.analysis.heap.nodes import ImageKey
from hpcprof.profiler.analysis.heap.totals import Tally
from hpcprof.profiler.shim.abi import NoteKind

_NO_SAMPLES = np.zeros(0, np.int64)
_UNCLAIMED_FORKS = 256  # a fork that fails leaves one behind


class ThreadStack(NamedTuple):
    pid: int
    tid: int
    low: int
    high: int
    function: int  # the address that pthread_create was given
    start: int  # nanoseconds
    end: int | None = None


class Replay:
    def __init__(self, clock: Clock) -> None:
        self.tally = Tally()
        self.images: dict[int, dict[int, Image]] = defaultdict(dict)  # by pid and start, in order
        self.threads: list[ThreadStack] = []
        self.departed: set[ImageKey] = set()  # retired, with their contexts yet to be recycled
        self._clock = clock
        self._running: dict[int, int] = {}  # tid -> index in `threads`
        self._samples: dict[int, Integers] = {}
        self._forks: dict[tuple[int, int], Inheritance] = {}  # by the parent's pid and the tick
        self._writers: dict[ImageKey, Image] = {}  # those that may hold chunks
        self._gap_end = 0
        self._ended_levels: list[tuple[ImageKey, Level]] = []
        self.peak_bytes = 0

    def each_image(self) -> Iterator[tuple[int, Image]]:
        return ((pid, image) for pid, images in self.images.items() for image in images.values())

    def note_samples(self, pid: int, ticks: Integers) -> None:
        earlier = self._samples.get(pid, _NO_SAMPLES)
        self._samples[pid] = np.sort(np.concatenate((earlier, ticks)), kind="stable")

    def apply(self, key: ImageKey, events: Events) -> None:
        if not (events.threads or events.notes or key.start in self.images.get(key.pid, ())):
            return
        image, samples = self._image(key), self._samples.get(key.pid, _NO_SAMPLES)
        if events.sizes:
            ticks, sizes, peaks = np.array(events.sizes).T
            image.level.add_resident(ticks, sizes, int(peaks.max()))
        threads = events.threads
        image.level.writers |= events.writers
        if self._gap_end:
            threads = [rows.split(self._gap_end)[1] for rows in threads]
        for note in events.notes:
            if note.kind == NoteKind.FORK:
                halves = [rows.split(note.tick) for rows in threads]
                image.apply([before for before, _ in halves], samples)
                threads = [after for _, after in halves]
            self._apply_note(key.pid, image, note)
        image.apply(threads, samples)
        self.peak_bytes = max(self.peak_bytes, image.level.peak)

    def take_levels(self) -> list[tuple[ImageKey, Level]]:
        ended, self._ended_levels = self._ended_levels, []
        running = ((pid, it) for pid, it in self.each_image() if not it.own_malloc)
        return ended + [(ImageKey(image.start, pid), image.level) for pid, image in running]

    def _image(self, key: ImageKey) -> Image:
        images = self.images[key.pid]
        if key.start not in images:
            for replaced in images.values():
                replaced.silent_since = min(replaced.silent_since, key.start)
            image = Image(key.start, self.tally, self._clock.times)
            image.level.is_lost = key.start < self._gap_end
            images[key.start] = self._writers[key] = image
        return images[key.start]

    def _apply_note(self, pid: int, image: Image, note: Note) -> None:
        match note.kind:
            case NoteKind.MAP if note.tick > self._gap_end:
                image.map(note.tick, *note.words)
            case NoteKind.UNMAP:
                image.unmap(note.tick, *note.words)
            case NoteKind.THREAD:
                tid, low, high, function = note.words
                self._running[tid] = len(self.threads)
                start = self._clock.time(note.tick)
                self.threads.append(ThreadStack(pid, tid, low, high, function, start))
            case NoteKind.THREAD_END if note.words[0] in self._running:
                index = self._running.pop(note.words[0])
                self.threads[index] = self.threads[index]._replace(end=self._clock.time(note.tick))
            case NoteKind.FORK:
                self._forks[pid, note.tick] = image.copy_for_fork(pid)
                if len(self._forks) > _UNCLAIMED_FORKS + len(self._writers):
                    del self._forks[next(iter(self._forks))]
            case NoteKind.START:
                parent, fork_tick = note.words
                if inheritance := self._forks.pop((parent, fork_tick), None):
                    image.inherit(inheritance)
            case NoteKind.OWN_MALLOC:
                image.own_malloc = True
            case NoteKind.STOP:
                image.end = min(image.end, note.tick)
                image.level.is_lost = True
            case NoteKind.TOUCHED:
                self.tally.count_touched(*note.words)

    def lose_track(self, start: int, end: int) -> None:
        for pid, image in self.each_image():
            image.lose_track(start, self._samples.get(pid, _NO_SAMPLES))
        self._forks.clear()
        self._gap_end = end

    def look_for_exits(self) -> None:
        """Find the processes that have gone, since a killed one cannot close its chunks."""
        for key, image in self._writers.items():
            if image.silent_since == FOREVER and not os.access(f"/proc/{key.pid}", os.F_OK):
                image.silent_since = self._clock.now()

    def take_silent(self, until: int) -> list[ImageKey]:
        silent = [key for key, image in self._writers.items() if image.silent_since <= until]
        for key in silent:
            del self._writers[key]
        return silent

    def ancestors(self) -> set[ImageKey]:
        """The images whose blocks may live on in a child."""
        inherited = [image.ancestors for _, image in self.each_image()]
        return set[ImageKey]().union(*inherited, *(fork.ancestors for fork in self._forks.values()))

    def retire(self, tick: int) -> None:
        pending = ((pid, ticks[ticks >= tick]) for pid, ticks in self._samples.items())
        self._samples = {pid: ticks for pid, ticks in pending if len(ticks)}
        for pid, image in list(self.each_image()):
            image.retire(tick)
            if image.silent_since < tick and (image.start, pid) not in self._writers:
                del self.images[pid][image.start]
                self.departed.add(key := ImageKey(image.start, pid))
                if not image.own_malloc:
                    self._ended_levels.append((key, image.level))
                if not self.images[pid]:
                    del self.images[pid]
