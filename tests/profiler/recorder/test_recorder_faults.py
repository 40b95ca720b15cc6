"""What is left when the recorder is killed or stopped, or its disk fills."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from hpcprof.formats.errors import InputError
from hpcprof.formats.profile.file import read_profile
from hpcprof.formats.profile.header import is_growing
from hpcprof.profiler.report.views.registry import build_view
from hpcprof.profiler.system.process_tree import children_of
from hpcprof.profiler.system.procfs import threads_of
from tests.support import hpcprof, line_of
from tests.support.live import recorded_until, start, wait_until
from tests.support.prerequisites import namespace_tool
from tests.support.recorded_stacks import RecordedStacks

SOURCE = "lifecycles.c"
ROUND_SECONDS, RATE = 1 / 8, 1000
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


class Run:
    """A recording of a program that works a round for each byte that it is sent."""

    def __init__(self, program, folder, through=()):
        self.path = self.seen_from_here = folder / "run"
        command = "-F", RATE, program, "rounds"
        self.process = start(self.path, *command, through=through, stdin=subprocess.PIPE)
        self.work(".")
        self.front = children_of(self.process.pid)[0] if through else self.process.pid
        self.analysis, self.program, *_ = children_of(self.front)
        if through:
            self.seen_from_here = Path(f"/proc/{self.front}/root{self.path}")
        wait_until(self._has_names)

    def _has_names(self):
        self.work(".")
        with contextlib.suppress(InputError):
            return "ring" in read_profile(self.seen_from_here).objects.name

    def work(self, rounds):
        for each in rounds:
            print(each, end="", file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "worked\n"

    def mark_and_work_two_seconds(self):
        """Of CPU time, which on a loaded machine is as scarce for it as for the recorder."""
        self.work("m" + "." * int(2 / ROUND_SECONDS))

    def send(self, number, victims):
        for victim in victims.split():
            os.kill(getattr(self, victim), number)

    def end(self):
        """The program runs on to its end. Returns what the recorder said."""
        self.work(".")
        output, errors = self.process.communicate()
        assert output == "ended\n" and "Traceback" not in errors
        return errors


@pytest.fixture(scope="module")
def program(build):
    return build(SOURCE, "-D_GNU_SOURCE")


def assert_holds_the_mark(path, is_cut_short=True):
    stacks = RecordedStacks(path)
    assert stacks.whole >= 0.95
    assert stacks.through("marked_work", "chase") * stacks.total > 0.6 * ROUND_SECONDS * RATE
    site = f"{SOURCE}:{line_of(SOURCE, '// the mark')}"
    rows = build_view("objects", stacks.profile).rows
    assert [row["object"] for row in rows if row["object_site"] == site] == ["mark"]
    assert ("cut short" in " ".join(build_view("summary", stacks.profile).warnings)) == is_cut_short


def assert_shares_nothing_with_others(pid):
    """What has no name goes with its last user, and is reached only through /proc."""
    lines = [line.split(None, 5) for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    for name in (line[5] for line in lines if line[1] == "rw-s"):
        assert name.startswith(("anon_inode:", "/memfd:", "/dev/zero (deleted)")), name
    for file in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(file).startswith("/memfd:"):
                assert file.stat().st_mode & 0o077 == 0
                assert os.geteuid() or subprocess.call(
                    [*NOBODY, "test", "-r", file, "-o", "-w", file]
                )


@pytest.mark.parametrize("victims", ["front", "analysis", "front analysis"])
def test_a_killed_recorder(program, tmp_path, victims):
    run = Run(program, tmp_path)
    for pid in (run.front, run.analysis, run.program):
        assert_shares_nothing_with_others(pid)
    run.mark_and_work_two_seconds()
    run.send(signal.SIGKILL, victims)
    errors = run.end()
    assert run.process.returncode == (-signal.SIGKILL if "front" in victims else 0)
    if victims == "analysis":
        assert f"finish it with: hpcprof-py report {run.path}" in errors
        hpcprof("report", run.path)
    # Nobody waits for an orphaned analysis, and as it exits its pipes may close before its lock.
    wait_until(lambda: not is_growing(run.path))
    assert_holds_the_mark(run.path, is_cut_short="front" in victims)
    assert list(tmp_path.iterdir()) == [run.path] and run.path.stat().st_mode & 0o077 == 0


def test_a_stopped_recorder(program, tmp_path):
    run = Run(program, tmp_path)
    run.mark_and_work_two_seconds()
    run.send(signal.SIGSTOP, "front analysis")
    try:
        run.work("..")
        copy = shutil.copy(run.path, tmp_path / "copy")
    finally:
        run.send(signal.SIGCONT, "front analysis")
    run.end()
    assert run.process.returncode == 0
    assert_holds_the_mark(copy)
    assert_holds_the_mark(run.path, is_cut_short=False)


def test_a_disk_that_fills(program, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    small_disk = [
        namespace_tool("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--size",
        1 << 20,
        "--tmpfs",
        disk,
    ]
    run = Run(program, disk, small_disk)
    run.mark_and_work_two_seconds()
    with pytest.raises(OSError, match="No space left"):
        run.seen_from_here.with_name("filler").write_bytes(bytes(1 << 20))
    with run.seen_from_here.open("rb") as profile:  # the disk goes with the recorder
        run.work("." * 8)
        assert "No space left" in run.end() and run.process.returncode == 0
        (tmp_path / "copy").write_bytes(profile.read())
    assert_holds_the_mark(tmp_path / "copy")


def test_the_recorder_keeps_off_the_program_s_cpu_until_that_is_idle(program, tmp_path):
    if len(allowed := os.sched_getaffinity(0)) < 2:
        pytest.skip("there is only one CPU")
    run, own = Run(program, tmp_path), {min(allowed)}

    def cpus_of_helpers():
        return set().union(*map(os.sched_getaffinity, set(threads_of(run.front)) - {run.front}))

    os.sched_setaffinity(run.program, own)
    wait_until(lambda: run.work(".") or os.sched_getaffinity(run.analysis) == allowed - own)
    wait_until(lambda: run.work(".") or cpus_of_helpers() == allowed - own)
    assert os.sched_getaffinity(run.front) == allowed
    wait_until(lambda: os.sched_getaffinity(run.analysis) == allowed == cpus_of_helpers())
    assert os.sched_getaffinity(run.program) == own
    run.end()


def test_no_sample_is_lost_while_the_program_s_files_are_slow_to_open(program, tmp_path):
    """The first drain opens them, and here takes several times as long as a ring takes to fill."""
    recorder = (
        "import time; from hpcprof.profiler.system.mapped_files import MappedFiles as Files\n"
        "hold = Files._hold; Files._hold = lambda *given: time.sleep(0.2) or hold(*given)\n"
        "from hpcprof.profiler.commands.main import main; main()"
    )
    command = [sys.executable, "-c", recorder, "record", "-o", tmp_path / "run", program, "rounds"]
    subprocess.run(command, input=b"." * 6, stdout=subprocess.DEVNULL, check=True)
    profile = read_profile(tmp_path / "run")
    assert profile.runs.lost_samples[0] == 0
    assert profile.sums.samples.sum() > 6 * ROUND_SECONDS * RATE / 3


def test_samples_that_wait_in_the_rings_still_meet_their_process(program, tmp_path):
    """With the analysis stopped, the front's queue fills, and it leaves the rings alone."""
    # Small piles make sure that the late samples come in one of their own.
    recorder = (
        "from hpcprof.profiler.analysis.live import intake; intake._PENDING_BYTES = 1 << 16\n"
        "from hpcprof.profiler.recorder import drainer; drainer._BACKLOG_LIMIT = 1 << 16\n"
        "from hpcprof.profiler.commands.main import main; main()"
    )
    script = (
        'read _; for _ in 1 2 3 4; do "$0" work; done; sleep 1.1; sleep 0.2; echo slept; read _'
    )
    command = [sys.executable, "-c", recorder, "record", "-o", tmp_path / "run", "-F", "10000"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "sh", "-c", script, program], **pipes) as front:
        wait_until(lambda: recorded_until(tmp_path / "run"))
        os.kill(analysis := children_of(front.pid)[0], signal.SIGSTOP)
        print(file=front.stdin, flush=True)
        assert "slept\n" in iter(front.stdout.readline, "")
        os.kill(analysis, signal.SIGCONT)
        resumed = time.time_ns()
        wait_until(lambda: recorded_until(tmp_path / "run") > resumed)
        front.communicate("\n")
    stacks = RecordedStacks(tmp_path / "run")
    assert stacks.profile.runs.lost_samples[0] > 0
    assert stacks.share(lambda stack: "[unknown]" in stack) < 0.01
    assert "Heap blocks" not in "".join(stacks.profile.notes.text)
