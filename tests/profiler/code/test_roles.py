"""Each frame is classified once, and the recording and the reports agree on whose code it is."""

import pytest

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.file import read_profile
from hpcprof.formats.profile.schema import Frames, Functions, Role
from hpcprof.profiler.code.roles import classify, frame_roles, functions_with_symbols
from hpcprof.profiler.report.views.registry import build_view
from tests.support import line_of
from tests.support.constructed import Sketch, column, prose
from tests.support.profiles import merge

SOURCE = "template_user.cpp"


@pytest.fixture(scope="module")
def recorded(build, record):
    return lambda *arguments: read_profile(record(build(SOURCE, "-fopenmp"), *arguments))


def without_roles(profile):
    """As it was written before roles were stored."""
    frames, functions = profile.frames.present(), profile.functions.present()
    del frames["role"], functions["has_symbol"]
    return profile.replacing(frames=Frames(frames), functions=Functions(functions))


def in_module(sketch, function, path):
    row = sketch.builder.intern("functions", module=sketch.module, name=function)
    sketch.builder.revise("functions", row, module=sketch.builder.intern("modules", path=path))


@pytest.mark.parametrize(("arguments", "marker"), [((), "// serial"), (("p",), "// parallel")])
def test_a_template_library_s_time_goes_to_the_line_that_calls_it(recorded, arguments, marker):
    report = build_view("lines", recorded(*arguments))
    hottest = max(report.rows, key=lambda row: row["share"])
    assert hottest["site"] == f"{SOURCE}:{line_of(SOURCE, marker)}"
    assert hottest["source"].endswith(marker)
    assert not any(row["file"] and row["file"].endswith("library.h") for row in report.rows)
    assert "compile with -g" not in prose(report)


def test_the_flat_profile_still_names_the_library_s_function(recorded):
    top = build_view("functions", recorded()).rows[0]
    assert (top["function"], top["role"]) == ("Eigen::Indices::coeff(long) const", "header-library")


def test_older_files_get_what_the_recorder_stores(recorded):
    profile = recorded("p")
    stored = profile.frames.role.tolist(), (profile.functions.has_symbol == 1).tolist()
    assert NONE not in [*profile.frames.role, *profile.functions.has_symbol]
    for each in (without_roles(profile), merge([without_roles(profile), profile])):
        assert (frame_roles(each).tolist(), functions_with_symbols(each).tolist()) == stored


def test_reports_follow_the_stored_facts_and_not_the_names():
    sketch = Sketch().sample("main:1 > helper:2", 500).sample("main:3 > table+0x10:4", 500)
    helper, table = sketch.frames("helper:2 > table+0x10:4")
    sketch.builder.revise("frames", helper, role=Role.HEADER_LIBRARY)
    function = int(sketch.builder.profile().frames.function[table])
    sketch.builder.revise("functions", function, has_symbol=1)
    report = sketch.view("lines")
    assert sorted(column(report.rows, "line")) == [1, 4]
    assert "stripped" not in prose(report)


def test_a_library_that_openmp_calls_back_is_charged_to_the_user_s_line():
    """A perf.data has no regions, so the runtime's frames stay in the stacks."""
    sketch = Sketch().sample("main:1 > Eigen::gemm:7 > GOMP_parallel > Eigen::body:8", 500)
    in_module(sketch, "GOMP_parallel", "/lib/libgomp.so.1")
    assert column(sketch.view("lines").rows, "function", "line") == [("main", 1)]


def test_nobody_is_told_to_compile_a_system_library():
    sketch = Sketch().sample("main:1 > dgemm_", 500)
    in_module(sketch, "dgemm_", "/usr/lib/libblas.so.3")
    text = prose(sketch.view("lines"))
    assert "[dgemm_]" in text and "not your own" in text and "-g" not in text


def test_a_kernel_function_with_a_name_is_kernel_time():
    sketch = Sketch().sample("main:1 > clear_page_erms", 500)
    in_module(sketch, "clear_page_erms", "[kernel.kallsyms]")
    assert column(sketch.view("lines").rows, "function", "kernel_share") == [("main", 1.0)]


@pytest.mark.parametrize(
    ("module", "function", "file", "role"),
    [
        ("/home/a/app", "solve(Eigen::VectorXd&)", "/home/a/app.cpp", Role.USER),
        ("/home/a/app", "clone", "/home/a/tree.c", Role.USER),
        ("/home/a/app", "alloc::grids", "/home/a/alloc.f90", Role.USER),
        ("/usr/lib/solver/solver-mpi", "step", "", Role.USER),
        ("/usr/lib/libblas.so.3.11", "dgemm_", "", Role.SYSTEM_LIBRARY),
        ("/home/a/ld-tool", "main", "", Role.USER),
        ("/home/a/app", "Kokkos::View<double*>::size() const", "", Role.HEADER_LIBRARY),
        ("/home/a/app", "exec_work", "/opt/k/Kokkos_OpenMP_Parallel.hpp", Role.HEADER_LIBRARY),
        ("/home/a/app", "_mm_add_pd", "/opt/gcc/lib/gcc/12/emmintrin.h", Role.HEADER_LIBRARY),
        ("/home/a/app", "start_thread", "", Role.START_UP),
        ("/lib/libc.so.6", "clone", "clone.S", Role.START_UP),
        ("/opt/gcc/lib64/libstdc++.so.6", "operator new(unsigned long)", "", Role.LANGUAGE),
        ("[vdso]", "__vdso_clock_gettime", "", Role.LANGUAGE),
        ("/lib64/ld-linux-x86-64.so.2", "_dl_fixup", "", Role.LOADER),
        ("/lib64/ld64.so.2", "_dl_fixup", "", Role.LOADER),
        ("/opt/mpi/lib/libmpi.so.40", "PMPI_Send", "send.c", Role.RUNTIME),
        ("/lib/modules/6.1/xfs.ko.xz", "xfs.ko.xz+0x10", "", Role.KERNEL),
        ("", "py::main:/app.py", "", Role.GENERATED),
        ("", "[truncated]", "", Role.TRUNCATED),
    ],
)
def test_a_frame_s_role(module, function, file, role):
    assert classify(module, function, file) is role
