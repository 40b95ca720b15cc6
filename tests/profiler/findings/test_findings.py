"""Findings in real programs: each fault at its allocation, and none in what only resembles one."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import pytest

from hpcprof.profiler.analysis.loops.ceilings import cpu_vector_bits
from hpcprof.profiler.loading.inputs import open_profile
from hpcprof.profiler.report.views.registry import build_view
from hpcprof.profiler.system.topology import describe_machine
from tests.support import COMPILERS, EXAMPLES, hpcprof, line_of, tool
from tests.support.constructed import prose, rendered
from tests.support.faults import ENVIRONMENT, FAULTS, REMOTE

KINDS = {fault.kind: fault for fault in FAULTS}
RATE = ("-F", 2000)
# Nearly any small program has these, in its set-up or from its flags.
COMMON = ("page-faults", "scalar-loop")
HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
PR_SET_THP_DISABLE = 41
MANUAL = EXAMPLES.parent / "docs/findings.md"


def forbid_huge_pages():
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def recorded(*command, options=(), small_pages=False, **environment):
        path = tmp_path_factory.mktemp("findings") / "run.hpcprof"
        environment = os.environ | ENVIRONMENT | environment
        forbid = forbid_huge_pages if small_pages else None
        hpcprof("record", "-o", path, *options, "--", *command, env=environment, preexec_fn=forbid)
        return open_profile(str(path), None)

    return recorded


@pytest.fixture(scope="module")
def example(tmp_path_factory, run):
    folder, profiles = tmp_path_factory.mktemp("examples"), {}

    def recorded(fault, suffix=""):
        program = folder / (fault.path.stem + suffix)
        if program not in profiles:
            tool(COMPILERS[fault.path.suffix.lower()])
            make = [tool("make"), "-s", "-C", EXAMPLES, f"BUILD={folder}", program]
            subprocess.run(make, check=True)
            arguments = fault.cured_arguments if suffix else fault.arguments
            profiles[program] = run(program, *arguments, small_pages=not suffix)
        return profiles[program]

    return recorded


def findings(profile, *wanted):
    """Without the common kinds, unless wanted. A busy machine's scheduling is no fault of data."""
    ignored = {"bad-binding", *COMMON} - set(wanted)
    return [row for row in build_view("findings", profile).rows if row["kind"] not in ignored]


def needs_cache(least, most):
    if not least << 20 <= (describe_machine().last_cache_size or 0) <= most << 20:
        pytest.skip(f"the example's sizes suit a last-level cache of {least} to {most} MiB")


@pytest.mark.parametrize("fault", FAULTS, ids=KINDS)
def test_the_fault_is_found_at_its_allocation(example, fault):
    if fault.kind == "bandwidth-bound":
        needs_cache(1, 64)
    if fault.kind == "misaligned" and cpu_vector_bits() < 256:
        pytest.skip("few vectors of 128 bits lie across two lines")
    found = findings(example(fault), fault.kind)
    assert fault.is_among(found), found
    for row in found:
        assert row["lines"][0]["site"].startswith(fault.source)
        assert all(row[key] for key in ("problem", "evidence", "members"))
        assert fault.source in row["cure"]
        assert 1 <= row["speedup_low"] <= row["speedup_high"] <= 3 * row["speedup_low"]
        assert 0.05 <= row["share"] <= 1
        assert json.loads(json.dumps(row["facts"])) == row["facts"]
        assert all(f"`{key}`" in MANUAL.read_text() for key in row["facts"])


@pytest.mark.parametrize("fault", FAULTS, ids=KINDS)
def test_the_cured_twin_has_lost_its_fault(example, fault):
    needs_cache(16, 1024)
    if fault.kind == "page-faults" and (
        not HUGE_PAGES.exists() or "[never]" in HUGE_PAGES.read_text()
    ):
        pytest.skip("this machine has no transparent huge pages")
    found = findings(example(fault, "-cured"), fault.kind)
    if fault.kind == "scalar-loop":  # what remains is to ask for wider vectors
        assert {row["facts"]["reason"] for row in found} <= {"narrow"}
    elif fault.kind == "random-access":  # the accesses are as scattered as before
        assert {row["kind"] for row in found} <= {fault.kind}
    else:
        assert found == []


def test_a_blocked_loop_is_told_by_its_addresses_at_any_speed(example, run, build):
    needs_cache(16, 1024)
    fault = KINDS["bandwidth-bound"]
    assert not example(fault).nest_arrays.is_reused.any()
    blocked = run(build(fault.path, "-DCURED", "-fopenmp-simd", compiler="gfortran"), 300, 64)
    assert blocked.nest_arrays.is_reused.any()
    arrays = build_view("loops", blocked).rows[0]["objects"]
    assert {each["object"] for each in arrays} == {"position", "velocity"}
    assert "memory" not in {each["level"] for each in arrays}
    # The subroutine knows the arrays by other names, under which their samples are first counted.
    at_arrays = {
        it["object"]: it["seconds"] for it in build_view("objects", blocked).rows if it["object"]
    }
    for each in arrays:
        assert each["seconds"] == pytest.approx(at_arrays[each["object"]], rel=0.1, abs=0.05)


def test_structures_are_printed_as_they_should_be(example):
    (cold,) = findings(example(KINDS["cold-fields"]))
    assert " ".join(cold["layout"].split()) == (
        "struct particle { double position; double velocity; }; struct particle_cold { "
        "double mass; double charge; double history[24]; char label[32]; };"
    )
    (shared,) = findings(example(KINDS["false-sharing"]))
    lines = shared["layout"].splitlines()
    assert lines[0] == "struct statistics {"
    assert lines[1].split()[0] == f"alignas({describe_machine().line_size})"
    assert [line.split()[-1] for line in lines[1:]] == ["requests;", "bytes;", "};"]


def test_findings_name_fields_and_arrays(example):
    def only(kind):
        (row,) = [row for row in findings(example(KINDS[kind])) if row["kind"] == kind]
        return row

    assert only("cold-fields")["fields"] == ["particle.position", "particle.velocity"]
    assert "16 of each element's 256 bytes" in only("cold-fields")["problem"]
    assert only("false-sharing")["fields"] == ["statistics.requests", "statistics.bytes"]
    assert "first index" in only("stride")["cure"]
    facts = only("cold-fields")["facts"]
    assert facts["members"] == ["position", "velocity"]
    assert (facts["used_bytes"], facts["element_bytes"]) == (16, 256)
    needs_cache(1, 64)
    assert sorted(only("bandwidth-bound")["objects"]) == ["position", "velocity"]


def test_the_top_finding_leads_the_summary(example):
    summary = build_view("summary", example(KINDS["cold-fields"]))
    lines = rendered(summary).splitlines()
    assert lines[1].startswith("Time by limit: ")
    assert lines[2].startswith("Finding: cold-fields in particles (particles.c:")
    assert "x faster): Move position and velocity" in prose(summary)
    assert len(lines) <= 24
    assert summary.fields["findings"][0]["kind"] == "cold-fields"


def test_patterns_tell_who_placed_and_who_uses_each_half(example):
    fault = KINDS["serial-first-touch"]
    (row,) = build_view("patterns", example(fault), limit=1).rows
    (placer,) = row["first_touch"]
    assert (placer["tid"], placer["function"]) == (row["pid"], "main")
    main, worker = sorted(row["threads"], key=lambda each: each["low"])
    assert main["tid"] == row["pid"]
    assert sum(worker["parts"][:16]) == 0
    assert sum(main["parts"][:16]) > sum(main["parts"][16:])
    assert row["accesses"][0]["pattern"] == "unit stride"

    (cured,) = build_view("patterns", example(fault, "-cured"), limit=1).rows
    for each in cured["first_touch"]:
        assert each["high"] < row["size"] / 2 or each["tid"] != cured["pid"]
        assert each["low"] >= row["size"] / 2 or each["tid"] == cured["pid"]


@pytest.mark.parametrize("node", [0, 999], ids=["local", "remote"])
def test_remote_memory(run, build, tmp_path, node):
    """The kernel answers that the pages are on node 0; the description says where the CPUs are."""
    if list(describe_machine().nodes) != [0]:
        pytest.skip("this machine has nodes of its own")
    for number in (0, 999):
        folder = tmp_path / f"devices/system/node/node{number}"
        folder.mkdir(parents=True)
        (folder / "cpulist").write_text("0-4095" * (number == node))
    (tmp_path / "devices/system/cpu").symlink_to("/sys/devices/system/cpu")
    # A page's node can be asked only while the program lives, so the run is a longer one.
    found = findings(run(build(REMOTE.path), *REMOTE.arguments, HPCPROF_SYSFS=str(tmp_path)))
    assert (
        REMOTE.is_among(found)
        if node
        else [row["kind"] for row in found] in ([], ["random-access"])
    )


@pytest.mark.parametrize(
    ("compiler", "flags"), [("gcc", ()), ("clang", ("-O3",)), ("gcc", ("-g0",))], ids=str
)
def test_faults_of_other_shapes(run, build, compiler, flags):
    program = build("lookalikes.c", *flags, compiler=compiler)
    found = findings(run(program, 0.2, "transpose", "two_fields", options=RATE))
    by_kind = {row["kind"]: row for row in found}
    assert sorted(by_kind) == ["cold-fields", "stride"]
    assert "7.8 KiB" in by_kind["stride"]["problem"]
    assert "tiles" in by_kind["stride"]["cure"]
    facts = by_kind["stride"]["facts"]
    assert (facts["stride"], facts["remedy"]) == (8000, "tile")
    if "-g0" in flags:
        assert by_kind["cold-fields"]["fields"] == ["+0x0", "+0x8"]
    else:
        assert by_kind["cold-fields"]["fields"] == ["body.x", "body.v"]
        assert by_kind["stride"]["object_site"] == site("double *columns")


def site(marker):
    return f"lookalikes.c:{line_of('lookalikes.c', marker)}"


@pytest.mark.parametrize("cores", [1, 2])
def test_kinds_of_sharing_are_told_apart(run, build, cores):
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    program = tool("taskset"), "-c", cpus, build("lookalikes.c")
    kernels = "adjacent_slots", "adjacent_blocks", "one_counter", "dealt_out"
    found = findings(run(*program, 0.3, *kernels, options=RATE))
    # Whichever thread gets to `cells` first may well place all of it.
    found = [row for row in found if row["kind"] != "serial-first-touch"]
    assert sorted((row["kind"], sorted(row["objects"])) for row in found) == [
        ("false-sharing", ["cells"]),
        ("false-sharing", ["consumed", "produced"]),
        ("false-sharing", ["slots"]),
        ("true-sharing", ["total"]),
    ]
    assert all(isinstance(row["object_site"], str) for row in found)


def test_a_list_through_several_objects_is_one_finding(run, build):
    (row,) = findings(run(build("lookalikes.c"), 0.4, "mixed_list", options=RATE))
    assert (row["kind"], len(row["objects"])) == ("pointer-chasing", 2)


def test_large_blocks_churn_through_page_faults(run, build):
    (row,) = findings(run(build("lookalikes.c"), 0.4, "fresh_pages"))
    assert (row["kind"], row["object_site"]) == ("allocation-churn", site("char *scratch"))
    assert "page faults" in row["evidence"]


@pytest.mark.parametrize(
    "kernels",
    [
        ("tiled", "row_sums", "small_columns", "fields_in_callee"),
        ("growing_arena", "arithmetic", "short_lists"),
        ("taking_over", "read_only", "own_halves"),
    ],
    ids=lambda kernels: kernels[0],
)
def test_lookalikes_raise_nothing(run, build, kernels):
    needs_cache(16, 1024)
    assert findings(run(build("lookalikes.c"), 0.15, *kernels, options=RATE)) == []


def test_an_array_temporary_is_a_copy_and_not_its_stride(run, build):
    (row,) = findings(run(build("row_argument.f90")))
    assert (row["kind"], row["facts"]["case"]) == ("needless-copy", "temporary")
    assert f"row_argument.f90:{line_of('row_argument.f90', 'COPIED')}," in row["cure"]


@pytest.mark.parametrize(
    ("kernel", "kind", "fact", "value"),
    [
        ("frames", "needless-copy", "case", "zeroing"),
        ("collecting", "needless-copy", "case", "growth"),
        ("owners", "pointer-chasing", "structure", "hash table"),
        ("species", "cache-conflict", "streams", 24),
    ],
)
def test_the_case_is_told_from_the_code(run, build, kernel, kind, fact, value):
    program = build(EXAMPLES.parent / "benchmarks/programs/twins.cpp")
    found = [row for row in findings(run(program, kernel)) if row["kind"] == kind]
    assert found[0]["facts"][fact] == pytest.approx(value, abs=1)
    assert all(f"`{key}`" in MANUAL.read_text() for key in found[0]["facts"])


def test_tiles_promise_nothing_where_the_lines_already_stay_in_l2(run, build):
    needs_cache(16, 1024)
    program = build(EXAMPLES.parent / "benchmarks/programs/twins.cpp")
    (row,) = (it for it in findings(run(program, "transposes")) if it["kind"] == "stride")
    assert (row["facts"]["remedy"], row["speedup_low"]) == ("tile", 1)
