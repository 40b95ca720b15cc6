"""Two heaps compared at their peaks. Bytes are counted, so there is no sampling noise."""

from collections import defaultdict
from typing import Any

from hpcprof.formats.errors import InputError
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import Column, Paragraph, Report, Row
from hpcprof.profiler.query.memory import Holder, Peak, highest_peak, holders
from hpcprof.profiler.report.diff.matching import Pair, paths_of_contexts
from hpcprof.profiler.report.views.memory import ALLOCATED_IN

_NOTABLE_CHANGE = 0.01


def known_peaks(pair: Pair) -> tuple[Peak, Peak]:
    """Raises InputError unless both are exact."""
    found = []
    for side, query in zip(("BEFORE", "AFTER"), pair, strict=True):
        if (peak := highest_peak(query.profile)) is None:
            raise InputError(
                f"{side} has no peak of the heap; record a dynamically linked program with this "
                "version of hpcprof-py"
            )
        if query.profile.heaps.is_lost.any():
            raise InputError(
                f"the heap log of {side} has a gap, which may hide its peak; record it again"
            )
        found.append(peak)
    return found[0], found[1]


def peak_fields(pair: Pair) -> dict[str, Any]:
    peaks = (highest_peak(query.profile) for query in pair)
    return {
        "peak_bytes": [peak.bytes if peak and peak.margin is not None else None for peak in peaks]
    }


def notable_change(pair: Pair) -> str:
    """A sentence for the other views, or nothing."""
    before, after = peak_fields(pair)["peak_bytes"]
    if None in (before, after) or abs(after - before) <= _NOTABLE_CHANGE * before:
        return ""
    return " " + _sentence(before, after)


def _sentence(before: int, after: int) -> str:
    by = f" ({figures.change(after / before - 1)})" if before else ""
    return f"The heap's peak went from {figures.size(before)} to {figures.size(after)}{by}."


def report(pair: Pair, limit: int | None) -> Report:
    peaks = known_peaks(pair)
    rows = [_row(pair, sides) for sides in _matched(pair, peaks)]
    rows.sort(key=lambda row: (-abs(row["change"]), -row["after"], row["object"]))
    rows = rows[:limit]
    rest = [
        peak.bytes - sum(row[side] for row in rows)
        for peak, side in zip(peaks, ("before", "after"), strict=True)
    ]
    if any(rest):
        unknown = dict.fromkeys(("object_site", "function", "allocation_context"))
        rows.append({"object": "[other contexts]"} | unknown | _amounts(*rest))
    columns = [
        Column("before", "before", "bytes"),
        Column("after", "after", "bytes"),
        Column("change", "change", "number", show=_signed),
        Column("relative_change", "by", "change"),
        Column("object", "object", "code"),
        ALLOCATED_IN,
        Column("function"),
        Column("object_site"),
    ]
    fields = {"view": "memory", "unit": "bytes", **peak_fields(pair)}
    lead = Paragraph(_sentence(peaks[0].bytes, peaks[1].bytes), "bold cyan")
    note = "Each side is the process with the highest peak. Filters and spans do not apply."
    return Report(
        "Change in the objects live at the heap's peak", columns, rows, [note], fields, [lead]
    )


def _matched(pair: Pair, peaks: tuple[Peak, Peak]) -> list[tuple[list[Holder], list[Holder]]]:
    """Group by the chain of allocating functions, and by variable where both sides have it."""
    paths = paths_of_contexts(pair)
    keyed = [
        [
            ((int(path[each.context]), each.variable), each)
            for each in holders(query.index, peak.run)
            if each.peak_bytes
        ]
        for query, peak, path in zip(pair, peaks, paths, strict=True)
    ]
    shared = {key for key, _ in keyed[0]} & {key for key, _ in keyed[1]}
    groups: dict[tuple[int, str], tuple[list[Holder], list[Holder]]] = defaultdict(lambda: ([], []))
    for side, found in enumerate(keyed):
        for key, holder in found:
            groups[key if key in shared else (key[0], "")][side].append(holder)
    return list(groups.values())


def _row(pair: Pair, sides: tuple[list[Holder], list[Holder]]) -> Row:
    side = int(bool(sides[1]))
    largest, code = max(sides[side], key=lambda each: each.peak_bytes), pair[side].code
    others = len(sides[side]) - 1
    return {
        "object": largest.label + (f" and {others:,} more" if others else ""),
        "object_site": code.place(largest.site),
        "function": code.function(largest.site),
        "allocation_context": code.path(largest.context, largest.site),
        **_amounts(*(sum(each.peak_bytes for each in own) for own in sides)),
    }


def _amounts(before: int, after: int) -> Row:
    relative = after / before - 1 if before else None
    return {"before": before, "after": after, "change": after - before, "relative_change": relative}


def _signed(row: Row) -> str:
    change = row["change"]
    return "+-"[change < 0] + figures.size(abs(change)) if change else "0"
