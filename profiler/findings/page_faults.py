"""`page-faults`: the kernel spends the time on handing over new memory, a small page at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcprof.profiler.findings import churn, cured_loop
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import LEAST_PART, Advice, Facts, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures

HUGE_PAGES_CURE = (
    "Use huge pages: run with GLIBC_TUNABLES=glibc.malloc.hugetlb=1, or call "
    "madvise(MADV_HUGEPAGE) on the block; hpcprof-py tune tries both."
)
_LEAST_BY_HUGE_PAGES = 0.25  # the kernel may have to compact memory, or a hypervisor to supply it
# Seconds of a fault. What it takes beyond this, a hypervisor spends on supplying the page, and
# spends on each part of a huge page too.
_HANDLING = 1.5e-6
_FEWEST_HUGE_BYTES = 8 << 20  # the two ends of a block stay in small pages
_SPARSE = 2  # pages for each one that is touched; a huge page is cleared whole
_BY_POPULATING = 0.0, 0.6  # a file's pages must still be mapped, though in one call
_FAULT_AROUND = 4  # pages; the kernel maps up to 16 of a file at each fault
_UNSAMPLED = 1.15  # the run also loses the pages' release at exit, and some misses of the TLB


@dataclass(frozen=True)
class PageFaults(Facts):
    kind = "page-faults"
    is_by_object = False
    page_faults: int
    page_bytes: int
    fault_seconds: float
    is_file: bool

    @property
    def variant(self) -> str:
        return "file" * self.is_file

    def advice(self, at: str) -> Advice:
        page = figures.size(self.page_bytes)
        return Advice(
            f"the kernel maps it in pages of {page}, one fault at a time",
            f"It took about {self.page_faults:,} page faults of "
            f"{self.fault_seconds * 1e6:.1f} microseconds each. The kernel's time for pages is "
            "divided among the objects by their faults.",
            f"Map the file with MAP_POPULATE before {at} reads it, or read it piece by piece into "
            "one buffer."
            if self.is_file
            else f"{HUGE_PAGES_CURE} Or touch less new memory at {at}.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    query, objects, costs = evidence.query, evidence.profile.objects, evidence.faults
    is_costly = costs.shares[:-1] >= LEAST_PART
    if not is_costly.any():
        return
    is_costly &= ~churn.refaulted_objects(evidence)
    in_kernel = np.flatnonzero(query.code.is_kernel_context[query.sums.context])
    ceilings = next((it.loop.ceilings for it in evidence.nests), None) or cured_loop.USUAL
    clearing = query.index.page_size / ceilings.memory_mixed
    for row in np.flatnonzero(is_costly).tolist():
        if not costs.has_small_pages(row):
            continue
        is_file = bool(objects.kind[row] == "mapping") and costs.pages_a_fault(row) > _FAULT_AROUND
        seconds, count = float(costs.seconds[row]), int(costs.counts[row])
        # At best, all that remains is to clear the pages at the memory's bandwidth.
        most = max(seconds - clearing * count, 0) * _UNSAMPLED
        least = _LEAST_BY_HUGE_PAGES * min(most, _HANDLING * count)
        saving = Saving(least * _suits_huge_pages(evidence, row), most)
        yield Finding(
            PageFaults(count, query.index.page_size, seconds / count, is_file),
            [row],
            in_kernel[query.sums.object[in_kernel] == row],
            float(costs.shares[row]),
            Saving.of(seconds, *_BY_POPULATING) if is_file else saving,
            site=costs.line(row),
            other_samples=int(costs.samples[row]),
        )


def _suits_huge_pages(evidence: Evidence, row: int) -> bool:
    """Whether it is sure to get them from malloc, and to use what they hold."""
    objects = evidence.profile.objects
    is_large = objects.kind[row] == "heap" and objects.size[row] >= _FEWEST_HUGE_BYTES
    return bool(is_large) and evidence.faults.pages_a_fault(row) <= _SPARSE
