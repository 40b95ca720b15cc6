"""Finding each thread's position in the arrays of a parallel loop.

Where the prefetcher keeps up, nearly all of a loop's samples land after arithmetic, and so name no
object. Their registers still tell which thread uses which part of each array.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Positions
from hpcprof.profiler.analysis.access.addresses import Addresses
from hpcprof.profiler.analysis.access.loop_accesses import Resolve, locate, read_samples
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.code.hot_code import HotLoop
from hpcprof.unwind.access.nests.innermost import Located
from hpcprof.unwind.snapshots import Indices

_ALL_KEPT = 32  # samples of each thread in a loop; later ones are thinned


@dataclass
class _Tally:
    """Counts of one loop's samples that name no object."""

    threads: int = 0  # the most in any one batch
    samples: int = 0
    period: int = 0  # of those that no position stands for yet


class LoopPositions:
    def __init__(self, addresses: Addresses, resolve: Resolve) -> None:
        self._addresses = addresses
        self._resolve = resolve
        self._tallies: dict[int, _Tally] = defaultdict(_Tally)  # by loop
        self._random = np.random.default_rng(0)

    def fill(self, batch: Batch, in_loops: dict[HotLoop, list[int]]) -> None:
        """Set `batch.positions`. Until they are stored, their `sum` is a row of the batch."""
        found: list[tuple[int, int, int, float, int, int]] = []
        for hot, listed in in_loops.items():
            chosen, period = self._choose(batch, self._tallies[hot.row], np.array(listed))
            readings = read_samples(batch, hot, chosen)
            arrays: dict[int, dict[int, tuple[Located, int]]] = defaultdict(dict)
            for row, it, subject, offset in locate(batch, hot, readings, self._resolve):
                if it.is_exact and it.stride and NONE not in (subject, offset):
                    arrays[row].setdefault(subject, (it, offset))  # one access of each array
            sites = {it.site for own in arrays.values() for it, _ in own.values()}
            stored = {
                it: self._addresses.site_row(it) for it in sorted(sites, key=lambda it: it.address)
            }
            found += (
                (row, subject, stored[it.site], period / len(own), it.address, offset)
                for row, own in arrays.items()
                for subject, (it, offset) in own.items()
            )
        if found:
            names = "sum", "object", "site", "period", "address", "offset"
            columns = map(np.array, zip(*sorted(found), strict=True))
            batch.positions = Positions(dict(zip(names, columns, strict=True)))

    def _choose(self, batch: Batch, tally: _Tally, rows: Indices) -> tuple[Indices, float]:
        """Some of a loop's samples that name no object, and the period that each stands for."""
        samples = batch.samples
        tally.threads = max(tally.threads, len(set(samples.tid[rows].tolist())))
        rows = rows[(batch.sums.object[rows] == NONE) & samples.has_registers[rows]]
        if tally.threads < 2 or not len(rows):
            return rows[:0], 0
        tally.samples += len(rows)
        tally.period += int(samples.period[rows].sum())
        # The number kept grows with the logarithm of the run's length.
        rows = rows[self._random.random(len(rows)) < _ALL_KEPT * tally.threads / tally.samples]
        if not len(rows):
            return rows, 0
        period, tally.period = tally.period, 0
        return rows, period / len(rows)
