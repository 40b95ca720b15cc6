"""The `contexts` view: the calling-context tree from the top down."""

from typing import NamedTuple

import numpy as np

from formats.grouping import group_rows, remap, sum_by
from formats.table import NONE, Array
from formats.tables import ROOT
from profiler.presentation.names import INLINED
from profiler.presentation.report import Column, Report, Row
from profiler.views.code import START_UP
from profiler.views.main_object import MAIN_OBJECT, main_objects
from profiler.views.memory import MEMORY_COLUMNS, Accesses
from profiler.views.outline import Outline, condense
from profiler.views.query import VALUE, Query, joined
from profiler.views.spread import spread, spread_columns
from profiler.views.tree import Tree, contract, depth_first, nearest

TREE_COLUMNS = [
    *map(Column, ("id", "parent", "depth")),
    Column(
        "function",
        "function",
        "code",
        show=lambda row: row["function"] + INLINED * row["inlined"],
        indent=lambda row: row["depth"],
    ),
    *map(Column, ("inlined", "module", "file", "line")),
]


def in_reading_order(rows: list[Row], parents: list[int]) -> list[Row]:
    """Number the rows of a tree depth first. `parents` index `rows`."""
    ordered = depth_first(parents)
    numbers: dict[int, int] = {node: number for number, (node, _) in enumerate(ordered)}
    for number, (node, depth) in enumerate(ordered):
        # In place, so that a million rows are not held twice.
        above = numbers.get(parents[node])
        rows[node] = {"id": number, "parent": above, "depth": depth, **rows[node]}
    return [rows[node] for node, _ in ordered]


class CallTree(NamedTuple):
    """A node is a function as called from one line; the instructions within it are merged."""

    tree: Tree
    node_of_context: Array
    members: Array  # one context of each node
    calls: Array  # by context: the line that called it


def call_tree(query: Query) -> CallTree:
    code, parents = query.code, query.profile.contexts.parent
    calls = code.line_of_context[np.maximum(parents, ROOT)]
    heads = nearest(parents, ~(_calls_itself(query) & query.condensed))
    parents = remap(parents, heads)
    node_of_context, members = contract(parents, group_rows(code.function_of_context, calls)[1])
    tree = Tree(remap(parents[members], node_of_context))
    return CallTree(tree, node_of_context[heads], members, calls)


def _calls_itself(query: Query) -> Array:
    """By context: whether its caller is the same function."""
    functions = query.code.function_of_context
    callers = remap(query.profile.contexts.parent, functions)
    is_same: Array = (functions == callers) & (functions != NONE)
    return is_same


def build(query: Query) -> Report:
    profile, code, sums = query.profile, query.code, query.sums
    contexts = profile.contexts
    tree, node_of_context, members, calls = call_tree(query)
    groups = node_of_context[sums.context]
    exclusive = query.tally(groups, len(members))
    inclusive = tree.inclusive(exclusive)

    # No node outranks its parent, so any number of the first ones form a tree.
    used = np.flatnonzero(inclusive[1:].any(axis=1)) + 1
    order = used[np.lexsort(-inclusive[used, VALUE:].T[::-1])]
    outline = Outline(tree.parent, np.ones(len(members), bool), {})
    if query.condensed:
        is_start_up = code.contexts_in(*START_UP)[members]
        outline = condense(tree, inclusive[:, VALUE], is_start_up)
    order = order[outline.is_shown[order]]
    chosen = query.cut(order, "context", remark=", which count in their callers' totals")
    place = np.full(len(members), NONE)
    place[chosen] = np.arange(len(chosen))

    frames = _costliest_lines(query, node_of_context, len(members))[chosen]
    names = (
        {**code.describe(frame), "inlined": inlined, "call_site": code.site(call)}
        for frame, inlined, call in zip(
            frames.tolist(),
            profile.frames.inlined[contexts.frame[members[chosen]]].tolist(),
            calls[members[chosen]].tolist(),
            strict=True,
        )
    )
    accesses = Accesses(query)
    rows = joined(
        names,
        query.cells(inclusive[chosen], "inclusive_"),
        query.cells(exclusive[chosen]),
        main_objects(query, groups, chosen),
        accesses.cells(groups, len(members), chosen, tree),
        spread(query, groups, len(members), chosen, tree),
    )
    columns = [
        *query.columns("total", "inclusive_"),
        *query.columns("self", brief=True),
        *TREE_COLUMNS,
        Column("site"),
        Column("call_site", "called at", optional=True, show=_show_call_site),
        *spread_columns(query),
        *MAIN_OBJECT,
        *MEMORY_COLUMNS,
    ]
    title = f"Calling contexts by {query.subject}, from the top down"
    notes = accesses.notes()
    if stand_ins := outline.folded.keys() & chosen.tolist():
        notes.append("[N calls] stands for a chain in which each only calls the next.")
    for node in stand_ins:
        name = f"[{outline.folded[node]:,} calls]"
        rows[place[node]] |= {"function": name, "inlined": False, "object": None}
    if query.condensed and np.isin(node_of_context[_calls_itself(query)], chosen).any():
        notes.append("A function that calls itself has one row for all its levels.")
    rows = in_reading_order(rows, place[outline.parent[chosen]].tolist())
    return Report(title, columns, rows, notes)


def _show_call_site(row: Row) -> str:
    return (row["depth"] and row["call_site"]) or ""


def _costliest_lines(query: Query, node_of_context: Array, count: int) -> Array:
    """For each node, the line of its function under which most of the metric lies."""
    code = query.code
    below = code.tree.inclusive(sum_by(query.sums.context, query.values, len(node_of_context)))
    members, groups = group_rows(node_of_context, code.line_of_context)
    order = members[np.argsort(sum_by(groups, below, len(members)), kind="stable")]
    lines = np.full(count, NONE)
    lines[node_of_context[order]] = code.line_of_context[order]
    return lines
