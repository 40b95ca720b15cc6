"""`stride`: a hot inner loop skips whole cache lines, as when it runs down a matrix's columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpcprof.profiler.findings.evidence import Evidence, is_swept_again
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.sparse import SparseAccess, saving_if_dense, sparse_accesses
from hpcprof.profiler.presentation import figures

Remedy = Literal["pack", "tile", "interchange"]
_CURES: dict[Remedy, str] = {
    "pack": "Keep the elements that the loop at {at} uses in an array of their own.",
    "tile": "Reorder the loops at {at} so that the innermost varies the {index} index of every "
    "array; if none does, transpose this array or work in tiles of about 32 by 32.",
    "interchange": "Swap the loops at {at}, so that the innermost varies the {index} index.",
}


@dataclass(frozen=True)
class LargeStride(Facts):
    kind = "stride"
    yields_to = ("needless-copy",)
    stride: int
    used_bytes: int
    used_fraction: float
    span_bytes: int
    l2_bytes: int
    remedy: Remedy
    is_column_major: bool

    def advice(self, at: str) -> Advice:
        stride = figures.size(abs(self.stride))
        return Advice(
            f"the inner loop has a stride of {stride}",
            f"Each iteration advances {stride} and uses {self.used_bytes} bytes, "
            f"{self.used_fraction:.0%} of the cache lines that it fetches. The sampled addresses "
            f"span {figures.size(self.span_bytes)}, and L2 holds {figures.size(self.l2_bytes)}.",
            _CURES[self.remedy].format(at=at, index="first" if self.is_column_major else "last"),
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    for access in sparse_accesses(evidence):
        if access.is_of_fields or access.is_interleaved or abs(access.stride) < evidence.line_size:
            continue
        # The loop may read each row's first element and leave the rest of the row to a callee.
        if not access.start_varies and evidence.profile.loops.has_calls[access.use.loop]:
            continue
        if access.start_varies or is_swept_again(access.touches, access.stride):
            facts = LargeStride(
                stride=access.stride,
                used_bytes=access.used_bytes,
                used_fraction=access.density,
                span_bytes=int(np.ptp(access.touches.address)),
                l2_bytes=evidence.cache_size,
                remedy=_remedy(access),
                is_column_major=evidence.is_fortran(access.rows),
            )
            size = facts.span_bytes * (access.density if facts.remedy == "pack" else 1)
            saving = saving_if_dense(evidence, access, int(size))
            if facts.remedy == "tile" and _is_reused_from_l2(evidence, access):
                saving = saving._replace(low=0, may_fail=True)
            yield Finding(facts, [access.use.object], access.rows, access.share, saving)


def _is_reused_from_l2(evidence: Evidence, access: SparseAccess) -> bool:
    """Whether one run's lines stay in L2 for the next, which is most of what tiles would bring."""
    nest = evidence.nest_of(access.rows)
    if not nest or not nest.loop.trips:
        return False
    return nest.loop.trips * sum(it.line_bytes for it in nest.loop.arrays) <= evidence.cache_size


def _remedy(access: SparseAccess) -> Remedy:
    if not access.start_varies:
        return "pack"
    # Swapping the loops would only move the stride to an array that has unit stride now.
    if any(it.is_dense and it.object != access.use.object for it in access.use.walks.values()):
        return "tile"
    return "interchange"
