"""Reading CPython: layouts against headers, line tables against the interpreter, and names."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.profiler.analysis.python.compiled import python_name
from hpcprof.profiler.analysis.python.history import History
from hpcprof.profiler.analysis.python.line_tables import Position, position_at
from hpcprof.profiler.analysis.python.prologues import rules_of
from hpcprof.profiler.analysis.python.records import Records
from hpcprof.profiler.analysis.python.sources import Script
from hpcprof.profiler.code.python import is_library_source
from hpcprof.profiler.sampling.python.interpreter import interpreter_in
from hpcprof.profiler.sampling.python.reader import Activation, CodeObject, Reader
from hpcprof.profiler.sampling.python.watcher import PythonWatcher, Sighting
from hpcprof.profiler.shim import python_layouts
from hpcprof.profiler.shim.python_layouts import ABSENT, LAYOUTS
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import function_at
from tests.support.python_programs import every_python, interpreter, output_of

LINE_TABLES = """
import json, sys, types
def codes(code):
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from codes(each)
def places(code):
    if sys.version_info < (3, 11):
        return [[line] for start, end, line in code.co_lines() for _ in range(start, end, 2)]
    return [[line, column, end, stop] for line, end, column, stop in code.co_positions()]
found = codes(compile(open(json.decoder.__file__).read(), "", "exec"))
tables = [(it.co_linetable.hex(), it.co_firstlineno, places(it)) for it in found]
print(json.dumps([sys.version_info[1], tables]))
"""


@every_python
def test_the_layout_is_that_of_the_versions_headers(build, version):
    query = "import sysconfig; print(sysconfig.get_path('include'))"
    program = build("python/layout.c", "-O0", f"-I{output_of(interpreter(version), query).strip()}")
    printed = map(str.split, subprocess.check_output([program], text=True).splitlines())
    headers = [(name, int(value)) for name, value in printed]
    layout = LAYOUTS[dict(headers)["minor"]]._asdict()
    assert [(name, (vars(python_layouts) | layout)[name]) for name, _ in headers] == headers
    assert {name for name, value in layout.items() if value != ABSENT} <= dict(headers).keys()


@every_python
def test_positions_are_those_that_the_interpreter_gives(version):
    minor, tables = json.loads(output_of(interpreter(version), LINE_TABLES))
    for table, first_line, places in tables:
        for index, (line, *rest) in enumerate(places):
            has_columns = line and rest and rest[0] is not None
            expected = Position(line, *rest) if has_columns else Position(line or 0)
            found = position_at(minor, bytes.fromhex(table), first_line, 2 * index)
            assert found == expected or found.line == expected.line == 0


@given(st.sampled_from(list(LAYOUTS)), st.binary(max_size=60), st.integers(0, 500))
def test_a_damaged_line_table_gives_some_line(minor, table, offset):
    assert position_at(minor, table, 1, offset).line >= 0


@given(st.sampled_from(list(LAYOUTS)), st.lists(st.integers(0, 127), min_size=128, max_size=128))
def test_memory_that_points_anywhere_gives_no_frames(minor, words):
    memory = b"".join((8 * each).to_bytes(8, "little") for each in words)
    layout = LAYOUTS[minor]._replace(
        runtime_interpreters=8, interpreter_next=0, interpreter_threads=8
    )
    reader = Reader(layout, 0, lambda at, size: memory[at : at + size], lambda code: 0)
    assert not any(frames for _, frames in reader.stacks())
    assert Records(memoryview(memory)).origin(words[0]).stack >= 0


def test_on_busy_cpus_the_watcher_rests_less_while_it_meets_new_functions(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: now)
    watcher, now = PythonWatcher(), 100.0
    watcher.follow([], [], is_paused=False, is_saturated=True)
    watcher._announce(1, CodeObject(12, "f", "a.py", 1, b"", 0, 0, flags=1))
    assert watcher._rest_ratio(1) == 20
    now += 1
    assert watcher._rest_ratio(1) == 100


def test_only_an_interpreter_is_taken_for_one():
    assert interpreter_in(Binary.open("/bin/sh")) is None
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    files = (Binary.open(path) for path in mapped if Path(path).is_file() and "python" in path)
    (found,) = filter(None, map(interpreter_in, files))
    assert found.layout.minor == sys.version_info.minor


def test_syntax_newer_than_ours_costs_only_its_own_line():
    script = Script(b"def f():\n    a = future $ syntax\n    b = g()\n")
    statement, function = script.statement_at(Position(3))
    assert (statement.targets[0].id, function.name) == ("b", "f")


@pytest.mark.parametrize(
    ("file", "is_library"),
    [
        ("/home/me/solve.py", False),
        ("/home/me/python3/lib/solve.py", False),
        ("<string>", True),
        ("<attrs generated init model.Grid>", True),
        ("<ipython-input-3-9f2c1a>", False),
        ("/env/lib/python3.12/site-packages/scipy/linalg/_basic.py", True),
        ("/usr/lib/python3/dist-packages/numpy/core/numeric.py", True),
        ("/usr/lib/python3.11/threading.py", True),
        ("<frozen importlib._bootstrap>", True),
        ("/env/bin/pytest", True),
    ],
)
def test_whose_python_code_it_is(file, is_library):
    assert is_library_source(file, main="/home/me/solve.py") == is_library


def test_the_text_after_dash_c_is_the_users():
    assert not is_library_source("<string>", main="<string>")


def history_of(*sightings):
    """Each is its frames, as (address, code, is_entry), and whether it is a glance."""
    history = History()
    for number in range(4):
        history.add_code(number, CodeObject(12, "f", "a.py", 1, b"", 4096 * number, 8, flags=1))
    for time, (frames, is_glance) in enumerate(sightings):
        seen = tuple(Activation(address, code, 0, entry, ()) for address, code, entry in frames)
        history.add(Sighting(time, 1, 1, seen, is_glance))
    return history


def test_callers_that_were_seen_at_one_depth_serve_at_another():
    history = history_of(([(1000, 0, True), (1100, 1, True), (1180, 2, False)], False))
    assert history.calls(2, 5180) is None
    (path,) = history.calls_below(2, 5180, outer=0, outer_frame=5000).paths
    assert [step.code for step in history.steps(path)] == [1]
    assert history.calls_below(2, 5188, outer=0, outer_frame=5000) is None


def test_a_glance_adds_places_but_does_not_sway_the_proportions_of_callers():
    history = history_of(
        ([(1000, 0, True), (1100, 1, False)], False),
        ([(1000, 3, True), (1100, 1, False), (1180, 2, False)], True),
    )
    assert len(history.calls(1, 1100).paths) == len(history.calls(2, 1180).paths) == 1
    assert len(history.around(1, 1)) == 1


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN8__main__4Grid5relaxB2v1B8c8tJTIeFE5ArrayIdLi2E1C7mutable7alignedE", "Grid.relax"),
        ("_ZN5model3run12_3clocals_3e4stepB2v3Ex", "model.run.<locals>.step"),
        ("_ZN7cpython8__main__5relaxB2v1Ex", "relax.<wrapper>"),
        ("NRT_decref", "NRT_decref"),
    ],
)
def test_numbas_symbols_read_as_python(symbol, name):
    assert python_name(symbol) == name


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
def test_rules_from_instructions_are_those_of_llvms_own_tables(build, flag):
    binary = Binary.open(str(build("kernels.c", flag, "-lm", compiler="clang")))
    if binary.architecture != "x86_64":
        pytest.skip("the rules are for x86-64")
    agree = []
    for start in binary.function_symbols.starts.tolist():
        if not (function := function_at(binary, start)) or not binary.frame_rule(start):
            continue
        for index, rule in enumerate(rules_of(function)):
            if function.instruction(index).effect.is_call and start != binary.entry:
                agree.append(rule[:3] == binary.frame_rule(function.address(index))[:3])
    assert len(agree) > 20 and all(agree)
