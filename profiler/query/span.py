"""A profile cut down to a span of its run, so that every query of it sees that span alone."""

import math
from collections.abc import Iterator

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, remap, sum_by
from hpcprof.formats.columns.table import NONE, Array, Table
from hpcprof.formats.errors import InputError
from hpcprof.formats.profile.loop_schema import NestArrays
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import Events, Regions, Runs, Samples, Sums, Threads

_NEVER = 2**62  # nanoseconds
# These were measured over the whole run only, so for a span they are unknown.
_OF_WHOLE_RUNS = ("user_seconds", "kernel_seconds", "throttled_seconds", "recorder_seconds")
_OF_WHOLE_THREADS = ("running", "preempted", "asleep")
_OF_AN_ITERATION = ("loads", "stores", "load_bytes", "store_bytes", "line_bytes", "time_share")
_WHOLE_TABLES = ("sleeps", "energy_zones")


def run_delays(profile: Profile) -> Array:
    """Each run's start on the timeline. Ranks of one job share a clock; other runs start at 0."""
    runs = profile.runs
    is_one_job = (runs.rank != NONE).all() and len(set(runs.rank.tolist())) == len(runs)
    delays: Array = (runs.started - runs.started.min()) * bool(is_one_job and runs.started.all())
    return delays


def span_of(profile: Profile) -> tuple[float, float] | None:
    """The seconds of the run that `within` has cut this profile to; None if it is whole."""
    runs = profile.runs
    if not len(runs) or math.isnan(runs.span_start[0]):
        return None
    return float(runs.span_start[0]), float(runs.span_end[0])


def within(profile: Profile, start: float, end: float, title: str = "the run") -> Profile:
    """The profile of the samples from `start` up to `end`, in seconds since the run began."""
    if end <= start:
        raise InputError(f"--to {end:g} must be later than --from {start:g}", 2)
    cut = _Cut(profile, start, end)
    if start >= cut.last:
        raise InputError(f"{title} ended after {cut.last:.2f} s; give --from an earlier time")
    tables = {
        "sums": cut.sums,
        "runs": cut.runs(),
        "threads": cut.threads(),
        "events": _without_energy(profile.events),
        "regions": Regions(profile.regions.present() | {"wall": profile.regions.wall * 0}),
        **{name: Profile.schema[name]() for name in _WHOLE_TABLES},
    }

    def load(name: str) -> Table:
        if name == "samples":
            return Samples.concatenate(list(pieces()))
        if name == "nest_arrays":
            return cut.nest_arrays()
        if name in tables:
            return tables[name]
        return cut.rows(profile[name]) if "sum" in Profile.schema[name].columns else profile[name]

    def pieces() -> Iterator[Samples]:
        return (Samples(cut.rows(each).present()) for each in profile.sample_pieces())

    def samples_of(run: int) -> Samples:
        return Samples(cut.rows(profile.samples_of(run)).present())

    return Profile(load, samples_of, pieces, profile)


class _Cut:
    def __init__(self, profile: Profile, start: float, end: float) -> None:
        self._profile, self._start, self._end = profile, start, end
        delays = run_delays(profile)
        # By run, on its own clock.
        self._first, self._past = (int(min(it * 1e9, _NEVER)) - delays for it in (start, end))
        self._run_of_sum = profile.threads.run[profile.sums.thread]
        totals, self.last = np.zeros((3, len(profile.sums)), np.int64), 0.0
        for piece in profile.sample_pieces():
            times = piece.time + delays[self._run_of_sum[piece.sum]]
            self.last = max(self.last, times.max(initial=0) / 1e9)
            kept = piece.take(self._is_inside(piece))
            weights = np.ones(len(kept), np.int64), kept.period, kept.latency
            totals += np.stack([sum_by(kept.sum, each, len(profile.sums)) for each in weights])
        self.last = np.fmax.reduce(profile.runs.wall_seconds + delays / 1e9, initial=self.last)
        used = np.flatnonzero(totals[0])
        self._new_sums = np.full(len(profile.sums), NONE)
        self._new_sums[used] = np.arange(len(used))
        figures = dict(zip(("samples", "value", "latency"), totals[:, used], strict=True))
        self.sums = Sums(profile.sums.take(used).present() | figures)

    def _is_inside(self, table: Table) -> Array:
        runs = self._run_of_sum[table["sum"]]
        found: Array = (table["time"] >= self._first[runs]) & (table["time"] < self._past[runs])
        return found

    def rows(self, table: Table) -> Table:
        """The part of a table of samples that lies in the span. Times stay those of the run."""
        sums = remap(table["sum"], self._new_sums)
        is_kept = (sums != NONE) & (self._is_inside(table) if "time" in table.columns else True)
        return type(table)(table.present() | {"sum": sums}).take(is_kept)

    def nest_arrays(self) -> NestArrays:
        """A loop that serves other arrays at other times keeps only those of the span.

        They take over the others' part of an iteration's accesses of the same pattern.
        """
        arrays = self._profile.nest_arrays
        is_elsewhere = np.isin(arrays.object, self._profile.sums.object)
        is_elsewhere &= ~np.isin(arrays.object, self.sums.object) & (arrays.object != NONE)
        _, patterns = np.unique(arrays.pattern, return_inverse=True)
        members, groups = group_rows(arrays.nest, patterns)
        scaled = {}
        for name in _OF_AN_ITERATION:
            amounts = np.nan_to_num(arrays[name])
            whole, kept = (sum_by(groups, amounts * it, len(members)) for it in (1, ~is_elsewhere))
            scaled[name] = arrays[name] * (whole / np.where(kept, kept, 1))[groups]
        return NestArrays(arrays.present() | scaled).take(~is_elsewhere)

    def runs(self) -> Runs:
        runs = self._profile.runs
        first = np.maximum(self._first, 0) / 1e9
        span = {
            "wall_seconds": np.maximum(np.minimum(runs.wall_seconds, self._past / 1e9) - first, 0),
            "span_start": np.full(len(runs), self._start),
            "span_end": np.full(len(runs), min(self._end, self.last)),
        }
        return Runs(_without(runs, _OF_WHOLE_RUNS) | span)

    def threads(self) -> Threads:
        """Their lives are counted from the span's start, as the wall time is."""
        threads = self._profile.threads
        first = np.maximum(self._first, 0)[threads.run]
        lives = {
            name: np.where(threads[name] == NONE, NONE, np.maximum(threads[name] - first, 0))
            for name in ("start", "end")
        }
        return Threads(_without(threads, _OF_WHOLE_THREADS) | lives)


def _without(table: Table, columns: tuple[str, ...]) -> dict[str, Array]:
    return {name: values for name, values in table.present().items() if name not in columns}


def _without_energy(events: Events) -> Events:
    """Energy has no samples to cut, so it must get no column, which would read as zero."""
    is_energy = events.unit == "microjoules"
    hidden = {
        "unit": np.where(is_energy, "", events.unit),
        "automatic": events.automatic | is_energy,
    }
    return Events(events.present() | hidden)
