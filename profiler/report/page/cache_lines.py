"""The bytes that each thread uses of the hottest cache lines that several threads access."""

from collections import defaultdict
from typing import Any

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, lookup, rows_by_value
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Access, Step
from hpcprof.profiler.query.accesses import Touches, TouchIndex
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.page.timeline import has_too_many_samples
from hpcprof.profiler.system.messages import printable

_FEWEST_SAMPLES = 8  # on a line; fewer show no pattern
_MOST_LINES = 100
_MOST_LINES_OF_ONE = 3
_MOST_THREADS = 8


def shared_lines(query: Query) -> dict[int, list[dict[str, Any]]]:
    """By row of the profile's objects, in the busiest process. The hottest line is first."""
    profile, index, size = query.profile, TouchIndex(query), query.index.line_size
    rows = np.flatnonzero((query.sums.object != NONE) & (query.samples > 0))
    if len(distinct(query.sums.thread[rows])) < 2 or has_too_many_samples(profile):
        return {}
    touches = index.of_sums(query.rows[rows], index.busiest_process(rows))
    members, lines = group_rows(touches.address // size)
    counts = np.bincount(lines, minlength=len(members))
    is_shared = np.zeros(len(members), bool)
    is_shared[lines[touches.thread != touches.thread[members][lines]]] = True
    hot = np.flatnonzero(is_shared & (counts >= _FEWEST_SAMPLES))
    found: dict[int, list[dict[str, Any]]] = defaultdict(list)
    hot = hot[np.argsort(-counts[hot], kind="stable")][:_MOST_LINES]
    kept = np.flatnonzero(np.isin(lines, hot))
    on_line = dict(rows_by_value(lines[kept]))
    for line in hot.tolist():
        own = touches.take(kept[on_line[line]])
        objects, firsts = np.unique(profile.sums.object[own.sum], return_index=True)
        users = _users(query, own)
        for row, first in zip(objects.tolist(), firsts.tolist(), strict=True):
            if len(found[row]) < _MOST_LINES_OF_ONE:
                start = int(own.offset[first] - own.address[first] % size)
                found[row].append({"offset": start, "size": size, **users})
    return found


def _users(query: Query, touches: Touches) -> dict[str, Any]:
    """Each thread's samples on one line, and its accesses as (first byte, width, is written)."""
    profile = query.profile
    sites = profile.sums.site[touches.sum]
    writers = profile.walks.site[profile.walks.step & Step.WRITTEN != 0]
    is_written = lookup(profile.sites.is_store, sites, False) | np.isin(sites, writers)
    is_written |= profile.sums.access[touches.sum] & Access.STORE != 0
    # Of an unknown instruction, only the first byte is certain.
    widths = np.maximum(lookup(profile.sites.width, sites, 1), 1)
    uses: Array = np.stack((touches.address % query.index.line_size, widths, is_written), axis=1)
    threads = sorted(rows_by_value(touches.thread), key=lambda pair: -len(pair[1]))
    return {
        "threads": [
            {
                "name": printable(f"{profile.threads.name[row]} {profile.threads.tid[row]}"),
                "samples": len(own),
                "uses": np.unique(uses[own], axis=0).tolist(),
            }
            for row, own in sorted(threads[:_MOST_THREADS], key=lambda pair: pair[0])
        ],
        "otherThreads": len(threads[_MOST_THREADS:]),
    }
