"""`serial-first-touch`: one thread first touches an array that several then work on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcprof.formats.columns.grouping import distinct, rows_by_value
from hpcprof.profiler.findings.evidence import NO_ROWS, Evidence, Usage
from hpcprof.profiler.findings.finding import FEWEST_SAMPLES, LEAST_PART, Advice, Facts, Finding
from hpcprof.profiler.findings.remote_memory import BY_LOCAL_MEMORY
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.query.accesses import Touches

_SMALLEST = 2 << 20  # bytes; one huge page cannot be spread over nodes
_LEAST_BY_ONE = 0.9  # of the first touches; a few come from neighbouring data on shared pages
_FEWEST_USES = 5  # samples that make a thread a worker; fewer give no span of time
_LEAST_BY_OTHERS = 0.25  # of the accesses; half of what the second of two equal workers makes
_MARGIN = 0.1  # of the block; sparse samples miss the ends of a thread's part


@dataclass(frozen=True)
class SerialFirstTouch(Facts):
    kind = "serial-first-touch"
    tid: int
    first_touch_site: str
    thread_faults: int
    sampled_faults: int
    threads: int
    others_fraction: float
    numa_nodes: int

    @property
    def is_risk(self) -> bool:
        return self.numa_nodes <= 1

    def advice(self, at: str) -> Advice:
        problem = f"one thread first touches it and {self.threads} work on it"
        consequence = "A page goes to the node of the thread that first touches it."
        if self.is_risk:
            problem += ", a risk on NUMA machines"
            consequence = (
                "This machine has one NUMA node, so it costs nothing here; with several, all "
                "threads would draw on one node's memory."
            )
        return Advice(
            problem,
            f"Thread {self.tid} took {self.thread_faults} of the "
            f"{figures.counted(self.sampled_faults, 'first page fault')} sampled in it, at "
            f"{self.first_touch_site}; {self.others_fraction:.0%} of its accesses are by other "
            f"threads. {consequence}",
            f"Initialise it ({self.first_touch_site}) in a parallel loop with the work's own "
            "static schedule, and bind the threads. If every thread uses all of it, run under "
            "numactl --interleave=all.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    # Positions count too: a loop that never waits for memory on one node may wait on several.
    query, index, positions = evidence.query, evidence.touches, evidence.positions
    for row in sorted({*evidence.beyond_cache, *np.flatnonzero(positions.values).tolist()}):
        if evidence.profile.objects.size[row] < _SMALLEST or not len(index.fault_sums(row)):
            continue
        waits = evidence.beyond_cache.get(row, NO_ROWS)
        threads = distinct(query.sums.thread[np.append(waits, positions.rows(row))])
        if np.bincount(index.process_of_thread[threads]).max(initial=0) < 2:
            continue
        usage = evidence.usage(row, waits, positions)
        has_waits = query.samples[waits].sum() >= FEWEST_SAMPLES
        if usage.share < LEAST_PART or (not has_waits and _stays_in_cache(evidence, usage.touches)):
            continue
        if found := _judge(evidence, row, usage):
            yield found


def _stays_in_cache(evidence: Evidence, uses: Touches) -> bool:
    """Whether each thread keeps to a part so small that its node hardly matters."""
    spans = (np.ptp(uses.address[own]) for _, own in rows_by_value(uses.thread))
    return all(span <= evidence.cache_size for span in spans)


def _judge(evidence: Evidence, row: int, usage: Usage) -> Finding | None:
    (rows, share, uses), index = usage, evidence.touches
    faults = index.first_touches(row, index.busiest_process(rows), uses)
    workers = _workers_at_once(uses)
    if len(faults) < 2 or workers < 2:
        return None
    initialiser = int(np.bincount(faults.thread).argmax())
    its_faults = faults.take(faults.thread == initialiser)
    by_others = float((uses.thread != initialiser).mean())
    if len(its_faults) < _LEAST_BY_ONE * len(faults) or by_others < _LEAST_BY_OTHERS:
        return None
    if not _touched_beyond_own_part(its_faults, uses, initialiser, workers, index.extent(row)[1]):
        return None
    facts = SerialFirstTouch(
        tid=int(evidence.profile.threads.tid[initialiser]),
        first_touch_site=index.placing_line(its_faults),
        thread_faults=len(its_faults),
        sampled_faults=len(faults),
        threads=workers,
        others_fraction=by_others,
        numa_nodes=max(1, *(len(machine.nodes) for machine in evidence.query.machines)),
    )
    # At best each node that has a worker adds its memory's bandwidth.
    most = 1 - 1 / min(facts.numa_nodes, workers)
    saving = Saving.of(evidence.seconds_in(share), BY_LOCAL_MEMORY[0] * most, most)
    return Finding(facts, [row], rows, share, saving)


def _workers_at_once(uses: Touches) -> int:
    """Count the most threads whose use of the object overlaps in time."""
    busy = np.flatnonzero(np.bincount(uses.thread) >= _FEWEST_USES)
    spans = np.array([uses.time[uses.thread == thread][[0, -1]] for thread in busy]).reshape(-1, 2)
    starts, ends = np.sort(spans[:, 0]), np.sort(spans[:, 1])
    return int((np.arange(len(busy)) + 1 - np.searchsorted(ends, starts)).max(initial=0))


def _touched_beyond_own_part(
    its_faults: Touches, uses: Touches, initialiser: int, workers: int, size: int
) -> bool:
    """Whether a thread first touched more than its own part of the object.

    Few faults are sampled, so the absence of other threads' faults proves nothing.
    """
    blocks, own = its_faults.address - its_faults.offset, uses.take(uses.thread == initialiser)
    if len(own) >= 4 * _FEWEST_USES:
        low, high = np.quantile(own.offset, (0.02, 0.98), method="nearest")
        beyond = (its_faults.offset < low - _MARGIN * size) | (
            its_faults.offset > high + _MARGIN * size
        )
        beyond |= ~np.isin(blocks, own.address - own.offset)
        if beyond.any():
            return True
    return bool(np.ptp(its_faults.offset) > max(1 / workers + _MARGIN, 0.5) * size)
