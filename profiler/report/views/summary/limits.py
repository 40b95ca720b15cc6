"""What the summary says of the limits of the program's loops."""

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import fold, without_region
from hpcprof.profiler.presentation.report import FinePrint, Row
from hpcprof.profiler.query.code import located
from hpcprof.profiler.query.loops import Limit, LoopNest, LoopNests
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.views.summary.leads import EXPLAINS, OPENS, Lead, main_finding

ARITHMETIC = Limit.DEPENDENCY, Limit.CORE
_WORDS = {
    Limit.BANDWIDTH: "memory bandwidth",
    Limit.LATENCY: "memory latency",
    Limit.DEPENDENCY: "chains of arithmetic",
    Limit.CORE: "the core",
    Limit.KERNEL: "the kernel",
}
_WORTH_A_WORD = 0.005
_WORTH_A_SENTENCE = 0.2  # of the work
_ARRAYS_NAMED = 2


def shares_by_limit(query: Query, nests: LoopNests) -> dict[str, float] | None:
    """The selected time's shares, which add up. None if the profile has no loops."""
    if not nests.rows:
        return None
    seconds = {limit.value: each for limit, each in nests.seconds_by_limit.items()}
    seconds["waiting"] = nests.waiting_seconds
    return {name: query.share(each * 1e9) for name, each in seconds.items()}


def division(shares: dict[str, float] | None) -> Lead | None:
    """The summary's first line: the time divided by limit, with waiting and the unknown last."""
    if shares is None:
        return None
    ranked = sorted(
        shares, key=lambda name: (name == Limit.UNKNOWN, name == "waiting", -shares[name])
    )
    words = {limit.value: text for limit, text in _WORDS.items()}
    parts = [
        f"{shares[name]:.0%} {words.get(name, name)}"
        for name in ranked
        if shares[name] >= _WORTH_A_WORD
    ]
    return Lead.of(OPENS, f"Time by limit: {', '.join(parts)}.", "limits") if parts else None


def main_limit(query: Query, nests: LoopNests, found: list[Row]) -> Lead | None:
    """The loops under the largest limit. Text leaves them to a finding, which says more."""
    seconds = {
        limit: sum(nest.user_seconds for nest in nests.rows if nest.limit is limit)
        for limit in (Limit.BANDWIDTH, Limit.LATENCY, *ARITHMETIC)
    }
    limit = max(seconds, key=seconds.__getitem__)
    if not seconds[limit] > _WORTH_A_SENTENCE * sum(nests.seconds_by_limit.values()):
        return None
    held = [nest for nest in nests.rows if nest.limit is limit]
    top, place = held[0], query.code.where(held[0].frame)
    place["function"] = without_region(place["function"] or "-")
    loops = "the loop" if len(held) == 1 else f"{len(held):,} loops, the largest"
    nearness = f", at {top.nearness:.0%} of the ceiling" if top.nearness else ""
    sentence = (
        f"{query.share(seconds[limit] * 1e9):.0%} of the sampled time is held back by "
        f"{_WORDS[limit]}: {loops} in {located(place)}{_cause(query, top)}{nearness}."
    )
    return Lead.of(EXPLAINS, FinePrint(sentence) if main_finding(found) else sentence, "limit")


def _cause(query: Query, nest: LoopNest) -> str:
    if nest.limit is Limit.DEPENDENCY and nest.chain and nest.chain.kind != "integer":
        return f", with a {nest.chain.kind}"
    if nest.limit in ARITHMETIC:
        return ""
    arrays = nest.arrays
    if nest.limit is Limit.LATENCY:
        arrays = tuple(sorted(arrays, key=lambda each: -each.seconds)[:1])
    rows = dict.fromkeys(each.object for each in arrays if each.object != NONE)
    names = [fold(str(query.labels[row])) for row in rows]
    return f", over {figures.listed(names, _ARRAYS_NAMED)}" if names else ""
