"""The `lines` view: the source around each hot line, with its loop, instructions and objects."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, remap, rows_by_value, sum_by
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.code.source_text import source_text
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import bare
from hpcprof.profiler.presentation.report import Column, Detail, FinePrint, Report, Row, or_blank
from hpcprof.profiler.query.hot_loops import HotLoops
from hpcprof.profiler.query.query import VALUE, Query
from hpcprof.profiler.report.options import Options, costliest_groups
from hpcprof.profiler.report.parts.cost import cost_cells, cost_columns
from hpcprof.profiler.report.parts.line_instructions import LineInstructions
from hpcprof.profiler.report.parts.main_object import MAIN_OBJECT, main_objects
from hpcprof.profiler.report.parts.rows import joined

_AROUND = 2  # lines
_LONGEST_LOOP = 12  # lines; a shorter one is shown whole
_WORTH_INSTRUCTIONS = 0.01
_WORTH_SHOWING = 0.002  # in text, which has a limit
_WORTH_A_NOTE = 0.05
_INSTRUCTIONS_SHOWN = 8

File = tuple[int, int]  # a module and a file, or without debug information a function


def build(query: Query, options: Options) -> Report:
    profile, code, frames = query.profile, query.code, query.profile.frames
    modules = profile.functions.module[frames.function]
    has_line = (frames.file != NONE) & (frames.line > 0)
    files = np.where(has_line, frames.file, -2 - code.function_of_frame)
    numbers = frames.line * has_line
    members, line_of_frame = group_rows(modules, files, numbers)
    groups = remap(query.access_lines, line_of_frame)
    tally = query.tally(groups, len(members))
    chosen, omitted = costliest_groups(query, options, tally, "line")
    if options.limit:
        chosen = chosen[tally[chosen, VALUE] >= _WORTH_SHOWING * query.values.sum()]

    def place(frame: int) -> tuple[File, int]:
        return (int(modules[frame]), int(files[frame])), int(numbers[frame])

    loops, source = HotLoops(query), _source(query)
    ranges = defaultdict(list)
    for loop in range(len(profile.loops)):
        span = int(profile.loops.first_line[loop]), int(profile.loops.last_line[loop])
        ranges[place(loops.line(loop))[0]].append(span)
    keys = zip(*(each[members].tolist() for each in (modules, files, numbers)), strict=True)
    line_at = {key: group for group, key in enumerate(keys)}
    excerpts = _excerpts([place(frame) for frame in members[chosen].tolist()], source, ranges)
    listed = [
        (number, file, line) for number, (file, lines) in enumerate(excerpts) for line in lines
    ]
    shown = np.array([line_at.get((*file, line), NONE) for _, file, line in listed], np.int64)

    # Lines without instructions share one extra group, which has no samples.
    shown[shown == NONE] = len(members)
    tally = np.vstack((tally, np.zeros_like(tally, shape=(1, tally.shape[1]))))
    sampled = distinct(shown[tally[shown].any(axis=1)])
    hottest = query.heaviest(groups, sampled, query.access_lines)
    frame_of = {line: frame for line, (frame, _) in zip(sampled.tolist(), hottest, strict=True)}
    main = dict(zip(sampled.tolist(), main_objects(query, groups, sampled), strict=True))
    blank = dict.fromkeys(column.key for column in MAIN_OBJECT)
    hot = sampled[tally[sampled, VALUE] >= max(_WORTH_INSTRUCTIONS * query.total, 1)]
    at_hot = np.flatnonzero(np.isin(groups, hot))
    instructions = LineInstructions(query, loops)
    in_kernel = query.values * code.is_kernel_context[query.sums.context]
    in_kernel = sum_by(groups, in_kernel, len(members) + 2)
    listings = {
        line: instructions.of_line(at_hot[rows], line_of_frame == line)
        for line, rows in rows_by_value(groups[at_hot])
        if code.role(int(members[line])) is not Role.PROFILER  # one frame stands for all its code
    }
    rows = joined(
        (
            _position(query, file, line, frame_of.get(group, NONE))
            | {"excerpt": number, "source": source[file].get(line)}
            | _loop(ranges[file], line)
            | {"instructions": listings.get(group, [])}
            | {"kernel_share": query.share(in_kernel[group])}
            | main.get(group, blank)
            for (number, file, line), group in zip(listed, shown.tolist(), strict=True)
        ),
        cost_cells(query, tally[shown]),
    )
    return _report(query, rows, omitted)


def _source(query: Query) -> dict[File, dict[int, str]]:
    table, source = source_text(query.profile), defaultdict[File, dict[int, str]](dict)
    columns = (table[name].tolist() for name in ("module", "file", "line", "text"))
    for module, file, line, text in zip(*columns, strict=True):
        source[module, file][line] = text
    return source


def _excerpts(
    hot: list[tuple[File, int]],
    source: dict[File, dict[int, str]],
    loops: dict[File, list[tuple[int, int]]],
) -> list[tuple[File, list[int]]]:
    """The runs of source lines around the hot ones, hottest first."""
    ranks: dict[File, dict[int, int]] = defaultdict(dict)
    for rank, (file, line) in enumerate(hot):
        around = {*range(line - _AROUND, line + _AROUND + 1)}
        for first, last in loops[file]:
            if first <= line <= last < first + _LONGEST_LOOP:
                around.update(range(first, last + 1))
        for each in {line, *source[file].keys() & around}:
            ranks[file].setdefault(each, rank)
    runs = []
    for file, ranked in ranks.items():
        lines = np.array(sorted(ranked))
        for run in np.split(lines, np.flatnonzero(np.diff(lines) > 1) + 1):
            runs.append((min(map(ranked.__getitem__, run.tolist())), file, run.tolist()))
    return [(file, run) for _, file, run in sorted(runs)]


def _position(query: Query, file: File, line: int, frame: int) -> Row:
    if frame != NONE:
        return query.code.describe(frame) | {"role": query.code.role(frame).label}
    path = query.profile.files.path[file[1]]
    module = query.profile.modules.path[file[0]].rpartition("/")[2]
    site = f"{path.rpartition('/')[2]}:{line}"
    place = {"module": module, "site": site, "file": path, "line": line}
    return {"function": None, **place, "role": None}


def _loop(ranges: list[tuple[int, int]], line: int) -> Row:
    """The keys that describe the shortest loop around a line."""
    around = [(last - first, first, last) for first, last in ranges if 0 < first <= line <= last]
    _, first, last = min(around) if around else (0, None, None)
    return {"loop": first and f"{first}-{last}", "loop_first": first, "loop_last": last}


def _report(query: Query, rows: list[Row], omitted: list[str]) -> Report:
    texts: list[str] = []
    starts = []
    for _, excerpt in groupby(rows, lambda row: row["excerpt"]):
        starts.append(len(texts))
        texts += _dedented(list(excerpt))
    _, *others = cost_columns(query, brief=True)
    columns = [
        Column("share", "share", "percent", show=or_blank("share")),
        *others,
        Column("site", "line", show=lambda row: row["site"] or row["module"] or ""),
        Column("loop", "loop" if any(row["loop"] for row in rows) else "", show=_show_loop),
        Column("source", "source", "source", texts=texts, room=56),
        *MAIN_OBJECT,
        *map(Column, ("function", "module", "file", "line", "excerpt", "instructions")),
        *map(Column, ("kernel_share", "role", "loop_first", "loop_last")),
    ]
    notes: list[str] = []
    hot = [row for row in rows if row["share"] >= _WORTH_INSTRUCTIONS]
    if query.semantics.recovers_address and any(
        not each["objects"] and each["share"] >= _WORTH_A_NOTE
        for row in hot
        for each in row["instructions"]
    ):
        notes.append(
            FinePrint(
                "The timer lands after the slow instruction. Accesses are moved back to theirs; "
                "other time is where it landed, so look at the instruction or line before."
            )
        )
    without_source = {row["role"] for row in hot if row["source"] is None}
    if Role.USER.label in without_source:
        notes.append(
            "[function] stands for source that is not at hand: there was no debug information "
            "(compile with -g), the file was missing or newer than the binary when recorded, or "
            "neither it nor your cache has that version (record --source puts it in the profile)."
        )
    elif without_source - {Role.PROFILER.label}:
        notes.append("[function] stands for code that is not your own, whose source is not kept.")
    return Report(
        f"Source lines by {query.subject}",
        columns,
        rows,
        notes,
        captions=dict.fromkeys(starts, ""),
        details=lambda row: list(_instruction_lines(row)),
        omitted=omitted,
    )


def _dedented(excerpt: list[Row]) -> Iterator[str]:
    """Each row's source without the excerpt's common indentation, or else `[function]`."""
    block = "\n".join((row["source"] or "").expandtabs(4) for row in excerpt)
    for row, text in zip(excerpt, textwrap.dedent(block).split("\n"), strict=False):
        name = bare(row["function"] or "").strip("[]")
        yield f"[{name}]" if row["source"] is None else text


def _show_loop(row: Row) -> str:
    """A bracket down the loop's lines."""
    if not row["loop"]:
        return ""
    first, last = row["loop_first"], row["loop_last"]
    return "[" if first == last else {first: "/", last: "\\"}.get(row["line"], "|")


def _instruction_lines(row: Row) -> Iterator[Detail]:
    notable = [it for it in row["instructions"] if it["objects"] or it["share"] > row["share"] / 20]
    notable = [it for it in notable if it["share"] > row["share"] / 20 or it["stride"] != 0]
    kept = sorted(notable, key=lambda each: -each["share"])[:_INSTRUCTIONS_SHOWN]
    width = max((len(each["instruction"]) for each in kept), default=0)
    for each in filter(kept.__contains__, notable):
        share = figures.percent(each["share"]) if each["share"] else ""
        yield Detail(f"{share:>14}  {each['instruction']:<{width}}  ", _about(each, row))
    if row["share"] >= _WORTH_INSTRUCTIONS and row["kernel_share"] > row["share"] / 5:
        share = figures.percent(row["kernel_share"])
        yield Detail(f"{share:>14}  of the line is in the kernel: system calls or page faults")


def _about(instruction: Row, line: Row) -> str:
    objects, words = instruction["objects"], []
    shares, half = [each["share"] for each in objects], instruction["share"] / 2
    # An object without samples is the one that the loop's registers showed at this access.
    if objects and (shares[0] >= half or not shares[0]):
        others = sum(share > instruction["share"] / 5 for share in shares[1:])
        words.append(objects[0]["object"] + (f" +{others}" if others else ""))
    elif objects:
        words.append("several objects" if sum(shares) >= half else "mostly no known object")
    if instruction["module"] != line["module"]:
        words.append(f"in {bare(instruction['function'])}")
    elif instruction["pattern"]:
        words.append(instruction["pattern"])
    return ", ".join(words)
