"""The `levels` view: where hardware says that the data of each object or context came from."""

from collections.abc import Callable

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Access
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row, or_blank
from hpcprof.profiler.query.code import brief_path
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.options import Options, top
from hpcprof.profiler.report.parts.memory import LATENCY_COLUMNS, MemorySamples
from hpcprof.profiler.report.parts.rows import joined

_FLAGS = {
    "stores": Access.STORE,
    "hitm": Access.HITM,
    "tlb_misses": Access.TLB_MISS,
    "locked": Access.LOCKED,
}


def _flag_column(key: str, heading: str) -> Column:
    return Column(key, heading, "count", optional=True, show=or_blank(key))


_COLUMNS = [
    Column("share", "share", "percent"),
    Column("samples", "samples", "count"),
    Column("value"),
    Column("access", "access"),
    Column("mem_level", "level", show=lambda row: row["mem_level"] or "unknown"),
    *LATENCY_COLUMNS,
    Column("stores"),
    _flag_column("hitm", "HITM"),
    _flag_column("tlb_misses", "TLB misses"),
    _flag_column("locked", "locked"),
]
_NO_LEVELS = (
    "No sample has a memory level. Levels and latencies need a hardware event (Intel PEBS, AMD "
    "IBS, Arm SPE or POWER marked events), which `record` uses wherever `hpcprof-py list` shows "
    "one. --view objects works on any machine."
)


def build(query: Query, options: Options) -> Report:
    accesses, code = MemorySamples(query), query.code
    sums = accesses.sums
    describe: Callable[[int], Row]
    subjects: Array
    if options.by != "context":
        subjects, describe = sums.object, query.labels.describe
        named = [
            Column("object", "object", "code", show=lambda row: row["object"] or "[no object]"),
            *map(Column, ("object_kind", "object_site")),
        ]
    else:
        contexts = query.profile.contexts
        members, lines = group_rows(contexts.parent, code.line_of_context)
        subjects = members[lines[sums.context]]

        def describe(context: int) -> Row:
            frame = int(contexts.frame[context])
            path = code.path(context)
            return {**code.where(frame), "path": path}

        named = [
            Column("path", "context", "code", show=lambda row: brief_path(row["path"])),
            *map(Column, ("function", "site")),
        ]
    rows, omitted = _rows(query, options, accesses, subjects, describe)
    overall, _ = _rows(query, Options(), accesses, np.zeros(len(sums), np.int64), lambda _: {})
    events = ", ".join(query.profile.events.name[distinct(sums.event)])
    notes: list[str] = [
        FinePrint(
            f"Shares are of the loads, or of the stores, that {events} sampled, each scaled by its "
            "period."
        )
    ]
    return Report(
        f"Memory levels by {'context' if options.by == 'context' else 'object'}",
        [*_COLUMNS, *named],
        rows,
        notes + accesses.notes() if rows else [_NO_LEVELS],
        sections={"levels": Report("All together", _COLUMNS, overall)},
        omitted=omitted,
    )


def _rows(
    query: Query,
    options: Options,
    accesses: MemorySamples,
    subjects: Array,
    describe: Callable[[int], Row],
) -> tuple[list[Row], list[str]]:
    """A row for each kind of access, subject and level, and a note on those over the limit."""
    sums, names = accesses.sums, query.profile.levels.name
    members, groups = group_rows(accesses.is_store.astype(int), subjects, sums.level)
    values, is_store = (
        sum_by(groups, sums.value, len(members)),
        accesses.is_store[members].astype(int),
    )
    shares = values / np.maximum(accesses.totals[is_store], 1)
    # Loads come first, and the levels of one subject stay together.
    firsts, owners = group_rows(is_store, subjects[members])
    order = np.lexsort((-values, owners, -sum_by(owners, values, len(firsts))[owners], is_store))
    # The limit applies by cost, so that one subject's minor levels do not displace another's main.
    kept, omitted = top(query, options, np.argsort(-shares, kind="stable"), "row")
    order = order[np.isin(order, kept)]
    counts = {"samples": sum_by(groups, sums.samples, len(members)), "value": values}
    for key, flag in _FLAGS.items():
        flagged = np.flatnonzero(sums.access & flag.value)
        counts[key] = sum_by(groups[flagged], sums.samples[flagged], len(members))
    cells = (
        {
            **describe(subject),
            "mem_level": None if level == NONE else names[level],
            "access": "store" if is_store[group] else "load",
            "share": float(shares[group]),
            **{key: int(column[group]) for key, column in counts.items()},
        }
        for group, subject, level in zip(
            order.tolist(),
            subjects[members[order]].tolist(),
            sums.level[members[order]].tolist(),
            strict=True,
        )
    )
    return joined(cells, accesses.latencies(groups, len(members), order)), omitted
