"""The names that the page's row numbers refer to: functions, lines, objects, fields and source."""

from typing import Any

import numpy as np

from hpcprof.formats.columns.grouping import distinct, remap
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Role, Sources
from hpcprof.profiler.presentation.names import bare, fold, shorten
from hpcprof.profiler.query.activity import Kind
from hpcprof.profiler.query.code import ELLIPSIS, without_start_up
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.page.cube import Cube
from hpcprof.profiler.report.page.packing import Ascending
from hpcprof.profiler.report.views.fields import describe_fields, field_name
from hpcprof.profiler.report.views.objects import describe_objects, show_size
from hpcprof.profiler.system.messages import printable

_LONGEST_NAME = 400
_ALLOCATION_STEPS = 24  # innermost ones
_LONGEST_SOURCE_LINE = 400


def shown(name: str) -> str:
    return printable(shorten(name, _LONGEST_NAME))


def catalog(query: Query, cube: Cube) -> dict[str, Any]:
    profile, code, nodes = query.profile, query.code, cube.nodes
    sites = remap(profile.objects.site[cube.objects], code.line_of_frame)
    # A line is identified by a frame. Renumber those that the page uses from 0.
    lines = distinct(nodes.call, cube.places["line"], sites)
    lines = lines[lines != NONE]
    numbers = np.full(len(profile.frames), NONE)
    numbers[lines] = np.arange(len(lines))
    own = np.arange(len(nodes.parent))
    return {
        "functions": _functions(query, np.append(nodes.function, code.function_of_frame[lines])),
        "files": [printable(path) for path in profile.files.path],
        "lines": {
            "function": code.function_of_frame[lines],
            "file": profile.frames.file[lines],
            "number": profile.frames.line[lines],
        },
        "nodes": {
            "size": nodes.past - own,
            "function": nodes.function,
            "call": remap(nodes.call, numbers),
            "inlined": nodes.inlined,
        },
        "places": {
            "node": Ascending(cube.places["node"]),
            "line": remap(cube.places["line"], numbers),
            "activity": cube.places["activity"],
        },
        "activities": [kind.label for kind in Kind],
        "lanes": {"name": list(map(shown, cube.lanes.names)), "group": cube.lanes.groups},
        "levels": {
            "name": list(map(shown, profile.levels.name)),
            "totals": cube.selected.level_totals,
            "notes": list(map(printable, cube.selected.level_notes)),
        },
        **_objects(query, cube, remap(sites, numbers)),
        **_fields(query, cube.fields),
    }


def _functions(query: Query, used: Array) -> dict[str, Any]:
    names = query.profile.functions.name
    brief, full = [""] * len(names), [""] * len(names)
    for row in distinct(used[used >= 0]).tolist():
        brief[row] = shown(bare(names[row]))
        full[row] = "" if brief[row] == names[row] else shown(names[row])
    return {
        "name": brief,
        "fullName": full,
        "isStartUp": query.code.role_of_function == Role.START_UP,
    }


def _objects(query: Query, cube: Cube, lines: Array) -> dict[str, Any]:
    steps: dict[str, int] = {}
    objects = []
    described = describe_objects(query, cube.objects)
    for row, each, line in zip(cube.objects.tolist(), described, lines.tolist(), strict=True):
        path = without_start_up(each["allocation_context"])[::-1]
        path[_ALLOCATION_STEPS:] = [ELLIPSIS] if len(path) > _ALLOCATION_STEPS else []
        objects.append(
            {
                "label": printable(each["object"]),
                "name": shown(fold(each["object"])),
                "kind": shown(each["object_kind"]),
                "site": shown(fold(each["object_site"] or "")),
                "line": line,
                "type": shown(fold(each["type"] or "")),
                "size": show_size(each) if each["size"] is not None else "",
                "start": int(query.profile.objects.start[row]),
                "extent": each["size"] or 0,
                "isStack": bool(query.index.is_stack[row]),
                "isRuntime": bool(query.activity.is_runtime_object[row]),
                "cacheLines": cube.selected.shared_lines.get(row, []),
                "allocation": [steps.setdefault(step, len(steps)) for step in path],
            }
        )
    if cube.folded_objects:
        name = f"[{cube.folded_objects:,} minor objects]"
        objects.append({"label": name, "name": name, "isFolded": True})
    return {"objects": objects, "steps": [shown(fold(step)) for step in steps]}


def _fields(query: Query, sampled: Array) -> dict[str, Any]:
    """Every member of each type that was sampled, by the profile's row."""
    types = query.profile.fields.type
    rows = np.flatnonzero(np.isin(types, types[sampled[sampled != NONE]])).tolist()
    fields = {}
    for row, each in zip(rows, describe_fields(query, rows, query.index.line_size), strict=True):
        fields[row] = {
            "name": shown(field_name(each)),
            "declared": shown(fold(each["field_type"] or "")),
            "offset": each["offset"],
            "size": each["size"],
            "cacheLines": sorted({each["cache_line"], each["last_cache_line"]}),
            "type": int(types[row]),
            "typeName": shown(fold(each["type"] or "")),
            "typeSize": each["type_size"],
        }
    return {"fields": fields}


def text_by_line(sources: Sources, most: int) -> dict[int, dict[int, str]]:
    """The text of the first `most` source lines, by file and line number."""
    sources = sources.take(slice(most))
    text: dict[int, dict[int, str]] = {}
    for file, line, words in zip(
        sources.file.tolist(), sources.line.tolist(), sources.text, strict=True
    ):
        text.setdefault(file, {})[line] = printable(words[:_LONGEST_SOURCE_LINE].expandtabs(4))
    return text
