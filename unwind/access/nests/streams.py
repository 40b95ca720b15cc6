"""A loop's own accesses, grouped by the moving address from which they are offset."""

import re
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from hpcprof.unwind.access.nests.evolution import Access, Evolution, Origin, Symbol
from hpcprof.unwind.access.nests.forest import Cycle
from hpcprof.unwind.access.nests.readings import Reading
from hpcprof.unwind.instructions.arithmetic import arithmetic
from hpcprof.unwind.instructions.values import ZERO, Atom, Kind, Value, add, atoms, of, offset

_SELECT = re.compile(r"cmov|csel|isel")
_DEEPEST_CHOICE = 4
NEAR = 256  # bytes between accesses that are surely to neighbouring elements


class Motion(IntEnum):
    STEADY = 0
    FIXED = 1
    INDIRECT = 2
    CHASE = 3
    IRREGULAR = 4
    CREEPING = 5  # by steps that vary with the path taken, as in a merge


class Touch(NamedTuple):
    """One access of a stream."""

    instruction: int
    operand: int  # which of its memory operands
    block: int
    offset: int  # from the stream's address
    width: int
    lanes: int  # of a gather or scatter; otherwise 1
    loads: bool
    stores: bool
    is_atomic: bool


class Stream(NamedTuple):
    motion: Motion
    address: Value
    step: Value | None
    base: Value  # of one that is not steady: the part that may be its array's start
    array: object  # equal for streams that begin from the same pointer; None if that is not known
    touches: list[Touch]

    def read(self, reading: Reading) -> tuple[int, bool, int | None]:
        """An address or 0, whether it is the exact one, and the step."""
        step = reading(self.step) if self.step else None
        if (address := reading(self.address)) is not None:
            return address, True, step
        return (self.base.terms and reading(self.base)) or 0, False, step


def find_streams(evolution: Evolution, loop: Cycle) -> list[Stream]:
    alike: dict[object, list[tuple[int, Access]]] = {}
    typical = _typical(evolution, loop)
    for block in loop.own:
        for access in evolution.accesses[block]:
            if not evolution.code[access.instruction].effect.is_call:
                address = typical(access.address)
                alike.setdefault(address.terms, []).append(
                    (block, access._replace(address=address))
                )
    streams = []
    for members in alike.values():
        address = members[0][1].address
        step = evolution.step(address, loop)
        touches = [_touch(evolution, block, access, address) for block, access in members]
        if step == ZERO and not any(each.stores for each in touches):
            continue  # constants and array descriptors
        motion = _motion(evolution, loop, address, step)
        pointers = frozenset(
            (atom, factor)
            for atom, factor in address.terms
            if factor == 1 and evolution.step(of(atom), loop) == ZERO
        )
        base = Value(max(address.constant, 0) + touches[0].width, pointers)
        streams.append(
            Stream(motion, address, step, base, _array(evolution, loop, address), touches)
        )
    return streams


def split_distant(stream: Stream) -> list[Stream]:
    """One register may serve several arrays, if they lie in one frame or among the globals."""
    if stream.motion is not Motion.STEADY or not stream.step or stream.step.terms:
        return [stream]
    groups: list[list[Touch]] = []
    for touch in sorted(stream.touches, key=lambda it: it.offset):
        if not groups or touch.offset - groups[-1][-1].offset > max(
            NEAR, abs(stream.step.constant)
        ):
            groups.append([])
        groups[-1].append(touch)
    parts = []
    for group in groups:
        by = min((it.offset for it in group), key=abs)
        parts.append(
            stream._replace(
                address=offset(stream.address, by),
                base=offset(stream.base, by),
                array=(stream.array, by) if stream.array and by else stream.array,
                touches=[it._replace(offset=it.offset - by) for it in group],
            )
        )
    return parts


def _array(evolution: Evolution, loop: Cycle, address: Value) -> object:
    """The terms of a nest's first address that are not scaled, as a pointer is not."""
    for around in loop.outwards():
        if around in evolution.carried:
            address = evolution.at_entry(address, around) or address
    return frozenset(atom for atom, factor in address.terms if factor == 1) or None


def _touch(evolution: Evolution, block: int, access: Access, start: Value) -> Touch:
    operand, text = access.operand, evolution.code[access.instruction].text
    is_gather = "gather" in text or "scatter" in text
    reads_first = operand.stored is not None and any(
        atom.kind is Kind.LOAD and atom.inputs[0] == operand.address
        for atom in atoms(operand.stored)
    )
    return Touch(
        access.instruction,
        evolution.code[access.instruction].effect.operands.index(operand),
        block,
        access.address.constant - start.constant,
        operand.width,
        arithmetic(evolution.architecture.name, text).lanes if is_gather else 1,
        loads=operand.stored is None or reads_first,
        stores=operand.stored is not None,
        is_atomic=operand.is_atomic,
    )


def _is_counted(symbols: Iterable[Symbol]) -> bool:
    """Whether they are made by additions and choices alone."""
    return all(each.origin in (Origin.HEADER, Origin.JOIN) for each in symbols)


def _motion(evolution: Evolution, loop: Cycle, address: Value, step: Value | None) -> Motion:
    if step is not None:
        return Motion.FIXED if step == ZERO else Motion.STEADY
    feeding = [evolution.symbols[each] for each in evolution.sources(address, loop, carried=True)]
    if _is_counted(feeding):
        return Motion.CREEPING
    # OpenMP's `collapse` has counters that wrap or stand still, and scales some by a row's length.
    counters = (each for each in feeding if each.origin is Origin.HEADER and each.loop is loop)
    ends = (value for each in counters for value in evolution.next_values(each))
    updates = (evolution.symbols[n] for value in ends for n in evolution.sources(value, loop))
    if _is_counted(it for it in feeding if it.origin is not Origin.PRODUCT) and _is_counted(
        updates
    ):
        return Motion.CREEPING
    places = [symbol.inputs[0] for symbol in feeding if symbol.origin is Origin.LOAD]
    if any(place.terms == address.terms for place in places):
        return Motion.CHASE
    return Motion.INDIRECT if places else Motion.IRREGULAR


def _typical(evolution: Evolution, loop: Cycle) -> Callable[[Value], Value]:
    """Makes one choice in a value wherever all move alike, as upwind and downwind do."""

    def of_value(value: Value, depth: int = 0) -> Value:
        for atom, factor in value.terms if depth < _DEEPEST_CHOICE else ():
            if (term := of_atom(atom, depth)) != of(atom):
                value = add(add(value, of(atom), -factor), term, factor)
        return value

    @cache  # in a hash or a cipher, each term is an input of hundreds of others
    def of_atom(atom: Atom, depth: int) -> Value:
        symbol, term = evolution.symbol(atom), of(atom)
        selects = symbol.origin is Origin.RESULT and _SELECT.match(
            evolution.code[symbol.instruction].text
        )
        if evolution.step(term, loop) is not None:
            return term
        if symbol.origin is Origin.PRODUCT:
            left, right = (of_value(each, depth + 1) for each in symbol.inputs)
            if (left, right) != symbol.inputs:
                return evolution.product(left, right, symbol.instruction, symbol.loop)
        elif selects or symbol.origin is Origin.JOIN:
            offered = symbol.inputs[:2] if selects else symbol.inputs
            choices = [of_value(each, depth + 1) for each in offered]
            moving = [each for each in choices if evolution.step(each, loop) != ZERO]
            steps = {evolution.step(each, loop) for each in moving}
            if len(steps) == 1 and None not in steps and (selects or moving == choices):
                return moving[0]  # a choice that stands still is a clamp at the edge
        return term

    return of_value
