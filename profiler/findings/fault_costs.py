"""How many page faults each object took, and the kernel's time for them."""

import math
import re
from functools import cached_property

import numpy as np

from hpcprof.formats.columns.grouping import distinct, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.query.accesses import TouchIndex
from hpcprof.profiler.query.query import Query

_MAPS_PAGES = re.compile(r"_*(GI_+)?(libc_)?(munmap|mmap|mremap|madvise|s?brk|free)(64)?$")
_LEAST_KERNEL_SECONDS = 0.02  # the kernel may count its time in ticks of up to 10 ms
_SLOWEST_FAULT = 1.5e-9  # seconds for each byte of the page, in a virtual machine
_MOST_PAGES_A_FAULT = 64  # on average; a huge page holds 512 small ones


class FaultCosts:
    """Arrays are by object, with a last entry for faults in no object."""

    def __init__(self, query: Query, touches: TouchIndex) -> None:
        self._query, self._profile = query, query.profile
        self._sums = sums = self._profile.sums.take(touches.faults)
        self.counts, self.samples = (
            sum_by(sums.object, each, len(self._profile.objects) + 1)
            for each in (sums.value, sums.samples)
        )

    def pages_a_fault(self, row: int) -> float:
        """The object's small pages for each of its faults: 1 or less if each took a fault."""
        pages = self._profile.objects.size[row] / self._query.index.page_size
        return float(pages / self.counts[row]) if self.counts[row] else math.inf

    def line(self, row: int) -> int:
        """The line that took most of an object's faults, as a frame."""
        sums = self._sums.take(np.flatnonzero(self._sums.object == row))
        lines, _ = self._query.code.accesses(sums.context, sums.site)
        return int(sum_by(lines, sums.value, len(self._profile.frames) + 1)[:-1].argmax())

    def has_small_pages(self, row: int) -> bool:
        return self.pages_a_fault(row) <= _MOST_PAGES_A_FAULT

    @cached_property
    def seconds(self) -> Array:
        """The kernel's time for mapping pages and taking them back, divided by the faults."""
        found: Array = self.counts / max(self.counts.sum(), 1) * self._kernel_seconds()
        return found

    @cached_property
    def shares(self) -> Array:
        """Of the CPU time, which the samples do not cover where the kernel cannot be sampled."""
        found: Array = self.seconds / (self._cpu_seconds or 1)
        return found

    @cached_property
    def _cpu_seconds(self) -> float:
        runs = self._runs
        table = self._profile.runs
        return float(np.nansum(table.kernel_seconds[runs] + table.user_seconds[runs]))

    @cached_property
    def _runs(self) -> Array:
        """Those that have samples, since a summary may study only some ranks."""
        return distinct(self._profile.threads.run[self._query.sums.thread])

    def _kernel_seconds(self) -> float:
        query, code, sums = self._query, self._query.code, self._query.sums
        kernel = float(np.nansum(self._profile.runs.kernel_seconds[self._runs]))
        if not query.is_time or query.selection.filters or kernel <= _LEAST_KERNEL_SECONDS:
            return 0
        in_kernel = code.is_kernel_context[sums.context]
        if not query.semantics.recovers_address or not query.values[in_kernel].any():
            return min(kernel, float(self.counts.sum()) * query.index.page_size * _SLOWEST_FAULT)
        # The kernel's time at an access of the program's is a page fault.
        names = filter(_MAPS_PAGES.match, self._profile.functions.name.tolist())
        for_pages = (sums.object != NONE) | code.tree.below(code.contexts_in(*names))[sums.context]
        sampled = query.values[in_kernel]
        return kernel * float(sampled[for_pages[in_kernel]].sum() / sampled.sum())
