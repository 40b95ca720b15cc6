"""Finds the loops around sampled instructions, and studies those that turn out to be hot."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.code.roles import classify
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.access.nests.calls import callee_name
from hpcprof.unwind.access.nests.counting import Counters
from hpcprof.unwind.access.nests.evolution import Evolution
from hpcprof.unwind.access.nests.forest import Cycle, Forest, forest_of
from hpcprof.unwind.access.nests.streams import Stream, find_streams, split_distant
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import function_at
from hpcprof.unwind.instructions.values import Value

_FEWEST_SAMPLES, _LEAST_SHARE = 8, 0.004  # for a function or a nest to be worth studying
_NEXT_CHUNK = re.compile(r"GOMP_loop_\w+_next|__kmpc_dispatch_next")
_KERNEL_BLOCKS = 2
_PACKAGE_BLOCKS = 8  # in a Python package, whose loops check their indices as they go
# In instructions:
_LONGEST_FUNCTION = 40_000
_LONGEST_NEST = 4000
_SHORT_FUNCTION = 300  # studied whole, and so as a part of its caller's loop
_MOSTLY_NEST = 3  # times the nest: a function no longer than this is studied whole too
SHORT_NEST = 400  # studied even if it only repeats the loops of other functions
_LONGEST_LEAD_IN = 60  # before a nest, where its counters are set


class Spot(NamedTuple):
    """Where a stream stood at one sample."""

    object: int
    address: int
    is_exact: bool
    block: int  # the address of its block, or 0
    step: int | None
    counters: tuple[float | None, ...]  # of its own loop, and of the one around
    thread: int = 0
    run: int = 0  # bytes that it passes in one entry into its loop; 0 if unknown
    pitch: int = 0  # and those from one entry's start to the next


class Hop(NamedTuple):
    """How far a steady stream's address lay from that at the thread's previous sample."""

    bytes: int
    period: int


@dataclass(eq=False)
class Loop:
    """A studied loop, and what the samples have shown of it. Periods allow for skipped samples."""

    binary: Binary
    evolution: Evolution
    cycle: Cycle
    parent: "Loop | None"
    block_samples: Counter[int]  # shared by the whole nest
    samples: int = 0  # in its own blocks, or in a short loop within it
    own_samples: int = 0
    own_period: float = 0  # there, and in callees that have no studied loop
    call_period: float = 0
    probes: list[tuple[float, list[Spot]]] = field(default_factory=list)  # weight; by stream
    hits: dict[int, list[Spot]] = field(default_factory=lambda: defaultdict(list))  # by stream
    hops: dict[int, list[Hop]] = field(default_factory=lambda: defaultdict(list))  # by stream
    # The period sampled, by access and object.
    waits: dict[int, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    threads: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # by window
    inner: list["Loop"] = field(default_factory=list)
    last_trips: list[float] = field(default_factory=list)  # read just after it had ended

    @property
    def own_share(self) -> float:
        """The part of its time that is not in callees, erring upwards by three samples."""
        return min(1 - self.call_period / (self.own_period or 1) + 3 / (self.own_samples or 1), 1)

    @cached_property
    def counters(self) -> Counters:
        return Counters(self.evolution, self.cycle)

    @cached_property
    def streams(self) -> list[Stream]:
        found = find_streams(self.evolution, self.cycle)
        return [part for stream in found for part in split_distant(stream)]

    @cached_property
    def pitches(self) -> list[Value | None]:
        """By stream: how far its start moves in one iteration of the loop around."""
        evolution, around = self.evolution, self.cycle.parent
        if not around or around not in evolution.carried:
            return [None] * len(self.streams)
        starts = (evolution.at_entry(each.address, self.cycle) for each in self.streams)
        return [start and evolution.step(start, around) for start in starts]

    @cached_property
    def stream_of(self) -> dict[int, int]:
        """By the index of an access."""
        return {it.instruction: n for n, stream in enumerate(self.streams) for it in stream.touches}

    @cached_property
    def is_dealt(self) -> bool:
        """Whether each entry takes a chunk of iterations from OpenMP's dynamic scheduler."""
        evolution, around = self.evolution, self.parent
        spans = (evolution.forest.spans[block] for block in (around.cycle.own if around else ()))
        callees = (callee_name(self.binary, evolution.code[at]) for span in spans for at in span)
        return any(map(_NEXT_CHUNK.match, callees))

    @cached_property
    def closing(self) -> int:
        """The linked address of its last branch back."""
        forest = self.evolution.forest
        return forest.function.address(max(forest.spans[it][-1] for it in self.cycle.latches))


class Place(NamedTuple):
    """An instruction in a studied loop."""

    loop: Loop
    instruction: int
    block: int


_Start = tuple[Binary, int]  # of a function


class Catalog:
    def __init__(self) -> None:
        self.loops: dict[Cycle, Loop] = {}
        self._starts: dict[tuple[Binary, int], _Start | None] = {}
        self._forests: dict[_Start, Forest | None] = {}
        self._counts: Counter[_Start | Cycle] = Counter()
        self._once: dict[tuple[Binary, int], bool] = {}
        self._total = 0

    def count(self, samples: int) -> None:
        self._total += samples

    def places(
        self, addresses: Counter[tuple[Binary, int]], longest: int = _LONGEST_NEST
    ) -> dict[tuple[Binary, int], Place]:
        """Count samples at these linked addresses, and find those that lie in a studied loop."""
        for key, samples in addresses.items():
            if start := self._start(key):
                self._counts[start] += samples
        in_loops = {}
        for key, samples in addresses.items():
            forest = self._forest(start) if (start := self._starts[key]) else None
            if not forest or _role(key[0]) in (Role.RUNTIME, Role.LOADER):
                continue
            index = forest.function.index_around(key[1])
            block = forest.block_at(index)
            if block is not None and (cycle := forest.loop_of[block]):
                roots = [it for it in cycle.outwards() if it.size <= _LONGEST_NEST]
                if _role(key[0]) is Role.LANGUAGE:
                    # The loops of memcpy count. Those of malloc are part of its caller's work.
                    most = _PACKAGE_BLOCKS if "-packages/" in key[0].path else _KERNEL_BLOCKS
                    roots = [it for it in roots[:1] if _is_kernel(forest, it, most)]
                if roots:
                    self._counts[roots[-1]] += samples
                    in_loops[key] = forest, index, block, cycle, roots[-1]
        found = {}
        for key, (forest, index, block, cycle, root) in in_loops.items():
            if root not in self.loops and root.size <= longest and self._is_hot(root):
                self._study(key[0], forest, root)
            if cycle in self.loops:
                found[key] = Place(self.loops[cycle], index, block)
        return found

    def runs_once(self, key: tuple[Binary, int]) -> bool:
        """Whether an instruction runs exactly once in each call of its function that returns."""
        if is_shim(key[0].path):
            return True  # its hooks pass each call on
        if key not in self._once:
            start = self._start(key)
            if not start or not (forest := self._forest(start)):
                return False
            block = forest.block_at(forest.function.index_around(key[1]))
            ends = (it for it, following in enumerate(forest.successors) if not following)
            self._once[key] = (
                block is not None
                and not forest.loop_of[block]
                and all(forest.dominates(block, it) or forest.aborts(it) for it in ends)
            )
        return self._once[key]

    def _is_hot(self, key: _Start | Cycle) -> bool:
        return self._counts[key] >= max(_FEWEST_SAMPLES, _LEAST_SHARE * self._total)

    def _start(self, key: tuple[Binary, int]) -> _Start | None:
        if key not in self._starts:
            bounds = None if is_shim(key[0].path) else key[0].function_bounds(key[1])
            self._starts[key] = (key[0], bounds[0]) if bounds else None
        return self._starts[key]

    def _forest(self, start: _Start) -> Forest | None:
        if start not in self._forests and self._is_hot(start):
            function = function_at(*start)
            is_usable = function and len(function) <= _LONGEST_FUNCTION
            self._forests[start] = forest_of(function) if function and is_usable else None
        return self._forests.get(start)

    def _study(self, binary: Binary, forest: Forest, root: Cycle) -> None:
        longest = max(_SHORT_FUNCTION, min(_MOSTLY_NEST * root.size, _LONGEST_NEST // 2))
        is_short = len(forest.function) <= longest and _role(binary) is not Role.LANGUAGE
        blocks = range(len(forest.spans)) if is_short else root.blocks | _lead_in(forest, root)
        evolution, samples = Evolution(binary, forest, blocks), Counter[int]()
        for cycle in evolution.carried:  # outer ones come first
            if (is_short or cycle.header in root.blocks) and cycle not in self.loops:
                parent = self.loops.get(cycle.parent) if cycle.parent else None
                self.loops[cycle] = Loop(binary, evolution, cycle, parent, samples)
                if parent and parent.evolution is evolution:
                    parent.inner.append(self.loops[cycle])


@lru_cache(maxsize=256)
def _role(binary: Binary) -> Role:
    return classify(binary.path, "loop", "")


@lru_cache(maxsize=256)
def _is_kernel(forest: Forest, loop: Cycle, most_blocks: int) -> bool:
    """Whether a loop is a few blocks that call nothing."""
    if len(loop.blocks) > most_blocks:
        return False
    indices = (index for block in loop.blocks for index in forest.spans[block])
    return not any(forest.function.instruction(index).effect.is_call for index in indices)


def _lead_in(forest: Forest, root: Cycle) -> set[int]:
    """The blocks that lead straight to a loop."""
    blocks, block = set[int](), root.header
    while len(entries := forest.entries(block)) == 1:
        (block,) = entries
        size = sum(len(forest.spans[each]) for each in blocks)
        if forest.loop_of[block] is not root.parent or size > _LONGEST_LEAD_IN:
            break
        blocks.add(block)
    return blocks
