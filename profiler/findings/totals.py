"""Adds up the loops and objects that have the same fault, and applies the floor to the total."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import reduce

import numpy as np

from hpcprof.formats.columns.grouping import distinct
from hpcprof.profiler.findings.finding import FEWEST_SAMPLES, LEAST_SHARE, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.query.query import Query


def add_up(query: Query, parts: list[Finding]) -> list[Finding]:
    """The findings that reach the floor. Each keeps the facts of its costliest member."""
    kept = [part for part in parts if not _is_explained(query, part, parts)]
    return [
        total
        for alike in _grouped(kept, lambda it: (type(it.facts), it.facts.variant))
        for total in _totals(query, alike)
        if _is_notable(query, total)
    ]


def _is_explained(query: Query, part: Finding, parts: list[Finding]) -> bool:
    """Whether most of its samples belong to a kind that it yields to."""
    better = [it.rows for it in parts if it.facts.kind in part.facts.yields_to]
    if not better:
        return False
    values = query.values[part.rows]
    return bool(values[np.isin(part.rows, np.concatenate(better))].sum() > values.sum() / 2)


def _totals(query: Query, alike: list[Finding]) -> Iterator[Finding]:
    rest = alike
    if alike[0].facts.is_by_object and not alike[0].facts.is_risk:
        rest = []
        for own in _grouped(alike, lambda it: (*it.objects[:1], it.site)):
            if _is_notable(query, total := _joined(own)):
                yield total
            else:
                rest += own
    if rest:
        yield _joined(rest)


def _is_notable(query: Query, finding: Finding) -> bool:
    samples = query.samples[finding.rows].sum() + finding.other_samples
    return bool(finding.share >= LEAST_SHARE and samples >= FEWEST_SAMPLES)


def _grouped(parts: Iterable[Finding], key: Callable[[Finding], Hashable]) -> list[list[Finding]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())


def _joined(parts: list[Finding]) -> Finding:
    parts = sorted(parts, key=lambda it: -it.share)
    return parts[0]._replace(
        objects=list(dict.fromkeys(row for it in parts for row in it.objects)),
        rows=distinct(*(it.rows for it in parts)),
        share=sum(it.share for it in parts),
        saving=reduce(Saving.plus, (it.saving for it in parts)),
        other_samples=sum(it.other_samples for it in parts),
        members=parts,
    )
