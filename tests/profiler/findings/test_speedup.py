"""From seconds saved to the speed-up of a whole run, and structures as they should be."""

import numpy as np
import pytest

from hpcprof.profiler.findings.layouts import Member, Structure, padded_element
from hpcprof.profiler.findings.speedup import RunLength, Saving
from hpcprof.profiler.query.query import Query
from tests.support.constructed import Sketch

SECOND = 10**9


def speedup(sketch, saving, rows):
    return RunLength(Query(sketch.builder.profile())).speedup(saving, np.array(rows))


@pytest.fixture
def amdahl(monkeypatch):
    """Leaves out the allowances for error."""
    monkeypatch.setattr("hpcprof.profiler.findings.speedup._SLACK", (1, 1))
    monkeypatch.setattr("hpcprof.profiler.findings.speedup._SIDE_EFFECTS", (1, 1))


def test_serial_time_counts_for_more_than_parallel_time(amdahl):
    sketch = Sketch(wall_seconds=2.0).sample("main:1", 1000).sample("main:2", 1000)
    for _ in range(3):
        sketch.sample("main:2", 1000, thread=sketch.thread("worker", start=SECOND))
    assert speedup(sketch, Saving(0.5, 1), [0]) == (1.33, 2)
    assert speedup(sketch, Saving(0.5, 1), [1, 2, 3, 4]) == (1.07, 1.14)


def test_threads_that_follow_one_another_save_their_whole_time(amdahl):
    sketch = Sketch(wall_seconds=4.0)
    for n in range(4):
        thread = sketch.thread("worker", start=n * SECOND, end=(n + 1) * SECOND)
        sketch.sample("work:2", 1000, thread=thread)
    assert speedup(sketch, Saving(2, 2), [0, 1, 2, 3]) == (2, 2)


@pytest.mark.parametrize(("asleep", "preempted", "expected"), [(3, 0, 1.14), (0, 3, 2)])
def test_sleep_stays_in_the_run_and_preemption_does_not(amdahl, asleep, preempted, expected):
    sketch = Sketch(wall_seconds=4.0).sample("main:1", 1000)
    times = {"running": SECOND, "asleep": asleep * SECOND, "preempted": preempted * SECOND}
    sketch.builder.revise("threads", 0, **times)
    assert speedup(sketch, Saving(0.5, 0.5), [0]) == (expected, expected)


@pytest.mark.parametrize(("kernel_seconds", "expected"), [(0, 2), (1, 1.33)])
def test_time_that_a_host_took_leaves_the_run_and_the_kernels_stays(
    amdahl, kernel_seconds, expected
):
    sketch = Sketch(wall_seconds=2.0).sample("main:1", 1000)
    sketch.builder.revise("threads", 0, running=2 * SECOND, asleep=0, preempted=0)
    sketch.builder.revise("runs", 0, user_seconds=1.0, kernel_seconds=kernel_seconds)
    assert speedup(sketch, Saving(0.5, 0.5), [0]) == (expected, expected)


def test_a_range_is_ordered_and_at_most_threefold():
    length = RunLength(Query(Sketch().sample("main:1", 1000).builder.profile()))
    for savings in np.sort(np.random.default_rng(1).uniform(0, 1.2, (500, 2))).tolist():
        low, high = length.speedup(Saving(*savings), np.array([0]))
        assert 1 <= low <= high <= 3 * low


MEMBERS = [
    Member("cell.at.x", "float", 0),
    Member("cell.next", "cell *", 8),
    Member("cell.visit", "void (*)(int)", 16),
    Member("cell.weights", "double[2][3]", 24),
]


def test_members_are_declared_as_c_declares_them():
    assert Structure("cell", 72, MEMBERS, False).separated([["cell.next"]], 128) == [
        "struct cell {",
        "    alignas(128) cell *next;",
        "    alignas(128) float at_x;",
        "    void (*visit)(int);",
        "    double weights[2][3];",
        "};",
    ]
    assert padded_element("long[]", 64, False)[1] == "    alignas(64) long value;"


def test_fortran_gets_derived_types():
    members = [Member("cell.x", "real(kind=8)", 0), Member("cell.w", "real(kind=8)[9]", 8)]
    assert "; ".join(map(str.strip, Structure("cell", 80, members, True).split(["cell.x"]))) == (
        "type cell; real(kind=8) :: x; end type; type cell_cold; real(kind=8) :: w(9); end type"
    )
