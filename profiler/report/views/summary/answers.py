"""The sentences of the summary."""

import re

from hpcprof.formats.columns.table import Array
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.names import fold
from hpcprof.profiler.presentation.report import FinePrint, Row
from hpcprof.profiler.query.code import located
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.time_split import TimeSplit
from hpcprof.profiler.query.tree import nearest
from hpcprof.profiler.report.views.summary.leads import (
    DESCRIBES,
    OF_THE_MACHINE,
    WORTH_THE_LEAD,
    Lead,
    main_finding,
)
from hpcprof.profiler.report.views.summary.parallel import lacks_cpus, longest_sleep
from hpcprof.profiler.report.views.summary.sample_parts import SampleParts
from hpcprof.profiler.report.views.threads import unsampled_threads

_POOR_COVERAGE, _FAIR_COVERAGE = 0.6, 0.9
_MANY_TICKS = 0.1  # seconds
_MOST_NAMED = 5
_NOTABLY_IN_KERNEL = _NOTABLY_IN_LIBRARY = 0.2  # of the work
_VERSION = re.compile(r"^_+(ieee754_)?|_(fma4?|avx2?|sse2|finite)$|@.*")  # `__sin_fma` is `sin`


def unsampled_time(query: Query, split: TimeSplit, is_span: bool = False) -> Lead | None:
    """Why the samples miss much of the run, if they do."""
    stake, sentence = _unsampled(query, split)
    if sentence and is_span:
        return Lead.of(OF_THE_MACHINE, f"{sentence} That is of the whole run.", "unseen")
    return Lead.of(stake, sentence, "unseen") if sentence else None


def _unsampled(query: Query, split: TimeSplit) -> tuple[float, str]:
    busy = split.user_seconds + split.kernel_seconds
    if split.coverage < _FAIR_COVERAGE and (too_brief := unsampled_threads(query)):
        return 1 - split.coverage, too_brief
    missed = split.user_seconds - split.coverage * busy
    if "shim" in query.profile.runs.sampler and missed > max(busy / 2, _MANY_TICKS):
        return 1 - split.coverage, (
            f"{1 - split.coverage:.0%} of the CPU time was not sampled: without perf_event_open, "
            "programs must be linked dynamically, not be set-user-ID, and keep our environment "
            "and our /proc."
        )
    if busy < split.wall_seconds / 2:
        idle = 1 - busy / split.wall_seconds
        off = f"{idle:.0%} of the run was off the CPU"
        if split.throttled_seconds > idle * split.wall_seconds / 2:
            return idle, f"{off}, mostly under its cgroup's CPU limit."
        # A parent or a helper thread sleeps for as long as the one that works is held up.
        held_up = query.profile.threads.preempted.max(initial=0) / 1e9
        is_held_up = held_up > idle * split.wall_seconds / 2
        if not is_held_up and not split.preempted_seconds > max(split.asleep_seconds, busy):
            return idle, f"{off} (I/O, sleep, a busy machine): not sampled.{longest_sleep(query)}"
    if split.kernel_seconds > busy / 2 and split.coverage < _POOR_COVERAGE:
        kernel = split.kernel_seconds / busy
        return (
            kernel,
            f"{kernel:.0%} of the CPU time was in system calls and page faults: not sampled.",
        )
    if lacks_cpus(split):
        held = split.preempted_seconds / (split.preempted_seconds + busy)
        spun = sum(split.spinning.values()) > WORTH_THE_LEAD * busy
        return OF_THE_MACHINE, (
            f"Busy machine: {held:.0%} of the time, ready threads were off the CPU for lack of a "
            f"free one.{' The others spin meanwhile.' if spun else ''}"
        )
    return 0, ""


def too_few(query: Query) -> Lead:
    samples = figures.counted(query.total_samples, "sample")
    return Lead.of(DESCRIBES, f"{samples} cannot tell where the time went.", "costliest")


def _of_subject(query: Query) -> str:
    return "of the sampled time" if query.is_time else "of the sampled events"


def kernel_time(query: Query, parts: SampleParts, found: list[Row]) -> Lead | None:
    """What the kernel did, if that is much of the work: page faults, or else a line's calls."""
    share, faults = parts.share(parts.in_kernel), parts.shares["page_fault"]
    if not query.is_time or share <= _NOTABLY_IN_KERNEL * sum(parts.shares.values()):
        return None
    if faults > share / 2:
        rows = parts.sums["page_fault"]
        leaders = parts.leaders(rows, query.sums.object, len(query.profile.objects))
        major = [(row, its) for row, its in leaders if its >= faults / _MOST_NAMED]
        names = figures.listed([fold(str(query.labels[row])) for row, _ in major], _MOST_NAMED)
        if sum(its for _, its in major) < faults / 2:
            names = figures.counted(len(leaders), "object")
        sentence = (
            f"{faults:.0%} {_of_subject(query)} is page faults, as new memory is first touched"
        )
        sentence += f": {names}{_most_often(query, parts, rows)}."
        # A finding that is about these very faults says more.
        top = main_finding(found)
        is_told = top and (top["kind"] == "page-faults" or top["facts"].get("page_fault_share"))
        return Lead.of(faults, FinePrint(sentence) if is_told else sentence, "kernel")
    caller = _most_often(query, parts, parts.in_kernel, "for")
    return Lead.of(share, f"{share:.0%} {_of_subject(query)} is in the kernel{caller}.", "kernel")


def mathematics_time(query: Query, parts: SampleParts) -> Lead | None:
    """Which functions of the maths library the program calls, if they are much of the work."""
    code, contexts = query.code, query.profile.contexts
    inside = code.is_mathematics
    share = parts.share(rows := inside[query.sums.context])
    if not query.is_time or share <= _NOTABLY_IN_LIBRARY * sum(parts.shares.values()):
        return None
    # The program knows a function by its entry, and not by the helpers that it is made of.
    entries = nearest(contexts.parent, ~inside | ~inside[contexts.parent])[query.sums.context]
    leaders = parts.leaders(rows, code.function_of_context[entries], _MOST_NAMED)
    names = (query.profile.functions.name[row] for row, its in leaders if its > share / _MOST_NAMED)
    called = figures.listed(list(dict.fromkeys(_VERSION.sub("", name) for name in names)))
    sentence = (
        f"{share:.0%} {_of_subject(query)} is in the maths library{called and f': {called}'}"
        f"{_most_often(query, parts, rows, 'for')}."
    )
    return Lead.of(share, sentence, "costliest")


def _most_often(query: Query, parts: SampleParts, rows: Array, word: str = "in") -> str:
    """A clause on the program's costliest line among some sums."""
    for line, _ in parts.leaders(rows, query.using_lines, 1):
        if query.code.role(line) is not Role.KERNEL:
            return f", most often {word} {located(query.code.where(line))}"
    return ""


def costliest(query: Query, parts: SampleParts, code: list[Row], is_told: bool) -> Lead | None:
    """The costliest object or else function. Text leaves it out if another sentence says more."""
    if not (sentence := _costliest_data(query, parts) or _costliest_code(query, parts, code)):
        return None
    return Lead.of(DESCRIBES, FinePrint(sentence) if is_told else sentence, "costliest")


def _costliest_data(query: Query, parts: SampleParts) -> str:
    waits = parts.sums["data"] & ~parts.held_by_arithmetic
    for row, share in parts.leaders(waits, query.sums.object, 1):
        if share < WORTH_THE_LEAD * sum(parts.shares.values()):
            break
        label, site = str(query.labels[row]), query.labels.site(row)
        is_bare = site and site != label == query.profile.objects.name[row]
        verb = "are first touches of" if query.semantics.is_first_touch else "are accesses to"
        return (
            f"{share:.0%} {_of_subject(query)} {'is at accesses to' if query.is_time else verb} "
            f"{fold(label)}{f' (allocated at {site})' if is_bare else ''}"
            f"{_most_often(query, parts, waits & (query.sums.object == row))}."
        )
    return ""


def _costliest_code(query: Query, parts: SampleParts, code: list[Row]) -> str:
    top = next((row for row in code if row["role"] != Role.KERNEL.label), None)
    if not top or not query.total:
        return ""
    hottest = f"{located(top)} has {top['share']:.0%} {_of_subject(query)}."
    shares, work = parts.shares, sum(parts.shares.values())
    if not query.semantics.has_address or parts.share(parts.in_kernel) > work / 2:
        return hottest
    if (arithmetic := parts.share(parts.held_by_arithmetic)) > shares["data"] / 2:
        return (
            f"{hottest} No data object stands out: arithmetic holds back the loops that use them."
        )
    if (at_data := shares["data"] - arithmetic) >= work / 4:
        return f"{hottest} {at_data:.0%} is at accesses to data, spread over many objects."
    if shares["cache_resident"] + shares["stack"] > max(shares["data"], work / 4):
        return (
            f"{hottest} No data object stands out: the sampled accesses mostly stay in the cache."
        )
    return f"{hottest} No data object stands out: little of it is at a known memory access."
