"""A function's basic blocks and the tree of its loops, found with hardly any decoding."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import accumulate, pairwise

import numpy as np

from hpcprof.unwind.instructions.function import Function
from hpcprof.unwind.instructions.graph import reach
from hpcprof.unwind.snapshots import Mask

_MOST_REPAIRS = 4  # levels of irreducible loops within each other
_COMPUTED_JUMP = re.compile(r"(notrack )?jmp (r|qword ptr \[r(?!ip))|br x|bctr$")
_PADDING = re.compile(r"nop|int3|xchg ax|ori 2")


@dataclass(eq=False)
class Cycle:
    """A loop of the compiled code. Blocks go by their number in the `Forest`."""

    header: int
    latches: list[int]
    members: Mask  # by block; those of inner loops too
    size: int  # instructions in them
    parent: "Cycle | None" = None
    own: list[int] = field(default_factory=list)  # the blocks that are in no inner loop

    @cached_property
    def blocks(self) -> set[int]:
        return set(self.members.nonzero()[0].tolist())

    def outwards(self) -> Iterator["Cycle"]:
        """This loop, and then each one around it."""
        loop: Cycle | None = self
        while loop:
            yield loop
            loop = loop.parent


class Forest:
    """Blocks are numbered in reverse postorder, so only a loop's back edge leads to a lower one."""

    def __init__(self, function: Function) -> None:
        self.function = function
        count = len(function)
        cuts = {0, *function.branches.values(), *(index + 1 for index in function.branches)}
        cuts.update(function.leaders())
        self._starts = sorted(cuts - {count})
        spans = {start: range(start, end) for start, end in pairwise([*self._starts, count])}
        edges = _edges(function, spans)
        self._redirected: set[int] = set()  # the starts of headers that were given their entries
        for _ in range(_MOST_REPAIRS):
            order = _reverse_postorder(edges)
            self._build(order, spans, edges)
            if not self._give_single_entries(order, edges):
                break

    def _build(
        self, order: list[int], spans: dict[int, range], edges: dict[int, list[int]]
    ) -> None:
        self._number = {start: block for block, start in enumerate(order)}
        self.spans = [spans[start] for start in order]
        self.successors = [[self._number[to] for to in edges[start]] for start in order]
        self.predecessors: list[list[int]] = [[] for _ in order]
        for block, following in enumerate(self.successors):
            for to in following:
                self.predecessors[to].append(block)
        self._dominators: list[int] = []  # a bit for each
        for block in range(len(order)):
            common = -1 if block else 0
            for earlier in self.entries(block):
                common &= self._dominators[earlier]
            self._dominators.append(common | 1 << block)
        self.loop_of: list[Cycle | None] = [None] * len(order)  # by block, the innermost
        self._find_loops()

    def _give_single_entries(self, order: list[int], edges: dict[int, list[int]]) -> bool:
        """Send all entries of an irreducible loop to one header. Returns whether there was any.

        A compiler makes these by copying a loop's first test to before the loop, so the header is
        the block at which the ways back to the entries part.
        """
        repaired: set[int] = set()
        for loop in dict.fromkeys(filter(None, self.loop_of)):
            if loop.header in repaired or self._is_reducible(loop):
                continue
            around = next((it for it in loop.outwards() if self._is_reducible(it)), None)
            within = around.blocks - {around.header} if around else set(range(len(order)))
            ahead = reach([loop.header], partial(_among, within, self.successors))
            cycle = reach([loop.header], partial(_among, ahead, self.predecessors))
            ways_in = [
                (a, b) for b in sorted(cycle) for a in self.predecessors[b] if a not in cycle
            ]
            trails = [self._trail(entry, cycle) for _, entry in ways_in] or [[loop.header]]
            shared = (each for each in trails[0] if all(each in trail for trail in trails))
            header = order[next(shared, trails[0][0])]
            for source, entry in ways_in:
                kept = (each for each in edges[order[source]] if each != order[entry])
                edges[order[source]] = [*dict.fromkeys((*kept, header))]
            self._redirected.add(header)
            repaired |= cycle
        return bool(repaired)

    def _trail(self, block: int, within: set[int]) -> list[int]:
        """The blocks back from this one, for as long as there is only one way back."""
        trail = [block]
        while len(earlier := _among(within, self.predecessors, trail[-1])) == 1:
            if earlier[0] in trail:
                break
            trail += earlier
        return trail

    def _is_reducible(self, loop: Cycle) -> bool:
        return all(self.dominates(loop.header, each) for each in loop.latches)

    def has_one_entry(self, loop: Cycle) -> bool:
        """Whether the code really enters the loop only at its header."""
        return self._is_reducible(loop) and self.spans[loop.header].start not in self._redirected

    def with_first_latch(self, loop: Cycle) -> tuple["Forest", Cycle]:
        """A copy in which the ways round by the first branch back are a loop of their own."""
        latch = min(loop.latches, key=lambda it: self.spans[it].start)
        within = partial(_among, loop.blocks, self.predecessors)
        blocks = sorted(reach([latch], lambda it: within(it) if it != loop.header else ()))
        members = np.isin(np.arange(len(self.spans)), blocks)
        own = [each for each in blocks if self.loop_of[each] is loop]
        size = sum(len(self.spans[each]) for each in blocks)
        inner, forest = Cycle(loop.header, [latch], members, size, loop, own), copy(self)
        forest.loop_of = [inner if n in own else it for n, it in enumerate(self.loop_of)]
        return forest, inner

    def block_at(self, index: int) -> int | None:
        """The block of an instruction; None if no known path leads there."""
        return self._number.get(self._starts[bisect_right(self._starts, index) - 1])

    def entries(self, block: int) -> list[int]:
        """A block's predecessors, back edges aside."""
        return [each for each in self.predecessors[block] if each < block]

    def dominates(self, first: int, second: int) -> bool:
        return bool(self._dominators[second] >> first & 1)

    def aborts(self, block: int) -> bool:
        """Whether it is the failure of a check, which ends in a call that never returns."""
        span = self.spans[block]
        return not self.successors[block] and self.function.instruction(span[-1]).effect.is_call

    def always_runs(self, block: int, loop: Cycle) -> bool:
        """Whether every whole iteration passes through the block."""
        return all(self.dominates(block, latch) for latch in loop.latches)

    def _find_loops(self) -> None:
        latches = {
            header: found
            for header, sources in enumerate(self.predecessors)
            if (found := [each for each in sources if each >= header])
        }
        if not latches:
            return
        bodies = self._bodies(latches)
        sizes = np.array([len(span) for span in self.spans])
        innermost = np.full(len(sizes), -1)
        loops: list[Cycle] = []
        for number, (header, body) in enumerate(zip(latches, bodies, strict=True)):
            parent = loops[innermost[header]] if innermost[header] >= 0 else None
            loops.append(Cycle(header, latches[header], body, int(sizes[body].sum()), parent))
            innermost[body] = number
        for loop in reversed(loops):
            if loop.parent:  # only a loop with two entries adds any
                loop.parent.members |= loop.members
        for block, number in enumerate(innermost.tolist()):
            if number >= 0:
                self.loop_of[block] = loops[number]
                loops[number].own.append(block)

    def _bodies(self, latches: dict[int, list[int]]) -> Mask:
        """For each header, the later blocks that lie on a way from it to a latch.

        All loops are followed at once, a bit each, as an interpreter has hundreds around a block.
        """
        count = len(self.spans)
        own = [0] * count  # each header's bit
        back = [0] * count
        for number, (header, sources) in enumerate(latches.items()):
            own[header] = 1 << number
            for latch in sources:
                back[latch] |= 1 << number
        begun = list(accumulate(own))
        blocks = range(min(latches), max(map(max, latches.values())) + 1)
        _spread(back, blocks[::-1], self.successors, begun, own)
        ahead = own.copy()
        _spread(ahead, blocks, self.predecessors, back, [0] * count)
        width = (len(latches) + 7) // 8
        packed = np.frombuffer(b"".join(it.to_bytes(width, "little") for it in ahead), np.uint8)
        bits = np.unpackbits(packed.reshape(count, width).T, 0, len(latches), "little")
        return np.ascontiguousarray(bits).view(bool)


forest_of = lru_cache(maxsize=256)(Forest)


def _spread(
    bits: list[int], order: range, sources: list[list[int]], allowed: list[int], stopped: list[int]
) -> None:
    """Give each block those bits of its sources that it is `allowed`, until nothing changes.

    A block does not pass on its `stopped` bits.
    """
    passed = [it & ~stop for it, stop in zip(bits, stopped, strict=True)]
    has_changed = True
    while has_changed:
        has_changed = False
        for block in order:
            if not (lacking := allowed[block] & ~bits[block]):
                continue
            offered = 0
            for source in sources[block]:
                offered |= passed[source]
            if new := offered & lacking:
                bits[block] |= new
                passed[block] |= new & ~stopped[block]
                has_changed = True


def _among(blocks: set[int], neighbours: list[list[int]], block: int) -> list[int]:
    return [each for each in neighbours[block] if each in blocks]


def _edges(function: Function, spans: dict[int, range]) -> dict[int, list[int]]:
    """Each block's successors. A jump table may lead to any block that nothing else leads to."""
    edges = {start: [*dict.fromkeys(function.successors(it[-1]))] for start, it in spans.items()}
    ends = (start for start, following in edges.items() if not following)
    tables = [it for it in ends if _COMPUTED_JUMP.match(function.instruction(spans[it][-1]).text)]
    if tables:
        reached = {0}.union(*edges.values())
        cases = [
            start
            for start in spans.keys() - reached
            if not _PADDING.match(function.instruction(spans[start][-1]).text)
        ]
        edges |= dict.fromkeys(tables, sorted(cases))
    return edges


def _reverse_postorder(edges: dict[int, list[int]]) -> list[int]:
    order, seen, pending = [], {0}, [(0, iter(edges[0]))]
    while pending:
        for following in pending[-1][1]:
            if following not in seen:
                seen.add(following)
                pending.append((following, iter(edges[following])))
                break
        else:
            order.append(pending.pop()[0])
    return order[::-1]
