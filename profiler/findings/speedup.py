"""Turns the CPU time that a cure would save into a speed-up of the whole run."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.sleep import lifetimes, located_sleep

WIDEST_RANGE = 3.0  # a range's top over its bottom; a wider one would be no basis for a decision
# On a saving's two ends. A share has a sampling error, and the interrupts of the time saved go too.
_SLACK = 0.97, 1.05
# Powers of the speed-up's two ends. A cure also changes the caches and the code around its lines.
_SIDE_EFFECTS = 0.8, 1.35
_LEAST_LEFT = 0.02  # of the run; samples cannot show that less would remain


class Saving(NamedTuple):
    """The least and the most CPU seconds that a cure saves, summed over threads."""

    low: float = 0
    high: float = 0
    is_waiting: bool = False  # it saves waits for a CPU, in proportion to this much CPU time
    may_fail: bool = False  # the cure may do nothing, so the range begins at 1 however wide it is

    @classmethod
    def of(cls, seconds: float, low: float, high: float) -> "Saving":
        """Between two fractions of these seconds."""
        high = max(high, 0)
        return cls(seconds * min(max(low, 0), high), seconds * high)

    def plus(self, other: "Saving") -> "Saving":
        low, high = self.low + other.low, self.high + other.high
        return self._replace(low=low, high=high, may_fail=self.may_fail and other.may_fail)


class Speedup(NamedTuple):
    low: float
    high: float

    @property
    def middle(self) -> float:
        return math.sqrt(self.low * self.high)


class RunLength:
    """Amdahl's law for a run of several threads, as it would go unprofiled on an idle machine."""

    def __init__(self, query: Query) -> None:
        self._query, self._profile = query, query.profile

    def speedup(self, saving: Saving, rows: Array) -> Speedup:
        """`rows` are the query's sums in which the time is saved."""
        whole = self._query.total / 1e9
        if not saving.is_waiting:
            whole = self._seconds * self._concurrency(rows)
        parts = [
            saved * slack / (whole or 1) for saved, slack in zip(saving[:2], _SLACK, strict=True)
        ]
        most_left, least_left = (max(1 - part, _LEAST_LEFT) for part in parts)
        low, high = most_left ** -_SIDE_EFFECTS[0], least_left ** -_SIDE_EFFECTS[1]
        if high > WIDEST_RANGE * low and not saving.may_fail:  # keep the likeliest part
            centred = 3 / (most_left + 2 * least_left) / math.sqrt(WIDEST_RANGE)
            low = min(max(centred, low), high / WIDEST_RANGE)
        low = round(low, 2)
        return Speedup(low, max(min(round(high, 2), round(WIDEST_RANGE * low - 0.01, 2)), low))

    @cached_property
    def _seconds(self) -> float:
        """The longest thread's time, less preemption, also by a hypervisor, and heap tracking."""
        query, threads, sums = self._query, self._profile.threads, self._profile.sums
        seconds, sleep = sums.value * (sums.event == query.event) / 1e9, located_sleep(query)
        is_ours = query.code.tree.below(query.code.contexts_with(Role.PROFILER))
        sampled, ours = (
            sum_by(sums.thread, seconds * kept, len(threads)) for kept in (1, is_ours[sums.context])
        )
        on_cpu = np.maximum(sampled, threads.running / 1e9)
        running = np.maximum(sampled, on_cpu * self._counted_part(on_cpu)[threads.run])
        preempted = np.maximum(threads.preempted, 0) / 1e9 + on_cpu - running
        asleep = np.where(
            threads.asleep == NONE,
            np.nan_to_num(lifetimes(self._profile)) - running - preempted,
            threads.asleep / 1e9,
        )
        asleep -= sum_by(sleep.thread, sleep.seconds * is_ours[sleep.context], len(threads))
        # A thread that waits for others also waits while they are preempted.
        asleep -= sum_by(threads.run, preempted, len(self._profile.runs))[threads.run] - preempted
        return float((running - ours + np.maximum(asleep, 0)).max(initial=0))

    def _counted_part(self, on_cpu: Array) -> Array:
        """By run: the part of its time on a CPU that the kernel counted. A host took the rest."""
        runs = self._profile.runs
        counted = runs.user_seconds + runs.kernel_seconds
        whole = sum_by(self._profile.threads.run, on_cpu, len(runs))
        return np.where(counted > 0, counted / np.fmax(np.fmax(whole, counted), 1e-9), 1)

    def _concurrency(self, rows: Array) -> float:
        """How many threads share these sums' time at once. Without any, all the sums' time."""
        query, threads = self._query, self._profile.threads
        rows = rows if query.values[rows].any() else np.arange(len(query.values))
        times = sum_by(query.sums.thread[rows], query.values[rows], len(threads))
        if not times.any():
            return 1
        # Threads that follow one another do not shorten the run.
        starts = np.maximum(threads.start[times > 0], 0) / 1e9
        ends = np.sort(starts + np.nan_to_num(lifetimes(self._profile)[times > 0], nan=np.inf))
        alive = np.arange(len(ends)) + 1 - np.searchsorted(ends, np.sort(starts), "right")
        return float(min(times.sum() / times.max(), max(alive.max(), 1)))
