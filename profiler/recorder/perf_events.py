"""Sampling one program with perf events, opened on every CPU and inherited by its threads."""

import contextlib
import errno
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Literal, NamedTuple

from hpcprof.formats.errors import InputError
from hpcprof.formats.perf.attr import EventAttr
from hpcprof.formats.perf.sideband import Fork, Sideband
from hpcprof.profiler.events.event import Part
from hpcprof.profiler.events.opening import Refusal, explain_refusal, open_event
from hpcprof.profiler.events.syscall import DISABLE, ENABLE, SET_OUTPUT, kernel
from hpcprof.profiler.recorder.drainer import DrainResult
from hpcprof.profiler.sampling.losses import LostSamples
from hpcprof.profiler.sampling.multiplexing import Multiplexing, PmuEvent
from hpcprof.profiler.sampling.offcpu.thread_watch import ThreadWatch
from hpcprof.profiler.sampling.plan import Request, on_shared_rings, sampling_attr, tracking_attr
from hpcprof.profiler.sampling.protocol import DataMessage, Started
from hpcprof.profiler.sampling.rate.controller import Decision, first_level
from hpcprof.profiler.sampling.rate.levels import USUAL, SamplingLevel
from hpcprof.profiler.sampling.rate.oversubscription import Oversubscription
from hpcprof.profiler.sampling.rings import Drained, Rings
from hpcprof.profiler.sampling.spe import AuxAreas, Trace
from hpcprof.profiler.system.duty_cycle import DutyCycled

# Events are switched in groups: those of a level, the optional ones, and the rest.
_Group = SamplingLevel | Literal["optional", "always"]
_COVERAGE_REST_RATIO = 500
_RECORD_BYTES = 256  # beside the stack copy, roughly
_FAULTS_PER_SECOND = 500_000  # of a thread that does nothing else


class _Slot(NamedTuple):
    """One event on one CPU, as it was opened on the first thread."""

    attribute: int
    cpu: int
    leader: EventAttr | None
    output: int  # the descriptor whose ring it writes to


class Sampler:
    """Owns the perf events and their rings, and switches them between sampling levels.

    With `at_exec`, the program must be held before its exec, which enables the events.
    """

    def __init__(
        self,
        pid: int,
        requests: list[Request],
        cpus: list[int],
        paused: bool,
        at_exec: bool = True,
        has_switches: bool = True,
        notes: Sequence[str] = (),
    ) -> None:
        tracker = tracking_attr().replace(inherit=1, enable_on_exec=at_exec, disabled=at_exec)
        self.attrs: list[EventAttr] = [tracker]
        self.requests: list[Request | None] = [None]  # by attribute; the tracker has none
        self.ids: dict[int, int] = {}  # the kernel's event id -> attribute
        self.refusals: dict[str, str] = {}  # why each optional event that is missing did not open
        self._pid = pid
        self._cpus = cpus
        self._descriptors: dict[_Group, list[int]] = defaultdict(list)
        self._trackers: list[int] = []  # mappings and threads are followed through pauses too
        self._slots: list[_Slot] = []
        self.levels = {request.level for request in requests if request.level}
        self._decision = Decision(first_level(self.levels))
        self._notes = notes
        self._oversubscription = Oversubscription()
        self._paused = paused
        self._unconfirmed: set[_Group] = set()
        self._aux: AuxAreas | None = None
        self._losses = LostSamples()
        self._multiplexing = Multiplexing()
        self._multiplexing.pause(paused)
        self._coverage = DutyCycled(self._multiplexing.read, _COVERAGE_REST_RATIO, math.inf)
        # AUX areas come first, since the rings take whatever locked memory is left.
        for request in requests:
            if request.event.uses_aux:
                self._sample(request)
        try:
            self.rings = Rings(cpus)
            self._track()
        except OSError as error:
            refusal = Refusal(error.errno, tracker, pid)
            raise InputError(explain_refusal(refusal, requests[0].event)) from None
        for request in requests:
            if not request.event.uses_aux and request.event.name not in self.refusals:
                self._sample(request)
        self.threads = ThreadWatch(
            pid, cpus if at_exec and has_switches else [], self.rings.size // 8
        )
        self.rings.start_collecting()

    def started(self, time: int, wall_clock: int) -> Started:
        opened = self.attrs, self.requests, self.ids, list(self.refusals.values())
        return Started(self._pid, time, wall_clock, *opened, notes=self._notes)

    def wait(self, seconds: float, wake: int, room: int) -> None:
        self.rings.wait(seconds, wake, room)

    def _bytes_per_second(self) -> float | None:
        """The most that a CPU writes to its ring. Unknown with an event of the user's choice."""
        total = 0.0
        for attr, request in zip(self.attrs, self.requests, strict=True):
            if request and self._is_on(_group(request)):
                semantics, size = request.event.semantics, attr.sample_stack_user + _RECORD_BYTES
                if not (semantics.is_time or request.optional):
                    return None
                if semantics.has_own_stack:
                    events = 1e9 if semantics.is_time else _FAULTS_PER_SECOND
                    total += size * events / attr.sample_period
        return total

    def drain(self, last: bool, with_samples: bool, is_saturated: bool) -> DrainResult:
        coverage = self._coverage.attempt(last)
        watched = self.threads.drain(is_saturated, self._oversubscription.is_present)
        drained, tally = self.rings.drain(with_samples)
        (until, sideband, samples), trace = self._with_traces(drained, last)
        message = DataMessage(until, coverage=coverage, trace=trace, watched=watched)
        message, tally = message._replace(stacks=tally.stacks), tally._replace(stacks=())
        if last:
            message = message._replace(lost_samples=self._losses.total())
        return DrainResult(message, sideband, samples, tally)

    def notice(self, records: list[Sideband]) -> bool:
        # A thread that was being created as events were switched may have missed it.
        if self._unconfirmed and any(isinstance(each, Fork) for each in records):
            self._switch(self._unconfirmed)
        self._unconfirmed = set()
        self.rings.compactor.follow(records)
        self.threads.poller.follow(records)
        self._oversubscription.update(records)
        return self._oversubscription.is_present

    def program_seconds(self) -> float:
        """The program's CPU time so far, on the watched CPUs."""
        return self._multiplexing.program_seconds()

    def obey(self, decision: Decision) -> None:
        were_on = set(filter(self._is_on, self._descriptors))
        self._decision = decision
        self._switch(were_on ^ set(filter(self._is_on, self._descriptors)))

    def pause(self, paused: bool) -> None:
        were_on = set(filter(self._is_on, self._descriptors))
        self._paused = paused
        if self._multiplexing.watched:
            self._multiplexing.pause(paused)
        self._switch(were_on ^ set(filter(self._is_on, self._descriptors)))

    def follow(self, tid: int, cpus: Container[int]) -> None:
        """Give another thread the same events, unless it has ended. Raises OSError."""
        with contextlib.suppress(ProcessLookupError):
            for slot in self._slots:
                if slot.cpu in cpus:
                    self._open_again(slot, tid)

    def close(self) -> None:
        self.threads.close()
        if self._aux:
            self._aux.close()
        self._multiplexing.references.clear()
        for descriptors in (self._trackers, *reversed(self._descriptors.values())):
            _close_all(descriptors)
        self.rings.close()

    def _with_traces(self, drained: Drained, last: bool) -> tuple[Drained, Trace | None]:
        if self._aux is None:
            return drained, None
        # SPE has one period, so its samples are thinned to follow the timer's rate.
        adaptive = any(each and each.event.uses_aux and each.optional for each in self.requests)
        level = adaptive and self._decision.level
        thinning = max(1, USUAL.frequency // level.frequency) if level else 1
        self._aux.paused = self._paused
        return self._aux.join(drained, thinning, last)

    def _is_on(self, group: _Group) -> bool:
        if group == "optional":
            return not (self._paused or self._decision.is_oversubscribed)
        return group in ("always", self._decision.level) and not self._paused

    def _switch(self, groups: set[_Group]) -> None:
        """Each call interrupts every running thread. Going CPU by CPU keeps each gap short."""
        calls = (
            [(each, ENABLE if self._is_on(group) else DISABLE) for each in self._descriptors[group]]
            for group in sorted(groups, key=self._is_on)
        )
        for call in itertools.chain.from_iterable(itertools.zip_longest(*calls)):
            if call:
                kernel.control(*call)
        self._unconfirmed = self._unconfirmed | groups
        self.rings.compactor.saver.is_on &= self._decision.may_defer
        self.rings.pace(self._bytes_per_second() if self._decision.is_saturated else None)

    def _track(self) -> None:
        attr = self.attrs[0]
        for cpu, ring in self.rings.sideband.items():
            try:
                descriptor = kernel.open(attr, self._pid, cpu)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                attr.build_id = 0  # before Linux 5.12, files are known by inode
                descriptor = kernel.open(attr, self._pid, cpu)
            self._trackers.append(descriptor)
            kernel.control(descriptor, SET_OUTPUT, ring.descriptor)
            self._slots.append(slot := _Slot(0, cpu, None, ring.descriptor))
            self._register(slot, descriptor)

    def _sample(self, request: Request) -> None:
        event = request.event
        ring_bytes = 0 if event.uses_aux else self.rings.size
        attrs = [self._losses.ask(sampling_attr(request, part, ring_bytes)) for part in event.parts]
        descriptors: list[int] = []
        slots: dict[int, _Slot] = {}  # by descriptor
        try:
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(_close_all, descriptors)
                for index, (part, attr) in enumerate(zip(event.parts, attrs, strict=True)):
                    for cpu in filter(part.runs_on, self._cpus):
                        leader, output = self._open(request, part, attr, cpu, descriptors)
                        slots[descriptors[-1]] = _Slot(len(self.attrs) + index, cpu, leader, output)
                if event.uses_aux:
                    self._aux = AuxAreas(attrs[0], descriptors)
                on_failure.pop_all()
        except OSError as error:
            if not request.optional:
                raise InputError(explain_refusal(error, event)) from None
            self.refusals[event.name] = explain_refusal(error, event)
            return
        self._descriptors[_group(request)] += descriptors
        self.attrs += attrs
        self.requests += [request] * len(attrs)
        self._slots += slots.values()
        for descriptor, slot in slots.items():
            self._register(slot, descriptor)

    def _open(
        self, request: Request, part: Part, attr: EventAttr, cpu: int, opened: list[int]
    ) -> tuple[EventAttr | None, int]:
        """Open one event. Returns its group leader's attributes and its ring's descriptor."""
        attr.inherit, attr.enable_on_exec = 1, self._is_on(_group(request))
        group, leader = -1, None
        if part.leader:
            leader = on_shared_rings(part.leader).replace(
                inherit=1, enable_on_exec=attr.enable_on_exec
            )
            opened.append(group := open_event(request.event, leader, self._pid, cpu))
        opened.append(open_event(request.event, attr, self._pid, cpu, group))
        if request.event.uses_aux:
            return leader, opened[-1]
        kernel.control(opened[-1], SET_OUTPUT, output := self.rings.samples[cpu].descriptor)
        return leader, output

    def _open_again(self, slot: _Slot, tid: int) -> None:
        request, group = self.requests[slot.attribute], -1
        kept = self._descriptors[_group(request)] if request else self._trackers
        uses_aux = request and request.event.uses_aux
        if slot.leader:
            kept.append(group := kernel.open(slot.leader, tid, slot.cpu))
        try:
            kept.append(descriptor := kernel.open(self.attrs[slot.attribute], tid, slot.cpu, group))
        except OSError as error:
            if uses_aux and error.errno == errno.EBUSY:  # it has inherited its one SPE event
                return
            raise
        kernel.control(descriptor, SET_OUTPUT, slot.output)
        self._register(slot, descriptor)
        if uses_aux and self._aux:
            self._aux.descriptors.append(descriptor)

    def _register(self, slot: _Slot, descriptor: int) -> None:
        self.ids[identifier := kernel.event_id(descriptor)] = slot.attribute
        request = self.requests[slot.attribute]
        if request is None:
            self._multiplexing.references[slot.cpu].append(descriptor)
            return
        self._losses.descriptors.append(descriptor)
        if not request.event.uses_aux:
            is_timer = request.event.semantics.is_time
            self.rings.compactor.learn(identifier, self.attrs[slot.attribute], is_timer)
        if not request.event.uses_aux and self.attrs[slot.attribute].needs_counter:
            event = PmuEvent.of(request.event.name, self.attrs[slot.attribute])
            self._multiplexing.watched[event][slot.cpu].append(descriptor)


def _group(request: Request) -> _Group:
    is_optional = request.optional and not request.event.uses_aux  # a flush would enable that again
    return request.level or ("optional" if is_optional else "always")


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
