"""Measuring the stride and the object of every access in a hot loop.

Samples favour a loop's slowest access and miss its stores. So for a few samples of each hot loop,
the addresses of all its accesses are computed from the registers.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import Step
from hpcprof.profiler.analysis.access.addresses import Addresses
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.code.hot_code import HotLoop
from hpcprof.profiler.analysis.hotness import Hotness, Shares
from hpcprof.unwind.access.nests.innermost import Located, LoopAccess
from hpcprof.unwind.access.nests.readings import Frame, Reading
from hpcprof.unwind.access.sites import AccessSite
from hpcprof.unwind.snapshots import Indices, Mask, Words

# Finds the objects and offsets of other addresses, as `DataObjects.resolve_addresses` does.
Resolve = Callable[[Batch, Indices, Words, Mask], Batch]

_FEWEST_SAMPLES = 6  # before a loop is first probed
_PROBED = 12  # samples at a time
_ENDLESS = 1 << 40  # iterations
_AGREEMENT = 0.75  # share of probes that must agree on a stride known only at run time


class _Observed(NamedTuple):
    sample: int
    object: int
    address: int
    offset: int
    stride: int


@dataclass
class _LoopState:
    """What is known of one loop on one object. It is probed again as its samples double."""

    samples: int = 0
    due: int = _FEWEST_SAMPLES
    trip_count: int = NONE
    rows: dict[AccessSite, int] = field(default_factory=dict)
    strides: dict[AccessSite, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    reach: Counter[AccessSite] = field(default_factory=Counter)


def read_samples(batch: Batch, hot: HotLoop, rows: Indices) -> dict[int, Reading]:
    """By row, for those samples that landed in the loop."""
    code, ips = batch.space.code.map, batch.samples.ip[rows]
    found = {}
    biases = code.biases[code.find(ips)]
    for row, ip, bias in zip(*(it.tolist() for it in (rows, ips, biases)), strict=True):
        frame = Frame.sampled(batch.snapshots, row)
        if reading := hot.loop.reading((ip - bias) % 2**64, frame, bias):
            found[row] = reading
    return found


def locate(
    batch: Batch, hot: HotLoop, readings: dict[int, Reading], resolve: Resolve
) -> list[tuple[int, Located, int, int]]:
    """Each moving access at each of these samples: its row, itself, its object and its offset."""
    entries = [(row, it) for row, reading in readings.items() for it in hot.loop.locate(reading)]
    if not entries:
        return []
    rows, located = zip(*entries, strict=True)
    addresses = np.array([each.address % 2**64 for each in located], np.uint64)
    resolved = resolve(batch, np.array(rows), addresses, np.array([it.is_exact for it in located]))
    named = resolved.sums.object.tolist(), resolved.details.offset.tolist()
    return list(zip(rows, located, *named, strict=True))


class LoopAccesses:
    def __init__(self, builder: ProfileBuilder, addresses: Addresses, resolve: Resolve) -> None:
        self._builder = builder
        self._addresses = addresses
        self._resolve = resolve
        self._shares = Shares()
        self._states: dict[tuple[int, int], _LoopState] = defaultdict(_LoopState)

    def note(self, batch: Batch, in_loops: dict[HotLoop, list[int]]) -> None:
        self._shares.start_batch(len(batch))
        for hot, listed in in_loops.items():
            placed = batch.positions.take(np.isin(batch.positions.sum, listed))
            rows = np.append(listed, placed.sum)
            subjects = np.append(batch.sums.object[listed], placed.object)
            for subject, members in rows_by_value(subjects):
                if subject == NONE:
                    continue
                state = self._states[hot.row, subject]
                state.samples += len(members)
                hotness = self._shares.add((hot.row, subject), len(members))
                if hotness > Hotness.MINOR and state.samples >= state.due:
                    state.due = 2 * state.samples
                    self._probe(batch, rows[members], hot, subject, state)

    def _probe(
        self, batch: Batch, rows: Indices, hot: HotLoop, subject: int, state: _LoopState
    ) -> None:
        sites = self._addresses.recovery.sites
        sampled = {sites[index] for index in set(batch.access_site[rows].tolist()) - {NONE}}
        rows = rows[batch.samples.has_registers[rows]]
        readings = read_samples(batch, hot, rows[:: max(-(-len(rows) // _PROBED), 1)])
        left = map(hot.loop.iterations_left, readings.values())
        state.trip_count = max(
            (state.trip_count, *(int(it) for it in left if it and it < _ENDLESS))
        )
        seen, accesses = self._follow(batch, readings, hot), hot.loop.accesses
        stored = {(each.group, each.offset) for each in accesses if each.site.is_store}
        own_groups = {each.group for each in accesses if each.site in sampled}
        # One sample gives all the addresses, so that they can be compared.
        named = Counter(it.sample for each in seen.values() for it in each if it.object != NONE)
        best = max(named, key=named.__getitem__, default=NONE)
        for access in accesses:
            site = access.site
            columns = self._columns(access, seen[site], best, state)
            columns["step"] |= Step.WRITTEN * ((access.group, access.offset) in stored)
            if access.group in own_groups:  # only samples tell the parts of a pool apart
                columns["object"] = subject
            if site not in state.rows:
                identity = {"loop": hot.row, "subject": subject, "copies": access.copies}
                row = self._addresses.site_row(site)
                state.rows[site] = self._builder.append("walks", site=row, **identity)
            self._builder.revise("walks", state.rows[site], **columns)

    def _follow(
        self, batch: Batch, readings: dict[int, Reading], hot: HotLoop
    ) -> dict[AccessSite, list[_Observed]]:
        seen: dict[AccessSite, list[_Observed]] = defaultdict(list)
        for row, located, subject, offset in locate(batch, hot, readings, self._resolve):
            seen[located.site].append(
                _Observed(row, subject, located.address, offset, located.stride)
            )
        return seen

    def _columns(
        self, access: LoopAccess, seen: list[_Observed], best: int, state: _LoopState
    ) -> dict[str, Any]:
        site, stride = access.site, access.stride
        strides = state.strides[site]
        strides.update(each.stride for each in seen if each.stride)
        if strides:
            ((commonest, count),) = strides.most_common(1)
            stride = commonest if count >= _AGREEMENT * strides.total() else stride
        example = next((it for it in seen if it.sample == best), _Observed(0, NONE, 0, NONE, 0))
        if addresses := [it.address for it in seen if it.object == example.object != NONE]:
            state.reach[site] = max(state.reach[site], max(addresses) - min(addresses))
        flags = {
            Step.STEADY: stride is not None,
            Step.INDIRECT: access.indirect,
            Step.CHASES: access.chases,
        }
        return {
            "object": example.object,
            "step": sum(flag for flag, holds in flags.items() if holds),
            "stride": stride or 0,
            "address": example.address * (example.offset != NONE),
            "offset": example.offset,
            "reach": state.reach.get(site, NONE),
            "rounds": state.trip_count,
        }
