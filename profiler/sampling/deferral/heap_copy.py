"""Copying the heap log as it grows, since the shared memory dies with the recorder.

The copy is a list of writes that make a log in which no chunk was ever handed back: each lies at
the index of its sequence number.
"""

import ctypes
import math
import os
import struct
import time
import zlib
from itertools import compress
from operator import not_

from hpcprof.profiler.shim import abi
from hpcprof.profiler.shim.library import read_clocks
from hpcprof.profiler.system.duty_cycle import DutyCycled

Writes = list[tuple[int, bytes]]  # offsets and contents

_CHUNK = struct.Struct(f"={abi.CHUNK_FIELDS}q")
_CHUNK_BYTES = 8 * abi.CHUNK_WORDS
_SEQUENCE, _USED, _CLOSED = map(abi.CHUNK_FIELD_NAMES.index, ("sequence", "used", "closed"))
_FULLEST = 0.75  # of the log, which leaves the analysis time to start before the program must wait
_NODE_WORDS = abi.NODE_BYTES // 8
_NODE_IMAGE = [name for name, _ in abi.NODE_FIELDS].index("image")  # the word that is written last
_REGIONS_INTERVAL = 0.2  # seconds; their totals change all the time
_PAGE = 4096
_REST_RATIO = 500


class HeapCopier:
    """Reads the log for the front process. The analysis frees no chunk before it is copied,
    because it reads only up to the time of the last message, and the copy comes first.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._chunks: dict[int, tuple[int, ...]] = {}  # as last copied, by index
        self._nodes, self._readings = abi.NODE_CUT + 1, 0  # the roots have no contents
        self._unfilled_nodes: list[int] = []
        self._regions_due = 0.0
        self._python_end = 0  # at the last copy
        self._python_checksums: dict[int, int] = {}  # of each page as last copied, by offset
        self._python_review = DutyCycled(lambda: self._python_pages(0), _REST_RATIO, math.inf)
        self._copied_header = self.header()
        self._copied_until = self._copied_header.origin_tick
        self._cycle_clock = bool(self._copied_header.cycle_clock)

    def header(self) -> abi.Header:
        size = ctypes.sizeof(abi.Header)
        return abi.Header.from_buffer_copy(self._read(0, size).ljust(size, b"\0"))

    def clocks(self) -> tuple[int, int]:
        """The log's tick and the samples' time, at one moment."""
        return read_clocks(self._cycle_clock)

    def regions(self) -> bytes:
        count = min(self.header().region_count, abi.REGIONS)
        return self._read(abi.REGIONS_OFFSET, count * abi.REGION_BYTES)

    def has_room(self) -> bool:
        """Whether the log could still hold all that was written, if nobody had read it.

        Python's records do not count: the analysis hands none back, so it could make no room.
        """
        header = self.header()
        is_intact = not (header.gap or header.nodes_returned)
        areas = (
            (header.sequence - header.open_chunks, header.backlog),
            (header.sequence, abi.CHUNKS),
            (header.node_count, abi.NODES),
            (header.reading_count, abi.READINGS),
        )
        return is_intact and all(used <= _FULLEST * size for used, size in areas)

    def changes(self, last: bool) -> Writes | None:
        """What was written since the last call. None if the copy cannot be carried on."""
        self._copied_until, _ = self.clocks()
        writes = self._new_words()
        # After the chunks, so that it counts every node that they name.
        self._copied_header = header = self.header()
        if header.gap or header.nodes_returned or header.sequence >= abi.CHUNKS:
            return None
        writes += self._new_nodes(min(header.node_count + 1, abi.NODES))
        for number in range(self._readings, header.reading_count):
            place = abi.READINGS_OFFSET + number % abi.READINGS * abi.READING_BYTES
            writes.append((place, self._read(place, abi.READING_BYTES)))
        self._readings = header.reading_count
        if last or time.monotonic() >= self._regions_due:
            self._regions_due = time.monotonic() + _REGIONS_INTERVAL
            writes.append((abi.REGIONS_OFFSET, self.regions()))
        return [*writes, *self._python_records(header, last), (0, bytes(header))]

    def postponement(self) -> Writes:
        """In place of `changes`, while the analysis frees no chunk: mark the rest as a gap.

        The next `changes` fills it. If there is none, later samples get no names, not wrong ones.
        """
        self._count_open_chunks(self._chunk_table())
        self._copied_header.gap = self._copied_until
        return [(0, bytes(self._copied_header))]

    def _new_nodes(self, count: int) -> Writes:
        """A node is counted before it is filled in, and its thread may be off its CPU for long."""
        spans = [(node, 1) for node in self._unfilled_nodes]
        if count > self._nodes:
            spans.append((self._nodes, count - self._nodes))
        writes, self._nodes, self._unfilled_nodes = [], max(count, self._nodes), []
        for first, length in spans:
            start, size = abi.NODES_OFFSET + first * abi.NODE_BYTES, length * abi.NODE_BYTES
            images = memoryview(self._read(start, size)).cast("q")[_NODE_IMAGE::_NODE_WORDS]
            self._unfilled_nodes += compress(range(first, first + length), map(not_, images))
            if any(images):
                writes.append((start, self._read(start, size)))  # those seen filled are whole now
        return writes

    def _python_records(self, header: abi.Header, last: bool) -> Writes:
        """New records at once. Old ones change too, when their line's block grows or is freed."""
        if header.python_used <= abi.PYTHON_FIRST_RECORD:
            return []
        start, self._python_end = self._python_end, min(header.python_used, abi.PYTHON_BYTES)
        reviewed = self._python_review.attempt(regardless=last)
        # The last ones of before may have been counted, but not yet filled in.
        return self._python_pages(max(start - _PAGE, 0)) if reviewed is None else reviewed

    def _python_pages(self, start: int) -> Writes:
        """The pages of Python records, from this offset on, that differ from their copies."""
        writes = []
        for at in range(start - start % _PAGE, self._python_end, _PAGE):
            page = self._read(abi.PYTHON_OFFSET + at, _PAGE)
            if (checksum := zlib.crc32(page)) != self._python_checksums.get(at):
                self._python_checksums[at] = checksum
                writes.append((abi.PYTHON_OFFSET + at, page))
        return writes

    def _chunk_table(self) -> bytes:
        count = len(self._read(abi.TAKEN_OFFSET, abi.CHUNKS).rstrip(b"\0"))
        return self._read(abi.CHUNKS_OFFSET, count * _CHUNK.size)

    def _new_words(self) -> Writes:
        writes, table = [], self._chunk_table()
        self._count_open_chunks(table)
        for index, chunk in enumerate(_CHUNK.iter_unpack(table)):
            before, place = self._chunks.get(index), chunk[_SEQUENCE]
            if chunk == before or not 0 < place < abi.CHUNKS:
                continue
            start = 8 * before[_USED] if before and before[_SEQUENCE] == place else 0
            words = self._read(_data_offset(index) + start, 8 * chunk[_USED] - start)
            entry = abi.CHUNKS_OFFSET + index * _CHUNK.size
            if _CHUNK.unpack(self._read(entry, _CHUNK.size))[_SEQUENCE] != place:
                continue  # freed meanwhile, so it had nothing new for a time that was announced
            self._chunks[index] = chunk
            writes.append((_data_offset(place) + start, words))
            writes.append((abi.CHUNKS_OFFSET + place * _CHUNK.size, _CHUNK.pack(*chunk)))
            writes.append((abi.TAKEN_OFFSET + place, b"\1"))
        return writes

    def _count_open_chunks(self, table: bytes) -> None:
        """Do this for the analysis, which may be waiting: they are not part of the backlog."""
        fields = memoryview(table).cast("q")
        unused, unclosed = (
            fields[at :: abi.CHUNK_FIELDS].tolist().count(0) for at in (_SEQUENCE, _CLOSED)
        )
        if count := max(unclosed - unused, 0):
            os.pwrite(self._descriptor, struct.pack("=q", count), abi.Header.open_chunks.offset)

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, max(size, 0), offset)


def _data_offset(index: int) -> int:
    return abi.DATA_OFFSET + index * _CHUNK_BYTES
