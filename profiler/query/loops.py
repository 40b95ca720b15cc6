"""A profile's hot loop nests: their time, speed, arrays and limit."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hpcprof.formats.columns.grouping import distinct, lookup, remap, rows_by_value, sum_by
from hpcprof.formats.columns.table import NONE, Array, Table
from hpcprof.formats.profile.loop_schema import CALL_DEPTH
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.presentation.figures import known
from hpcprof.profiler.query.accesses import TouchIndex
from hpcprof.profiler.query.ceilings import Ceilings, ceilings_for
from hpcprof.profiler.query.limits import judged
from hpcprof.profiler.query.loop_figures import (
    CACHE,
    LAST_CACHE,
    MEMORY,
    Chain,
    Limit,
    LoopArray,
    LoopNest,
    Pattern,
    known_bytes,
)
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.tree import nearest

__all__ = ["Chain", "Limit", "LoopArray", "LoopNest", "LoopNests", "Pattern"]

_COUNTS = ("instructions", "float_instructions", "divides", "calls", "atomics", "branches")
_COPIED = ("frame", "first_line", "last_line", "depth", "threads", "vector_bits", "element_bits")
_AMOUNTS = ("loads", "stores", "load_bytes", "store_bytes", "line_bytes")
_NEAR_LEVELS = ("L1", "L2", "L1-miss")
_FEWEST_LOADS = 50  # sampled by a PMU
_MOST_IN_CALLS = 0.25  # of a loop's time; beyond this, its callees' bytes would be missed


class LoopNests:
    """The nests in a query's samples. Speeds are those of the whole run, whatever the filters."""

    def __init__(self, query: Query) -> None:
        self._query, self._profile = query, query.profile
        self._heads = distinct(self._profile.nests.head)
        nests, is_callee = self._of_contexts()
        self._nest_of_context = nests
        contexts, count = query.sums.context, len(self._heads) + 1
        self._is_work = query.activity.is_work[contexts]
        self._in_kernel = query.code.is_kernel_context[contexts]
        nests = np.where(self._is_work & query.is_time, nests[contexts], NONE)
        self._seconds = seconds = query.values / 1e9 * query.is_time
        in_calls = is_callee[contexts] & ~self._in_kernel
        self._computes = query.code.is_mathematics[contexts]
        may_miss = (query.sums.site != NONE) & ~query.residency.of_sums
        sites = self._profile.sites
        # The C library keeps `rep` for thousands of bytes; a compiler also uses it for hundreds.
        is_string = np.array([each.startswith("rep") for each in sites.instruction], bool)
        in_library = query.code.contexts_with(Role.LANGUAGE)[contexts]
        self._copies = may_miss & in_library & lookup(is_string, query.sums.site, False)
        parts = {
            "seconds": True,
            "kernel_seconds": self._in_kernel,
            "call_seconds": in_calls,
            "mathematics_seconds": in_calls & self._computes,
            "copy_seconds": in_calls & self._copies,
            "stalled_seconds": may_miss & ~self._in_kernel & ~self._computes,
        }
        times = {name: sum_by(nests, seconds * kept, count)[:-1] for name, kept in parts.items()}
        totals = times["seconds"]
        samples = sum_by(nests, query.samples, count)
        order = np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]
        self.rows: list[LoopNest] = [
            self._nest(n, {name: it.item(n) for name, it in times.items()}, int(samples[n]))
            for n in order.tolist()
        ]
        places = np.full(count, NONE)
        places[order] = np.arange(len(order))
        self.of_sums: Array = places[nests]  # an index into `rows`, or NONE

    @cached_property
    def seconds_by_limit(self) -> dict[Limit, float]:
        """All kernel time counts as such. That in no loop is unknown, but for maths and copies."""
        found = dict.fromkeys(Limit, 0.0)
        for nest in self.rows:
            found[nest.limit] += nest.user_seconds
        found[Limit.KERNEL] += float(self._seconds[self._is_work & self._in_kernel].sum())
        outside = self._is_work & ~self._in_kernel & (self.of_sums == NONE)
        for limit, kept in (
            (Limit.CORE, self._computes),
            (Limit.BANDWIDTH, self._copies),
            (Limit.UNKNOWN, ~self._computes & ~self._copies),
        ):
            found[limit] += float(self._seconds[outside & kept].sum())
        return found

    @property
    def waiting_seconds(self) -> float:
        """Spent spinning in MPI, barriers and locks; no part of `seconds_by_limit`."""
        return float(self._seconds[~self._is_work].sum())

    @cached_property
    def traffic(self) -> dict[int, float]:
        """By object: the bytes loaded and stored in the loops whose speed is known."""
        found: dict[int, float] = defaultdict(float)
        for nest in self.rows:
            for each in nest.arrays:
                if each.object != NONE and each.bytes_per_second:
                    found[each.object] += each.bytes_per_second * nest.seconds
        return dict(found)

    def _of_contexts(self) -> tuple[Array, Array]:
        """By context: the nearest nest within a few calls, and whether that is in a caller."""
        profile, code = self._profile, self._query.code
        if not len(self._heads):
            return np.full(len(profile.contexts), NONE), np.zeros(len(profile.contexts), bool)
        frames, ranges, parent = profile.frames, profile.nest_code, profile.contexts.parent
        modules = profile.functions.module[frames.function]
        of_frame = np.full(len(frames), NONE)
        ranges = ranges.take(np.flatnonzero(np.isin(ranges.head, self._heads)))
        for module, rows in rows_by_value(modules[ranges.head]):
            own = ranges.take(rows[np.argsort(ranges.start[rows], kind="stable")])
            members = np.flatnonzero(modules == module)
            at = own.start.searchsorted(frames.address[members], "right") - 1
            inside = (at >= 0) & (frames.address[members] < own.end[at])
            of_frame[members[inside]] = self._heads.searchsorted(own.head[at[inside]])
        of_context = remap(profile.contexts.frame, of_frame)
        physical = nearest(parent, ~code.is_inlined_context)
        here = nearest(parent, ~code.is_kernel_context)
        found = own_nest = of_context[here]
        for _ in range(CALL_DEPTH):
            here = np.maximum(parent[physical[here]], 0)
            found = np.where(found == NONE, of_context[here], found)
        return found, own_nest == NONE

    def _nest(self, number: int, times: dict[str, Any], samples: int) -> LoopNest:
        table, seconds = self._profile.nests, times["seconds"]
        rows = np.flatnonzero(table.head == self._heads[number])
        timed = rows[table.rate[rows] > 0]
        candidates = timed if len(timed) else rows
        row = int(candidates[table.period[candidates].argmax()])  # its run stands for all
        stored = _cells(table, row)
        weights = np.maximum(table.period[timed], 1)
        rate = float(np.average(table.rate[timed], weights=weights)) if len(timed) else None
        arrays = self._arrays(row, stored, seconds, rate)
        # The maths library sweeps no arrays.
        unseen = times["call_seconds"] - times["mathematics_seconds"]
        is_seen = unseen <= _MOST_IN_CALLS * (seconds - times["kernel_seconds"])
        # The page faults of a callee such as memset may leave it no samples of its own.
        is_seen &= bool(arrays) or not stored["calls"] > 0 or times["mathematics_seconds"] > 0
        moved, flops = known_bytes(arrays) if is_seen else None, known(stored["flops"])
        ceilings = ceilings_for(self._query.index, stored["run"], stored["threads"])
        return judged(
            LoopNest(
                **{
                    name: stored[name]
                    for name in (*_COPIED, *_COUNTS, "flags", "head", "is_guessed")
                },
                **times,
                share=self._query.share(seconds * 1e9),
                samples=samples,
                iterations_per_second=rate,
                bytes_per_second=rate * moved if rate and moved is not None else None,
                flops_per_second=rate * flops if rate and flops is not None else None,
                trips=known(stored["trips"]),
                why_no_rate="" if rate else stored["why_no_rate"],
                flops=flops,
                cpu_vector_bits=stored["cpu_vector_bits"]
                if stored["cpu_vector_bits"] > 0
                else None,
                chain=_chain(stored, ceilings),
                arrays=arrays,
                missed_share=self._missed_shares.get(number),
                ceilings=ceilings,
            )
        )

    def _arrays(
        self, row: int, nest: dict[str, Any], seconds: float, rate: float | None
    ) -> tuple[LoopArray, ...]:
        table, arrays = self._profile.nest_arrays, []
        for stored in _joined(table.take(np.flatnonzero(table.nest == row))):
            is_known = stored["pattern"] in Pattern._value2member_map_
            pattern = Pattern(stored["pattern"]) if is_known else Pattern.IRREGULAR
            size = int(lookup(self._sizes, np.array(stored["object"]), NONE))
            reach = min((each for each in (stored["span"], size) if each >= 0), default=None)
            if reach and (pattern.is_steady or stored["in_step"]):
                reach = min(reach * stored["streams"], max(size, reach)) // max(nest["threads"], 1)
            amounts: dict[str, Any] = {name: known(stored[name]) or 0 for name in _AMOUNTS}
            moved = amounts["load_bytes"] + amounts["store_bytes"]
            if not pattern.is_steady and reach and moved * nest["sweep"] > reach:
                # As STREAM counts, a byte that a sweep gathers many times is moved once.
                for name in ("load_bytes", "store_bytes"):
                    amounts[name] = min(amounts[name], reach / nest["sweep"])
            copied = ("object", "width", "streams", "in_step", "address", "is_atomic", "frame")
            arrays.append(
                LoopArray(
                    **{name: stored[name] for name in copied},
                    **amounts,
                    pattern=pattern,
                    stride=(stored["stride"] or None) if pattern.is_steady else None,
                    reach=reach,
                    is_reused=stored["is_reused"],
                    seconds=(known(stored["time_share"]) or 0) * seconds,
                    misaligned=known(stored["misaligned"]) or 0,
                )
            )
        together = sum(each.reach or 0 for each in arrays)
        finished = (
            replace(
                each,
                level=self._level(each, together, nest, seconds),
                bytes_per_second=rate * each.bytes if rate and each.has_known_bytes else None,
            )
            for each in arrays
        )
        return tuple(sorted(finished, key=lambda each: (-each.bytes, -each.seconds)))

    @cached_property
    def _sizes(self) -> Array:
        """By object: the bytes in all its blocks; NONE if unknown."""
        sizes = TouchIndex(self._query).total_bytes
        return np.where(sizes > 0, sizes, NONE)

    def _level(self, array: LoopArray, together: int, nest: dict[str, Any], seconds: float) -> str:
        """Where an array's data are. `together` is the reach of all the loop's arrays."""
        near = self._query.index.cache_size
        if array.reach is None:
            return ""
        if array.reach <= near // 2 or together <= near:
            return CACHE
        if array.is_reused:
            return ""  # in a cache, but the samples do not tell which
        if not array.pattern.is_steady and not array.in_step:
            together = array.reach  # what is used again and again stays, while streams pass
        elif seconds < self._query.total / 2e9:
            together = max(together * nest["threads"], self._all_swept)  # since it last ran
        else:
            together *= nest["threads"]
        last = self._query.machines[nest["run"]].last_cache_size or 0
        return LAST_CACHE if together <= last / 2 else MEMORY

    @cached_property
    def _all_swept(self) -> int:
        """The bytes that all the loops of one run range over."""
        arrays, spans = self._profile.nest_arrays, np.zeros(len(self._sizes) + 1, np.int64)
        np.maximum.at(spans, arrays.object, arrays.span)
        return int(np.minimum(spans[:-1], self._sizes).clip(0).sum())

    @cached_property
    def _missed_shares(self) -> dict[int, float]:
        """By nest: the share of the loads that a PMU sampled which missed L2."""
        sums, levels = self._profile.sums, self._profile.levels
        rows = np.flatnonzero(sums.level != NONE)
        # An event that sees only misses says nothing of their share.
        is_near = np.isin(levels.name, _NEAR_LEVELS)[sums.level[rows]]
        sees_hits = np.isin(sums.event[rows], sums.event[rows[is_near]])
        rows, is_near = rows[sees_hits], is_near[sees_hits]
        nests, count = self._nest_of_context[sums.context[rows]], len(self._heads) + 1
        loads, hits = (sum_by(nests, sums.samples[rows] * it, count) for it in (1, is_near))
        enough = np.flatnonzero(loads[:-1] >= _FEWEST_LOADS).tolist()
        return {nest: float(1 - hits[nest] / loads[nest]) for nest in enough}


def _cells(table: Table, row: int) -> dict[str, Any]:
    return {name: table[name].item(row) for name in table.columns}


def _joined(arrays: Table) -> list[dict[str, Any]]:
    """Add up the rows of one object and pattern. Objects may have been found to be one."""
    alike: dict[tuple[int, str], dict[str, Any]] = {}
    for cells in (_cells(arrays, row) for row in range(len(arrays))):
        first = alike.setdefault((cells["object"], cells["pattern"]), cells)
        if first is not cells:
            first |= {name: first[name] + cells[name] for name in (*_AMOUNTS, "time_share")}
            first |= {name: max(first[name], cells[name]) for name in ("span", "in_step")}
    return list(alike.values())


def _chain(stored: dict[str, Any], ceilings: Ceilings | None) -> Chain | None:
    if not stored["chain"]:
        return None
    seconds = (
        None
        if not ceilings
        else (
            stored["chain_adds"] * ceilings.add_seconds
            + stored["chain_multiplies"] * ceilings.multiply_seconds
            + stored["chain_divides"] * ceilings.divide_seconds
            + stored["chain_cycles"] * ceilings.cycle_seconds
        )
    )
    return Chain(stored["chain"], stored["chain_in_memory"], seconds, stored["chain_frame"])
