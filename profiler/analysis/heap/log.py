"""Reading the shim's heap log from shared memory."""

import mmap
import os
from collections import defaultdict
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.analysis.heap.clock import Clock
from hpcprof.profiler.analysis.heap.nodes import ImageKey, Nodes
from hpcprof.profiler.analysis.heap.rows import CONTROL_MASK, Rows, Unread, decode
from hpcprof.profiler.shim import abi
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.host.freed_memory import keep_freed_memory

_BATCH_CHUNKS = 48  # more would pair few more frees, and fall out of the CPU's cache
_BATCH_READINGS = 4096
_FEWEST_SPARE_CHUNKS = 64
_REGION = np.dtype(
    {
        "names": abi.REGION_FIELDS,
        "formats": [np.int64] * len(abi.REGION_FIELDS),
        "itemsize": abi.REGION_BYTES,
    }
)


class _Chunks(NamedTuple):
    """A column for each field of `struct chunk`."""

    sequence: Integers
    kind: Integers
    writer: Integers
    pid: Integers
    image: Integers
    used: Integers
    closed: Integers
    first: Integers


class Note(NamedTuple):
    kind: int
    tick: int
    words: list[int]


class Events(NamedTuple):
    """What one image logged."""

    threads: list[Rows]
    notes: list[Note]
    writers: set[int]  # of those threads
    sizes: list[list[int]]  # tick, resident bytes, and their peak so far


class Log:
    def __init__(self, descriptor: int) -> None:
        is_made = os.fstat(descriptor).st_size == abi.LOG_BYTES  # else it reads as empty
        self._memory = memory = mmap.mmap(descriptor if is_made else -1, abi.LOG_BYTES)
        self.header = abi.Header.from_buffer(memory)
        self.python_records = memoryview(memory)[abi.PYTHON_OFFSET :]
        self.nodes = Nodes(memory, self.header)
        self._taken = np.ndarray(abi.CHUNKS, np.uint8, memory, abi.TAKEN_OFFSET)
        shape = abi.CHUNKS, abi.CHUNK_FIELDS
        self._chunks = np.ndarray(shape, np.int64, memory, abi.CHUNKS_OFFSET)
        shape = abi.CHUNKS, abi.CHUNK_WORDS
        self._words = np.ndarray(shape, np.int64, memory, abi.DATA_OFFSET)
        self._read = np.zeros(abi.CHUNKS, np.int64)  # of each chunk's `used`
        shape = abi.READINGS, len(abi.READING_FIELDS)
        self._readings = np.ndarray(shape, np.int64, memory, abi.READINGS_OFFSET)
        self._readings_read = 0
        self._has_spare_chunks = True

    def beat(self) -> None:
        """Update the heartbeat, which tells writers that waiting for a free chunk will succeed."""
        self.header.heartbeat = sample_clock.now_ns() if self._has_spare_chunks else 0

    def is_full(self) -> bool:
        return bool(self._taken[: self.header.open_chunks + self.header.backlog].all())

    def has_full_batch(self) -> bool:
        """Whether reading is due: much has been written, or the writers have given up."""
        waiting = np.count_nonzero(self._taken) - self.header.open_chunks
        return bool(self.header.gap or waiting > min(_BATCH_CHUNKS, self.header.backlog // 4))

    def _in_use(self) -> tuple[Integers, _Chunks]:
        indices = np.flatnonzero(self._taken != 0)  # compare first: the shim writes concurrently
        indices = indices[self._chunks[indices, 0] != 0]
        return indices, _Chunks(*self._chunks.take(indices, axis=0).T)

    def read(self, until: int, clock: Clock) -> tuple[int, dict[ImageKey, Events]]:
        """Read the events up to `until`, or an earlier tick if there are many. Returns that too."""
        indices, chunks = self._in_use()
        readings = self._peek_readings()
        turns = np.append(readings[readings[:, 1] == 0][:, [2, 0]], [[clock.now()] * 2], axis=0).T
        closed = chunks.closed[chunks.closed != 0]
        open_chunks = len(indices) - len(closed)
        self.header.open_chunks = open_chunks
        self._has_spare_chunks = open_chunks < abi.CHUNKS - _FEWEST_SPARE_CHUNKS
        if len(closed) > _BATCH_CHUNKS:
            keep_freed_memory()
            until = min(until, int(np.partition(closed, _BATCH_CHUNKS)[_BATCH_CHUNKS]))
        read = self._read[indices]
        due = np.flatnonzero(chunks.used > read)
        # A note has its tick in its second word, and a chunk of blocks in its first.
        place = np.where(chunks.kind[due] == abi.NOTE_STREAM, read[due] + 1, 0)
        due = due[self._words[indices[due], place] & CONTROL_MASK <= until]
        streams = (chunks.image, chunks.pid, chunks.writer, chunks.kind)
        spans = (chunks.sequence, indices, read, chunks.used, chunks.first)
        table = sorted(np.stack((*streams, *spans), axis=1)[due].tolist())
        events: dict[ImageKey, Events] = defaultdict(lambda: Events([], [], set(), []))
        for (start, pid, writer, kind), group in groupby(table, lambda row: row[:4]):
            image, its_spans = events[ImageKey(start, pid)], [row[5:] for row in group]
            if kind == abi.NOTE_STREAM:
                image.notes.extend(self._notes(its_spans, until))
            else:
                image.threads.append(self._rows(its_spans, until, turns))
                image.writers.add(writer)
        due = readings[: np.append(readings[:, 0] > until, True).argmax()]
        self._readings_read += len(due)
        for tick, pid, start, *sizes in due[due[:, 1] != 0].tolist():
            events[ImageKey(start, pid)].sizes.append([tick, *sizes])
        return until, events

    def _peek_readings(self) -> Integers:
        """The front process's next readings. The oldest may have been overwritten."""
        count = int(self.header.reading_count)
        self._readings_read = max(self._readings_read, count - abi.READINGS * 7 // 8)
        end = min(count, self._readings_read + _BATCH_READINGS)
        return self._readings.take(np.arange(self._readings_read, end), axis=0, mode="wrap")

    def _rows(self, spans: list[list[int]], until: int, turns: Integers) -> Rows:
        """A stream's unread rows. Only its first chunk can have been read in part."""
        words = np.concatenate([self._words[index, :used] for index, _, used, _ in spans])
        _, start, _, first = spans[0]
        rows, stop = decode(Unread(words, start, first, turns), until)
        for index, _, used, _ in spans:
            self._read[index] = min(max(stop, 0), used)
            stop -= used
        return rows

    def _notes(self, spans: list[list[int]], until: int) -> list[Note]:
        notes = []
        for index, start, end, _ in spans:
            words, at = self._words[index, start:end].tolist(), 0
            while at < len(words) and words[at + 1] <= until:
                kind, count = divmod(words[at], 1 << 32)
                notes.append(Note(kind, words[at + 1], words[at + 2 : at + 2 + count]))
                at += 2 + count
            self._read[index] += at
        return notes

    def release(self, until: int, silent: Collection[ImageKey]) -> None:
        """Free the chunks that are fully read and closed by `until`, and those of `silent`."""
        indices, chunks = self._in_use()
        done = (chunks.closed != 0) & (chunks.closed <= until)
        done &= chunks.used == self._read[indices]
        for image in silent:
            done |= (chunks.image == image.start) & (chunks.pid == image.pid)
        indices = indices[done]
        self._chunks[indices] = 0
        self._read[indices] = 0
        self._taken[indices] = 0

    def regions(self) -> np.ndarray:
        """The table of parallel regions, as a view that the program goes on writing to."""
        count = min(int(self.header.region_count), abi.REGIONS)
        return np.ndarray(count, _REGION, self._memory, abi.REGIONS_OFFSET)
