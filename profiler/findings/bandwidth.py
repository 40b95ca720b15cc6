"""`bandwidth-bound`: a loop streams its arrays about as fast as memory can deliver them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.findings import cured_loop
from hpcprof.profiler.findings.evidence import Evidence, Nest
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.figures import listed
from hpcprof.profiler.query.loop_figures import CACHE, MEMORY
from hpcprof.profiler.query.loops import Limit, LoopArray, LoopNest, Pattern

_LEAST_CUT = 0.2  # of the bytes: one stream in five, or the indices of a sparse matrix halved
_FEWEST_SWEEPS = 2  # a single pass mostly pays for page faults


@dataclass(frozen=True)
class Streaming(Facts):
    kind = "bandwidth-bound"
    is_by_object = False
    yields_to = ("stride", "cold-fields", "needless-copy", "cache-conflict")
    arrays: list[str]
    working_set_bytes: int
    last_level_cache_bytes: int
    bytes_per_iteration: int
    instructions_per_iteration: int
    bytes_per_second: float
    nearness: float
    is_sparse: bool

    def advice(self, at: str) -> Advice:
        ways = (
            "use narrower values and indices, or apply the matrix to several vectors at once"
            if self.is_sparse
            else "fuse the loops over these arrays, take one cache-sized block through several "
            "steps, or use a narrower type"
        )
        return Advice(
            f"the loop streams its arrays at {self.nearness:.0%} of the memory's bandwidth",
            f"It moves {self.bytes_per_second / 1e9:.1f} GB/s in each thread through "
            f"{listed(self.arrays)}. They cover {figures.size(self.working_set_bytes)}, and the "
            f"last-level cache holds {figures.size(self.last_level_cache_bytes)}. Each iteration "
            f"moves {self.bytes_per_iteration} bytes in {self.instructions_per_iteration} "
            "instructions.",
            f"Move fewer bytes at {at}: {ways}.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    for nest in evidence.nests:
        loop = nest.loop
        arrays = [it for it in loop.arrays if it.level == MEMORY and it.bytes]
        if loop.limit is not Limit.BANDWIDTH or not arrays or not loop.bytes_per_second:
            continue
        if not loop.nearness:
            continue  # it outruns the memory, as in pages that the kernel has just cleared
        covered = sum(it.reach or 0 for it in arrays)
        if loop.bytes_per_second * loop.seconds < _FEWEST_SWEEPS * covered:
            continue
        objects = evidence.objects_of(arrays)
        facts = Streaming(
            arrays=evidence.names(objects) or ["arrays that have no name"],
            working_set_bytes=covered * loop.threads,
            last_level_cache_bytes=evidence.last_cache_size,
            bytes_per_iteration=round(sum(it.bytes for it in loop.arrays)),
            instructions_per_iteration=round(loop.instructions),
            bytes_per_second=loop.bytes_per_second,
            nearness=loop.nearness,
            is_sparse=_is_sparse_product(loop),
        )
        # The whole loop is to change, and not the line or inlined operator that waits longest.
        code = evidence.query.code
        is_own = code.role(loop.frame) is Role.USER and code.site(loop.frame)
        site = loop.frame if is_own and objects else NONE
        yield Finding(facts, objects, nest.rows, nest.share, _saving(nest), site=site)


def _is_sparse_product(loop: LoopNest) -> bool:
    """Whether it adds up one gathered element for each index. A mesh's loops gather many.

    The objects do not tell, since one loop may serve several vectors and levels of a grid.
    """
    gathered, streamed = (
        sum(it.loads for it in loop.arrays if it.pattern is pattern)
        for pattern in (Pattern.INDIRECT, Pattern.UNIT)
    )
    return 0 < gathered <= streamed and loop.chain is not None and loop.chain.kind == "reduction"


def _saving(nest: Nest) -> Saving:
    """From a few bytes fewer, to all of them coming from the cache."""

    def cached(array: LoopArray) -> LoopArray:
        return replace(array, level=CACHE)

    most = cured_loop.saving(nest.loop, cured_loop.needs_with(nest.loop, cached)).high
    # Only the part of the time that no other resource needs responds to fewer bytes.
    return Saving(min(most / 2, _LEAST_CUT * cured_loop.own_seconds(nest.loop)), most)
