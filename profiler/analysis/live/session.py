"""The analysis process: it turns what the front process sends into a growing profile."""

import contextlib
import gc
import math
import os
import sys
import time

from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.errors import InputError
from hpcprof.formats.perf.records import Records
from hpcprof.formats.perf.sideband import Change
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.file import ProfileWriter
from hpcprof.profiler.analysis.access.skid import Skid, measured_skid
from hpcprof.profiler.analysis.batch import Stream
from hpcprof.profiler.analysis.code.truncation import Truncations
from hpcprof.profiler.analysis.energy import EnergySpread
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.live.intake import Intake, PendingInput
from hpcprof.profiler.analysis.live.multiplexing import Scaling
from hpcprof.profiler.analysis.live.rates import RateLog
from hpcprof.profiler.analysis.live.thinning import Thinning
from hpcprof.profiler.analysis.loops.ceilings import store_ceilings
from hpcprof.profiler.analysis.losses import Losses
from hpcprof.profiler.analysis.objects.allocation_totals import AllocationTotals
from hpcprof.profiler.analysis.objects.heap_peaks import HeapPeaks
from hpcprof.profiler.analysis.offcpu.scheduling import Scheduling
from hpcprof.profiler.analysis.pipeline import Pipeline, event_row
from hpcprof.profiler.analysis.process.binaries import LiveBinaries
from hpcprof.profiler.analysis.process.memory import program_memory
from hpcprof.profiler.analysis.process.saved_states import SavedStates
from hpcprof.profiler.analysis.run_state import RunState, Source
from hpcprof.profiler.analysis.stage import Part, Stage
from hpcprof.profiler.presentation.figures import counted, duration
from hpcprof.profiler.sampling.multiplexing import PmuEvent
from hpcprof.profiler.sampling.plan import Request
from hpcprof.profiler.sampling.protocol import Channel, Ended, Origin, Receiver, Started
from hpcprof.profiler.sampling.rate.levels import LARGEST_STACK
from hpcprof.profiler.sampling.rate.load import seconds_to_multiple
from hpcprof.profiler.system.process_tree import has_own_proc
from hpcprof.profiler.system.topology import Machine, cpu_model
from hpcprof.unwind.host import sample_clock

_BATCH_SECONDS = 0.25  # long enough to pay for NumPy's overhead, short enough for live reads
_SATURATED_BATCH_SECONDS = 1.0
_AFTER_DRAIN = 0.01  # seconds by which a batch follows the front process's drain
_NOTABLE_WAIT_SHARE = 0.02
_NOTABLE_UNWATCHED_SHARE = 0.1
_BRIEF_RUN = 0.3  # seconds, in which the time before the exec would be a notable share
_SECOND = 1_000_000_000
_RAREST_CHECKPOINT = 2 * _SECOND
_SLACK = _SECOND // 8  # so that a slightly early batch still triggers the checkpoint
_RAREST_SCHEDULING = 60 * _SECOND  # the longest time between updates of off-CPU rows
_LEFT_ITS_CPUS = (
    "A rank left the CPUs that its launcher bound it to, and was not seen on the others: bind it "
    "where it will run, or raise `ulimit -l`."
)
_PRIVILEGED_PROGRAM = (
    "The kernel lets nobody follow a program that is set-user-ID, set-group-ID, has capabilities "
    "or cannot be read, so its time has no samples: record a plain copy of it."
)
_FEWEST_RECYCLED = 1 << 15  # allocation contexts: about those of one run of a compiler


def analyse(
    origin: Origin, receiver: Receiver, channel: Channel, heap_log: int, output: int
) -> None:
    sys.setswitchinterval(0.001)  # the intake thread must not wait long for its turn
    gc.disable()  # a collection stalls the intake, so long runs make their own at checkpoints
    # If memory runs out, the kernel should take us and not the program.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    shared, program_memory.relay = channel.shared, channel.memory_relay
    with contextlib.suppress(EOFError):
        started, _ = receiver.receive()
        assert isinstance(started, Started)
        heap, binaries = Heap(heap_log), LiveBinaries()
        shared.reads_heap = True
        intake = Intake(receiver, started, heap, binaries)
        intake.start()
        recording = Recording(origin, started, heap, binaries, output)
        allowed = os.sched_getaffinity(0)  # the front process narrows this after the first batch
        # An early first batch starts the loading of symbols, and the reading of deep stacks.
        # After a wait it would only make code seem hot that is not so in the whole backlog.
        is_late = sample_clock.now_ns() - started.time > _SECOND
        seconds = _BATCH_SECONDS if is_late else _BATCH_SECONDS / 8
        while True:
            pending, seconds = intake.take(seconds), _BATCH_SECONDS
            recording.add(intake.decoder.decode(pending.records), pending)
            shared.analysed_until = pending.time
            if shared.is_saturated:
                seconds = seconds_to_multiple(_SATURATED_BATCH_SECONDS, _AFTER_DRAIN)
            if pending.is_last:
                with contextlib.suppress(OSError):  # a sandbox may refuse it
                    os.sched_setaffinity(0, allowed)  # ceilings are measured on all of them
                recording.finish(intake.ended)
                shared.samples, shared.wall_seconds = recording.samples, recording.wall_seconds
                return


def _stream(request: Request, skid: Skid) -> Stream:
    event, semantics = request.event, request.event.semantics
    if not skid.usable:
        semantics = semantics.without_recovery()
    return Stream(event.name, semantics, event.level, event.has_latency, request.automatic)


class Recording:
    def __init__(
        self,
        origin: Origin,
        started: Started,
        heap: Heap,
        binaries: LiveBinaries,
        output: int,
        is_live: bool = True,
    ) -> None:
        """Unless `is_live`, the program is long gone and may have run on another host."""
        machine = Machine.from_json(origin.machine)
        skid = measured_skid() if machine.cpu_model == cpu_model() else Skid()
        self.wall_seconds = 0.0  # at the last checkpoint
        self._builder, self._machine = ProfileBuilder(), machine
        self._is_live = is_live
        self._builder.append(
            "runs",
            command=origin.command,
            machine=origin.machine,
            sampler=started.sampler,
            started=started.wall_clock,
        )
        if origin.rank:
            self._builder.revise("runs", 0, rank=origin.rank[0], ranks=origin.rank[1] or NONE)
        self._rates = RateLog(self._builder, started.requests)
        if skid.note:
            self._builder.note(skid.note)
        if not has_own_proc():
            self._builder.note(
                "/proc shows another PID namespace, so heap blocks and sleeps have no names; "
                "mount the recorder's own, as `unshare --mount-proc` does."
            )
        for note in started.notes:
            self._builder.note(note)
        for refusal in started.refusals:
            self._builder.note(
                f"Recorded without an event that is taken where possible: {refusal}."
            )
        streams = [request and _stream(request, skid) for request in started.requests]
        self._scaling = Scaling(
            [
                it and PmuEvent.of(it.event, attr)
                for it, attr in zip(streams, started.attrs, strict=True)
            ]
        )
        began = started.running_since or started.wall_clock / 1e9
        self._is_attached = started.running_since is not None
        self._states = SavedStates()
        source = Source(
            streams,
            machine,
            started.time,
            binaries,
            skid,
            heap=heap,
            can_inspect=is_live,
            saved=self._states,
            corrects_stacks=True,
            has_sideband_rings=True,
            perf_maps_since=began,
            is_attached=self._is_attached,
            shows_interpreter=started.shows_interpreter,
            embed_source=origin.embed_source,
        )
        self._run = run = RunState(self._builder, source)
        assert run.allocation_contexts
        self._allocations = AllocationTotals(
            self._builder, heap, run.allocation_contexts, run.processes
        )
        self._peaks = HeapPeaks(self._builder, heap, run.allocation_contexts, run.timeline)
        self._timeline, self._losses = run.timeline, Losses(self._builder, source)
        self._truncations = Truncations()
        self._energy: EnergySpread | None = None
        last = [Stage(self._truncations.count, reads=Part.STACKS)]
        if started.energy:
            rows = [(each, event_row(self._builder, each)) for each in streams if each]
            timer = next(row for stream, row in rows if stream.semantics.is_time)
            self._energy = energy = EnergySpread(self._builder, started.energy, timer)
            last.append(
                Stage(
                    lambda it: energy.note_samples(it.samples.time, it.sums),
                    Part.KEYS | Part.VALUES,
                )
            )
        self._pipeline = Pipeline(self._builder, source, run, last)
        if started.paused:
            self._toggle_pause(started.time, None)
        self._thinning = Thinning(self._builder, started.requests)
        self._is_rate_high = any(
            each and each.fixed and each.stack_bytes < LARGEST_STACK for each in started.requests
        )
        self._scheduling = Scheduling(self._builder, run, heap)
        self._heap = heap
        self._writer = ProfileWriter(os.fdopen(output, "wb"))
        self._origin = self._now = self._next_checkpoint = self._next_allocations = started.time
        self._next_scheduling = started.time
        self._early: list[Change] = []  # changes that came ahead of their time's samples

    @property
    def samples(self) -> int:
        return self._pipeline.samples

    def add(self, records: Records, pending: PendingInput) -> None:
        """`records` are those of `pending`, decoded."""
        if pending.traced:
            records = Records.merge([records, *pending.traced])
        self._scaling.apply(records.samples, pending.coverage)
        for toggled, regions in pending.toggles:
            self._toggle_pause(toggled, (toggled, regions))
        if (paused := self._timeline.in_pause(records.samples.time)).any():
            records.samples = records.samples.take(~paused)
        self._rates.add(records.samples.event)
        records.samples = self._thinning.apply(records.samples)
        self._run.note_inner_ids(pending.inner_ids)
        changes = sorted(
            pending.existing + self._early + records.changes, key=lambda change: change.time
        )
        records.changes = [change for change in changes if change.time <= pending.time]
        self._early = changes[len(records.changes) :]
        self._run.threads.note_ranks(pending.ranks)
        self._states.add(pending.states)
        self._pipeline.add_saved_stacks(pending.stacks)
        self._run.python.add(pending.python, pending.time)
        self._pipeline.feed(records)
        self._states.retire(pending.time)
        self._losses.count(records)
        self._losses.at_least(pending.lost_samples)
        self._scheduling.add(pending.watched)
        if self._energy:
            self._energy.settle(pending.energy, math.inf if pending.is_last else pending.time)
        self._heap.retire(pending.time)
        self._now = pending.time
        if not pending.is_last:
            self._release_ended_processes()
        if (self._now >= self._next_checkpoint or self._peaks.is_outdated) and not pending.is_last:
            # Each checkpoint costs about a kilobyte, and slows the reading of the profile.
            age = self._now - self._origin
            interval = min(max(_SECOND, age // 100), _RAREST_CHECKPOINT)
            self._next_checkpoint = self._now + interval - _SLACK
            if age > 20 * _SECOND:
                gc.collect(2 if age > 600 * _SECOND and self._now >= self._next_allocations else 1)
            self._checkpoint()

    def _toggle_pause(self, time: int, regions: tuple[int, Array] | None) -> None:
        """Begin or end a pause. `regions` is a reading of the regions' totals at that time."""
        self._timeline.toggle(time)
        if self._run.regions:
            self._run.regions.toggle_pause(regions)

    def _release_ended_processes(self) -> None:
        if (contexts := self._heap.take_departed(_FEWEST_RECYCLED)) is None:
            return
        self._scheduling.update(self._now)  # it names their regions and threads
        self._peaks.update(self._now)
        self._allocations.recycle(contexts, self._now)
        self._run.processes.forget_code(but=self._heap.nodes.pids())

    def finish(self, ended: Ended | None) -> None:
        self._next_allocations = self._next_scheduling = self._origin
        self._scaling.explain(self._builder)
        self._run.finish_python()
        self._truncations.explain(self._builder, self._pipeline.samples, self._is_rate_high)
        # A recording that is analysed later may be on another host.
        has_ended = bool(ended) and not self._is_attached and self._is_live
        teams, left = self._pipeline.finish(), self._run.processes.running()
        store_ceilings(self._builder, self._machine, teams, has_ended, left)
        if ended is None:
            self._checkpoint()
            return
        if not self._is_attached and left:
            self._builder.note(
                f"Recording ended with the program; it left {counted(len(left), 'child process')} "
                "running, whose later work is not here."
            )
        usage, wall = ended.usage, self._timeline.at(ended.time) / 1e9
        if (waited := self._heap.waited_seconds) > _NOTABLE_WAIT_SHARE * wall:
            self._builder.note(
                f"The program's threads waited {duration(waited)} in all for the recorder to read "
                "their allocations; that time counts as waiting."
            )
        busy = usage.user_seconds + usage.kernel_seconds
        if ended.unwatched_seconds > _NOTABLE_UNWATCHED_SHARE * max(busy, _BRIEF_RUN):
            self._builder.note(_PRIVILEGED_PROGRAM if ended.watched_every_cpu else _LEFT_ITS_CPUS)
        self._checkpoint(
            complete=True,
            exit_status=NONE if ended.exit_status is None else ended.exit_status,
            wall_seconds=wall,
            user_seconds=usage.user_seconds,
            kernel_seconds=usage.kernel_seconds,
            cpu_limit=ended.cpu_limit or math.nan,
            throttled_seconds=usage.throttled_seconds if ended.cpu_limit else math.nan,
            recorder_seconds=ended.front_seconds + time.process_time(),
        )

    def _checkpoint(self, **run: float) -> None:
        if self._now >= self._next_allocations or self._peaks.is_outdated:
            self._peaks.update(self._now)
        if self._now >= self._next_allocations:
            # These rows are written again and again, so less often as the run goes on.
            self._next_allocations = self._now + (self._now - self._origin) // 10
            self._allocations.update(self._now)
        if self._now >= self._next_scheduling:
            # Time that these rows do not yet cover would read as serial.
            self._next_scheduling = min(self._next_allocations, self._now + _RAREST_SCHEDULING)
            self._scheduling.update(self._now)
        self._losses.count_dwarf_errors()
        wall = self._timeline.at(self._now)
        self.wall_seconds = run.setdefault("wall_seconds", wall / 1e9)
        run["paused_seconds"] = (self._now - self._origin - wall) / 1e9
        self._builder.revise("runs", 0, heap_gaps=self._heap.gaps, **run)
        try:
            self._writer.write(self._builder.take_parts())
        except OSError as error:
            raise InputError(
                f"cannot write the profile: {error.strerror}; the program runs on without it"
            ) from None
