"""`needless-copy`: time goes into copies and zeros that the program has no use for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcprof.formats.columns.grouping import distinct, remap, rows_by_value, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.findings import python
from hpcprof.profiler.findings.evidence import Evidence
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.query.loops import LoopNest, Pattern

_FILLS = re.compile(r"_*(mem_?set|bzero)|.*\b(__uninitialized_default_n|__construct_at_end)")
_COPIES = re.compile(r"_*mem(p?cpy|move)|_gfortran_internal_(un)?pack|.*\b_*uninitialized_copy")
_GROWS = re.compile(r".*(_M_realloc_(insert|append)|_slow_path|_M_mutate|_M_range_insert)|realloc")
_COPIES_CONTAINER = re.compile(
    r"std::.*::(vector|basic_string|map|set|list|deque|unordered_\w+|valarray|operator=)"
    r"\((std::.*) const&\)$"
)
_FEWEST_BLOCKS = 10  # fewer are phases of the program, not a loop
_LEAST_FREED = 0.9  # of the blocks; a line that keeps more is building a data structure
_LEAST_OVERWRITTEN = 0.5  # the loop's time against the fill's, both being streams of stores
# Of the copy's time. What follows may then pay for the cache misses that the copy took, or gain
# from the cache space that it used.
_BY_REMOVING = 0.6, 1.1

# By case: the problem, and the cure.
_CASES = {
    "array": python.ARRAY_COPY,
    "zeroing": (
        "it is filled, and then overwritten without being read",
        "Drop the fill at {at}: keep the container at its size between uses, or allocate without "
        "initialising. First check that {other} writes every element.",
    ),
    "temporary": (
        "the compiler copies an array section into a temporary",
        "At {at}, pass a contiguous section, or make the dummy argument assumed-shape, (:). In an "
        "assignment, write the loop. -Warray-temporaries shows each one.",
    ),
    "container": (
        "a new copy is made and thrown away again and again",
        "At {at}, pass or bind a const reference, or std::move the original.",
    ),
    "growth": (
        "the container is copied each time that it grows",
        "Reserve its final size before {at}, or keep it between uses.",
    ),
}


@dataclass(frozen=True)
class NeedlessCopy(Facts):
    kind = "needless-copy"
    is_by_object = False
    case: str
    blocks: int | None = None
    overwriting_site: str | None = None

    @property
    def variant(self) -> str:
        return self.case

    def advice(self, at: str) -> Advice:
        problem, cure = _CASES[self.case]
        evidence = (
            f"The loop at {self.overwriting_site} stores to it at unit stride and loads nothing "
            "from it."
            if self.case == "zeroing"
            else f"The line allocates and frees {self.blocks:,} blocks, and copies into them."
        )
        return Advice(problem, evidence, cure.format(at=at, other=self.overwriting_site))


def find(evidence: Evidence) -> Iterator[Finding]:
    if evidence.query.is_time:
        yield from _zeroing(evidence)
        yield from _copies(evidence)


def _saving(evidence: Evidence, rows: Array) -> Saving:
    return Saving.of(evidence.seconds(rows), *_BY_REMOVING)


def _zeroing(evidence: Evidence) -> Iterator[Finding]:
    query, fills = evidence.query, evidence.contexts_under(_FILLS)
    # Page faults would only move to the loop that overwrites.
    in_fill = (fills[:-1] & ~query.code.is_kernel_context)[query.sums.context]
    filled = np.flatnonzero(in_fill & (query.sums.object != NONE))
    for subject, own in rows_by_value(query.sums.object[filled]):
        rows = filled[own]
        if not evidence.is_candidate(rows):
            continue
        for nest in evidence.nests:
            uses = [it for it in nest.loop.arrays if it.object == subject]
            only_stores = uses and all(it.pattern is Pattern.UNIT and not it.loads for it in uses)
            is_large = nest.share >= _LEAST_OVERWRITTEN * evidence.share(rows)
            if only_stores and is_large and not in_fill[nest.rows].any():
                facts = NeedlessCopy("zeroing", None, query.code.place(uses[0].frame))
                yield Finding(facts, [subject], rows, evidence.share(rows), _saving(evidence, rows))
                break


def _copies(evidence: Evidence) -> Iterator[Finding]:
    """Find the lines that allocate short-lived blocks and copy into them."""
    query, code, allocations = evidence.query, evidence.query.code, evidence.profile.allocations
    count, made_at = len(evidence.profile.frames) + 1, remap(allocations.site, code.line_of_frame)
    blocks, freed = (sum_by(made_at, allocations[it], count) for it in ("blocks", "freed_blocks"))
    is_busy = (blocks >= _FEWEST_BLOCKS) & (freed >= _LEAST_FREED * blocks)
    is_busy[NONE] = False
    if not is_busy.any():
        return
    contexts, lines = query.sums.context, query.access_lines
    in_container, grows = (evidence.contexts_under(it) for it in (_COPIES_CONTAINER, _GROWS))
    copying = (evidence.contexts_under(_COPIES) | in_container)[contexts]
    for nest in evidence.nests:
        copying[nest.rows] |= _only_moves(nest.loop)
    copying &= ~evidence.contexts_under(python.BUFFERS_OPERANDS)[contexts]
    chosen = np.flatnonzero(is_busy[lines] & query.activity.is_work[contexts])
    object_lines = remap(evidence.profile.objects.site, code.line_of_frame)
    for line, own in rows_by_value(lines[chosen]):
        rows = chosen[own]
        if code.is_python_frame[line]:
            rows = rows[python.is_asked_for(query, rows)]
        if not evidence.is_candidate(copies := rows[copying[rows]]):
            continue
        made = allocations.context[made_at == line]
        if code.is_python_frame[line]:
            case = "array"
        elif evidence.is_fortran(rows):
            case = "temporary"
        elif grows[made].any():
            case = "growth"
        elif in_container[made].any():
            case = "container"
        else:
            continue  # the program asks for this copy in so many words
        # The allocation and its page faults go with the copy.
        rows = distinct(copies, rows[code.is_outside_program[contexts[rows]]])
        if case == "growth":  # each element must still be copied in once
            rows = rows[grows[contexts[rows]]]
        objects = np.flatnonzero(object_lines == line).tolist()
        facts, saving = NeedlessCopy(case, int(blocks[line])), _saving(evidence, rows)
        # Without the copy, data that lie beyond the cache must still be fetched.
        fetches = (query.sums.site[rows] != NONE) & ~query.residency.of_sums[rows]
        fetches &= ~code.is_kernel_context[contexts[rows]]
        saving = saving._replace(low=_saving(evidence, rows[~fetches]).low)
        yield Finding(facts, objects, rows, evidence.share(rows), saving, site=line)


def _only_moves(loop: LoopNest) -> bool:
    loads, stores = (sum(getattr(it, name) for it in loop.arrays) for name in ("loads", "stores"))
    return loop.flops == 0 and stores > 0 and abs(loads - stores) < stores / 2
