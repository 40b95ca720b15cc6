"""`record` and `report` beside perf and heaptrack. Medians of runs that take turns.

heaptrack and the cold recording, which has no symbols cached, run once. So does perf, except on the
two programs that allocate most.
"""

import shutil
import subprocess

from benchmarks.harness import HPCPROF, PROGRAMS, ROUNDS, SCRATCH, build, heading, medians, row, run
from hpcprof.formats.profile.file import read_profile

PROFILE, PERF_DATA = SCRATCH / "run.hpcprof", SCRATCH / "perf.data"
PERF_RECORD = ("perf", "record", "-z", "-F", "999", "--call-graph", "dwarf", "-o", PERF_DATA)
PERF_REPORT = ("perf", "report", "--stdio", "--inline", "-i", PERF_DATA)
ALLOCATING = "C++ containers", "python3 on malloc"
PATIENCE = 10  # seconds, after which `perf report` is stopped


def workloads():
    python = ["env", "PYTHONMALLOC=malloc"]
    return {
        "stencil": [build("stencil.c"), 100],
        "C++ containers": [build("containers.cpp")],
        "python3": ["/usr/bin/python3", PROGRAMS / "records.py"],
        "python3 on malloc": [*python, "/usr/bin/python3", PROGRAMS / "records.py"],
        "python3-dbg": ["/usr/bin/python3-dbg", PROGRAMS / "records.py", 6],
        "g++": ["g++", "-O2", "-c", PROGRAMS / "templates.cpp", "-o", "templates.o"],
    }


def ours(command, cold):
    PROFILE.unlink(missing_ok=True)
    if cold:
        shutil.rmtree(SCRATCH / "cache", ignore_errors=True)
    recording = run(HPCPROF, "record", "-o", PROFILE, "--", *command)
    report = run(HPCPROF, "report", PROFILE)
    runs = read_profile(PROFILE).runs
    assert runs.heap_gaps[0] == runs.lost_samples[0] == 0, "the comparison would be unfair"
    return recording.seconds, report.seconds, PROFILE.stat().st_size, runs.wall_seconds[0]


def perf(command):
    recording = run(*PERF_RECORD, "--", *command)
    try:
        seconds = run("timeout", PATIENCE, *PERF_REPORT).seconds
    except subprocess.CalledProcessError as failure:
        assert failure.returncode == 124, failure.stderr
        seconds = PATIENCE
    return recording.seconds, seconds, PERF_DATA.stat().st_size


def heaptrack(command):
    # It follows no exec, so `env` goes outside it.
    prefix = command[:2] if command[0] == "env" else []
    return run(*prefix, "heaptrack", "-o", SCRATCH / "heaptrack", *command[len(prefix) :])


def compare(name, command):
    cold = ours(command, cold=True)
    found = medians(
        # The stencil's own time varies by more than the profilers add to it.
        rounds=3 * ROUNDS if name == "stencil" else ROUNDS,
        bare=lambda: run(*command),
        warm=lambda: ours(command, cold=False),
        **({"perf": lambda: perf(command)} if name in ALLOCATING else {}),
    )
    bare, warm, perfs = found["bare"][0], found["warm"], found.get("perf") or perf(command)
    traced = "follows no child" if name == "g++" else f"{heaptrack(command).seconds - bare:.2f}"
    waits = [f"{each[0] + each[1] - bare:.2f}" for each in (cold, warm, perfs)]
    if perfs[1] >= PATIENCE:
        waits[-1] = f"over {waits[-1]}"
    sizes = (f"{each[2] / 1024:,.0f}" for each in (warm, perfs))
    row(
        name,
        f"{bare:.2f}",
        f"{warm[3] / bare:.3f}",
        f"{warm[0] - bare:.2f}",
        traced,
        *waits,
        *sizes,
    )


def throughput():
    heading("at 20,000 Hz", "samples a second", "lost", "recorder's share of a core", "peak MiB")
    program = build("stencil.c")
    for steps in (100, 1000):
        PROFILE.unlink(missing_ok=True)
        command = [HPCPROF, "record", "-F", "20000", "-o", PROFILE, "--", program, str(steps)]
        peak = _recorder_peak(command)
        profile = read_profile(PROFILE)
        wall, runs = profile.runs.wall_seconds[0], profile.runs
        rate, share = len(profile.samples) / wall, runs.recorder_seconds[0] / wall
        row(f"{wall:.0f} s", f"{rate:,.0f}", runs.lost_samples[0], f"{share:.0%}", f"{peak:.0f}")


def _recorder_peak(command):
    """The sum of the peak resident sizes of the recorder's two processes."""
    peaks = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as front:
        while True:
            try:
                front.wait(0.1)
                return sum(peaks.values()) / 1024
            except subprocess.TimeoutExpired:
                peaks |= _peaks(front.pid)


def _peaks(front):
    try:
        with open(f"/proc/{front}/task/{front}/children") as children:
            pids = [front, *children.read().split()[:1]]
        peaks = {}
        for pid in pids:
            with open(f"/proc/{pid}/status") as status:
                peaks[pid] = int(status.read().split("VmHWM:")[1].split()[0])
        return peaks
    except (OSError, IndexError):  # it has ended
        return {}


def main():
    heading(
        *("program", "bare s", "slowdown", "record adds s", "heaptrack adds s"),
        *("to a report, cold s", "warm s", "perf s", "file KiB", "perf KiB"),
    )
    for name, command in workloads().items():
        compare(name, command)
    print()
    throughput()
