"""Individual samples of an object: which thread accessed which address when, and first touches."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, lookup, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.events.stored import stored_semantics
from hpcprof.profiler.query.query import Query

PARTS = 32  # equal slices into which an object's extent is divided
_SETTLED = 500_000_000  # ns; NUMA balancing starts its own page faults only after a second


@dataclass(frozen=True)
class Touches:
    """Samples with an exact address, in one process, in order of time."""

    sum: Array
    thread: Array
    time: Array
    cpu: Array
    period: Array
    address: Array
    offset: Array

    def __len__(self) -> int:
        return len(self.sum)

    def take(self, rows: Array) -> "Touches":
        return Touches(*(getattr(self, each.name)[rows] for each in fields(self)))

    def joined(self, other: "Touches") -> "Touches":
        names = (each.name for each in fields(self))
        both = Touches(*(np.append(getattr(self, name), getattr(other, name)) for name in names))
        return both.take(np.argsort(both.time, kind="stable"))


class TouchIndex:
    """Finds the individual samples of given sums. The profile's samples are read on first use."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._profile = query.profile

    @cached_property
    def process_of_thread(self) -> Array:
        return group_rows(self._profile.threads.run, self._profile.threads.pid)[1]

    def busiest_process(self, rows: Array) -> int:
        """The process with most of the metric in these rows of the query's sums."""
        processes = self.process_of_thread[self._query.sums.thread[rows]]
        return int(np.bincount(processes, self._query.values[rows], 1).argmax())

    def of_sums(self, rows: Array, process: int) -> Touches:
        """One process's samples with an address, from these rows of the profile's sums."""
        run = self._profile.threads.run[np.argmax(self.process_of_thread == process)]
        sums, samples = self._profile.sums, self._profile.samples_of(int(run))
        wanted = np.zeros(len(sums), bool)
        wanted[rows[self.process_of_thread[sums.thread[rows]] == process]] = True
        chosen = np.flatnonzero(wanted[samples.sum])
        chosen = chosen[samples.address[chosen] != 0]
        chosen = chosen[np.argsort(samples.time[chosen], kind="stable")]
        found = samples.take(chosen)
        addresses = found.address.astype(np.int64)
        threads = sums.thread[found.sum]
        return Touches(
            found.sum, threads, found.time, found.cpu, found.period, addresses, found.offset
        )

    @cached_property
    def faults(self) -> Array:
        """The rows of the profile's sums that count page faults."""
        events = self._profile.events
        is_fault = [stored_semantics(events, row).is_first_touch for row in range(len(events))]
        return np.flatnonzero(np.array(is_fault, bool)[self._profile.sums.event])

    def fault_sums(self, subject: int) -> Array:
        """The page-fault sums of an object, and of all others carved from the same pool."""
        objects = self._profile.objects
        same_origin = np.ones(len(objects), bool)
        for column in (objects.kind, objects.context, objects.module):
            same_origin &= column == column[subject]
        rows: Array = self.faults[
            lookup(same_origin, self._profile.sums.object[self.faults], False)
        ]
        return rows

    def first_touches(self, subject: int, process: int, uses: Touches) -> Touches:
        """The sampled page faults that were first touches of an object, given its other samples.

        Most first touches go unsampled, so the earliest sampled fault on a page may not be the
        first. It is dropped if its slice of the block was in use long before.
        """
        faults = self.of_sums(self.fault_sums(subject), process)
        start, size = self.extent(subject)
        is_own = self._profile.sums.object[faults.sum] == subject
        is_own |= np.isin(faults.address - faults.offset, uses.address - uses.offset)
        faults = faults.take(is_own & (faults.offset >= start) & (faults.offset < start + size))
        times, blocks, parts, pages = (
            np.concatenate(pair)
            for pair in zip(*(self._places(subject, each) for each in (faults, uses)), strict=True)
        )
        is_first = np.ones(len(faults), bool)
        for keys, tolerance in (((pages,), 0), ((blocks, parts), _SETTLED)):
            members, groups = group_rows(*keys)
            earliest = times[members]
            np.minimum.at(earliest, groups, times)
            is_first &= faults.time <= earliest[groups[: len(faults)]] + tolerance
        return faults.take(is_first)

    def placing(self, faults: Touches) -> tuple[int, int]:
        """The line that took most of these faults, and the context that called its function."""
        sums = self._profile.sums
        lines, callers = self._query.code.accesses(sums.context[faults.sum], sums.site[faults.sum])
        members, groups = group_rows(lines, callers)
        commonest = members[np.bincount(groups).argmax()]
        return int(lines[commonest]), int(callers[commonest])

    def placing_line(self, faults: Touches) -> str:
        return self._query.code.place(self.placing(faults)[0]) or "an unknown place"

    def _places(self, subject: int, touches: Touches) -> tuple[Array, ...]:
        blocks, pages = (
            touches.address - touches.offset,
            touches.address // self._query.index.page_size,
        )
        return touches.time, blocks, self.parts(subject, touches), pages

    def extent(self, subject: int) -> tuple[int, int]:
        objects = self._profile.objects
        return int(objects.start[subject]), max(int(objects.size[subject]), 1)

    def parts(self, subject: int, touches: Touches) -> Array:
        start, size = self.extent(subject)
        parts: Array = np.clip((touches.offset - start) * PARTS // size, 0, PARTS - 1)
        return parts

    @cached_property
    def total_bytes(self) -> Array:
        """By object: the size of all its blocks, in the run that allocated most."""
        objects, allocations = self._profile.objects, self._profile.allocations
        members, groups = group_rows(allocations.context, allocations.run)
        most = np.zeros(len(self._profile.contexts) + 1, np.int64)
        totals = sum_by(groups, allocations.bytes, len(members))
        np.maximum.at(most, allocations.context[members], totals)
        most[NONE] = 0
        index, runs = self._query.index, len(self._profile.runs)
        mean_bytes = allocations.bytes // np.maximum(allocations.blocks, 1)
        skipped = sum_by(allocations.run, allocations.skipped_blocks * mean_bytes, runs)
        sizes = np.maximum(most[objects.context], objects.size)
        sizes = np.where(index.shares_context, objects.size, sizes)
        return np.where(index.is_skipped, skipped.max(initial=0), sizes)
