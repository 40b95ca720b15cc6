"""The `objects` view: each data object, its allocation, and the contexts that wait on it."""

from collections.abc import Callable, Iterator

import numpy as np

from hpcprof.formats.columns.grouping import sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import PYTHON_OBJECTS, ROOT
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, Detail, FinePrint, Report, Row, or_blank
from hpcprof.profiler.query.code import ELLIPSIS, START_UP_DEPTH, brief_path
from hpcprof.profiler.query.loops import LoopNests
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.caveats import method
from hpcprof.profiler.report.options import Options, costliest_groups
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.memory import MemorySamples
from hpcprof.profiler.report.parts.rows import joined
from hpcprof.profiler.report.parts.spread import spread, spread_columns

_CONTEXTS_LISTED = 1000  # each carries its whole path
_CONTEXTS_SHOWN = 3
_STEPS_SHOWN = 3
_MOSTLY = 0.9
_WORTH_DETAIL = 0.01
_WORTH_A_REMARK = 0.2


def show_size(row: Row) -> str:
    return ("~" if row.get("skipped_blocks") else "") + _size(row)


def _size(row: Row) -> str:
    if row["size"] is None:
        return "-"
    if (row["blocks"] or 1) == 1:
        return figures.size(row["size"])
    if row["bytes"] == row["blocks"] * row["size"]:
        return f"{row['blocks']:,} x {figures.size(row['size'])}"
    return f"{figures.size(row['bytes'])} in {row['blocks']:,}"


OBJECT = Column("object", "object", "code")
SIZE = Column("size", "size", "bytes", optional=True, show=show_size)


def build(query: Query, options: Options) -> Report:
    objects, sums = query.profile.objects, query.sums
    tally = query.tally(sums.object, len(objects))
    traffic = np.zeros(len(objects))
    if not query.selection.filters:  # a loop's arrays are those of all its callers and threads
        moved = LoopNests(query).traffic
        traffic[list(moved)] = list(moved.values())
    notable = traffic * (traffic >= _WORTH_DETAIL * traffic.sum())
    chosen, omitted = costliest_groups(query, options, tally, "object", notable)
    chosen = chosen[np.argsort(query.index.is_stack[chosen], kind="stable")]
    is_resident, marks = query.residency
    resident = sum_by(sums.object, query.values * is_resident, len(objects) + 1)
    kernel = query.values * query.code.is_kernel_context[sums.context]
    in_kernel = sum_by(sums.object, kernel, len(objects) + 1)
    accesses = MemorySamples(query)
    own = query.only(np.isin(sums.object, chosen, kind="table"))
    rows = joined(
        describe_objects(own, chosen),
        cost_cells(query, tally[chosen]),
        (
            {
                "cache_resident": marks[row],
                "resident_share": query.share(resident[row]),
                "kernel_share": query.share(in_kernel[row]),
                "traffic_bytes": round(traffic[row]) or None,
            }
            for row in chosen.tolist()
        ),
        accesses.cells(sums.object, len(objects), chosen),
        _contexts(own, options, chosen),
        spread(query, options.members(query), sums.object, len(objects), chosen),
    )
    columns = [
        *cost_columns(query),
        OBJECT,
        Column("object_kind", "kind"),
        Column("type", "type", "code", optional=True, show=or_blank("type")),
        SIZE,
        Column("traffic_bytes", "traffic", "bytes", optional=True),
        # A share would mislead without its remark, so this column is not optional.
        Column("cache_resident", "remark" if any(map(remark, rows)) else "", show=remark),
        *spread_columns(query, options.members(query)),
        *accesses.columns,
        *map(Column, ("resident_share", "kernel_share", "object_site", "blocks", "bytes")),
        Column("skipped_blocks"),
        *map(Column, ("function", "site", "allocation_context", "contexts")),
    ]
    notes = [method(query), *accesses.notes()]
    if any(row["cache_resident"] or _is_notable(row, row["resident_share"]) for row in rows):
        notes.append(
            FinePrint(
                "Cache-resident: the object, or the addresses sampled at an instruction, lay "
                f"within {figures.size(query.index.cache_size)}, so the time is arithmetic or "
                "cache hits, and not a memory problem."
            )
        )
    if traffic.any():
        notes.append(
            FinePrint(
                "Traffic: the bytes that an object's loads and stores moved in the loops whose "
                "speed is known; see --view loops."
            )
        )
    title = f"Data objects by {query.subject}"
    return Report(title, columns, rows, notes, details=_details(own, chosen), omitted=omitted)


def describe_objects(query: Query, chosen: Array, counted: Array | bool = True) -> Iterator[Row]:
    """What each object is, and the line that accesses it most among the `counted` sums."""
    profile, code, sums = query.profile, query.code, query.sums
    objects, allocations = profile.objects, profile.allocations
    blocks, total, skipped = (
        sum_by(allocations.context, column, len(profile.contexts) + 1)[:-1]
        for column in (allocations.blocks, allocations.bytes, allocations.skipped_blocks)
    )
    own = query.only(np.isin(sums.object, chosen, kind="table") & counted)
    hottest = own.heaviest(own.sums.object, chosen, own.using_lines)
    for row, (line, _) in zip(chosen.tolist(), hottest, strict=True):
        context, size = int(objects.context[row]), int(objects.size[row])
        is_counted = context > ROOT and blocks[context] > 0
        yield {
            **query.labels.describe(row),
            "type": objects.type[row] or None,
            "size": None if size == NONE else size,
            "blocks": int(blocks[context]) if is_counted else None,
            "bytes": int(total[context]) if is_counted else None,
            "skipped_blocks": int(skipped[context]) if is_counted else None,
            **code.where(line),
            "allocation_context": code.path(context, int(objects.site[row])),
        }


def _contexts(query: Query, options: Options, chosen: Array) -> Iterator[Row]:
    code, sums = query.code, query.sums
    span = len(query.profile.frames)
    lines, callers = query.accesses
    items = np.where(lines == NONE, NONE, callers.astype(np.int64) * span + lines)
    most = _CONTEXTS_LISTED if options.limit is None else _CONTEXTS_SHOWN
    for leaders in query.leaders(sums.object, chosen, items, most):
        contexts = []
        for item, value, samples in leaders:
            caller, line = divmod(item, span)
            contexts.append(
                {
                    **code.where(line),
                    "share": query.share(value),
                    "samples": samples,
                    "path": [*code.path(caller), code.step(line)],
                }
            )
        yield {"contexts": contexts}


def _is_notable(row: Row, part: float) -> bool:
    return bool(part > _WORTH_A_REMARK * row["share"])


def remark(row: Row) -> str:
    if row["cache_resident"]:
        return "cache-resident"
    parts = {"cache-resident": row["resident_share"], "in the kernel": row["kernel_share"]}
    return ", ".join(
        f"{part / row['share']:.0%} {words}"
        for words, part in parts.items()
        if _is_notable(row, part)
    )


def _details(query: Query, chosen: Array) -> Callable[[Row], list[Detail]]:
    """The lines of text below an object: its allocation, and the lines that access it.

    They are by source line, since one line's contexts mostly differ too far up to show.
    """

    def details(row: Row) -> list[Detail]:
        if row["share"] < _WORTH_DETAIL:
            return []
        own = np.flatnonzero(query.sums.object == objects[row["object"]])
        lines = [
            Detail(f"{figures.percent(share):>14}  in ", path)
            for share, path in _accessing_lines(query, own)
            if share >= row["share"] / 50
        ]
        if row["allocation_context"] and row["object"] != PYTHON_OBJECTS:
            lines.insert(
                0, Detail(f"{'allocated':>14}  in ", brief_path(row["allocation_context"]))
            )
        return lines

    objects = {query.labels[row]: row for row in chosen.tolist()}
    return details


def _accessing_lines(query: Query, own: Array) -> Iterator[tuple[float, str]]:
    """The costliest lines in the sums `own`, each with its share and its dominant callers."""
    code, parent = query.code, query.profile.contexts.parent
    lines, contexts = query.accesses
    values = sum_by(lines[own], query.values[own], len(query.profile.frames) + 1)[:-1]
    for line in np.argsort(-values, kind="stable")[:_CONTEXTS_SHOWN].tolist():
        rows = own[lines[own] == line]
        above, path = contexts[rows], [code.step(line)]
        while len(path) <= _STEPS_SHOWN + START_UP_DEPTH and (above != ROOT).any():
            callers = code.line_of_context[above]
            weights = np.bincount(callers + 1, query.values[rows])
            if weights[1:].max() < _MOSTLY * values[line]:
                path.insert(0, ELLIPSIS)
                break
            caller = int(weights[1:].argmax())
            path.insert(0, code.step(caller))
            rows, above = rows[callers == caller], parent[above[callers == caller]]
        yield query.share(values[line]), brief_path(path, _STEPS_SHOWN)
