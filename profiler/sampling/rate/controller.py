"""The one place that sets the sampling level, and decides when the analysis is put off.

`decide` is a pure function: the drainer observes, and carries out what it returns.
"""

from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from hpcprof.profiler.sampling.rate import levels
from hpcprof.profiler.sampling.rate.levels import FEW_CPUS, SHALLOW, USUAL, SamplingLevel

# Timer samples a second, from all threads. On saturated CPUs, the recorder's work delays one thread
# and at the next barrier all of them, so it must fit a few percent of one CPU.
_PER_SECOND = 25_000  # with a CPU free
_DRAINED_PER_SECOND, _ANALYSED_PER_SECOND = 8_200, 2_500
_HALF_LIFE = 2.0  # seconds for which a burst of threads is remembered, on a few CPUs
_FIRST_LOOK = 0.1  # seconds for which a new program is watched before the analysis starts beside it
_RECOVERY = 1.0  # seconds with a free CPU, after which saturation is over
_TOLERABLE_BACKLOG = 32 << 20
_TOLERABLE_DEEP_SHARE = 0.005  # of the samples, whose stacks are deeper than their copy
_STITCHED_DEEP_SHARE = 0.01  # from here on, the analysis reads such stacks from the live process
_FEWEST_DEEP = 3
_DEEP_MEMORY = 2000  # samples over which the share of deep stacks is taken, roughly


class Setting(NamedTuple):
    cpus: float  # that the program and the recorder have, less those of other ranks
    levels: Collection[SamplingLevel]  # those that have events; none if the user fixed the rate


class Observation(NamedTuple):
    """One interval between drains."""

    seconds: float
    samples: float = 0  # of the timer alone
    sampled_seconds: float = 0  # the CPU time that they stand for
    busy_cpus: float = 0  # by the program's CPU clock, which also counts unsampled kernel time
    deep_samples: int = 0  # whose stack copy was full
    can_copy_more: bool = False  # than it did, at another level
    backlog: int = 0  # bytes that the analysis is behind by
    is_oversubscribed: bool = False
    can_defer: bool = True  # the spool and the heap log have room
    runnable_threads: int = 0  # at its end, of those that were sampled
    saved_samples: int = 0  # of the deep ones, whose outer frames the front process saves


class Decision(NamedTuple):
    level: SamplingLevel | None
    is_saturated: bool = False
    defers: bool = True  # the analysis waits
    may_defer: bool = True  # once false, it stays so
    is_oversubscribed: bool = False
    # What the next decision needs of the past:
    wants_larger_copy: bool = False
    free_seconds: float = 0  # for which a CPU has been free
    sampled_seconds: float = 0
    busy_threads: float = 0
    recent_samples: float = 0
    recent_deep_samples: float = 0


def first_level(available: Collection[SamplingLevel]) -> SamplingLevel | None:
    return next(iter(_ladder(available)), None)


def decide(setting: Setting, last: Decision, seen: Observation) -> Decision:
    # One sample in a short interval says little about the rate.
    sampled = seen.sampled_seconds * max(seen.samples - 2, 0) / max(seen.samples, 1) / seen.seconds
    half_life = _HALF_LIFE * max(1, setting.cpus / FEW_CPUS)  # a change of level costs more there
    now = last._replace(
        sampled_seconds=last.sampled_seconds + seen.sampled_seconds,
        busy_threads=max(sampled, last.busy_threads * 0.5 ** (seen.seconds / half_life)),
        is_oversubscribed=seen.is_oversubscribed,
        may_defer=last.may_defer and seen.can_defer,
    )
    # Threads that share a CPU because the analysis has another would seem to leave that one free.
    queued = seen.runnable_threads if seen.runnable_threads > 1 else 0
    now = _with_saturation(now, setting.cpus, max(sampled, seen.busy_cpus, queued), seen.seconds)
    now = _with_deep_stacks(now, seen)
    now = now._replace(
        defers=now.may_defer and (now.is_saturated or now.free_seconds < _FIRST_LOOK)
    )
    return now._replace(level=_level(setting.levels, now, seen.backlog))


def _with_saturation(now: Decision, cpus: float, busy: float, seconds: float) -> Decision:
    if busy >= min(cpus - 0.75, cpus * 0.85) and busy > cpus / 4:
        return now._replace(is_saturated=True, free_seconds=0)
    free = now.free_seconds + seconds
    return now._replace(is_saturated=now.is_saturated and free < _RECOVERY, free_seconds=free)


def _with_deep_stacks(now: Decision, seen: Observation) -> Decision:
    if seen.is_oversubscribed:  # the copies are small on purpose
        return now
    kept = 1 / (1 + seen.samples / _DEEP_MEMORY)
    samples = now.recent_samples * kept + seen.samples
    # A larger copy is better than a saved stack, which is better than an analysis that cannot wait.
    cut = seen.deep_samples - (0 if seen.can_copy_more else seen.saved_samples)
    deep = now.recent_deep_samples * kept + cut
    share = deep / samples if deep >= _FEWEST_DEEP else 0
    if seen.can_copy_more and share > _TOLERABLE_DEEP_SHARE:
        # If nearly all are cut, a copy of twice the size is unlikely to hold them: read them now.
        can_wait = share < 0.9 or seen.saved_samples > 0
        now = now._replace(wants_larger_copy=True, may_defer=now.may_defer and can_wait)
        samples = deep = 0
    elif share > _STITCHED_DEEP_SHARE:
        now = now._replace(may_defer=False)
    return now._replace(recent_samples=samples, recent_deep_samples=deep)


def _ladder(available: Collection[SamplingLevel]) -> list[SamplingLevel]:
    return sorted((each for each in available if each != SHALLOW), reverse=True)


def _level(
    available: Collection[SamplingLevel], now: Decision, backlog: int
) -> SamplingLevel | None:
    """The fastest level that every limit allows, or else the slowest."""
    if not (last := now.level):
        return None
    ladder, is_behind = _ladder(available), backlog > _TOLERABLE_BACKLOG
    if now.is_oversubscribed:
        return SHALLOW if SHALLOW in available and not is_behind else ladder[-1]
    limits = [USUAL.frequency] if now.is_saturated or now.wants_larger_copy else []
    if is_behind:
        limits.append(min(last.frequency, USUAL.frequency - 1))
    budget = _PER_SECOND
    if now.is_saturated:
        budget = _DRAINED_PER_SECOND if now.defers else _ANALYSED_PER_SECOND
    for level, slower in pairwise(ladder):
        margin = 2 if level.frequency > last.frequency else 1  # hysteresis
        fits = level.frequency * now.busy_threads * margin <= budget
        # The analysis would thin a long run's samples to the slower level's rate anyway.
        is_kept = slower.frequency * now.sampled_seconds < levels.FULL_RATE_SAMPLES
        if fits and is_kept and all(level.frequency <= limit for limit in limits):
            return level
    return ladder[-1]
