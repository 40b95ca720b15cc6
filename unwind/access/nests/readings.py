"""Reads the symbolic values of a nest from one sample's registers and stack copy."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from hpcprof.unwind.access.nests.evolution import Evolution, Holders, Location, Origin, Slot
from hpcprof.unwind.arch import Architecture, sign_extended
from hpcprof.unwind.cfi.program import Rule, Saved
from hpcprof.unwind.instructions.values import BIAS, UNSAMPLED, ZERO, Atom, Value, add, of
from hpcprof.unwind.snapshots import Snapshots

_MOST_TRIES = 16  # holders tried for one value


class Frame(NamedTuple):
    """One function's registers at a sample, by perf's numbers; None where lost."""

    registers: list[int | None]
    read: Callable[[int], int | None]  # an aligned word of the stack

    @classmethod
    def sampled(cls, snapshots: Snapshots, row: int) -> "Frame":
        low, start = int(snapshots.stack_pointer[row]), int(snapshots.stack_start[row])
        words = snapshots.words[start : start + int(snapshots.stack_words[row])]

        def read(address: int) -> int | None:
            position = address - low >> 3
            return words.item(position) if 0 <= position < len(words) else None

        return cls(snapshots.registers[row].tolist(), read)

    def caller(self, architecture: Architecture, rule: Rule, cfa: int) -> "Frame":
        """The frame above. Registers that a call may change keep values that mean nothing."""
        registers = self.registers.copy()
        for dwarf, (how, where) in rule.saved.items():
            if (number := architecture.from_dwarf.get(dwarf)) is not None:
                is_stacked = how is Saved.AT_OFFSET and isinstance(where, int)
                registers[number] = self.read(cfa + int(where)) if is_stacked else None
        registers[architecture.sp] = cfa
        return Frame(registers, self.read)


@lru_cache(maxsize=16384)
def _newest(terms: frozenset[tuple[Atom, int]]) -> tuple[Atom, int]:
    return max(terms)


@lru_cache(maxsize=16384)
def _less(value: Value, scale: int, held: Value, times: int) -> Value:
    """`scale * value - times * held`. Every sample of a loop asks for much the same ones."""
    return add(value if scale == 1 else add(ZERO, value, scale), held, -times)


def _holders(contents: Iterable[tuple[Location, Value]]) -> Holders:
    found: Holders = {}
    for location, value in contents:
        if value.terms:
            atom, factor = _newest(value.terms)
            found.setdefault(atom, []).append((location, value, factor))
    return found


@lru_cache(maxsize=1024)
def _in_registers(evolution: Evolution, index: int, in_call: bool) -> tuple[set[int], Holders]:
    """The registers that the call has lost, and what the other sampled ones hold."""
    lost = {it for it, _ in evolution.code[index].effect.writes} if in_call else set()
    contents = evolution.before[index].registers.items()
    return lost, _holders((at, it) for at, it in contents if at < UNSAMPLED and at not in lost)


class Reading:
    """The values just before an instruction or, with `in_call`, while that call runs."""

    def __init__(
        self, evolution: Evolution, index: int, frame: Frame, bias: int, in_call: bool = False
    ) -> None:
        self._evolution, self._frame, self._bias = evolution, frame, bias
        self._state = state = evolution.before[index]
        self._lost, self._in_registers = _in_registers(evolution, index, in_call)
        # Many instructions share one table of slots.
        if id(state.slots) not in evolution.slot_holders:
            evolution.slot_holders[id(state.slots)] = _holders(state.slots.items())
        self._in_slots = evolution.slot_holders[id(state.slots)]
        self._tries = 0

    def __call__(self, value: Value) -> int | None:
        """The number that a value stands for, if the sample still holds all that it takes."""
        self._tries = _MOST_TRIES
        return self._solve(value) if value.terms else value.constant

    def _solve(self, value: Value) -> int | None:
        """Eliminate the newest symbol by a location that holds it, and go on with the rest."""
        if not value.terms:
            return value.constant
        atom, wanted = _newest(value.terms)
        holders = self._in_registers.get(atom, ()), self._in_slots.get(atom, ())
        for location, held, factor in (*self._untouched(atom), *holders[0], *holders[1]):
            if (number := self._fetch(location, held)) is None:
                continue
            if held.terms == value.terms:
                return sign_extended(number - held.constant + value.constant)
            self._tries -= 1
            if self._tries < 0:
                return None
            scale, times = (factor, wanted) if wanted % factor else (1, wanted // factor)
            rest = self._solve(_less(value, scale, held, times))
            if rest is not None:
                return sign_extended(rest + times * number) // scale
        symbol = self._evolution.symbol(atom)
        if symbol.origin is Origin.PRODUCT and self._tries > 0:
            left, right, rest = map(self._solve, (*symbol.inputs, add(value, of(atom), -wanted)))
            if left is not None and right is not None and rest is not None:
                return sign_extended(rest + wanted * left * right)
        return None

    def _untouched(self, atom: Atom) -> list[tuple[Location, Value, int]]:
        symbol, state = self._evolution.symbol(atom), self._state
        at = symbol.location
        is_kept = at not in state.registers and at not in state.slots and at not in self._lost
        return [(at, of(atom), 1)] if symbol.origin is Origin.INPUT and is_kept else []

    def _fetch(self, location: Location, contents: Value) -> int | None:
        registers = self._frame.registers
        if not isinstance(location, Slot):
            if location == BIAS:
                return self._bias
            word = registers[location] if location < min(len(registers), UNSAMPLED) else None
            # A 32-bit instruction leaves a negative number with zeros above it.
            return word and sign_extended(word, 64 if word >> 32 else 32)
        size = self._evolution.slot_bytes(location, contents)
        if (base := registers[location.base]) is None or size not in (4, 8):
            return None
        is_from_start = location.base == self._evolution.architecture.sp
        address = base + location.offset - self._state.pushed * is_from_start
        word = self._frame.read(address & ~7) if address % size == 0 else None
        return word and sign_extended(word >> address % 8 * 8, size * 8)
