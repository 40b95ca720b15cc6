"""The analysis process's reading thread.

It does what cannot wait while symbols load: opening mapped files and draining the heap log. Records
accumulate until the main thread takes them.
"""

import threading
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from hpcprof.formats.columns.table import Array
from hpcprof.formats.perf.records import Decoder, Records
from hpcprof.formats.perf.sideband import Change
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.live.spe import Traces
from hpcprof.profiler.analysis.process.binaries import LiveBinaries
from hpcprof.profiler.energy.reading import EnergyReading
from hpcprof.profiler.sampling.deferral.deep_stacks import SavedStack
from hpcprof.profiler.sampling.deferral.saved_state import SavedState
from hpcprof.profiler.sampling.multiplexing import Coverage, PmuEvent
from hpcprof.profiler.sampling.offcpu.thread_watch import Watched
from hpcprof.profiler.sampling.protocol import DataMessage, Ended, Message, Started
from hpcprof.profiler.sampling.python.watcher import Seen
from hpcprof.profiler.system.job import current_job

_PENDING_BYTES = (8 if current_job() else 24) << 20  # a host's ranks each have a recorder
_BUSY_HEAP_PAUSE = 0.0002
_WAITING_HEAP_PAUSE = 0.02


class Messages(Protocol):
    """The pipe's `Receiver`, or a spool."""

    def ready(self, seconds: float) -> bool: ...

    def receive(self) -> tuple[Message, int]: ...

    def read_into(self, buffer: bytearray | memoryview) -> None: ...


@dataclass
class PendingInput:
    """What the front process has sent since the main thread last took its input."""

    time: int  # up to which it is complete
    records: memoryview = field(default_factory=lambda: memoryview(b""))
    is_last: bool = False
    coverage: dict[PmuEvent, Coverage] = field(default_factory=dict)  # the latest
    energy: list[EnergyReading] = field(default_factory=list)
    traced: list[Records] = field(default_factory=list)  # samples from the AUX areas
    ranks: dict[int, int] = field(default_factory=dict)  # by pid, of newly started processes
    watched: list[Watched] = field(default_factory=list)
    watched_early: list[Watched] = field(default_factory=list)  # held until `time` catches up
    python: list[Seen] = field(default_factory=list)
    existing: list[Change] = field(default_factory=list)
    inner_ids: dict[int, tuple[int, int]] = field(default_factory=dict)
    # When pauses began or ended, each with the regions' totals then.
    toggles: list[tuple[int, Array]] = field(default_factory=list)
    states: list[SavedState] = field(default_factory=list)
    stacks: list[SavedStack] = field(default_factory=list)
    lost_samples: int = 0  # in the whole run

    def add(self, message: DataMessage) -> None:
        self.coverage = message.coverage or self.coverage
        self.ranks |= message.ranks or {}
        self.existing += message.existing
        self.states += message.states
        self.stacks += message.stacks
        self.inner_ids |= message.inner_ids or {}
        self.lost_samples = message.lost_samples
        if message.python:
            self.python.append(message.python)
        if message.watched:
            self.watched_early.append(message.watched)
        if message.time > self.time:
            self.time = message.time
            self.watched += self.watched_early
            self.watched_early = []
        if message.energy:
            self.energy.append(message.energy)


class Intake(threading.Thread):
    def __init__(
        self, receiver: Messages, started: Started, heap: Heap, binaries: LiveBinaries
    ) -> None:
        super().__init__(daemon=True)
        self.decoder = Decoder(started.attrs, started.ids)
        self.ended: Ended | None = None  # stays None if the front process is killed
        self._receiver = receiver
        self._heap = heap
        self._binaries = binaries
        self._changed = threading.Condition()
        self._buffer = memoryview(b"")
        self._used = 0
        self._traces = Traces(started)
        self._pending = PendingInput(started.time)
        self._finished = self._full = False
        self._failure: BaseException | None = None

    def take(self, seconds: float) -> PendingInput:
        """Take the pending input after `seconds`, or sooner if the buffer fills or input ends."""
        with self._changed:
            self._changed.wait_for(lambda: self._finished or self._full, seconds)
            if self._failure:
                raise self._failure
            pending = replace(
                self._pending, records=self._buffer[: self._used], is_last=self._finished
            )
            self._pending = PendingInput(
                pending.time, coverage=pending.coverage, watched_early=pending.watched_early
            )
            self._buffer, self._used, self._full = memoryview(b""), 0, False
            self._changed.notify()
        return pending

    def run(self) -> None:
        try:
            while self.ended is None:
                self._step()
        except EOFError:
            pass
        except BaseException as failure:
            self._failure = failure
        with self._changed:
            self._finished = True
            self._changed.notify()

    def _step(self) -> None:
        while self._heap.drain() and not self._receiver.ready(_BUSY_HEAP_PAUSE):
            pass
        message, size = self._receiver.receive()
        if isinstance(message, Ended):
            self.ended = message
        elif isinstance(message, DataMessage):
            with self._changed:
                self._read_data(message, size)

    def _read_data(self, message: DataMessage, size: int) -> None:
        if self._used and self._used + size > len(self._buffer):
            self._full = True
            self._changed.notify()
            while not self._changed.wait_for(lambda: not self._used, _WAITING_HEAP_PAUSE):
                self._heap.drain()
        if size > len(self._buffer):
            self._buffer = np.empty(max(size, _PENDING_BYTES), np.uint8).data
        payload = self._buffer[self._used : self._used + size]
        self._receiver.read_into(payload)
        self._binaries.adopt(message.files)
        pending = self._pending
        if message.toggled:
            toggled, regions = message.toggled
            pending.toggles.append((toggled, np.frombuffer(regions, self._heap.regions().dtype)))
        pids, times = self.decoder.sample_times(payload[message.sideband_bytes :])
        if message.trace:
            pending.traced.append(traced := self._traces.decode(message.trace, message.time))
            pids, times = np.append(pids, traced.samples.pid), np.append(times, traced.samples.time)
        self._heap.note_samples(pids, times, message.time, message.clocks)
        if self._heap.wants_retiring:
            self._full = True
            self._changed.notify()
        self._used += size
        pending.add(message)
