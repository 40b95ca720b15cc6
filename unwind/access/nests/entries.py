"""Whether a loop is entered in each iteration of the loop around it, or else in each call.

Only then are its iterations those of the loop around, times its trip count.
"""

import re
from functools import cache

from hpcprof.unwind.access.nests.evolution import Evolution, Origin
from hpcprof.unwind.access.nests.forest import Cycle, Forest
from hpcprof.unwind.instructions.graph import reach
from hpcprof.unwind.instructions.values import CONDITION, ZERO, Value, add

_COMPARES_FLOATS = re.compile(r"v?u?comis|fcmp|xscmp")
_COMPARES = re.compile(r"c?cmp")
_TAKES_FLAGS = re.compile(r"set|cset")
_COMBINES = re.compile(r"(test|tst|ands?|orr?|movzx) ")
_DEEPEST_LOGIC = 24
_LONGEST_BARE_LATCH = 3  # instructions: a step, a comparison and a branch
_ROOTS = Origin.LOAD, Origin.HEADER, Origin.INPUT


def is_entered(
    evolution: Evolution, loop: Cycle, counts: list[Value], allows_guards: bool = False
) -> bool:
    """Tests made from `counts` do not count against that, nor do those that can change but once.

    A guard is a test of floating point with no `else`, as before a division by a row's diagonal.
    """
    forest, around = evolution.forest, loop.parent
    if not (around in evolution.carried if around else evolution.blocks[0] == 0):
        return False
    top = around.header if around else 0
    leading = reach([loop.header], lambda it: forest.entries(it) if it != top else ())

    def roots(value: Value) -> set[int]:
        found = evolution.sources(value, around)
        return {each for each in found if evolution.symbols[each].origin in _ROOTS}

    def is_excused(block: int, skips: list[int]) -> bool:
        if block not in evolution.after:
            return True
        tested = evolution.comparison(block) or evolution.held(evolution.after[block], CONDITION)
        if around and _seldom_changes(evolution, tested, around):
            return True
        has_no_else = around and all(_only_goes_on(forest, it, around) for it in skips)
        if allows_guards and has_no_else and _compares_floats(evolution, tested):
            return True
        return roots(tested) <= counted

    sure, counted = {loop.header}, set[int]().union(*map(roots, counts))
    for block in sorted(leading - sure, reverse=True):
        inner = forest.loop_of[block]
        within = inner.blocks if inner and inner is not around else ()
        onward = [
            to
            for to in forest.successors[block]
            if (to in around.blocks if around else not forest.aborts(to))
            and (to not in within or (to > block and to in leading))
        ]
        skips = [to for to in onward if to not in sure]
        if not skips or (skips != onward and is_excused(block, skips)):
            sure.add(block)
    return top in sure


def _only_goes_on(forest: Forest, block: int, loop: Cycle) -> bool:
    """Whether a skip to this block runs no `else`. A compiler may give it a copy of the latch."""
    is_copy = block in loop.latches and len(forest.spans[block]) <= _LONGEST_BARE_LATCH
    return is_copy or forest.always_runs(block, loop)


def _seldom_changes(evolution: Evolution, tested: Value, loop: Cycle) -> bool:
    """Whether a test only compares steady values, or joins such comparisons by `and` and `or`.

    That is how a compiler checks for overlapping arrays, to choose between versions of a loop.
    """

    @cache
    def is_verdict(value: Value, depth: int = 0) -> bool:
        if evolution.step(value, loop) == ZERO:
            return True
        symbol = value.atom and evolution.symbol(value.atom)
        if not symbol or symbol.origin is not Origin.RESULT or depth == _DEEPEST_LOGIC:
            return False
        text, inputs = evolution.code[symbol.instruction].text, symbol.inputs
        if _TAKES_FLAGS.match(text):  # the rest of the register that it writes is never tested
            flags = evolution.held(evolution.before[symbol.instruction], CONDITION)
            return is_steady(flags) or is_verdict(flags, depth + 1)
        if _COMPARES.match(text):
            return all(is_steady(each) or is_verdict(each, depth + 1) for each in inputs)
        return bool(_COMBINES.match(text)) and all(is_verdict(it, depth + 1) for it in inputs)

    def is_steady(value: Value) -> bool:
        return evolution.step(value, loop) is not None

    return is_steady(tested) or is_verdict(tested)


def _compares_floats(evolution: Evolution, flags: Value) -> bool:
    symbol = flags.atom and evolution.symbol(flags.atom)
    if not symbol or symbol.origin is not Origin.RESULT:
        return False
    return bool(_COMPARES_FLOATS.match(evolution.code[symbol.instruction].text))


def first_elements(evolution: Evolution, loop: Cycle) -> list[Value]:
    """What a copy of the loop's test looks at before the loop, where that seeks a sentinel."""
    tested, found = evolution.comparison(loop.latches[0]) or ZERO, []
    for symbol in (evolution.symbols[each] for each in evolution.sources(tested, loop)):
        if symbol.origin is Origin.LOAD and (step := evolution.step(symbol.inputs[0], loop)):
            address = evolution.at_entry(symbol.inputs[0], loop)
            found.append(address and evolution.loaded(add(address, step, -1)))
    return [each for each in found if each]
