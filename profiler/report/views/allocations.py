"""The `allocations` view: how much each calling context allocated."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, remap, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import bare
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row, or_blank
from hpcprof.profiler.query.code import PathStep, brief_path, located, without_start_up
from hpcprof.profiler.query.memory import skipped_blocks
from hpcprof.profiler.query.query import Query, regroup
from hpcprof.profiler.query.selection import contexts_through
from hpcprof.profiler.report.options import Options, top
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.rows import joined

_COUNTS = ("blocks", "bytes", "freed_blocks", "freed_bytes", "skipped_blocks")
_LINES_SHOWN = 5


def _blocks(row: Row) -> str:
    return "~" * bool(row["skipped_blocks"]) + f"{row['blocks']:,}"


_AMOUNTS = Column("bytes", "allocated", "bytes"), Column("blocks", "blocks", "count", show=_blocks)


def build(query: Query, options: Options) -> Report:
    profile, code, objects = query.profile, query.code, query.profile.objects
    allocations = profile.allocations.take(_passing(query))
    members, groups = group_rows(allocations.context)
    totals = {name: sum_by(groups, allocations[name], len(members)) for name in _COUNTS}
    totals["largest"] = np.zeros(len(members), np.int64)
    np.maximum.at(totals["largest"], groups, allocations.largest)
    contexts, sites = allocations.context[members], allocations.site[members]

    group_of_context = np.full(len(profile.contexts), NONE)
    group_of_context[contexts[contexts != NONE]] = np.flatnonzero(contexts != NONE)
    sampled = remap(query.sums.object, remap(objects.context, group_of_context))
    tally = query.tally(sampled, len(members))
    order = _ranked(
        np.where(contexts == NONE, NONE, totals["bytes"]),
        options.limit,
        lambda group: code.path(int(contexts[group])),
    )
    chosen, omitted = top(query, options, order, "context")

    names = (
        {
            "object": query.labels[row],
            "variable": (row != NONE and objects.name[row]) or None,
            "object_site": code.place(int(sites[group])),
            "function": code.function(int(sites[group])),
            **{name: int(column[group]) for name, column in totals.items()},
            "allocator": _allocator(query, int(contexts[group]), int(sites[group])),
            "allocation_context": code.path(int(contexts[group]), int(sites[group])),
        }
        for group, (row, _) in zip(
            chosen.tolist(), query.heaviest(sampled, chosen, query.sums.object), strict=True
        )
    )
    rows = joined(names, cost_cells(query, tally[chosen]))
    columns = [
        *_AMOUNTS,
        Column("largest", "largest", "bytes", optional=True),
        Column(
            "freed_bytes", "not freed", "bytes", show=lambda row: row["bytes"] - row["freed_bytes"]
        ),
        *cost_columns(query, "accesses", brief=True),
        Column("allocation_context", "allocated in", "code", texts=_distinct_labels(rows), room=40),
        Column("variable", "variable", "code", optional=True, show=or_blank("variable")),
        Column(
            "allocator",
            "through",
            "code",
            optional=True,
            show=lambda row: bare(row["allocator"] or ""),
        ),
        *map(Column, ("freed_blocks", "skipped_blocks", "object", "object_site", "function")),
    ]
    if len(members):
        blocks = figures.counted(int(totals["blocks"].sum()), "block")
        how = "partly estimated" if skipped_blocks(profile) else "counted and not sampled"
        notes = [
            f"{figures.size(int(totals['bytes'].sum()))} in {blocks}, {how}.",
            FinePrint(f"Accesses is the share of the {query.subject} at accesses to those blocks."),
        ]
    elif len(profile.allocations):
        notes = ["No allocation passes the filters."]
    else:
        notes = [
            "The profile holds no allocations: the program made none, or they were not followed."
        ]
    sections = {"lines": _by_line(query, options, sites, totals, tally)}
    return Report(
        "Allocations by calling context", columns, rows, notes, sections=sections, omitted=omitted
    )


def _ranked(amounts: Array, limit: int | None, name: Callable[[int], Sequence[str]]) -> Array:
    """Largest first. Ties go by name, since the order of the profile's rows is chance."""
    order = np.argsort(-amounts)
    shown = np.count_nonzero(amounts >= amounts[order[:limit]].min()) if len(order) else 0
    order[:shown] = sorted(order[:shown].tolist(), key=lambda row: (-amounts[row], name(row)))
    return order


def _by_line(
    query: Query, options: Options, sites: Array, totals: dict[str, Array], tally: Array
) -> Report:
    """The allocations by source line, since a line can lead although none of its contexts does."""
    code = query.code
    lines = remap(sites, code.place_of_frame)
    members, groups = group_rows(lines)
    counts = "bytes", "blocks", "skipped_blocks"
    sums = {name: sum_by(groups, totals[name], len(members)) for name in counts}
    sums["contexts"] = np.bincount(groups, minlength=len(members))
    known = np.flatnonzero(lines[members] != NONE)
    places = [str(code.place(site)) for site in sites[members[known]].tolist()]
    by_bytes, by_blocks = (
        known[_ranked(sums[key][known], None, lambda line: [places[line]])]
        for key in ("bytes", "blocks")
    )
    leaders = distinct(by_bytes[:_LINES_SHOWN], by_blocks[:1])
    chosen = by_bytes[np.isin(by_bytes, leaders)] if options.limit else by_bytes
    if options.condensed and (sums["contexts"][chosen] == 1).all():
        chosen = chosen[:0]
    accesses = regroup(tally, groups, len(members))
    names = (
        {
            **code.where(site),
            **{name: int(column[line]) for name, column in sums.items()},
        }
        for line, site in zip(chosen.tolist(), sites[members[chosen]].tolist(), strict=True)
    )
    columns = [
        *_AMOUNTS,
        Column("contexts", "contexts", "count"),
        Column("skipped_blocks"),
        *cost_columns(query, "accesses", brief=True),
        Column("function", "allocated in", "code", show=located),
    ]
    title = "The lines that allocate most, over all their contexts"
    return Report(title, columns, joined(names, cost_cells(query, accesses[chosen])))


def _passing(query: Query) -> Array:
    """Which allocations pass the filters.

    --function keeps those made below it; the others keep those that their samples access.
    """
    profile, selection = query.profile, query.selection
    wanted = np.ones(len(profile.contexts) + 1, bool)
    if selection.object is not None or selection.thread is not None:
        wanted[:] = False
        wanted[remap(query.sums.object, profile.objects.context)] = True
        wanted[NONE] = False
    if selection.function is not None:
        wanted &= np.append(contexts_through(profile, query.code, selection.function), False)
    passing: Array = wanted[profile.allocations.context]
    return passing


def _allocator(query: Query, context: int, site: int) -> str | None:
    """The function that the allocation site called, which tells apart one line's allocations."""
    frames = query.code.frames(context)
    if site not in frames or site == frames[-1]:
        return None
    return query.code.function(frames[-frames[::-1].index(site)])


def _distinct_labels(rows: list[Row]) -> list[str]:
    """Label each row with its line and, if others share that, a caller that distinguishes it."""
    paths = [without_start_up(row["allocation_context"])[::-1] for row in rows]
    divergence = defaultdict[int, int](int)
    for one, other in pairwise(sorted(range(len(paths)), key=paths.__getitem__)):
        steps = zip_longest(paths[one], paths[other])
        depth = next((at for at, (own, others) in enumerate(steps) if own != others), 0)
        divergence[one], divergence[other] = max(divergence[one], depth), depth
    return [
        _called_from(path[0], path[divergence[row]])
        if 0 < divergence[row] < len(path)
        else brief_path(path[::-1], 2) or "[minor or unknown contexts]"
        for row, path in enumerate(paths)
    ]


def _called_from(step: PathStep, caller: PathStep) -> str:
    """`make_grid (grid.c:20 from main.c:7)`, as in an object's label."""
    origin = f"from {caller.site or bare(caller.function)}"
    return f"{step.function} ({step.site} {origin})" if step.site else f"{step} {origin}"
