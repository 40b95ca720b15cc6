"""The slowdown of Python programs, beside py-spy, memray and Scalene, and the example's gain.

$BENCHMARK_PYTHON is the interpreter of an environment with numpy, scipy, py-spy, memray and
scalene; without it, one is made. $BENCHMARK_WORKLOADS may name some of the workloads, and
$BENCHMARK_TOOLS some of the tools. The times are the program's own, so they leave out each
tool's start and its writing of a report. Those alone and under hpcprof-py are medians of five runs
in turn. The other tools run once, since py-spy can take ten times as long as the program.

Some memory is touched and freed before every run. A virtual machine may have handed its free pages
to its host. The few that it kept would go to a tool's start, and the slow ones to the program.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import HPCPROF, PROGRAMS, ROUNDS, SCRATCH, heading, medians, row, run
from tests.support import EXAMPLES

WORKLOADS = "large_arrays small_arrays sparse_solver pure_python example"
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
WARMED_MEBIBYTES = 400


def environment():
    if python := os.environ.get("BENCHMARK_PYTHON"):
        return Path(python)
    subprocess.run([sys.executable, "-m", "venv", SCRATCH / "env"], check=True)
    python = SCRATCH / "env/bin/python"
    run(python, "-m", "pip", "install", "numpy", "scipy", "py-spy", "memray", "scalene")
    return python


def tools(python):
    """Each takes the script and its arguments."""
    spy = python.with_name("py-spy"), "record", "--native", "-r", "1000", "-o", "spy.svg", "--"
    memray = python, "-m", "memray", "run", "--native", "-f", "-o", "memray.bin"
    return {
        "bare": lambda *script: (python, *script),
        "hpcprof-py": lambda *script: (HPCPROF, "record", "-o", "run.hpcprof", python, *script),
        "py-spy --native": lambda *script: (*spy, python, *script),
        "memray --native": lambda *script: (*memray, *script),
        "Scalene": lambda script, *rest: (python, "-m", "scalene", "run", script, "---", *rest),
    }


def own_seconds(command, workload):
    (result := SCRATCH / "seconds").unlink(missing_ok=True)
    harness.warm_memory(WARMED_MEBIBYTES)
    try:
        run(*command(PROGRAMS / "workloads.py", workload, result), environment=ONE_THREAD)
    except subprocess.CalledProcessError:
        if not result.exists():  # py-spy sometimes fails to reap a program that has finished
            raise
    return (float(result.read_text()),)


def main():
    python = environment()
    commands, chosen = tools(python), os.environ.get("BENCHMARK_WORKLOADS", WORKLOADS).split()
    if only := os.environ.get("BENCHMARK_TOOLS"):
        commands = {name: it for name, it in commands.items() if name in ("bare", *only.split(","))}
    heading("workload", "bare (s)", *list(commands)[1:])
    for workload in (each for each in chosen if each != "example"):
        runs = {name: partial(own_seconds, it, workload) for name, it in commands.items()}
        ours = {name: runs.pop(name) for name in ("bare", "hpcprof-py") if name in runs}
        found = medians(ROUNDS + 2, **ours) | medians(1, **runs)
        bare, *others = (seconds for (seconds,) in found.values())
        row(workload, f"{bare:.2f}", *(f"{seconds / bare:.2f}" for seconds in others))
    if "example" in chosen:
        example = partial(run, python, EXAMPLES / "relax.py", environment=ONE_THREAD)
        (before, _), (after, _) = medians(before=example, after=partial(example, "cured")).values()
        print(f"\nrelax.py: {before:.2f} s, and cured {after:.2f} s: {before / after:.1f} times")
