"""The `patterns` view: who placed each object, which threads use which part, and by what stride."""

from collections.abc import Iterator

import numpy as np

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, Detail, FinePrint, Report, Row
from hpcprof.profiler.query.accesses import PARTS, Touches, TouchIndex
from hpcprof.profiler.query.code import brief_path
from hpcprof.profiler.query.hot_loops import HotLoops
from hpcprof.profiler.query.positions import PositionIndex
from hpcprof.profiler.query.query import VALUE, Query
from hpcprof.profiler.report.options import Options, costliest_groups
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.rows import joined
from hpcprof.profiler.report.views.objects import OBJECT, SIZE, describe_objects

_WORTH_A_ROW = 0.01
_WORTH_AN_ACCESS = 0.02  # of the object's cost
_SHOWN = 4  # in text, of threads and of accesses
_OUTLIERS = 0.02  # of a thread's samples, at each end of its range


def build(query: Query, options: Options) -> Report:
    sums, count = query.sums, len(query.profile.objects)
    tally = query.tally(sums.object, count)
    index, loops = TouchIndex(query), HotLoops(query)
    positions = PositionIndex(query, index)
    used = tally[:, VALUE] + positions.values
    is_minor = (used < max(_WORTH_A_ROW * query.total, 1)) | query.index.is_stack[:-1]
    tally[is_minor] = used[is_minor] = 0
    chosen, omitted = costliest_groups(query, options, tally, "object", used)
    rows = joined(
        describe_objects(query, chosen),
        cost_cells(query, tally[chosen]),
        (_pattern(query, index, positions, loops, row) for row in chosen.tolist()),
    )
    columns = [
        *cost_columns(query),
        OBJECT,
        SIZE,
        Column("object_site", "allocated at", "code", optional=True),
        *map(Column, ("object_kind", "type", "blocks", "bytes", "skipped_blocks")),
        Column("allocation_context"),
        *map(Column, ("function", "site", "pid", "first_touch", "threads", "accesses")),
    ]
    note = (
        FinePrint(
            "Each bar is a block from its start to its end, with # where samples fell. Page "
            "faults are sampled too, so a first touch shows as a few marks along what the thread "
            "placed."
        )
        if rows
        else f"No object has {_WORTH_A_ROW:.0%} of the {query.subject}."
    )
    return Report(
        f"Access patterns by {query.subject}",
        columns,
        rows,
        [note],
        details=_details,
        omitted=omitted,
    )


def _pattern(
    query: Query, index: TouchIndex, positions: PositionIndex, loops: HotLoops, subject: int
) -> Row:
    rows = np.flatnonzero(query.sums.object == subject)
    process = index.busiest_process(np.append(rows, positions.rows(subject)))
    in_user = rows[~query.code.is_kernel_context[query.sums.context[rows]]]
    uses = index.of_sums(query.rows[in_user], process)
    uses = uses.take(uses.offset != NONE).joined(positions.touches(subject, process))
    faults = index.first_touches(subject, process, uses)
    placers = []
    for row, own in _by_thread(query, index, subject, faults):
        line, caller = index.placing(own)
        path = [*query.code.path(caller), query.code.step(line)] if line != NONE else []
        placers.append({**row, **query.code.where(line), "path": path})
    return {
        "pid": int(query.profile.threads.pid[index.process_of_thread == process][0]),
        "first_touch": placers,
        "threads": [row for row, _ in _by_thread(query, index, subject, uses)],
        "accesses": list(_accesses(query, loops, subject, rows, positions.values_by_site(subject))),
    }


def _by_thread(
    query: Query, index: TouchIndex, subject: int, touches: Touches
) -> Iterator[tuple[Row, Touches]]:
    threads, (start, _) = query.profile.threads, index.extent(subject)
    for thread, members in sorted(rows_by_value(touches.thread), key=lambda pair: -len(pair[1])):
        own = touches.take(members)
        low, high = np.quantile(own.offset - start, (_OUTLIERS, 1 - _OUTLIERS), method="nearest")
        row = {
            "thread": threads.name[thread],
            "tid": int(threads.tid[thread]),
            "samples": len(own),
            "low": int(low),
            "high": int(high),
            "parts": np.bincount(index.parts(subject, own), minlength=PARTS).tolist(),
        }
        yield row, own


def _accesses(
    query: Query, loops: HotLoops, subject: int, rows: Array, in_loops: Array
) -> Iterator[Row]:
    """An object's main accesses, costliest first.

    `in_loops` has the time of its positions by site, which counts for the order but not the share.
    """
    sites = query.sums.site[rows]
    values = np.bincount(sites + 1, query.values[rows], len(in_loops) + 1)[1:]
    used = values + in_loops
    least = max(_WORTH_AN_ACCESS * (query.values[rows].sum() + in_loops.sum()), 1)
    for site in np.argsort(-used, kind="stable")[: np.count_nonzero(used >= least)].tolist():
        line = int(query.profile.sites.frame[site])
        if len(own := rows[sites == site]):
            line = int(query.access_lines[own[query.values[own].argmax()]])
        yield {
            **query.code.where(line),
            "instruction": query.profile.sites.instruction[site],
            "is_store": bool(query.profile.sites.is_store[site]),
            "share": query.share(values[site]),
            **loops.walk(site, subject).cells(),
        }


def _details(row: Row) -> list[Detail]:
    lines = []
    for label, key, noun in (
        ("placed by", "first_touch", "fault"),
        ("used by", "threads", "sample"),
    ):
        for each in sorted(row[key][:_SHOWN], key=lambda each: each["low"]):
            bar = "".join("#" if count else "." for count in each["parts"])
            where = f" in {brief_path(each['path'], 2)}" if each.get("path") else ""
            samples = figures.counted(each["samples"], noun)
            lines.append(Detail(f"{label:>14}  {bar}  thread {each['tid']}, {samples}", where))
        if len(row[key]) > _SHOWN:
            more = figures.counted(len(row[key]) - _SHOWN, "more thread")
            lines.append(Detail(f"{'':14}  and {more}"))
    alike: dict[str, float] = {}
    for each in row["accesses"]:
        verb = "stores" if each["is_store"] else "loads"
        words = f"{verb} at {each['site'] or each['function']}"
        words += f": {each['pattern']}" if each["pattern"] else ""
        alike[words] = alike.get(words, 0) + each["share"]
    ranked = sorted(alike.items(), key=lambda pair: -pair[1])[:_SHOWN]
    return lines + [Detail(f"{figures.percent(share):>14}  ", words) for words, share in ranked]
