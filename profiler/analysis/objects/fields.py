"""Which member of a structure each sample touched."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.type_digest import layout_digest
from hpcprof.profiler.analysis.objects.records import DataObject
from hpcprof.profiler.code.roles import is_system_library
from hpcprof.unwind.access.nests.innermost import innermost_loop
from hpcprof.unwind.access.sites import AccessSite
from hpcprof.unwind.dwarf.layouts import layout
from hpcprof.unwind.dwarf.types import VOID, Kind, Type
from hpcprof.unwind.instructions.function import locate
from hpcprof.unwind.snapshots import Indices
from hpcprof.unwind.variables.pointers import Pointer

_LARGEST_NODE = 1024  # bytes; without a type, a block this small counts as one structure
_LONGEST_STRIDE = 4095  # samples gather a page apart in any sweep, where it faults or misses
_FEWEST_FOR_STRIDE = 8  # distinct offsets at one instruction


class Use(NamedTuple):
    """The samples of one batch at which one instruction accessed one object."""

    site: int
    rows: Indices
    offsets: Indices  # in the block, or NONE
    sizes: Indices  # of the blocks
    pointer: Pointer | None
    width: int


class _Layout(NamedTuple):
    type: int  # its row
    starts: Indices
    rows: Indices  # NONE for padding

    def at(self, offsets: Indices | int) -> Indices:
        return self.rows[np.searchsorted(self.starts, offsets, "right") - 1]


@dataclass
class _Stride:
    first: int
    length: int = 0
    seen: int = 0


def ignores_members(site: AccessSite, pointer: Pointer | None) -> bool:
    """Whether the access is a step of a memset, a memcpy or the like, and so gets no field.

    Inlined, these are repeated string instructions, whose pointer moves on while they run.
    """
    return site.text.startswith("rep") or (not pointer and is_system_library(site.binary.path))


class FieldFinder:
    def __init__(self, builder: ProfileBuilder) -> None:
        self._builder = builder
        self._layouts: dict[Type, _Layout | None] = {}
        # Where in its blocks an object's elements were seen to begin: new[] puts a count first.
        self._phases: dict[DataObject, set[int]] = defaultdict(set)
        self._strides: dict[DataObject, dict[int, _Stride]] = {}

    def by_type(self, owner: DataObject, use: Use) -> Indices | int:
        """Each sample's field, from the instruction's offset in the type or else the address."""
        pointed = use.pointer.type.element if use.pointer else VOID
        within = use.pointer.offset_in_element if use.pointer else None
        from_pointer: Indices | int = NONE
        if within is not None and (inner := self._layout(pointed)):
            from_pointer = inner.at(within)
        own, size = self._layout(owner.type), owner.type.size
        if own is None or not self._is_part_of(pointed, owner.type):
            return from_pointer
        if owner.is_typed_by_use and not self._same(pointed, owner.type):
            return from_pointer  # an arena holds other things besides those most used
        usable, phases = use.offsets != NONE, self._phases[owner]
        if within is not None and self._same(pointed, owner.type):
            if len(phases) < 2:
                phases.update(((use.offsets[usable] - within) % size).tolist())
            return from_pointer
        if not phases:
            usable &= (use.sizes % size == 0) | (use.offsets < size) & _is_flexible(owner.type)
        offsets = (use.offsets - min(phases, default=0)) % size
        return np.where(usable & (len(phases) < 2), own.at(offsets), from_pointer)

    def by_offset(
        self, owner: DataObject, uses: list[Use], sites: Sequence[AccessSite]
    ) -> list[Indices]:
        """Fields named by offset, for no known type. An element is a small block or one stride."""
        size = owner.size if 0 < owner.size <= _LARGEST_NODE else self._stride(owner, uses, sites)
        found = [np.full(len(use.rows), NONE) for use in uses]
        if not max(use.width for use in uses) < size <= _LONGEST_STRIDE:
            return found
        for use, rows in zip(uses, found, strict=True):
            offsets = np.where(use.offsets == NONE, NONE, use.offsets % size)
            groups = [pair for pair in rows_by_value(offsets) if pair[0] != NONE]
            for offset, members in groups if len(groups) == 1 else ():
                kind = self._builder.intern("types", size=size)
                rows[members] = self._builder.intern(
                    "fields", type=kind, offset=offset, name=f"+{offset:#x}", size=use.width
                )
        return found

    def _stride(self, owner: DataObject, uses: list[Use], sites: Sequence[AccessSite]) -> int:
        strides = self._strides.setdefault(owner, {})
        for use in uses:
            if len(offsets := use.offsets[use.offsets != NONE]):
                offsets = offsets[group_rows(offsets)[0]]
                stride = strides.setdefault(use.site, _Stride(int(offsets[0])))
                stride.length = gcd(stride.length, int(np.gcd.reduce(offsets - stride.first)))
                stride.seen += int((offsets != stride.first).sum())
        known = {site: it.length for site, it in strides.items() if it.seen >= _FEWEST_FOR_STRIDE}
        # Each instruction of an unrolled loop visits only every nth element.
        in_loops = (_loop_stride(sites[site]) for site in known if site != NONE)
        return gcd(*known.values(), *in_loops)

    def _layout(self, record: Type) -> _Layout | None:
        if record not in self._layouts:
            self._layouts[record] = self._add_layout(record)
        return self._layouts[record]

    def _add_layout(self, record: Type) -> _Layout | None:
        if not record.members or not record.size or record.is_library:
            return None
        fields = layout(record)
        names = [field.path and f"{record.name}.{field.path}" for field in fields]
        named = list(zip(names, fields, strict=True))
        digest = layout_digest((field.offset, name, field.size) for name, field in named)
        kind = self._builder.intern("types", name=record.name, size=record.size, digest=digest)
        rows = []
        for name, field in named:
            row = self._builder.intern(
                "fields",
                type=kind,
                offset=field.offset,
                name=name,
                size=field.size,
                declared=field.type,
            )
            rows.append(row if name else NONE)
        return _Layout(kind, np.array([field.offset for field in fields]), np.array(rows))

    def _same(self, first: Type, second: Type) -> bool:
        """Whether two types agree in name, size and layout. Each unit has its own copy of one."""
        if (first.name, first.size) != (second.name, second.size):
            return False
        one, other = self._layout(first), self._layout(second)
        return (one and one.type) == (other and other.type)

    def _is_part_of(self, part: Type, whole: Type, depth: int = 8) -> bool:
        if part.is_untyped or self._same(part, whole):
            return True
        members = {member.type.element for member in whole.members} if depth else set()
        return any(self._is_part_of(part, member, depth - 1) for member in members)


@lru_cache(maxsize=4096)
def _loop_stride(site: AccessSite) -> int:
    """The access's stride by its loop's instructions, unrolling undone; 0 if they do not tell."""
    place = locate(site.binary, site.address)
    if not place or not (loop := innermost_loop(site.binary, *place)):
        return 0
    return next((each.stride or 0 for each in loop.accesses if each.site == site), 0)


def _is_flexible(record: Type) -> bool:
    """Whether the structure ends in a flexible array member, so that its block is longer."""
    last = record.members[-1]
    return last.type.kind is Kind.ARRAY and not last.size
