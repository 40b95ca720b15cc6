"""What following the heap costs, beside heaptrack.

The program runs under the shim with no sampler. This process reads the log, and announces a sample
every millisecond so that as many blocks are kept as in a recording. Times are CPU times, and
heaptrack's includes its helper processes. Medians of runs that take turns; heaptrack runs once.
Nanoseconds and bytes are averages over all blocks, the skipped ones too.
"""

import os
import re
import resource
import subprocess
import time

import numpy as np

from benchmarks.harness import PROGRAMS, SCRATCH, build, heading, medians, row, run
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.sampling.deferral.heap_copy import HeapCopier
from hpcprof.profiler.shim.abi import CHUNK_WORDS
from hpcprof.profiler.shim.launch import ShimLog

ON_MALLOC = {"PYTHONMALLOC": "malloc"}
BATCH_NANOSECONDS = 250_000_000  # as the analysis has it


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(command, environment):
    before = children_seconds()
    run(*command, environment=environment)
    return (children_seconds() - before,)


def followed(command, environment):
    log = ShimLog()
    heap, environ = Heap(log.descriptor), log.environment(os.environ | environment)
    before, reader_before, last = children_seconds(), time.process_time(), time.monotonic_ns()
    retired = last
    with subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL, cwd=SCRATCH) as program:
        while program.returncode is None:
            time.sleep(0.02)
            program.poll()
            log.take_turn()
            times = np.arange(last, last := time.monotonic_ns(), 1_000_000)
            heap.note_samples(np.full(len(times), program.pid), times, last)
            while heap.drain():
                pass
            if last - retired > BATCH_NANOSECONDS or heap.wants_retiring:
                heap.retire(retired := last)
    logged = HeapCopier(log.descriptor).header().sequence * CHUNK_WORDS * 8
    os.close(log.descriptor)
    assert program.returncode == heap.gaps == 0
    totals = heap.totals()
    seconds = children_seconds() - before, time.process_time() - reader_before
    return *seconds, totals.blocks.sum(), totals.skipped_blocks.sum(), logged, heap.peak_bytes


def heaptrack_figures():
    """Its count of blocks, and its peak."""
    printed = subprocess.check_output(["heaptrack_print", *SCRATCH.glob("heaptrack.*")], text=True)
    number, unit = re.search(r"peak heap memory consumption: ([\d.]+)([BKMG])", printed).groups()
    blocks = int(re.search(r"calls to allocation functions: (\d+)", printed)[1])
    return blocks, float(number) * 1000 ** "BKMG".index(unit)


def compare(name, command, environment=None, has_children=False):
    environment = environment or {}
    found = medians(
        bare=lambda: cpu_seconds(command, environment), ours=lambda: followed(command, environment)
    )
    (bare,), (program, reader, blocks, skipped, logged, peak) = found["bare"], found["ours"]
    costs = [f"{each / blocks * 1e9:.0f}" for each in (program - bare, reader)]
    traced = ["follows no child", "", ""]
    if not has_children:
        (seconds,) = cpu_seconds(["heaptrack", "-o", SCRATCH / "heaptrack", *command], environment)
        ratios = (f"{each:.3f}" for each in np.divide((blocks, peak), heaptrack_figures()))
        traced = [f"{(seconds - bare) / blocks * 1e9:.0f}", *ratios]
    counts = f"{blocks / 1e6:.1f}", f"{skipped / blocks:.0%}"
    size = f"{logged / blocks:.0f}"
    row(name, f"{bare:.2f}", *counts, f"{program / bare:.2f}", *costs, size, *traced)


def short_compiles(count):
    """A parallel make that compiles one small file many times."""
    objects = " ".join(f"{number}.o" for number in range(count))
    rule = f"all: {objects}\n%.o:\n\tgcc -O2 -c {PROGRAMS / 'stencil.c'} -o $@\n"
    (SCRATCH / "Makefile").write_text(rule)
    return ["make", "-rB", f"-j{len(os.sched_getaffinity(0))}"]


def main():
    heading(
        *("program", "bare s", "million blocks", "skipped", "slowdown by the shim"),
        *("shim ns", "reader ns", "log bytes", "heaptrack ns", "our count over its"),
        "our peak over its",
    )
    python = ["/usr/bin/python3", PROGRAMS / "records.py"]
    compare("C++ containers", [build("containers.cpp")])
    compare("python3 on malloc", python, ON_MALLOC)
    compare("python3", python)
    compare("g++", ["g++", "-O2", "-c", PROGRAMS / "templates.cpp"], has_children=True)
    compare("make, 100 short compiles", short_compiles(100), has_children=True)
