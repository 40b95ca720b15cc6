"""Names, files and lines, against llvm-symbolizer; and what keeps them between runs."""

import json
import os
import random
import subprocess
import threading
import time

import pytest

from hpcprof.unwind.binary import Binary
from hpcprof.unwind.host import disk_cache
from hpcprof.unwind.symbols import line_readers
from hpcprof.unwind.symbols.demangle import demangle, original
from hpcprof.unwind.symbols.perf_map import PerfMap
from hpcprof.unwind.symbols.symbolizer import SourceFrame, Symbolizer
from tests.support import PROGRAMS, line_of, missing, tool

CHASE = "stacks/chase.c"


def code_addresses(binary, count):
    table = binary.function_symbols
    spans = zip(table.starts.tolist(), table.sizes.tolist(), strict=True)
    every = [address for start, size in spans for address in range(start, start + size, 4)]
    return random.Random(1).sample(every, min(count, len(every)))


def assert_agrees_with_llvm(path, count=1500):
    binary = Binary.open(str(path))
    addresses = code_addresses(binary, count)
    command = [tool("llvm-symbolizer"), f"--obj={path}", "--output-style=JSON", "--no-demangle"]
    answers = json.loads(subprocess.check_output([*command, *map(hex, addresses)]))
    described = missed = 0
    for frames, answer in zip(Symbolizer().frames(binary, addresses), answers, strict=True):
        theirs = answer["Symbol"]
        if theirs[0]["Line"] and not frames[0].file:
            missed += 1  # symbolic drops a row of the line table that began in the function before
        elif theirs[0]["Line"]:
            described += 1
            lines = [(os.path.basename(it["FileName"]), it["Line"]) for it in theirs]
            assert [(os.path.basename(it.file), it.line) for it in frames] == lines, answer
            inlined = [original(it["FunctionName"]) for it in theirs[:-1]]
            assert [it.symbol for it in frames[:-1]] == inlined, answer
    assert described >= 20 * max(missed, 1)


@pytest.mark.parametrize(
    ("source", "flags", "compiler"),
    [
        ("stacks/exceptions.cpp", (), None),
        ("stacks/exceptions.cpp", ("-flto", "-no-pie", "-gdwarf-4", "-gz"), None),
        ("stacks/exceptions.cpp", ("-fuse-ld=lld",), "clang++"),
        ("stacks/large_frames.f90", ("-O3",), None),
        (CHASE, (), "aarch64-linux-gnu-gcc"),
        (CHASE, (), "powerpc64le-linux-gnu-gcc"),
    ],
)
def test_frames_agree_with_llvm(build, source, flags, compiler):
    assert_agrees_with_llvm(build(source, *flags, compiler=compiler))


def test_frames_agree_with_llvm_in_the_c_library():
    path = subprocess.check_output([tool("gcc"), "-print-file-name=libc.so.6"], text=True)
    library = os.path.realpath(path.strip())
    if not Binary.open(library).debug:
        missing("the C library's debug information")
    assert_agrees_with_llvm(library)


@pytest.mark.parametrize(
    ("flags", "has_symbolic"),
    [
        ((), True),
        ((), False),
        (("-gsplit-dwarf", "-gdwarf-4"), True),
        (("-gsplit-dwarf",), True),
    ],
)
def test_an_inlined_call(build, monkeypatch, flags, has_symbolic):
    if not has_symbolic:
        monkeypatch.setattr(line_readers, "find_spec", lambda name: None)
    binary, source = Binary.open(str(build(CHASE, *flags))), str(PROGRAMS / CHASE)
    assert [
        SourceFrame("follow", "follow", source, line_of(CHASE, "the load")),
        SourceFrame("chase", "chase", source, line_of(CHASE, "the inlined call")),
    ] in Symbolizer().frames(binary, code_addresses(binary, 1000))


def test_symbol_tables_serve_where_no_reader_of_lines_does(build, monkeypatch):
    binary = Binary.open(str(build(CHASE)))
    monkeypatch.setattr(line_readers, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "/nonexistent")
    found = Symbolizer().frames(binary, code_addresses(binary, 1000))
    assert [SourceFrame("chase", "chase", "", 0)] in found


def test_a_hidden_function_does_not_get_its_neighbours_name(build):
    full = Binary.open(str(build("stacks/two_callers.c", "-rdynamic")))
    stripped = Binary.open(str(build("stacks/two_callers.c", "-rdynamic", "-s")))
    addresses = code_addresses(full, 1000)
    names = {
        (full.function_name(address), frame.function)
        for address, (frame,) in zip(
            addresses, Symbolizer().frames(stripped, addresses), strict=True
        )
    }
    assert {("main", "main"), ("large", "")} <= names
    assert all(given in (true, "") for true, given in names)


@pytest.mark.parametrize(
    ("flags", "compiler"),
    [
        ((), None),
        (("-fuse-ld=lld",), None),
        (("-Wl,-z,ibtplt",), None),
        ((), "aarch64-linux-gnu-gcc"),
    ],
)
def test_stubs_are_named_after_their_callees(build, flags, compiler):
    binary = Binary.open(str(build(CHASE, *flags, compiler=compiler)))
    table = binary.sections.get(".plt.sec") or binary.sections[".plt"]
    found = Symbolizer().frames(binary, range(table.address, table.address + table.size, 4))
    names = [frame.function for (frame,) in found]
    assert names.count("puts@plt") == names.count("clock@plt") == 4


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN4mesh4Grid4stepEi.constprop.0.cold", "mesh::Grid::step(int)"),
        ("_ZN4mesh5cellsE", "mesh::cells"),
        ("_Znonsense", "_Znonsense"),
        (
            "_ZN5chase4maze14Table$LT$T$GT$5chase17h0123456789abcdefE.llvm.12",
            "chase::maze::Table<T>::chase",
        ),
        ("_RNvNtCs1234_5chase4maze4walk", "chase::maze::walk"),
        ("__fields_MOD_relax", "fields::relax"),
        ("_QMfieldsPrelax", "fields::relax"),
        ("fields_mp_relax_", "fields::relax"),
        ("MAIN__", "MAIN__"),
        ("__pyx_pw_4heat_5_mesh_4Grid_19relax", "heat._mesh.Grid.relax"),
        ("__pyx_pf_4heat_5_mesh_4Grid___init__", "heat._mesh.Grid.__init__"),
        ("__pyx_pf_4heat_step.isra.0", "heat.step"),
        ("__pyx_pf_4heat_4Grid_4loss_gradient", "heat.Grid.loss_gradient"),
        ("__pyx_fuse_1_0__pyx_pw_4heat_3sum_rows", "heat.sum_rows"),
        ("__pyx_pw_4heat_1033__pyx_fuse_0flux", "heat.flux"),
        ("__pyx_fuse_0__pyx_f_4heat_4mesh__flux", "heat.mesh._flux"),
        ("_ZL24__pyx_f_4heat_4Grid_fluxP7_objectl", "heat.Grid.flux"),
        ("__pyx_tp_dealloc_4heat_Grid", "heat.Grid.tp_dealloc"),
        ("__pyx_f_40heat_flux", "__pyx_f_40heat_flux"),
        ("counter.3", "counter"),
        ("main._omp_fn.0", "main._omp_fn.0"),
        ("bytes.partition", "bytes.partition"),
        ("f", "f"),
    ],
)
def test_demangling(symbol, name):
    assert demangle(symbol) == name


def test_a_perf_map_is_followed_as_it_grows(tmp_path):
    path = tmp_path / "perf-1.map"
    names = PerfMap(str(path))
    assert names.name(0x1000) == ""
    path.write_bytes(b"1000 20 first one\r\nrubbish\n0x2000 0x10 second\n1010 8 thi")
    assert [*map(names.name, (0xFFF, 0x101F, 0x1020, 0x2000))] == ["", "first one", "", "second"]
    with path.open("ab") as file:
        file.write(b"rd\n")
    assert [*map(names.name, (0x1000, 0x1010))] == ["", "third"]
    assert PerfMap(str(path), not_before=time.time() + 60).name(0x2000) == ""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/hpcprof-py/symbols"


def test_recorders_share_the_work_of_filling_the_cache(cache):
    computed, results = [], []

    def compute():
        computed.append(time.sleep(0.1))
        return b"result"

    def ask():
        results.append(disk_cache.cached("name", compute))

    threads = [threading.Thread(target=ask) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (len(computed), results) == (1, [b"result"] * 4)
    assert cache.stat().st_mode & 0o077 == 0


def test_the_cache_is_bounded_and_survives_damage(cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "LARGEST", 250)
    for age, name in enumerate("abc"):
        disk_cache.cached(name, lambda: bytes(100))
        os.utime(cache / name, (age, age))
    assert sorted(it.name for it in cache.glob("[!.]*")) == ["b", "c"]
    (cache / "c").write_bytes(b"damaged")
    assert disk_cache.cached("c", lambda: b"again") == b"again"


def test_a_cache_that_cannot_be_written_does_no_harm(cache):
    cache.parent.parent.touch()
    assert disk_cache.cached("name", lambda: b"result") == b"result"
