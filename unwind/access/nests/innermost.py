"""The innermost loop around an instruction, and the stride and address of each of its accesses.

Strides come from the code, since samples lie too far apart to show them.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from hpcprof.unwind.access.frame import slot_origins
from hpcprof.unwind.access.nests.counting import Counters
from hpcprof.unwind.access.nests.evolution import Evolution
from hpcprof.unwind.access.nests.forest import Cycle, Forest, forest_of
from hpcprof.unwind.access.nests.readings import Frame, Reading
from hpcprof.unwind.access.nests.streams import Motion, Stream, Touch, find_streams
from hpcprof.unwind.access.sites import AccessSite
from hpcprof.unwind.access.strides import undo_unrolling
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import Function
from hpcprof.unwind.instructions.values import ZERO, Value, offset

# In instructions; beyond these, finding and studying a loop takes too long.
_LONGEST_FUNCTION, _LONGEST_LOOP = 12_000, 4000


@dataclass(frozen=True)
class LoopAccess:
    site: AccessSite
    # Accesses of one group lie `offset` bytes from one moving base: members of one array element,
    # or its neighbours.
    group: int
    offset: int = 0
    # Bytes from one access to the next of the same kind, unrolling undone: `site.width` for a dense
    # sweep, vectors included, and 0 for a fixed address. None if it is not a constant.
    stride: int | None = 0
    has_variable_stride: bool = False  # loop-invariant but not constant: see `Located.stride`
    copies: int = 1  # the unroll factor: strides in one iteration of the compiled loop
    indirect: bool = False  # the address depends on a value that the loop loads
    chases: bool = False  # its element's address was loaded from the previous element


class Located(NamedTuple):
    """Where an access stood at one sample."""

    site: AccessSite
    address: int  # 0 if unknown
    is_exact: bool  # or else it may be the start of the array
    stride: int  # as in `LoopAccess`; 0 where it varies or is unknown


class InnermostLoop:
    """Instructions go by their index. Those of an inner loop are in `body`, but not in `own`."""

    def __init__(self, binary: Binary, forest: Forest, cycle: Cycle) -> None:
        self.binary, self.function = binary, forest.function
        self._forest, self._cycle = forest, cycle
        self.body = sorted(index for block in cycle.blocks for index in forest.spans[block])
        self.own = sorted(index for block in cycle.own for index in forest.spans[block])

    @cached_property
    def accesses(self) -> list[LoopAccess]:
        """Sampled or not, but none of an inner loop."""
        found = {each.site: each for members in self._moving for each in members}
        for index in self.own:
            instruction = self.function.instruction(index)
            for position in range(len(instruction.effect.operands)):
                site = AccessSite.of(self.binary, instruction, position)
                stride = None if instruction.effect.is_call else 0
                found.setdefault(site, LoopAccess(site, -1 - len(found), stride=stride))
        return sorted(found.values(), key=lambda it: (it.site.address, it.site.operand))

    @cached_property
    def nested_at_header(self) -> "InnermostLoop | None":
        """The inner loop that shares this loop's header, if any, as clang may emit."""
        if len(self._cycle.latches) == 1 or self._advances:
            return None
        inner = InnermostLoop(self.binary, *self._forest.with_first_latch(self._cycle))
        return inner if inner.own == inner.body and inner._advances else None

    @property
    def _advances(self) -> bool:
        return any(each.motion is Motion.STEADY for each in self._streams)

    def reading(self, address: int, frame: Frame, bias: int) -> Reading | None:
        """The values at a sample; None if its linked address is not in the loop's own code."""
        index = self.function.index(address)
        block = None if index is None else self._forest.block_at(index)
        if index is None or block is None or self._forest.loop_of[block] is not self._cycle:
            return None
        return Reading(self._evolution, index, frame, bias)

    def iterations_left(self, reading: Reading) -> float | None:
        """This tells a sweep down a whole column from one within a tile, at the same stride."""
        return self._counters.read(reading).left

    def locate(self, reading: Reading) -> list[Located]:
        """All the accesses that move."""
        found = []
        for stream, members in zip(self._streams, self._moving, strict=True):
            if stream.motion is not Motion.FIXED:
                start, is_exact, step = stream.read(reading)
                for each in members:
                    address = max(start + each.offset * is_exact, 0)
                    found.append(Located(each.site, address, is_exact, (step or 0) // each.copies))
        # An unrolled loop may keep a pointer for each copy, which only the sampled values show.
        alike: dict[tuple[int, int, bool], dict[int, Value]] = {}
        for n, (site, address, is_exact, stride) in enumerate(found):
            if is_exact and stride:
                alike.setdefault((stride, site.width, site.is_store), {})[n] = Value(address)
        for (stride, _, _), addresses in alike.items():
            for n, (finer, _) in undo_unrolling(addresses, Value(stride)).items():
                found[n] = found[n]._replace(stride=finer.constant)
        return found

    @cached_property
    def _evolution(self) -> Evolution:
        # An unoptimised leaf keeps its arguments in the red zone, which no sample holds. Only its
        # first block shows which registers still have them.
        is_whole = slot_origins(self.function).copies
        blocks = range(len(self._forest.spans)) if is_whole else self._cycle.blocks
        return Evolution(self.binary, self._forest, blocks)

    @cached_property
    def _streams(self) -> list[Stream]:
        return find_streams(self._evolution, self._cycle)

    @cached_property
    def _counters(self) -> Counters:
        return Counters(self._evolution, self._cycle)

    @cached_property
    def _moving(self) -> list[list[LoopAccess]]:
        """By stream."""
        alike: dict[tuple[Value, int, bool], dict[Touch, Value]] = {}
        for stream in self._streams:
            for touch in stream.touches if stream.step else ():
                kind = stream.step or ZERO, touch.width, touch.stores
                alike.setdefault(kind, {})[touch] = offset(stream.address, touch.offset)
        strides: dict[Touch, tuple[Value, int]] = {}
        for (step, _, _), members in alike.items():
            strides |= undo_unrolling(members, step)

        def describe(group: int, motion: Motion, touch: Touch) -> LoopAccess:
            stride, copies = strides.get(touch, (None, 1))
            instruction = self.function.instruction(touch.instruction)
            return LoopAccess(
                AccessSite.of(self.binary, instruction, touch.operand),
                group,
                touch.offset,
                None if stride is None or stride.terms else stride.constant,
                has_variable_stride=bool(stride and stride.terms),
                copies=copies,
                indirect=motion in (Motion.INDIRECT, Motion.CHASE),
                chases=motion is Motion.CHASE,
            )

        return [
            [describe(group, stream.motion, touch) for touch in stream.touches]
            for group, stream in enumerate(self._streams)
        ]


_loop = lru_cache(maxsize=256)(InnermostLoop)


def innermost_loop(binary: Binary, function: Function, index: int) -> InnermostLoop | None:
    if len(function) > _LONGEST_FUNCTION or not function.may_loop(index):
        return None
    forest = forest_of(function)
    block = forest.block_at(index)
    cycle = None if block is None else forest.loop_of[block]
    if not cycle or cycle.size > _LONGEST_LOOP:
        return None
    loop = _loop(binary, forest, cycle)
    inner = loop.nested_at_header
    return loop if inner is None else inner if index in inner.body else None
