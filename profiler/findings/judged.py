"""Says how much of a run the findings could judge, and what already runs at the machine's limit."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hpcprof.profiler.findings.evidence import Evidence, Nest
from hpcprof.profiler.findings.finding import LEAST_SHARE, Finding
from hpcprof.profiler.query.loops import Limit

_AT_LIMIT = 0.7  # of a ceiling; a loop so near it cannot gain much without doing less
_CURABLE = 0.1  # of a loop's time; a finding may rest on the samples of only one of its arrays


class AtLimit(NamedTuple):
    limit: Limit
    share: float
    frames: list[int]  # of its loops, the costliest first


class Judged(NamedTuple):
    loops: int
    loop_share: float  # user time in hot loops
    known_share: float  # the part of the run in loops whose limit is known
    at_limit: list[AtLimit]  # the largest first


def judge(evidence: Evidence, findings: Iterable[Finding]) -> Judged:
    values = evidence.query.values
    has_cure = np.zeros(len(values), bool)
    for finding in findings:
        has_cure[finding.rows] |= not finding.facts.is_risk
    by_limit: dict[Limit, list[Nest]] = defaultdict(list)
    for nest in evidence.nests:
        is_curable = np.average(has_cure[nest.rows], weights=values[nest.rows]) > _CURABLE
        if (nest.loop.nearness or 0) >= _AT_LIMIT and not is_curable:
            by_limit[nest.loop.limit].append(nest)
    totals = [
        AtLimit(limit, sum(it.share for it in nests), [it.loop.frame for it in nests])
        for limit, nests in by_limit.items()
    ]
    return Judged(
        len(evidence.nests),
        sum(it.share for it in evidence.nests),
        sum(it.share for it in evidence.nests if it.loop.limit is not Limit.UNKNOWN),
        sorted((it for it in totals if it.share >= LEAST_SHARE), key=lambda it: -it.share),
    )
