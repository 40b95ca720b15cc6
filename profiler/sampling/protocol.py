"""The pipe from the recorder's front process to its analysis process, and what travels in it."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import pickle
import select
import struct
from collections.abc import Sequence
from typing import NamedTuple

from hpcprof.formats.perf.attr import EventAttr
from hpcprof.formats.perf.sideband import Change
from hpcprof.profiler.energy.reading import EnergyReading
from hpcprof.profiler.presentation.masking import masked_command
from hpcprof.profiler.sampling.deferral.deep_stacks import SavedStack
from hpcprof.profiler.sampling.deferral.gate import Gate
from hpcprof.profiler.sampling.deferral.saved_state import SavedState
from hpcprof.profiler.sampling.memory_relay import MemoryRelay
from hpcprof.profiler.sampling.multiplexing import Coverage, PmuEvent
from hpcprof.profiler.sampling.offcpu.thread_watch import Watched
from hpcprof.profiler.sampling.plan import Request
from hpcprof.profiler.sampling.python.watcher import Seen
from hpcprof.profiler.sampling.spe import Trace
from hpcprof.profiler.system.job import current_job
from hpcprof.profiler.system.mapped_files import Held, own_vdso
from hpcprof.profiler.system.topology import describe_machine

_HEADER = struct.Struct("=QQ")  # the sizes of the pickled message and of its payload


class Origin(NamedTuple):
    """What was recorded, and where. The spool has it, since another host may finish the profile."""

    command: str  # with its secrets masked
    embed_source: bool
    machine: str  # as JSON
    vdso: bytes
    rank: tuple[int, int | None] | None  # and the size of its job

    @classmethod
    def here(cls, command: Sequence[str], embed_source: bool = False) -> "Origin":
        machine, job = describe_machine().to_json(), current_job()
        rank = (job.rank, job.size) if job else None
        return cls(masked_command(command), embed_source, machine, own_vdso(), rank)


class Started(NamedTuple):
    pid: int
    time: int  # on `sample_clock`, as in every message and sample
    wall_clock: int
    attrs: list[EventAttr]
    requests: list[Request | None]
    ids: dict[int, int]
    refusals: list[str]  # of events that were tried unasked
    energy: EnergyReading | None = None
    sampler: str = "kernel"
    notes: Sequence[str] = ()
    running_since: float | None = None  # after an attach: the process's start, since 1970
    paused: bool = False
    shows_interpreter: bool = False  # `record --interpreter`


class DataMessage(NamedTuple):
    """The result of one drain. Its payload is kernel records: side-band first, then samples."""

    time: int  # all samples up to here have been sent
    sideband_bytes: int = 0
    energy: EnergyReading | None = None
    coverage: dict[PmuEvent, Coverage] | None = None
    trace: Trace | None = None
    files: Sequence[Held] = ()  # newly mapped, and kept open by the front process
    ranks: dict[int, int] | None = None  # by pid, of newly started processes
    watched: Watched | None = None
    python: Seen | None = None
    existing: Sequence[Change] = ()  # the threads and mappings that an attach found
    inner_ids: dict[int, tuple[int, int]] | None = None  # by tid, in a nested PID namespace
    toggled: tuple[int, bytes] | None = None  # when a pause began or ended, and the regions then
    states: Sequence[SavedState] = ()
    stacks: Sequence[SavedStack] = ()
    clocks: tuple[int, int] | None = None  # the heap log's tick and our time, soon after `time`
    lost_samples: int = 0  # in the last message: the kernel's count for the whole run


class Usage(NamedTuple):
    """CPU usage, with the names of the columns in `runs`."""

    user_seconds: float = 0.0
    kernel_seconds: float = 0.0
    throttled_seconds: float = 0.0


class Ended(NamedTuple):
    time: int
    exit_status: int | None  # unknown after an attach
    usage: Usage
    path: str  # of the profile, to tell the user
    front_seconds: float  # of CPU time
    unwatched_seconds: float = 0  # the program's CPU time that our events did not cover
    watched_every_cpu: bool = True
    cpu_limit: float | None = None  # in CPUs


Message = Started | DataMessage | Ended


def framed(message: Message, payload: Sequence[bytes] = ()) -> list[bytes]:
    pickled = pickle.dumps(message)
    return [_HEADER.pack(len(pickled), sum(map(len, payload))) + pickled, *payload]


def framed_size(data: bytes) -> int:
    """The size of the message that `data` begins with."""
    return int(_HEADER.size + sum(_HEADER.unpack_from(data)))


def unframed(data: bytes) -> tuple[bytes, bytes]:
    """The pickled message that `data` begins with, and its payload."""
    middle = _HEADER.size + _HEADER.unpack_from(data)[0]
    return data[_HEADER.size : middle], data[middle : framed_size(data)]


class Shared(ctypes.Structure):
    """What the two processes tell each other outside the pipe."""

    _fields_ = (
        ("is_saturated", ctypes.c_bool),  # from the front process; the rest is from the analysis
        ("reads_heap", ctypes.c_bool),  # it keeps up the heap log's heartbeat
        ("analysed_until", ctypes.c_int64),
        ("samples", ctypes.c_int64),
        ("wall_seconds", ctypes.c_double),
    )


class Channel:
    """The pipe and shared memory between the two processes. Create it before the fork."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe()
        with contextlib.suppress(PermissionError):  # this user has many large pipes already
            fcntl.fcntl(self._write, fcntl.F_SETPIPE_SZ, 1 << 20)
        self.shared = Shared.from_buffer(mmap.mmap(-1, ctypes.sizeof(Shared)))
        self.gate = Gate()
        self.memory_relay = MemoryRelay()

    def writing_end(self) -> int:
        os.close(self._read)
        return self._write

    def receiver(self) -> "Receiver":
        """Become the analysis process. It returns once there is a CPU to spare."""
        os.close(self._write)
        self.memory_relay.connect()
        self.gate.obey(self._read)
        return Receiver(self._read)


class Receiver:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def ready(self, seconds: float) -> bool:
        return bool(self._poll.poll(seconds * 1000))

    def receive(self) -> tuple[Message, int]:
        """The next message and the size of its payload, to be read next. Raises EOFError."""
        self.read_into(header := bytearray(_HEADER.size))
        pickled_size, payload_size = _HEADER.unpack(header)
        self.read_into(pickled := bytearray(pickled_size))
        return pickle.loads(pickled), payload_size

    def read_into(self, buffer: bytearray | memoryview) -> None:
        rest = memoryview(buffer)
        while rest:
            if not (count := os.readv(self._descriptor, [rest])):
                raise EOFError
            rest = rest[count:]
