"""Subsampling a job of very many ranks, so that the summary stays quick and small."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.merge import add_up, moved_samples
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import Samples, Sums
from hpcprof.profiler.query.membership import Members
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.rank_balance import balance

MOST_SUMS = 500_000
_RANKS_STUDIED = 32


class Subsample(NamedTuple):
    pooled: Query  # all the samples, without telling processes apart
    studied: Query  # the slowest rank and some others, in full
    members: Members  # those that `pooled` can compare
    note: str = ""


def subsample(query: Query, members: Members) -> Subsample:
    """Reduce a query that has too many ranks and sums. A smaller one is used as it is."""
    count = len(members)
    if len(query.sums) <= MOST_SUMS or count <= _RANKS_STUDIED or query.selection.thread:
        return Subsample(query, query, members)
    slowest = balance(query, members).values[:, 0].argmax()
    chosen = distinct(np.linspace(0, count - 1, _RANKS_STUDIED).astype(int), [slowest])
    note = (
        f"Findings are of {len(chosen)} {members.noun}s, the slowest among them; "
        "--view findings looks at all."
    )
    studied = _of_threads(query, np.isin(members.of_thread, chosen))
    return Subsample(_pooled(query), studied, Members(Profile.of({}), [], by_host=False), note)


def _pooled(query: Query) -> Query:
    """Merge all processes into the one with most threads, nth thread onto nth thread.

    Threads stay distinct so that data shared between them is still detected.
    """
    threads, sums = query.profile.threads, query.profile.sums
    process = group_rows(threads.run, threads.pid)[1]
    order, widths = np.argsort(process, kind="stable"), np.bincount(process)
    starts = np.cumsum(widths) - widths
    pooled_thread = np.empty(len(threads), np.int32)
    pooled_thread[order] = order[
        starts[widths.argmax()] + np.arange(len(order)) - starts[process[order]]
    ]
    parts = []
    for start in range(0, len(sums), MOST_SUMS):
        part = sums.take(slice(start, start + MOST_SUMS))
        parts.append(add_up(Sums(part.present() | {"thread": pooled_thread[part.thread]}))[0])
    return _on(query, add_up(Sums.concatenate(parts))[0], lambda _: Samples())


def _of_threads(query: Query, wanted: Array) -> Query:
    profile = query.profile
    rows = np.flatnonzero(wanted[profile.sums.thread])
    new_rows = np.full(len(profile.sums), NONE, np.int32)
    new_rows[rows] = np.arange(len(rows))

    def samples_of(run: int) -> Samples:
        moved = moved_samples(profile.samples_of(run), new_rows)
        return moved.take(moved.sum != NONE)

    return _on(query, profile.sums.take(rows), samples_of)


def _on(query: Query, sums: Sums, samples_of: Callable[[int], Samples]) -> Query:
    own = {"sums": sums, "samples": Samples()}
    profile = Profile(lambda name: own[name] if name in own else query.profile[name], samples_of)
    return Query(profile, query.selection, must_match=False)
