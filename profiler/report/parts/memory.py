"""What hardware says of sampled accesses: the level that served them, and their latency."""

from collections.abc import Iterator

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Access
from hpcprof.profiler.presentation.report import Column, Row
from hpcprof.profiler.query.loads import is_store
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.tree import Tree
from hpcprof.profiler.report.parts.rows import iter_values, joining

_QUANTILE = 0.95
_LEVELS_SHOWN = 2


def _show_levels(row: Row) -> str:
    shares = list((row["levels"] or {}).items())[:_LEVELS_SHOWN]
    return ", ".join(f"{name} {share:.0%}" for name, share in shares)


LATENCY_COLUMNS = [
    Column("mean_latency", "latency", "count", optional=True),
    Column("p95_latency", "p95", "count", optional=True),
]


class MemorySamples:
    """The selected samples that have a level or a latency, of every event unless one was named.

    Loads and stores are never added up: Intel samples every store, but only the slow loads.
    """

    def __init__(self, query: Query) -> None:
        self._query = query
        sums, events = query.profile.sums, query.profile.events
        known = (sums.level != NONE) | ((sums.latency > 0) & events.has_latency[sums.event])
        known &= ~events.automatic[sums.event]
        if query.selection.event is not None and (known & (sums.event == query.event)).any():
            known &= sums.event == query.event
        # Of loads and of stores, before any filter.
        self.totals = sum_by(is_store(sums.access[known]).astype(int), sums.value[known], 2)
        self.rows = np.flatnonzero(known[query.rows])  # of the query's sums
        self.sums = query.sums.take(self.rows)
        self.is_store = is_store(self.sums.access)
        self._timed = (self.sums.latency > 0) & events.has_latency[self.sums.event]
        thresholds = events.least_latency[self.sums.event[~self.is_store]]
        self._least_latency = int(thresholds.min()) if len(thresholds) else 0

    @property
    def level_columns(self) -> list[Column]:
        slow = self._least_latency
        heading = f"loads >{slow} cycles" if slow else "loads served by"
        return [Column("levels", heading, optional=True, show=_show_levels), Column("store_levels")]

    @property
    def columns(self) -> list[Column]:
        return [*LATENCY_COLUMNS, *self.level_columns]

    def notes(self) -> list[str]:
        notes = []
        if self._least_latency:
            notes.append(
                f"The CPU sampled only loads slower than {self._least_latency} cycles, so loads' "
                "levels and latencies leave out the quick ones, however many there were."
            )
        if self._timed.any():
            notes.append(
                "Latency is in cycles, over the samples that have one, each scaled by its period: "
                "the mean, then p95."
            )
        if borrowed := self.sums.samples[self.sums.access & Access.BORROWED_CONTEXT != 0].sum():
            notes.append(
                f"{borrowed:,} hardware samples had no stack, and borrow the calling context of "
                "a timer sample of their thread."
            )
        return notes

    def cells(
        self, groups: Array, count: int, chosen: Array, tree: Tree | None = None
    ) -> Iterator[Row]:
        """The cells of `columns` for the chosen groups; with a tree, groups are its subtrees."""
        latencies = self.latencies(groups[self.rows], count, chosen, tree)
        return joining(latencies, self.levels(groups, count, chosen, tree))

    def levels(
        self, groups: Array, count: int, chosen: Array, tree: Tree | None = None
    ) -> Iterator[Row]:
        """The cells of `level_columns` alone. Unlike latencies, they need no single samples."""
        return joining(
            self._shares("levels", ~self.is_store, groups, count, chosen, tree),
            self._shares("store_levels", self.is_store, groups, count, chosen, tree),
        )

    def _shares(
        self, key: str, kept: Array, groups: Array, count: int, chosen: Array, tree: Tree | None
    ) -> Iterator[Row]:
        names = self._query.profile.levels.name.tolist()
        cells = groups[self.rows] * (len(names) + 1) + self.sums.level % (len(names) + 1)
        values = sum_by(cells, self.sums.value * kept, (count + 1) * (len(names) + 1))
        values = values.reshape(count + 1, -1)[:count, :-1]
        for amounts in iter_values((tree.inclusive(values) if tree else values)[chosen]):
            total = sum(amounts)
            ordered = sorted(zip(amounts, names, strict=True), reverse=True)
            yield {key: {name: amount / total for amount, name in ordered if amount} or None}

    def latencies(
        self, groups: Array, count: int, chosen: Array, tree: Tree | None = None
    ) -> Iterator[Row]:
        """`LATENCY_COLUMNS` for the chosen groups, given the group of each of `self.sums`."""
        groups = np.where(self._timed, groups, NONE)
        figures = np.zeros((len(chosen), 2))
        if (groups != NONE).any():
            latencies, periods, starts, ends = self._timed_samples(groups, count, chosen, tree)
            cycles, accesses = (
                np.diff(np.append(0, np.cumsum(each))[[starts, ends]], axis=0)[0]
                for each in (latencies * periods, periods)
            )
            figures[:, 0] = cycles / np.maximum(accesses, 1)
            figures[:, 1] = range_quantiles(latencies, periods, starts, ends, _QUANTILE)
        for mean, p95 in iter_values(figures):
            yield {"mean_latency": mean or None, "p95_latency": int(p95) or None}

    def _timed_samples(
        self, groups: Array, count: int, chosen: Array, tree: Tree | None
    ) -> tuple[Array, Array, Array, Array]:
        """Single samples' latencies and periods, and the range that each chosen group has of them.

        A sum will not do, since it may hold samples of many periods.
        """
        profile = self._query.profile
        first, past = (tree.first, tree.past) if tree else (np.arange(count), np.arange(count) + 1)
        first_chosen, past_chosen = first[chosen], past[chosen]
        # Sort the samples only by the chosen range that they fall in: few keys sort quickly.
        borders = distinct([0, count], first_chosen, past_chosen)
        span_of_group = np.append(np.searchsorted(borders, first, "right") - 1, NONE)
        span_of_sum = np.full(len(profile.sums), NONE, np.min_scalar_type(-len(borders)))
        span_of_sum[self._query.rows[self.rows]] = span_of_group[groups]
        samples = profile.samples
        spans = span_of_sum[samples.sum]
        timed = np.flatnonzero((spans != NONE) & (samples.latency > 0))
        spans = spans[timed]
        before = np.append(0, np.cumsum(np.bincount(spans, minlength=len(borders))))
        starts, ends = (before[np.searchsorted(borders, at)] for at in (first_chosen, past_chosen))
        timed = timed[np.argsort(spans, kind="stable")]
        return samples.latency[timed], np.maximum(samples.period[timed], 1), starts, ends


def range_quantiles(
    values: Array, weights: Array, starts: Array, ends: Array, quantile: float
) -> Array:
    """The weighted quantile of each range of `values`, by nearest rank; 0 for an empty range.

    Ranges nest in a tree, so sorting each would be quadratic. This finds all the answers
    together, a bit at a time (a wavelet matrix).
    """
    members, codes = group_rows(values)
    codes = codes.astype(np.min_scalar_type(len(members)))
    empty = starts == ends
    weight_before = np.append(0, np.cumsum(weights))
    rank = np.ceil((weight_before[ends] - weight_before[starts]) * quantile).astype(np.int64)
    found = np.zeros(len(starts), np.int64)
    clear_before = np.zeros(len(codes) + 1, np.int32)
    for bit in reversed(range(len(members).bit_length())):
        is_clear = codes & (1 << bit) == 0
        np.cumsum(is_clear, out=clear_before[1:])
        np.cumsum(weights * is_clear, out=weight_before[1:])
        low_starts, low_ends = clear_before[starts], clear_before[ends]
        low_weight = weight_before[ends] - weight_before[starts]
        is_set = rank > low_weight
        rank -= np.where(is_set, low_weight, 0)
        found[is_set] |= 1 << bit
        starts = np.where(is_set, clear_before[-1] + starts - low_starts, low_starts)
        ends = np.where(is_set, clear_before[-1] + ends - low_ends, low_ends)
        codes, weights = (
            np.concatenate((each.compress(is_clear), each.compress(~is_clear)))
            for each in (codes, weights)
        )
    quantiles: Array = np.append(values[members], [0])[np.where(empty, NONE, found)]
    return quantiles
