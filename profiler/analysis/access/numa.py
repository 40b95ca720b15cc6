"""The NUMA node of each sample's CPU and of the page that it touched."""

import errno

import numpy as np

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.process.memory import page_nodes
from hpcprof.profiler.analysis.process.saved_states import SavedStates
from hpcprof.profiler.system.topology import Machine
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.snapshots import Indices

_STALE = 1_000_000_000  # nanoseconds, after which the kernel may have moved a page
_OWN_PAGES = 128 << 10  # malloc may unmap a block of this size when it is freed


class NumaNodes:
    def __init__(
        self,
        builder: ProfileBuilder,
        machine: Machine,
        can_inspect: bool,
        heap: Heap | None,
        saved: SavedStates,
    ) -> None:
        self._builder = builder
        self._can_inspect = can_inspect
        self._heap = heap
        self._saved = saved
        self._only_node = next(iter(machine.nodes)) if len(machine.nodes) == 1 else None
        # The last entry answers for a CPU that is unknown or beyond the description.
        self._node_of_cpu = np.full(max(machine.node_of_cpu, default=0) + 2, NONE)
        self._node_of_cpu[list(machine.node_of_cpu)] = list(machine.node_of_cpu.values())

    def fill(self, batch: Batch) -> None:
        last = len(self._node_of_cpu) - 1
        batch.sums.cpu_node[:] = self._node_of_cpu[np.clip(batch.samples.cpu, NONE, last)]
        rows = batch.with_address()
        if self._only_node is not None:
            batch.sums.page_node[rows] = self._only_node
            return
        rows = rows[batch.exact[rows]]
        if self._can_inspect:
            fresh = batch.samples.time[rows] > sample_clock.now_ns() - _STALE
            if fresh.any():
                self._query_page_nodes(batch, rows[fresh])
        if self._saved.knows(batch.space.pid):
            self._recall_page_nodes(batch, rows[batch.sums.page_node[rows] == NONE])

    def _recall_page_nodes(self, batch: Batch, rows: Indices) -> None:
        pid, times, addresses = batch.space.pid, batch.samples.time[rows], batch.address[rows]
        nodes, saved_at = self._saved.page_nodes(pid, times, addresses)
        if self._heap and len(rows):
            # The answer may be about whatever else was mapped there at the time.
            ours, then = (self._heap.resolve(pid, each, addresses) for each in (times, saved_at))
            nodes[(ours.alloc_tick != then.alloc_tick) & (ours.size >= _OWN_PAGES)] = NONE
        batch.sums.page_node[rows] = nodes

    def _query_page_nodes(self, batch: Batch, rows: Indices) -> None:
        pid, addresses = batch.space.pid, batch.address[rows]
        try:
            nodes = page_nodes(pid, addresses)
        except OSError as error:
            # Any other error means that the process has ended.
            if error.errno in (errno.EPERM, errno.EACCES, errno.ENOSYS):
                self._builder.note("move_pages was refused, so the nodes of pages are unknown.")
            return
        if self._heap:
            # The answer may be about whatever has been mapped there since.
            blocks = self._heap.resolve(pid, batch.samples.time[rows], addresses)
            nodes[blocks.freed & (blocks.size >= _OWN_PAGES)] = NONE
        batch.sums.page_node[rows] = nodes
