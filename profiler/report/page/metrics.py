"""The summary, findings and remarks of each event, worded as in the text views."""

from dataclasses import replace
from typing import Any

from hpcprof.formats.columns.grouping import distinct
from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.presentation.names import fold
from hpcprof.profiler.presentation.report import Report, Row
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.views.findings import paragraphs, speedup_range, subject
from hpcprof.profiler.report.views.objects import remark
from hpcprof.profiler.report.views.registry import build_view
from hpcprof.profiler.system.messages import printable

_REMARKED_OBJECTS = 200


def describe_metrics(query: Query) -> list[dict[str, Any]]:
    """Describe every event that has samples, the query's own first."""
    profile = query.profile
    others = sorted(set(distinct(profile.sums.event).tolist()) - {query.event})
    return [_describe(query, event) for event in (query.event, *others)]


def _describe(query: Query, event: int) -> dict[str, Any]:
    profile, selection = query.profile, query.selection
    if event != query.event:
        selection = replace(selection, event=profile.events.name[event])
    summary = build_view("summary", query.index, selection)
    objects = build_view("objects", query.index, selection, _REMARKED_OBJECTS)
    remarks = {row["object"]: remark(row) for row in objects.rows}
    is_automatic = event != NONE and bool(profile.events.automatic[event])
    findings = [] if is_automatic else summary.fields["findings"]
    return {
        "event": event,
        "name": printable(summary.fields["event"] or "no event"),
        "unit": summary.fields["unit"],
        "total": summary.fields["total_value"],
        "isAutomatic": is_automatic,
        "title": printable(summary.title),
        "lead": _lead(summary),
        "limits": summary.fields["limits"],
        "findings": [_finding(query, row) for row in findings],
        "remarks": {printable(name): words for name, words in remarks.items() if words},
        "notes": list(map(printable, summary.notes)),
        "warnings": list(map(printable, summary.warnings)),
    }


def _lead(summary: Report) -> list[str]:
    """The summary's lead sentences. The findings and the time by limit are drawn apart."""
    return [printable(each.text) for each in summary.lead if each.topic not in ("", "limits")]


def _finding(query: Query, row: Row) -> dict[str, Any]:
    files = query.profile.files.path.tolist()
    return {
        "kind": row["kind"],
        "share": row["share"],
        "gain": speedup_range(row),
        "isRisk": row["is_risk"],
        "subject": printable(fold(subject(row))),
        "object": printable(row["object"]),
        "locations": [
            {"file": files.index(each["file"]), "number": each["line"]}
            for each in row["lines"]
            if each["site"]
        ],
        "paragraphs": [(key, printable(text)) for key, text in paragraphs(row | {"layout": None})],
        "layout": "\n".join(map(printable, (row["layout"] or "").splitlines())),
    }
