"""Parallel jobs: the recorder's cost on a full node, its memory, and reading a thousand ranks.

Full node: a thread pinned to every CPU meets the others at a barrier every 100 us for a minute,
once bare and once recorded. Imbalance is the busiest thread's time in its work over the mean.

Memory: two ranks of examples/imbalance.c. A recorder's own is the anonymous and shared memory of
its two processes, each page divided among its users, and its rings; at the peak, with no symbols
cached. Libraries' files, which all recorders share, are left out.

Reading: synthetic ranks of 50,000 samples, written in 200 batches and 50 checkpoints as the
recorder writes them. Samples fall by Zipf's law on 20,000 instructions under 2,000 call paths,
with 200 objects; a fifth are in MPI. Memory is summed over the command's processes. The largest
job is then merged, and every view and export reads the merged file.
"""

import contextlib
import io
import json
import os
import re
import subprocess
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from hpcprof.formats.columns.grouping import group_rows
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import Part, ProfileBuilder
from hpcprof.formats.profile.file import ProfileWriter
from hpcprof.formats.profile.merge import add_up
from hpcprof.formats.profile.schema import ROOT, Runs, Sums
from hpcprof.profiler.report.views.registry import VIEWS
from hpcprof.profiler.system.topology import describe_machine

SECONDS = float(os.environ.get("BENCHMARK_SECONDS", "60"))
RANKS = int(os.environ.get("BENCHMARK_RANKS", "1024"))
SAMPLES, BATCHES, CHECKPOINTS, PERIOD = 50_000, 200, 50, 10**6
INSTRUCTIONS, PATHS, FUNCTIONS, OBJECTS = 20_000, 2000, 800, 200
VARIANTS, RANKS_ON_A_HOST = 16, 128
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader"]
MPIRUN += ["--host", "localhost:2", "--mca", "oob_tcp_if_include", "lo"]
EXAMPLE = Path(__file__).parent.parent / "examples" / "imbalance.c"


def rows(profile, view, *options):
    command = [harness.HPCPROF, "report", profile, "--view", view, "--format", "json", *options]
    return json.loads(subprocess.check_output(command))["rows"]


def full_node():
    program, profile = harness.build("barriers.c", "-fopenmp"), harness.SCRATCH / "barriers.hpcprof"
    command = program, int(SECONDS * 10_000), int(subprocess.check_output([program]))
    found = harness.medians(
        rounds=1,
        bare=lambda: harness.run(*command),
        recorded=lambda: harness.run(harness.HPCPROF, "record", "-o", profile, *command),
    )
    bare, recorded = found["bare"][0], found["recorded"][0]
    work = [row["seconds"] for row in rows(profile, "threads", "--function", "work")]
    harness.heading("bare (s)", "recorded (s)", "slowdown", "imbalance")
    imbalance = max(work) / np.mean(work) - 1
    harness.row(f"{bare:.1f}", f"{recorded:.1f}", f"{recorded / bare - 1:.1%}", f"{imbalance:.1%}")


def children(pid):
    with contextlib.suppress(OSError):
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for task in tasks for child in task.read_text().split()]
    return []


def mebibytes(pid, *kinds):
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(kinds)) / 1024
    return 0


def watched(command, memory):
    """Its seconds, and the peak of `memory(pid)`."""
    started, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), cwd=harness.SCRATCH, **quiet) as process:
        while process.poll() is None:
            peak = max(peak, memory(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak


def ring_mebibytes(pid):
    with contextlib.suppress(OSError):
        maps = Path(f"/proc/{pid}/maps").read_text()
        rings = re.findall(r"(?m)^(\w+)-(\w+) .*\[perf_event", maps)
        return sum(int(end, 16) - int(start, 16) for start, end in rings) / 2**20
    return 0


def recorder_memory():
    def own(front):
        both = front, *children(front)[:1]
        return ring_mebibytes(front) + sum(mebibytes(p, "Pss_Anon:", "Pss_Shmem:") for p in both)

    def largest_recorder(launcher):
        return max(map(own, children(launcher)), default=0)

    program = harness.SCRATCH / "imbalance"
    subprocess.run(["mpicc", "-O2", "-g", "-fopenmp", EXAMPLE, "-o", program], check=True)
    _, peak = watched([*MPIRUN, "-n", 2, harness.HPCPROF, "record", program], largest_recorder)
    harness.heading("a rank's recorder (MiB)")
    harness.row(f"{peak:.0f}")


class Rank:
    """Ranks run the same code, but meet it in different orders."""

    def __init__(self, seed):
        layout = np.random.default_rng(0)
        self.parents = (np.arange(PATHS) * layout.random(PATHS) ** 0.5).astype(int) - 1
        self.functions = layout.integers(FUNCTIONS, size=PATHS)
        self.paths = (
            np.arange(INSTRUCTIONS) // 10 + layout.integers(20, size=INSTRUCTIONS)
        ) % PATHS
        named = layout.random(INSTRUCTIONS) < 0.6
        self.objects = np.where(named, layout.integers(OBJECTS, size=INSTRUCTIONS), NONE)
        self.random = np.random.default_rng(seed + 1)
        self.builder, self.known = ProfileBuilder(), {}

    def frame(self, function, line, address=0):
        builder, in_mpi = self.builder, function % 40 == 0
        module = builder.intern("modules", path="/lib/libmpi.so.40" if in_mpi else "/app")
        name = f"MPI_Call{function}" if in_mpi else f"solver::stage{function}(mesh&, double)"
        file = builder.intern("files", path=f"/src/file{function // 8}.cpp")
        row = builder.intern("functions", module=module, name=name)
        return builder.intern("frames", function=row, file=file, line=line, address=address)

    def context(self, path):
        if path < 0:
            return ROOT
        return self.builder.descend(
            [self.frame(self.functions[path], path)], self.context(self.parents[path])
        )

    def place(self, instruction):
        """Its context, site and object."""
        if instruction not in self.known:
            builder, path, number = self.builder, self.paths[instruction], self.objects[instruction]
            frame = self.frame(self.functions[path], instruction // 4, 4 * instruction + 4)
            site = data = NONE
            if number != NONE:
                site = builder.intern(
                    "sites", frame=frame, instruction="movsd xmm0, [rax]", width=8
                )
                origin = {"context": self.context(number), "size": 1 << 24}
                data = builder.intern("objects", kind="heap", name=f"array{number}", **origin)
            context = builder.descend([frame], self.context(self.parents[path]))
            self.known[instruction] = context, site, data
        return self.known[instruction]

    def file(self):
        builder, count, stream = self.builder, SAMPLES // BATCHES, io.BytesIO()
        seconds = {"wall_seconds": 50.0, "user_seconds": 50.0, "kernel_seconds": 0.0}
        builder.append("runs", command="./app", complete=True, **seconds)
        builder.append("events", name="cpu-clock", unit="nanoseconds", basis="recovered")
        builder.append("threads", name="app", pid=1, tid=1)
        writer, weights = ProfileWriter(stream), np.arange(1.0, INSTRUCTIONS + 1) ** -1.2
        drawn = self.random.choice(INSTRUCTIONS, (BATCHES, count), p=weights / weights.sum())
        for batch, instructions in enumerate(drawn.tolist()):
            context, site, data = np.array(list(map(self.place, instructions))).T
            ones, known = np.ones(count, np.int64), data != NONE
            columns = {"context": context, "site": site, "object": data, "page_node": known - 1}
            columns |= {"cpu_node": 0 * ones, "samples": ones, "value": ones * PERIOD}
            sums, groups = add_up(Sums(columns))
            offsets = self.random.integers(1 << 21, size=count) * 8
            samples = {
                "sum": groups + builder.extend("sums", sums.present()),
                "time": (batch * count + np.arange(count)) * PERIOD + offsets % 9000,
                "period": ones * PERIOD,
                "address": known * ((data << 24) + offsets),
                "offset": np.where(known, offsets, NONE),
            }
            builder.extend("samples", samples)
            members, groups = group_rows(site)
            repeats = np.bincount(groups)
            rows = members[spanned := (repeats > 1) & known[members]]
            spans = {"samples": repeats[spanned], "span": offsets[rows]}
            builder.extend("footprints", {"site": site[rows], "object": data[rows], **spans})
            if (batch + 1) % (BATCHES // CHECKPOINTS) == 0:
                builder.revise("runs", 0, wall_seconds=(batch + 1) * count * PERIOD / 1e9)
                writer.write(builder.take_parts())
        return stream.getvalue()


def write_job(directory, ranks, variants):
    directory.mkdir()
    machine = json.loads(describe_machine().to_json())
    for rank in range(ranks):
        described = json.dumps(machine | {"host": f"node{rank // RANKS_ON_A_HOST}"})
        identity = Runs({"rank": [rank], "ranks": [ranks], "machine": [described]})
        writer = ProfileWriter(stream := io.BytesIO())
        stream.write(variants[rank % len(variants)][stream.tell() :])
        writer.write([Part("runs", identity, np.zeros(1, np.int64))])
        (directory / f"rank-{rank:04}.hpcprof").write_bytes(stream.getvalue())


def reading():
    def all_processes(pid):
        return sum(mebibytes(each, "Pss:") for each in (pid, *children(pid)))

    variants = [Rank(seed).file() for seed in range(VARIANTS)]
    harness.heading("ranks", "files (MiB)", "report (s)", "memory (MiB)")
    for ranks in (RANKS // 16, RANKS // 4, RANKS):
        write_job(directory := harness.SCRATCH / f"{ranks}-ranks", ranks, variants)
        size = sum(path.stat().st_size for path in directory.iterdir()) / 2**20
        seconds, peak = watched([harness.HPCPROF, "report", directory], all_processes)
        harness.row(ranks, f"{size:.0f}", f"{seconds:.1f}", f"{peak:.0f}")
    merged, exported = harness.SCRATCH / "merged.hpcprof", harness.SCRATCH / "exported"
    commands = {"`merge`": ["merge", directory, "-o", merged]}
    commands |= {f"`--view {view}`": ["report", merged, "--view", view] for view in VIEWS}
    for form in ("pprof", "folded", "html"):
        commands[f"`export`, {form}"] = ["export", merged, "--format", form, "-o", exported]
    print()
    harness.heading(f"{RANKS:,} ranks", "seconds", "memory (MiB)")
    for title, words in commands.items():
        seconds, peak = watched([harness.HPCPROF, *words], all_processes)
        harness.row(title, f"{seconds:.1f}", f"{peak:.0f}")


def main():
    for part in (recorder_memory, full_node, reading):
        part()
        print()
