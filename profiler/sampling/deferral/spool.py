"""The spool: all that the analysis needs, from the start of the run, as compressed frames.

It stays in memory until the analysis is first put off. From then on it is a file beside the
profile, from which `report` can make the profile if the recorder is killed.
"""

import contextlib
import os
import struct
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import zstandard

from hpcprof.profiler.shim import abi
from hpcprof.profiler.system.job import current_job

_FORMAT = 2  # raise it when a message changes; no spool outlives an upgrade
MAGIC = b"HPCSPOOL" + struct.pack("=II", _FORMAT, zlib.crc32(repr(abi.declared()).encode()))
LARGEST_FILE = 1 << 30
_LARGEST_FRAME = 2 << 30  # one drain's worth, of thousands of full rings
_SHARE_OF_DISK = 0.1  # of the free space
_FRAME = struct.Struct("=II")  # the compressed length and its CRC-32
_LEVEL = -1  # stack copies repeat each other so closely that higher levels gain little


class Spool:
    """One thread appends, and another may load. Frames are known by their numbers."""

    def __init__(self, memory_limit: int) -> None:
        self.path = ""  # without one, it stays in memory
        self.has_room = True
        self._limit = memory_limit
        self._frames: list[bytes | tuple[int, int]] = []  # each, or its offset and size in the file
        self._size = self._written = self._file_size = 0
        self._descriptor: int | None = None
        self._lock = threading.Lock()
        self._compressor = zstandard.ZstdCompressor(level=_LEVEL)

    def append(self, pieces: Sequence[bytes]) -> int:
        frame = self._frame(b"".join(pieces))
        self._frames.append(frame)
        self._size += len(frame)
        self.has_room &= self._size < self._limit
        return len(self._frames) - 1

    def save(self, first_frame: Callable[[], bytes]) -> None:
        """Move the frames to the file. If that fails they stay here, and there is no more room."""
        try:
            with self._lock:
                if self._descriptor is None and self.path and self.has_room:
                    self._create(first_frame())
                while self._descriptor is not None and self._written < len(self._frames):
                    frame = self._frames[self._written]
                    assert isinstance(frame, bytes)
                    self._frames[self._written] = self._write(frame), len(frame)
                    self._written += 1
        except OSError:
            self.has_room = False

    @property
    def is_saved(self) -> bool:
        return self._descriptor is not None

    def load(self, number: int) -> bytes:
        if not isinstance(frame := self._frames[number], bytes):
            assert self._descriptor is not None
            frame = os.pread(self._descriptor, frame[1], frame[0])
        return _decompress(frame[_FRAME.size :])

    def remove(self) -> None:
        with self._lock:
            self.has_room, self._frames = False, []
            if (descriptor := self._descriptor) is not None:
                self._descriptor = None
                with contextlib.suppress(OSError):  # the program may have deleted it
                    if os.path.samestat(os.stat(self.path), os.fstat(descriptor)):
                        os.unlink(self.path)
                os.close(descriptor)

    def _create(self, first_frame: bytes) -> None:
        self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        disk = os.fstatvfs(self._descriptor)
        job, room = current_job(), _SHARE_OF_DISK * disk.f_bavail * disk.f_frsize
        on_host, on_disk = (job.neighbours, job.size or job.neighbours) if job else (1, 1)
        self._limit = int(min(LARGEST_FILE / on_host, room / on_disk))
        self._write(MAGIC + self._frame(first_frame))

    def _write(self, data: bytes) -> int:
        assert self._descriptor is not None
        start = self._file_size
        if os.pwrite(self._descriptor, data, start) < len(data):
            raise OSError("the disk is full")
        self._file_size += len(data)
        return start

    def _frame(self, data: bytes) -> bytes:
        packed = self._compressor.compress(data)
        return _FRAME.pack(len(packed), zlib.crc32(packed)) + packed


def _decompress(packed: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(packed) <= _LARGEST_FRAME:
            raise ValueError("a frame claims more than any holds")
        return zstandard.decompress(packed)
    except zstandard.ZstdError:
        raise ValueError("a frame is damaged") from None


def frames_of(file: BinaryIO) -> Iterator[bytes]:
    """The whole frames of a spool, up to where it was cut. Raises ValueError if it is not one."""
    file.seek(0)
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it is from another version, or damaged")
    while len(header := file.read(_FRAME.size)) == _FRAME.size:
        size, checksum = _FRAME.unpack(header)
        if not size or size > _LARGEST_FRAME or zlib.crc32(packed := file.read(size)) != checksum:
            return
        yield _decompress(packed)
