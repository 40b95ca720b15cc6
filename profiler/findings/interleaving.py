"""`false-sharing` over a whole array: its elements are distributed cyclically over threads."""

from collections.abc import Iterator
from dataclasses import dataclass

from hpcprof.formats.columns.grouping import distinct
from hpcprof.formats.profile.schema import Step
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.sparse import sparse_access
from hpcprof.profiler.findings.speedup import Saving


@dataclass(frozen=True)
class Interleaving(Facts):
    kind = "false-sharing"
    threads: int
    stride: int
    used_bytes: int

    def advice(self, at: str) -> Advice:
        return Advice(
            f"{self.threads} threads write alternate parts of every cache line",
            f"Each thread uses {self.used_bytes} bytes in every {abs(self.stride)}, always at its "
            "own offset, and they cover the same range at the same time.",
            f"Give each thread one long run of elements at {at}: schedule(static) with no chunk "
            "size.",
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    # Positions count too, since threads that shared one core never waited for the lines.
    for use in evidence.parallel_uses:
        access = sparse_access(evidence, use)
        if access and access.is_interleaved and any(it.step & Step.WRITTEN for it in access.walks):
            threads = len(distinct(access.touches.thread))
            facts = Interleaving(threads, access.stride, access.used_bytes)
            fields = evidence.field_names(evidence.query.rows[access.rows])
            # Every thread fetches every line, and at worst has to take it from another.
            wasted = 1 - 1 / threads
            saving = Saving.of(evidence.seconds_in(access.share), wasted / 2, (1 + wasted) / 2)
            yield Finding(facts, [use.object], access.rows, access.share, saving, fields)
