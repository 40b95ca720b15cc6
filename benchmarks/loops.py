"""The rates of the `loops` view against callgrind's instruction counts, on the corpus.

A loop's true iterations are the count of its header, and its true operations the
sum over its instructions. Both are divided by the row's own seconds. Libraries that choose other
code under valgrind are left out. It needs valgrind. Counting takes about a minute for each program,
so the counts are kept beside its build.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.corpus import PROGRAMS, built
from benchmarks.harness import HPCPROF, SCRATCH, heading, row, run
from hpcprof.formats.profile.file import read_profile
from hpcprof.profiler.query.loops import LoopNests
from hpcprof.profiler.query.query import Query
from hpcprof.unwind.access.nests.forest import Forest
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.arithmetic import arithmetic
from hpcprof.unwind.instructions.function import locate

CLOSE = 0.15
DISPATCHES = re.compile(r"/lib(c|m|mvec|openblas.*)[.-]")  # they choose their code by the CPU
UNREPEATABLE = ("minisat",)  # it stops at a limit of CPU time


class Compared(NamedTuple):
    where: str
    share: float
    iterations: float | None  # shown over true
    flops: float | None


def instruction_counts(command, kept):
    """By module and linked address: how often each instruction ran."""
    if not kept.exists():
        options = (
            "--dump-instr=yes",
            "--dump-line=no",
            "--compress-pos=no",
            "--compress-strings=no",
        )
        partial = kept.with_suffix(".partial")
        run("valgrind", "--tool=callgrind", f"--callgrind-out-file={partial}", *options, *command)
        partial.rename(kept)
    counts, module, is_inclusive = defaultdict(Counter), "", False
    for line in kept.read_text(errors="replace").splitlines():
        if line.startswith("ob="):
            module = line[3:]
        elif (cost := re.fullmatch(r"(0x\w+) (\d+)", line)) and not is_inclusive:
            counts[module][int(cost[1], 16)] += int(cost[2])
        is_inclusive = line.startswith("calls=")
    return counts


def compare(path, by_module):
    """Each row of a profile's loops whose code is the same under valgrind."""
    profile = read_profile(Path(path))
    query = Query(profile)
    for nest in LoopNests(query).rows:
        where = f"{query.code.function(nest.frame)}:{nest.first_line}"
        module = profile.functions.module[profile.frames.function[nest.head]]
        if DISPATCHES.search(file := profile.modules.path[module]):
            continue
        counts, binary = by_module[file], Binary.open(file)
        code = profile.nest_code.take(np.flatnonzero(profile.nest_code.head == nest.head))
        spans = map(range, code.start.tolist(), code.end.tolist())
        ran = {address: counts[address] for span in spans for address in span if address in counts}
        if not nest.iterations_per_second or not ran:
            yield Compared(where, nest.share, None, None)
            continue
        function, closing = locate(binary, int(profile.frames.address[nest.head]))
        forest, flops = Forest(function), 0
        loop = forest.loop_of[forest.block_at(closing)]
        # Callgrind adds the count of a PLT's jump to that of the call. A loop with two ways in may
        # pass by its header.
        iterations = max(
            min(counts[function.address(index)] for index in forest.spans[block])
            for block in loop.own
            if forest.always_runs(block, loop)
        )
        for address, count in ran.items():
            text = function.instruction(function.index(address)).text
            flops += count * arithmetic(binary.architecture, text).flops
        yield Compared(
            where,
            nest.share,
            nest.iterations_per_second * nest.seconds / iterations,
            nest.flops_per_second * nest.seconds / flops
            if flops and nest.flops_per_second
            else None,
        )


def summarise(name, loops):
    rated = [each for each in loops if each.iterations]
    ratios = {it: [ratio for ratio in (it.iterations, it.flops) if ratio] for it in rated}
    close = [each for each in rated if all(abs(ratio - 1) <= CLOSE for ratio in ratios[each])]
    worst = max((max(it, 1 / it) for each in ratios.values() for it in each), default=None)
    shares = (f"{sum(each.share for each in part):.0%}" for part in (loops, rated, close))
    row(name, *shares, f"{worst:.2f}" if worst else "-")


def main():
    heading("program", "in loops", "with a rate", "within 15%", "worst factor")
    for name in (each for each in PROGRAMS if each not in UNREPEATABLE):
        command, profile = built(name).command, SCRATCH / f"{name}.hpcprof"
        counts = instruction_counts(command, Path(command[0]).with_name("callgrind.out"))
        run(HPCPROF, "record", "-o", profile, "--", *command)
        summarise(name, list(compare(profile, counts)))
