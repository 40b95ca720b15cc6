"""The summary's tables: the arrays and where they are used, the functions, and the phases."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from hpcprof.formats.columns.grouping import sum_by
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.presentation.names import bare, without_region
from hpcprof.profiler.presentation.report import Column, Remainder, Report, Row
from hpcprof.profiler.query.code import located
from hpcprof.profiler.query.membership import Members
from hpcprof.profiler.query.phases import find_phases
from hpcprof.profiler.query.query import VALUE, Query
from hpcprof.profiler.report.options import Options
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.main_object import MAIN_OBJECT
from hpcprof.profiler.report.parts.memory import MemorySamples
from hpcprof.profiler.report.parts.rows import joined
from hpcprof.profiler.report.views.functions import tabulate
from hpcprof.profiler.report.views.objects import SIZE, describe_objects
from hpcprof.profiler.report.views.summary.sample_parts import SampleParts

_WORTH_A_ROW = 0.005
_OUTRANKS_ARITHMETIC = 0.05  # of the work
_LEADERS_WIDTH = 66
_WORTH_NAMING = 0.1  # of a phase
_ALL_OF_A_PHASE = 0.75


def objects(query: Query, parts: SampleParts, limit: int) -> Report:
    table, count = query.profile.objects, len(query.profile.objects)
    faults = parts.sums["page_fault"] & ~query.index.is_stack[query.sums.object]
    counted = parts.sums["data"] | faults
    tally = query.tally(np.where(counted, query.sums.object, NONE), count)
    in_faults = sum_by(query.sums.object, query.values * faults, count + 1)
    in_arithmetic = sum_by(query.sums.object, query.values * parts.held_by_arithmetic, count + 1)
    # Objects that cost notable time themselves come before those that arithmetic merely uses.
    own, work = tally[:, VALUE] - in_arithmetic[:-1], query.values.sum()
    order = np.lexsort((-tally[:, VALUE], own < _OUTRANKS_ARITHMETIC * work))[:limit]
    chosen = order[tally[order, VALUE] >= max(_WORTH_A_ROW * work, 1)]
    # The line that first touches an object only fills it, so any other says more about its use.
    is_used = (tally[:, VALUE] > in_faults[:-1])[query.sums.object[counted]]
    counted[counted] = ~(is_used & faults[counted])
    accesses = MemorySamples(query)
    rows = joined(
        describe_objects(query, chosen, counted),
        cost_cells(query, tally[chosen]),
        ({"page_fault_share": query.share(value)} for value in in_faults[chosen]),
        ({"arithmetic_share": query.share(value)} for value in in_arithmetic[chosen]),
        accesses.levels(query.sums.object, count, chosen),
    )
    # Any label but the bare name already says where the object comes from.
    origins = [
        row["object_site"] or row["object_kind"] if row["object"] == table.name[subject] else ""
        for row, subject in zip(rows, chosen.tolist(), strict=True)
    ]
    columns = [
        *cost_columns(query, brief=True),
        Column("object", "object", "code"),
        Column("function", "most used in", "code", show=_place),
        Column("remark", "mostly", optional=True, show=_remark),
        Column("object_site", "allocated at", "code", optional=True, texts=origins),
        *accesses.level_columns,
        SIZE,
    ]
    outside = {
        "cache-resident objects": parts.shares["cache_resident"],
        "no known object": parts.shares["no_object"],
        parts.runtimes: parts.in_runtimes,
    }
    return Report(
        "", columns, rows, remainder=Remainder(parts.whole, outside, rest="other objects")
    )


def _place(row: Row) -> str:
    """The line tells which region of the function it is."""
    return located(
        row | {"function": without_region(row["function"] or "-")} if row["site"] else row
    )


def _remark(row: Row) -> str:
    """What most of an object's time is, if not its accesses."""
    parts = {"page faults": row["page_fault_share"], "arithmetic": row["arithmetic_share"]}
    return next((words for words, share in parts.items() if share > row["share"] / 2), "")


def functions(query: Query, parts: SampleParts, limit: int, members: Members) -> Report:
    rows = tabulate(query, Options(limit), members).rows
    own = [row for row in rows if row["role"] != Role.PROFILER.label]
    share, _, *others = cost_columns(query, "self")
    columns = [
        share,
        Column("function", "function", "code", show=located),
        *(replace(column, optional=True) for column in others),
        *MAIN_OBJECT,
    ]
    return Report(
        "",
        columns,
        [row for row in own if row["share"] >= _WORTH_A_ROW] or own[:1],
        remainder=Remainder(
            parts.whole, {parts.runtimes: parts.in_runtimes}, rest="other functions"
        ),
    )


def phases(query: Query) -> Report:
    names = query.profile.functions.name
    rows = [
        {
            "from_seconds": phase.start,
            "to_seconds": phase.end,
            "share": phase.share,
            "function": query.code.function(phase.frame),
            "function_share": phase.enclosed or None,
            "functions": [{"function": names[row], "share": share} for row, share in phase.leaders],
        }
        for phase in find_phases(query)
    ]
    columns = [
        Column("from_seconds", "from (s)", "seconds"),
        Column("to_seconds", "to (s)", "seconds"),
        Column("share", "work", "percent"),
        Column("function", "phase", "code", show=_show_phase),
        Column("function_share"),
        Column("functions", "leading functions", "code", show=_show_leaders),
    ]
    return Report("", columns, rows)


def _show_phase(row: Row) -> str:
    if not row["function"]:
        return "[mixed]"
    return _brief(row["function"]) + " and others" * bool(row["function_share"] < _ALL_OF_A_PHASE)


def _brief(function: str) -> str:
    return bare(without_region(function))


def _show_leaders(phase: Row) -> str:
    first, *others = phase["functions"] or [{"function": "-", "share": 0}]
    named = [first, *(each for each in others if each["share"] >= _WORTH_NAMING)]
    texts = [f"{bare(each['function'])} {each['share']:.0%}" for each in named]
    fitting = sum(total <= _LEADERS_WIDTH for total in accumulate(len(it) + 2 for it in texts))
    return ", ".join(texts[: max(fitting, 1)])
