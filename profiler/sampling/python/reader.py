"""The threads, frames and code objects of an interpreter that runs on while it is read.

Anything that is read may be stale or torn, so every step is checked and every walk is bounded.
"""

import contextlib
import struct
from collections.abc import Callable
from typing import NamedTuple

from hpcprof.profiler.shim import python_layouts as offsets
from hpcprof.profiler.shim.python_layouts import ABSENT, Layout

_WORD, _INT = struct.Struct("<Q"), struct.Struct("<i")
_MOST_FRAMES, _MOST_THREADS, _LONGEST = 1000, 4096, 4 << 20
_PAGE = 4096
_OPERANDS = struct.Struct("<4Q")
_IS_FUNCTION = 1  # CO_OPTIMIZED
_ASCII, _COMPACT = 0x40, 0x20
_TRUSTED_WALKS = 32  # after which a function's code object is checked for having been replaced
_IDLE_WALKS, _IDLE_STRIDE = 4, 8
_ATTEMPTS = 3


class Unreadable(Exception):
    """The memory is gone, or does not hold what it should."""


class CodeObject(NamedTuple):
    minor: int  # the interpreter's version
    name: str
    file: str
    first_line: int
    line_table: bytes
    start: int  # of its bytecode, in the process
    size: int
    flags: int

    @property
    def is_function(self) -> bool:
        """As against the body of a module or a class, which runs once and is then freed."""
        return bool(self.flags & _IS_FUNCTION)


class Activation(NamedTuple):
    """One frame, as it was seen."""

    address: int
    code: int  # the number that the reader gave its code object
    offset: int  # bytes into the bytecode
    is_entry: bool  # native code called it, so it has an evaluation loop of its own
    operands: tuple[int, ...]  # its first local variables: addresses of objects


Frames = tuple[Activation, ...]  # outermost first


def decode_text(data: bytes, width: int) -> str:
    """A string as CPython stores it. What UTF-8 cannot hold, as in a file's name, is replaced."""
    text = data.decode({1: "latin-1", 2: "utf-16-le"}.get(width, "utf-32-le"), "replace")
    return text.encode(errors="replace").decode()


class Objects:
    """Reads a process's objects. `read(address, size)` gives as much as it can."""

    def __init__(self, layout: Layout, read: Callable[[int, int], bytes]) -> None:
        self._layout = layout
        self._read = read
        self.code_type = 0  # the address of PyCode_Type, once it has been seen

    def exactly(self, address: int, size: int) -> bytes:
        if not 0 <= size <= _LONGEST or len(data := self._read(address, size)) != size:
            raise Unreadable
        return data

    def word(self, address: int) -> int:
        return _word(self.exactly(address, 8), 0)

    def identity(self, address: int) -> bytes:
        """What tells a code object from an earlier one at the same address."""
        header, layout = self._code_header(address), self._layout
        line = header[layout.code_first_line : layout.code_first_line + 4]
        return (
            header[offsets.OBJECT_TYPE : 24]
            + line
            + header[layout.code_file : layout.code_lines + 8]
        )

    def code(self, address: int) -> CodeObject:
        header, layout = self._code_header(address), self._layout
        if (kind := _word(header, offsets.OBJECT_TYPE)) != self.code_type:
            if self.exactly(self.word(kind + offsets.TYPE_NAME), 5) != b"code\0":
                raise Unreadable
            self.code_type = kind
        if layout.minor == 10:
            bytecode = _word(header, layout.code_bytecode)
            start, size = bytecode + offsets.BYTES_DATA, self.word(bytecode + offsets.OBJECT_SIZE)
        else:
            start, size = address + layout.code_bytecode, 2 * _word(header, offsets.OBJECT_SIZE)
        lines = _word(header, layout.code_lines)
        if not _word(header, 0) or size > _LONGEST:  # a freed object has no references
            raise Unreadable
        return CodeObject(
            layout.minor,
            self._text(_word(header, layout.code_name)),
            self._text(_word(header, layout.code_file)),
            _INT.unpack_from(header, layout.code_first_line)[0],
            self.exactly(lines + offsets.BYTES_DATA, self.word(lines + offsets.OBJECT_SIZE)),
            start,
            size,
            _INT.unpack_from(header, layout.code_flags)[0],
        )

    def _code_header(self, address: int) -> bytes:
        return self.exactly(address, self._layout.code_lines + 8)

    def _text(self, address: int) -> str:
        header = self.exactly(address, offsets.STRING_STATE + 1)
        state, length = header[-1], _word(header, offsets.OBJECT_SIZE)
        if not state & _COMPACT or length > _PAGE or (width := state >> 2 & 7) not in (1, 2, 4):
            raise Unreadable
        data = self._layout.ascii_data if state & _ASCII else self._layout.string_data
        return decode_text(self.exactly(address + data, length * width), width)


class _Known(NamedTuple):
    number: int
    code: CodeObject
    identity: bytes
    until: int  # the walk up to which it is taken on trust


class Reader:
    """Walks the stacks of one process. `announce` takes each new code object, and numbers it."""

    def __init__(
        self,
        layout: Layout,
        runtime: int,
        read: Callable[[int, int], bytes],
        announce: Callable[[CodeObject], int],
    ) -> None:
        self._layout = layout
        self._runtime = runtime
        self._read = read
        self._announce = announce
        self._objects = Objects(layout, read)
        self._codes: dict[int, _Known] = {}  # by address
        self._walks = 0
        self._repeats: dict[int, tuple[int, Frames]] = {}  # by thread state

    def stacks(self) -> list[tuple[int, Frames]]:
        """Each thread's id, or 0 where it is unknown, and its frames."""
        self._walks += 1
        found, repeats = [], {}
        for thread, state in self._threads():
            count, last = repeats[thread] = self._repeats.get(thread, (0, ()))
            # Idle threads would take the time that the busy ones need.
            if count >= _IDLE_WALKS and self._walks % _IDLE_STRIDE and self._is_at(state, last):
                continue
            if (frames := self._whole_stack(thread, state)) is not None:
                repeats[thread] = (count + 1 if frames == last else 0, frames)
                at = self._layout.thread_id
                found.append((0 if at == ABSENT else _word(state, at), frames))
        self._repeats = repeats
        return found

    def _whole_stack(self, thread: int, state: bytes) -> Frames | None:
        """A thread that makes brief calls tears every third read, so it is read again at once."""
        for attempt in range(_ATTEMPTS):
            with contextlib.suppress(Unreadable):
                state = self._objects.exactly(thread, len(state)) if attempt else state
                return self._frames(self._top(state))
        return None

    def _is_at(self, state: bytes, frames: Frames) -> bool:
        with contextlib.suppress(Unreadable):
            return self._frames(self._top(state), 1)[-1:] == frames[-1:]
        return False

    def _threads(self) -> list[tuple[int, bytes]]:
        objects, found = self._objects, list[tuple[int, bytes]]()
        size = max(self._layout.thread_id, self._layout.thread_frame) + 8
        with contextlib.suppress(Unreadable):
            layout = self._completed_layout()
            interpreter = objects.word(self._runtime + layout.runtime_interpreters)
            for _ in range(_MOST_THREADS):
                if not interpreter:
                    break
                thread = objects.word(interpreter + layout.interpreter_threads)
                while thread and len(found) < _MOST_THREADS:
                    found.append((thread, state := objects.exactly(thread, size)))
                    thread = _word(state, offsets.THREAD_NEXT)
                interpreter = objects.word(interpreter + layout.interpreter_next)
        return found

    def _completed_layout(self) -> Layout:
        if self._layout.runtime_interpreters == ABSENT:
            own = self._objects.exactly(self._runtime, offsets.DEBUG_THREADS + 8)
            if not own.startswith(offsets.DEBUG_COOKIE):
                raise Unreadable
            self._layout = self._layout._replace(
                runtime_interpreters=_word(own, offsets.DEBUG_INTERPRETERS),
                interpreter_next=_word(own, offsets.DEBUG_INTERPRETER_NEXT),
                interpreter_threads=_word(own, offsets.DEBUG_THREADS),
            )
        return self._layout

    def _top(self, state: bytes) -> int:
        top, within = _word(state, self._layout.thread_frame), self._layout.cframe_frame
        return top if within == ABSENT else self._objects.word(top + within)

    def _frames(self, address: int, most: int = _MOST_FRAMES) -> Frames:
        layout, found = self._layout, list[Activation]()
        size, low, block = layout.frame_locals + _OPERANDS.size, 0, b""
        for _ in range(_MOST_FRAMES):
            if not address:
                break
            if not low <= address <= low + len(block) - size:
                # Callers mostly lie just below, and one read sees them all at nearly one moment.
                low = address - address % _PAGE if layout.minor > 10 else address
                block = self._read(low, address + size - low).ljust(address + size - low, b"\0")
            at, here = address - low, address
            address = _word(block, at + layout.frame_previous)
            owner = 0 if layout.frame_owner == ABSENT else block[at + layout.frame_owner]
            if owner >= offsets.FIRST_MARKER_OWNER:
                found[-1:] = [each._replace(is_entry=True) for each in found[-1:]]
                continue
            if len(found) == most:
                break
            is_called = bool(found) and not found[-1].is_entry
            top = layout.frame_stack_top
            if is_called and top != ABSENT and _INT.unpack_from(block, at + top)[0] < 0:
                found.clear()  # it is running, so those had returned by the time of the read
            found.append(self._activation(here, block, at))
        return tuple(reversed(found))

    def _activation(self, address: int, block: bytes, at: int) -> Activation:
        layout = self._layout
        # From 3.14, a reference has flags in its low bits.
        known = self._code(_word(block, at + layout.frame_code) & ~3)
        if layout.minor == 10:
            offset, is_entry = 2 * _INT.unpack_from(block, at + layout.frame_instruction)[0], True
        else:
            offset = _word(block, at + layout.frame_instruction) - known.code.start
            is_entry = layout.frame_is_entry != ABSENT and bool(block[at + layout.frame_is_entry])
        if not -2 <= offset < known.code.size:  # -2 until it has started
            raise Unreadable
        operands = _OPERANDS.unpack_from(block, at + layout.frame_locals)
        return Activation(address, known.number, max(offset, 0), is_entry, operands)

    def _code(self, address: int) -> _Known:
        known = self._codes.get(address)
        if known and self._walks <= known.until:
            return known
        identity = self._objects.identity(address)
        if not known or known.identity != identity:
            code = self._objects.code(address)
            known = _Known(self._announce(code), code, identity, 0)
        until = self._walks + _TRUSTED_WALKS * known.code.is_function
        known = self._codes[address] = known._replace(until=until)
        return known


def _word(data: bytes, at: int) -> int:
    value: int = _WORD.unpack_from(data, at)[0]
    return value
