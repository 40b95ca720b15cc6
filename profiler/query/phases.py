"""A run's phases: successive spans of time in which different functions run.

A boundary is a moment that almost no function's time straddles. In a steady run the same functions
come back at every step, so no such moment exists, however much the parts of a step differ.
"""

from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, lookup, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.query.membership import separate_runs
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.span import run_delays
from hpcprof.profiler.query.tree import nearest

_INTERVALS = 400  # into which the run is divided
_MOST_KINDS = 500  # the costliest; the rest do not decide a boundary
_MOST_PHASES, _MOST_CUTS = 5, 16
_LEAST_SHARE = 0.05  # of the work, in a phase
_FEWEST_SAMPLES = 50  # in a phase
_MOST_STRADDLING = 0.12  # of the time on the smaller side of a boundary
_MOSTLY = 0.5  # of a phase's time, under the call that it is named after
_MOST_TRUNCATED = 0.02  # of the time
_LEADERS = 3


class Phase(NamedTuple):
    start: float  # seconds since the run began
    end: float
    share: float  # of the sampled work
    frame: int  # of the call that holds most of it, or NONE
    enclosed: float  # the share of the phase under that call
    leaders: list[tuple[int, float]]  # rows of `functions`, each with its share of the phase


def find_phases(query: Query) -> list[Phase]:
    """The phases in order, or none if the run is steady. A job is judged by its busiest rank."""
    profile, code = query.profile, query.code
    if not query.is_time or separate_runs(profile) > 1 or not query.values.any():
        return []
    run = int(np.bincount(profile.threads.run[query.sums.thread], query.values).argmax())
    is_work = query.activity.is_work & ~code.tree.below(code.contexts_with(Role.PROFILER))
    is_counted = is_work[query.sums.context] & (profile.threads.run[query.sums.thread] == run)
    wanted = np.zeros(len(profile.sums), bool)
    wanted[query.rows[is_counted & (query.values > 0)]] = True
    samples = profile.samples_of(run)
    samples = samples.select(np.flatnonzero(wanted[samples.sum]))
    if len(samples) < 2 * _FEWEST_SAMPLES:
        return []
    first, length = int(samples.time.min()), int(np.ptp(samples.time)) // _INTERVALS + 1
    intervals = (samples.time - first) // length
    contexts = code.own_context[profile.sums.context[samples.sum]]
    functions = code.function_of_context[contexts]
    everywhere = sum_by(contexts, samples.period, len(profile.contexts))
    branches = _branches(query, everywhere)[contexts]
    _, kinds = group_rows(functions, branches)
    cuts = _boundaries(
        _by_interval(intervals, kinds, samples.period),
        np.bincount(intervals, minlength=_INTERVALS),
    )
    origin = first + int(run_delays(profile)[run])

    def phase(start: int, end: int) -> Phase:
        periods = samples.period * ((intervals >= start) & (intervals < end))
        own = sum_by(functions, periods, len(profile.functions) + 1)[:-1] / periods.sum()
        leaders = np.argsort(-own, kind="stable")[:_LEADERS].tolist()
        return Phase(
            (origin + start * length) / 1e9,
            (origin + end * length) / 1e9,
            float(periods.sum() / samples.period.sum()),
            *_enclosing_call(query, sum_by(contexts, periods, len(profile.contexts)), everywhere),
            [(row, float(own[row])) for row in leaders if own[row]],
        )

    # Successive parts of one step of the program are one phase, unless that step is all there is.
    steps = _by_interval(intervals, branches, samples.period)
    bounds = sorted([0, *cuts, _INTERVALS])
    main = [steps[start:end].sum(axis=0).argmax() for start, end in pairwise(bounds)]
    changes = [cut for cut in cuts if main[bounds.index(cut) - 1] != main[bounds.index(cut)]]
    cuts = sorted((changes or cuts)[: _MOST_PHASES - 1])
    return list(starmap(phase, pairwise([0, *cuts, _INTERVALS]))) if cuts else []


def _branches(query: Query, by_context: Array) -> Array:
    """By context: its outermost function that is not on the stack all the time, as `main` is.

    This tells apart steps of a program that use the same kernels.
    """
    code, total = query.code, by_context.sum()
    functions, below = code.function_of_context, code.tree.inclusive(by_context)
    if below[code.contexts_with(Role.TRUNCATED)].sum() > _MOST_TRUNCATED * total:
        return np.full(len(functions), NONE)  # callers would seem to come and go
    nodes = code.tree.outermost(functions)
    totals = sum_by(functions[nodes], below[nodes], len(query.profile.functions) + 1)
    is_off_trunk = code.tree.below(
        (totals[functions] < (1 - _LEAST_SHARE) * total) & code.contexts_with(Role.USER)
    )
    parents = query.profile.contexts.parent
    found: Array = functions[nearest(parents, is_off_trunk & ~is_off_trunk[parents])]
    return found


def _by_interval(intervals: Array, kinds: Array, periods: Array) -> Array:
    """A matrix of time, with a row for each interval and a column for each costly kind of work."""
    members, groups = group_rows(kinds)
    ranks = np.argsort(np.argsort(-sum_by(groups, periods, len(members))))[groups]
    width = min(len(members), _MOST_KINDS)
    cells = np.where(ranks < width, intervals * width + ranks, NONE)
    return sum_by(cells, periods, _INTERVALS * width + 1)[:-1].reshape(_INTERVALS, width)


def _boundaries(time: Array, counts: Array) -> list[int]:
    """The intervals at which other work begins, the clearest first."""
    time, counts = (np.insert(np.cumsum(it, axis=0), 0, 0, axis=0) for it in (time, counts))
    cuts, least = list[int](), _LEAST_SHARE * time[-1].sum()
    while len(cuts) < _MOST_CUTS:
        straddling = np.full(_INTERVALS, np.inf)
        for start, end in pairwise(sorted([0, *cuts, _INTERVALS])):
            before, after = time[start:end] - time[start], time[end] - time[start:end]
            smaller = np.minimum(before.sum(axis=1), after.sum(axis=1))
            fewer = np.minimum(counts[start:end] - counts[start], counts[end] - counts[start:end])
            straddling[start:end] = np.where(
                (smaller >= least) & (fewer >= _FEWEST_SAMPLES),
                np.minimum(before, after).sum(axis=1) / np.maximum(smaller, 1),
                np.inf,
            )
        if straddling.min() > _MOST_STRADDLING:
            break
        cuts.append(int(straddling.argmin()))
    return cuts


def _enclosing_call(query: Query, inside: Array, everywhere: Array) -> tuple[int, float]:
    """The frame that a phase is named after and its share, given times by context.

    Of the user's functions with most of the phase below them, it is the outermost that hardly runs
    at other times, or else the innermost.
    """
    code = query.code
    nodes = code.tree.outermost(code.function_of_context)
    functions, count = code.function_of_context[nodes], len(query.profile.functions) + 1
    below, below_elsewhere = (
        code.tree.inclusive(it)[nodes] for it in (inside, everywhere - inside)
    )
    here, elsewhere = (sum_by(functions, it, count)[functions] for it in (below, below_elsewhere))
    most = np.zeros(count, below.dtype)
    np.maximum.at(most, functions, below)  # a function is where its costliest context is
    encloses = (here >= _MOSTLY * inside.sum()) & (below == most[functions])
    encloses &= code.contexts_with(Role.USER)[nodes] & lookup(code.has_symbol, functions, False)
    smaller = np.minimum(here, everywhere.sum() - inside.sum())
    is_own = encloses & (elsewhere <= _MOST_STRADDLING * smaller)
    if not encloses.any():
        return NONE, 0.0
    depths = code.tree.depths()[nodes]
    if is_own.any():
        chosen = np.flatnonzero(is_own)[depths[is_own].argmin()]
    else:
        chosen = np.flatnonzero(encloses)[depths[encloses].argmax()]
    return int(query.profile.contexts.frame[nodes[chosen]]), float(here[chosen] / inside.sum())
