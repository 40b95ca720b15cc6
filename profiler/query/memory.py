"""The heap's peak, what held it, and its size over time. No filter applies to these figures."""

from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.model import Profile
from hpcprof.profiler.query.index import ProfileIndex
from hpcprof.profiler.query.membership import rank_of_thread


class Peak(NamedTuple):
    """Of one process's blocks from malloc and new."""

    bytes: int
    seconds: float  # since its run began
    final_bytes: int | None  # still allocated at its end, or at that of an incomplete profile
    resident_bytes: int | None  # the most of the whole process that was in memory
    margin: int | None  # of error, in bytes; None if a higher peak may have come after a gap
    run: int
    pid: int
    process: str | None
    rank: int | None

    @property
    def is_exact(self) -> bool:
        return self.margin == 0


class Span(NamedTuple):
    """The greatest sizes from this time until the next span's."""

    seconds: float
    bytes: int | None
    resident_bytes: int | None


class Holder(NamedTuple):
    """The blocks of one allocation context, in the process with a run's highest peak."""

    label: str
    variable: str  # where it is known
    context: int
    site: int  # a frame
    is_mapping: bool  # from mmap, which is no part of the peak
    peak_blocks: int
    peak_bytes: int
    final_blocks: int
    final_bytes: int
    measured_bytes: int  # of its huge blocks, as they were freed or the process exited
    touched_bytes: int  # of those, in memory


def peaks(profile: Profile) -> list[Peak]:
    """Each process's peak, highest first. Empty if no heap was followed, as in older profiles."""
    heaps, threads = profile.heaps, profile.threads
    processes = zip(threads.run.tolist(), threads.pid.tolist(), strict=True)
    thread_of = {process: row for row, process in enumerate(processes)}
    ranks = rank_of_thread(profile)
    found = []
    for row in np.lexsort((~heaps.is_highest, -heaps.peak_bytes)).tolist():
        run, pid, is_lost = int(heaps.run[row]), int(heaps.pid[row]), heaps.is_lost[row]
        thread = thread_of.get((run, pid))
        found.append(
            Peak(
                int(heaps.peak_bytes[row]),
                int(heaps.peak_time[row]) / 1e9,
                None if is_lost else int(heaps.final_bytes[row]),
                _known(heaps.resident_peak[row]),
                None if is_lost else int(heaps.margin[row]),
                run,
                pid,
                None if thread is None else str(threads.process[thread]) or None,
                _known(profile.runs.rank[run] if thread is None else ranks[thread]),
            )
        )
    return found


def skipped_blocks(profile: Profile) -> int:
    """About how many were not followed. If any were, the counts of small blocks are estimates."""
    return int(profile.allocations.skipped_blocks.sum())


def highest_peak(profile: Profile) -> Peak | None:
    return next(iter(peaks(profile)), None)


def over_time(profile: Profile, run: int) -> list[Span]:
    """The sizes of the process with this run's highest peak, in up to 128 equal spans."""
    levels = profile.heap_levels
    return [
        Span(int(levels.time[row]) / 1e9, _known(levels.bytes[row]), _known(levels.resident[row]))
        for row in np.flatnonzero((levels.run == run) & (levels.time != NONE)).tolist()
    ]


def holders(index: ProfileIndex, run: int) -> list[Holder]:
    """The largest holders in the process with this run's highest peak, in no order."""
    table, objects = index.profile.heap_holders, index.profile.objects
    is_used = (table.peak_bytes | table.final_bytes | table.measured_bytes) != 0
    rows = np.flatnonzero((table.run == run) & is_used).tolist()
    # The parts of a pool share their context, so none of them stands for it.
    wholes = np.flatnonzero(~index.shares_context).tolist()
    object_of = dict(zip(objects.context[wholes].tolist(), wholes, strict=True))
    found = []
    for row in rows:
        context, site = int(table.context[row]), int(table.site[row])
        is_mapping, variable = bool(table.is_mapping[row]), str(table.variable[row])
        sampled = object_of.get(context, NONE)
        label = index.labels[sampled]
        if variable and (sampled == NONE or not objects.name[sampled]):
            label = variable
        figures = (int(table[name][row]) for name in Holder._fields[5:])
        label = label or _unnamed(index, site, is_mapping)
        found.append(Holder(label, variable, context, site, is_mapping, *figures))
    return found


def _unnamed(index: ProfileIndex, site: int, is_mapping: bool) -> str:
    kind, place = "mapping" if is_mapping else "heap", index.code.place(site)
    return f"{kind} {'at' if index.code.site(site) else 'in'} {place}" if place else f"[{kind}]"


def _known(value: int) -> int | None:
    return None if value == NONE else int(value)
