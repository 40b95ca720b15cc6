"""What a data object is called. No two objects of a profile share a label."""

import os
from collections import Counter, defaultdict
from functools import cached_property

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, remap
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import ROOT, Role
from hpcprof.profiler.query.code import Code

_MOST_CALLERS = 3  # in one label; objects that need more are numbered
_WORKER = "a worker thread"
_FURTHEST = 200  # frames of an allocation context that are searched for a difference


class ObjectLabels:
    """Labels by object. Objects of one name get just enough callers to tell them apart."""

    def __init__(self, profile: Profile, code: Code) -> None:
        self._profile = profile.cut_from or profile  # so that every span has the same labels
        self._code = code
        self._objects = profile.objects
        self._labels: dict[int, str] = {}
        self._taken: set[str] = set()

    def __getitem__(self, row: int) -> str | None:
        if row == NONE:
            return None
        if row not in self._labels:
            self._label_namesakes(self._namesakes[self._stem(row)])
        return self._labels[row]

    def site(self, row: int) -> str | None:
        return None if row == NONE else self._code.place(int(self._objects.site[row]))

    def beside_site(self, row: int) -> str | None:
        """A name to show next to the allocation site: the variable's, unless that is ambiguous."""
        name = self._objects.name[row]
        has_twin = self._measured_at[name, self.site(row)] > self._measured[row]
        return str(name) if name and not has_twin else self[row]

    def tells_site(self, row: int) -> bool:
        """Whether the label already says where the object was allocated."""
        return self[row] != self._objects.name[row] and self._origin(row) == self.site(row)

    def describe(self, row: int) -> dict[str, str | None]:
        """The keys that identify an object in a row of any view."""
        kind = None if row == NONE else self._objects.kind[row]
        return {"object": self[row], "object_kind": kind, "object_site": self.site(row)}

    def _stem(self, row: int) -> str:
        if name := self._objects.name[row]:
            return str(name)
        kind, origin = self._objects.kind[row], self._origin(row)
        if not origin:
            return f"[{kind}]"
        return f"{kind} {'at' if self._code.site(int(self._objects.site[row])) else 'in'} {origin}"

    @cached_property
    def _namesakes(self) -> dict[str, list[int]]:
        objects = self._objects
        unnamed: dict[tuple[str, int, int], list[int]] = defaultdict(list)
        groups: dict[str, list[int]] = defaultdict(list)
        columns = (objects[column].tolist() for column in ("kind", "site", "module"))
        for row, key in enumerate(zip(*columns, strict=True)):
            (groups[name] if (name := objects.name[row]) else unnamed[key]).append(row)
        for rows in unnamed.values():
            groups[self._stem(rows[0])] += rows
        return groups

    @cached_property
    def _measured(self) -> Array:
        """By object: whether a requested event sampled it, and not only automatic page faults."""
        sums = self._profile.sums
        measured = np.zeros(len(self._objects) + 1, bool)
        measured[sums.object[~self._profile.events.automatic[sums.event]]] = True
        return measured

    @cached_property
    def _measured_at(self) -> Counter[tuple[str, str | None]]:
        rows = np.flatnonzero(self._measured[:-1]).tolist()
        return Counter((self._objects.name[row], self.site(row)) for row in rows)

    @cached_property
    def _by_context(self) -> tuple[Array, Array, Array]:
        """Each context's parent, instruction address and source line."""
        contexts = self._profile.contexts
        addresses = np.append(self._profile.frames.address, np.uint64(0))[contexts.frame]
        places = remap(contexts.frame, self._code.place_of_frame)
        return np.maximum(contexts.parent, ROOT), addresses, places

    def _label_namesakes(self, namesakes: list[int]) -> None:
        # An object that no report lists must not lengthen the label of one that is listed.
        rows = np.array(namesakes)
        for chosen in (rows[self._measured[rows]], rows):
            if len(chosen):
                self._assign(self._qualified(chosen))

    def _assign(self, wanted: list[tuple[int, str]]) -> None:
        alike: dict[str, list[int]] = defaultdict(list)
        for row, label in wanted:
            if row not in self._labels:
                alike[label].append(row)
        for label, rows in alike.items():
            number = 0
            for row in rows:
                unique = label
                while unique in self._taken or (unique == label and len(rows) > 1):
                    number += 1
                    unique = f"{label} #{number}"
                    if unique in self._namesakes:
                        self._taken.add(unique)
                self._labels[row] = unique
                self._taken.add(unique)

    def _qualified(self, rows: Array) -> list[tuple[int, str]]:
        stem = self._stem(int(rows[0]))
        if len(rows) == 1:
            return [(int(rows[0]), stem)]
        callers, order = self._differing_callers(rows)
        places = {frame: self._code.place(frame) for frame in distinct(callers).tolist()}
        chains = [
            tuple(
                _WORKER if self._starts_worker(frame, row) else str(places[frame])
                for frame in frames
                if frame != NONE
            )
            for row, frames in zip(rows[order].tolist(), callers[order].tolist(), strict=True)
        ]
        endings = Counter(chain[-1:] for chain in set(chains))
        labels = []
        for row, chain in zip(rows[order].tolist(), chains, strict=True):
            words = chain[-1:] if endings[chain[-1:]] == 1 else chain
            if self._objects.name[row] and (origin := self._origin(row)):
                labels.append((row, f"{stem} ({' from '.join([origin, *words])})"))
            else:
                labels.append((row, " from ".join([stem, *words])))
        return labels

    def _starts_worker(self, caller: int, row: int) -> bool:
        """Whether the caller is a runtime's, in a thread that it made to run the user's code."""
        code = self._code
        if code.role(caller) is not Role.RUNTIME:
            return False
        roles = [code.role(frame) for frame in code.frames(int(self._objects.context[row]))]
        return Role.USER in roles and Role.RUNTIME in roles[: roles.index(Role.USER)]

    def _origin(self, row: int) -> str | None:
        if scope := self._objects.scope[row]:
            return str(scope)
        module = self._objects.module[row]
        if self._objects.site[row] == NONE and module != NONE:
            return os.path.basename(str(self._profile.modules.path[module]))
        return self.site(row)

    def _differing_callers(self, rows: Array) -> tuple[Array, Array]:
        """Find the callers at which these objects' allocation contexts diverge.

        Also returns an order of the objects by code address, which is the same in every run.
        """
        contexts = self._profile.contexts
        parent, addresses, places = self._by_context
        sites = self._objects.site[rows]
        cursor = np.maximum(self._objects.context[rows], ROOT)
        position = np.zeros(len(rows), np.uint64)
        for _ in range(_FURTHEST):
            inside = (contexts.frame[cursor] != sites) & (cursor != ROOT)
            if not inside.any():
                break
            position[inside] += addresses[cursor[inside]]
            cursor[inside] = parent[cursor[inside]]
        position += addresses[cursor]

        callers = np.full((len(rows), _MOST_CALLERS), NONE)
        noted = np.zeros(len(rows), np.int64)
        active = np.arange(len(rows))
        _, groups = group_rows(places[cursor])
        for _ in range(_FURTHEST):
            unfinished = np.bincount(groups, cursor[active] != ROOT) > 0
            tied = (np.bincount(groups) > 1) & unfinished
            going_on = tied[groups] & (noted[active] < _MOST_CALLERS)
            active, groups = active[going_on], groups[going_on]
            if not len(active):
                break
            cursor[active] = parent[cursor[active]]
            position[active] += addresses[cursor[active]]
            lines = places[cursor[active]]
            members, finer = group_rows(groups, lines)
            parted = np.bincount(groups[members])[groups] > 1
            callers[active[parted], noted[active[parted]]] = lines[parted]
            noted[active[parted]] += 1
            groups = finer
        return callers, np.lexsort((self._objects.variable[rows], position))
