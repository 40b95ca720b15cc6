"""How far a loop has come at a sample: its counters, its trip count and the iterations left."""

import math
import re
from functools import cached_property
from typing import NamedTuple

from hpcprof.unwind.access.nests.entries import first_elements, is_entered
from hpcprof.unwind.access.nests.evolution import Evolution, Origin
from hpcprof.unwind.access.nests.forest import Cycle
from hpcprof.unwind.access.nests.readings import Reading
from hpcprof.unwind.instructions.values import UNSAMPLED, ZERO, Value, add, of

_TAKEN_IF_EQUAL = re.compile(r"j([lgba]?e|ns) |b\.?(eq|[lg]e|[lh]s|pl)")
_COUNTERS_READ, _COUNTERS_TRIED = 2, 6
_LONGEST_STEP = 1 << 31  # a longer one wraps around, as a multiplicative hash of the counter does
_MOST_JOINS = 6  # followed back, to see that all paths agree
_LONGEST_BARE_TEST = 6  # instructions in a header that only tests, as at -O0


class Count(NamedTuple):
    counters: dict[int, float]  # by induction variable: its value, in iterations
    left: float | None
    trips: float | None
    done: float | None = None  # known where the counter began at about zero
    unscaled: tuple[tuple[int, int], ...] = ()  # counters whose step is in no sampled place


class _Exit(NamedTuple):
    gap: Value  # from the counter to its bound
    step: Value
    first_gap: Value | None
    goes_on_if_equal: bool
    unfinished: float  # the part of an iteration that comes after the test


class Counters:
    """The induction variables and the exit test of one loop."""

    def __init__(self, evolution: Evolution, loop: Cycle) -> None:
        self._evolution, self._loop = evolution, loop
        # An inner loop's pointers count too: often they alone are in sampled registers.
        inner = (it for it in evolution.carried if it.parent is loop)
        states = (evolution.before[evolution.forest.spans[it.header].start] for it in inner)
        derived = (value for it in states for at, value in it.registers.items() if at < UNSAMPLED)
        values = dict.fromkeys((*evolution.carried[loop].values(), *derived))
        steps = ((value, evolution.step(value, loop)) for value in values)
        moving = [(value, step) for value, step in steps if step and step != ZERO]
        self._counters = list(enumerate(sorted(moving, key=lambda pair: bool(pair[1].terms))))
        self._from_zero = {n for n, (value, _) in self._counters if self._starts_near_zero(value)}
        self._exit = self._find_exit()
        self._ending = self._find_ending()
        self.resumes = self._resumes()  # each entry begins where the last ended, as sparse rows do

    def read(self, reading: Reading) -> Count:
        counters: dict[int, float] = {}
        unscaled, unread = [], []
        for entry in self._counters[:_COUNTERS_TRIED]:
            which, (value, step) = entry
            if (at := reading(value)) is None:
                unread.append(entry)
            elif by := reading(step):
                if abs(by) < _LONGEST_STEP:
                    counters[which] = at / by
            else:
                unscaled.append((which, at))
            if _COUNTERS_READ in (len(counters), len(unscaled) - 1):
                break
        if not counters and unread:  # try others next time
            lost = {which for which, _ in unread}
            self._counters.sort(key=lambda entry: entry[0] in lost)
        done = next((at for which, at in counters.items() if which in self._from_zero), None)
        count = Count(counters, None, None, done, () if counters else tuple(unscaled))
        if not (test := self._exit) or not (by := reading(test.step)):
            return count

        def passes(gap: Value | None) -> float | None:
            if gap is None or (distance := reading(gap)) is None or -distance / by < -1:
                return None
            whole = math.floor(-distance / by) + 1 if test.goes_on_if_equal else -(distance // by)
            return max(whole + 1 - test.unfinished, 1)

        return count._replace(left=passes(test.gap), trips=passes(test.first_gap))

    def _starts_near_zero(self, counter: Value) -> bool:
        """Whether it does so on every path, some of which may have peeled iterations off."""
        evolution = self._evolution
        first, step = evolution.at_entry(counter, self._loop), evolution.step(counter, self._loop)
        if not first or not step or step.terms:
            return False
        made_from = (evolution.symbols[each] for each in evolution.sources(first, None))
        is_constant = all(each.origin is Origin.JOIN for each in made_from)
        return is_constant and 0 <= first.constant / step.constant <= 1

    def _exits(self) -> list[int]:
        """The blocks that may leave the loop."""
        forest, blocks = self._evolution.forest, self._loop.blocks
        return [
            block
            for block in blocks
            if any(to not in blocks and not forest.aborts(to) for to in forest.successors[block])
        ]

    def _tested(self, block: int) -> Value | None:
        evolution, loop = self._evolution, self._loop
        gap = evolution.comparison(block)
        return gap and _on_all_paths(evolution, loop, evolution.settled(gap, loop))

    def _closing_step(self, gap: Value) -> Value | None:
        """The step of a gap that either of its ends may close, as in a list that shrinks."""
        evolution, steps = self._evolution, set()
        symbols = [(evolution.symbol(atom), factor) for atom, factor in gap.terms]
        if any(it.origin is not Origin.HEADER or it.loop is not self._loop for it, _ in symbols):
            return None
        for latch in self._loop.latches:
            later = Value(gap.constant)
            for symbol, factor in symbols:
                later = add(later, evolution.held(evolution.after[latch], symbol.location), factor)
            later = _on_all_paths(evolution, self._loop, evolution.settled(later, self._loop))
            steps.add(add(later, gap, -1))
        step, *others = steps
        return None if others or step.terms else step

    def _find_ending(self) -> tuple[Value, int] | None:
        """For a loop that ends on its data: how far a counter has come by then, and its step."""
        evolution, loop, forest = self._evolution, self._loop, self._evolution.forest
        if self._exit or not loop.parent or self._exits() != loop.latches[:1]:
            return None
        around = (each for each in enumerate(evolution.symbols) if each[1].loop is loop.parent)
        joins = [each for each in around if each[1].origin is Origin.JOIN]
        for location in evolution.carried[loop]:
            last = evolution.held(evolution.after[loop.latches[0]], location)
            step, first = evolution.step(last, loop), evolution.at_entry(last, loop)
            if not first or not step or step.terms or not step.constant:
                continue
            if forest.always_runs(loop.header, loop.parent):
                return add(last, first, -1), step.constant
            if not is_entered(evolution, loop, first_elements(evolution, loop)):
                return None
            for number, join in joins:  # with the path that skips an empty row
                block = forest.block_at(join.instruction) or 0
                if last in join.inputs and forest.always_runs(block, loop.parent):
                    return add(evolution.value_of(number), first, -1), step.constant
        return None

    def last_trips(self, reading: Reading) -> float | None:
        """The trip count of the entry that has just ended, from a sample in the loop around.

        If the loop was skipped, the result is whatever was left in the registers.
        """
        if not self._ending or (distance := reading(self._ending[0])) is None:
            return None
        return distance / self._ending[1] + 1

    def _find_exit(self) -> _Exit | None:
        """The loop's test, if it has just one, or copies of one, and that counts."""
        evolution, loop, forest = self._evolution, self._loop, self._evolution.forest
        gaps = {block: self._tested(block) for block in self._exits()}
        block = max(gaps, key=loop.latches.__contains__, default=0)
        if not (gap := gaps.get(block)) or not {gap, add(ZERO, gap, -1)}.issuperset(gaps.values()):
            return None
        if not (step := evolution.step(gap, loop) or self._closing_step(gap)) or step == ZERO:
            return None
        last = forest.spans[block][-1]
        stays_if_taken = forest.block_at(forest.function.branches.get(last, last)) in loop.blocks
        is_taken = bool(_TAKEN_IF_EQUAL.match(evolution.code[last].text))
        is_bare = block == loop.header and len(forest.spans[block]) <= _LONGEST_BARE_TEST
        unfinished = 0 if block in loop.latches else 1 if is_bare else 0.5
        first = evolution.at_entry(gap, loop) if forest.has_one_entry(loop) else None
        return _Exit(gap, step, first, is_taken == stays_if_taken, unfinished)

    def _resumes(self) -> bool:
        evolution, loop, test = self._evolution, self._loop, self._exit
        if (
            not test
            or not test.first_gap
            or not loop.parent
            or loop.parent not in evolution.carried
        ):
            return False
        moving = (term for term in test.gap.terms if evolution.symbol(term[0]).loop is loop)
        start = evolution.at_entry(Value(0, frozenset(moving)), loop)
        following = start and _one_later(evolution, start, loop.parent)
        if not start or not following or following == start:
            return False
        if add(test.first_gap, add(following, start, -1)).terms:
            return False
        # The index also runs on over the rows that are skipped.
        return is_entered(evolution, loop, self._first_gaps(), allows_guards=True)

    @cached_property
    def is_always_entered(self) -> bool:
        return is_entered(self._evolution, self._loop, self._first_gaps())

    def _first_gaps(self) -> list[Value]:
        """Its trip count and those of inner loops, whose tests a compiler may hoist out of it."""
        inner = (it for it in self._evolution.carried if it.parent is self._loop)
        gaps = [gap for it in inner for gap in Counters(self._evolution, it)._first_gaps()]
        return [*gaps, self._exit.first_gap] if self._exit and self._exit.first_gap else gaps


def _one_later(evolution: Evolution, value: Value, loop: Cycle) -> Value | None:
    """A value in the next iteration, where this one has computed it already."""
    result = Value(value.constant)
    for atom, factor in value.terms:
        symbol, term = evolution.symbol(atom), of(atom)
        later = None
        if (step := evolution.step(term, loop)) is not None:
            later = add(term, step)
        elif symbol.origin is Origin.HEADER and symbol.loop is loop:
            later, *others = evolution.next_values(symbol)
            later = None if others else later
        elif symbol.origin is Origin.LOAD and (step := evolution.step(symbol.inputs[0], loop)):
            later = evolution.loaded(add(symbol.inputs[0], step))
        if later is None:
            return None
        result = add(result, later, factor)
    return result


def _on_all_paths(evolution: Evolution, loop: Cycle, value: Value, depth: int = 0) -> Value:
    """A value in terms of those before the paths parted, if that is the same on each."""
    symbols = [(evolution.symbol(atom), atom, factor) for atom, factor in value.terms]
    joins = [it for it in symbols if it[0].origin is Origin.JOIN and it[0].loop is loop]
    if not joins or depth == _MOST_JOINS:
        return value
    last, found = max(symbol.instruction for symbol, _, _ in joins), set()
    for entry in evolution.forest.entries(evolution.forest.block_at(last) or 0):
        earlier = value
        for symbol, atom, factor in (it for it in joins if it[0].instruction == last):
            held = evolution.held(evolution.after[entry], symbol.location)
            earlier = add(add(earlier, of(atom), -factor), held, factor)
        found.add(_on_all_paths(evolution, loop, evolution.settled(earlier, loop), depth + 1))
        if len(found) > 1:
            return value
    return found.pop()
