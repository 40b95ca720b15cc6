"""Programs and recorders that a test keeps running while it looks at them."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from hpcprof.formats.errors import InputError
from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.loading.unfinished import finished
from hpcprof.profiler.system import cgroups
from tests.support import HPCPROF, PRIVILEGED_HPCPROF, UNPRIVILEGED, hpcprof, rows


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def read_so_far(profile):
    """As `report` reads a recording in progress: on saturated CPUs, its samples are in a spool."""
    return read_profile(*finished([str(profile)]))


def has_samples(profile, count=100):
    try:
        sums, events = (read := read_so_far(profile)).sums, read.events
        return sums.samples[~events.automatic[sums.event]].sum() > count
    except (InputError, OSError):
        return False


def recorded_until(profile):
    """The time of its last checkpoint, in nanoseconds since 1970."""
    with contextlib.suppress(InputError, OSError):
        runs = read_so_far(profile).runs
        return int(runs.started[0]) + int(runs.wall_seconds[0] * 1e9)
    return 0


def start(profile, *arguments, through=(), privileged=False, **options):
    """`record` in the background; `through` is a command that runs it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    recorder = PRIVILEGED_HPCPROF if privileged else HPCPROF
    command = [*through, *recorder, "record", "-o", profile, *arguments]
    return subprocess.Popen(list(map(str, command)), **pipes, **options)


@contextlib.contextmanager
def limited_cgroup(controller, setting, value):
    """A real cgroup inside ours."""
    for folder in cgroups._folders("self", controller):
        if os.access(f"/sys/{folder}/{setting}", os.W_OK):
            (group := Path("/sys", folder, f"hpcprof-test-{os.getpid()}")).mkdir()
            try:
                (group / setting).write_text(str(value))
                yield group
            finally:
                wait_until(lambda: not (group / "cgroup.procs").read_text())
                group.rmdir()
            return
    pytest.skip(f"no version 1 {controller} cgroup can be made here")


def seconds_by_function(profile):
    return {row["function"]: row["inclusive_seconds"] for row in rows(profile, "functions")}


def summary(profile):
    return json.loads(hpcprof("report", profile, "--format", "json").stdout)


def text_of(profile, *options):
    return " ".join(hpcprof("report", profile, *options).stdout.split())


@contextlib.contextmanager
def serving(*command, privileged=False):
    """service.c, once it is ready, with `.tids` by name. Nothing may have disturbed it."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [*(() if privileged else UNPRIVILEGED), *command]
    with subprocess.Popen(list(map(str, command)), **pipes) as service:
        lines = iter(service.stdout.readline, "ready\n")
        service.tids = {name: int(tid) for name, tid in map(str.split, lines)}
        yield service
        service.stdin.close()
        assert service.stdout.read() == "0 faults\n"
    assert service.returncode == 0
