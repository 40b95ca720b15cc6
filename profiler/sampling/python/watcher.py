"""Looks at the stacks of Python processes a few hundred times a second, without stopping them.

A sample says which bytecode each evaluation loop was at. What it cannot say is whose bytecode that
is, and which Python frames lie between two loops. Those are gathered here while the program runs,
so the analysis needs nothing of the live interpreter.
"""

import contextlib
import itertools
import os
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from hpcprof.formats.perf.sideband import Comm, Fork, Mmap
from hpcprof.profiler.sampling.python.compiled import Compiled, JitRegistry, registry_in
from hpcprof.profiler.sampling.python.interpreter import (
    Interpreter,
    UnknownInterpreter,
    interpreter_in,
)
from hpcprof.profiler.sampling.python.reader import CodeObject, Frames, Reader
from hpcprof.profiler.system.duty_cycle import rest_after
from hpcprof.profiler.system.mapped_files import Held, Identity, identity
from hpcprof.unwind.elf.file import PF_X, BadBinary, Elf, OpenFile
from hpcprof.unwind.host import sample_clock

_SHORTEST_REST, _LONGEST_REST = 0.002, 0.25  # seconds
_REST_RATIO = 10  # rest to work, while there is a CPU to spare
_SATURATED_REST_RATIO = 100  # else, and divided among the processes: each loses a hundredth
# But a sample in a function that is never seen has no line, so look more often while new ones come.
_LEARNING_REST_RATIO, _LEARNING_SECONDS = 20, 0.5
# Waking up costs several looks. So while frames turn up in new places, more follow: the glances.
_GLANCES_IN_VAIN, _GLANCING_NANOSECONDS = 8, 2_000_000  # the drain waits meanwhile
_MOST_PLACES = 1 << 15
_REFUSED = (
    "Stacks have no Python frames, because the kernel does not let the recorder read the "
    "interpreter's memory; start the program under `record`, or see kernel.yama.ptrace_scope."
)


class Sighting(NamedTuple):
    time: int
    pid: int
    tid: int  # 0 where the interpreter does not keep it
    frames: Frames
    is_glance: bool = False  # kept only for having a frame in a new place, so no fair draw


class Seen(NamedTuple):
    """What is new since the last message."""

    interpreters: dict[str, Interpreter]  # by path
    codes: dict[int, tuple[int, CodeObject]]  # by number, each with its process
    sightings: list[Sighting]
    compiled: list[tuple[int, Compiled]]  # each with its process
    ended: list[int]  # processes
    notes: list[str]


class _Process:
    def __init__(self, pid: int, interpreter: Interpreter, bias: int) -> None:
        self.interpreter, self.bias = interpreter, bias
        # This stays with the address space, so it cannot show a later program of the same pid.
        self._memory = OpenFile(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        self.has_ended = False
        self.jit: JitRegistry | None = None
        self._places: set[int] = set()  # hashes of a frame's address and code

    def is_news(self, frames: Frames) -> bool:
        """Whether one of these frames has not been seen at its address before."""
        if (known := len(self._places)) < _MOST_PLACES:
            self._places.update(hash(frame[:2]) for frame in frames)
        return len(self._places) > known

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._memory.descriptor, size, address)
        except (OSError, OverflowError):
            return b""
        self.has_ended |= bool(size) and not data
        return data


class PythonWatcher:
    """Its thread starts with the first Python process."""

    def __init__(self) -> None:
        self._is_paused = self._is_saturated = False
        self._files: dict[Identity, tuple[Interpreter, int]] = {}  # with the code's place in each
        self._registries: dict[Identity, int] = {}  # each from the start of its file's code
        self._processes: dict[int, tuple[_Process, Reader]] = {}
        self._numbers = itertools.count()
        self._learns_until = self._last_added = 0.0
        self._has_seen_code = False
        self._seen = Seen({}, {}, [], [], [], [])
        self._lock = threading.Lock()
        self._is_needed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def follow(
        self, records: Iterable[object], files: Sequence[Held], is_paused: bool, is_saturated: bool
    ) -> Seen | None:
        """Take a drain's side-band records and newly mapped files, and give what has been seen."""
        with self._lock:
            self._is_paused, self._is_saturated = is_paused, is_saturated
            for held in files:
                self._examine(held)
            # An attach lists mappings by address, which puts a libpython after what it loaded.
            for record in sorted(records, key=self._is_early_jit) if self._files else ():
                self._notice(record)
            if not any(seen := self._seen):
                return None
            self._seen = Seen({}, {}, [], [], [], [])
        return seen

    def _is_early_jit(self, record: object) -> bool:
        return isinstance(record, Mmap) and not record.time and identity(record) in self._registries

    def _examine(self, held: Held) -> None:
        path = held.identity[0]
        try:
            elf = Elf(path, OpenFile(os.open(held.location, os.O_RDONLY)))
            interpreter = interpreter_in(elf)
        except (OSError, BadBinary):
            return
        except UnknownInterpreter as unknown:
            self._seen.notes.append(str(unknown))
            return
        shift = next((it.address - it.offset for it in elf.loads if it.flags & PF_X), 0)
        if interpreter:
            self._files[held.identity] = interpreter, shift
            self._seen.interpreters[path] = interpreter
        elif registry := registry_in(elf):
            self._registries[held.identity] = registry - shift

    def _notice(self, record: object) -> None:
        if isinstance(record, Mmap) and record.executable:
            file, base = identity(record), record.start - record.offset
            if file in self._files:
                interpreter, shift = self._files[file]
                self._add(record.pid, interpreter, base - shift)
            elif file in self._registries:
                self._follow_jit(record.pid, base + self._registries[file])
        elif isinstance(record, Fork) and record.pid != record.ppid:
            if parent := self._processes.get(record.ppid):
                self._add(record.pid, parent[0].interpreter, parent[0].bias)
                if parent[0].jit:
                    self._follow_jit(record.pid, parent[0].jit.address)
        elif isinstance(record, Comm) and record.is_exec:
            self._processes.pop(record.pid, None)

    def _add(self, pid: int, interpreter: Interpreter, bias: int) -> None:
        with contextlib.suppress(OSError):  # it has ended, or we have no descriptor left
            try:
                process = _Process(pid, interpreter, bias)
            except PermissionError:
                self._seen.notes.append(_REFUSED)
                return
            runtime = interpreter.runtime + bias
            reader = Reader(interpreter.layout, runtime, process.read, partial(self._announce, pid))
            self._processes[pid] = process, reader
            self._last_added = time.monotonic()
            self._is_needed.set()
            if not self._thread.ident:
                self._thread.start()

    def _follow_jit(self, pid: int, registry: int) -> None:
        if pid in self._processes:
            process, _ = self._processes[pid]
            process.jit = JitRegistry(registry, process.read)

    def _announce(self, pid: int, code: CodeObject) -> int:
        self._seen.codes[number := next(self._numbers)] = pid, code
        self._has_seen_code = True
        if code.is_function:
            self._learns_until = time.monotonic() + _LEARNING_SECONDS
        return number

    def _rest_ratio(self, processes: int) -> float:
        ratio = self._is_saturated * _SATURATED_REST_RATIO / max(processes, 1)
        is_learning = time.monotonic() < self._learns_until
        return max(min(ratio, _LEARNING_REST_RATIO) if is_learning else ratio, _REST_RATIO)

    def _watch(self) -> None:
        spent = time.thread_time()
        while self._is_needed.wait():
            with self._lock:
                if not self._is_paused:
                    self._look()
                count = len(self._processes)
                if not count:
                    self._is_needed.clear()
            ratio = self._rest_ratio(count)
            cost, spent = time.thread_time() - spent, time.thread_time()
            if not self._has_seen_code:  # a program may link libpython and never start it
                cost = max(cost, (time.monotonic() - self._last_added) / 4 / ratio)
            # A regular beat could keep step with the program's.
            time.sleep(
                max(rest_after(cost, ratio, _LONGEST_REST), _SHORTEST_REST)
                * random.uniform(0.5, 1.5)
            )

    def _look(self) -> None:
        deadline = sample_clock.now_ns() + _GLANCING_NANOSECONDS
        for pid, (process, reader) in list(self._processes.items()):
            self._seen.sightings.extend(_sightings(pid, process, reader, deadline))
            if process.jit:
                self._seen.compiled.extend((pid, each) for each in process.jit.news())
            if process.has_ended:
                del self._processes[pid]
                self._seen.ended.append(pid)


def _sightings(pid: int, process: _Process, reader: Reader, deadline: int) -> Iterator[Sighting]:
    """One look at each thread, and more while they show something new."""
    patience = 0
    for glance in itertools.count():
        now = sample_clock.now_ns()
        for tid, frames in reader.stacks():
            if is_news := process.is_news(frames):
                patience = _GLANCES_IN_VAIN
            if is_news or (frames and not glance):
                yield Sighting(now, pid, tid, frames, is_glance=bool(glance))
        if (patience := patience - 1) < 0 or now > deadline:
            break
