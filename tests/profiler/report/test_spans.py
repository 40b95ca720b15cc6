"""Spans of a run, and its phases."""

import json
import math
import random

import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.query.span import within
from hpcprof.profiler.report.views.registry import VIEWS, build_view
from tests.support import PROJECT, hpcprof
from tests.support.constructed import MILLISECOND, Sketch, column, prose

RELEASED = PROJECT / "tests" / "released" / "version-1.hpcprof"


def timed(paths):
    """A run with one sample a millisecond, in these contexts."""
    sketch, rows = Sketch(wall_seconds=len(paths) / 1000), {}
    for path in dict.fromkeys(paths):
        rows[path] = len(rows)
        sketch.sample(path, paths.count(path))
    for at, path in enumerate(paths):
        sketch.builder.append("samples", sum=rows[path], time=at * MILLISECOND, period=MILLISECOND)
    return sketch


def phases(paths):
    return timed(paths).view("summary").sections["phases"].rows


SET_UP = ["main:1 > set_up:2 > read:3"] * 300 + ["main:1 > set_up:4 > sort:5"] * 300
STEP = ["main:6 > solve:7 > flux:8"] * 30 + ["main:6 > solve:9 > update:10"] * 10


def test_set_up_and_solver_are_two_phases():
    rows = phases(SET_UP + STEP * 10)
    assert column(rows, "function") == ["set_up", "solve"]
    assert column(rows, "from_seconds") == pytest.approx([0, 0.6], abs=0.005)
    assert column(rows, "to_seconds") == pytest.approx([0.6, 1], abs=0.005)
    assert column(rows[1]["functions"][:2], "function") == ["flux", "update"]


def test_steps_that_share_a_kernel_are_told_apart():
    paths = ["main:1 > check:2 > product:3"] * 300 + ["main:4 > solve:5 > product:3"] * 700
    assert column(phases(paths), "function") == ["check", "solve"]


@pytest.mark.parametrize("seed", range(12))
def test_a_steady_run_has_no_phases(seed):
    chance = random.Random(seed)
    kernels = {
        f"main:{n} > kernel{n}:1": chance.randint(5, 80) for n in range(chance.randint(1, 9))
    }
    steps = range(chance.choice([2, 3, 15, 40]))
    paths = [
        path
        for _ in steps
        for path, length in kernels.items()
        for _ in range(round(length * chance.uniform(0.7, 1.3)))
    ]
    assert phases(paths) == []


def test_a_span_has_its_own_samples_and_shares():
    profile = timed(SET_UP + STEP * 10).builder.profile()
    report = build_view("functions", within(profile, 0.6, math.inf))
    assert column(report.rows[:2], "function", "share") == [("flux", 0.75), ("update", 0.25)]
    assert (report.fields["from_seconds"], report.fields["to_seconds"]) == (0.6, 1)
    fields = build_view("summary", within(profile, 0.1, 0.35)).fields
    assert (fields["total_samples"], fields["user_seconds"]) == (250, None)
    assert fields["wall_seconds"] == pytest.approx(0.25)


def two_arrays_in_turn(**run):
    """One loop sweeps an array for a second, and then another of the same name."""
    sketch = Sketch(wall_seconds=2, **run)
    (head,) = sketch.frames("product:12")
    nest = sketch.builder.append("nests", head=head, frame=head, period=1, rate=1e9)
    sketch.builder.intern("nest_code", head=head, start=16 * 10, end=16 * 13)
    for turn in range(2):
        array = sketch.object(f"main:{turn + 1} > make:30", "c")
        accesses = {"pattern": "unit", "load_bytes": 4, "object": array}
        sketch.builder.append("nest_arrays", nest=nest, frame=head, **accesses)
        sketch.sample("main:3 > product:11", 1000, object=array)
        for at in range(1000 * turn, 1000 * turn + 1000):
            sketch.builder.append("samples", sum=turn, time=at * MILLISECOND, period=MILLISECOND)
    return sketch


def test_a_span_keeps_its_objects_labels_and_its_loops_have_only_its_own():
    profile = two_arrays_in_turn().builder.profile()
    label = build_view("objects", profile).rows[1]["object"]
    assert label == "c (app.c:30 from app.c:2)"
    later = within(profile, 1, math.inf)
    assert column(build_view("objects", later).rows, "object") == [label]
    (loop,) = build_view("loops", later).rows
    assert column(loop["objects"], "object", "bytes_per_second") == [(label, 8e9)]


def test_a_span_still_tells_of_a_busy_machine():
    sketch = two_arrays_in_turn(user_seconds=2, kernel_seconds=0)
    sketch.builder.revise("threads", 0, preempted=3000 * MILLISECOND, asleep=0)
    text = prose(build_view("summary", within(sketch.builder.profile(), 1, math.inf)))
    assert "Busy machine: 60% of the time" in text and "That is of the whole run." in text


def test_a_phase_that_one_call_does_not_hold_says_so():
    first = ["main:1 > read:2"] * 3 + ["main:1 > parse:3"] * 2
    second = ["main:4 > plan:5", "main:4 > order:6", "main:4 > count:7"]
    text = prose(timed(first * 100 + second * 100).view("summary"))
    assert "62.5% read and others" in text and "37.5% main" in text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("view", VIEWS)
def test_the_halves_of_a_run_add_up_in_every_view(view):
    profile = read_profile(RELEASED)
    halves = [build_view(view, within(profile, *span)) for span in ((0, 0.8), (0.8, math.inf))]
    totals = [half.fields["total_value"] for half in halves]
    assert min(totals) > 0
    assert sum(totals) == build_view(view, profile).fields["total_value"]
    assert "of 0 to 0.8 s alone" in prose(halves[0])


def test_exports_and_diff_take_a_span(tmp_path):
    path = timed(SET_UP + STEP * 10).write(tmp_path / "run")
    folded = hpcprof("export", path, "--format", "folded", "-o", "-", "--to", "0.3").stdout
    assert [line.split()[0] for line in folded.splitlines()] == ["main;set_up;read"]
    for format in ("pprof", "html"):
        done = hpcprof(
            "export", path, "--format", format, "-o", tmp_path / format, "--from", "0.6s"
        )
        assert (tmp_path / format).stat().st_size, done.stderr
    rows = json.loads(hpcprof("diff", path, path, "--from", "0.6", "--format", "json").stdout)[
        "rows"
    ]
    assert set(column(rows, "function")) == {"flux", "update"}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--from", "9"), 1, "version-1.hpcprof ended after 1.57 s"),
        (("--from", "1", "--to", "1"), 2, "must be later"),
        (("--to", "nan"), 2, "not a number of seconds"),
    ],
)
def test_a_span_that_is_none(options, status, words):
    assert words in hpcprof("report", RELEASED, *options, status=status).stderr
