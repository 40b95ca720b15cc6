"""Recording on saturated CPUs: the analysis waits, and the profile is none the worse."""

import contextlib
import os
import pickle
import signal
import stat
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.analysis.process.saved_states import SavedStates
from hpcprof.profiler.sampling.deferral import saved_state
from hpcprof.profiler.sampling.deferral.heap_copy import HeapCopier
from hpcprof.profiler.sampling.deferral.spool import Spool
from hpcprof.profiler.shim import abi
from hpcprof.profiler.shim.launch import ShimLog
from hpcprof.profiler.system.process_tree import children_of
from hpcprof.profiler.system.procfs import cpu_seconds
from tests.support import EXAMPLES, HPCPROF, PROJECT, UNPRIVILEGED, hpcprof, line_of, rows
from tests.support.live import has_samples, seconds_by_function, wait_until
from tests.support.python_programs import SCRIPTS, own_calls, stacks
from tests.support.recorded_stacks import RecordedStacks


@contextlib.contextmanager
def recording(profile, *command, largest_spool=(), **options):
    recorder = [*UNPRIVILEGED, sys.executable, "-m", "tests.support.full_node", *largest_spool]
    words = list(map(str, [*recorder, "record", "-o", profile, *command]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, cwd=PROJECT, process_group=0, **pipes, **options) as front:
        try:
            yield front
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(front.pid, signal.SIGKILL)


def record(profile, *command, **options):
    with recording(profile, *command, **options) as front:
        _, errors = front.communicate()
    assert (front.returncode, "Traceback" in errors) == (0, False), errors
    assert not spool(profile).exists()
    return profile


def spool(profile):
    return Path(f"{profile}.spool")


def spooled(profile, size):
    return lambda: spool(profile).exists() and spool(profile).stat().st_size > size


def named_share(profile, source, marker):
    site = f"{source}:{line_of(source, marker)}"
    return sum(row["share"] for row in rows(profile, "objects") if row["object_site"] == site)


@pytest.fixture(scope="module")
def program(build):
    return build("behaviour.c", "-pthread")


def test_the_analysis_loads_nothing_until_the_program_ends(program, tmp_path):
    with recording(profile := tmp_path / "p", "--every-block", program, "gated") as front:
        pid = int(front.stdout.readline())
        wait_until(spooled(profile, 30_000))
        analysis = Path(f"/proc/{front.pid}/task/{front.pid}/children").read_text().split()[0]
        assert "numpy" not in Path(f"/proc/{analysis}/maps").read_text()
        assert stat.S_IMODE(spool(profile).stat().st_mode) == 0o600
        assert seconds_by_function(profile)["in_main"] > 0.1  # read while it is recorded
        assert spool(profile).exists() and not profile.stat().st_size
        os.kill(pid, signal.SIGUSR1)  # it now allocates more than the heap log holds
        assert front.wait() == 0
    read = read_profile(profile)
    assert (read.runs.complete[0], read.runs.heap_gaps[0]) == (True, 0)
    assert read.allocations.blocks.max() == pytest.approx(5_000_000, rel=0.05)
    assert read.rates.frequency.min() == 499
    assert os.listdir(tmp_path) == ["p"]


def test_it_still_waits_after_a_busy_script_has_executed_the_program(program, tmp_path):
    # A shell's loop allocates enough to fill the heap log, which rightly ends the wait.
    script = "import os, sys; sum(range(15_000_000)); os.execv(sys.argv[1], sys.argv[1:])"
    wrappers = (sys.executable, "-S", "-c", script) * 3
    with recording(profile := tmp_path / "p", *wrappers, program, "gated") as front:
        front.stdout.readline()
        wait_until(lambda: spool(profile).exists() or profile.stat().st_size)
        grown = spooled(profile, spool(profile).stat().st_size + 10_000)
        wait_until(lambda: grown() or profile.stat().st_size)
        assert spool(profile).exists() and not profile.stat().st_size


def test_report_finishes_a_killed_recording_with_its_blocks_named(build, tmp_path):
    with recording(profile := tmp_path / "p", build("remapped.c")):
        wait_until(spooled(profile, 60_000))
    hpcprof("record", "-o", profile, "true")  # the spool moves aside with its profile
    profile = tmp_path / "p.old"
    with spool(profile).open("ab") as cut:
        cut.write(b"\xff\x00\x00\x00 half a frame")
    assert "put off" in hpcprof("report", profile).stderr
    assert sorted(os.listdir(tmp_path)) == ["p", "p.old"]
    assert not read_profile(profile).runs.complete[0]
    assert RecordedStacks(profile).through("main", "walk") > 0.6
    for name in ("kept", "brief"):
        assert named_share(profile, "remapped.c", f"long *{name} =") > 0.1


@pytest.mark.parametrize("calms_down", [False, True])
def test_a_kill_while_the_heap_s_copy_waits_leaves_a_counted_gap(build, tmp_path, calms_down):
    """From the third drain on, any heap counts as busy. The recorder is killed at the seventh."""
    recorder = f"""if True:
        import itertools, os, signal
        from hpcprof.profiler.commands.main import main
        from hpcprof.profiler.recorder import drainer
        drains, copy = itertools.count(), drainer.Drainer._copy_heap
        def copy_heap(self, last):
            drain = next(drains) if self._decision.is_saturated else 0
            if drain == 6:
                os.killpg(0, signal.SIGKILL)
            drainer._COPIED_HEAP = -1 if 2 <= drain < {4 if calms_down else 6} else 1e9
            return copy(self, last)
        drainer.Drainer._copy_heap, drainer.own_cpus = copy_heap, lambda: 0.01
        drainer.memory_limit = lambda: None
        main()
    """
    command = "record", "-o", (profile := tmp_path / "p"), build("remapped.c")
    subprocess.run([sys.executable, "-c", recorder, *command], process_group=0)
    named = sum(named_share(profile, "remapped.c", f"long *{it} =") for it in ("kept", "brief"))
    assert read_profile(profile).runs.heap_gaps[0] == (not calms_down)
    assert named > 0.7 if calms_down else 0.05 < named < 0.7


@pytest.fixture(scope="module")
def native(build):
    return build("python/native.c", "-shared", "-fPIC", "-fopenmp")


def test_python_frames_are_saved_for_it(native, tmp_path):
    cases = "lines", "methods"
    profile = record(tmp_path / "p", sys.executable, SCRIPTS / "turns.py", native, 0.8, *cases)
    found = own_calls(profile)
    assert all(found[case][0] >= 0.95 and found[case][1] >= 50 for case in cases), found


def test_a_killed_python_program_keeps_its_frames_and_buffers(native, tmp_path):
    script = SCRIPTS / "lingering.py"
    with recording(profile := tmp_path / "p", sys.executable, script, native) as front:
        assert front.stdout.readline() == "done\n"
        size = spool(profile).stat().st_size
        wait_until(spooled(profile, size + 50_000))
    found = {
        (row["object"].partition(" (")[0], row["object_site"], row["type"])
        for row in rows(profile, "objects", "--limit", "0")
    }
    assert ("grid", f"lingering.py:{line_of(script, '# grid')}", "float64[2048, 1024]") in found
    assert any(name == "wait_on" for stack in stacks(profile) for name, _, _ in stack)


def test_too_many_readings_start_the_analysis():
    log = ShimLog()
    copier = HeapCopier(log.descriptor)
    assert copier.has_room()
    count = struct.pack("=q", abi.READINGS * 7 // 8)  # from here on the analysis skips the oldest
    os.pwrite(log.descriptor, count, abi.Header.reading_count.offset)
    assert not copier.has_room()
    os.close(log.descriptor)


def test_a_node_is_copied_however_late_its_thread_fills_it_in():
    log = ShimLog()
    copier, node = HeapCopier(log.descriptor), abi.NODE_CUT + 1
    os.pwrite(log.descriptor, struct.pack("=q", node), abi.Header.node_count.offset)
    for _ in range(3):
        copier.changes(last=False)
    filled = abi.NODES_OFFSET + node * abi.NODE_BYTES, b"\1" * abi.NODE_BYTES
    os.pwrite(log.descriptor, filled[1], filled[0])
    assert filled in copier.changes(last=False)
    assert filled not in copier.changes(last=False)
    os.close(log.descriptor)


def test_an_old_python_record_that_changes_is_copied_again():
    log = ShimLog()
    copier, at = HeapCopier(log.descriptor), abi.PYTHON_OFFSET + abi.PYTHON_FIRST_RECORD
    os.pwrite(log.descriptor, struct.pack("=q", 100_000), abi.Header.python_used.offset)
    for _ in range(3):
        copier.changes(last=False)
    os.pwrite(log.descriptor, b"freed here", at)
    wait_until(lambda: any(b"freed here" in data for _, data in copier.changes(last=False)))
    os.close(log.descriptor)


def test_a_held_analysis_does_not_keep_other_recorders_from_the_cache(tmp_path):
    script = """if True:
        import os
        from hpcprof.profiler.sampling.deferral.gate import Gate
        from hpcprof.unwind.host.disk_cache import cached
        (gate := Gate()).open()
        gate.obey(0)
        cached("entry", lambda: print(flush=True) or gate.close(os.getpid()) or b"late")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as held:
        held.stdout.readline()
        (lock,) = tmp_path.rglob(".lock*")
        wait_until(lambda: not subprocess.run(["flock", "-n", lock, "true"]).returncode)
        assert held.poll() is None


def test_a_full_spool_starts_the_analysis_and_is_removed(program, tmp_path):
    with recording(profile := tmp_path / "p", program, "gated", largest_spool=[20_000]):
        wait_until(lambda: has_samples(profile) and not spool(profile).exists())


def test_global_pointers_are_saved_for_it(build, tmp_path):
    profile = record(tmp_path / "p", build("global_pointers.c", "-O0", compiler="gcc"), 1)
    (walk,) = [it for it in rows(profile, "functions") if it["function"] == "walk_in_main"]
    site = f"global_pointers.c:{line_of('global_pointers.c', 'in_main = cycle')}"
    named = sum(it["samples"] for it in rows(profile, "objects") if it["object_site"] == site)
    assert named > 0.5 * walk["samples"]


def test_stacks_beyond_any_copy_are_whole(build, tmp_path):
    assert RecordedStacks(record(tmp_path / "p", build("stacks/recursion.c"))).whole >= 0.95


def test_their_outer_frames_are_saved_so_that_even_a_killed_run_has_them(build, tmp_path):
    with recording(profile := tmp_path / "p", build("stacks/large_frame.c"), 60) as front:
        wait_until(spooled(profile, 0))
        program = children_of(front.pid)[1]
        wait_until(lambda: sum(cpu_seconds(program)) > 1.5)
    assert spool(profile).exists()
    hpcprof("report", profile)
    stacks = RecordedStacks(profile)
    assert stacks.total > 300
    assert stacks.through("main", "large") >= 0.95 * stacks.through("large") > 0.8


@pytest.fixture
def on_a_remote_node(tmp_path):
    for node, cpus in ((0, ""), (999, "0-4095")):
        (folder := tmp_path / f"sys/devices/system/node/node{node}").mkdir(parents=True)
        (folder / "cpulist").write_text(cpus)
    return os.environ | {"HPCPROF_SYSFS": str(tmp_path / "sys")}


def test_page_nodes_are_saved_for_an_analysis_that_falls_behind(build, tmp_path, on_a_remote_node):
    program, profile = build(EXAMPLES / "lookup.c", "-pthread"), tmp_path / "p"
    # The shell says when the analysis may be stopped, and when the program has gone.
    script = 'echo; read -r _; timeout 4 "$0" 9999 >/dev/null; echo'
    command = [*HPCPROF, "record", "-o", profile, "sh", "-c", script, program]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, env=on_a_remote_node, **pipes) as front:
        front.stdout.readline()
        os.kill(analysis := min(children_of(front.pid)), signal.SIGSTOP)
        front.stdin.write(b"\n")
        front.stdout.readline()
        os.kill(analysis, signal.SIGCONT)
    assert rows(profile, "numa")[0]["remote_share"] > 0.8


def test_page_nodes_are_saved_for_it(build, tmp_path, on_a_remote_node):
    profile = record(tmp_path / "p", build("remapped.c"), env=on_a_remote_node)
    site = f"remapped.c:{line_of('remapped.c', 'long *kept =')}"
    (kept,) = [row for row in rows(profile, "numa") if row["object_site"] == site]
    assert kept["remote_share"] > 0.8


@pytest.mark.parametrize(("pages_together", "least_known"), [(1 << 18, 0.9), (512, 0), (1, 0)])
def test_a_node_between_queried_pages_is_right_or_unknown(pages_together, least_known):
    def node_of(addresses):
        return (addresses // (4096 * pages_together) % 4).astype(np.int32)

    start, end = 1 << 40, (1 << 40) + (16 << 30)
    pages = saved_state._spread_pages([saved_state._Region(start, end, "rw-p", "")]).tobytes()
    nodes = node_of(np.frombuffer(pages, np.uint64)).tobytes()
    states = SavedStates()
    states.add([saved_state.SavedState(0, 1, [], pages, nodes)])
    addresses = np.random.default_rng(0).integers(start, end, 5000).astype(np.uint64)
    found, _ = states.page_nodes(1, np.zeros(len(addresses), np.int64), addresses)
    assert (found >= 0).mean() >= least_known
    assert ((found >= 0) & (found != node_of(addresses))).mean() < 0.005


def test_a_spool_can_build_only_plain_records(program, tmp_path):
    hpcprof("record", "-o", profile := tmp_path / "p", "true")
    foreign = Spool(1 << 20)
    foreign.path = str(spool(profile))
    foreign.save(lambda: pickle.dumps(Path("elsewhere")))
    assert "is left out, since it holds a" in hpcprof("report", profile).stderr


def test_stacks_that_continue_on_another_do_not_wait(build, tmp_path):
    profile = record(tmp_path / "p", build("stacks/signals.c"), "on a stack of its own")
    assert RecordedStacks(profile).whole >= 0.95
