"""Which data object holds each sampled address: a heap block, a static, a stack or a mapping."""

import mmap
from collections import defaultdict

import numpy as np

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import SKIPPED
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.code.frames import Frames
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.hotness import Hotness, Shares
from hpcprof.profiler.analysis.objects.allocation_contexts import AllocationContexts
from hpcprof.profiler.analysis.objects.pools import Pools
from hpcprof.profiler.analysis.objects.records import DataObject, ObjectTable
from hpcprof.profiler.analysis.objects.stack_variables import StackVariables
from hpcprof.profiler.analysis.objects.statics import Statics
from hpcprof.profiler.analysis.objects.unseen import UnseenBlocks, is_go, why_unseen
from hpcprof.profiler.analysis.objects.uses import Uses
from hpcprof.profiler.analysis.process.address_space import ANONYMOUS, AddressSpace, Mapping
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.snapshots import Indices, Mask, Words
from hpcprof.unwind.stack.memory import RED_ZONE

_STACK = {"kind": "stack", "name": "stack"}  # all that no larger variable accounts for
_SKIPPED = {"kind": "heap", "name": SKIPPED}
_HEAP_LOG = "/memfd:hpcprof-"  # ours, and none of the program's data
_UNNAMED = {"[heap]": "[heap]", ANONYMOUS: "[anonymous]"}
_SMALLEST_CHASED = 64 << 10


class DataObjects:
    def __init__(
        self,
        builder: ProfileBuilder,
        frames: Frames,
        heap: tuple[Heap, AllocationContexts] | None,
        attached: bool,
    ) -> None:
        self._builder = builder
        self._heap = heap
        self._unseen = UnseenBlocks() if attached else None
        self._records = ObjectTable(builder)
        self._statics = Statics(frames, self._records)
        self._stack_variables = StackVariables(frames, self._records)
        self._pools = Pools(builder)
        self._uses = Uses(builder, self._records, self._pools)
        self._shares, self._site_shares = Shares(), Shares()
        self._stack: DataObject | None = None
        self._block_sizes: Indices = np.zeros(0, np.int64)  # by sample of the batch in hand

    def fill(self, batch: Batch) -> None:
        """Set `sums.object`, `sums.field` and `details.offset`.

        Only samples of events that were asked for make DWARF worth reading.
        """
        rows, counted = batch.with_address(), batch.asked_for
        self._block_sizes = np.zeros(len(batch), np.int64)
        # Each kind gets what the ones before it left.
        for find in (self._heap_blocks, self._statics.fill, self._stacks):
            if len(rows):
                find(batch, rows)
                rows = rows[batch.sums.object[rows] == NONE]
        paths = self._mappings(batch, rows)
        site_hotness = self._site_shares.classify(batch.access_site[counted])
        # Looking for a thread's variable means reading DWARF, and none lies among the blocks.
        self._statics.fill_thread_locals(batch, site_hotness, but=rows[paths == "[heap]"])
        self._skipped_blocks(batch, rows[np.isin(paths, list(_UNNAMED))])
        self._automatic_arrays(batch, site_hotness)
        self._drop_small_chase_starts(batch)
        batch.details.offset[~batch.exact] = NONE
        hotness_of = self._shares.classify(batch.sums.object[counted])
        for row, members in rows_by_value(batch.sums.object):
            found = self._records.by_row.get(row)
            if found is None or found.identity in (_STACK, _SKIPPED):
                continue
            found.hotness = max(found.hotness, hotness_of[row])
            is_major = hotness_of[row] is Hotness.MAJOR
            if self._heap and is_major and _hides_blocks(found, batch.space):
                self._builder.note(why_unseen(batch.space))
            if self._heap and self._heap[1].python.adopt(row, found.identity.get("context", NONE)):
                continue
            self._describe_block(found)
            if len(members := members[counted[members]]):
                sizes = self._block_sizes[members] if found.heap_contexts else found.size
                self._uses.study(batch, found, members, sizes, site_hotness)

    def resolve_addresses(
        self, batch: Batch, rows: Indices, addresses: Words, exact: Mask
    ) -> Batch:
        """Find the objects and offsets of other addresses at these samples, without counting."""
        other = batch.with_addresses(rows, addresses, exact)
        forget_shim_accesses(other)
        self.fill(other)
        return other

    def site_of(self, row: int) -> int:
        """The frame that allocated an object, where it is known."""
        found = self._records.by_row.get(self._pools.whole_of.get(row, row))
        return int(found.identity.get("site", NONE)) if found else NONE

    def _describe_block(self, block: DataObject) -> None:
        if self._heap is None or block.is_described or not block.heap_contexts:
            return
        site, named = self._heap[1].describe(min(block.heap_contexts), block.hotness)
        self._records.move(block, site)
        if named is not None:
            block.is_described = True
            self._records.describe(block, named.name or block.name, named.type)
            block.is_named_by_use &= not named.name
            block.is_typed_by_use = False

    def _drop_small_chase_starts(self, batch: Batch) -> None:
        """Drop the object at a pointer chase's start if it is small, as a list head is."""
        rows = np.flatnonzero(batch.walk_start & (batch.sums.object != NONE))
        for row, members in rows_by_value(batch.sums.object[rows]):
            found = self._records.by_row[row]
            size = found.size
            if self._heap and found.heap_contexts:
                size = self._heap[0].allocated_bytes(found.heap_contexts)
            if size < _SMALLEST_CHASED:
                batch.sums.object[rows[members]] = NONE

    def _heap_blocks(self, batch: Batch, rows: Indices) -> None:
        if self._heap is None:
            return
        heap, contexts = self._heap
        blocks = heap.resolve(batch.space.pid, batch.samples.time[rows], batch.address[rows])
        found = [pair for pair in rows_by_value(blocks.context) if pair[0] != NONE]
        self._block_sizes[rows] = blocks.size
        contexts.name(context for context, _ in found)
        sampled: dict[int, set[int]] = defaultdict(set)
        for context, members in found:
            origin = contexts.named[context]
            is_pythons = origin.context == contexts.python.own_context
            block = self._records.get(
                int(blocks.size[members].max()),
                kind="mapping" if blocks.mapped[members[0]] and not is_pythons else "heap",
                context=origin.context,
                site=contexts.sites[origin.context],
            )
            block.heap_contexts = sampled[block.row]
            block.heap_contexts.add(context)
            batch.sums.object[rows[members]] = block.row
            starts = blocks.start[members].astype(np.uint64)
            batch.details.offset[rows[members]] = batch.address[rows[members]] - starts

    def _stacks(self, batch: Batch, rows: Indices) -> None:
        """Name stack accesses. A thread's own run from its stack pointer to its outermost frame."""
        stacks, pointer = batch.stacks, batch.snapshots.stack_pointer[rows]
        outermost = np.maximum(stacks.start[rows + 1] - 2, stacks.start[rows])
        top = np.maximum(stacks.cfa[outermost], pointer)
        # A truncated stack ends in the very frame that was too large to copy.
        last_cfa = stacks.cfa[stacks.start[rows + 1] - 1]
        top = np.where(stacks.whole[rows], top, np.maximum(top, last_cfa))
        own = (batch.address[rows] + np.uint64(RED_ZONE) >= pointer) & (batch.address[rows] < top)
        if own.any():
            self._stack = self._records.get(NONE, **_STACK)
            batch.sums.object[rows[own]] = self._stack.row
            self._stack_variables.fill(batch, rows[own])
        self._stack_variables.fill_from_other_threads(batch, rows[~own])

    def _automatic_arrays(self, batch: Batch, hotness_of: dict[int, Hotness]) -> None:
        if self._stack and (sites := batch.sites):
            self._stack_variables.fill_sized_at_run_time(
                batch,
                np.flatnonzero(batch.sums.object == self._stack.row),
                lambda site: (
                    sites[site].binary,
                    self._uses.pointer(site, sites[site], hotness_of[site]),
                ),
            )

    def _mappings(self, batch: Batch, rows: Indices) -> Array:
        """Returns the path of each row's mapping."""
        pages = batch.address[rows] & ~np.uint64(mmap.PAGESIZE - 1)
        found = batch.space.mappings_at(batch.samples.time[rows], pages)
        objects = {each: self._mapping_object(each, batch) for each in dict.fromkeys(found)}
        batch.sums.object[rows] = [objects[mapping] for mapping in found]
        return np.array([mapping.path if mapping else "" for mapping in found], object)

    def _skipped_blocks(self, batch: Batch, rows: Indices) -> None:
        """Outside the allocator, what lies between the followed blocks is skipped ones."""
        if not (self._heap and len(rows := rows[batch.sums.object[rows] == NONE])):
            return
        rows = rows[self._heap[0].has_skipped(batch.space.pid, batch.samples.time[rows])]
        if len(rows):
            hooks = np.append(0, np.cumsum(_in_shim(batch.space, batch.stacks.pc)))
            rows = rows[np.diff(hooks[batch.stacks.start])[rows] == 0]
        if len(rows):
            batch.sums.object[rows] = self._records.get(NONE, **_SKIPPED).row

    def _mapping_object(self, mapping: Mapping | None, batch: Batch) -> int:
        if mapping is None or mapping.path.startswith(_HEAP_LOG):
            return NONE
        if mapping.path == "[stack]":
            return self._records.get(NONE, **_STACK).row
        if mapping.path in _UNNAMED:
            # With the heap followed, what is left is freed memory and the allocator's own.
            if self._heap and self._heap[0].followed(batch.space.pid, batch.samples.time[0]):
                return NONE
            name = self._unseen.name(mapping) if self._unseen else _UNNAMED[mapping.path]
            return self._records.get(mapping.end - mapping.start, kind="mapping", name=name).row
        return self._records.get(mapping.end - mapping.start, kind="mapping", name=mapping.path).row


def _hides_blocks(found: DataObject, space: AddressSpace) -> bool:
    is_from_mmap = bool(found.heap_contexts) and found.identity["kind"] == "mapping"
    return found.name in _UNNAMED.values() or (is_from_mmap and is_go(space))


def _in_shim(space: AddressSpace, addresses: Words) -> Mask:
    is_ours = np.array([is_shim(mapping.path) for mapping in space.code.mappings] + [False])
    return is_ours.take(space.code.map.find(addresses))


def forget_shim_accesses(batch: Batch) -> None:
    """Drop the addresses of samples in the shim: what it touches is no data of the program's."""
    if len(rows := np.flatnonzero(_in_shim(batch.space, batch.samples.ip))):
        batch.address[rows], batch.exact[rows] = 0, False
        batch.sums.site[rows] = batch.access_site[rows] = NONE
