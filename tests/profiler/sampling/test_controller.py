"""The rate controller, by a table of runs: what is seen in each phase, and what is then decided."""

import pytest

from hpcprof.profiler.sampling.rate.controller import (
    Decision,
    Observation,
    Setting,
    decide,
    first_level,
)
from hpcprof.profiler.sampling.rate.levels import FAST, LEVELS, SLOW, SLOWEST, USUAL
from tests.support.constructed import Sketch, prose

LIVE, DEFERRED = False, True
MIB = 1 << 20


def phase(seconds, threads, deep=0.0, too_deep=0.0, in_kernel=0.0, **seen):
    """`deep` and `too_deep` are the shares of stacks beyond the smaller and the larger copy."""
    return seconds, threads, deep, too_deep, in_kernel, seen


def play(cpus, phases, levels=LEVELS):
    setting, decision = Setting(cpus, levels), Decision(first_level(levels))
    for seconds, threads, deep, too_deep, in_kernel, seen in phases:
        turns = min(round(seconds / 0.1), 500)
        for _ in range(turns):
            sampled = threads * (1 - in_kernel) * seconds / turns
            samples = sampled * (decision.level.frequency if decision.level else 200)
            is_fast = decision.level == FAST
            cut = round(samples * (too_deep + deep * is_fast))
            observed = Observation(seconds / turns, samples, sampled, threads, cut, is_fast, **seen)
            decision = decide(setting, decision, observed)
    return decision


RUNS = {
    "a free CPU": (2, [phase(60, 1)], 997, LIVE),
    "a sleeper on one CPU": (1, [phase(5, 0.1)], 997, LIVE),
    "half a node": (16, [phase(5, 8)], 997, LIVE),
    "full at once": (2, [phase(0.1, 2)], 499, DEFERRED),
    "full for a minute": (2, [phase(60, 2)], 499, DEFERRED),
    "a rank on its core": (1, [phase(60, 1)], 499, DEFERRED),
    "full, mostly unsampled": (2, [phase(1, 2, in_kernel=0.7)], 499, DEFERRED),
    "full after a serial start": (8, [phase(3, 1), phase(0.1, 8)], 499, DEFERRED),
    "crowded onto one CPU": (2, [phase(1, 1), phase(0.1, 1, runnable_threads=2)], 499, DEFERRED),
    "a short lull": (2, [phase(5, 2), phase(0.5, 1)], 499, DEFERRED),
    "a long lull": (2, [phase(5, 2), phase(1.5, 1)], 997, LIVE),
    "16 full CPUs": (16, [phase(60, 16)], 499, DEFERRED),
    "64 full CPUs": (64, [phase(60, 64)], 97, DEFERRED),
    "256 full CPUs": (256, [phase(2, 256)], 19, DEFERRED),
    "many threads, then one": (512, [phase(1, 128), phase(400, 1)], 997, LIVE),
    "no room to defer": (2, [phase(1, 2), phase(9, 2, can_defer=False)], 499, LIVE),
    "room again is too late": (2, [phase(1, 2, can_defer=False), phase(9, 2)], 499, LIVE),
    "no room on 16 CPUs": (16, [phase(9, 16, can_defer=False)], 97, LIVE),
    "no room on 64 CPUs": (64, [phase(9, 64, can_defer=False)], 19, LIVE),
    "very few deep stacks": (2, [phase(9, 1, deep=0.002)], 997, LIVE),
    "deep stacks": (2, [phase(1, 1, deep=0.1), phase(9, 1)], 499, LIVE),
    "deep stacks that fit": (2, [phase(9, 2, deep=0.5)], 499, DEFERRED),
    "stacks beyond any copy": (2, [phase(0.3, 2, too_deep=0.1)], 499, LIVE),
    "the same, but saved": (2, [phase(9, 2, too_deep=1, saved_samples=100)], 499, DEFERRED),
    "the same, late": (2, [phase(50, 2), phase(1, 2, too_deep=0.1)], 499, LIVE),
    "behind": (2, [phase(1, 1, backlog=40 * MIB)], 97, LIVE),
    "caught up": (2, [phase(1, 1, backlog=40 * MIB), phase(1, 1)], 997, LIVE),
    "oversubscribed": (2, [phase(1, 2, too_deep=1, is_oversubscribed=True)], 397, DEFERRED),
    "and behind": (2, [phase(1, 2, is_oversubscribed=True, backlog=40 * MIB)], 19, DEFERRED),
    "9 CPU minutes": (2, [phase(9 * 60, 1)], 997, LIVE),
    "11 CPU minutes": (2, [phase(11 * 60, 1)], 499, LIVE),
    "53 CPU minutes": (2, [phase(53 * 60, 1)], 97, LIVE),
    "5 CPU hours": (2, [phase(5 * 3600, 1)], 19, LIVE),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_decision_after(name):
    cpus, phases, frequency, defers = RUNS[name]
    decision = play(cpus, phases)
    assert (decision.level.frequency, decision.defers) == (frequency, defers)


def test_only_levels_that_have_events_are_chosen():
    assert play(2, [phase(1, 1)], (USUAL, SLOW)).level == USUAL
    assert play(256, [phase(1, 256)], (USUAL, SLOWEST)).level == SLOWEST
    assert play(2, [phase(1, 2, is_oversubscribed=True)], (USUAL, SLOW)).level == SLOW
    fixed = play(2, [phase(1, 2)], ())
    assert (fixed.level, fixed.defers) == (None, True)


def test_the_report_shows_the_rates():
    sketch = Sketch().sample("main", 100)
    for frequency, seconds in ((997, 1), (97, 3)):
        sketch.builder.append("rates", run=0, frequency=frequency, samples=frequency * seconds)
    assert "997 Hz for 25%, 97 Hz for 75% of the time" in prose(sketch.view("functions"))
