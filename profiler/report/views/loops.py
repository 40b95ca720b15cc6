"""The `loops` view: each hot loop nest's speed, its arrays, and what limits it."""

import os
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, Detail, FinePrint, Report, Row
from hpcprof.profiler.query.ceilings import Ceilings
from hpcprof.profiler.query.loops import Limit, LoopArray, LoopNest, LoopNests, Pattern
from hpcprof.profiler.query.python import script_line
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.options import Options, top

_WORTH_DETAIL = 0.01
_ARRAYS_SHOWN = 4
_NOTABLE = 0.1  # of a loop's time
_PATTERNS = {
    Pattern.UNIT: "unit stride",
    Pattern.CHASE: "chases pointers",
    Pattern.FIXED: "fixed address",
}
_JSON_ONLY = (
    *("first_line", "last_line", "samples", "kernel_seconds", "call_seconds", "threads"),
    *("iterations_per_second", "trips", "why_no_rate", "element_bits", "cpu_vector_bits"),
    *("nearness", "bounds", "chain", "flags", "objects", "mathematics_seconds"),
)


def build(query: Query, options: Options) -> Report:
    nests = LoopNests(query)
    values = np.array([each.seconds * 1e9 for each in nests.rows])
    chosen, omitted = top(query, options, np.arange(len(values)), "loop", values)
    columns = [
        Column("share", "share", "percent"),
        Column("seconds", "seconds", "seconds", optional=True),
        Column("function", "function", "code"),
        Column("site", "lines", "code", optional=True, show=_lines),
        Column("bytes_per_second", "GB/s", "number", show=_billions("bytes_per_second")),
        Column("flops_per_second", "GFLOP/s", "number", show=_billions("flops_per_second")),
        Column("vector_bits", "vectors", optional=True, show=_width),
        Column("limit", "limit", show=_limit),
        *map(Column, _JSON_ONLY),
    ]
    ceilings = sorted({it.ceilings for it in nests.rows if it.ceilings}, key=lambda it: it.threads)
    by_limit = {limit.value: seconds for limit, seconds in nests.seconds_by_limit.items()}
    return Report(
        "Loops by time",
        columns,
        [_row(query, nests.rows[it]) | _in_script(query, nests, it) for it in chosen.tolist()],
        _notes(query, nests, ceilings),
        {
            "seconds_by_limit": by_limit if nests.rows else None,
            "ceilings": [*map(asdict, ceilings)],
        },
        details=_details,
        omitted=omitted,
    )


def _row(query: Query, nest: LoopNest) -> Row:
    copied = (
        *("share", "seconds", "samples", "kernel_seconds", "call_seconds", "threads", "trips"),
        *("iterations_per_second", "bytes_per_second", "flops_per_second", "cpu_vector_bits"),
        *("nearness", "mathematics_seconds"),
    )
    unless_empty = (
        "first_line",
        "last_line",
        "vector_bits",
        "element_bits",
        "why_no_rate",
        "flags",
    )
    file, chain = query.code.file(nest.frame), nest.chain
    return {
        "function": query.code.function(nest.frame),
        "site": f"{os.path.basename(file)}:{nest.first_line}" if file and nest.first_line else None,
        **{name: getattr(nest, name) for name in copied},
        **{name: getattr(nest, name) or None for name in unless_empty},
        "limit": nest.limit.value,
        "bounds": {limit.value: bound for limit, bound in nest.bounds.items()},
        "chain": chain
        and {"kind": chain.kind, "seconds": chain.seconds, "site": query.code.site(chain.frame)},
        "objects": [_array(query, each) for each in nest.arrays],
    }


def _in_script(query: Query, nests: LoopNests, number: int) -> Row:
    """Place a library's loop at the Python line that spends the most time in it."""
    line = script_line(query, np.flatnonzero(nests.of_sums == number))
    if line is None:
        return {}
    first = query.code.line(line)
    return {"site": query.code.site(line), "first_line": first, "last_line": first}


def _array(query: Query, array: LoopArray) -> Row:
    return {
        **query.labels.describe(array.object),
        "pattern": array.pattern.value,
        "stride": array.stride,
        "bytes_per_second": array.bytes_per_second,
        "is_loaded": array.loads > 0,
        "is_stored": array.stores > 0,
        "reach": array.reach,
        "level": array.level or None,
        "seconds": array.seconds,
    }


def _billions(key: str) -> Callable[[Row], float | None]:
    return lambda row: None if row[key] is None else float(f"{row[key] / 1e9:.3g}")


def _lines(row: Row) -> str | None:
    is_range = row["site"] and row["last_line"] > row["first_line"]
    return f"{row['site']}-{row['last_line']}" if is_range else row["site"]


def _width(row: Row) -> str | None:
    if not row["vector_bits"]:
        return None
    if row["vector_bits"] == row["element_bits"]:
        return "scalar"
    widest = f" of {row['cpu_vector_bits']}" if row["cpu_vector_bits"] else " bits"
    return f"{row['vector_bits']}{widest}"


def _limit(row: Row) -> str:
    return f"{row['limit']}, {row['nearness']:.0%}" if row["nearness"] else row["limit"]


def _details(row: Row) -> list[Detail]:
    if row["share"] < _WORTH_DETAIL:
        return []
    arrays, lines = [_array_line(each) for each in row["objects"][:_ARRAYS_SHOWN]], []
    if (more := len(row["objects"]) - _ARRAYS_SHOWN) > 0:
        lines.append(f"{'':14}  and {figures.counted(more, 'more array')}")
    if row["limit"] == Limit.DEPENDENCY and (chain := row["chain"]):
        kind = "chain of integer instructions" if chain["kind"] == "integer" else chain["kind"]
        where = f" at {chain['site']}" if chain["site"] else ""
        lines.append(f"{'waits for':>14}  a {kind}{where}")
    if (computing := row["mathematics_seconds"] / row["seconds"]) >= _NOTABLE:
        lines.append(f"{computing:>14.0%}  is in the maths library")
    if row["why_no_rate"]:
        lines.append(f"{'no rate':>14}  {row['why_no_rate']}")
    elif row["bytes_per_second"] is None:
        rate, calls = row["iterations_per_second"], row["call_seconds"] / row["seconds"]
        lines.append(
            f"{'':14}  {figures.number(rate)} iterations a second; {calls:.0%} is in calls"
        )
    return [*arrays, *map(Detail, lines)]


def _array_line(array: Row) -> Detail:
    rate = array["bytes_per_second"]
    speed = f"{figures.number(float(f'{rate / 1e9:.3g}'))} GB/s" if rate else ""
    verbs = [verb for verb, key in (("loads", "is_loaded"), ("stores", "is_stored")) if array[key]]
    pattern = _PATTERNS.get(array["pattern"], array["pattern"])
    if array["pattern"] == Pattern.STRIDED and array["stride"]:
        pattern = f"stride {figures.size(abs(array['stride']))}"
    level = f", in {array['level']}" if array["level"] else ""
    words = f"{' and '.join(verbs)}, {pattern}{level}"
    return Detail(f"{speed:>14}  {words}: ", array["object"] or "(no name)")


def _notes(query: Query, nests: LoopNests, ceilings: list[Ceilings]) -> list[str]:
    if not nests.rows:
        return [_why_none(query)]
    shares = sorted(nests.seconds_by_limit.items(), key=lambda pair: -pair[1])
    parts = [f"{it} {figures.percent(query.share(time * 1e9))}" for it, time in shares if time]
    notes = [
        f"Time by limit: {', '.join(parts)}.",
        FinePrint(
            "Rates are for one thread, from its progress between samples; bytes are counted as "
            "STREAM counts them. The figure after a limit is how near the loop is to that ceiling."
        ),
    ]
    for each in ceilings:
        sentence = (
            f"With {figures.counted(each.threads, 'thread')} a process, each reads memory at "
            f"{each.memory_read / 1e9:.1f} GB/s, or {each.memory_mixed / 1e9:.1f} GB/s with "
            f"stores, and waits {each.latency_seconds * 1e9:.0f} ns for a load."
        )
        notes.append(FinePrint(sentence))
    if any(each.disturbed for each in ceilings):
        notes.append("The machine was busy when its ceilings were measured, so they may be low.")
    if not ceilings:
        notes.append(
            "The profile has no ceilings, so few limits are known. `record` measures them once a "
            "program that it started has ended, after at least 0.2 s in loops."
        )
    return notes


def _why_none(query: Query) -> str:
    if not query.is_time:
        return f"Loops are measured by the timer, and {query.subject} is no time."
    if len(query.profile.nests):
        return "No hot loop has any of these samples."
    if not query.profile.runs.complete.all():
        return "Loops are stored when the recording ends, and this one has not."
    return (
        "The profile has no loops: none was hot, its samples have no registers, or it is from a "
        "version that did not measure them."
    )
