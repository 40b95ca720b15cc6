"""Decides what limits a loop, by setting its time against the least that each resource needs."""

from dataclasses import replace

from hpcprof.profiler.query.ceilings import Ceilings
from hpcprof.profiler.query.loop_figures import (
    CACHE,
    LAST_CACHE,
    MEMORY,
    Limit,
    LoopArray,
    LoopNest,
    Pattern,
)

NEAR = 0.4  # of a ceiling; below all of them by more, something else holds the loop back
CLEARLY_CORE = 2 / 3  # of its bound; under this, there is time left to wait for memory
_FAR_ABOVE = 1.5  # times a ceiling; the errors of rates and probes do not explain more
_MOSTLY = 0.5
_WAITING = 0.35  # of a loop's time, sampled at its scattered accesses
# Of a loop's time, sampled at accesses beyond L2. Among loops that have a rate, those under the
# first are near the core's bound if they are near any, and those over the second hardly ever are.
_SELDOM, _STALLED = 0.25, 0.6
_SHORT_RUN, _LONG_RUN = (
    1024,
    16 << 10,
)  # bytes of a sweep; a prefetcher needs some lines to start
_UNSEEN = 0.02  # of a loop's time: an array with less may have lost its samples to the next block
_IN_ORDER = 4  # times the speed of random loads
_MINOR_CALLS = 0.25
_FEW_MISSES = 0.002  # of the loads that a PMU sampled
_LONGEST_PREFETCHED = 512  # bytes of stride
CACHE_LATENCY = 0.1  # of the last cache, as a part of memory's
# A core of today, in a cycle:
_INSTRUCTIONS, _FLOAT_INSTRUCTIONS, _LOADS, _STORES, _CACHE_BYTES = 5, 3, 3, 2, 64
_WINDOW = 300  # instructions in flight, over which one short chain overlaps the next


def judged(nest: LoopNest) -> LoopNest:
    """The nest with its limit, its bounds and its nearness."""
    if nest.ceilings:
        nest = _without_disproved_levels(nest, nest.ceilings)
    if nest.ceilings and _gathers_too_fast(nest, nest.ceilings):
        arrays = (
            replace(it, in_step=it.in_step or it.pattern is Pattern.INDIRECT) for it in nest.arrays
        )
        streaming = _with_verdict(replace(nest, arrays=tuple(arrays)))
        if streaming.limit is Limit.BANDWIDTH or any(it.has_disproved_level for it in nest.arrays):
            return streaming
    return _with_verdict(nest)


def _without_disproved_levels(nest: LoopNest, ceilings: Ceilings) -> LoopNest:
    """Streams far above a level's ceiling are not all there. Which are nearer is not known.

    A level comes from the reach over the whole run, but a loop may reuse one part at a time.
    """
    rate = nest.iterations_per_second or 0
    wrong = [
        level
        for level, seconds in _stream_seconds(nest, ceilings).items()
        if seconds * rate > _FAR_ABOVE
    ]
    arrays = (
        replace(it, level="") if it.level in wrong and _is_followed(it) else it
        for it in nest.arrays
    )
    return replace(nest, arrays=tuple(arrays))


def _gathers_too_fast(nest: LoopNest, ceilings: Ceilings) -> bool:
    """Whether its indirect accesses outrun random ones so far that they must be mostly in order."""
    return _latency_seconds(nest, ceilings) * (nest.iterations_per_second or 0) > _IN_ORDER


def _with_verdict(nest: LoopNest) -> LoopNest:
    unclipped = _bounds(nest, nest.ceilings) if nest.ceilings else {}
    bounds = {limit: min(bound, 1) for limit, bound in unclipped.items()}
    limit = _limit(nest, bounds)
    is_unmodelled = limit is Limit.CORE and bounds.get(limit, 0) < NEAR  # as branches are
    is_outrun = unclipped.get(limit, 0) > _FAR_ABOVE  # so that ceiling is not this loop's
    nearness = None if is_unmodelled or is_outrun else bounds.get(limit)
    return replace(nest, limit=limit, bounds=bounds, nearness=nearness)


def peak_flops(ceilings: Ceilings, lanes: int) -> float:
    """The most operations a second, if every instruction is a multiply-add on `lanes` elements."""
    return 2 * lanes * _FLOAT_INSTRUCTIONS / ceilings.cycle_seconds


def _limit(nest: LoopNest, bounds: dict[Limit, float]) -> Limit:
    if nest.kernel_seconds > _MOSTLY * nest.seconds:
        return Limit.KERNEL
    waited = sum(each.seconds for each in _scattered(nest)) / (nest.user_seconds or 1)
    others: dict[Limit, float] = {
        limit: bound for limit, bound in bounds.items() if limit is not Limit.LATENCY
    }
    nearest = max(others, key=others.__getitem__, default=Limit.UNKNOWN)
    bound = others.get(nearest, 0)
    if waited >= _WAITING and waited > bound - 0.2:
        return Limit.LATENCY
    if nest.atomics:
        return Limit.UNKNOWN
    if nest.mathematics_seconds > _MOSTLY * nest.user_seconds:
        return Limit.CORE
    if nest.copy_seconds > _STALLED * nest.user_seconds:
        return Limit.BANDWIDTH
    if bound >= NEAR and nest.unseen_seconds <= _MINOR_CALLS * nest.seconds:
        # The bound of the core is a model's, whereas that of bandwidth was measured.
        if others.get(Limit.BANDWIDTH, 0) >= 0.75 * bound:
            return Limit.BANDWIDTH
        is_open = nearest is Limit.CORE and _may_wait_for_memory(nest, bound)
        return Limit.UNKNOWN if is_open else nearest
    return _by_samples(nest, nest.ceilings, bounds) if nest.ceilings else Limit.UNKNOWN


def _by_samples(nest: LoopNest, ceilings: Ceilings, bounds: dict[Limit, float]) -> Limit:
    """The limit of a loop with no rate, or far from all ceilings, by where its samples fall."""
    need = needs(nest, ceilings)
    work, whole = max(need[Limit.CORE], need[Limit.DEPENDENCY]), nest.user_seconds
    streams = [it for it in nest.arrays if _is_far(it, nest) and _is_followed(it)]
    if sum(it.seconds for it in streams) > _STALLED * whole and not _is_shared(nest):
        run = (nest.trips or 0) * max(each.line_bytes / each.streams for each in streams)
        # A probe's best trial, on huge pages, may be thrice what a busy host gives small ones.
        if bounds.get(Limit.BANDWIDTH, 1) < NEAR / 2:
            return Limit.LATENCY if 0 < run <= _SHORT_RUN else Limit.UNKNOWN
        is_plain = run >= _LONG_RUN and nest.branches < 0.5 and need[Limit.BANDWIDTH] >= work
        return Limit.BANDWIDTH if is_plain else Limit.UNKNOWN
    if _waits_unseen(nest, ceilings, bounds):
        return Limit.LATENCY
    is_counted = not bounds and nest.trips and not nest.is_guessed
    if is_counted and nest.call_seconds <= _MINOR_CALLS * nest.seconds and _stays_in_cache(nest):
        return Limit.DEPENDENCY if need[Limit.DEPENDENCY] > need[Limit.CORE] else Limit.CORE
    if bounds:
        is_other = max(bounds.get(it, 0) for it in (Limit.BANDWIDTH, Limit.DEPENDENCY)) >= NEAR
    else:
        rival = max(need[Limit.BANDWIDTH] / 0.75, need[Limit.DEPENDENCY])
        is_other = rival > need[Limit.CORE] * (not nest.is_guessed)
    return Limit.CORE if _seldom_waits(nest) and not is_other else Limit.UNKNOWN


def _waits_unseen(nest: LoopNest, ceilings: Ceilings, bounds: dict[Limit, float]) -> bool:
    """Whether only its scattered loads can explain its speed, though few samples name them.

    A sample lands after the slow load. If that is at the head of a block, it names no access.
    """
    far = (each for each in _scattered(nest) if each.level == MEMORY)
    misses = sum(each.loads for each in far if each.seconds < _UNSEEN * nest.user_seconds)
    if bounds.get(Limit.CORE, 1) > NEAR / 2 or nest.branches or nest.calls or _is_shared(nest):
        return False
    return misses * ceilings.latency_seconds * (nest.iterations_per_second or 0) >= 1


def _may_wait_for_memory(nest: LoopNest, core_bound: float) -> bool:
    """A low bound of bandwidth does not rule that out: it takes a stencil's rows for one stream."""
    far = [it for it in nest.arrays if it.level == MEMORY or it.has_disproved_level]
    if not far or _hits(nest) or core_bound >= CLEARLY_CORE:
        return False
    if core_bound < _MOSTLY:
        return not _seldom_waits(nest)
    return sum(it.seconds for it in far) > _SELDOM * nest.user_seconds


def _seldom_waits(nest: LoopNest) -> bool:
    """Whether its samples rule memory out, since one that waits for a load falls at that load."""
    whole = nest.user_seconds
    if nest.stalled_seconds is None or nest.unseen_seconds > _MOSTLY * whole:
        return False
    # A sample may land too far after a scattered load to be counted for it.
    if not all(_is_followed(it) or (it.level == CACHE and not it.stride) for it in nest.arrays):
        return False
    written = sum(it.seconds for it in nest.arrays if it.stores and nest.threads > 1)
    at_arrays = sum(each.seconds for each in nest.arrays)
    return max(nest.stalled_seconds, written) <= _SELDOM * whole and at_arrays <= _MOSTLY * whole


def _is_far(array: LoopArray, nest: LoopNest) -> bool:
    return array.level in (LAST_CACHE, MEMORY) and not _hits(nest)


def _is_shared(nest: LoopNest) -> bool:
    """Whether threads may store to the same lines."""
    return nest.threads > 1 and any(it.stores and not it.pattern.is_steady for it in nest.arrays)


def _hits(nest: LoopNest) -> bool:
    return nest.missed_share is not None and nest.missed_share < _FEW_MISSES


def _scattered(nest: LoopNest) -> list[LoopArray]:
    """The arrays beyond L2 that no prefetcher can follow."""
    return [each for each in nest.arrays if _is_far(each, nest) and not _is_followed(each)]


def _is_followed(array: LoopArray) -> bool:
    if array.pattern is Pattern.STRIDED:
        return abs(array.stride or 0) <= _LONGEST_PREFETCHED
    return array.in_step or array.pattern in (Pattern.UNIT, Pattern.FIXED)


def _stays_in_cache(nest: LoopNest) -> bool:
    """Whether its data fit in L2, and are not used in the ways that make even those slow."""
    is_plain = all(
        (each.level == CACHE or _hits(nest)) and _is_followed(each)
        for each in nest.arrays
        if each.pattern is not Pattern.FIXED
    )
    return is_plain and not _is_shared(nest)


def _bounds(nest: LoopNest, ceilings: Ceilings) -> dict[Limit, float]:
    if not nest.iterations_per_second or not nest.user_seconds:
        return {}
    rate = nest.iterations_per_second * nest.seconds / nest.user_seconds
    return {
        limit: seconds * rate
        for limit, seconds in needs(nest, ceilings).items()
        if seconds and not (nest.is_guessed and limit is Limit.CORE)
    }


def needs(nest: LoopNest, ceilings: Ceilings) -> dict[Limit, float]:
    """The seconds that one iteration needs of each resource."""
    return {
        Limit.BANDWIDTH: sum(_stream_seconds(nest, ceilings).values()),
        Limit.LATENCY: _latency_seconds(nest, ceilings),
        Limit.DEPENDENCY: _chain_seconds(nest),
        Limit.CORE: _core_seconds(nest, ceilings),
    }


def _stream_seconds(nest: LoopNest, ceilings: Ceilings) -> dict[str, float]:
    """By level: the time that an iteration's streams there need."""
    seconds = {}
    for level, read, mixed in (
        (MEMORY, ceilings.memory_read, ceilings.memory_mixed),
        (LAST_CACHE, ceilings.last_cache_read, ceilings.last_cache_mixed),
    ):
        arrays = [each for each in nest.arrays if each.level == level and _is_followed(each)]
        lines = sum(it.line_bytes if it.pattern.is_steady else it.bytes for it in arrays)
        stored = sum(each.store_bytes for each in arrays) / (sum(it.bytes for it in arrays) or 1)
        # The mixed probe stores a third of its bytes, and moves four lines for each three.
        part = min(3 * stored, 1)
        seconds[level] = lines * ((1 - part) / read + part * 0.75 / mixed)
    return seconds


def _latency_seconds(nest: LoopNest, ceilings: Ceilings) -> float:
    seconds = 0.0
    for each in _scattered(nest):
        is_chase = each.pattern is Pattern.CHASE
        miss = ceilings.latency_seconds if is_chase else ceilings.gather_seconds
        misses = each.streams if is_chase else max(each.line_bytes / 64, 0)
        seconds += misses * miss * (1 if each.level == MEMORY else CACHE_LATENCY)
    return seconds


def _chain_seconds(nest: LoopNest) -> float:
    if not nest.chain or not nest.chain.seconds:
        return 0
    length = (nest.trips or _WINDOW) * nest.instructions
    return nest.chain.seconds * min(length / _WINDOW, 1)


def _core_seconds(nest: LoopNest, ceilings: Ceilings) -> float:
    cycles = max(
        nest.instructions / _INSTRUCTIONS,
        nest.float_instructions / _FLOAT_INSTRUCTIONS,
        sum(each.loads for each in nest.arrays) / _LOADS,
        sum(each.stores for each in nest.arrays) / _STORES,
        sum(each.bytes for each in nest.arrays) / _CACHE_BYTES,
        1,
    )
    return max(cycles * ceilings.cycle_seconds, nest.divides * ceilings.divide_issue_seconds)
