"""The `threads` view."""

from collections.abc import Iterator

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.model import Profile
from hpcprof.profiler.code.runtimes import OPENMP_LIBRARY
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row
from hpcprof.profiler.query.activity import Kind
from hpcprof.profiler.query.membership import rank_of_thread
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.sleep import lifetimes, located_sleep, seconds_of
from hpcprof.profiler.report.options import Options, costliest_groups
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.main_object import MAIN_OBJECT, main_objects
from hpcprof.profiler.report.parts.rows import joined

_FEWEST_GROUPED = 32  # this many short threads with one start function share a row
_BRIEF = 0.1  # seconds of life: about one period at the lowest rates
_WAITS = [kind for kind in Kind if kind != Kind.COMPUTE]


def build(query: Query, options: Options) -> Report:
    profile, code, sums = query.profile, query.code, query.sums
    is_filtered = bool(query.selection.filters)
    members, group_of = _groups(profile, apart=query.selection.thread is not None)
    groups = group_of[sums.thread]
    tally = query.tally(groups, len(members))
    # A thread that never ran is worth knowing of, unless it lived outside the span.
    times = _times(query, group_of, len(members))
    is_listed = (times["lifetime"] != 0) & (not is_filtered)
    chosen, omitted = costliest_groups(query, options, tally, "thread", is_listed.astype(int))
    working = np.where(query.activity.is_work[sums.context], groups, NONE)
    functions = code.function_of_context[code.own_context][sums.context]
    hottest = (
        {"function": None if function == NONE else profile.functions.name[function]}
        for function, _ in query.heaviest(working, chosen, functions)
    )
    rows = joined(
        _names(profile, members[chosen], np.bincount(group_of)[chosen]),
        cost_cells(query, tally[chosen]),
        ({key: figures.known(each[row]) for key, each in times.items()} for row in chosen),
        hottest,
        main_objects(query, working, chosen),
    )
    shown = {"spinning_seconds": "spinning", "asleep_seconds": "asleep"}
    shown |= {"preempted_seconds": "preempted", "lifetime": "lived"}
    columns = [
        *cost_columns(query),
        *(Column(key, heading, "seconds", optional=True) for key, heading in shown.items()),
        *(Column(key) for key in times if key not in shown),
        Column("rank", "rank", "count", optional=True),
        Column("pid", "pid"),
        Column("tid", "tid"),
        Column("inner_pid"),
        Column("inner_tid", "inner tid", optional=True),
        Column("thread", "thread", "code", show=_show_thread),
        *map(Column, ("threads", "start_function", "cpus", "process")),
        Column("function", "main function", "code"),
        *MAIN_OBJECT,
    ]
    notes = [unsampled_threads(query)]
    if any(row["spinning_seconds"] or row["asleep_seconds"] for row in rows):
        notes.append(
            FinePrint(
                "Spinning is the part of the sampled time that was in MPI, barriers and locks. "
                "Asleep and preempted are off the CPU, and no part of it. --view waits says "
                "where."
            )
        )
    return Report(
        f"Threads by {query.subject}",
        columns,
        rows,
        [note for note in notes if note],
        omitted=omitted,
    )


def unsampled_threads(query: Query) -> str:
    """A sentence on the CPU time of threads that ended before their timer fired, if many did."""
    profile, sums = query.profile, query.profile.sums
    threads, runs = profile.threads, profile.runs
    is_sampled = np.zeros(len(threads), bool)
    is_sampled[sums.thread[sums.event == query.event]] = True
    # One that lived longer without a sample was asleep, or in the kernel.
    is_brief = _is_short(profile) & (lifetimes(profile) < _BRIEF)
    count = int((is_brief & ~is_sampled).sum())
    busy = float((runs.user_seconds + runs.kernel_seconds).sum())
    if not query.is_time or count < _FEWEST_GROUPED or not busy > 0:
        return ""
    unseen = max(busy - query.total / 1e9, 0)
    return (
        f"{count:,} threads ran too briefly to be sampled; in all, {figures.duration(unseen)} "
        f"of CPU time ({unseen / busy:.0%}) was not seen."
    )


def _is_short(profile: Profile) -> Array:
    is_short: Array = lifetimes(profile) < profile.runs.wall_seconds[profile.threads.run] / 2
    return is_short


def _groups(profile: Profile, apart: bool) -> tuple[Array, Array]:
    threads = profile.threads
    numbers: dict[str, int] = {"": NONE}
    starts = np.array([numbers.setdefault(name, len(numbers)) for name in threads.start_function])
    is_short = _is_short(profile)
    _, alike = group_rows(threads.run, threads.pid, np.where(is_short, starts, NONE).astype(int))
    is_grouped = (
        is_short & (starts != NONE) & (np.bincount(alike)[alike] >= _FEWEST_GROUPED) & (not apart)
    )
    own = np.arange(len(threads))
    return group_rows(np.where(is_grouped, len(threads) + alike, own))


def _names(profile: Profile, rows: Array, counts: Array) -> Iterator[Row]:
    threads = profile.threads
    ranks = rank_of_thread(profile)
    for row, count in zip(rows.tolist(), counts.tolist(), strict=True):
        is_nested = threads.inner_tid[row] != NONE
        yield {
            "thread": threads.name[row],
            "threads": count,
            "start_function": _start_function(threads.start_function[row]) or None,
            "pid": int(threads.pid[row]),
            "tid": int(threads.tid[row]) if count == 1 else None,
            "inner_pid": int(threads.inner_pid[row]) if is_nested else None,
            "inner_tid": int(threads.inner_tid[row]) if is_nested and count == 1 else None,
            "rank": None if ranks[row] == NONE else int(ranks[row]),
            "process": threads.process[row],
            "cpus": (count == 1 and threads.cpus[row]) or None,
        }


def _start_function(name: str) -> str:
    if OPENMP_LIBRARY.match(name):
        return "[OpenMP worker]"
    return "std::thread" if name.startswith(("libstdc++.", "execute_native_thread_")) else name


def _show_thread(row: Row) -> str:
    count = row["threads"]
    return f"{count:,} threads of {row['start_function']}" if count > 1 else str(row["thread"])


def _times(query: Query, group_of: Array, count: int) -> dict[str, Array]:
    """Seconds by group, NaN where unknown."""
    threads, sums, sleep = query.profile.threads, query.sums, located_sleep(query)

    def total(seconds: Array) -> Array:
        """Add up by group. One unknown thread makes its group's total NaN."""
        return sum_by(group_of, seconds, count)

    def by_kind(owners: Array, kinds: Array, seconds: Array) -> Array:
        cells = sum_by(group_of[owners] * len(Kind) + kinds, seconds, count * len(Kind))
        return cells.reshape(count, len(Kind)).T

    on_cpu = by_kind(sums.thread, query.activity.kind[sums.context], query.values / 1e9)
    if not query.is_time:
        on_cpu[:] = np.nan
    asleep = total(seconds_of(threads.asleep))
    slept = np.where(np.isnan(asleep), np.nan, by_kind(sleep.thread, sleep.kind, sleep.seconds))
    return {
        "lifetime": total(lifetimes(query.profile)),
        "running_seconds": total(seconds_of(threads.running)),
        "preempted_seconds": total(seconds_of(threads.preempted)),
        "asleep_seconds": asleep,
        "compute_seconds": on_cpu[Kind.COMPUTE],
        "spinning_seconds": on_cpu[_WAITS].sum(axis=0),
        **{f"{kind.name.lower()}_seconds": on_cpu[kind] for kind in _WAITS},
        **{f"{kind.name.lower()}_asleep_seconds": slept[kind] for kind in _WAITS[:-1]},
    }
