"""`record` in and around real namespaces, cgroups and seccomp filters."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.system.process_tree import children_of
from tests.support import hpcprof, rows
from tests.support.live import (
    has_samples,
    limited_cgroup,
    seconds_by_function,
    serving,
    start,
    summary,
    text_of,
    wait_until,
)
from tests.support.prerequisites import namespace_tool
from tests.support.recorded_stacks import RecordedStacks


@pytest.fixture(scope="module")
def program(build):
    return build("behaviour.c", "-pthread")


@pytest.fixture(scope="module")
def service(build):
    return build("service.c", "-pthread")


def new_pids(*more):
    return [namespace_tool("unshare"), "--map-root-user", "--pid", "--fork", "--kill-child", *more]


def as_pid_1():
    return new_pids("--mount-proc")


def sandbox(*mounts):
    return [
        namespace_tool("bwrap"),
        "--die-with-parent",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        *mounts,
    ]


def record_through(through, profile, *command, status=0, **options):
    with start(profile, *command, through=through, **options) as recorder:
        output, complaints = recorder.communicate()
    assert recorder.returncode == status, complaints
    assert "Traceback" not in complaints
    return output, complaints


def record_service(through, profile, service, **options):
    with start(
        profile, service, "w", through=through, stdin=subprocess.PIPE, **options
    ) as recorder:
        wait_until(lambda: recorder.poll() is not None or has_samples(profile, 300))
        output, complaints = recorder.communicate()
    assert output.endswith("0 faults\n"), complaints
    assert len(complaints.splitlines()) == 1
    assert RecordedStacks(profile).whole > 0.95
    return rows(profile, "objects")[0]


def test_pid_1_names_objects(service, tmp_path):
    assert record_service(as_pid_1(), tmp_path / "p", service)["object"] == "table"


def test_pid_1_reaps_orphans_and_counts_their_time(program, tmp_path):
    script = f"""orphan=$({program} work 0.3 > /dev/null & echo $!)
        for attempt in $(seq 600); do [ -e /proc/$orphan ] || exit 7; sleep 0.1; done"""
    record_through(as_pid_1(), tmp_path / "p", "sh", "-c", script, status=7)
    assert seconds_by_function(tmp_path / "p")["in_main"] == pytest.approx(0.3, rel=0.25)
    assert summary(tmp_path / "p")["user_seconds"] > 0.25


def test_pid_1_passes_a_signal_on_and_gives_the_status_of_a_shell(program, tmp_path):
    with start(tmp_path / "p", program, "work", "100", through=as_pid_1()) as unshare:
        wait_until(lambda: has_samples(tmp_path / "p", 10))
        os.kill(*children_of(unshare.pid), signal.SIGTERM)  # as `docker stop` does
        unshare.communicate()
    assert unshare.returncode == 128 + signal.SIGTERM
    assert read_profile(tmp_path / "p").runs.complete[0]


def test_pid_1_with_the_proc_of_its_host_says_what_it_lacks(program, tmp_path):
    record_through(new_pids(), tmp_path / "p", program, "work", "0.2")
    assert seconds_by_function(tmp_path / "p")["in_main"] == pytest.approx(0.2, rel=0.25)
    assert "another PID namespace" in text_of(tmp_path / "p")


@pytest.mark.parametrize("shm", ["missing", "full"])
def test_neither_shared_memory_nor_a_writable_home_is_needed(service, tmp_path, shm):
    (home := tmp_path / "home").mkdir()
    devices = ["--tmpfs", "/dev", "--dev-bind", "/dev/null", "/dev/null"]
    mounts = [*devices, "--bind", tmp_path, tmp_path, "--ro-bind", home, home]
    if shm == "full":
        fill = f'head -c 4096 {service} > /dev/shm/all; exec "$@"'
        mounts += ["--size", "4096", "--tmpfs", "/dev/shm", "sh", "-c", fill, "sh"]
    environment = {"PATH": os.environ["PATH"], "HOME": home}
    top = record_service(sandbox(*mounts), tmp_path / "p", service, env=environment)
    assert top["object"] == "table"


def played_sysfs(folder, files):
    """This machine's, but for these files."""
    for real in ("bus", "devices/system/cpu"):
        (link := folder / "sys" / real).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path("/sys", real))
    (folder / "proc").symlink_to("/proc")
    for name, content in files.items():
        (file := folder / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)
    return {**os.environ, "HPCPROF_SYSFS": str(folder / "sys")}


def test_move_pages_and_process_vm_readv_may_be_refused(build, service, tmp_path):
    nodes = "devices/system/node/node{}/cpulist"
    two_nodes = played_sysfs(tmp_path, {nodes.format(0): "0", nodes.format(1): "1-4095"})
    through = [build("refusing.c"), "move_pages,process_vm_readv"]
    assert record_service(through, tmp_path / "p", service, env=two_nodes)["object"] == "table"
    assert (read_profile(tmp_path / "p").sums.page_node == NONE).all()


def test_a_process_in_other_namespaces_has_its_own_binaries_and_ids(program, service, tmp_path):
    # Outside, the same path holds another program.
    container = sandbox("--unshare-pid", "--ro-bind", service, program)
    with serving(*container, program, "w", privileged=True) as inside:
        (pid,) = children_of(*children_of(inside.pid))
        with start(tmp_path / "p", "-p", pid, privileged=True) as recorder:
            wait_until(lambda: has_samples(tmp_path / "p"))
            recorder.terminate()
            recorder.communicate()
    assert RecordedStacks(tmp_path / "p").through("descend", "gather") > 0.9
    (worker,) = rows(tmp_path / "p", "threads", "--thread", inside.tids["w-0"])
    assert (worker["thread"], worker["pid"], worker["inner_pid"]) == ("w-0", pid, 2)
    assert worker["inner_tid"] == inside.tids["w-0"] != worker["tid"]


@pytest.mark.parametrize("mounts_proc", [False, True])
def test_a_command_may_enter_new_namespaces(service, tmp_path, mounts_proc):
    entering = as_pid_1() if mounts_proc else new_pids()
    options = {"stdin": subprocess.PIPE, "privileged": True}  # root needs it to map itself
    with start(tmp_path / "p", *entering, service, "w", **options) as recorder:
        wait_until(lambda: has_samples(tmp_path / "p", 300))
        output, complaints = recorder.communicate()
    assert output == "w-0 2\nready\n0 faults\n"
    assert len(complaints.splitlines()) == 1
    worker = next(row for row in rows(tmp_path / "p", "threads") if row["thread"] == "w-0")
    assert (worker["inner_pid"], worker["inner_tid"], worker["function"]) == (1, 2, "gather")
    assert worker["object"] == "[anonymous]"  # the heap log is out of its reach


def test_throttled_time_is_shown(service, tmp_path):
    fiftieth_of_a_cpu = limited_cgroup("cpu", "cpu.cfs_quota_us", 2000)
    with fiftieth_of_a_cpu as limited_group, serving(service, "w") as limited:
        (limited_group / "cgroup.procs").write_text(str(limited.pid))
        hpcprof("record", "-o", tmp_path / "p", "-p", limited.pid, "--duration", 1.5)
        (limited_group / "cpu.cfs_quota_us").write_text("-1")
    assert summary(tmp_path / "p")["throttled_seconds"] > 0.1
    assert "CPU limit of 0.02 throttled" in text_of(tmp_path / "p")


def test_throttling_under_version_2_counts_from_the_start(tmp_path):
    files = {"fs/cgroup/cpu.max": "150000 100000", "fs/cgroup/cpu.stat": "throttled_usec 4000000"}
    script = f"echo throttled_usec 6500000 > {tmp_path}/sys/fs/cgroup/cpu.stat"
    hpcprof("record", "-o", tmp_path / "p", "sh", "-c", script, env=played_sysfs(tmp_path, files))
    assert summary(tmp_path / "p")["throttled_seconds"] == 2.5
    assert "CPU limit of 1.5 throttled" in text_of(tmp_path / "p")


def test_at_a_memory_limit_the_analysis_goes_first(service, tmp_path):
    limited = played_sysfs(tmp_path, {"fs/cgroup/memory.max": str(128 << 20)})
    with start(tmp_path / "p", service, "w", env=limited, stdin=subprocess.PIPE) as recorder:
        wait_until(lambda: has_samples(tmp_path / "p"))
        scores = {
            int(Path(f"/proc/{pid}/oom_score").read_text()): pid
            for pid in (recorder.pid, *children_of(recorder.pid))
        }
        os.kill(scores[max(scores)], signal.SIGKILL)  # the kernel's choice
        output, complaints = recorder.communicate()
    assert (recorder.returncode, output[-9:]) == (0, "0 faults\n")
    assert "memory limit of 128 MiB" in complaints
    assert seconds_by_function(tmp_path / "p")["gather"] > 0
