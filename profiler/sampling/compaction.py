"""Taking samples out of a ring without the unused part of their stack copies.

The kernel gives every record room for the largest copy, and fills it until it meets an unreadable
page. A stack is mostly a twentieth of that. What lies above it is other memory of the program's,
or its environment, which we neither need nor want to keep.
"""

import contextlib
import ctypes
import struct
from collections.abc import Iterable
from typing import NamedTuple

from hpcprof.formats.perf.attr import EventAttr, SampleType
from hpcprof.formats.perf.sideband import Comm, Exit, Fork, RecordType
from hpcprof.profiler.events.syscall import ARCHITECTURE, system_call
from hpcprof.profiler.sampling.deferral.deep_stacks import SavedStack, StackSaver
from hpcprof.profiler.system import procfs
from hpcprof.profiler.system.process_tree import has_own_proc
from hpcprof.unwind.arch import architecture

_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100, "ppc64le": 299}
_START_OF_STACK = 25  # in /proc/PID/stat, counted from the field after the name
_ABOVE_MAIN_STACK = 256  # bytes; without randomisation an exec moves it by a few
_ENDED = 1  # in place of the top of a stack, which is 0 where it is unknown
_MOST_THREADS = 50_000
_HEAD = struct.Struct("=IHHQQii")  # type, misc, size, id, ip, pid, tid
_SIZE, _WORD = struct.Struct("=H"), struct.Struct("=Q")
_SAMPLE = RecordType.SAMPLE.value
_WORDS_BEFORE_REGISTERS = (
    *(SampleType.IDENTIFIER, SampleType.IP, SampleType.TID, SampleType.TIME, SampleType.ADDR),
    *(SampleType.CPU, SampleType.PERIOD),
)


class Tally(NamedTuple):
    """What the rate controller and the snapshots need to know of some samples."""

    timer_samples: int = 0
    timer_seconds: float = 0  # the CPU time that they stand for
    deep_samples: int = 0  # of the timer's, whose stack goes on beyond the copy
    ips: tuple[tuple[int, int], ...] = ()  # a few of the sampled processes and instructions
    threads: frozenset[int] = frozenset()  # those that the timer sampled
    cpus: frozenset[int] = frozenset()  # those with any samples, where that is known
    # The thread of each timer sample whose copy ends early, yet not at the top of its stack.
    astray: tuple[int, ...] = ()
    saved_samples: int = 0  # of the deep ones, whose outer frames are being saved
    stacks: tuple[SavedStack, ...] = ()

    def incomplete_samples(self, records: Iterable[object]) -> int:
        """The deep ones and those on another stack, such as a signal's, given the side-band.

        An exec moves the stack too, but leaves nothing to be completed from the live process.
        """
        moved = {each.tid for each in records if isinstance(each, Comm) and each.is_exec}
        return self.deep_samples + sum(tid not in moved for tid in self.astray)


class _Layout(NamedTuple):
    size: int  # of a record with registers and the whole room
    sp: int  # offsets in the record
    stack: int
    room: int
    timer_period: int  # 0 for other events


def _stack_top(pid: int, tid: int) -> int:
    """An address above all frames on the thread's own stack, and close to them."""
    if pid == tid:
        fields = procfs.task_file(pid, tid, "stat").rpartition(") ")[2].split()
        start = int(fields[_START_OF_STACK]) if fields and has_own_proc() else 0
        return start + _ABOVE_MAIN_STACK if start else _ENDED
    # The list's head is in the thread's descriptor, which libc puts on top of its stack.
    head, size = ctypes.c_size_t(), ctypes.c_size_t()
    with contextlib.suppress(OSError):
        try:
            places = ctypes.addressof(head), ctypes.addressof(size)
            system_call(_GET_ROBUST_LIST[ARCHITECTURE], tid, *places)
        except ProcessLookupError:
            return _ENDED
    return head.value & ~7


class Compactor:
    def __init__(self) -> None:
        self.saver = StackSaver()
        self._layouts: dict[int, _Layout] = {}  # by the kernel's event id
        self._tops: dict[int, int] = {}  # by thread
        self._samples = self._nanoseconds = self._deep = self._saved = 0
        self._ips: set[tuple[int, int]] = set()
        self._threads: set[int] = set()
        self._astray: list[int] = []

    def learn(self, identifier: int, attr: EventAttr, is_timer: bool) -> None:
        """Take an event whose samples have stack copies. Other records pass unchanged."""
        fields = sum(_WORDS_BEFORE_REGISTERS) | SampleType.REGS_USER | SampleType.STACK_USER
        if not attr.sample_stack_user or attr.sample_type & ~int(fields):
            return
        before = 8 * (2 + sum(bool(attr.sample_type & each) for each in _WORDS_BEFORE_REGISTERS))
        below_sp = attr.sample_regs_user & (1 << architecture(ARCHITECTURE).sp) - 1
        stack, room = before + 8 * attr.sample_regs_user.bit_count() + 8, attr.sample_stack_user
        period = attr.sample_period if is_timer else 0
        sp = before + 8 * below_sp.bit_count()
        self._layouts[identifier] = _Layout(stack + room + 8, sp, stack, room, period)

    def follow(self, records: Iterable[object]) -> None:
        for each in records:
            if isinstance(each, Fork | Exit | Comm):
                self._tops.pop(each.tid, None)
        if len(self._tops) > _MOST_THREADS:  # their exits were lost
            self._tops.clear()

    def take_tally(self) -> Tally:
        seen = tuple(self._ips), frozenset(self._threads)
        seconds, astray = self._nanoseconds / 1e9, tuple(self._astray)
        tally = Tally(self._samples, seconds, self._deep, *seen, astray=astray)
        tally = tally._replace(saved_samples=self._saved, stacks=tuple(self.saver.take()))
        self._samples = self._nanoseconds = self._deep = self._saved = 0
        self._ips.clear()
        self._threads.clear()
        self._astray.clear()
        return tally

    def append(self, into: bytearray, records: memoryview) -> int:
        """Append the whole records that `records` begins with. Returns the bytes consumed."""
        layouts, tops, head, word = self._layouts, self._tops, _HEAD.unpack_from, _WORD.unpack_from
        at, end, sampled, asked = 0, len(records), None, set[int]()
        while at + _HEAD.size <= end:
            kind, _, size, identifier, ip, pid, tid = head(records, at)
            if at + size > end:
                break
            layout = layouts.get(identifier)
            if kind != _SAMPLE or not layout or size != layout.size:
                into += records[at : at + size]
                at += size
                continue
            _, sp_at, stack, room, period = layout
            (copied,), (sp,) = word(records, at + stack + room), word(records, at + sp_at)
            top = tops.get(tid)
            # We may not yet have heard of an exec, which gives the main thread a new stack.
            if top is None or (tid == pid and not 0 < top - sp <= room and tid not in asked):
                top = tops[tid] = _stack_top(pid, tid)
                asked.add(tid)
            if 0 < top - sp <= copied:
                copied = top - sp
            elif period and copied and top != _ENDED:
                # The outer half of the copy is matched with the saved stack. A copy may be short,
                # since the kernel stops at a page of a large frame that was never touched.
                is_saved = self.saver.want(tid, sp + copied // 2, top)
                if is_saved or copied == room:
                    self._deep += 1
                    self._saved += is_saved
                elif top:
                    self._astray.append(tid)
            if period:
                self._samples += 1
                self._nanoseconds += period
                self._threads.add(tid)
                sampled = pid, ip
            start, copied = len(into), copied & ~7
            into += records[at : at + stack + copied]
            if copied:  # else the kernel's format has no second count
                into += _WORD.pack(copied)
            _WORD.pack_into(into, start + stack - 8, copied)
            _SIZE.pack_into(into, start + 6, len(into) - start)
            at += size
        if sampled:
            self._ips.add(sampled)
        return at
