"""The `memory` view: the heap's peak, what held it, and what was left or never used."""

import math
from collections.abc import Callable

from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import fold
from hpcprof.profiler.presentation.report import Column, FinePrint, Paragraph, Report, Row
from hpcprof.profiler.query.code import brief_path
from hpcprof.profiler.query.memory import Holder, Peak, Span, holders, over_time, peaks
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.span import span_of
from hpcprof.profiler.report.options import Options

_SECTION_ROWS = 5  # in text
_TEXT_SPANS = 12
_BAR = 30
_LITTLE_TOUCHED = 0.5
_KILLED = 128 + 9
_WAS_KILLED = "The program was ended by SIGKILL, as when memory runs out."
_TITLE = "Objects live at the heap's peak"
ALLOCATED_IN = Column(
    "allocation_context",
    "allocated in",
    "code",
    show=lambda row: brief_path(row["allocation_context"] or [], 2),
    room=40,
)
_OBJECT = (
    Column("object", "object", "code"),
    ALLOCATED_IN,
    *map(Column, ("object_kind", "object_site", "function")),
)
_BLOCKS = Column("blocks", "blocks", "count")
_COLUMNS = (
    Column("bytes", "live", "bytes"),
    Column("share", "share", "percent"),
    _BLOCKS,
    *_OBJECT,
)
_FIELDS = {
    "peak_bytes": "bytes",
    "peak_seconds": "seconds",
    "peak_is_exact": "is_exact",
    "peak_margin_bytes": "margin",
    "peak_resident_bytes": "resident_bytes",
    "final_bytes": "final_bytes",
    "pid": "pid",
    "process": "process",
    "rank": "rank",
}


def build(query: Query, options: Options) -> Report:
    if not (found := peaks(query.profile)):
        note = (
            "The peak is unknown. It needs a dynamically linked program that this version of "
            "`record` starts."
        )
        empty = {
            key: Report("", (), [])
            for key in ("over_time", "at_exit", "little_touched", "processes")
        }
        return Report(_TITLE, _COLUMNS, [], [note], dict.fromkeys(_FIELDS), sections=empty)
    peak = found[0]
    held = holders(query.index, peak.run)
    live = _largest(held, lambda each: each.peak_bytes)[: options.limit]
    rows = [_row(query, each, each.peak_bytes, each.peak_blocks) for each in live]
    if rest := peak.bytes - sum(each.peak_bytes for each in live):
        rows.append(_rest(rest))
    for row in rows:
        row["share"] = row["bytes"] / peak.bytes
    limit = (
        min(options.limit, _SECTION_ROWS) if options.limit and options.condensed else options.limit
    )
    sections = {
        "over_time": _over_time(over_time(query.profile, peak.run), options),
        "at_exit": _at_exit(query, peak, held, limit),
        "little_touched": _little_touched(query, held, limit),
        "processes": _processes(found[:limit] if len(found) > 1 or not options.condensed else []),
    }
    notes: list[str] = [
        FinePrint(
            "The heap is the bytes asked of malloc and new by one process, counted and not "
            "sampled. Resident size also has code, stacks, static data and mappings, but only "
            "touched pages."
        )
    ]
    if query.selection.filters or span_of(query.profile):
        notes.append("These figures are of the whole run, whatever the filters or the span.")
    fields = {key: getattr(peak, name) for key, name in _FIELDS.items()}
    lead = [Paragraph(_answer(query, peak, len(found)), "bold cyan")]
    return Report(_TITLE, _COLUMNS, rows, notes, fields, lead, sections)


def peak_sentence(peak: Peak, among_several: bool = False) -> str:
    whose = "The heap"
    if peak.rank is not None:
        whose = f"The heap of rank {peak.rank}, the highest,"
    elif among_several:
        whose = f"The heap of {peak.process or 'process'} {peak.pid}, the highest,"
    size = figures.size(peak.bytes) + (" or more" if peak.margin is None else "")
    return f"{whose} peaked at {size}, after {figures.duration(peak.seconds)}."


def _answer(query: Query, peak: Peak, processes: int) -> str:
    sentences = [peak_sentence(peak, processes > 1)]
    if peak.resident_bytes is not None:
        sentences.append(f"Resident size was seen to reach {figures.size(peak.resident_bytes)}.")
    if peak.margin:
        sentences.append(
            f"The peak is right to within {figures.size(peak.margin)}, and the shares of small "
            "blocks in it are estimates."
        )
    if peak.margin is None:
        sentences.append("The heap log had a gap, and the heap's size after that is unknown.")
    if was_killed(query, peak):
        sentences.append(_WAS_KILLED)
    return " ".join(sentences)


def was_killed(query: Query, peak: Peak) -> bool:
    return bool(query.profile.runs.exit_status[peak.run] == _KILLED)


def what_filled_it(query: Query, peak: Peak) -> str:
    blocks = [each for each in holders(query.index, peak.run) if not each.is_mapping]
    if not (peak.final_bytes and (held := _largest(blocks, lambda each: each.final_bytes))):
        return _WAS_KILLED
    return (
        f"{_WAS_KILLED} Its heap then held {figures.size(peak.final_bytes)}, of which "
        f"{fold(held[0].label)} had {held[0].final_bytes / peak.final_bytes:.0%}."
    )


def _largest(held: list[Holder], amount: Callable[[Holder], int]) -> list[Holder]:
    return sorted(filter(amount, held), key=lambda each: (-amount(each), each.label))


def _row(query: Query, holder: Holder, size: int, blocks: int | None) -> Row:
    return {
        "object": holder.label,
        "object_kind": "mapping" if holder.is_mapping else "heap",
        "object_site": query.code.place(holder.site),
        "function": query.code.function(holder.site),
        "bytes": size,
        "blocks": blocks,
        "allocation_context": query.code.path(holder.context, holder.site),
    }


def _rest(size: int) -> Row:
    unknown = dict.fromkeys(column.key for column in (_BLOCKS, *_OBJECT))
    return unknown | {"object": "[other contexts]", "object_kind": "heap", "bytes": size}


def _over_time(spans: list[Span], options: Options) -> Report:
    if options.condensed:
        step = math.ceil(len(spans) / _TEXT_SPANS) or 1
        spans = [_joined(spans[start : start + step]) for start in range(0, len(spans), step)]
    most = max((span.bytes or 0 for span in spans), default=0) or 1
    columns = [
        Column("seconds", "from (s)", "seconds"),
        Column("resident_bytes", "resident", "bytes"),
        Column("bytes", "heap", "bytes"),
        Column("bar", " ", show=lambda row: "#" * round(_BAR * (row["bytes"] or 0) / most)),
    ]
    return Report("The most in each span of time", columns, [span._asdict() for span in spans])


def _joined(spans: list[Span]) -> Span:
    seconds, *sizes = zip(*spans, strict=True)
    heap, resident = (max((it for it in each if it is not None), default=None) for each in sizes)
    return Span(seconds[0], heap, resident)


def _at_exit(query: Query, peak: Peak, held: list[Holder], limit: int | None) -> Report:
    columns = [Column("bytes", "allocated", "bytes"), _BLOCKS, *_OBJECT]
    if peak.final_bytes is None:
        return Report("", columns, [])
    left = _largest(held, lambda each: each.final_bytes)[:limit]
    rows = [_row(query, each, each.final_bytes, each.final_blocks) for each in left]
    if rest := peak.final_bytes - sum(each.final_bytes for each in left if not each.is_mapping):
        rows.append(_rest(rest))
    when = "at exit" if query.profile.runs.complete[peak.run] else "where the profile ends"
    title = f"Still allocated {when}: {figures.size(peak.final_bytes)} of heap"
    if any(each.is_mapping for each in left):
        title += ", and mappings"
        columns.insert(2, Column("kind", "kind", show=lambda row: row["object_kind"]))
    return Report(title, columns, rows)


def _little_touched(query: Query, held: list[Holder], limit: int | None) -> Report:
    little = [each for each in held if each.touched_bytes < _LITTLE_TOUCHED * each.measured_bytes]
    rows = [
        _row(query, each, each.measured_bytes, None)
        | {"touched_share": each.touched_bytes / each.measured_bytes}
        for each in _largest(little, lambda each: each.measured_bytes - each.touched_bytes)[:limit]
    ]
    amounts = Column("bytes", "allocated", "bytes"), Column("touched_share", "touched", "percent")
    return Report("Large objects of which little was touched", [*amounts, *_OBJECT], rows)


def _processes(found: list[Peak]) -> Report:
    columns = [
        Column("peak_bytes", "peak", "bytes"),
        Column("peak_seconds", "after (s)", "seconds"),
        Column("peak_resident_bytes", "resident", "bytes"),
        Column("rank", "rank", optional=True),
        Column("pid", "pid"),
        Column("process", "process"),
    ]
    rows = [{key: getattr(peak, name) for key, name in _FIELDS.items()} for peak in found]
    return Report("The processes with the highest peaks", columns, rows)
