"""Scalar evolution: what every register and frame slot holds at each instruction of a nest.

Each instruction is executed symbolically once. A loop's header gives all that the loop writes a new
symbol, as in SSA form, so that a value is a linear form over symbols. A symbol whose next value is
itself plus an invariant is an induction variable. Counters are taken not to overflow.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from hpcprof.unwind.access.nests.calls import with_real_clobbers
from hpcprof.unwind.access.nests.forest import Cycle, Forest
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.graph import reach
from hpcprof.unwind.instructions.instruction import Instruction, Operand
from hpcprof.unwind.instructions.values import (
    CONDITION,
    ZERO,
    Atom,
    Kind,
    Value,
    add,
    is_extension,
    multiply,
    of,
    register,
)

_COPY = re.compile(r"v?mov(s?[dq]|dq[au]\d*|[au]p[sd]|ss) |fmov |m[tf]vsrd ")
_COUNTER_BITS = 32
_DEEPEST = 40  # symbols followed back for a step


class Slot(NamedTuple):
    """A place in the frame. An offset from the stack pointer is from its value at the start."""

    base: int
    offset: int


Location = int | Slot  # a register's number, or a slot
Holders = dict[Atom, list[tuple[Location, Value, int]]]  # by newest symbol, with its factor


class Origin(Enum):
    INPUT = auto()  # what a location held as the region began
    HEADER = auto()  # what it held as an iteration began
    JOIN = auto()  # one of `inputs`, by the path taken
    LOAD = auto()  # from the address `inputs[0]`
    PRODUCT = auto()
    RESULT = auto()  # of an instruction that is not linear


class Symbol(NamedTuple):
    origin: Origin
    inputs: tuple[Value, ...] = ()  # of a HEADER: its value before the loop, if it has just one
    instruction: int = -1  # the instruction that made it; of a JOIN, the one that follows it
    loop: Cycle | None = None  # the innermost in which it is made
    location: Location = -1


class State(NamedTuple):
    """What the locations hold; those not listed are as the region began. It is never changed."""

    registers: dict[int, Value]
    slots: dict[Slot, Value]
    pushed: int  # the stack pointer's distance from its value at the start


class Access(NamedTuple):
    instruction: int
    operand: Operand
    address: Value
    stored: Value | None


class Evolution:
    """The values in some blocks of a function: a loop with all that it holds, or more."""

    def __init__(self, binary: Binary, forest: Forest, blocks: Iterable[int]) -> None:
        self.forest, self.blocks = forest, sorted(blocks)
        function = forest.function
        self.architecture = function.isa.architecture
        self.code: dict[int, Instruction] = {
            index: with_real_clobbers(binary, function.instruction(index))
            for it in self.blocks
            for index in forest.spans[it]
        }
        self.symbols: list[Symbol] = []
        self.inputs: dict[Location, Value] = {}
        self.before: dict[int, State] = {}  # by instruction
        self.after: dict[int, State] = {}  # by block
        self.accesses: dict[int, list[Access]] = {}  # by block; frame slots aside
        self.carried: dict[Cycle, dict[Location, Value]] = {}  # each loop's HEADER symbols
        # A compiler uses one slot for variables of several sizes, so a size goes by the contents.
        self._sizes: dict[Slot, dict[Value, int]] = defaultdict(dict)
        self.slot_holders: dict[int, Holders] = {}  # for readings, by the id of a state's slots
        self._known: dict[object, Value] = {}
        self._steps: dict[tuple[int, Cycle], Value | None] = {}
        self._stored: dict[Cycle, set[Value]] = {}
        self._frame_bases = self._find_frame_bases()
        self._written = self._find_writes()
        for block in self.blocks:
            self._run(block)

    def held(self, state: State, location: Location) -> Value:
        table = state.slots if isinstance(location, Slot) else state.registers
        if (value := table.get(location)) is not None:  # type: ignore[arg-type]
            return value
        if location not in self.inputs:
            self.inputs[location] = self._new(Symbol(Origin.INPUT, location=location))
        return self.inputs[location]

    def symbol(self, atom: Atom) -> Symbol:
        return self.symbols[atom.detail]

    def value_of(self, symbol: int) -> Value:
        return of(Atom(Kind.OPAQUE, symbol))

    def next_values(self, symbol: Symbol) -> set[Value]:
        """What a HEADER symbol's location holds at the end of an iteration, over all paths."""
        assert symbol.loop
        ends = (self.held(self.after[latch], symbol.location) for latch in symbol.loop.latches)
        return {self.settled(each, symbol.loop) for each in ends}

    def settled(self, value: Value, loop: Cycle) -> Value:
        """A value without the symbols of what inner loops only save and restore, around a call."""
        for atom, factor in value.terms:
            if self._is_restored(atom, loop):
                before = self.settled(self.symbol(atom).inputs[0], loop)
                value = add(add(value, of(atom), -factor), before, factor)
        return value

    def _is_restored(self, atom: Atom, around: Cycle) -> bool:
        origin, _, _, inner, _ = self.symbol(atom)
        if origin is not Origin.HEADER or not inner or inner is around:
            return False
        return inner.header in around.blocks and self.step(of(atom), inner) == ZERO

    def slot_bytes(self, slot: Slot, contents: Value) -> int:
        """The size of what a slot holds; 0 if it is in doubt."""
        sizes = self._sizes[slot]
        if contents in sizes:
            return sizes[contents]
        first, *others = set(sizes.values()) or {0}
        return 0 if others else first

    def step(self, value: Value, loop: Cycle, depth: int = 0) -> Value | None:
        """A value's change in one iteration: ZERO if invariant, None if not a steady one."""
        total = ZERO
        for atom, factor in value.terms:
            key = atom.detail, loop
            if key not in self._steps:
                self._steps[key] = None  # stands if the symbol turns out to depend on itself
                self._steps[key] = self._step(atom, loop, depth + 1) if depth < _DEEPEST else None
            if (step := self._steps[key]) is None:
                return None
            total = add(total, step, factor)
        return total

    def _step(self, atom: Atom, loop: Cycle, depth: int) -> Value | None:
        symbol = self.symbol(atom)
        if not symbol.loop or symbol.loop.header not in loop.blocks:
            return ZERO
        if self._is_restored(atom, loop):
            return self.step(symbol.inputs[0], loop, depth)
        if symbol.origin is Origin.HEADER:
            following, *others = self.next_values(symbol)
            if symbol.loop is not loop or others:
                return None
            step = add(following, of(atom), -1)
            if (atom, -1) in step.terms:  # it may be a copy of another, one iteration behind
                return self.step(following, loop, depth)
            return step if self.step(step, loop, depth) == ZERO else None
        steps = [self.step(each, loop, depth) for each in symbol.inputs]
        if symbol.origin is Origin.PRODUCT and steps.count(ZERO) == 1:
            moving = steps[0] == ZERO
            by = steps[moving]
            return by and self.product(symbol.inputs[not moving], by, -1, None)
        if symbol.origin is Origin.LOAD and symbol.inputs[0] in self._stores_in(loop):
            return None
        return ZERO if steps and all(each == ZERO for each in steps) else None

    def _stores_in(self, loop: Cycle) -> set[Value]:
        if loop not in self._stored:
            accesses = (each for block in loop.blocks for each in self.accesses[block])
            self._stored[loop] = {each.address for each in accesses if each.stored is not None}
        return self._stored[loop]

    def at_entry(self, value: Value, loop: Cycle) -> Value | None:
        """A steady value in the loop's first iteration."""
        result = Value(value.constant)
        for atom, factor in value.terms:
            symbol, term = self.symbol(atom), of(atom)
            if self.step(term, loop) != ZERO:
                if symbol.origin is not Origin.HEADER or not symbol.inputs:
                    return None
                term = symbol.inputs[0]
            result = add(result, term, factor)
        return result

    def loaded(self, address: Value) -> Value | None:
        """The symbol for what is loaded from an address, if any instruction loads it."""
        return self._known.get(address)

    def sources(self, value: Value, loop: Cycle | None, carried: bool = False) -> set[int]:
        """The symbols that a value is made from, and that vary in the loop, if one is given.

        With `carried`, those of earlier iterations too.
        """

        def varying(values: Iterable[Value]) -> list[int]:
            return [
                atom.detail
                for each in values
                for atom, _ in each.terms
                if not loop or self.step(of(atom), loop) != ZERO
            ]

        def earlier(at: int) -> list[int]:
            symbol = self.symbols[at]
            if symbol.origin is Origin.HEADER and symbol.loop is loop:
                return varying(self.next_values(symbol)) if carried else []
            return varying(symbol.inputs)

        return reach(varying([value]), earlier)

    def _find_frame_bases(self) -> set[int]:
        """The stack pointer, and the frame pointer unless a loop has other uses for it."""
        pointer, forest = self.architecture.frame_pointer, self.forest
        setting = (forest.function.instruction(index).effect for index in forest.spans[0])
        stack = register(self.architecture.sp).terms
        is_set = any(n == pointer and it.terms == stack for e in setting for n, it in e.writes)
        return {self.architecture.sp, pointer} if is_set else {self.architecture.sp}

    def _slot(self, address: Value, pushed: int) -> Slot | None:
        base = address.atom
        if not base or base.kind is not Kind.REGISTER or base.detail not in self._frame_bases:
            return None
        return Slot(base.detail, address.constant + pushed * (base.detail == self.architecture.sp))

    def _push(self, instruction: Instruction) -> int:
        pointer = self.architecture.sp
        for written, value in instruction.effect.writes:
            if written == pointer and value.terms == register(pointer).terms:
                return value.constant
        return 0

    def _find_writes(self) -> dict[int, set[Location]]:
        written: dict[int, set[Location]] = {}
        depths: dict[int, int] = {}
        for block in self.blocks:
            pushed = next((depths[it] for it in self.forest.entries(block) if it in depths), 0)
            places = written[block] = set()
            for index in self.forest.spans[block]:
                effect = self.code[index].effect
                places.update(each for each, _ in effect.writes)
                for operand in effect.operands:
                    if operand.stored is not None and (slot := self._slot(operand.address, pushed)):
                        places.add(slot)
                pushed += self._push(self.code[index])
            depths[block] = pushed
        return written

    def _new(self, symbol: Symbol) -> Value:
        self.symbols.append(symbol)
        return self.value_of(len(self.symbols) - 1)

    def _enter(self, block: int, loop: Cycle | None) -> State:
        """The state as a block begins."""
        ends = [self.after[each] for each in self.forest.entries(block) if each in self.after]
        first, *others = ends or [State({}, {}, 0)]
        changed: dict[Location, Value] = {}
        differing: set[Location] = set()
        for other in others:
            differing.update(it for it, _ in first.registers.items() ^ other.registers.items())
            if other.slots is not first.slots:
                differing.update(it for it, _ in first.slots.items() ^ other.slots.items())
        around = loop.parent if loop and loop.header == block else loop
        for location in differing:
            values = tuple(dict.fromkeys(self.held(each, location) for each in ends))
            changed[location] = self._new(
                Symbol(Origin.JOIN, values, self.forest.spans[block].start, around, location)
            )
        if loop and loop.header == block and self._written.keys() >= loop.blocks:
            carried = self.carried[loop] = {}
            places = set[Location]().union(*(self._written[each] for each in loop.blocks))
            for location in sorted(places - {self.architecture.sp}, key=str):
                start = changed.get(location) or self.held(first, location)
                carried[location] = self._new(Symbol(Origin.HEADER, (start,), -1, loop, location))
            changed |= carried
        if not changed:
            return first
        slots = {at: value for at, value in changed.items() if isinstance(at, Slot)}
        registers = {at: value for at, value in changed.items() if not isinstance(at, Slot)}
        kept = first.slots | slots if slots else first.slots
        return State(first.registers | registers, kept, first.pushed)

    def _run(self, block: int) -> None:
        loop = self.forest.loop_of[block]
        state, accesses = self._enter(block, loop), []
        for index in self.forest.spans[block]:
            self.before[index] = state
            instruction = self.code[index]
            effect, slots, made = instruction.effect, state.slots, dict[Atom, Value]()
            for operand in effect.operands:
                stored = operand.stored and self._evaluate(operand.stored, state, index, loop, made)
                if slot := self._slot(operand.address, state.pushed):
                    if stored:
                        self._sizes[slot].setdefault(stored, operand.width)
                        slots = slots | {slot: stored}
                else:
                    address = self._evaluate(operand.address, state, index, loop, made)
                    accesses.append(Access(index, operand, address, stored))
            if effect.writes or slots is not state.slots:
                registers = state.registers.copy()
                for written, value in effect.writes:
                    registers[written] = self._evaluate(value, state, index, loop, made)
                state = State(registers, slots, state.pushed + self._push(instruction))
        self.after[block], self.accesses[block] = state, accesses

    def _evaluate(
        self, value: Value, state: State, index: int, loop: Cycle | None, made: dict[Atom, Value]
    ) -> Value:
        result = Value(value.constant)
        for atom, factor in value.terms:
            if atom.kind is Kind.REGISTER:
                term = state.registers.get(atom.detail) or self.held(state, atom.detail)
            elif atom in made:
                term = made[atom]
            elif atom.kind is Kind.LOAD and (slot := self._slot(atom.inputs[0], state.pushed)):
                term = self.held(state, slot)
                self._sizes[slot].setdefault(term, atom.detail // 8)
            else:
                inputs = [self._evaluate(each, state, index, loop, made) for each in atom.inputs]
                term = made[atom] = self._apply(atom, inputs, index, loop)
            result = term if result == ZERO and factor == 1 else add(result, term, factor)
        return result

    def _apply(self, atom: Atom, inputs: list[Value], index: int, loop: Cycle | None) -> Value:
        if is_extension(atom, _COUNTER_BITS):
            return inputs[0]
        if atom.kind is Kind.PRODUCT:
            return self.product(inputs[0], inputs[1], index, loop)
        if atom.kind is not Kind.LOAD:
            # Compilers keep addresses in vector registers when they run out of others.
            if len(set(inputs)) == 1 and _COPY.match(self.code[index].text):
                return inputs[0]
            return self._new(Symbol(Origin.RESULT, tuple(inputs), index, loop))
        known = self._known.get(inputs[0])
        if not known or self.symbol(next(iter(known.terms))[0]).loop is not loop:
            known = self._known[inputs[0]] = self._new(Symbol(Origin.LOAD, (*inputs,), index, loop))
        return known

    def product(self, left: Value, right: Value, index: int, loop: Cycle | None) -> Value:
        if not left.terms or not right.terms:
            return multiply(left, right)
        return self._new(Symbol(Origin.PRODUCT, (left, right), index, loop))

    def comparison(self, block: int) -> Value | None:
        """The difference that the branch at the end of a block compares with zero."""
        state = self.after[block]
        if (flags := state.registers.get(CONDITION)) is None:
            return None
        if (atom := flags.atom) and (symbol := self.symbol(atom)).origin is Origin.RESULT:
            if self.code[symbol.instruction].text.startswith("cmp") and len(symbol.inputs) == 2:
                return add(symbol.inputs[0], symbol.inputs[1], -1)
            if self.code[symbol.instruction].text.startswith("test") and len({*symbol.inputs}) == 1:
                return symbol.inputs[0]
        return flags
