"""The samples that findings are judged on, grouped by data object and by hot loop."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import distinct, rows_by_value, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.findings.fault_costs import FaultCosts
from hpcprof.profiler.findings.finding import LEAST_PART
from hpcprof.profiler.query.accesses import Touches, TouchIndex
from hpcprof.profiler.query.hot_loops import HotLoops, Walk
from hpcprof.profiler.query.loop_figures import CACHE, LAST_CACHE, MEMORY
from hpcprof.profiler.query.loops import LoopArray, LoopNest, LoopNests
from hpcprof.profiler.query.positions import PositionIndex
from hpcprof.profiler.query.query import Query

NO_ROWS = np.zeros(0, np.int64)
_FORTRAN = re.compile(r"(?i)\.(f|for|f\d\d)$")


class LoopUse(NamedTuple):
    """One hot loop's accesses to one object whose working set exceeds L2."""

    loop: int
    object: int
    rows: Array  # of the query's sums
    walks: dict[int, Walk]  # all the loop's accesses by site, also those to other objects
    positions: PositionIndex | None = None  # set for a parallel loop


class Nest(NamedTuple):
    """A hot loop nest, and its time outside the kernel."""

    loop: LoopNest
    rows: Array  # of the query's sums
    share: float


class Usage(NamedTuple):
    """The samples that show an object in use, whether or not they waited for it."""

    rows: Array  # of the query's sums
    share: float
    touches: Touches  # in the process that has most of them


class Evidence:
    """Indexes of one query's samples, built on first use and shared by all kinds of findings."""

    def __init__(self, query: Query) -> None:
        self.query, self.profile = query, query.profile
        self.loops, self.touches = HotLoops(query), TouchIndex(query)
        self.cache_size = query.index.cache_size
        self.line_size = query.index.line_size

    @cached_property
    def nests(self) -> list[Nest]:
        """The costliest first."""
        query, nests = self.query, LoopNests(self.query)
        owners = np.where(query.code.is_kernel_context[query.sums.context], NONE, nests.of_sums)
        found = [
            Nest(nests.rows[number], rows, self.share(rows))
            for number, rows in rows_by_value(owners)
            if number != NONE
        ]
        return sorted((it for it in found if it.share), key=lambda it: -it.share)

    def nest_of(self, rows: Array) -> Nest | None:
        """The nest that holds most of these sums' cost, if any does."""
        values = self.query.values[rows]
        holds = (it for it in self.nests if values[np.isin(rows, it.rows)].sum() > values.sum() / 2)
        return next(holds, None)

    @cached_property
    def faults(self) -> FaultCosts:
        return FaultCosts(self.query, self.touches)

    @cached_property
    def last_cache_size(self) -> int:
        return min((it.last_cache_size or 0 for it in self.query.machines), default=0)

    def level(self, size: int) -> str:
        """Where data of this size would stay."""
        if size <= self.cache_size:
            return CACHE
        return LAST_CACHE if size <= self.last_cache_size / 2 else MEMORY

    def contexts_under(self, functions: re.Pattern[str]) -> Array:
        """By context, and last for NONE: whether it is in, or called by, a matching function."""
        code, names = self.query.code, set(filter(functions.match, self.profile.functions.name))
        return np.append(code.tree.below(code.contexts_in(*names)), False)

    def objects_of(self, arrays: Iterable[LoopArray]) -> list[int]:
        """A finding takes the first one's name, so the skipped blocks come last."""
        objects = dict.fromkeys(it.object for it in arrays if it.object != NONE)
        return sorted(objects, key=self.query.index.is_skipped.item)

    def names(self, objects: Iterable[int]) -> list[str]:
        return [str(self.query.labels[row]) for row in objects]

    @cached_property
    def by_object(self) -> dict[int, Array]:
        """For each hot object, the query's sums in which the program's own work accessed it."""
        query, code, sums = self.query, self.query.code, self.query.sums
        if query.semantics.is_first_touch:
            return {}
        totals = sum_by(sums.object, query.values, len(self.profile.objects) + 1)
        is_hot = totals >= max(LEAST_PART * query.total, 1)
        is_hot[NONE] = False
        rows = np.flatnonzero(is_hot[sums.object])
        if len(rows):
            # A runtime polls its flags for as long as it waits, which is no fault of the data.
            is_own = query.activity.is_work & ~code.is_kernel_context
            rows = rows[is_own[sums.context[rows]]]
            rows = rows[~query.activity.is_runtime_object[sums.object[rows]]]
        return {row: rows[members] for row, members in rows_by_value(sums.object[rows])}

    @cached_property
    def beyond_cache(self) -> dict[int, Array]:
        """`by_object` without the cache-resident sums, or the objects that fit in L2."""
        resident = self.query.residency.of_sums
        sizes = self.touches.total_bytes
        return {
            row: rows[~resident[rows]]
            for row, rows in self.by_object.items()
            if sizes[row] > self.cache_size
        }

    @cached_property
    def uses(self) -> list[LoopUse]:
        """`beyond_cache`, split by the loop that made the access."""
        found = []
        frames = np.append(self.profile.sites.frame, [NONE])
        for row, rows in self.beyond_cache.items():
            for loop, members in rows_by_value(
                self.loops.of_frame[frames[self.query.sums.site[rows]]]
            ):
                if loop != NONE and self.is_candidate(rows[members]):
                    found.append(LoopUse(loop, row, rows[members], self.loops.walks(loop, row)))
        return found

    @cached_property
    def positions(self) -> PositionIndex:
        return PositionIndex(self.query, self.touches)

    @cached_property
    def parallel_uses(self) -> list[LoopUse]:
        """`uses`, plus the arrays that only a parallel loop's positions show to be in use."""
        found = {(use.loop, use.object): use for use in self.uses}
        for loop, positions in self.positions.by_loop(self.loops.of_frame):
            is_large = self.touches.total_bytes > self.cache_size
            is_hot = positions.values >= LEAST_PART * self.query.total
            for row in np.flatnonzero(is_large & is_hot).tolist():
                rows = found[loop, row].rows if (loop, row) in found else NO_ROWS
                found[loop, row] = LoopUse(loop, row, rows, self.loops.walks(loop, row), positions)
        return list(found.values())

    def usage(self, subject: int, waits: Array, positions: PositionIndex | None) -> Usage:
        """Combine the query's sums that accessed an object (`waits`) with its positions."""
        if positions is None:
            return Usage(waits, self.share(waits), self.touches_of(waits))
        rows = np.append(waits, positions.rows(subject))
        process = self.touches.busiest_process(rows)
        touches = self.touches.of_sums(self.query.rows[waits], process)
        share = self.share(waits) + self.query.share(positions.values[subject])
        return Usage(rows, share, touches.joined(positions.touches(subject, process)))

    def at_sites(self, use: LoopUse, walks: Iterable[Walk]) -> Array:
        """Select the sums of `use` that were sampled at these accesses."""
        rows: Array = use.rows[np.isin(self.query.sums.site[use.rows], [it.site for it in walks])]
        return rows

    def share(self, rows: Array) -> float:
        return self.query.share(self.query.values[rows].sum())

    def seconds(self, rows: Array) -> float:
        return self.seconds_in(self.share(rows))

    def seconds_in(self, share: float) -> float:
        return share * self.query.total / 1e9

    def is_candidate(self, rows: Array) -> bool:
        """Whether the sums cost enough to count towards a finding."""
        return self.share(rows) >= LEAST_PART

    def touches_of(self, rows: Array) -> Touches:
        """The samples of these sums, in the process that has most of them."""
        return self.touches.of_sums(self.query.rows[rows], self.touches.busiest_process(rows))

    def is_fortran(self, rows: Array) -> bool:
        code, sums = self.query.code, self.query.sums
        costliest = rows[[self.query.values[rows].argmax()]]
        (line,), _ = code.accesses(sums.context[costliest], sums.site[costliest])
        return bool(_FORTRAN.search(code.file(int(line)) or ""))

    def field_names(self, sums: Array) -> list[str]:
        """Name the members sampled in these rows of the profile's sums, in order of offset."""
        fields, sampled = self.profile.fields, distinct(self.profile.sums.field[sums])
        sampled = sampled[sampled != NONE]
        return list(dict.fromkeys(fields.name[sampled[np.argsort(fields.offset[sampled])]]))


def is_swept_again(touches: Touches, stride: int) -> bool:
    """Whether the addresses jump back against the stride twice or more, as repeated passes do.

    A single pass mostly pays for page faults, whatever its order.
    """
    order = np.argsort(touches.thread, kind="stable")
    steps = np.diff(touches.address[order])[np.diff(touches.thread[order]) == 0]
    return int((steps * np.sign(stride) < 0).sum()) >= 2
