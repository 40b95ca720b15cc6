"""Python programs under `record`, in every interpreter, against truth known by construction."""

import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.query.code import Code
from tests.support import EXAMPLES, UNPRIVILEGED, hpcprof, line_of, rows
from tests.support.live import has_samples, start, text_of, wait_until
from tests.support.locked_down import record_locked_down
from tests.support.python_programs import (
    SCRIPTS,
    every_python,
    interpreter,
    output_of,
    own_calls,
    stacks,
)

TURNS, ARRAYS = SCRIPTS / "turns.py", SCRIPTS / "arrays.py"
CASES = ("lines", "methods", "shared_helper", "called_back", "in_thread", "in_child")


@pytest.fixture(scope="module")
def native(build):
    return build("python/native.c", "-shared", "-fPIC", "-fopenmp")


@pytest.fixture
def turns(record, native, version):
    # The outer frames may be unknown for the first few milliseconds, so the first case runs longer.
    cases = *CASES[:1] * 3, *CASES, "interpreted", "asleep"
    return record(interpreter(version), TURNS, native, "0.12", *cases, options=("-F", "2000"))


def assert_own_calls(profile, cases, fewest=50):
    found = own_calls(profile)
    assert all(found[case][0] >= 0.95 and found[case][1] >= fewest for case in cases), found


@every_python
def test_lines_that_take_turns_get_their_own_native_calls(turns):
    assert_own_calls(turns, CASES)


@every_python
def test_python_frames_replace_the_interpreters(turns):
    ours = [stack for stack in stacks(turns) if any(file == str(TURNS) for _, file, _ in stack)]
    names = {name for stack in ours for name, _, _ in stack}
    assert {"Pair.left", "called_back.<locals>.key", "square"} <= names
    assert not names & {"_PyEval_EvalFrameDefault", "PyEval_EvalCode", "Py_RunMain"}


@every_python
def test_interpreted_lines_and_sleeps_have_their_place(turns):
    innermost = Counter()
    for stack, count in stacks(turns).items():
        if any(name == "interpreted" for name, _, _ in stack):
            innermost[next(line for _, file, line in stack[::-1] if file == str(TURNS))] += count
    assert innermost[line_of(TURNS, "# never")] <= 0.02 * innermost.total()
    assert innermost[line_of(TURNS, "return number * number")] >= 0.15 * innermost.total()
    assert f"turns.py:{line_of(TURNS, '# sleeps')}" in text_of(turns, "--view", "waits")


@pytest.mark.parametrize("version", ["3.10", "3.12", "3.14"])
def test_buffers_have_their_python_name_line_and_type(record, native, version):
    profile = record(interpreter(version), ARRAYS, native, "200000", options=("-F", "4000"))
    found = {
        (row["object"].partition(" (")[0], row["object_site"], row["type"] or "")
        for row in rows(profile, "objects", "--limit", "0")
    }
    words, square = 1 << 21, "float64[1024, 2048]"
    expected = [
        ("grid", "grid", square),
        ("columns", "columns", "float64[2048, 1024, order=F]"),
        ("self.returned", "self.returned", f"int64[{words}]"),
        ("total", "total", square),
        ("[temporary]", "[temporary]", square),
        ("state", "state", square),
        ("raw", "raw", ""),
        ("packed", "packed", ""),
    ]
    # Python 3.10 keeps no columns, so it cannot tell which target a call on this line is for.
    first, second = (
        ["self.first or self.second"] * 2 if version == "3.10" else ("self.first", "self.second")
    )
    expected += [(first, "pair", f"float64[{words}]"), (second, "pair", f"float32[{2 * words}]")]
    for name, marker, spelt in expected:
        assert (name, f"arrays.py:{line_of(ARRAYS, f'  # {marker}')}", spelt) in found
    read = read_profile(profile)
    in_kernel = Code(read).contexts_in("gather")[read.sums.context]
    in_kernel &= ~read.events.automatic[read.sums.event]
    names = np.append(read.objects.name, "")[read.sums.object[in_kernel]]
    is_named = np.isin(names, [name for name, _, _ in expected])
    assert np.average(is_named, weights=read.sums.samples[in_kernel]) >= 0.85


def test_the_shims_timer_gives_the_same_frames(build, native, tmp_path):
    profile, cases = tmp_path / "run.hpcprof", ("lines", "methods")
    record_locked_down(build, profile, sys.executable, TURNS, native, "0.5", *cases)
    assert_own_calls(profile, cases, fewest=30)


def test_attaching_gives_the_frames(native, tmp_path):
    profile = tmp_path / "run.hpcprof"
    command = [*UNPRIVILEGED, sys.executable, TURNS, native, "100", "methods"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        with start(profile, "-p", program.pid) as recorder:
            wait_until(lambda: recorder.poll() is not None or has_samples(profile, 200))
            recorder.send_signal(signal.SIGINT)
        program.kill()
    assert_own_calls(profile, ["methods"])


def test_an_embedded_interpreter_keeps_its_hosts_frames(build, record, native):
    query = "import sysconfig; print(*map(sysconfig.get_config_var, ('INCLUDEPY', 'LDVERSION')))"
    include, version = output_of("/usr/bin/python3", query).split()
    host = build("python/embedding.c", f"-I{include}", f"-lpython{version}")
    profile = record(host, TURNS, native, "0.6", "methods")
    assert_own_calls(profile, ["methods"])
    names = [name for name, _, _ in stacks(profile).most_common(1)[0][0]]
    assert names[names.index("host") :][:3] == ["host", "<module>", "methods"]


def test_an_option_shows_the_interpreter(record, native):
    profile = record(sys.executable, TURNS, native, "0.1", "lines", options=("--interpreter",))
    names = [name for name, _, _ in stacks(profile).most_common(1)[0][0]]
    assert names.index("_PyEval_EvalFrameDefault") < names.index("lines")


def test_numbas_functions_have_names_callers_and_arrays(record):
    script = SCRIPTS / "jitted.py"
    profile, callers = record(sys.executable, script), Counter()
    for stack, count in stacks(profile).items():
        if stack[-1][0] == "gather":
            callers[tuple(line for _, file, line in stack if file == str(script))] += count
    assert callers[(line_of(script, "# calls"),)] >= max(0.95 * callers.total(), 100)
    gather = next(row for row in rows(profile, "functions") if row["function"] == "gather")
    table = next(row for row in rows(profile, "objects") if row["object"] == "table")
    assert table["seconds"] >= 0.85 * gather["seconds"]


@pytest.mark.parametrize(("version", "note"), [("0x036300f0", True), ("0x030c00f0", False)])
def test_an_unknown_or_broken_interpreter_gets_native_stacks(build, record, version, note):
    profile = record(build("python/future.c", "-rdynamic", f"-DVERSION={version}"))
    assert "work" in [name for name, _, _ in stacks(profile).most_common(1)[0][0]]
    assert ("is Python 3.99" in text_of(profile)) == note


@pytest.mark.parametrize("version", ["3.12"])
def test_exports_carry_the_python_frames(turns, tmp_path):
    hpcprof("export", turns, "--format", "folded", "-o", tmp_path / "stacks")
    assert "<module>;methods;Pair.left" in (tmp_path / "stacks").read_text()


def test_the_example_gets_advice_in_numpys_terms(record):
    script = EXAMPLES / "relax.py"
    found = rows(record(interpreter("3.12"), script), "findings")
    stride = next(row for row in found if row["kind"] == "stride")
    assert (stride["object"], stride["site"]) == (
        "grid",
        f"relax.py:{line_of(script, '[:, column]')}",
    )
    assert "used by columns" in stride["problem"] and "axis=" in stride["cure"]
    assert "float64[2048, 2048]" in stride["evidence"]


def test_an_openmp_teams_stacks_hang_under_the_python_line(record, native):
    # As in `turns`, it runs long enough to outweigh the first milliseconds.
    profile = record(sys.executable, TURNS, native, "0", *["in_team"] * 4)
    assert_own_calls(profile, ["in_team"])
    assert len(rows(profile, "regions")) >= 1
    # The team's stacks and the script's others make one tree.
    script = ("<module>", str(TURNS))
    heads = [[step[:2] for step in stack] for stack in stacks(profile)]
    # A sample in libgomp's code without unwind information is rightly apart.
    heads = [it for it in heads if it[0][0] != "[truncated]" or it[-1][0] == "spin_left"]
    assert len({tuple(it[: it.index(script)]) for it in heads if script in it}) == 1


def test_a_copy_deep_in_a_library_is_not_blamed_on_the_script(record):
    script = SCRIPTS / "copying.py"
    found = rows(record(interpreter("3.12"), script), "findings")
    (cure,) = (row["cure"] for row in found if row["kind"] == "needless-copy")
    assert f"copying.py:{line_of(script, '# asks')}" in cure
    assert f"copying.py:{line_of(script, '# library')}" not in cure
    assert f"copying.py:{line_of(script, '# buffered')}" not in cure


def test_tensors_have_names_and_their_teams_have_python_callers(build, record):
    flags, script = ("-shared", "-fPIC", "-fopenmp", "-g0"), SCRIPTS / "tensors.py"
    blind = "-DLIBRARY", "-fno-asynchronous-unwind-tables", "-fomit-frame-pointer"
    library = build("python/tensors.c", *flags, *blind)
    profile = record(sys.executable, script, build("python/tensors.c", *flags, str(library)))
    found = {(row["object"], row["object_site"]) for row in rows(profile, "objects")}
    allocating = {row["object_site"] for row in rows(profile, "allocations")}
    for name in ("weights", "kept.append()"):
        site = f"tensors.py:{line_of(script, f'# {name}')}"
        assert (name, site) in found and site in allocating
    costliest = max(rows(profile, "lines"), key=lambda row: row["share"])
    assert costliest["site"] == f"tensors.py:{line_of(script, '# updates')}"
    caller, is_called = ("train", str(script), line_of(script, "# updates")), Counter()
    for stack, count in stacks(profile).items():
        if stack[-1][0].startswith("kernel [region"):
            is_called[caller in stack] += count
    assert is_called[True] >= 20 and not is_called[False]


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_generated_code_and_imports_count_for_the_scripts_line(record, version):
    script = SCRIPTS / "generated.py"
    profile = record(interpreter(version), script)
    lines = {row["site"]: row["seconds"] for row in rows(profile, "lines", "--limit", "0")}
    assert lines[f"generated.py:{line_of(script, '# compares')}"] >= 0.15
    frames = {frame[:2] for stack in stacks(profile) for frame in stack}
    assert "<string>" in {file for _, file in frames}
    assert {name for name, file in frames if "importlib._bootstrap" in (file or "")} == {"[import]"}
