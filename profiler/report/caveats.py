"""How a profile's figures were obtained, and what is missing from them."""

import numpy as np

from hpcprof.formats.columns.grouping import lookup, sum_by
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role, Runs
from hpcprof.profiler.energy.account import energy_note
from hpcprof.profiler.events.event import Basis
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.presentation.report import FinePrint
from hpcprof.profiler.query.membership import missing_ranks, separate_runs
from hpcprof.profiler.query.memory import skipped_blocks
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.span import span_of

_FEW_SAMPLES = 100
_NOTABLY_LOW_RATE = 97  # samples a second
_BRIEF = 0.03  # seconds of CPU time
_NOTABLE_THROTTLING = 0.01  # of the wall time
_NOTABLY_UNNAMED = 0.2  # of the samples
_NOTABLY_TRUNCATED = 0.01  # of the samples
_MOST_NOTES = 12  # each of a thousand ranks may have its own
_METHODS = {
    Basis.RECOVERED: (
        "An object's time is that of the samples that land just after an access to it, with the "
        "address recovered from the registers. It is not a count of cache misses."
    ),
    Basis.HARDWARE: (
        "An object's share is of the accesses that the hardware sampled, with addresses."
    ),
    Basis.WATCHPOINT: "An object's share is of the accesses that hit the watchpoint.",
    Basis.PAGE_FAULT: "An object's share is of the page faults, each the first touch of a page.",
}


def method(query: Query) -> str:
    unable = f"The samples of {query.event_name or 'this profile'} carry no data addresses."
    return FinePrint(_METHODS.get(query.semantics.basis, unable))


def brief_method(query: Query, of_objects: bool) -> str:
    """The one line that text has in place of all the fine print."""
    samples = figures.counted(query.total_samples, "sample")
    of_what = "CPU time" if query.is_time else query.event_name or "any event"
    is_recovered = of_objects and query.semantics.basis is Basis.RECOVERED
    caution = "; an object's time is no count of misses" if is_recovered else ""
    return f"From {samples} of {of_what}{caution}. --explain gives the method."


def truncated_samples(query: Query) -> int:
    """Samples of the metric whose stacks do not reach their entry point."""
    profile, code = query.profile, query.code
    roots = code.contexts_with(Role.TRUNCATED)
    if not roots.any():
        return 0
    cut = code.tree.below(roots)[profile.sums.context] & (profile.sums.event == query.event)
    return int(profile.sums.samples.sum(where=cut))


def losses(query: Query) -> dict[str, int]:
    names = ("lost_samples", "lost_records", "throttles", "heap_gaps")
    counts = {name: int(query.profile.runs[name].sum()) for name in names}
    counts["skipped_blocks"] = skipped_blocks(query.profile)
    return {**counts, "truncated_samples": truncated_samples(query)}


def _throttling(runs: Runs) -> str:
    """A sentence on the run that its cgroup throttled most. Ranks may share one, so no sum."""
    notable = np.flatnonzero(runs.throttled_seconds > _NOTABLE_THROTTLING * runs.wall_seconds)
    if not len(notable):
        return ""
    worst = notable[np.argmax(runs.throttled_seconds[notable])]
    return (
        f"A cgroup's CPU limit of {runs.cpu_limit[worst]:.3g} throttled the program for "
        f"{figures.duration(runs.throttled_seconds[worst])}, summed over CPUs; "
        "that counts as waiting."
    )


def _why_no_samples(runs: Runs) -> str:
    busy = np.nan_to_num(runs.user_seconds + runs.kernel_seconds).max(initial=0)
    if busy < _BRIEF:
        return "No samples were taken: the program ran too briefly, or only waited."
    return f"No samples were taken in {figures.duration(busy)} of CPU time."


def caveats(query: Query) -> list[str]:
    """The warnings that every view carries: lost samples, incomplete runs and the like."""
    runs, lost = query.profile.runs, losses(query)
    sentences = []
    # File locks may not reach other hosts, so an unlocked profile may still be growing.
    fates = {
        "was still being written when it was read": runs.growing,
        "was cut short, or still runs on another host": ~runs.complete & ~runs.growing,
    }
    for fate, unfinished in fates.items():
        if count := int(unfinished.sum()):
            ranks = ", ".join(map(str, runs.rank[unfinished & (runs.rank != NONE)][:8]))
            which = f" of {figures.counted(count, 'rank')} ({ranks})" if ranks else ""
            sentences.append(f"Incomplete profile: the recording{which} {fate}.")
    if (count := separate_runs(query.profile)) > 1:
        sentences.append(f"These figures are the sum of {count:,} separate runs, not of one.")
    if span := span_of(query.profile):
        sentences.append(
            f"Samples and shares are of {span[0]:g} to {span[1]:.4g} s alone. Counts of "
            "allocations, memory use and loops' rates are still those of the whole run."
        )
    if span and not query.total_samples:
        sentences.append("No sample was taken in that span.")
    elif len(runs) and not runs.wall_seconds.any() and (runs.paused_seconds > 0).all():
        sentences.append("Sampling was paused throughout: check --delay and --pause-while.")
    elif not query.total and not query.total_samples:
        sentences.append(_why_no_samples(runs))
    elif 0 < query.total_samples < _FEW_SAMPLES:
        sentences.append(
            f"With {figures.counted(query.total_samples, 'sample')}, shares are rough: "
            "record a longer run, or raise -F."
        )
    cut = lost["truncated_samples"] / max(query.total_samples, 1)
    wording = {
        "lost_samples": f"{figures.counted(lost['lost_samples'], 'sample')} lost",
        "lost_records": f"{figures.counted(lost['lost_records'], 'mapping or thread record')} lost",
        "throttles": f"sampling throttled {figures.counted(lost['throttles'], 'time')}",
        "heap_gaps": f"{figures.counted(lost['heap_gaps'], 'gap')} in the heap log "
        "(blocks of uncertain lifetime get no name)",
        "truncated_samples": f"{figures.counted(lost['truncated_samples'], 'stack')} "
        f"({figures.percent(cut)}) truncated",
    }
    if missing := [words for name, words in wording.items() if lost[name]]:
        is_slight = cut < _NOTABLY_TRUNCATED and missing == [wording["truncated_samples"]]
        sentences.append((FinePrint if is_slight else str)(f"Missing: {'; '.join(missing)}."))
    if skipped := lost["skipped_blocks"]:
        sentences.append(
            f"About {skipped / query.profile.allocations.blocks.sum():.0%} of the heap blocks, all "
            "small and of short-lived kinds, were skipped: their time shows as [skipped blocks], "
            "and counts of small blocks are estimates. `record --every-block` follows all."
        )
    sentences += filter(
        None, [_unnamed_code(query), _rates(query), _throttling(runs), energy_note(query.profile)]
    )
    notes: list[str] = query.profile.notes.text.tolist()
    if len(runs) > 1 and len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"Left out: {len(notes) - _MOST_NOTES:,} more such notes."]
    return sentences + notes + missing_ranks(query.profile)


def _unnamed_code(query: Query) -> str | None:
    """A sentence on missing symbols, if many samples are in functions without one."""
    profile, code, sums = query.profile, query.code, query.profile.sums
    own = sums.samples * (sums.event == query.event)
    is_unnamed = ~lookup(code.has_symbol, code.function_of_context, True)
    if own.sum(where=is_unnamed[sums.context]) <= _NOTABLY_UNNAMED * own.sum():
        return None
    # A runtime that polls needs no names: the call by which it was entered has one.
    work = own * query.activity.is_work[sums.context]
    samples = sum_by(profile.contexts.frame[sums.context] + 1, work, len(profile.frames) + 1)[1:]
    unnamed = np.flatnonzero(samples * ~code.has_symbol[profile.frames.function])
    if samples[unnamed].sum() <= _NOTABLY_UNNAMED * own.sum():
        return None
    modules = profile.functions.module[profile.frames.function[unnamed]]
    worst = int(unnamed[modules + 1 == np.bincount(modules + 1, samples[unnamed]).argmax()][0])
    if (file := code.module(worst)) is None:
        return "Generated code needs a perf map for its names, and frame pointers for its callers."
    if file.startswith("["):  # the kernel's own, such as the vDSO, which no file holds
        return f"Functions in {file} have names only under the kernel that it was recorded on."
    if profile.modules.is_unread[profile.functions.module[profile.frames.function[worst]]]:
        if "perf.data" in profile.runs.sampler:
            return None  # the import has left a note on it, with the remedy
        return f"{file} was absent or unreadable when it was recorded, so it has no names."
    return f"{file} is stripped: for names, install its debug symbols or build it with -g."


def _rates(query: Query) -> str | None:
    """A sentence on the sampling rates used, if the recorder lowered the rate by over half."""
    rates = query.profile.rates
    rates = rates.take((rates.frequency > 0) & (rates.samples > 0))
    if not (rates.frequency <= _NOTABLY_LOW_RATE).any():
        return None
    frequencies, groups = np.unique(rates.frequency, return_inverse=True)
    seconds = sum_by(groups, rates.samples / rates.frequency, len(frequencies))
    used = zip(frequencies.tolist(), (seconds / seconds.sum()).tolist(), strict=True)
    listed = ", ".join(f"{frequency} Hz for {share:.0%}" for frequency, share in [*used][::-1])
    return FinePrint(
        f"Rate lowered to keep recording cheap: {listed} of the time; totals allow for it."
    )
