"""Each text view of a profile of a million samples in 100,000 contexts, from launch to exit.

The profile is synthetic and hard for its size: samples are spread over every context, 16 threads
and 5,000 objects, and hardly two share a row of the sums. One profile has timer samples; in the
other, half come from a hardware event with levels and latencies.
"""

import numpy as np

from benchmarks import harness
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.report.views.registry import VIEWS
from tests.support.profiles import write_profile

SAMPLES, CONTEXTS, FUNCTIONS, FRAMES, OBJECTS, THREADS = 10**6, 10**5, 10**4, 40_000, 5000, 16


def large_profile(hardware):
    random = np.random.default_rng(1)

    def pick(bound, count=SAMPLES):
        return (bound * random.random(count) ** 3).astype(np.int64)

    builder = ProfileBuilder()
    seconds = {"wall_seconds": 70.0, "user_seconds": 1000.0, "kernel_seconds": 5.0}
    builder.append("runs", command="./large", complete=True, **seconds)
    builder.append("events", name="cpu-clock", unit="nanoseconds", basis="recovered")
    builder.append("modules", path="/large")
    builder.extend("files", {"path": [f"/src/file{n}.cpp" for n in range(500)]})
    builder.extend("threads", {"run": [0] * THREADS, "tid": range(THREADS)})
    names = [f"solver::stage<std::pair<double, long>, {n}>::run(int)" for n in range(FUNCTIONS)]
    builder.extend(
        "functions", {"name": names, "module": [0] * FUNCTIONS, "has_symbol": [1] * FUNCTIONS}
    )
    rows = np.arange(FRAMES)
    frames = {"function": rows % FUNCTIONS, "file": rows % 500, "line": rows, "address": 4 * rows}
    builder.extend("frames", {**frames, "role": np.full(FRAMES, Role.USER)})
    builder.extend("sites", {"frame": rows})
    parents = (np.arange(CONTEXTS) * random.random(CONTEXTS) ** 0.3).astype(np.int64)
    leaves = random.integers(FRAMES, size=CONTEXTS)
    builder.extend("contexts", {"parent": parents, "frame": leaves})
    origins = random.choice(CONTEXTS, OBJECTS, replace=False)
    places = {"context": origins + 1, "site": leaves[origins]}
    builder.extend("objects", {"kind": ["heap"] * OBJECTS, "size": [1 << 20] * OBJECTS, **places})
    ones = np.ones(OBJECTS, np.int64)
    builder.extend("allocations", {"run": 0 * ones, "blocks": ones, "bytes": ones << 20, **places})

    contexts = pick(CONTEXTS)
    sums = {
        "event": np.zeros(SAMPLES),
        "thread": random.integers(THREADS, size=SAMPLES),
        "context": contexts + 1,
        "object": np.where(random.random(SAMPLES) < 0.6, pick(OBJECTS), NONE),
        "site": leaves[contexts],
        "cpu_node": pick(2),
        "page_node": pick(2),
        "samples": np.ones(SAMPLES),
        "value": np.full(SAMPLES, 10**6),
    }
    samples = {"sum": np.arange(SAMPLES), "time": np.arange(SAMPLES) * 70_000}
    samples["period"] = sums["value"]
    if hardware:
        builder.append("events", name="mem-loads", unit="count", basis="hardware", has_latency=True)
        builder.extend("levels", {"name": ["L1", "L2", "L3", "local-memory"]})
        sums["event"] = np.arange(SAMPLES) % 2
        sums["level"] = np.where(sums["event"], pick(4), NONE)
        sums["latency"] = samples["latency"] = sums["event"] * (4 + pick(2000))
    builder.extend("sums", sums)
    builder.extend("samples", samples)
    spanned = np.flatnonzero(sums["object"] != NONE)[::5]
    footprints = {name: sums[name][spanned] for name in ("thread", "site", "object")}
    footprints |= {"samples": 2 + pick(8, len(spanned)), "span": pick(1 << 20, len(spanned))}
    builder.extend("footprints", footprints)
    return builder.profile()


def main():
    paths = {name: harness.SCRATCH / f"{name}.hpcprof" for name in ("timer", "hardware")}
    for name, path in paths.items():
        write_profile(large_profile(name == "hardware"), path)
    harness.heading("view", "timer samples (s)", "with hardware samples (s)")
    for view in VIEWS:
        costs = harness.medians(
            **{
                name: lambda path=path, view=view: harness.run(
                    harness.HPCPROF, "report", path, "--view", view
                )
                for name, path in paths.items()
            }
        )
        harness.row(view, *(f"{seconds:.2f}" for seconds, _ in costs.values()))
