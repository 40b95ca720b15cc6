"""The front process's thread that drains the sampler, and does what the controller decides."""

import math
import os
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from hpcprof.formats.perf.sideband import Sideband, parse_records
from hpcprof.profiler.recorder.placement import Placement
from hpcprof.profiler.recorder.ranks import RankFinder
from hpcprof.profiler.recorder.window import UsageMeter, Window
from hpcprof.profiler.sampling.compaction import Tally
from hpcprof.profiler.sampling.deferral.heap_copy import HeapCopier, Writes
from hpcprof.profiler.sampling.deferral.saved_state import StateSaver
from hpcprof.profiler.sampling.protocol import Channel, DataMessage, Started
from hpcprof.profiler.sampling.python.watcher import PythonWatcher
from hpcprof.profiler.sampling.rate.controller import (
    Decision,
    Observation,
    Setting,
    decide,
    first_level,
)
from hpcprof.profiler.sampling.rate.levels import FAST, SamplingLevel
from hpcprof.profiler.sampling.rate.load import own_cpus, seconds_to_multiple
from hpcprof.profiler.sampling.sender import Sender
from hpcprof.profiler.shim.launch import ShimLog
from hpcprof.profiler.system.cgroups import memory_limit
from hpcprof.profiler.system.duty_cycle import DutyCycled
from hpcprof.profiler.system.mapped_files import MappedFiles
from hpcprof.profiler.system.procfs import InnerIds, is_runnable, still_running
from hpcprof.unwind.host import sample_clock

if TYPE_CHECKING:
    from hpcprof.profiler.energy.recording import RecordingMeter

_BACKLOG_LIMIT = 96 << 20  # past this the rings fill, and the kernel counts what it drops
_SHARE_OF_MEMORY_LIMIT = 16
_INTERVAL, _SATURATED_INTERVAL = 0.02, 0.25  # seconds between drains
_JUDGED_SECONDS = 0.1  # at least, or a moment's burst of threads would count as saturation
_URGENT_DEEP_SAMPLES = 10  # stacks saved for larger copies begin too far out to complete these
_CHUNKS_PER_DRAIN = 100  # of the heap log; ten times as many would fill it in two drains
# Chunks a second. Copying more would take over 2% of a CPU, and within seconds the log is full and
# the copy useless. So on saturated CPUs the copy waits for a calmer moment.
_COPIED_HEAP = 100
_TOLERABLE_LAG = 1_000_000_000  # nanoseconds; an analysis that is further behind gets every CPU
_USUAL_LAG = 400_000_000  # one that is further behind may find the program gone when it asks
_LOAD_REST_RATIO = 500  # reading the CPU clock visits every thread's event on every CPU


def backlog_limit() -> int:
    return min(_BACKLOG_LIMIT, (memory_limit() or 1 << 60) // _SHARE_OF_MEMORY_LIMIT)


class DrainResult(NamedTuple):
    message: DataMessage  # with what the sampler knows; the drainer fills in the rest
    sideband: list[bytes]  # kernel records, as the first attribute describes them
    samples: list[bytes]
    tally: Tally


class SampleSource(Protocol):
    """What the drainer needs of a sampler: perf events, or the shim's timer."""

    @property
    def levels(self) -> Collection[SamplingLevel]:
        """Those that it can switch between. It begins at the fastest."""

    def started(self, time: int, wall_clock: int) -> Started:
        """The message that tells the analysis how to decode this source's records."""

    def wait(self, seconds: float, wake: int, room: int) -> None:
        """Block until it needs draining, `wake` is readable, or `seconds` have passed.

        Until the next drain it may hold `room` bytes of samples in memory.
        """

    def drain(self, last: bool, with_samples: bool, is_saturated: bool) -> DrainResult: ...

    def notice(self, records: list[Sideband]) -> bool | None:
        """Take the side-band records just drained. True if the CPUs are oversubscribed."""

    def program_seconds(self) -> float:
        """The program's CPU time so far."""

    def obey(self, decision: Decision) -> None: ...

    def pause(self, paused: bool) -> None:
        """Stop or resume sampling, to save work. The analysis drops paused samples anyway."""

    def close(self) -> None: ...


class Analysis(NamedTuple):
    """The front process's ties to the analysis process."""

    pid: int
    channel: Channel
    sender: Sender
    log: ShimLog


def _has_larger_copy(run: Started) -> bool:
    """Whether some level copies more stack than the fastest, which a small ring prevents."""
    opened = zip(run.attrs, run.requests, strict=True)
    copied = {each.level: attr.sample_stack_user for attr, each in opened if each and each.level}
    return FAST in copied and max(copied.values()) > copied[FAST]


class Drainer(threading.Thread):
    def __init__(
        self,
        sampler: SampleSource,
        started: Started,
        analysis: Analysis,
        window: Window,
        usage: UsageMeter,
        meter: "RecordingMeter | None",
    ) -> None:
        super().__init__(daemon=True)
        self.is_spooling = True
        self._sampler, self._run, self._analysis = sampler, started, analysis
        self._window, self._usage, self._meter = window, usage, meter
        self._mapped = MappedFiles()
        self._inner_ids = InnerIds()
        self._ranks = RankFinder()
        self._python = PythonWatcher()
        self._heap = HeapCopier(analysis.log.descriptor)
        self._saver = StateSaver()
        self._placement = Placement(analysis.pid)
        self._setting = Setting(min(own_cpus(), usage.limit.cpus or math.inf), sampler.levels)
        self._decision = Decision(first_level(sampler.levels))
        self._has_larger_copy = _has_larger_copy(started)
        self._tallies: list[Tally] = []  # since the last decision
        self._load = DutyCycled(self._read_load, _LOAD_REST_RATIO, math.inf)
        self._cpu_reading, self._busy_cpus = (started.time, 0.0), 0.0
        self._runnable = 0
        self._finishing = self._is_oversubscribed = self._is_copy_behind = False
        self._complete_until = self._decided = started.time
        self._chunks, self._chunk_rate = 0, 0.0
        self._wake = os.eventfd(0)
        self._backlog_limit = backlog_limit()

    def finish(self) -> None:
        self._finishing = True
        os.eventfd_write(self._wake, 1)
        self.join()

    def run(self) -> None:
        _, channel, sender, log = self._analysis
        last = False
        # If the analysis dies, as when memory runs out, `report` does its work from the spool.
        while not last and (self.is_spooling or not sender.broken):
            toggled = self._follow_window()
            self._wait()
            last, creator_waits = self._finishing, log.creator_waits()
            if self._decision.defers or not channel.shared.reads_heap:
                log.beat_for_analysis()
            log.take_turn()
            now = sample_clock.now_ns()  # before the slow part, or the next interval seems busy
            self._drain_and_send(last, toggled)
            if not last:
                self._control(now)
            if creator_waits:
                log.release_creator()
        self._placement.avoid(set())
        if sender.broken:
            self._sampler.close()

    def _wait(self) -> None:
        seconds = _INTERVAL
        if self._decision.is_saturated:
            # The analysis reads the heap log only as far as the samples have been drained.
            due = max(_CHUNKS_PER_DRAIN / max(self._chunk_rate, 1), _INTERVAL)
            seconds = min(seconds_to_multiple(_SATURATED_INTERVAL), due)
        seconds = min(seconds, self._window.seconds_to_change(self._elapsed()))
        self._sampler.wait(seconds, self._wake, self._room())

    def _room(self) -> int:
        return self._backlog_limit - self._analysis.sender.backlog

    def _elapsed(self) -> float:
        return (sample_clock.now_ns() - self._run.time) / 1e9

    def _control(self, now: int) -> None:
        pid, channel, sender, _ = self._analysis
        seconds, before = (now - self._decided) / 1e9, self._decision
        can_defer = self.is_spooling and sender.spool.has_room and self._heap.has_room()
        can_copy_more = self._has_larger_copy and before.level == FAST
        deep_samples = sum(each.deep_samples for each in self._tallies)
        is_urgent = (
            before.may_defer > can_defer
            or self._is_oversubscribed != before.is_oversubscribed
            or (can_copy_more and deep_samples >= _URGENT_DEEP_SAMPLES)
        )
        if seconds < _JUDGED_SECONDS and not is_urgent:
            return
        self._load.attempt()
        tallies, self._tallies, self._decided = self._tallies, [], now
        seen = Observation(
            seconds,
            samples=sum(each.timer_samples for each in tallies),
            sampled_seconds=sum(each.timer_seconds for each in tallies),
            busy_cpus=self._busy_cpus,
            deep_samples=deep_samples,
            saved_samples=sum(each.saved_samples for each in tallies),
            can_copy_more=can_copy_more,
            backlog=sender.backlog,
            is_oversubscribed=self._is_oversubscribed,
            can_defer=can_defer,
            runnable_threads=self._runnable,
        )
        self._decision = decision = decide(self._setting, before, seen)
        self._sampler.obey(decision)
        self.is_spooling = decision.may_defer
        channel.shared.is_saturated = decision.is_saturated
        # The analysis frees the chunks that it has read, so the copy must catch up first.
        if decision.defers or (self._is_copy_behind and decision.may_defer):
            channel.gate.close(pid)
        else:
            channel.gate.open()
        keeps_up = self._lag(now) < _TOLERABLE_LAG
        used = frozenset() if decision.is_saturated else tallies[-1].cpus
        self._placement.avoid(used, with_analysis=keeps_up and not sender.broken)
        chunks, self._chunks = self._chunks, self._heap.header().sequence
        self._chunk_rate = (self._chunks - chunks) / seconds

    def _lag(self, now: int) -> int:
        return now - max(int(self._analysis.channel.shared.analysed_until), self._run.time)

    def _read_load(self) -> None:
        (then, before), now = self._cpu_reading, sample_clock.now_ns()
        self._cpu_reading = now, self._sampler.program_seconds()
        self._busy_cpus = (self._cpu_reading[1] - before) / (now - then) * 1e9
        sampled = set[int]().union(*(each.threads for each in self._tallies))
        self._runnable = sum(map(is_runnable, sampled)) if len(sampled) > 1 else 0

    def _follow_window(self) -> tuple[int, bytes] | None:
        """Pause or resume as the window says. Returns what `DataMessage.toggled` holds."""
        paused = self._window.is_paused(self._elapsed())
        if paused == self._usage.paused:
            return None
        self._usage.pause(paused)
        toggled = sample_clock.now_ns(), self._heap.regions()
        self._sampler.pause(paused)
        if self._meter:
            self._meter.pause(paused)
        return toggled

    def _drain_and_send(self, last: bool, toggled: tuple[int, bytes] | None) -> None:
        decision, has_room = self._decision, last or self._room() > 0
        energy = self._meter.poll(last) if self._meter else None
        message, sideband, samples, tally = self._sampler.drain(
            last, has_room, decision.is_saturated
        )
        records = [*message.existing, *parse_records(b"".join(sideband), self._run.attrs[0])]
        self._tallies.append(tally._replace(deep_samples=tally.incomplete_samples(records)))
        self._is_oversubscribed = bool(self._sampler.notice(records))
        if has_room:  # otherwise samples were left in the rings
            self._complete_until = message.time
        running = still_running(records)
        is_late = not last and (decision.is_saturated or self._lag(message.time) > _USUAL_LAG)
        message = message._replace(
            time=self._complete_until,
            sideband_bytes=sum(map(len, sideband)),
            ranks=self._ranks.ranks(running),
            energy=energy,
            files=(files := self._mapped.hold(records)),
            python=self._python.follow(records, files, self._usage.paused, decision.is_saturated),
            inner_ids=self._inner_ids.of(running),
            toggled=toggled,
            states=self._saver.attempt(tally.ips) if is_late else (),
            clocks=self._heap.clocks(),
        )
        # A container's files may become unreadable when it ends, even those that are held open.
        self.is_spooling &= not any(held.root for held in message.files)
        heap = self._copy_heap(last) if self.is_spooling else None
        self.is_spooling = heap is not None
        self._analysis.sender.send(message, sideband + samples, heap, decision.is_saturated)

    def _copy_heap(self, last: bool) -> Writes | None:
        has_memory = self._backlog_limit == _BACKLOG_LIMIT  # to copy a whole log at once
        can_wait = self._decision.defers and has_memory and not last
        self._is_copy_behind = can_wait and self._chunk_rate > _COPIED_HEAP
        return self._heap.postponement() if self._is_copy_behind else self._heap.changes(last)
