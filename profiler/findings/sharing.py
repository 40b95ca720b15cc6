"""`false-sharing` and `true-sharing`: threads that take turns at a cache line that one writes.

The evidence is in addresses, stores and the order of samples, so it holds even where the threads
had one core between them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, rows_by_value, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Access, Step
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import FEWEST_SAMPLES, LEAST_PART, Advice, Facts, Finding
from hpcprof.profiler.findings.layouts import Structure, padded_element
from hpcprof.profiler.findings.misaligned import atomic_sites
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.figures import listed
from hpcprof.profiler.query.accesses import Touches

_UNSHARED, _FALSE, _TRUE = range(3)
_WIDEST = 64 << 10  # bytes that one instruction ranges over; threads seldom collide in more
_COOLEST_LINE = 0.002  # of its process's samples; 25 such lines are needed for a finding
_FEWEST_ON_LINE = 8  # samples; fewer show no order of turns
_FEWEST_RETURNS = 2  # to a line after another thread; one may be a handover and back
_SAMPLES_PER_OWNER = 5  # with fewer, shared bytes may look private by chance
_LEAST_WRITTEN = 0.02  # of a line's samples; low, since few samples land on stores
_LEAST_CONCURRENT = 0.1  # of successive samples; a migration alone changes the CPU less often
_USUAL_WIDTH = 8  # bytes, for an access whose instruction is unknown: a pointer or a double
_THREADS_SHOWN = 3
_COUNTS_REFERENCES = re.compile(r".*(_Sp_counted_base|__shared_(weak_)?count|intrusive_ptr)")
# The part of the time at the accesses that a cure saves, at least and at most. A line takes 20 to
# 100 ns to move between cores. An atomic waits for all of that, and takes 2 to 6 ns on a line that
# it has; plain stores wait in a buffer, and go in batches.
_BY_SEPARATING = {True: (0.45, 0.9), False: (0.3, 0.85)}  # by whether they are atomic
# Of atomics that contend. The atomic itself goes too, and a plain update takes 2 ns at most.
_BY_PRIVATE_COPIES = 0.9, 1.0
_BY_DROPPING_ATOMICS = 0.5, 0.95
_BY_CHANCE = 0, 0.3  # of threads that seldom ran at once


@dataclass(frozen=True)
class ThreadOffsets:
    tid: int
    offsets: list[int]

    def describe(self) -> str:
        noun = "offsets" if len(self.offsets) > 1 else "offset"
        return f"thread {self.tid} uses {noun} {listed(list(map(str, self.offsets)), 3)}"


@dataclass(frozen=True)
class Sharing(Facts):
    threads: int
    samples: int
    cache_lines: int
    line_bytes: int
    objects: list[str]
    fields: list[str]
    hottest_line: list[ThreadOffsets]
    hitm_samples: int
    is_concurrent: bool
    is_fortran: bool
    is_atomic: bool
    is_reference_count: bool

    def _evidence(self) -> str:
        where = figures.counted(self.cache_lines, "cache line")
        if len(self.objects) > 1:
            where += f", holding {listed(self.objects)}"
        if self.fields:
            where += f", at {listed(self.fields)}"
        users = "; ".join(each.describe() for each in self.hottest_line[:_THREADS_SHOWN])
        if len(self.hottest_line) > _THREADS_SHOWN:
            users += "; and so on"
        text = f"{self.samples:,} samples fell on {where}. In the hottest line {users}."
        if hitm := self.hitm_samples:
            text += f" The hardware found the line modified in another core {hitm:,} times (HITM)."
        elif not self.is_concurrent:
            text += " The threads seldom ran at the same moment here; it costs more when they do."
        return text


class TrueSharing(Sharing):
    kind = "true-sharing"

    def advice(self, at: str) -> Advice:
        if self.is_reference_count:
            return Advice(
                f"{self.threads} threads keep updating its reference count",
                self._evidence(),
                f"Do not copy the smart pointer at {at}: pass a reference to it, or use the plain "
                "pointer from get().",
            )
        return Advice(
            f"{self.threads} threads keep updating the same bytes",
            self._evidence(),
            f"At {at}, let each thread work on its own copy, and combine them at the end (a "
            "reduction).",
        )


class FalseSharing(Sharing):
    kind = "false-sharing"

    def advice(self, at: str) -> Advice:
        how = "" if self.is_fortran else f" (alignas({self.line_bytes}), in an aligned block)"
        return Advice(
            f"{self.threads} threads use different bytes of one cache line, which is written",
            self._evidence(),
            f"Give what each thread writes {self.line_bytes} bytes of its own{how}, or work in a "
            f"local variable at {at} and store it once.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    for process, objects in _suspects(evidence).items():
        rows = np.concatenate([evidence.by_object[row] for row in objects])
        if evidence.share(rows) < LEAST_PART:
            continue
        touches = evidence.touches.of_sums(evidence.query.rows[rows], process)
        verdicts = _judge_lines(evidence, touches, process)
        for verdict in (_FALSE, _TRUE):
            for members in _by_neighbours(evidence, touches, verdicts == verdict):
                if found := _finding(evidence, touches, members, verdict):
                    yield found


def _suspects(evidence: Evidence) -> dict[int, list[int]]:
    """List, by threaded process, the objects that are accessed mostly within a narrow range.

    This needs only the footprints, so most profiles' individual samples are never read.
    """
    footprints, index = evidence.profile.footprints, evidence.touches
    # An object qualifies if narrow footprints hold a fifth of its samples.
    pairs = np.where(footprints.span <= _WIDEST, 4, -1) * (footprints.samples - 1)
    is_narrow = sum_by(footprints.object, pairs, len(evidence.profile.objects) + 1) >= 0
    threads = np.bincount(index.process_of_thread)
    suspects = defaultdict(list)
    for row, rows in evidence.by_object.items():
        if is_narrow[row] and threads[process := index.busiest_process(rows)] > 1:
            suspects[process].append(row)
    return suspects


def _judge_lines(evidence: Evidence, touches: Touches, process: int) -> Array:
    """Classify each sample as unshared, falsely shared or truly shared."""
    profile, query = evidence.profile, evidence.query
    sites, access = profile.sums.site[touches.sum], profile.sums.access[touches.sum]
    # A sample at the load of a read-modify-write counts as a store.
    stores = np.append(profile.sites.is_store, False)
    stores[profile.walks.site[profile.walks.step & Step.WRITTEN != 0]] = True
    written, hitm = stores[sites] | (access & Access.STORE != 0), access & Access.HITM != 0
    widths = np.append(profile.sites.width, [_USUAL_WIDTH])[sites]

    of_process = evidence.touches.process_of_thread[query.sums.thread] == process
    fewest = max(_FEWEST_ON_LINE, _COOLEST_LINE * query.samples.sum(where=of_process))
    lines = touches.address // evidence.line_size
    _, groups = group_rows(lines)
    hot = np.flatnonzero(np.bincount(groups)[groups] >= fewest)
    verdicts = np.full(len(touches), _UNSHARED)
    for _, members in rows_by_value(lines[hot]):
        rows = hot[members]
        # Where only loads are sampled, a modified line in another core is all that shows a store.
        changed = written[rows] if written[rows].any() else hitm[rows]
        if changed.sum() >= max(2, _LEAST_WRITTEN * len(rows)):
            verdicts[rows] = _judge_line(
                touches.thread[rows], touches.address[rows], widths[rows], changed
            )
    return verdicts


def _judge_line(threads: Array, starts: Array, widths: Array, written: Array) -> Array:
    verdicts = np.full(len(threads), _UNSHARED)
    if _returns(threads) < _FEWEST_RETURNS:
        return verdicts
    for start, own in rows_by_value(starts):
        here = (starts < start + widths[own].max()) & (start < starts + widths)
        users, returns = distinct(threads[here]), _returns(threads[here])
        if not written[here].any():
            # A reader suffers from any other thread's stores.
            if len(writers := distinct(threads[written])) > 1:
                verdicts[own] = _FALSE
            else:
                verdicts[own[threads[own] != writers[0]]] = _FALSE
        elif returns >= _FEWEST_RETURNS:
            verdicts[own] = _TRUE
        elif not returns and here.sum() > _SAMPLES_PER_OWNER * len(users):
            verdicts[own] = _FALSE
    # Among many truly shared bytes, a few will look private by the chance of sampling.
    if (verdicts == _FALSE).sum() < (verdicts == _TRUE).sum() / 4:
        verdicts[verdicts == _FALSE] = _UNSHARED
    return verdicts


def _returns(threads: Array) -> int:
    """Count how often a thread comes back after another. A permanent handover counts nothing."""
    return int(np.count_nonzero(np.diff(threads))) + 1 - len(distinct(threads))


def _by_neighbours(evidence: Evidence, touches: Touches, chosen: Array) -> list[Array]:
    """Group the chosen samples by object, joining objects that share a cache line."""
    rows = np.flatnonzero(chosen)
    groups = evidence.profile.sums.object[touches.sum[rows]]
    for _, members in rows_by_value(touches.address[rows] // evidence.line_size):
        if len(together := distinct(groups[members])) > 1:
            groups[np.isin(groups, together)] = together[0]
    return [rows[members] for _, members in rows_by_value(groups)]


def _finding(evidence: Evidence, every: Touches, members: Array, verdict: int) -> Finding | None:
    query, sums, touches = evidence.query, evidence.profile.sums, every.take(members)
    owners, all_owners = sums.object[touches.sum], sums.object[every.sum]
    objects = [row for row, own in sorted(rows_by_value(owners), key=lambda it: -len(it[1]))]
    # Other processes, and samples without an exact address, are taken to be like these.
    share = sum(
        evidence.share(evidence.by_object[row]) * (owners == row).sum() / (all_owners == row).sum()
        for row in objects
    )
    if share < LEAST_PART or len(touches) < FEWEST_SAMPLES:
        return None
    rows = np.searchsorted(query.rows, distinct(touches.sum))
    fields = evidence.field_names(touches.sum)
    lines = touches.address // evidence.line_size
    lines, counts = np.unique(lines, return_counts=True)
    on_line = every.take(every.address // evidence.line_size == lines[counts.argmax()])
    facts = (TrueSharing if verdict == _TRUE else FalseSharing)(
        threads=max(len(distinct(each.thread)) for each in (touches, on_line)),
        samples=len(touches),
        cache_lines=len(lines),
        line_bytes=evidence.line_size,
        objects=[str(query.labels[row]) for row in objects],
        fields=fields,
        hottest_line=_offsets_by_thread(evidence, on_line),
        hitm_samples=int(np.count_nonzero(sums.access[touches.sum] & Access.HITM)),
        is_concurrent=_ran_at_once(on_line),
        is_fortran=evidence.is_fortran(rows),
        is_atomic=bool(np.isin(sums.site[touches.sum], atomic_sites(evidence)).mean() > 0.5),
        is_reference_count=bool(
            evidence.contexts_under(_COUNTS_REFERENCES)[sums.context[touches.sum]].mean() > 0.5
        ),
    )
    saving = Saving.of(evidence.seconds_in(float(share)), *_saved_part(facts))
    layout = _layout(evidence, touches, facts) if verdict == _FALSE else []
    return Finding(facts, objects, rows, float(share), saving, fields, layout=layout)


def _saved_part(facts: Sharing) -> tuple[float, float]:
    loses_atomics = facts.is_atomic and isinstance(facts, TrueSharing)
    if loses_atomics:
        return _BY_PRIVATE_COPIES if facts.is_concurrent else _BY_DROPPING_ATOMICS
    return _BY_SEPARATING[facts.is_atomic] if facts.is_concurrent else _BY_CHANCE


def _layout(evidence: Evidence, touches: Touches, facts: Sharing) -> list[str]:
    profile, size = evidence.profile, facts.line_bytes
    if len(facts.objects) > 1:
        return []
    if not (structure := Structure.sampled(profile, touches.sum, facts.is_fortran)):
        declared = profile.objects.type[profile.sums.object[touches.sum[0]]]
        return padded_element(str(declared), size, facts.is_fortran)
    if len(distinct(touches.offset // structure.size)) > 1:  # an element for each thread
        return structure.separated([[it.name for it in structure.members]], size)
    users = defaultdict(list)
    for name in facts.fields:
        is_its = np.append(profile.fields.name, "")[profile.sums.field[touches.sum]] == name
        users[tuple(distinct(touches.thread[is_its]))].append(name)
    return structure.separated(list(users.values()), size) if len(users) > 1 else []


def _offsets_by_thread(evidence: Evidence, line: Touches) -> list[ThreadOffsets]:
    tids, offsets = evidence.profile.threads.tid, line.address % evidence.line_size
    return [
        ThreadOffsets(int(tids[thread]), distinct(offsets[rows]).tolist())
        for thread, rows in rows_by_value(line.thread)
    ]


def _ran_at_once(line: Touches) -> bool:
    """Whether successive samples often differ in both thread and CPU."""
    elsewhere = (np.diff(line.cpu) != 0) | (line.cpu[1:] == NONE)
    return bool((elsewhere & (np.diff(line.thread) != 0)).mean() >= _LEAST_CONCURRENT)
