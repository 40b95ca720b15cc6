"""`pointer-chasing` and `random-access`: loops that wait for loads which no prefetcher foresees."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.findings import cured_loop
from hpcprof.profiler.findings.evidence import NO_ROWS, Evidence, Nest
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.page_faults import HUGE_PAGES_CURE
from hpcprof.profiler.findings.sparse import sparse_accesses
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.query.loop_figures import LAST_CACHE, MEMORY
from hpcprof.profiler.query.loops import Limit, LoopArray, LoopNest, Pattern

_LARGEST_NODE = 4096  # bytes; a block larger than a page is taken for an array of nodes
_LEAST_WORKING_SET = 2  # times L2, so that most loads of a random traversal miss it
_SCATTERED = Pattern.CHASE, Pattern.INDIRECT, Pattern.IRREGULAR
_CONTAINERS = {
    "hash table": re.compile(r".*(_Hashtable|__hash_table|unordered_(multi)?(map|set))"),
    "tree": re.compile(r".*(_Rb_tree|__tree\b)"),
}
_FEW_WAITS = 0.1  # of a loop's time
_TLB_ENTRIES = 2048
# A core looks about 300 instructions ahead, and keeps about 16 misses in flight.
_INSTRUCTIONS_TO_OVERLAP = 20
# Parts of the wait that each cure removes, at least and at most.
_BY_HUGE_PAGES = 0.1, 0.45  # of loads that miss the TLB: the page walk
_BY_PREFETCHING = 0.1, 0.6
_BY_REPLACING = {
    "hash table": (0.4, 0.85),  # one independent miss in place of two or three dependent ones
    "tree": (0.3, 0.8),  # a search still has a few dependent misses
}

_CHASE_CURES = {
    "list": "Keep the elements in one array, in the order in which {} traverses them, or allocate "
    "them in that order from a pool.",
    "indices": "Store the elements in the order in which {} traverses them, or interleave several "
    "traversals, so that their cache misses overlap.",
    "hash table": "For the lookups at {}, use a hash table with open addressing, which keeps its "
    "entries in one array.",
    "tree": "For the searches at {}, use a sorted array or a B-tree; or, if the order does not "
    "matter, a hash table with open addressing.",
}


@dataclass(frozen=True)
class PointerChasing(Facts):
    kind = "pointer-chasing"
    working_set_bytes: int
    l2_bytes: int
    object_count: int
    block_bytes: int
    structure: str

    @property
    def variant(self) -> str:
        return self.structure

    def advice(self, at: str) -> Advice:
        spread = f" in {self.object_count} objects" if self.object_count > 1 else ""
        return Advice(
            "the loop must load each element to learn where the next one is",
            "Each address depends on the load before it, so cache misses cannot overlap. The "
            f"elements lie over {figures.size(self.working_set_bytes)}{spread}, and L2 holds "
            f"{figures.size(self.l2_bytes)}.",
            _CHASE_CURES[self.structure].format(at),
        )


@dataclass(frozen=True)
class RandomAccess(Facts):
    kind = "random-access"
    is_by_object = False
    yields_to = ("true-sharing", "false-sharing")
    working_set_bytes: int
    l2_bytes: int
    page_bytes: int | None  # None if its page faults do not show small pages
    tlb_miss_fraction: float
    misses_overlap: bool

    def advice(self, at: str) -> Advice:
        evidence = (
            f"The addresses are scattered over {figures.size(self.working_set_bytes)}, and L2 "
            f"holds {figures.size(self.l2_bytes)}."
        )
        cures = []
        if self.page_bytes and self.tlb_miss_fraction:
            evidence += (
                f" With pages of {figures.size(self.page_bytes)}, about "
                f"{self.tlb_miss_fraction:.0%} of the accesses also miss the TLB."
            )
            cures.append(HUGE_PAGES_CURE)
        if self.misses_overlap:
            evidence += " The loop is short, so its misses overlap as far as the machine allows."
            cures.append(f"At {at}, sort or renumber the indices so that neighbours share lines.")
        else:
            cures.append(
                f"At {at}, prefetch what will be needed about 16 iterations later "
                "(__builtin_prefetch), or sort the accesses by address."
            )
        limit = ", at the machine's limit for those" * self.misses_overlap
        return Advice(f"the loop waits for scattered accesses{limit}", evidence, " ".join(cures))


def find(evidence: Evidence) -> Iterator[Finding]:
    waiting = [(it, arrays) for it in evidence.nests if (arrays := _scattered(evidence, it))]
    chased = {it.object for _, arrays in waiting for it in arrays if it.pattern is Pattern.CHASE}
    untold = np.ones(len(evidence.query.sums), bool)
    for nest, _ in waiting:
        untold[nest.rows] = False
    for nest, arrays in waiting:
        objects = evidence.objects_of(arrays)
        rows = nest.rows[np.isin(evidence.query.sums.object[nest.rows], objects)]
        if _is_unsampled(nest.loop):
            rows = nest.rows
        part = Nest(nest.loop, rows, evidence.share(rows))
        # A probe of a hash table follows only one link, in a loop that has no chain of its own.
        if linked := [row for row in objects if row in chased]:
            objects = list(dict.fromkeys([*linked, *objects]))
            yield _chasing(evidence, part, arrays, objects, untold)
        elif len(rows):
            yield _random(evidence, part, arrays, objects)


def _scattered(evidence: Evidence, nest: Nest) -> list[LoopArray]:
    """The arrays that a loop waits for, the longest wait first."""
    if nest.loop.limit is not Limit.LATENCY:
        return []
    if any(np.isin(it.rows, nest.rows).any() for it in sparse_accesses(evidence)):
        return []  # what looks irregular beside a large stride is mostly another such stride
    arrays = [
        it
        for it in nest.loop.arrays
        if it.pattern in _SCATTERED and not it.in_step and it.object != NONE
        if (it.reach or 0) > evidence.cache_size
        if (it.seconds and len(evidence.beyond_cache.get(it.object, ())))
        or _is_unsampled(nest.loop)
        if not evidence.query.index.is_stack[it.object]
    ]
    if _working_set(arrays) <= _LEAST_WORKING_SET * evidence.cache_size:
        return []
    return sorted(arrays, key=lambda it: -it.seconds)


def _is_unsampled(loop: LoopNest) -> bool:
    """Whether its samples land too far after the loads that it waits for to name them."""
    return sum(it.seconds for it in loop.arrays) < _FEW_WAITS * loop.user_seconds


def _working_set(arrays: list[LoopArray]) -> int:
    reaches = {it.object: it.reach or 0 for it in sorted(arrays, key=lambda it: it.reach or 0)}
    return sum(reaches.values())


def _chasing(
    evidence: Evidence, nest: Nest, arrays: list[LoopArray], objects: list[int], untold: Array
) -> Finding:
    """`untold` marks the sums that no finding has yet. A container's finding takes its own."""
    size, block = _working_set(arrays), int(evidence.profile.objects.size[objects[0]])
    made, rows = evidence.profile.objects.context[objects], nest.rows
    structure = next(
        (name for name, it in _CONTAINERS.items() if evidence.contexts_under(it)[made].any()),
        "list" if block <= _LARGEST_NODE else "indices",
    )
    if structure in _CONTAINERS:
        # Another container replaces the whole loop, and a lookup's first miss, which is in none.
        others = np.concatenate([evidence.beyond_cache.get(row, NO_ROWS) for row in objects])
        others = others[untold[others]]
        untold[others], rows = False, np.append(rows, others)
        seconds = nest.loop.user_seconds + evidence.seconds(others)
        saving = Saving.of(seconds, *_BY_REPLACING[structure])
    else:
        cured = cured_loop.packed(nest.loop, arrays, evidence.level(size))
        saving = cured_loop.saving(nest.loop, cured | {Limit.DEPENDENCY: 0})
        if structure == "indices" and nest.loop.branches >= 1:
            saving = saving._replace(low=0)  # it may be a search, which has no one order
    facts = PointerChasing(size, evidence.cache_size, len(objects), block, structure)
    fields = evidence.field_names(evidence.query.rows[rows])
    return Finding(facts, objects, rows, evidence.share(rows), saving, fields)


def _random(evidence: Evidence, nest: Nest, arrays: list[LoopArray], objects: list[int]) -> Finding:
    loop, size, page = nest.loop, _working_set(arrays), evidence.query.index.page_size
    has_small_pages = evidence.faults.has_small_pages(objects[0])
    tlb_misses = max(1 - _TLB_ENTRIES * page / size, 0) if has_small_pages else 0.0
    # A branch may depend on the missing load, and the core seldom guesses its way past several.
    misses = sum(max(it.loads, it.stores) for it in arrays)
    overlaps = loop.instructions <= _INSTRUCTIONS_TO_OVERLAP * misses and not (
        loop.branches >= misses / 2 or loop.calls or loop.atomics
    )
    fractions = [
        1 - (1 - walk * tlb_misses) * (1 - early * (not overlaps))
        for walk, early in zip(_BY_HUGE_PAGES, _BY_PREFETCHING, strict=True)
    ]
    if not any(it.level == MEMORY for it in arrays):
        fractions[0] = 0  # the core may hide the last cache's latency already
    saving = Saving.of(evidence.seconds(nest.rows), *fractions)
    if overlaps:  # at best, a better order brings the data one level nearer
        nearer = cured_loop.needs_with(
            loop, lambda it: replace(it, level=LAST_CACHE) if it in arrays else it
        )
        saving = saving._replace(high=max(saving.high, cured_loop.saving(loop, nearer).low))
    facts = RandomAccess(
        size, evidence.cache_size, page if has_small_pages else None, tlb_misses, overlaps
    )
    return Finding(facts, objects, nest.rows, nest.share, saving)
