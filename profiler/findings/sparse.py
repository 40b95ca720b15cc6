"""Finds loops with a constant stride that use little of each cache line that they fetch."""

import functools
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, rows_by_value
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.findings import cured_loop, python
from hpcprof.profiler.findings.evidence import Evidence, LoopUse
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.query.accesses import Touches
from hpcprof.profiler.query.hot_loops import Walk
from hpcprof.profiler.query.loops import Limit, Pattern

_MOST_USED = 0.5  # of the bytes fetched; above this, a better layout cannot halve the traffic
_LEAST_TRIP_COUNT = 200  # the lines of a shorter loop, as in a tile, stay in L1 for its next run
_THREADS_COMPARED = 16  # the busiest only, since every pair is compared
_FEWEST_OF_THREAD = 8  # samples; fewer give no range of addresses or of time


class SparseAccess(NamedTuple):
    """A loop's accesses to one object at their costliest stride."""

    use: LoopUse
    rows: Array
    share: float
    walks: list[Walk]
    touches: Touches
    stride: int  # signed
    used_bytes: int  # in each iteration
    density: float  # the share of the bytes fetched that are used
    start_varies: bool  # each pass starts at another offset, as with a matrix's columns
    is_of_fields: bool  # the same members of one structure after another
    is_interleaved: bool  # other threads use the rest of each line


@functools.lru_cache(maxsize=1)
def sparse_accesses(evidence: Evidence) -> list[SparseAccess]:
    return [found for use in evidence.uses if (found := sparse_access(evidence, use))]


def sparse_access(evidence: Evidence, use: LoopUse) -> SparseAccess | None:
    own = [walk for walk in use.walks.values() if walk.object == use.object and walk.stride]
    alike = [[it for it in own if it.stride == stride] for stride in {it.stride for it in own}]
    walks = max(alike, key=lambda each: evidence.share(evidence.at_sites(use, each)), default=[])
    # An inner loop may well use the rest of each line.
    if not walks or evidence.profile.loops.has_inner_loop[use.loop]:
        return None
    first, rows = walks[0], evidence.at_sites(use, walks)
    # `copies` is the unroll factor, but misses unrolling that only the addresses reveal.
    copies = max(first.copies, len({(it.address - first.address) // first.stride for it in walks}))
    is_short = first.rounds != NONE and first.rounds * copies < _LEAST_TRIP_COUNT
    if is_short and not python.continues_its_sweep(evidence.query, use.loop):
        return None
    used, density = line_use(walks, evidence.line_size)
    if density > _MOST_USED:
        return None
    rows, share, touches = evidence.usage(use.object, rows, use.positions)
    if not len(touches):
        return None
    sites = evidence.profile.sums.site[touches.sum]
    starts, _ = group_rows(sites, touches.thread, touches.offset % abs(first.stride))
    start_varies = len(starts) > 2 * len(group_rows(sites, touches.thread)[0])
    is_interleaved = not start_varies and _is_interleaved(evidence, touches, abs(first.stride))
    has_fields = bool((evidence.query.sums.field[rows] != NONE).any())
    is_of_fields = has_fields and not start_varies
    pattern = first.stride, used, density, start_varies, is_of_fields, is_interleaved
    return SparseAccess(use, rows, share, walks, touches, *pattern)


def saving_if_dense(evidence: Evidence, access: SparseAccess, size: int) -> Saving:
    """What the loop would save if it used whole lines of the object, over `size` bytes."""
    nest = evidence.nest_of(access.rows)
    arrays = [
        it
        for it in (nest.loop.arrays if nest else ())
        if it.object == access.use.object and it.pattern is Pattern.STRIDED
    ]
    if not nest or not arrays:
        wasted = 1 - access.density
        is_nearer = evidence.level(size) != evidence.level(int(size / access.density))
        return Saving.of(evidence.seconds(access.rows), wasted * 0.75, 1 if is_nearer else wasted)
    # The saving is divided among the loop's strided objects, each of which is a finding.
    strided = [it for it in nest.loop.arrays if it.pattern is Pattern.STRIDED]
    part = sum(it.seconds for it in arrays) / (sum(it.seconds for it in strided) or 1) or 1
    lines = sum(it.line_bytes for it in strided) / evidence.line_size
    saving = cured_loop.saving(
        nest.loop,
        cured_loop.packed(nest.loop, strided, evidence.level(size)),
        cured_loop.line_stalls(nest.loop, lines, evidence.line_size),
        may_halve=Limit.CORE,  # neighbouring elements can share a vector
    )
    return Saving(saving.low * part, saving.high * part)


def _is_interleaved(evidence: Evidence, touches: Touches, stride: int) -> bool:
    """Whether two threads keep to their own bytes of the same lines, at the same time."""
    busiest = sorted(rows_by_value(touches.thread), key=lambda pair: -len(pair[1]))[
        :_THREADS_COMPARED
    ]
    threads = [touches.take(rows) for _, rows in busiest if len(rows) >= _FEWEST_OF_THREAD]
    for one, other in combinations(threads, 2):
        own, others = distinct(one.address % stride), distinct(other.address % stride)
        if 0 < np.abs(np.subtract.outer(own, others)).min() < evidence.line_size and all(
            _overlap(one_each, other_each)
            for one_each, other_each in ((one.address, other.address), (one.time, other.time))
        ):
            return True
    return False


def _overlap(one: Array, other: Array) -> bool:
    return bool(one.min() < np.quantile(other, 0.5, method="nearest") < one.max())


def line_use(walks: list[Walk], line_size: int) -> tuple[int, float]:
    """For accesses of one stride: the bytes used per iteration, and their share of the lines."""
    stride, anchor = abs(walks[0].stride), walks[0].address
    if not all(walk.address for walk in walks):
        # Without addresses, assume the densest case: distinct bytes, all in one line.
        used = sum(walk.width // walk.copies or 1 for walk in walks)
        return used, used / min(stride, line_size)
    bytes_used = {(it.address - anchor + at) % stride for it in walks for at in range(it.width)}
    # The pattern repeats after `line_size` iterations, so the sampled alignment does not matter.
    steps = stride * np.arange(line_size + 1)
    addresses = anchor % line_size + np.add.outer(steps, list(bytes_used))
    # Leave out the first iteration's lines, one of which the second iteration may share.
    lines = len(distinct(addresses // line_size)) - len(distinct(addresses[0] // line_size))
    return len(bytes_used), addresses[1:].size / max(lines * line_size, 1)
