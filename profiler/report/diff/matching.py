"""Matches functions, contexts and objects between two profiles, across a rebuild.

Each matcher gives both profiles' sums a group number, and a description of each group.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import distinct, remap
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import ROOT
from hpcprof.profiler.presentation.names import without_region
from hpcprof.profiler.presentation.report import Row
from hpcprof.profiler.query.code import PathStep
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.tree import Tree, contract
from hpcprof.unwind.symbols.demangle import original

Pair = tuple[Query, Query]

_KEYS_PER_OBJECT = 9  # that `_object_keys` gives


class Matched(NamedTuple):
    groups: list[Array]  # for each profile, the group of each selected sum
    size: int
    describe: Callable[[int], Row]
    tree: Tree | None = None


def _names(pair: Pair) -> tuple[list[Array], list[PathStep]]:
    """Number the functions of both profiles by name. Gives each one's number for each context."""
    builds = set(pair[0].profile.modules.build_id) & set(pair[1].profile.modules.build_id) - {""}
    numbers: dict[PathStep, int] = {}
    by_context = []
    for query in pair:
        profile, code, rows = query.profile, query.code, []
        functions = profile.functions
        columns = functions.name, functions.module, code.has_symbol, code.role_of_function
        for name, module, has_symbol, role in zip(*(it.tolist() for it in columns), strict=True):
            if not has_symbol and module != NONE and profile.modules.build_id[module] not in builds:
                # An offset means nothing in another build.
                name = f"{os.path.basename(profile.modules.path[module])} [no symbol]"
            # A rebuild also renumbers the copies and OpenMP bodies that the compiler makes.
            name = original(without_region(name).partition(" [clone ")[0])
            rows.append(numbers.setdefault(PathStep.of(name, None, role), len(numbers)))
        of_frame = remap(profile.frames.function, np.array(rows, np.int64))
        by_context.append(remap(profile.contexts.frame, of_frame))
    return by_context, list(numbers)


def paths_of_contexts(pair: Pair) -> list[Array]:
    """For each profile's contexts, a number that those with the same chain of functions share."""
    return _Paths(pair).of_context


def functions(pair: Pair) -> Matched:
    by_context, names = _names(pair)
    groups = [each[query.sums.context] for each, query in zip(by_context, pair, strict=True)]
    return Matched(groups, len(names), lambda group: {"function": names[group]})


class _Paths:
    """One tree of the paths of function names that either profile has."""

    def __init__(self, pair: Pair) -> None:
        (first, second), self._names = _names(pair)
        before, after = (query.profile.contexts.parent.astype(np.int64) for query in pair)
        moved = np.append(ROOT, np.arange(len(after) - 1) + len(before))
        parent = np.concatenate((before, moved[after[1:]]))
        labels = np.concatenate((first, second[1:]))
        nodes, members = contract(parent, labels)
        self.of_context = [nodes[: len(before)], nodes[moved]]
        self.parent = remap(parent[members], nodes)
        self._links = self.parent.tolist(), labels[members].tolist()

    def describe(self, node: int) -> Row:
        path = []
        while node != ROOT:
            path.append(self._names[self._links[1][node]])
            node = self._links[0][node]
        return {"function": path[0] if path else None, "path": path[::-1]}


def contexts(pair: Pair) -> Matched:
    paths = _Paths(pair)
    groups = [each[query.sums.context] for each, query in zip(paths.of_context, pair, strict=True)]
    return Matched(groups, len(paths.parent), paths.describe, Tree(paths.parent))


def objects(pair: Pair) -> Matched:
    paths = _Paths(pair)
    keys = [_object_keys(query, each) for query, each in zip(pair, paths.of_context, strict=True)]
    partners: dict[int, int] = {}  # after -> before
    for attempt in range(_KEYS_PER_OBJECT):
        taken = set(partners.values()), partners.keys()
        holders: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, own in enumerate(keys):
            for row, each in own.items():
                if row not in taken[side] and each[attempt] is not None:
                    holders[each[attempt]][side].append(row)
        for olds, news in holders.values():
            if len(olds) == len(news) == 1:
                partners[news[0]] = olds[0]

    # Groups are the objects before, then the new ones after, and last the samples with no object.
    old, new = (len(query.profile.objects) for query in pair)
    after = np.arange(new + 1) + old
    after[list(partners)] = list(partners.values())
    before = np.append(np.arange(old), old + new)
    successors = {before: after for after, before in partners.items()}

    def describe(group: int) -> Row:
        was = group if group < old else NONE
        now = successors.get(group, group - old if old <= group < old + new else NONE)
        described = pair[0].labels.describe(was) if now == NONE else pair[1].labels.describe(now)
        return {**described, "object_before": pair[0].labels[was]}

    groups = [before[pair[0].sums.object], after[pair[1].sums.object]]
    return Matched(groups, old + new + 1, describe)


def _object_keys(query: Query, path_of_context: Array) -> dict[int, tuple[Hashable, ...]]:
    """For each sampled object, keys to match it by, most reliable first; some may be None."""
    profile, code = query.profile, query.code
    table = profile.objects
    rows = distinct(query.sums.object[query.sums.object != NONE]).tolist()
    wanted = set(path_of_context[np.maximum(table.context[rows], ROOT)].tolist())

    # Allocations on one path of functions keep their order when lines move. Those that were not
    # sampled count too, or curing one object would give its place to the next.
    siblings: dict[int, list[int]] = defaultdict(list)
    for context in distinct(table.context, profile.allocations.context).tolist():
        if context > ROOT and path_of_context[context] in wanted:
            siblings[int(path_of_context[context])].append(context)
    places = {}
    lines, addresses = profile.frames.line.tolist(), profile.frames.address.tolist()

    def position(context: int) -> tuple[list[int], list[int]]:
        frames = code.frames(context)
        return [lines[frame] for frame in frames], [addresses[frame] for frame in frames]

    for path, members in siblings.items():
        for ordinal, context in enumerate(sorted(members, key=position)):
            places[context] = path, ordinal, len(members)

    # Statics that nothing else tells apart keep their order in memory.
    namesakes: dict[Hashable, list[int]] = defaultdict(list)
    statics = np.flatnonzero(table.kind == "static")
    for row in statics[np.argsort(table.variable[statics])].tolist():
        namesakes[table.name[row], table.module[row]].append(row)
    ranks = {row: (n, len(own)) for own in namesakes.values() for n, row in enumerate(own)}

    keys: dict[int, tuple[Hashable, ...]] = {}
    for row in rows:
        scope = table.scope[row]
        kind, name, size = table.kind[row], table.name[row], int(table.size[row])
        context, site, module = int(table.context[row]), int(table.site[row]), table.module[row]
        home = None if module == NONE else os.path.basename(profile.modules.path[module])
        path = int(path_of_context[max(context, ROOT)])
        place = places.get(context)
        keys[row] = (
            (kind, name, scope, home) if scope else None,
            (kind, name, scope, table.type[row]) if scope else None,
            (kind, name, path, home) if name or place is None else None,
            (kind, name, place) if place else None,
            (kind, name) if name or place is None else None,
            (name, ranks[row]) if row in ranks else None,
            (kind, place) if place else None,
            (kind, path, size) if place else None,
            (kind, code.function(site), size) if place else None,
        )
    return keys
