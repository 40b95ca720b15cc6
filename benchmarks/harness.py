"""Timing commands side by side, and printing the results as Markdown."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

PROGRAMS = Path(__file__).parent / "programs"
HPCPROF = str(Path(sys.executable).with_name("hpcprof-py"))
ROUNDS = int(os.environ.get("BENCHMARK_ROUNDS", "3"))
_COMPILERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}
_scratch = tempfile.TemporaryDirectory(prefix="hpcprof-benchmark-")
SCRATCH = Path(_scratch.name)
os.environ["XDG_CACHE_HOME"] = str(SCRATCH / "cache")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has its bytecode


class Cost(NamedTuple):
    seconds: float
    mebibytes: float  # the peak resident size of its largest process


def build(source, *flags):
    source = PROGRAMS / source
    output = SCRATCH / (source.stem + "".join(flags))
    command = [_COMPILERS[source.suffix], "-O2", "-g", source, *flags, "-o", output]
    subprocess.run(command, check=True, cwd=SCRATCH)
    return output


def run(*command, environment=None):
    """Run it quietly; it must succeed."""
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.DEVNULL,
            stderr=errors,
            cwd=SCRATCH,
            env={**os.environ, **(environment or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise subprocess.CalledProcessError(process.returncode, command, stderr=errors.read())
    return Cost(seconds, usage.ru_maxrss / 1024)


def warm_memory(mebibytes):
    """Touch and free so much, for the next program to take.

    A virtual machine may hand its free pages to its host, and their first touch is then many times
    slower. Which run gets such pages depends on what ran before it, and not on the program.
    """
    np.ones(mebibytes << 20, np.uint8)


def medians(rounds=ROUNDS, **contenders):
    """Each contender returns a tuple of figures. They take turns, so that drift hits all alike."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[name].append(contender())
    return {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in results.items()
    }


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
