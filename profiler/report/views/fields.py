"""The `fields` view: the cost of each member of a structure, laid out as it is in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hpcprof.formats.columns.grouping import (
    distinct,
    group_rows,
    lookup,
    remap,
    rows_by_value,
    sum_by,
)
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row, or_blank
from hpcprof.profiler.query.query import VALUE, Query
from hpcprof.profiler.report.caveats import method
from hpcprof.profiler.report.options import Options, costliest_groups
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.memory import MemorySamples
from hpcprof.profiler.report.parts.rows import joined

_LONGEST_LISTING = 24  # fields; in a larger type, text shows only those that were sampled
_NO_FIELDS = (
    "No sample fell on a member of a structure. Members are named from debug information: "
    "compile with -g. Arrays of plain numbers have none; see --view objects."
)


def build(query: Query, options: Options) -> Report:
    profile, sums = query.profile, query.sums
    types = remap(sums.field, profile.fields.type)
    # An object's samples at no known member go with the type that has most of its others.
    typed = distinct(sums.object[(types != NONE) & (sums.object != NONE)])
    main_type = np.full(len(profile.objects) + 1, NONE)
    main_type[typed] = [kind for kind, _ in query.heaviest(sums.object, typed, types)]
    types = np.where(types == NONE, main_type[sums.object], types)
    members, groups = group_rows(sums.object, types)
    groups = np.where(types == NONE, NONE, groups)
    totals = query.tally(groups, len(members))
    chosen, omitted = costliest_groups(query, options, totals, "structure")

    # One row for each field of each chosen pair of an object and a type, by offset.
    of_type = dict(rows_by_value(profile.fields.type))
    rows_of_sums = np.full(len(sums), NONE)
    in_group = dict(rows_by_value(groups))
    owners, fields = list[int](), list[int]()
    for group in chosen.tolist():
        own = in_group[group]
        listed = _listed(query, options, of_type[int(types[members[group]])], sums.field[own])
        position = np.zeros(len(profile.fields) + 1, np.int64)
        position[listed] = len(fields) + np.arange(len(listed))
        rows_of_sums[own] = position[sums.field[own]]
        owners += [group] * len(listed)
        fields += listed.tolist()

    every = np.arange(len(fields))
    line_size = query.index.line_size
    accesses = MemorySamples(query)
    covered = _covered(query, rows_of_sums, np.array(fields, np.int64), np.array(owners, np.int64))
    rows = joined(
        map(query.labels.describe, sums.object[members[owners]].tolist()),
        (
            _describe(query, field, kind, line_size)
            for field, kind in zip(fields, types[members[owners]].tolist(), strict=True)
        ),
        cost_cells(query, query.tally(rows_of_sums, len(fields))),
        ({"type_share": query.share(value)} for value in totals[owners, VALUE].tolist()),
        ({"covered_share": query.share(value)} for value in covered.tolist()),
        accesses.cells(rows_of_sums, len(fields), every),
        (
            query.code.where(line)
            for line, _ in query.heaviest(rows_of_sums, every, query.access_lines)
        ),
    )
    notes = [*_notes(query, rows, line_size), *accesses.notes()] if rows else [_NO_FIELDS]
    first_rows = np.unique(owners, return_index=True)[1].tolist()
    return Report(
        f"Fields by {query.subject}",
        _columns(query, accesses),
        rows,
        notes,
        {"line_size": line_size},
        captions={at: _caption(rows[at]) for at in first_rows},
        omitted=omitted,
    )


def _covered(query: Query, rows_of_sums: Array, fields: Array, owners: Array) -> Array:
    """By row: the cost of accesses that begin in an earlier member and reach into this one."""
    table = query.profile.fields
    offsets, sizes = table.offset[fields], table.size[fields]
    sampled = np.flatnonzero((rows_of_sums != NONE) & (query.sums.field != NONE))
    widths = lookup(query.profile.sites.width, query.sums.site[sampled], 0)
    members, groups = group_rows(rows_of_sums[sampled], widths)
    values = sum_by(groups, query.values[sampled], len(members))
    covered = np.zeros(len(fields), np.int64)
    for row, width, value in zip(
        rows_of_sums[sampled[members]].tolist(), widths[members].tolist(), values, strict=True
    ):
        if width > sizes[row]:
            after = slice(row + 1, row + width)
            is_reached = (owners[after] == owners[row]) & (offsets[after] < offsets[row] + width)
            covered[after] += value * (is_reached & (fields[after] != NONE))
    return covered


def _caption(row: Row) -> str:
    element = f"{row['type'] or 'elements'} of {figures.size(row['type_size'])}"
    return f"{figures.percent(row['type_share'])} {row['object']}: {element}"


def _is_mostly_covered(row: Row) -> bool:
    return bool(row["covered_share"] > row["share"] and not row["is_padding"])


def _show_share(row: Row) -> str:
    if _is_mostly_covered(row):
        return f"({figures.percent(row['covered_share'] + row['share'])})"
    return figures.percent(row["share"])


def _listed(query: Query, options: Options, of_type: Array, sampled: Array) -> Array:
    fields = query.profile.fields
    is_named = query.profile.types.name[fields.type[of_type[0]]]
    is_whole = is_named and (options.limit is None or len(of_type) <= _LONGEST_LISTING)
    listed = of_type if is_whole else distinct(sampled[sampled != NONE])
    listed = listed[np.argsort(fields.offset[listed], kind="stable")]
    return np.append(listed, distinct(sampled[sampled == NONE]))


def _describe(query: Query, field: int, kind: int, line_size: int) -> Row:
    if field != NONE:
        return next(describe_fields(query, [field], line_size))
    types = query.profile.types
    unknown = ("field", "field_type", "offset", "size", "cache_line", "last_cache_line")
    known = {"type": types.name[kind] or None, "type_size": int(types.size[kind])}
    return {**dict.fromkeys(unknown), "is_padding": False, **known}


def describe_fields(query: Query, rows: list[int], line_size: int) -> Iterator[Row]:
    fields, types = query.profile.fields, query.profile.types
    for row in rows:
        offset, size, kind = int(fields.offset[row]), int(fields.size[row]), fields.type[row]
        yield {
            "field": fields.name[row] or None,
            "field_type": fields.declared[row] or None,
            "is_padding": not fields.name[row],
            "offset": offset,
            "size": size,
            "cache_line": offset // line_size,
            "last_cache_line": (offset + size - 1) // line_size,
            "type": types.name[kind] or None,
            "type_size": int(types.size[kind]),
        }


def _columns(query: Query, accesses: MemorySamples) -> list[Column]:
    share, *others = cost_columns(query, brief=True)
    return [
        Column("object"),
        Column("cache_line", "line", show=_show_lines),
        Column("offset", "offset", "count"),
        Column("size", "bytes", "count"),
        Column("field", "field", "code", show=field_name),
        Column("field_type", "type", "code", optional=True, show=or_blank("field_type")),
        replace(share, show=_show_share),
        *others,
        *accesses.columns,
        Column("site", "most at", optional=True, show=or_blank("site")),
        *map(Column, ("function", "object_kind", "object_site", "type", "type_size")),
        *map(Column, ("type_share", "covered_share", "is_padding", "last_cache_line")),
    ]


def field_name(row: Row) -> str:
    if row["field"] is None:
        return "(padding)" if row["is_padding"] else "(unknown member)"
    return str(row["field"].removeprefix(f"{row['type']}."))


def _show_lines(row: Row) -> str | None:
    first, last = row["cache_line"], row["last_cache_line"]
    return None if first is None else str(first) if first == last else f"{first}-{last}"


def _notes(query: Query, rows: list[Row], line_size: int) -> Iterator[str]:
    yield FinePrint(f"Lines are of {line_size} bytes, counted from the start of the structure.")
    if any(map(_is_mostly_covered, rows)):
        yield "A share in brackets includes wider accesses that begin in an earlier member."
    if any(row["type"] is None for row in rows):
        yield (
            "Without debug information offsets stand in for names, and an element is a small "
            "block or the stride of the loops that access it."
        )
    yield method(query)
