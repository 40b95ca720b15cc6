"""What the text views make of programs that are larger and more tangled than an example."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.formats.profile.schema import HEAP_TRACKING
from hpcprof.profiler.presentation.report import Row
from hpcprof.profiler.report.views.summary.leads import in_order, of_findings
from tests.support.constructed import L2, MILLISECOND, Sketch, column, prose, rendered

START = "app+0x40 > __libc_start_main > __libc_start_call_main:58"
SECOND = 1000 * MILLISECOND


def outline(sketch, limit=50):
    rows = sketch.view("contexts", limit, condensed=True).rows
    return [" " * row["depth"] + row["function"] for row in rows]


def test_the_tree_gets_past_start_up_code_and_an_interpreter_s_layers():
    layers = " > ".join(f"layer{n}:{n + 1}" for n in range(30))
    sketch = Sketch().sample(f"{START} > main:1 > {layers} > run:50 > add:60", 600)
    sketch.sample(f"{START} > main:1 > {layers} > run:51 > mul:70", 399)
    sketch.sample(f"{START} > main:1 > layer0:1 > layer1:2 > log:80", 1)
    assert outline(sketch, 8) == [
        *("main", " [28 calls]", "  layer28", "   layer29", "    run", "     add", "     mul")
    ]
    assert len(sketch.view("contexts", 8).rows) == 8
    assert sketch.view("contexts", 8).rows[0]["function"] == "app+0x40"


def test_a_recursion_has_one_row():
    sketch = Sketch()
    for levels in ("", "sort:2 > ", "sort:3 > ", "sort:2 > sort:3 > "):
        sketch.sample(f"main:1 > {levels}sort:4 > compare:9", 100)
    report = sketch.view("contexts", 50, condensed=True)
    assert column(report.rows, "function", "inclusive_samples") == [
        *(("main", 400), ("sort", 400), ("compare", 400))
    ]
    assert "calls itself has one row" in prose(report)


STEPS = st.sampled_from(["a:1 > b:2 > c:3 > d:4", "a:2", "b:3", "start_thread"])


@given(
    st.lists(st.tuples(st.lists(STEPS, min_size=1, max_size=6), st.integers(1, 500)), max_size=6)
)
def test_a_condensed_tree_never_counts_a_sample_twice(stacks):
    sketch = Sketch()
    for path, count in stacks:
        sketch.sample(" > ".join(path), count)
    rows = sketch.view("contexts", 1000, condensed=True).rows
    total = sum(count for _, count in stacks)
    for row in [{"id": None, "inclusive_samples": total, "samples": 0}, *rows]:
        children = [each["inclusive_samples"] for each in rows if each["parent"] == row["id"]]
        assert sum(children) + row["samples"] <= row["inclusive_samples"]
    assert sum(column(rows, "samples")) >= 0.8 * total


def test_an_object_s_line_adds_up_over_its_contexts():
    sketch = Sketch()
    table = sketch.object(f"{START} > main:1", "table")
    for line in range(10, 30):
        sketch.sample(f"main:{line} > run:5 > find:7", 50, object=table, span=8 * L2)
    details = rendered(sketch.view("objects", 20)).splitlines()[4:7]
    assert [each.strip() for each in details] == [
        "allocated  in main (app.c:1)",
        "100.0%  in find (app.c:7) < run (app.c:5) < ...",
        "",
    ]


def test_a_template_s_instances_are_told_apart_by_the_caller_that_matters():
    sketch = Sketch()
    for count, path in enumerate(
        (
            "main:1 > vec<int>::push:74 > vec<int>::grow:99",
            "main:2 > vec<char>::push:74 > vec<char>::grow:99",
            "main:3 > vec<long>::resize:80 > vec<long>::grow:99",
        )
    ):
        sketch.sample("main:9", 100 - count, object=sketch.object(path, "data"))
    labels = [f"data (app.c:99 from app.c:{line})" for line in (1, 2, 80)]
    assert column(sketch.view("objects").rows, "object") == labels


def test_the_cache_resident_remark_survives_a_narrow_screen():
    sketch = Sketch()
    row = sketch.object("main:1", "a_name_that_takes_most_of_a_narrow_screen_by_itself", size=64)
    report = sketch.sample("main:2", 500, object=row).view("objects")
    report.width = 60
    assert "cache-resident" in rendered(report).splitlines()[3]


def test_a_small_variable_on_the_stack_is_no_memory_problem():
    sketch = Sketch()
    sketch.sample("main:2", 500, object=sketch.object(name="cell", kind="stack", size=160))
    assert sketch.view("summary").fields["cache_resident_share"] == 1


def test_allocations_of_one_line_are_told_apart_and_added_up():
    sketch = Sketch()
    for line in range(10, 20):
        sketch.object(f"main:{line} > open:3 > make:5", size=1000 + line)
    sketch.sample("main:9", 1, object=sketch.object("main:30", "table", size=5000))
    report = sketch.view("allocations", 3, condensed=True)
    assert re.search(
        r"main \(app.c:30\) +table\n.*make \(app.c:5 from app.c:19\)", rendered(report)
    )
    assert column(report.sections["lines"].rows, "site", "bytes", "contexts") == [
        *(("app.c:5", 10145, 10), ("app.c:30", 5000, 1))
    ]


@pytest.mark.parametrize("lines", [(11, 12, 13), (13, 11, 12)])
def test_equal_allocations_are_listed_by_name(lines):
    sketch = Sketch()
    for line in lines:
        sketch.object(f"main:{line}", size=1000)
    report = sketch.view("allocations", 2)
    assert column(report.rows, "object_site") == ["app.c:11", "app.c:12"]
    assert column(report.sections["lines"].rows, "site") == ["app.c:11", "app.c:12", "app.c:13"]


def test_a_copy_of_a_whole_structure_does_not_leave_its_members_looking_unused():
    sketch = Sketch()
    pixel = sketch.builder.append("types", name="pixel", size=12)
    for offset, name in ((0, "red"), (4, "green"), (8, "blue")):
        sketch.builder.append("fields", type=pixel, offset=offset, name=f"pixel.{name}", size=4)
    site = sketch.builder.append("sites", frame=sketch.frames("copy:3")[0], width=8)
    sketch.sample("copy:3", 100, object=sketch.object("main:1", "image"), field=0, site=site)
    report = sketch.view("fields")
    assert column(report.rows, "share", "covered_share") == [(1, 0), (0, 1), (0, 0)]
    assert "100.0% image: pixel of 12 B" in prose(report)
    assert "green (100.0%)" in prose(report)


def test_time_in_the_kernel_is_laid_at_the_line_that_asked_for_it():
    sketch = Sketch().sample("main:1 > load:7 > [kernel]", 700).sample("main:2", 300)
    assert "70% of the sampled time is in the kernel, most often for load (app.c:7)." in prose(
        sketch.view("summary")
    )
    assert "70.0% of the line is in the kernel" in prose(sketch.view("lines"))


def test_our_own_tracking_has_no_instructions_and_needs_no_debug_information():
    sketch = Sketch()
    sketch.sample(f"main:1 > {HEAP_TRACKING}", 100, object=sketch.object("main:2"), span=0)
    report = sketch.view("lines")
    assert column(report.rows, "instructions") == [[]]
    assert "compile with -g" not in prose(report)


@pytest.mark.parametrize(("preempted", "cause"), [(8, "lack of a free one"), (1, "I/O, sleep")])
def test_a_sleeping_parent_does_not_hide_a_busy_machine(preempted, cause):
    sketch = Sketch(wall_seconds=10.0, user_seconds=2.0, kernel_seconds=0.0).sample("main", 2000)
    sketch.builder.revise("threads", 0, preempted=0, asleep=10 * SECOND)
    sketch.thread("child", preempted=preempted * SECOND, asleep=(8 - preempted) * SECOND)
    assert cause in sketch.view("summary").lead[0].text


def test_a_small_finding_takes_one_line():
    row: Row = {"kind": "stride", "object": "grid", "objects": ["grid", "next"], "site": None}
    row |= {"object_site": "a.c:1", "problem": "it jumps", "cure": "Swap.", "is_risk": False}
    row |= {"share": 0.6, "speedup_low": 1.5, "speedup_high": 2.2, "object_tells_site": False}
    slight = {"speedup_low": 1.0, "speedup_high": 1.1}
    assert [each.text for each in in_order(of_findings([row | slight]))] == [
        "Minor: stride in grid (1.00-1.10x)."
    ]
    assert [each.text for each in in_order(of_findings([row]))] == [
        "Finding: stride in grid (a.c:1) and 1 more, 60%: it jumps.",
        "Cure (1.5-2.2x faster): Swap.",
    ]
    assert [each.text for each in in_order(of_findings([row | {"is_risk": True}]))] == [
        "Minor: stride in grid (a risk)."
    ]


@pytest.mark.filterwarnings("error")
def test_a_run_that_was_paused_throughout_divides_by_nothing():
    sketch = Sketch(wall_seconds=0.0, paused_seconds=1.0)
    sketch.builder.revise("threads", 0, running=0, preempted=0, cpus="0")
    assert "paused throughout" in prose(sketch.view("summary"))
