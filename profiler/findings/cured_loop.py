"""What a loop would save once cured, from the time that an iteration needs of each resource.

At best the resources overlap, and the slowest sets the time, as in the roofline model. At worst
the time for memory adds to that in the core, where a chain still overlaps the other instructions.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.query.ceilings import Ceilings
from hpcprof.profiler.query.limits import CACHE_LATENCY, needs
from hpcprof.profiler.query.loops import Limit, LoopArray, LoopNest, Pattern

Needs = dict[Limit, float]  # seconds for one iteration

# A server's core of today, for a profile whose run was too short to have its machine probed.
USUAL = Ceilings(
    cycle_seconds=0.33e-9,
    add_seconds=1e-9,
    multiply_seconds=1.3e-9,
    divide_seconds=4.5e-9,
    divide_issue_seconds=1.4e-9,
    memory_read=12e9,
    memory_mixed=15e9,
    last_cache_read=40e9,
    last_cache_mixed=40e9,
    latency_seconds=100e-9,
    gather_seconds=10e-9,
)
_MARGIN = 1.25  # the error of the model's counts and ceilings, either way


def ceilings_of(nest: LoopNest) -> Ceilings:
    return nest.ceilings or USUAL


def present_needs(nest: LoopNest) -> Needs:
    return needs(nest, ceilings_of(nest))


def needs_with(nest: LoopNest, change: Callable[[LoopArray], LoopArray]) -> Needs:
    """The needs of the same loop, with its arrays changed."""
    return present_needs(replace(nest, arrays=tuple(map(change, nest.arrays))))


def packed(nest: LoopNest, arrays: Collection[LoopArray], level: str) -> Needs:
    """The needs of the loop if it ran through these arrays in order, and they fitted `level`."""
    return needs_with(
        nest,
        lambda it: (
            replace(it, pattern=Pattern.UNIT, line_bytes=it.bytes, level=level)
            if it in arrays
            else it
        ),
    )


def own_seconds(nest: LoopNest) -> float:
    """Its time outside the kernel and its callees."""
    return nest.user_seconds - nest.call_seconds


def iteration_seconds(nest: LoopNest) -> float | None:
    if not nest.iterations_per_second:
        return None
    return own_seconds(nest) / nest.seconds / nest.iterations_per_second


def saving(
    nest: LoopNest,
    cured: Needs,
    stalls: tuple[float, float] = (0, 0),
    may_halve: Limit | None = None,
) -> Saving:
    """Without a measured speed, an iteration takes its needs, or the range in `stalls` if more.

    `may_halve` is a need that the compiler may halve once more, though the cure does not ask it to.
    """
    present = present_needs(nest)
    fastest, slowest = max(*present.values(), stalls[0]), max(_at_worst(present), stalls[1])
    if measured := iteration_seconds(nest):
        fastest = slowest = measured
    # The model may overrate a need, but none can exceed the time that an iteration takes now.
    left = {limit: min(seconds, slowest) for limit, seconds in cured.items()}
    at_best = max(it / 2 if limit is may_halve else it for limit, it in left.items())
    return Saving.of(
        own_seconds(nest), 1 - _at_worst(left) * _MARGIN / fastest, 1 - at_best / _MARGIN / slowest
    )


def _at_worst(needs: Needs) -> float:
    in_core = max(needs[Limit.CORE], needs[Limit.DEPENDENCY])
    return in_core + needs[Limit.BANDWIDTH] + needs[Limit.LATENCY]


def line_stalls(nest: LoopNest, lines: float, line_size: int) -> tuple[float, float]:
    """The time of so many misses of L2: if they stream from the last cache, and if each waits."""
    ceilings = ceilings_of(nest)
    return (
        lines * line_size / ceilings.last_cache_read,
        lines * ceilings.latency_seconds * CACHE_LATENCY,
    )
