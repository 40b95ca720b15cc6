"""What the summary leads with, and that every table adds up."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.formats.profile.schema import REGION
from hpcprof.profiler.query.loops import Limit, LoopNest
from hpcprof.profiler.report.views import summary
from hpcprof.profiler.report.views.registry import VIEWS, build_view
from tests.support import PROJECT
from tests.support.constructed import L2, MILLISECOND, Sketch, column, prose, rendered

SECOND = 1000 * MILLISECOND
# Findings overlap, levels are shares of the hardware's samples, and memory is in bytes.
ADDING_UP = [view for view in VIEWS if view not in ("summary", "findings", "levels", "memory")]


def mixed():
    """Samples at members, at no member, at plain arrays, at nothing, in a region and waiting."""
    sketch = Sketch(wall_seconds=1.0, rank=0)
    kind = sketch.builder.append("types", name="cell", size=16)
    sketch.builder.append("fields", type=kind, offset=0, name="cell.heat", size=16)
    frames = sketch.frames(f"main:1 > {REGION}")
    region = {"context": sketch.builder.descend(frames), "body": frames[0], "wall": SECOND}
    sketch.builder.append("regions", run=0, pid=100, team=1, entries=1, **region)
    cells = sketch.object("main:2", "cells")
    sketch.sample(f"main:1 > {REGION} > heat:3", 300, object=cells, field=0, span=8 * L2)
    sketch.sample("main:4 > clear:5", 250, object=cells, span=8 * L2)
    sketch.sample("main:6", 200, object=sketch.object(name="table", kind="static"), span=8 * L2)
    return sketch.sample("main:7", 150).sample("main:8 > MPI_Wait", 100).builder.profile()


@pytest.fixture(scope="module", params=["constructed", "recorded"])
def profile(request):
    path = PROJECT / "tests" / "released" / "version-1.hpcprof"
    return mixed() if request.param == "constructed" else read_profile(path)


@pytest.mark.parametrize("view", ADDING_UP)
@pytest.mark.parametrize("limit", [None, 1])
def test_every_table_adds_up(profile, view, limit):
    report = json.loads(rendered(build_view(view, profile, limit=limit), "json"))
    rows = [row for row in report["rows"] if view != "callers" or not row["depth"]]
    assert sum(column(rows, "share")) + sum(report["remainder"].values()) == pytest.approx(1)
    # What is unknown is measured, so without a limit nothing is left over. Patterns has a floor.
    assert limit or view == "patterns" or "rows not shown" not in report["remainder"]


def test_the_tables_of_the_summary_add_up_on_the_screen(profile):
    for table in rendered(build_view("summary", profile, limit=1)).split("\n\n")[1:3]:
        shares = map(float, re.findall(r"(?m)^ *([\d.]+)%", table))
        assert sum(shares) == pytest.approx(100, abs=0.2)


def test_fields_has_a_row_for_the_unknown_member():
    report = build_view("fields", mixed())
    assert column(report.rows, "field", "share", "type_share") == [
        *(("cell.heat", 0.3, 0.55), (None, 0.25, 0.55))
    ]
    assert "(unknown member) 25.0%" in prose(report)
    assert "[objects with no known members] 20.0% [no known object] 25.0%" in prose(report)


def test_page_faults_are_not_headlined_as_accesses():
    sketch = Sketch()
    grid = sketch.object("main:1", "grid")
    sketch.sample("main:2 > [kernel]", 990, object=grid).sample("main:2", 10, object=grid)
    report = sketch.view("summary")
    assert report.lead[0].text.startswith("99% of the sampled time is page faults")
    assert "is at accesses" not in prose(report)
    assert (report.fields["page_fault_share"], report.fields["data_share"]) == (0.99, 0.01)


def test_time_in_the_cache_is_not_hidden_among_other_objects():
    sketch = Sketch()
    small, large = sketch.object("main:1", "sieve", size=4096), sketch.object("main:2", "primes")
    sketch.sample("main:3", 700, object=small).sample("main:4", 300, object=large)
    text = prose(sketch.view("summary"))
    assert "70.0% [cache-resident objects]" in text and "other objects" not in text


def test_one_sample_is_no_hundred_percent():
    assert "%" not in rendered(Sketch().sample("main:1", 1).view("summary"))


@pytest.mark.parametrize(("preempted", "lead"), [(0, "is waiting"), (3, "Busy machine")])
def test_idle_workers_are_not_blamed_for_a_busy_machine(preempted, lead):
    sketch = Sketch(wall_seconds=3.0, user_seconds=3.0, kernel_seconds=0.0).sample("main:1", 1000)
    sketch.builder.revise("threads", 0, preempted=preempted * SECOND)
    sketch.sample("gomp_thread_start", 2000, thread=sketch.thread("worker", preempted=0))
    report = sketch.view("summary")
    assert lead in report.lead[0].text
    assert ("OpenMP workers" in rendered(report)) == (not preempted)


@pytest.mark.parametrize("is_seen_before_exec", [False, True])
def test_a_sleeping_daemon_of_mpi_holds_nobody_up(is_seen_before_exec):
    sketch = Sketch(wall_seconds=1.0, user_seconds=1.0, kernel_seconds=0.0).sample("main:1", 1000)
    daemon = sketch.thread("orted", pid=200, asleep=SECOND)
    if is_seen_before_exec:
        sketch.sample("main:1 > MPI_Init", 1, thread=daemon)
    caller = sketch.builder.descend(sketch.frames("orted+0x1140"))
    sketch.module = sketch.builder.intern("modules", path="/usr/lib/libopen-rte.so.40")
    context = sketch.builder.descend(sketch.frames("orte_daemon"), caller)
    sketch.builder.append("sleeps", thread=daemon, context=context, weight=SECOND)
    assert "waiting" not in rendered(sketch.view("summary"))
    assert column(sketch.view("waits").rows, "kind") == ["sleep"] + ["MPI"] * is_seen_before_exec


@pytest.mark.parametrize(("is_unread", "words"), [(True, "app was absent"), (False, "is stripped")])
def test_an_absent_binary_is_not_called_stripped(is_unread, words):
    sketch = Sketch().sample("app+0x40", 200)
    sketch.builder.revise("modules", sketch.module, is_unread=is_unread)
    assert words in prose(sketch.view("summary"))


@pytest.mark.parametrize(
    ("limit", "opening", "first"),
    [
        (Limit.DEPENDENCY, "70% chains of arithmetic", "table"),
        (Limit.BANDWIDTH, "70% memory", "terms"),
    ],
)
def test_accesses_in_a_loop_that_arithmetic_holds_back_lead_nothing(
    monkeypatch, limit, opening, first
):
    sketch = Sketch()
    sketch.sample("main:1 > dot:2", 700, object=sketch.object("main:3", "terms"), span=8 * L2)
    sketch.sample("main:4", 300, object=sketch.object("main:5", "table"), span=8 * L2)
    nests = SimpleNamespace(
        rows=[LoopNest(sketch.frames("dot:2")[0], seconds=0.7, share=0.7, limit=limit)],
        of_sums=np.array([0, -1]),
        seconds_by_limit=dict.fromkeys(Limit, 0.0) | {limit: 0.7, Limit.UNKNOWN: 0.3},
        waiting_seconds=0.0,
    )
    monkeypatch.setattr(summary, "LoopNests", lambda _: nests)
    report = sketch.view("summary")
    assert report.lead[0].text.startswith(f"Time by limit: {opening}")
    assert report.lead[1].text.endswith("the loop in dot (app.c:2).")
    assert sum(report.fields["limits"].values()) == pytest.approx(1)
    assert report.sections["objects"].rows[0]["object"] == first
    assert ("accesses to terms" in prose(report)) == (first == "terms")


def test_time_in_the_maths_library_is_told_by_its_entry_and_its_calling_line():
    sketch = Sketch().sample("main:1", 400)
    caller = sketch.builder.descend(sketch.frames("main:2 > flux:7"))
    sketch.module = sketch.builder.intern("modules", path="/usr/lib/libm.so.6")
    context = sketch.builder.descend(sketch.frames("__ieee754_pow_fma > ~exp_inline"), caller)
    figures = {"event": 0, "thread": 0, "samples": 600, "value": 600 * MILLISECOND}
    sketch.builder.append("sums", context=context, **figures)
    assert sketch.view("summary").lead[0].text == (
        "60% of the sampled time is in the maths library: pow, most often for flux (app.c:7)."
    )


def test_the_cpu_time_of_a_daemon_of_mpi_is_no_waiting():
    sketch = Sketch(wall_seconds=1.0, user_seconds=1.0, kernel_seconds=0.0).sample("main:1", 500)
    daemon = sketch.thread("orted", pid=200)
    caller = sketch.builder.descend(sketch.frames("orted+0x1140"))
    sketch.module = sketch.builder.intern("modules", path="/usr/lib/libopen-rte.so.40")
    context = sketch.builder.descend(sketch.frames("orte_daemon"), caller)
    figures = {"event": 0, "thread": daemon, "samples": 500, "value": 500 * MILLISECOND}
    sketch.builder.append("sums", context=context, **figures)
    assert "is waiting" not in rendered(sketch.view("summary"))


def test_a_block_from_a_worker_is_not_labelled_with_the_runtimes_address():
    sketch = Sketch()
    first = sketch.object("main:1 > body:5", "scratch")
    (body,), own = sketch.frames("body:5"), sketch.module
    sketch.module = sketch.builder.intern("modules", path="/usr/lib/libgomp.so.1")
    context = sketch.builder.descend([*sketch.frames("libgomp.so.1+0x1cc40"), body])
    second = sketch.builder.append(
        "objects", kind="heap", name="scratch", context=context, site=body
    )
    sketch.module = own
    sketch.sample("body:6", 200, object=first).sample("body:6", 100, object=second)
    assert column(sketch.view("objects").rows, "object") == [
        *("scratch (app.c:5 from app.c:1)", "scratch (app.c:5 from a worker thread)")
    ]


@pytest.mark.parametrize(
    ("path", "site"),
    [
        ("~vec<double>::operator+=:40 > ~operator+:41", "app.c:7"),
        ("matrix::operator*:40", "app.c:40"),
        ("~kernel::operator():40", "app.c:40"),
    ],
)
def test_an_object_is_used_where_an_inlined_operator_is_written(path, site):
    sketch = Sketch()
    sketch.sample(f"main:7 > {path}", 200, object=sketch.object("main:2", "force"), span=8 * L2)
    assert sketch.view("summary").sections["objects"].rows[0]["site"] == site


def test_waiting_asleep_is_told_apart_from_the_sampled_kind():
    sketch = Sketch(wall_seconds=1.0, user_seconds=1.0, kernel_seconds=0.0).sample("main:1", 1000)
    worker = sketch.thread("worker", asleep=SECOND)
    context = sketch.builder.descend(sketch.frames("gomp_thread_start"))
    sketch.builder.append("sleeps", thread=worker, context=context, weight=SECOND)
    assert "is waiting (50% asleep, and not sampled)" in prose(sketch.view("summary"))
