"""In how many of 5 short recordings each example's fault is found at its line, and in how many
its cured twin still has a finding of that kind. FINDINGS_RUNS sets another number.
"""

import os

from benchmarks import harness
from benchmarks.cures import findings, twins
from hpcprof.profiler.system.topology import describe_machine
from tests.support.faults import FAULTS, REMOTE

RUNS = int(os.environ.get("FINDINGS_RUNS", "5"))


def main():
    harness.heading("finding", "example", f"found, of {RUNS}", f"in the cured twin, of {RUNS}")
    for fault in (*FAULTS, *[REMOTE] * (len(describe_machine().nodes) > 1)):
        faulty, cured = twins(fault)
        found = sum(fault.is_among(findings(faulty, *fault.arguments)) for _ in range(RUNS))
        left = sum(fault.is_among(findings(cured, *fault.cured_arguments)) for _ in range(RUNS))
        harness.row(fault.kind, fault.source, found, left)
