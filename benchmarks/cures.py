"""What each cure gains, against the range that its finding states for the whole run.

A gain is the ratio of the least wall times, without the profiler. Memory is touched and freed
before every run of either twin, and before the recording: see `harness.warm_memory`.

The programs are the examples, those of programs/twins.cpp, and real ones: some of the corpus,
Debian's own binaries, and NumPy. CURES_ONLY is a pattern for their names.
The two NUMA faults are left out, since they cost nothing on a single node.
"""

import functools
import os
import re
import subprocess
import sys

from benchmarks import corpus, harness
from hpcprof.profiler.loading.inputs import open_profile
from hpcprof.profiler.report.views.findings import speedup_range
from hpcprof.profiler.report.views.registry import build_view
from tests.support import EXAMPLES
from tests.support.faults import ENVIRONMENT, FAULTS

KERNELS = {
    "column_sums": "stride",
    "balances": "cold-fields",
    "product": "cache-conflict",
    "species": "cache-conflict",
    "searches": "pointer-chasing",
    "probes": "random-access",
    "blending": "scalar-loop",
    "variance": "scalar-loop",
    "pages": "needless-copy",
    "scratch": "allocation-churn",
    "updates": "bandwidth-bound",
    "transposes": "stride",
    "bodies": "cold-fields",
    "frames": "needless-copy",
    "collecting": "needless-copy",
    "workspaces": "allocation-churn",
    "owners": "pointer-chasing",
    "trail": "pointer-chasing",
    "norms": "scalar-loop",
    "energies": "scalar-loop",
    "inventory": "cold-fields",
}
ON_HUGE_PAGES = "bwa", "metis", "liblinear", "lbfgsb"
UNOPTIMIZED = "bzip2", "libsvm", "tm-align", "voro++", "fasttree", "bwa"
INSTALLED = {  # Debian's own binaries, cured by huge pages
    "gm": ("page-faults", "gm convert -size 6000x6000 gradient: -rotate 90 -flop null:"),
    "python3": ("page-faults", "/usr/bin/python3 -c sorted(range(20000000))"),
    "perl": ("random-access", "perl -e $h{$_}=1for(1..2000000)"),
    "xz": ("random-access", "xz -9 -T1 -c /usr/bin/perl"),
}
NUMPY = {
    "jacobi": "allocation-churn",
    "columns": "stride",
    "lookups": "random-access",
    "leapfrog": "bandwidth-bound",
    "casts": "needless-copy",
}
# No change to the model was made with these in view. Take one off the list when that happens.
HELD_OUT = "energies", "inventory", "xz, to huge pages", "NumPy's casts", "bwa, from -O0"
WARMED_MEBIBYTES = 1500  # more than any of the programs takes


def twins(fault):
    """The program with the fault, and the cured one."""
    programs = [harness.SCRATCH / (fault.path.stem + suffix) for suffix in ("", "-cured")]
    subprocess.run(["make", "-sC", EXAMPLES, f"BUILD={harness.SCRATCH}", *programs], check=True)
    return programs


def example(fault):
    return [[program] for program in twins(fault)]


@functools.cache
def kernel_programs():
    return [harness.build("twins.cpp", "-fopenmp", *flags) for flags in ((), ("-DCURED",))]


def kernel(name):
    return [[program, name] for program in kernel_programs()]


def in_numpy(name):
    command = [sys.executable, harness.PROGRAMS / "numpy_twins.py", name]
    return command, [*command, "cured"]


def on_huge_pages(name):
    command = INSTALLED[name][1].split() if name in INSTALLED else corpus.built(name).command
    return command, ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1", *command]


def unoptimized(name):
    return corpus.built(name, level="-O0").command, corpus.built(name).command


def cases():
    """Each is a name, a kind, and a function that builds the commands before and after."""
    for fault in FAULTS:
        if fault.kind != "serial-first-touch":
            yield fault.source, fault.kind, functools.partial(example, fault)
    for name, kind in KERNELS.items():
        yield name, kind, functools.partial(kernel, name)
    for name in ON_HUGE_PAGES:
        yield f"{name}, to huge pages", "random-access", functools.partial(on_huge_pages, name)
    for name, (kind, _) in INSTALLED.items():
        yield f"{name}, to huge pages", kind, functools.partial(on_huge_pages, name)
    for name, kind in NUMPY.items():
        yield f"NumPy's {name}", kind, functools.partial(in_numpy, name)
    for name in UNOPTIMIZED:
        yield f"{name}, from -O0", "scalar-loop", functools.partial(unoptimized, name)


def seconds(*command):
    harness.warm_memory(WARMED_MEBIBYTES)
    return harness.run(*command, environment=ENVIRONMENT).seconds


def findings(*command):
    path = harness.SCRATCH / "findings.hpcprof"
    path.unlink(missing_ok=True)
    seconds(harness.HPCPROF, "record", "-o", path, *command)
    return build_view("findings", open_profile(str(path), None)).rows


def least_seconds(*commands):
    """The commands take turns, so that drift hits all alike."""
    rounds = [[seconds(*each) for each in commands] for _ in range(harness.ROUNDS)]
    return [min(each) for each in zip(*rounds, strict=True)]


def main():
    harness.heading("program", "finding", "before s", "cured s", "gain", "stated", "within")
    for name, kind, commands in cases():
        if re.search(os.environ.get("CURES_ONLY", ""), name):
            faulty, cured = commands()
            after, before = least_seconds(cured, faulty)
            row = next((it for it in findings(*faulty) if it["kind"] == kind), None)
            gain = round(before / after, 2)
            is_within = row and row["speedup_low"] <= gain <= row["speedup_high"]
            stated = speedup_range(row) if row else "not found"
            times = f"{before:.2f}", f"{after:.2f}"
            label = name + " (held out)" * (name in HELD_OUT)
            harness.row(label, f"`{kind}`", *times, gain, stated, "yes" if is_within else "no")
