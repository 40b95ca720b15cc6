"""The shim's timer-based sampler, for machines that refuse perf_event_open.

The shim writes records in the kernel's format. This module adds those that it cannot write: the
exit of a killed process, and mappings of code outside any library ("stray" code, as from a JIT).
"""

import contextlib
import errno
import os
import re
import select
import shutil
import struct
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from hpcprof.formats.errors import InputError
from hpcprof.formats.perf.attr import EventAttr, SampleType
from hpcprof.formats.perf.sideband import (
    Change,
    Comm,
    Exit,
    Fork,
    Mmap,
    RecordType,
    Sideband,
    parse_records,
)
from hpcprof.profiler.events.opening import explain_refusal, refusal_reason
from hpcprof.profiler.events.syscall import ARCHITECTURE
from hpcprof.profiler.presentation.figures import counted
from hpcprof.profiler.recorder.drainer import DrainResult
from hpcprof.profiler.sampling.compaction import Tally
from hpcprof.profiler.sampling.offcpu.thread_watch import ThreadWatch
from hpcprof.profiler.sampling.plan import Request, sampling_attr, tracking_attr
from hpcprof.profiler.sampling.protocol import DataMessage, Started
from hpcprof.profiler.sampling.rate.controller import Decision
from hpcprof.profiler.sampling.rate.levels import LARGEST_STACK
from hpcprof.profiler.shim.launch import ShimLog
from hpcprof.profiler.shim.library import can_load_into
from hpcprof.profiler.shim.queue import Queue, State
from hpcprof.profiler.system import procfs
from hpcprof.profiler.system.duty_cycle import DutyCycled
from hpcprof.profiler.system.messages import say
from hpcprof.profiler.system.topology import online_cpus
from hpcprof.unwind.elf.file import PT_INTERP, BadBinary, Elf, OpenFile
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.loader import is_loader

_REFUSED = PermissionError(errno.EPERM, os.strerror(errno.EPERM))
_COARSE_CLOCK = 6  # CLOCK_MONOTONIC_COARSE, whose resolution is one scheduler tick
# Since these releases, a timer that expires within a system call sends its signal after it.
# aarch64 does so too, but there the shim cannot resume the io_uring wait that this interrupts.
_DEFERS_SIGNALS = {"x86_64": (5, 9)}
_SAMPLE_START = struct.Struct("16xQi4xq")  # ip, pid, time
_LOST = struct.Struct("IHHQQ32x")
_STRAY_CODE_LIFE = 1_000_000_000  # nanoseconds before a mapping is looked up again


class ShimSampler:
    def __init__(self, requests: list[Request], log: ShimLog, shortage: str | None = None) -> None:
        """Raises InputError unless the user asked for just one timer event.

        `shortage` names the ulimit that rules out perf events, if they are otherwise allowed.
        """
        self._shortage = shortage
        asked = [each for each in requests if not each.optional]
        self._event = event = asked[0].event
        for other in (each.event for each in asked):
            if other != event or not other.semantics.is_time or other.parts[0].attr.exclude_user:
                culprit = next((it.event for it in asked if not it.event.semantics.is_time), other)
                raise InputError(f"{explain_refusal(_REFUSED, culprit)}, or leave out -e")
        if not log.exists:
            raise self._unable("ulimit -f is too low for the samples' log in memory", "raise it")
        self._log = log
        self._cpus = len(online_cpus())
        try:
            self._queue = Queue(self._cpus)
        except OSError as error:
            limit = "ulimit -f" if error.errno == errno.EFBIG else "ulimit -v"
            cause = f"no room for the samples' queue in memory ({error.strerror})"
            raise self._unable(cause, f"raise `{limit}`") from None
        self._kernel_hz = round(1 / time.clock_getres(_COARSE_CLOCK))
        self._queue.header.tick = 10**9 // self._kernel_hz
        self._requests = [self._capped_at_kernel_hz(each) for each in asked]
        self._queue.header.user_only = event.parts[0].attr.exclude_kernel or not _defers_signals()
        self._attrs = [tracking_attr(), *map(_sampling_attr, self._requests)]
        self._living: dict[int, set[int]] = defaultdict(set)  # threads, by pid
        self._stray_code: dict[int, list[Mmap]] = defaultdict(list)
        self._ended = DutyCycled(self._find_ended)
        self._lost = [0, 0]  # records, and samples
        self._seconds = 0.0
        self.levels = [each.level for each in self._requests if each.level]
        self._use(0)

    def check(self, environ: Mapping[str, str], program: str) -> None:
        path = shutil.which(program, path=environ.get("PATH")) or program
        if obstacle := _obstacle_to_preloading(path):
            raise self._unable(
                f"{program} {obstacle[0]}, so the shim cannot sample it", obstacle[1]
            )

    def environment(self, environ: Mapping[str, str], program: str) -> dict[str, str]:
        return self._log.environment(environ, program, self._queue.address)

    def follow(self, pid: int, paused: bool) -> None:
        self._pid = pid
        self._threads = ThreadWatch(pid, [], 0)
        self.pause(paused)

    def started(self, time: int, wall_clock: int) -> Started:
        cause, remedy = "perf_event_open is refused here", "`hpcprof-py list` says how to allow it"
        past_cause = "perf_event_open was refused"
        if self._shortage:
            cause = f"`{self._shortage}` is too low for the kernel's sampler"
            past_cause, remedy = cause.replace(" is ", " was "), "raise that limit"
        say(
            f"{cause}, so timers in the program sample it, at up to "
            f"{self._kernel_hz} Hz; the kernel's sampler would add higher rates, hardware events, "
            f"first touches and static programs ({remedy})"
        )
        kernel_time = (
            "is left out" if self._queue.header.user_only else "counts at the code that entered it"
        )
        method = (
            f"{past_cause}, so the shim sampled by a CPU-time timer in each thread, "
            f"at up to {self._kernel_hz} Hz. Time in the kernel {kernel_time}; static programs "
            "are not seen."
        )
        ids = {index: index for index in range(len(self._attrs))}
        opened = self._attrs, [None, *self._requests], ids
        return Started(self._pid, time, wall_clock, *opened, [], sampler="shim", notes=[method])

    def wait(self, seconds: float, wake: int, room: int) -> None:
        half_full = self._queue.slots / 2 / self._cpus * self._queue.header.period / 1e9
        poll = select.poll()
        poll.register(wake, select.POLLIN)
        poll.poll(min(seconds, half_full) * 1000)

    def drain(self, last: bool, with_samples: bool, is_saturated: bool) -> DrainResult:
        queue = self._queue
        watched = self._threads.drain(is_saturated)
        changes = self._thread_changes()
        ended = self._ended.attempt(last) or []
        samples = queue.take(State.SAMPLE) if with_samples else []
        strays = queue.take(State.STRAY_SAMPLE) if with_samples else []
        now = sample_clock.now_ns()
        changes += self._thread_changes()
        changes += (Exit(now, pid, tid) for pid in ended for tid in self._living.pop(pid, ()))
        changes += self._find_code(strays)
        sideband = queue.take(State.CHANGES) + self._losses()
        samples += strays
        message = DataMessage(now, watched=watched, existing=changes)
        return DrainResult(message, sideband, samples, self._tally(samples))

    def _tally(self, samples: list[bytes]) -> Tally:
        seconds = len(samples) * max(self._queue.header.period, self._queue.header.tick) / 1e9
        deep = sum(len(each) > LARGEST_STACK for each in samples)
        starts = map(_SAMPLE_START.unpack_from, samples[::8])
        return Tally(len(samples), seconds, deep, tuple((pid, ip) for ip, pid, _ in starts))

    def notice(self, records: list[Sideband]) -> None:
        self._threads.poller.follow(records)

    def program_seconds(self) -> float:
        self._seconds = sum(procfs.cpu_seconds(self._pid) or [self._seconds])
        return self._seconds

    def obey(self, decision: Decision) -> None:
        if decision.level:
            self._use(self.levels.index(decision.level))

    def pause(self, paused: bool) -> None:
        self._queue.header.paused = paused

    def close(self) -> None:
        """Stop sampling. A child that outlives us stops its timers at their next signal."""
        header = self._queue.header
        if header.period and header.untimed_threads:
            say(
                f"{counted(header.untimed_threads, 'thread')} went unsampled: "
                "a sandbox forbade the timer, or `ulimit -i` or `ulimit -v` is too low"
            )
        header.period = 0
        self._threads.close()

    def _unable(self, cause: str, remedy: str) -> InputError:
        return InputError(
            f"cannot sample without the kernel's help: {cause}; {remedy}. Or get that help: "
            + refusal_reason(_REFUSED, self._event)
        )

    def _capped_at_kernel_hz(self, request: Request) -> Request:
        if request.level is None or not request.frequency:
            return request
        return request._replace(frequency=min(request.frequency, self._kernel_hz))

    def _use(self, index: int) -> None:
        header, period = self._queue.header, self._attrs[1 + index].sample_period
        # CPU timers expire only at scheduler ticks, and a period of one tick would often miss one.
        every_tick = header.tick
        header.period = period if period > every_tick else every_tick // 4
        header.event_id = 1 + index

    def _thread_changes(self) -> list[Change]:
        parsed = parse_records(self._queue.take_thread_changes(), self._attrs[0])
        records = [each for each in parsed if isinstance(each, Fork | Comm | Exit)]
        changes: list[Change] = []
        for record in sorted(records, key=lambda each: each.time):
            changes += self._implied_by(record)
            changes.append(record)
            living = self._living[record.pid]
            (living.discard if isinstance(record, Exit) else living.add)(record.tid)
        return changes

    def _implied_by(self, record: Change) -> list[Change]:
        """The exits of other threads that an exec implies. It also reveals a vfork's child."""
        if not (isinstance(record, Comm) and record.is_exec):
            return []
        before, pid = record.time - 1, record.pid
        self._stray_code.pop(pid, None)
        if not (threads := self._living.pop(pid, None)):
            self._threads.poller.follow([Fork(before, pid, pid, pid, pid)])
        return [Exit(before, pid, tid) for tid in threads or () if tid != pid]

    def _find_ended(self) -> list[int]:
        self._queue.release_abandoned()
        ended = [
            pid for pid, any_ in self._living.items() if not (any_ and procfs.living_thread(pid))
        ]
        for pid in ended:
            self._stray_code.pop(pid, None)
        return ended

    def _find_code(self, samples: Iterable[bytes]) -> list[Mmap]:
        """The mappings in which these samples fell."""
        found, listings = [], {}
        for ip, pid, moment in sorted(map(_SAMPLE_START.unpack_from, samples), key=lambda s: s[2]):
            known = self._stray_code[pid]
            known[:] = (each for each in known if each.time > moment - _STRAY_CODE_LIFE)
            if _holding(known, ip):
                continue
            if pid not in listings:
                listings[pid] = procfs.mappings_of(pid)
            if mapping := _holding(listings[pid], ip):
                known.append(replace(mapping, time=moment - 1))
                found.append(known[-1])
        return found

    def _losses(self) -> list[bytes]:
        header, before = self._queue.header, self._lost
        self._lost = [header.lost_records, header.lost_samples]
        return [
            _LOST.pack(RecordType.LOST, 0, _LOST.size, event_id, now - earlier)
            for event_id, (earlier, now) in enumerate(zip(before, self._lost, strict=True))
            if now > earlier
        ]


def _holding(mappings: list[Mmap], ip: int) -> Mmap | None:
    return next((it for it in mappings if it.executable and 0 <= ip - it.start < it.length), None)


def _sampling_attr(request: Request) -> EventAttr:
    attr = sampling_attr(request, request.event.parts[0], 0)
    return attr.replace(sample_type=attr.sample_type | SampleType.PERIOD)


def _defers_signals() -> bool:
    """Whether kernel time can be sampled without making system calls fail with EINTR."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return ARCHITECTURE in _DEFERS_SIGNALS and release >= _DEFERS_SIGNALS[ARCHITECTURE]


def _obstacle_to_preloading(path: str) -> tuple[str, str] | None:
    """Why the shim cannot be preloaded into this program, and the remedy; else None."""
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return None  # its launch will say why it cannot run
    if not can_load_into(path):
        return "is a 32-bit, foreign or set-user-ID program", "build a plain one for this machine"
    with contextlib.suppress(OSError, BadBinary):
        elf = Elf(path, OpenFile(os.open(path, os.O_RDONLY)))
        if b"/ld-musl-" in (elf.section(".interp") or b""):
            return "is a musl program", "build it with glibc"
        if not is_loader(path) and all(each.kind != PT_INTERP for each in elf.segments):
            return (
                "is linked statically",
                "link it without -static (put `env` before a mere launcher)",
            )
    return None
