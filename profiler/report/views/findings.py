"""The `findings` view: what is wrong with which data, the evidence, and the cure."""

from dataclasses import asdict

import numpy as np

from hpcprof.formats.columns.grouping import sum_by
from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import LEAST_SHARE, Finding
from hpcprof.profiler.findings.judged import AtLimit, judge
from hpcprof.profiler.findings.python import in_python
from hpcprof.profiler.findings.registry import find_all
from hpcprof.profiler.findings.speedup import Speedup
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import fold
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row
from hpcprof.profiler.query.code import located
from hpcprof.profiler.query.loops import Limit
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.options import Options, top

_MOST_LINES = 5
_LINES_SHOWN = 3
_MEMBERS_SHOWN = 8
_MINOR_LINE = 0.2  # of the costliest line's cost; a cure does not name a cheaper one
_CEILINGS = {
    Limit.BANDWIDTH: "bandwidth",
    Limit.LATENCY: "rate of cache misses",
    Limit.DEPENDENCY: "speed for a chain of arithmetic",
    Limit.CORE: "rate of instructions",
}


def build(query: Query, options: Options) -> Report:
    ranked = find_all(evidence := Evidence(query))
    found = [_row(query, *each) for each in ranked]
    chosen, omitted = top(query, options, np.arange(len(found)), "finding")
    rows = found[: len(chosen)]
    columns = [
        Column("speedup_low", "speed-up", optional=True, show=speedup_range),
        Column("speedup_high"),
        Column("share", "share", "percent"),
        Column("kind", "kind"),
        Column("object", "object (allocation)", "code", show=subject),
        *map(Column, ("object_kind", "object_site", "objects", "fields", "function", "site")),
        *map(Column, ("lines", "problem", "evidence", "cure", "layout", "is_risk")),
    ]
    return Report(
        "Findings",
        columns,
        rows,
        _notes(evidence, [each.finding for each in ranked]),
        paragraphs=paragraphs,
        width=100,
        omitted=omitted,
    )


def _notes(evidence: Evidence, found: list[Finding]) -> list[str]:
    query = evidence.query
    if query.is_energy:
        return ["Findings need samples, and the energy estimate has none: leave out --event."]
    if not found:
        verdict = f"No known fault accounts for {LEAST_SHARE:.0%} of the {query.subject}."
    elif query.is_time:
        verdict = FinePrint(
            "A speed-up is a model's estimate for the whole run, and a share is the time at "
            "stake. Findings may overlap."
        )
    else:
        verdict = FinePrint(f"A share is the {query.subject} at stake. Findings may overlap.")
    loops, loop_share, known_share, at_limit = judge(evidence, found)
    if not loops:
        return [
            verdict,
            "Bandwidth, latency and vectors were not judged, since no loop was measured: "
            "--view loops says why.",
        ]
    scope = (
        f"Judged: {figures.counted(loops, 'hot loop')} with {loop_share:.0%} of the time; the "
        f"limit is known for {known_share:.0%}. Algorithms, branches and I/O are not judged."
    )
    return [verdict, scope, *(_at_limit(query, each) for each in at_limit)]


def _at_limit(query: Query, each: AtLimit) -> str:
    names = list(dict.fromkeys(fold(located(query.code.where(it))) for it in each.frames))
    return (
        f"Already near the machine's {_CEILINGS[each.limit]}: {each.share:.0%} of the time, in "
        f"{figures.listed(names, _LINES_SHOWN)}."
    )


def finding_rows(query: Query) -> list[Row]:
    return [_row(query, *ranked) for ranked in find_all(Evidence(query))]


def speedup_range(row: Row) -> str | None:
    if row["is_risk"] or row["speedup_low"] is None:
        return "a risk" if row["is_risk"] else None
    digits = 2 if row["speedup_high"] < 2 else 1
    return f"{row['speedup_low']:.{digits}f}-{row['speedup_high']:.{digits}f}x"


def subject(row: Row) -> str:
    site, others = row["object_site"], len(row["objects"][1:])
    origin = f" ({site})" if site and not row["object_tells_site"] else ""
    return f"{row['object']}{origin}" + (f" and {others:,} more" if others else "")


def _row(query: Query, finding: Finding, speedup: Speedup | None) -> Row:
    leader, *others = finding.members
    lines = _lines(query, finding)
    at = _places(query, leader, others)
    advice = in_python(query, leader, finding.facts.advice(at), at)
    alike = f" ({leader.share:.0%} of the run), with {len(others):,} more like it"
    problem = advice.problem + alike * bool(others)
    return {
        "speedup_low": speedup and speedup.low,
        "speedup_high": speedup and speedup.high,
        "share": finding.share,
        "kind": finding.facts.kind,
        "is_risk": finding.facts.is_risk,
        **_named(query, finding),
        "object_tells_site": not finding.objects or query.labels.tells_site(finding.objects[0]),
        "objects": [query.labels[row] for row in finding.objects],
        "fields": list(finding.fields),
        **query.code.where(lines[0] if lines else NONE),
        "lines": [query.code.describe(line) for line in lines],
        **advice._replace(problem=problem)._asdict(),
        "layout": "\n".join(finding.layout) or None,
        "members": [_member(query, each) for each in finding.members],
        "facts": asdict(finding.facts),
    }


def _named(query: Query, finding: Finding) -> Row:
    if finding.site != NONE and not finding.objects:
        site = query.code.place(finding.site)
        return {"object": f"heap at {site}", "object_kind": "heap", "object_site": site or ""}
    named = query.labels.describe(finding.objects[0] if finding.objects else NONE)
    return named | {key: named[key] or "" for key in ("object", "object_site")}


def _member(query: Query, member: Finding) -> Row:
    lines = _lines(query, member)
    where = query.code.where(lines[0] if lines else NONE)
    return {"share": member.share, **_named(query, member), **where}


def _lines(query: Query, finding: Finding) -> list[int]:
    """The costliest lines, as frames."""
    if finding.site != NONE:
        return [finding.site]
    sums = query.sums.take(finding.rows)
    lines = query.code.above_operators(*query.code.accesses(sums.context, sums.site))
    values = sum_by(lines, query.values[finding.rows], len(query.profile.frames) + 1)[:-1]
    order = np.argsort(-values, kind="stable")[:_MOST_LINES].tolist()
    return [line for line in order if values[line] > 0]


def _places(query: Query, leader: Finding, others: list[Finding]) -> str:
    """Where to apply the cure: the main line of each major member."""
    major = [leader, *(it for it in others if it.share >= _MINOR_LINE * leader.share)]
    places = (query.code.place(line) for it in major for line in _lines(query, it)[:1])
    return figures.listed(list(dict.fromkeys(filter(None, places))), 2) or "its first use"


def paragraphs(row: Row) -> list[tuple[str, str]]:
    members = [
        " in ".join(filter(None, (fold(it["object"]), it["function"] and fold(located(it)))))
        + f" {it['share']:.1%}"
        for it in row["members"]
    ]
    layout = (row["layout"] or "").splitlines()
    return [
        ("problem", row["problem"][:1].upper() + row["problem"][1:] + "."),
        ("at", ", ".join(map(located, row["lines"][:_LINES_SHOWN]))),
        *[("members", figures.listed(members, _MEMBERS_SHOWN))] * (len(members) > 1),
        ("evidence", row["evidence"]),
        ("cure", row["cure"]),
        *(("layout" * (not number), line) for number, line in enumerate(layout)),
    ]
