"""The mappings of one process between two execs."""

import bisect
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hpcprof.unwind.binary import Binary
from hpcprof.unwind.code_map import CodeMap
from hpcprof.unwind.snapshots import Indices, Words

ANONYMOUS = "//anon"
_IN_MEMORY = (ANONYMOUS, "/memfd:", "[anon", "[heap]", "/dev/zero")
_START, _END = attrgetter("start"), attrgetter("end")


class Mapping(NamedTuple):
    start: int
    end: int
    path: str
    since: int
    executable: bool
    bias: int  # run-time minus linked address; without a binary, minus the file offset
    binary: Binary | None = None
    build_id: str = ""

    @property
    def is_generated(self) -> bool:
        """Whether this code mapping has no file on disk, as with a JIT."""
        return self.binary is None and self.path.startswith(_IN_MEMORY)

    def reloads(self, old: "Mapping") -> bool:
        """Whether this is the loader reserving the same place for the library that `old` is from.

        Its code will be back at once, so a cycle of dlopen and dlclose need not split a batch.
        """
        is_same = (self.path, self.bias, self.build_id) == (old.path, old.bias, old.build_id)
        return is_same and bool(self.build_id) and old.executable and not self.executable


class Code:
    """A process's executable mappings at one moment. It outlives the process."""

    def __init__(self, pid: int, mappings: list[Mapping]) -> None:
        self.pid = pid
        self.mappings = mappings  # in the order of `map`

    @cached_property
    def map(self) -> CodeMap:
        return CodeMap((each.start, each.end, each.bias, each.binary) for each in self.mappings)


class AddressSpace:
    def __init__(self, pid: int, program: str, parent: "AddressSpace | None" = None) -> None:
        self.pid = pid
        self.program = program
        self._mappings: list[Mapping] = parent._mappings.copy() if parent else []  # by address
        self._code: Code | None = None
        self._compiled: dict[int, Mapping] = {}  # by start: parts of generated code that we know
        self._overwritten: list[tuple[int, Mapping]] = []  # with the time it happened, in order
        # Generated code that ran earlier in this batch: runtimes keep changing its protection.
        self._recent_generated: dict[tuple[int, int], Mapping] = {}

    @property
    def code(self) -> Code:
        if self._code is None:
            code = [each for each in self._mappings if each.executable]
            for old in self._recent_generated.values():
                at = bisect.bisect_left(code, old.end, key=_START)
                if not at or code[at - 1].end <= old.start:
                    code.insert(at, old)
            self._code = Code(self.pid, _overlaid(code, self._compiled))
        return self._code

    def add_compiled(self, new: Mapping) -> None:
        """Give a binary to a part of the generated code."""
        self._compiled[new.start], self._code = new, None

    def replaces_code(self, new: Mapping) -> bool:
        """Whether earlier samples would be misread once `new` is in place."""
        return any(
            old.executable and (old.path, old.bias, old.binary) != (new.path, new.bias, new.binary)
            for old in self._mappings[self._overlapping(new)]
            if (old.path != ANONYMOUS or new.path != ANONYMOUS) and not new.reloads(old)
        )

    def add(self, new: Mapping) -> None:
        for old in self._place(new, new.since):
            if old.executable and new.reloads(old):
                self._place(old, new.since)

    def _place(self, new: Mapping, time: int) -> list[Mapping]:
        """Returns the mappings that it overlaps."""
        overlapping, pieces = self._mappings[place := self._overlapping(new)], [new]
        for old in overlapping:
            self._overwritten.append((time, old))
            if old.executable:
                self._code = None
                if old.path == ANONYMOUS:
                    self._recent_generated.setdefault((old.start, old.end), old)
            if old.start < new.start:
                pieces.insert(0, old._replace(end=new.start))
            if new.end < old.end:
                pieces.append(old._replace(start=new.end))
        self._mappings[place] = pieces
        if new.executable:
            self._code = None
        return overlapping

    def mappings_at(self, times: Indices, addresses: Words) -> list[Mapping | None]:
        """What was mapped at each address at its time, which lies in the present batch."""
        return list(map(self._mapping_at, times.tolist(), addresses.astype(np.uint64).tolist()))

    def forget_overwritten(self) -> None:
        if self._recent_generated:
            self._code = None
        self._recent_generated.clear()
        self._overwritten.clear()

    def _mapping_at(self, time: int, address: int) -> Mapping | None:
        after = bisect.bisect_right(self._mappings, address, key=_START)
        if not after or address >= (present := self._mappings[after - 1]).end:
            return None
        if present.since <= time:
            return present
        later = bisect.bisect_right(self._overwritten, time, key=lambda entry: entry[0])
        for index in range(later, len(self._overwritten)):
            old = self._overwritten[index][1]
            if old.start <= address < old.end:
                return old if old.since <= time else None
        # The kernel reports a stack's growth only after the fault that caused it.
        return present if present.path == "[stack]" else None

    def _overlapping(self, new: Mapping) -> slice:
        first = bisect.bisect_right(self._mappings, new.start, key=_END)
        return slice(first, bisect.bisect_left(self._mappings, new.end, first, key=_START))


def _overlaid(code: list[Mapping], compiled: dict[int, Mapping]) -> list[Mapping]:
    """Cut these parts out of the generated code that holds them."""
    pieces, parts = [], [compiled[start] for start in sorted(compiled)]
    for whole in code:
        for part in parts if whole.is_generated else ():
            if whole.start <= part.start and part.end <= whole.end:
                pieces += [whole._replace(end=part.start), part]
                whole = whole._replace(start=part.end)
        pieces.append(whole)
    return [piece for piece in pieces if piece.start < piece.end] if parts else code
