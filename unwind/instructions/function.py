"""A function's instructions and control-flow graph. Instructions are named by their index."""

import re
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Container
from functools import cache, cached_property, lru_cache
from itertools import takewhile

import numpy as np

from hpcprof.unwind.arch import NAMES
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.disassembler import decode
from hpcprof.unwind.instructions.instruction import (
    Effect,
    Instruction,
    InstructionSet,
    instruction_set,
    unknown,
)
from hpcprof.unwind.instructions.interpreter import Interpreter

LARGEST_FUNCTION = 4 << 20  # bytes
LONGEST_BLOCK = 48  # instructions followed back within a basic block
_ENDS = re.compile(r"(rep\w* )?ret|ud2|int3|hlt")


class Function:
    def __init__(self, isa: InstructionSet, start: int, code: bytes) -> None:
        self.isa, self.start, self.code = isa, start, code
        sizes = isa.sizes(code)
        skipped = (sizes == 0).nonzero()[0].tolist()
        if skipped:
            sizes[skipped] = 1
        ends = sizes.cumsum()
        offsets = ends - sizes
        sources, places, stops = isa.flow(np.frombuffer(code + bytes(8), np.uint8), offsets, sizes)
        targets = offsets.searchsorted(places)
        inside = offsets.take(targets, mode="clip") == places
        self._sources, self._targets = sources[inside], targets[inside]
        self._jumps = sources
        self._offsets = offsets.astype(np.int32).data
        self._stops = stops.tobytes()
        self._leaders = bytearray(b"\1" + self._stops)
        leaders = np.frombuffer(self._leaders, np.bool_)
        leaders[self._targets] = True
        for index in skipped:
            # The decoder may stay out of step until an instruction's length has passed.
            leaders[index : ends.searchsorted(ends[index] + isa.longest) + 1] = True

    def __len__(self) -> int:
        return len(self._offsets)

    def index(self, address: int) -> int | None:
        """The instruction that starts at a linked address."""
        index = bisect_left(self._offsets, address - self.start)
        return index if index < len(self) and self.address(index) == address else None

    def index_around(self, address: int) -> int:
        return bisect_right(self._offsets, address - self.start) - 1

    def address(self, index: int) -> int:
        offsets = self._offsets
        return self.start + (offsets[index] if index < len(offsets) else len(self.code))

    def instruction(self, index: int) -> Instruction:
        return _instruction(self, index)

    def is_leader(self, index: int) -> bool:
        """Whether the instruction starts a basic block."""
        return bool(self._leaders[index])

    def leaders(self) -> list[int]:
        return np.flatnonzero(np.frombuffer(self._leaders, np.bool_)[: len(self)]).tolist()

    def may_be_repeated(self, index: int) -> bool:
        """Whether it has a repeat prefix; quicker to tell than by decoding it."""
        return self.code[self._offsets[index]] in self.isa.repeat_prefixes

    def block_before(self, index: int) -> range:
        """The instructions before this one in its basic block."""
        leader = self._leaders.rfind(1, 0, index + 1)
        return range(max(leader, index - LONGEST_BLOCK), index)

    def state_before(self, index: int) -> Interpreter:
        """Execute `block_before` symbolically, from after its last call, which may write memory."""
        backwards = map(self.instruction, reversed(self.block_before(index)))
        return Interpreter(reversed([*takewhile(lambda each: not each.effect.is_call, backwards)]))

    @cached_property
    def branches(self) -> dict[int, int]:
        """From each branch that stays in the function to its target."""
        return dict(zip(self._sources.tolist(), self._targets.tolist(), strict=True))

    @cached_property
    def _arrivals(self) -> dict[int, list[int]]:
        arrivals: dict[int, list[int]] = {}
        for source, target in self.branches.items():
            arrivals.setdefault(target, []).append(source)
        return arrivals

    def branches_to(self, index: int) -> list[int]:
        return self._arrivals.get(index, [])

    def predecessors(self, index: int) -> list[int]:
        falls_in = index > 0 and not self._stops[index - 1]
        return self.branches_to(index) + [index - 1] * falls_in

    def successors(self, index: int) -> list[int]:
        following = [index + 1] if index + 1 < len(self) and not self._stops[index] else []
        return [*following, self.branches[index]] if index in self.branches else following

    def may_loop(self, index: int) -> bool:
        """Whether a backward branch spans the instruction: a cheap test for being in a loop."""
        return bool(((self._targets <= index) & (self._sources >= index)).any())

    def may_run_again(self, index: int) -> bool:
        """As `may_loop`, but also true if a jump table or a cold part could lead back."""
        leaving = {*self._jumps.tolist(), *(it for it in range(len(self)) if self._stops[it])}
        unknown_paths = (it for it in leaving - self.branches.keys() if it >= index)
        return self.may_loop(index) or any(
            not _ENDS.match(self.instruction(it).text) for it in unknown_paths
        )

    def path(
        self, first: int, last: int, longest: int, within: Container[int] | None = None
    ) -> list[int] | None:
        """A shortest path from after `first` up to and including `last`; they may be the same."""
        came_from: dict[int, int] = {}
        frontier = deque([first])
        while frontier and len(came_from) < longest and last not in came_from:
            here = frontier.popleft()
            for index in self.successors(here):
                if index not in came_from and (within is None or index in within):
                    came_from[index] = here
                    frontier.append(index)
        if last not in came_from:
            return None
        path = [last]
        while came_from[path[-1]] != first:
            path.append(came_from[path[-1]])
        return path[::-1]


@lru_cache(maxsize=16384)
def _instruction(function: Function, index: int) -> Instruction:
    start, end = function.address(index), function.address(index + 1)
    code = function.code[start - function.start : end - function.start]
    decoded = decode(function.isa, code, start)
    if decoded and decoded.size == len(code):
        return decoded
    return Instruction(start, len(code), "(unknown)", _anything(function.isa.architecture.sp))


@cache
def _anything(stack_pointer: int) -> Effect:
    return Effect(unknown(*(number for number in range(32) if number != stack_pointer)))


@lru_cache(maxsize=4096)
def _function(binary: Binary, start: int, end: int) -> Function | None:
    code = binary.read(start, end - start) if end - start <= LARGEST_FUNCTION else b""
    return Function(instruction_set(binary.architecture), start, code) if code else None


def function_at(binary: Binary, address: int) -> Function | None:
    bounds = binary.function_bounds(address) if binary.architecture in NAMES else None
    return _function(binary, *bounds) if bounds else None


def locate(binary: Binary, address: int) -> tuple[Function, int] | None:
    """The function around a linked address, and the instruction that starts there."""
    function = function_at(binary, address)
    if not function or (index := function.index(address)) is None:
        return None
    return function, index
