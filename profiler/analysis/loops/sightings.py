"""The stage that notes where each timer sample stands in the loops around it."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.loop_schema import CALL_DEPTH
from hpcprof.profiler.analysis.access.loop_accesses import Resolve
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.loops.catalog import SHORT_NEST, Catalog, Hop, Loop, Place, Spot
from hpcprof.profiler.analysis.loops.sweeps import Mark, Sighting
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.access.nests.readings import Frame, Reading
from hpcprof.unwind.access.nests.streams import Motion
from hpcprof.unwind.arch import Architecture
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.snapshots import Indices, Mask

# Beyond so many samples, in all or in one region of code, the number kept grows with the logarithm.
_ALL_KEPT, _KEPT_OF_REGION = 3000, 200
_REGION_BITS = 10
_NOTABLE = 0.05  # of a window's samples
_WINDOW_BITS = 26  # samples are kept or skipped 67 ms at a time, so that neighbours stay together
# Samples of a loop at which all its addresses are read, before ever fewer are; and how many more
# for a loop with all the run's time.
_ALL_PROBED, _MORE_PROBED = 4, 40
_SHORT_ROW = 16  # iterations
_MOST_HITS = 48  # addresses kept of an access that is not steady
_FARTHER = 3  # frames beyond `CALL_DEPTH`, in which loops only lend their counters
_FRAMES = CALL_DEPTH + _FARTHER + 7  # with up to six that the shim adds to a parallel region
_MOST_LEVELS = 6
_ON_TIME = 0.25  # of a period


class _Call(NamedTuple):
    """One frame of a sample's stack."""

    key: tuple[Binary, int]  # with the linked address
    bias: int
    cfa: int


class _Probe(NamedTuple):
    row: int
    loop: Loop
    weight: float
    readings: list[tuple[int, bool, int | None]]
    counters: tuple[float | None, ...]
    trips: float
    pitches: list[int]


@dataclass
class _Last:
    time: int
    cpu: int
    clock: int
    probe: _Probe | None = None  # of the innermost loop that was probed


class Sightings:
    def __init__(self, architecture: Architecture, resolve: Resolve) -> None:
        self.catalog = Catalog()
        self.by_thread: dict[int, list[Sighting]] = defaultdict(list)
        self._architecture, self._resolve = architecture, resolve
        self._weights: dict[int, float] = {}  # by window; 0 if it is skipped
        self._last: dict[int, _Last] = {}
        self._seen: Counter[int] = Counter()  # samples, by region of code
        self._seen_in_all = 0
        self.period = 0  # of all samples
        self._random = random.Random(0)

    def note(self, batch: Batch, is_timer: Mask) -> None:
        rows = self._kept(batch, np.flatnonzero(is_timer & (batch.samples.period > 0)))
        self.period += int(batch.samples.period[is_timer].sum())
        if not len(rows) or not batch.space.code.map.binaries:
            return
        self.catalog.count(len(rows))
        stacks = self._calls(batch, rows)
        places = self._places(stacks)
        probes: list[_Probe] = []
        samples = batch.samples
        columns = (
            rows,
            *(
                it[rows]
                for it in (
                    samples.tid,
                    samples.time,
                    samples.cpu,
                    samples.period,
                    samples.in_kernel,
                )
            ),
        )
        for calls, row, tid, time, cpu, period, in_kernel in zip(
            stacks, *(each.tolist() for each in columns), strict=True
        ):
            last = self._last.get(tid)
            self._last[tid] = now = _Last(time, cpu, (last.clock if last else 0) + period)
            levels = list(self._levels(batch, row, calls, places))
            if not levels:
                continue
            weight = self._weights[time >> _WINDOW_BITS]
            marks = tuple(mark for mark, _, _ in levels)
            follows = bool(last and _is_next(last, now, period))
            self.by_thread[tid].append(
                Sighting(
                    now.clock, period, weight, follows, marks, time, batch.space.pid, in_kernel
                )
            )
            first, place, reading = levels[0]
            for inner in place.loop.inner:
                if inner.own_samples and (trips := inner.counters.last_trips(reading)) is not None:
                    inner.last_trips.append(trips)
            place.loop.own_samples += 1
            place.loop.own_period += weight * period
            place.loop.threads[time >> _WINDOW_BITS].add(tid)
            if first.call == NONE:
                place.loop.block_samples[place.block] += 1
                self._note_access(batch, row, place.loop, weight * period, _counters(marks))
            else:
                place.loop.call_period += weight * period
            if follows and last and last.probe and last.probe.loop is place.loop:
                _note_hops(last.probe, reading, period)
            is_short = (first.position.left or 0) <= _SHORT_ROW  # so the loop around it matters
            for depth, (mark, _, reading) in enumerate(levels[: 1 + is_short]):
                if mark.call == first.call and (stands_for := weight * self._probing(mark.loop)):
                    found = [stream.read(reading) for stream in mark.loop.streams]
                    pitches = [(it and reading(it)) or 0 for it in mark.loop.pitches]
                    counters, trips = _counters(marks[depth:]), mark.position.trips or 0
                    probe = _Probe(row, mark.loop, stands_for, found, counters, trips, pitches)
                    probes.append(probe)
                    now.probe = now.probe or probe
        self._name(batch, probes)

    def _probing(self, loop: Loop) -> float:
        """The samples that this one stands for if it is to be probed, or else 0."""
        loop.samples += 1
        share = loop.own_period / self.period
        rarity = max(loop.samples / (_ALL_PROBED + _MORE_PROBED * share), 1)
        return rarity * (self._random.random() * rarity < 1 and bool(loop.streams))

    def _kept(self, batch: Batch, rows: Indices) -> Indices:
        """The samples of the windows that are kept. Those with code that is new are favoured."""
        samples, kept = batch.samples, [rows[:0]]
        for window, members in rows_by_value(samples.time[rows] >> _WINDOW_BITS):
            ips = batch.snapshots.registers[rows[members], self._architecture.ip]
            regions = Counter((ips >> np.uint64(_REGION_BITS)).tolist())
            if window not in self._weights:
                notable = (it for it, count in regions.items() if count >= _NOTABLE * len(members))
                least = min((self._seen[each] for each in notable), default=0)
                weight = max(self._seen_in_all / _ALL_KEPT, least / _KEPT_OF_REGION, 1)
                self._weights[window] = weight * (self._random.random() * weight < 1)
            self._seen.update(regions)
            self._seen_in_all += len(members)
            if self._weights[window]:
                kept.append(rows[members])
        return np.concatenate(kept)

    def _calls(self, batch: Batch, rows: Indices) -> list[list[_Call]]:
        """The innermost frames of each sample, kernel frames aside."""
        stacks, code = batch.stacks, batch.space.code.map
        in_user = np.append(np.flatnonzero(stacks.pc >> np.uint64(63) == 0), len(stacks.pc))
        entries = in_user.searchsorted(stacks.start[rows])[:, None] + np.arange(_FRAMES)
        entries = in_user.take(entries, mode="clip")
        is_own = entries < stacks.start[rows + 1, None]
        pcs, cfas = (each.take(entries, mode="clip") for each in (stacks.pc, stacks.cfa))
        pcs[:, 0] = batch.snapshots.registers[rows, self._architecture.ip]  # with its skid
        mappings = np.where(is_own, code.find(pcs.ravel()).reshape(pcs.shape), NONE)
        name = self._architecture.name
        binaries = [it if it and it.architecture == name else None for it in (*code.binaries, None)]
        biases = code.biases[mappings]
        found = []
        for frames in zip(
            *(it.tolist() for it in (mappings, pcs - biases, biases, cfas)), strict=True
        ):
            calls = []
            for mapping, linked, bias, cfa in zip(*frames, strict=True):
                if not (binary := binaries[mapping]):
                    break
                calls.append(_Call((binary, linked), bias, cfa))
            added = sum(is_shim(each.key[0].path) for each in calls)
            found.append(calls[: CALL_DEPTH + _FARTHER + 1 + added])
        return found

    def _places(self, stacks: list[list[_Call]]) -> dict[tuple[Binary, int], Place]:
        """Look outwards for each sample's loop, and then for a short loop that calls that one."""
        places: dict[tuple[Binary, int], Place] = {}
        searching, repeated = stacks, Counter[tuple[Binary, int]]()
        for depth in range(CALL_DEPTH + 1):
            searching = [calls for calls in searching if len(calls) > depth]
            places |= self.catalog.places(Counter(calls[depth].key for calls in searching))
            for calls in searching:
                if calls[depth].key in places:
                    repeated.update(call.key for call in calls[depth + 1 :])
            searching = [calls for calls in searching if calls[depth].key not in places]
        return places | self.catalog.places(repeated, SHORT_NEST)

    def _levels(
        self, batch: Batch, row: int, calls: list[_Call], places: dict[tuple[Binary, int], Place]
    ) -> Iterator[tuple[Mark, Place, Reading]]:
        """The sample's loops, from the innermost outwards and through its callers."""
        depths = [n for n, call in enumerate(calls) if call.key in places]
        if not depths or sum(not is_shim(it.key[0].path) for it in calls[: depths[0]]) > CALL_DEPTH:
            return
        frame, levels = Frame.sampled(batch.snapshots, row), 0
        is_linked = is_sole = False
        for depth, call in enumerate(calls[: depths[-1] + 1]):
            if depth:
                (binary, address), _, cfa = calls[depth - 1]
                if not cfa or not (rule := binary.frame_rule(address)):
                    return
                frame = frame.caller(self._architecture, rule, cfa)
            if not (place := places.get(call.key)):
                is_sole = is_sole and self.catalog.runs_once(call.key)
                is_linked &= is_sole
                continue
            loop: Loop | None = place.loop
            evolution, via = place.loop.evolution, place.instruction if depth else NONE
            reading = Reading(evolution, place.instruction, frame, call.bias, in_call=depth > 0)
            is_linked &= evolution.forest.always_runs(place.block, place.loop.cycle)
            while loop and loop.evolution is evolution and levels < _MOST_LEVELS:
                yield (
                    Mark(loop, via, loop.counters.read(reading), is_linked, is_sole),
                    place,
                    reading,
                )
                is_linked = loop.counters.is_always_entered
                is_sole = not loop.cycle.parent or bool(
                    loop.parent and loop.parent.evolution is evolution
                )
                loop, levels = loop.parent, levels + 1

    def _note_access(
        self, batch: Batch, row: int, loop: Loop, period: float, counters: tuple[float | None, ...]
    ) -> None:
        if (site := int(batch.access_site[row])) == NONE:
            return
        index = loop.evolution.forest.function.index_around(batch.sites[site].address)
        if (stream := loop.stream_of.get(index)) is None:
            return
        subject = int(batch.sums.object[row])
        loop.waits[index][subject] += round(period)
        if loop.streams[stream].motion is not Motion.STEADY and batch.address[row]:
            address, offset = int(batch.address[row]), int(batch.details.offset[row])
            block = 0 if offset == NONE else address - offset
            hits = loop.hits[stream]
            is_exact, thread = bool(batch.exact[row]), int(batch.samples.tid[row])
            hits.append(Spot(subject, address, is_exact, block, None, counters, thread))
            if len(hits) > _MOST_HITS:
                del hits[self._random.randrange(len(hits))]

    def _name(self, batch: Batch, probes: list[_Probe]) -> None:
        """Find the objects at the probed addresses."""
        entries = [(probe.row, *each[:2]) for probe in probes for each in probe.readings]
        if not entries:
            return
        rows, addresses, exact = zip(*entries, strict=True)
        words = np.array([max(each, 0) for each in addresses], np.uint64)
        resolved = self._resolve(batch, np.array(rows), words, np.array(exact))
        named = zip(resolved.sums.object.tolist(), resolved.details.offset.tolist(), strict=True)
        for probe in probes:
            spots = [
                Spot(
                    subject,
                    at,
                    is_exact,
                    0 if offset == NONE else at - offset,
                    step,
                    probe.counters,
                    int(batch.samples.tid[probe.row]),
                    abs(round(probe.trips * (step or 0))),
                    abs(pitch),
                )
                for (at, is_exact, step), pitch, (subject, offset) in zip(
                    probe.readings, probe.pitches, named, strict=False
                )
            ]
            probe.loop.probes.append((probe.weight, spots))


def _note_hops(probe: _Probe, reading: Reading, period: int) -> None:
    """Read the streams again at the sample after a probe. Few samples land at cached accesses."""
    for n, (before, was_exact, _) in enumerate(probe.readings):
        if was_exact and (stream := probe.loop.streams[n]).motion is Motion.STEADY:
            address, is_exact, _ = stream.read(reading)
            if is_exact:
                probe.loop.hops[n].append(Hop(abs(address - before), period))


def _is_next(last: _Last, now: _Last, period: int) -> bool:
    """Whether one period of the thread's CPU time lies between two samples.

    Each CPU has its own timer, which stops while the thread is off it.
    """
    if abs(now.time - last.time - period) <= _ON_TIME * period:
        return True
    is_near = (now.time >> _WINDOW_BITS) - (last.time >> _WINDOW_BITS) <= 1
    return is_near and now.cpu == last.cpu and now.time - last.time > period


def _counters(marks: tuple[Mark, ...]) -> tuple[float | None, ...]:
    return tuple(next(iter(each.position.counters.values()), None) for each in marks[:2])
