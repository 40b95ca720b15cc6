"""`allocation-churn`: blocks are allocated and freed so often that it costs notable time."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, remap, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import LEAST_PART, LEAST_SHARE, Advice, Facts, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.query.tree import nearest

_PREFIX = r"(__GI_)?_*(libc_|int_|tc_|je_|mi_)?"
_ALLOCATES = re.compile(
    _PREFIX + r"(m|c|re)alloc$|(posix_)?memalign$|aligned_alloc$|operator new(\[\])?\("
)
_FREES = re.compile(_PREFIX + r"c?free$|operator delete(\[\])?\(")
_FEWEST_SMALL = 10_000  # blocks; fewer calls take the allocator about a millisecond at most
_FEWEST_LARGE = 10  # blocks; fewer are phases of the program, not a loop
_LARGE = 64 << 10  # bytes; malloc recycles smaller blocks, so one that faults is likely a file
_LEAST_FREED = 0.9  # of the blocks; a line that keeps more is building a data structure
_FEWEST_REUSES = 3  # of one address range; a buffer that merely grows is reused less often
_RANGE = 2 << 20  # bytes of addresses whose faults are counted together, since few are sampled
_MOST_LISTED = 12
# Of the time in the allocator or in page faults. The callers' own part goes too, as do the cache
# misses on fresh memory.
_BY_REUSE = 0.7, 1.25


@dataclass(frozen=True)
class Member:
    """The blocks of one allocation context."""

    object: str
    object_site: str | None
    blocks: int
    mean_bytes: int
    share: float


@dataclass(frozen=True)
class Churn(Facts):
    """The counts are of the costliest member alone. The two shares are of all members."""

    kind = "allocation-churn"
    yields_to = ("needless-copy",)
    blocks: int
    freed_blocks: int
    mean_bytes: int
    allocator_share: float
    page_faults: int
    page_fault_share: float
    members: list[Member]
    counts_are_exact: bool

    @property
    def variant(self) -> str:
        return "page faults" * (self.page_fault_share > 0)

    def advice(self, at: str) -> Advice:
        own, *others = self.members
        about = "" if self.counts_are_exact else "about "
        problem = f"it is allocated and freed {about}{self.blocks:,} times"
        evidence = (
            f"{own.object} had {about}{self.blocks:,} blocks of {figures.size(self.mean_bytes)} on "
            f"average, of which {about}{self.freed_blocks:,} were freed. "
        )
        if self.allocator_share >= self.page_fault_share:
            evidence += (
                f"The allocator took {own.share:.0%} of the time for them; time in free is divided "
                "by the number of blocks. Our own heap tracking is not counted."
            )
        else:
            evidence += (
                f"Each got new pages, in about {self.page_faults:,} page faults. Their share is "
                "estimated by dividing the kernel's time for pages among all faults."
            )
        if others:
            problem += f" ({own.share:.0%}), and {len(others):,} more like it make up the rest"
            names = [f"{it.object} ({it.blocks:,} times, {it.share:.1%})" for it in others]
            evidence += f" The others: {figures.listed(names, _MOST_LISTED)}."
        cure = f"Allocate once, at full size, outside the loop around {at}, and reuse the block"
        if self.page_fault_share:
            cure += (
                "; or have malloc keep its pages: GLIBC_TUNABLES=glibc.malloc.mmap_max=0:"
                "glibc.malloc.trim_threshold=99999999999."
            )
        else:
            cure += "; or take the blocks from the stack or a pool."
        return Advice(problem, evidence, cure)


class _Contexts:
    """The allocation contexts, each a row of these arrays. A wrapper's callers are apart."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        allocations, query = evidence.profile.allocations, evidence.query
        members, groups = group_rows(allocations.context)
        self.context, self.count = allocations.context[members], len(members)
        self.line = remap(allocations.site[members], query.code.line_of_frame)
        self.blocks, self.freed, self.bytes, self.skipped = (
            sum_by(groups, allocations[name], self.count)
            for name in ("blocks", "freed_blocks", "bytes", "skipped_blocks")
        )
        self.frees = (self.freed >= _LEAST_FREED * self.blocks) & (self.line != NONE)
        self.frees &= np.append(query.activity.is_work, False)[self.context]
        self.of_context = np.full(len(evidence.profile.contexts), NONE)
        self.of_context[self.context[self.context != NONE]] = np.flatnonzero(self.context != NONE)
        self.of_object = remap(evidence.profile.objects.context, self.of_context)

    def finding(self, shares: Array, faults: Array, rows: Array, by_faults: bool) -> Finding:
        """One finding for all the contexts that have a share."""
        query, sums = self._evidence.query, self._evidence.profile.sums
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        samples = sum_by(sums.object, sums.samples, len(self.of_object) + 1)[:-1]
        sampled = np.argsort(samples, kind="stable")[np.count_nonzero(samples == 0) :]
        object_of = dict(zip(self.of_object[sampled].tolist(), sampled.tolist(), strict=True))
        members = []
        for row in order:
            site, blocks = query.code.place(int(self.line[row])), int(self.blocks[row])
            label = query.labels[object_of.get(row, NONE)] or f"heap at {site}"
            mean = int(self.bytes[row]) // blocks
            members.append(Member(label, site, blocks, mean, float(shares[row])))
        top, share = order[0], float(shares.sum())
        facts = Churn(
            blocks=members[0].blocks,
            freed_blocks=int(self.freed[top]),
            mean_bytes=members[0].mean_bytes,
            allocator_share=0.0 if by_faults else share,
            page_faults=int(faults[top]),
            page_fault_share=share if by_faults else 0.0,
            members=members,
            counts_are_exact=not self.skipped[order].any(),
        )
        # The finding takes its first object's name, which must be the one that the counts are of.
        objects = [object_of[row] for row in order if row in object_of and top in object_of]
        costs, is_member = self._evidence.faults, np.append(shares > 0, False)[self.of_object]
        if by_faults:
            seconds, others = (
                costs.seconds[:-1][is_member].sum(),
                costs.samples[:-1][is_member].sum(),
            )
        else:  # the samples in free belong to no line
            seconds, others = self._evidence.seconds_in(share), share * query.total_samples
        saving, line = Saving.of(float(seconds), *_BY_REUSE), int(self.line[top])
        return Finding(facts, objects, rows, share, saving, site=line, other_samples=int(others))


def find(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.query.is_time or not (contexts := _contexts(evidence)).frees.any():
        return
    faults, fault_shares = _refaults(evidence)
    fault_shares = fault_shares.copy()
    lines, shares = _allocator_shares(evidence, contexts)
    for line in distinct(contexts.line[shares > 0]).tolist():
        is_here = contexts.line == line
        if shares[is_here].sum() >= max(LEAST_PART, fault_shares[is_here].sum()):
            fault_shares[is_here] = 0
            yield contexts.finding(shares * is_here, faults, np.flatnonzero(lines == line), False)
    if fault_shares.any():
        is_member = np.append(fault_shares > 0, False)[np.append(contexts.of_object, NONE)]
        sums, in_kernel = evidence.query.sums, evidence.query.code.is_kernel_context
        rows = np.flatnonzero(is_member[sums.object] & in_kernel[sums.context])
        yield contexts.finding(fault_shares, faults, rows, True)


def refaulted_objects(evidence: Evidence) -> Array:
    """By object: whether its page faults are reported as churn."""
    found: Array = np.append(_refaults(evidence)[1] > 0, False)[_contexts(evidence).of_object]
    return found


_contexts = functools.lru_cache(maxsize=1)(_Contexts)


def _allocator_shares(evidence: Evidence, contexts: _Contexts) -> tuple[Array, Array]:
    """The line that each sum allocates for, and each context's share in the allocator."""
    query, code, count = evidence.query, evidence.query.code, len(evidence.profile.frames) + 1
    line_blocks = sum_by(contexts.line, contexts.blocks * contexts.frees, count)
    is_frequent = contexts.frees & (line_blocks[contexts.line] >= _FEWEST_SMALL)
    if not is_frequent.any():
        return np.full(len(query.sums), NONE), np.zeros(contexts.count)
    ours = code.tree.below(code.contexts_with(Role.PROFILER))
    allocating, freeing = (
        (evidence.contexts_under(it)[:-1] & ~ours)[query.sums.context]
        for it in (_ALLOCATES, _FREES)
    )
    at_site = np.isin(code.line_of_context, contexts.line[contexts.line != NONE])
    lines = code.line_of_context[nearest(evidence.profile.contexts.parent, at_site)]
    lines = np.where(allocating, lines[query.sums.context], NONE)
    # A line's time is divided among its contexts by their blocks. So is the time in free, among
    # all contexts, since a sample there does not tell whose block it is.
    all_blocks = np.maximum(sum_by(contexts.line, contexts.blocks, count), 1)
    values = (sum_by(lines, query.values, count) / all_blocks)[contexts.line] * contexts.blocks
    in_free = query.values[freeing & ~allocating].sum()
    values += in_free * contexts.freed / max(contexts.freed.sum(), 1)
    return lines, values / max(query.total, 1) * is_frequent


@functools.lru_cache(maxsize=1)
def _refaults(evidence: Evidence) -> tuple[Array, Array]:
    """For each context: its blocks' page faults and, if those are refaults, their share of time."""
    profile, rows, contexts = evidence.profile, evidence.touches.faults, _contexts(evidence)
    owners = remap(profile.sums.object, contexts.of_object)
    faults = sum_by(owners[rows], profile.sums.value[rows], contexts.count + 1)
    shares = sum_by(contexts.of_object, evidence.faults.shares[:-1], contexts.count + 1)[:-1]
    processes = np.bincount(evidence.touches.process_of_thread[profile.sums.thread[rows]])
    shares *= contexts.frees & (contexts.bytes >= _LARGE * contexts.blocks)
    shares *= contexts.blocks >= _FEWEST_LARGE * np.count_nonzero(processes)
    if shares.sum() >= LEAST_SHARE:
        touches = evidence.touches.of_sums(rows, int(processes.argmax()))
        # Blocks that coexist fault each page once. Successive ones take over each other's pages.
        firsts, ranges = group_rows(touches.address // _RANGE)
        others = sum_by(ranges, touches.period, len(firsts))[ranges] - touches.period
        is_again = others * evidence.query.index.page_size >= _FEWEST_REUSES * _RANGE
        votes = sum_by(owners[touches.sum], np.where(is_again, 1, -1), contexts.count + 1)
        shares *= votes[:-1] > 0
    return faults, shares * (shares.sum() >= LEAST_SHARE)
