"""Sleep, preemption, crowds of threads and their binding."""

import os
import statistics
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.formats.perf.records import Switches
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.analysis.offcpu.switches import ThreadTimes
from hpcprof.profiler.analysis.process.threads import Threads
from hpcprof.profiler.analysis.process.timeline import Timeline
from hpcprof.profiler.query.activity import Kind
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.views.registry import build_view
from tests.support import HPCPROF, hpcprof, line_of, rows, tool
from tests.support.constructed import Sketch, prose

CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="there is one CPU")


@pytest.fixture(scope="module")
def waiters(build):
    return build("waiters.c", "-pthread")


def record_within_usual_limits(path, *command):
    limits = [tool("prlimit"), "--nofile=1024:1024", "--memlock=8388608:8388608"]
    recorder = *limits, *HPCPROF, "record", "-o", path
    # In a session of its own, the scheduler may keep its threads from starving other tests.
    subprocess.run([*recorder, *command], check=True, start_new_session=True)
    return read_profile(path)


def test_a_contended_mutex_is_told_from_other_sleep(waiters, tmp_path):
    profile = record_within_usual_limits(tmp_path / "p", waiters, "mutex")
    waits = {row["site"]: row for row in build_view("waits", profile).rows if row["asleep_seconds"]}
    lock, nap = (waits[f"waiters.c:{line_of('waiters.c', at)}"] for at in ("CONTENDED", "NAP"))
    assert (lock["kind"], lock["call"]) == ("lock", "pthread_mutex_lock")
    assert (nap["kind"], nap["call"]) == ("sleep", "usleep")
    assert lock["asleep_seconds"] > 0.5
    assert nap["asleep_seconds"] > 0.2
    holder, contender = build_view("threads", profile).rows
    assert holder["running_seconds"] == pytest.approx(0.3, rel=0.25)
    assert contender["lock_asleep_seconds"] == pytest.approx(lock["asleep_seconds"])
    assert (contender["start_function"], contender["seconds"] < 0.02) == ("contend", True)
    assert "asleep for locks" in prose(build_view("summary", profile))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Each CPU is a core and a node of its own, and the program has the first two."""
    root = tmp_path_factory.mktemp("sys")
    files = {"cpu/online": ",".join(map(str, CPUS))}
    files |= {f"node/node{node}/cpulist": str(cpu) for node, cpu in enumerate(CPUS)}
    for name, text in files.items():
        (root / "devices/system" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "devices/system" / name).write_text(text)

    def record(name, *command):
        environment = {**os.environ, "HPCPROF_SYSFS": str(root)}
        hpcprof("record", "-o", root / name, "-F", 1000, *command, env=environment)
        return read_profile(root / name)

    return record


def bindings(profile):
    return [row for row in build_view("findings", profile).rows if row["kind"] == "bad-binding"]


@needs_two_cpus
def test_threads_bound_to_one_core_are_preempted_and_named(waiters, machine):
    profile = machine("shared", tool("taskset"), "-c", CPUS[0], waiters, "busy", 3)
    workers = [row for row in build_view("threads", profile).rows if row["start_function"]]
    for worker in workers:
        assert worker["running_seconds"] == pytest.approx(0.25, rel=0.25)
        assert worker["preempted_seconds"] > 0.3
        assert worker["asleep_seconds"] < 0.25 * worker["preempted_seconds"]
    (finding,) = bindings(profile)
    assert all(str(worker["tid"]) in finding["evidence"] for worker in workers)
    assert finding["share"] > 0.4


@needs_two_cpus
def test_too_few_cores_are_no_fault_of_binding(waiters, machine):
    profile = machine("unbound", waiters, "busy", 3)
    # As if others had taken nine tenths of the machine, whatever they really took.
    profile.threads.preempted[:] = 9 * profile.threads.running
    profile.runs.wall_seconds[:] = profile.threads.preempted.max() / 0.9e9
    assert not bindings(profile)


@needs_two_cpus
def test_a_wanderer_is_named_unless_load_drove_it(waiters, machine):
    profile = machine("wander", waiters, "wander", *CPUS[:2])
    profile.threads.preempted[:] = 0
    (finding,) = bindings(profile)
    assert "migrate" in finding["problem"]
    assert str(profile.threads.tid[0]) in finding["evidence"]
    profile.threads.preempted[:] = profile.threads.running
    assert not bindings(profile)


def test_a_flood_of_switches_still_leaves_the_totals(waiters, tmp_path):
    command = tool("taskset"), "-c", str(CPUS[0]), waiters, "rally", "100000"
    profile = record_within_usual_limits(tmp_path / "p", *command)
    threads = sorted(build_view("threads", profile).rows, key=lambda row: row["tid"])
    assert not profile.runs.lost_samples[0]
    assert threads[2]["asleep_seconds"] > 0.3
    assert threads[0]["asleep_seconds"] > 0.5 * threads[0]["lifetime"]


def test_brief_threads_are_one_row_and_their_time_is_missed_aloud(waiters, tmp_path):
    profile = record_within_usual_limits(tmp_path / "p", waiters, "brief")
    report = build_view("threads", profile)
    assert sorted((row["threads"], row["start_function"]) for row in report.rows) == [
        (1, None),
        (10000, "flicker"),
    ]
    assert "10,000 threads of flicker" in prose(report)
    summary = build_view("summary", profile)
    fields = summary.fields
    busy = fields["user_seconds"] + fields["kernel_seconds"]
    assert fields["unseen_seconds"] == pytest.approx(busy - fields["total_seconds"])
    lead = next(each for each in summary.lead if each.topic != "limits")  # that line comes first
    assert f"({fields['unseen_seconds'] / busy:.0%}) was not seen" in lead.text


def summary_of_512_threads(waiters, path):
    two_cpus = tool("taskset"), "-c", ",".join(map(str, CPUS[:2]))
    profile = record_within_usual_limits(path, *two_cpus, waiters, "crowd")
    return build_view("summary", profile).fields


@pytest.fixture(scope="module")
def crowds(waiters, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crowds")
    return [summary_of_512_threads(waiters, folder / str(run)) for run in range(3)]


def test_512_live_threads_keep_their_samples(crowds):
    fields = crowds[0]
    assert fields["threads"] == 513
    assert fields["lost_samples"] < 0.01 * fields["total_samples"]
    assert fields["total_seconds"] > 0.3 * fields["user_seconds"]


def test_512_live_threads_are_sampled_at_the_documented_rate(crowds):
    """Each thread works for 6 ms, and is sampled at 397 Hz by a timer on each of two CPUs.

    A timer ends with half a period unused on average, so at least 58% of the time has samples:
    more where a thread keeps to one CPU. Runs give 65-85%.
    """
    covered = [fields["total_seconds"] / fields["user_seconds"] for fields in crowds]
    assert statistics.median(covered) > 0.58


def test_fortran_waits_in_mpi_under_the_standards_name(build, tmp_path):
    program = build("late_rank.f90", compiler="mpifort")
    launcher = tool("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"
    command = *launcher, "--mca", "mpi_yield_when_idle", "0", "-n", "2", *HPCPROF, "record"
    subprocess.run([*command, "-o", tmp_path / "job", program], check=True, timeout=300)
    waits = {row["call"]: row for row in rows(tmp_path / "job", "waits")}
    barrier = waits["MPI_Barrier"]
    assert barrier["site"] == f"late_rank.f90:{line_of('late_rank.f90', 'WAITS')}"
    assert (barrier["kind"], barrier["seconds"] > 0.05) == ("MPI", True)
    assert "MPI_Finalize" in waits


@pytest.mark.parametrize(
    "path, kind, call",
    [
        (
            "libmpich.so.12:PMPI_Allreduce > libmpich.so.12:+0x1 > user_sum",
            Kind.MPI,
            "MPI_Allreduce",
        ),
        ("libmpichfort.so.12:pmpi_recv__ > libmpich.so.12:PMPI_Recv", Kind.MPI, "MPI_Recv"),
        ("libmpifort.so.12:mpi_wait_f08ts_ > libc.so.6:sched_yield", Kind.MPI, "MPI_Wait"),
        ("libmpi_mpifh.so.40:ompi_comm_dup_f", Kind.MPI, "MPI_Comm_dup"),
        ("PMPI_Bcast > MPIR_Bcast", Kind.MPI, "MPI_Bcast"),
        ("mpi_exchange_halo_ > libmpitools.so:pack", Kind.COMPUTE, None),
        ("libgomp.so.1:GOMP_parallel > body", Kind.COMPUTE, None),
        ("libgomp.so.1:GOMP_parallel > libc.so.6:+0x152a", Kind.COMPUTE, None),
        ("libgomp.so.1:GOMP_barrier > task > libc.so.6:memcpy", Kind.COMPUTE, None),
        ("GOMP_barrier > gomp_team_barrier_wait_end > ~do_spin", Kind.BARRIER, "GOMP_barrier"),
        (
            "libomp.so.5:__kmpc_barrier > libc.so.6:pthread_mutex_lock",
            Kind.BARRIER,
            "__kmpc_barrier",
        ),
        ("libgomp.so.1:omp_set_lock > [kernel]", Kind.LOCK, "omp_set_lock"),
        ("libgomp.so.1:GOMP_loop_dynamic_next", Kind.SCHEDULING, "GOMP_loop_dynamic_next"),
        ("libc.so.6:___pthread_mutex_lock > libc.so.6:+0x9", Kind.LOCK, "pthread_mutex_lock"),
    ],
)
def test_calls_are_known_in_every_binding(path, kind, call):
    sketch = Sketch()
    builder, frames = sketch.builder, sketch.frames("main:3")
    for step in path.split(" > "):
        library, _, name = step.rpartition(":")
        module = builder.intern("modules", path=f"/lib/{library}") if library else sketch.module
        function = builder.intern("functions", module=module, name=name.lstrip("~"))
        frames.append(builder.intern("frames", function=function, inlined=name[0] == "~"))
    context = builder.descend(frames)
    activity = Query(builder.profile()).activity
    assert (activity.kind[context], activity.call_name(activity.call[context])) == (kind, call)
    assert kind == Kind.COMPUTE or activity.site[context] == frames[0]


TURNS = st.lists(st.tuples(st.integers(1, 99), st.booleans(), st.integers(1, 99)), max_size=8)


@given(st.lists(TURNS, min_size=1, max_size=4), st.integers(0, 60))
def test_switches_account_for_each_threads_life(lives, split):
    builder = ProfileBuilder()
    threads, events, expected = Threads(builder, Timeline(0)), [], []
    for tid, turns in enumerate(lives, 1):
        threads.start(now := tid, 1, tid, 1, "app")
        spent = [5, 0, 0]
        for running, is_preempted, off in turns:
            events.append((now + running, 1, tid, 0, True, is_preempted))
            events.append((now := now + running + off, 1, tid, 0, False, False))
            spent[0] += running
            spent[2 - is_preempted] += off
        threads.end(now + 5, tid)
        expected.append(spent)
    times = ThreadTimes(builder, threads)
    for part in (sorted(events)[:split], sorted(events)[split:]):
        columns = np.array(part, np.int64).reshape(-1, 6).T
        times.add_switches(Switches(*columns[:4], *columns[4:].astype(bool)), 10**6)
    times.update(10**6)
    table = builder.profile().threads
    assert np.stack((table.running, table.preempted, table.asleep), 1).tolist() == expected
