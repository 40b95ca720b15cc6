"""`cache-conflict`: lines that would fit in the cache evict each other, since they share its sets.

A cache's set is chosen by the address within a way, and a way of L1 is one page of 4 KiB on nearly
every processor.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hpcprof.formats.columns.grouping import distinct
from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.findings import cured_loop
from hpcprof.profiler.findings.evidence import Evidence, Nest
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.query.loop_figures import CACHE
from hpcprof.profiler.query.loops import Limit, Pattern

_WAY = 4096  # bytes
_USUAL_L1 = 32 << 10
_LEAST_PERIOD = 512  # bytes; a stride with a smaller power of two still reaches many sets
_OVERFLOW = 2  # times the lines that the sets hold, so that few survive until they are reused
_FAR = 0.7  # of every ceiling; a loop that comes nearer loses little to conflicts


@dataclass(frozen=True)
class StrideConflict(Facts):
    kind = "cache-conflict"
    yields_to = ("stride", "cold-fields")
    stride: int
    cache_lines: int
    lines_held: int
    line_bytes: int
    is_nested: bool  # the loop around it does little else, so the two may be swapped

    @property
    def variant(self) -> str:
        """Each stride needs its own padding: a plane of padded rows may still fill whole ways."""
        return str(abs(self.stride))

    def advice(self, at: str) -> Advice:
        stride = abs(self.stride)
        return Advice(
            f"a stride of {figures.size(stride)} crowds the loop's lines into a few cache sets",
            f"One run of the inner loop touches {self.cache_lines:,} lines. The sets of L1 that "
            f"this stride reaches hold {self.lines_held}, so each line is evicted before its "
            "other elements are used.",
            f"Pad each row or plane that the loop at {at} steps over, from {stride:,} to "
            f"{stride + self.line_bytes:,} bytes. If you pad another dimension too, keep this "
            f"stride an odd multiple of {self.line_bytes}."
            + " Or swap the loop with the one around it."
            * self.is_nested,
        )


@dataclass(frozen=True)
class ArraysInStep(Facts):
    kind = "cache-conflict"
    is_by_object = False
    streams: int
    lines_held: int
    line_bytes: int

    def advice(self, at: str) -> Advice:
        return Advice(
            f"{self.streams} arrays advance in step through the same cache sets",
            f"The loop's accesses lie at the same offset in their pages, and a set of L1 holds "
            f"{self.lines_held} lines, so each line is evicted before it is used up.",
            f"Begin each array {self.line_bytes} bytes further into its page than the one before, "
            f"or split the loop at {at} into loops over fewer arrays.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    first_level = evidence.query.machines[0].cache_size(1) if evidence.nests else None
    for nest in evidence.nests:
        if max(nest.loop.bounds.values(), default=0) < _FAR or nest.loop.limit is Limit.LATENCY:
            yield from _by_stride(evidence, nest, first_level or _USUAL_L1)
            yield from _in_step(evidence, nest, (first_level or _USUAL_L1) // _WAY)


def _by_stride(evidence: Evidence, nest: Nest, cache: int) -> Iterator[Finding]:
    loop, line = nest.loop, evidence.line_size
    arrays = [
        it
        for it in loop.arrays
        if it.pattern is Pattern.STRIDED and math.gcd(it.stride or 1, _WAY) >= _LEAST_PERIOD
    ]
    if not arrays or not loop.trips:
        return
    main = max(arrays, key=lambda it: it.seconds)
    held = cache // math.gcd(main.stride or 1, _WAY)
    each = sum(max(it.loads, it.stores) for it in arrays)
    lines = round(loop.trips * each)
    # Padding helps only if the lines then stay in a cache until the loop runs again.
    if not _OVERFLOW * held <= lines <= evidence.cache_size // line:
        return
    moved = each + sum(it.stores for it in arrays)
    cured = cured_loop.packed(loop, arrays, evidence.level(sum(it.reach or 0 for it in arrays)))
    saving = cured_loop.saving(loop, cured, cured_loop.line_stalls(loop, moved, line))
    facts = StrideConflict(main.stride or 0, lines, held, line, loop.depth > 1)
    yield Finding(facts, evidence.objects_of([main, *arrays]), nest.rows, nest.share, saving)


def _in_step(evidence: Evidence, nest: Nest, ways: int) -> Iterator[Finding]:
    loop, line = nest.loop, evidence.line_size
    arrays = [it for it in loop.arrays if it.pattern is Pattern.UNIT and it.width < line]
    if sum(it.streams for it in arrays) <= ways:
        return
    streams = _most_in_one_set(evidence, nest)
    if streams <= ways:
        return
    cured = cured_loop.present_needs(loop)
    misses = sum(it.loads + it.stores for it in arrays)
    in_cache = all(it.level == CACHE for it in arrays)
    fastest, slowest = cured_loop.line_stalls(loop, misses, line)
    saving = cured_loop.saving(loop, cured, (fastest / 2, fastest if in_cache else slowest / 4))
    facts = ArraysInStep(streams, ways, line)
    yield Finding(facts, evidence.objects_of(arrays), nest.rows, nest.share, saving)


def _most_in_one_set(evidence: Evidence, nest: Nest) -> int:
    """Count the pages in which one iteration accesses the same set, at the same stride."""
    query, line = evidence.query, evidence.line_size
    rows = nest.rows[query.sums.object[nest.rows] != NONE]
    if not len(rows):
        return 0
    costliest = rows[query.values[rows].argmax()]
    loop = int(evidence.loops.of_frame[evidence.loops.instruction_of_sum[costliest]])
    pages = defaultdict(set)
    for subject in distinct(evidence.profile.walks.subject[evidence.profile.walks.loop == loop]):
        for walk in evidence.loops.walks(loop, int(subject)).values():
            if walk.address and walk.is_dense:
                pages[subject, walk.stride, walk.address % _WAY // line].add(walk.address // _WAY)
    return max(map(len, pages.values()), default=0)
