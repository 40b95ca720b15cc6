"""Programs with a thread, rank or job on every CPU, beside perf.

Slowdown is the program's own wall time over its bare one. Beside is the CPU time that a
profiler's processes take while the program runs, as a share of one CPU; unlike wall time, it
hardly depends on the machine's other load. Wait is from the program's end to the recorder's; perf
ends only at a whole second of its run. To a report is from launch to the default report, less the
bare time; perf reports on one rank only. The spool is that of all ranks, at its largest.
Medians of runs that take turns; runs of about a minute, and `perf report`, are made once.
BENCHMARK_SECONDS sets the lengths of the runs, and BENCHMARK_ONLY picks programs by a word.
"""

import contextlib
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

from benchmarks.harness import HPCPROF, PROGRAMS, ROUNDS, SCRATCH, build, heading, medians, row, run
from benchmarks.heap import short_compiles
from benchmarks.recording import PERF_RECORD, PERF_REPORT
from hpcprof.profiler.loading.inputs import open_profile

CPUS = len(os.sched_getaffinity(0))
LENGTHS = [float(each) for each in os.environ.get("BENCHMARK_SECONDS", "2 55").split()]
LONG = 30  # seconds
PROFILE, TIMED = SCRATCH / "full.hpcprof", SCRATCH / "timed"
MPIRUN = ("mpirun", "--allow-run-as-root", "--use-hwthread-cpus", "-np", CPUS)
PATIENCE = 12  # seconds, after which `perf report` is stopped
_LAMMPS = ("lmp", "-in", PROGRAMS / "melt.lmp", "-log", "none", "-screen", "none")


class Workload(NamedTuple):
    command: object  # given an amount of work
    trial: int = 0  # an amount from which to scale to a length; 0 if its length is fixed
    launcher: tuple = ()
    is_real: bool = True  # only these get long runs


class Timing(NamedTuple):
    own: float
    beside: float
    wait: float
    whole: float


def workloads():
    barriers = build("barriers.c", "-fopenmp")
    steps = int(subprocess.check_output([barriers]))
    threads = ("env", f"OMP_NUM_THREADS={CPUS}")
    picture = ("-size", "1200x1200", "gradient:red-blue", "-blur", "0x6", "-rotate", "7", "null:")
    return {
        "LAMMPS, MPI": Workload(lambda n: [*_LAMMPS, "-var", "steps", n], 200, MPIRUN),
        "GraphicsMagick, OpenMP": Workload(
            lambda n: [*threads, "gm", "benchmark", "-iterations", n, "convert", *picture], 8
        ),
        "a barrier every 100 µs": Workload(lambda n: [barriers, n, steps], 10_000, is_real=False),
        "make, 100 short compiles": Workload(lambda _: short_compiles(100)),
        "make, 400 short compiles": Workload(lambda _: short_compiles(400)),
    }


def timed(launcher, profiler, command):
    TIMED.unlink(missing_ok=True)
    whole = run(*launcher, *profiler, PROGRAMS / "timed.sh", *command).seconds
    now = time.time()
    began, ended, taken = zip(*(map(float, it.split()) for it in TIMED.open()), strict=True)
    own = max(ended) - max(began)
    return Timing(own, max(taken) / 1e9 / own, now - max(ended), whole)


def ours(launcher, command):
    shutil.rmtree(PROFILE) if PROFILE.is_dir() else PROFILE.unlink(missing_ok=True)
    spool = 0
    with ThreadPoolExecutor(1) as pool:
        recording = pool.submit(timed, launcher, [HPCPROF, "record", "-o", PROFILE, "--"], command)
        while wait([recording], 0.25).not_done:
            with contextlib.suppress(FileNotFoundError):
                files = (*SCRATCH.glob("*.spool"), *PROFILE.glob("*.spool"))
                spool = max(spool, sum(each.stat().st_size for each in files))
    timing = recording.result()
    report, profile = run(HPCPROF, "report", PROFILE).seconds, open_profile(str(PROFILE))
    lost = profile.runs.lost_samples.sum() + profile.runs.heap_gaps.sum()
    rate = profile.rates.frequency.min()
    return *timing._replace(whole=timing.whole + report), rate, lost, spool / 2**20


def perf(launcher, command):
    # Each rank needs a file of its own. Rank 0's has the usual name.
    script = 'file=$1${OMPI_COMM_WORLD_RANK#0}; shift; exec $0 "$file" -- "$@"'
    *recorder, path = PERF_RECORD
    return timed(launcher, ["sh", "-c", script, " ".join(recorder), path], command)


def perf_report():
    began = time.monotonic()
    try:
        run("timeout", PATIENCE, *PERF_REPORT)
    except subprocess.CalledProcessError as failure:
        assert failure.returncode == 124, failure.stderr
    return time.monotonic() - began


def compare(name, launcher, command, rounds):
    found = medians(
        rounds,
        bare=partial(timed, launcher, [], command),
        ours=partial(ours, launcher, command),
        perf=partial(perf, launcher, command),
    )
    *figures, rate, lost, spool = found["ours"]
    bare, mine, theirs = Timing(*found["bare"]), Timing(*figures), Timing(*found["perf"])
    reported = perf_report()
    row(
        *(name, f"{bare.own:.1f}", f"{mine.own / bare.own:.2f}", f"{theirs.own / bare.own:.2f}"),
        *(f"{mine.beside:.1%}", f"{theirs.beside:.1%}", f"{rate:.0f}", f"{lost:.0f}"),
        *(f"{spool:.1f}", f"{mine.wait:.1f}", f"{theirs.wait:.1f}"),
        f"{mine.whole - bare.whole:.1f}",
        f"{'over ' * (reported >= PATIENCE)}{theirs.whole + reported - bare.whole:.1f}",
    )


def main():
    heading(
        *("program", "bare s", "slowdown", "perf's", "beside", "perf's", "lowest Hz", "lost"),
        *("spool MiB", "wait s", "perf's", "to a report s", "perf's"),
    )
    for name, (command, trial, launcher, is_real) in workloads().items():
        if os.environ.get("BENCHMARK_ONLY", "") not in name:
            continue
        if not trial:
            compare(name, launcher, command(0), ROUNDS)
            continue
        once, thrice = (timed(launcher, [], command(trial * n)).own for n in (1, 3))
        each = max((thrice - once) / 2, once / 4)  # seconds for a trial's work, without the start
        for seconds in LENGTHS:
            if seconds < LONG or is_real:
                work = max(1, round(trial * (1 + (seconds - once) / each)))
                compare(name, launcher, command(work), ROUNDS if seconds < LONG else 1)
