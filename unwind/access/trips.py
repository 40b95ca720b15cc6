"""How many rounds a loop has left, from the comparison that ends it.

This tells a walk down a whole column from one within a tile: their strides are the same.
"""

import numpy as np

from unwind.access.machine import Machine
from unwind.access.recipes import Recipe, RecipeTable
from unwind.access.rounds import COUNTER_BITS, Loop
from unwind.access.solver import Solver
from unwind.access.values import CONDITION, ZERO, Kind, Value, add, unextended
from unwind.snapshots import Indices, Snapshots

_ENDLESS = 1 << 40


def rounds_left(loop: Loop, here: int, snapshots: Snapshots) -> Indices:
    """For samples at the instruction `here`: those counts that can be told, to within a round."""
    function, ahead = loop.function, loop.rest_of_round(here)
    table = RecipeTable(function.isa.architecture.ip)

    def measure(value: Value) -> Indices:
        known, lost = Solver(Machine(), use_stack=True).solve(ahead.evaluate(value))
        row = table.add([Recipe(0, None if lost else known)], function.address(here))
        return table.apply(np.full(len(snapshots), row), snapshots).address.view(np.int64)

    left = np.full(len(snapshots), _ENDLESS)
    for gap, rate in _exit_tests(loop):
        gaps, rates = measure(gap), measure(rate)
        closing = np.sign(gaps) * np.sign(rates) < 0
        left[closing] = np.minimum(left[closing], -gaps[closing] // rates[closing])
    return left[left < _ENDLESS]


def _exit_tests(loop: Loop) -> list[tuple[Value, Value]]:
    """Each steadily changing difference that a way out tests, with its change in a round."""
    function, machine, tests = loop.function, Machine(), []
    for index in [loop.head, *loop.way(loop.head, loop.head)[:-1]]:
        machine.step(function.instruction(index))
        gap = machine.registers.get(CONDITION)
        if gap is None or loop.body.issuperset(function.successors(index)):
            continue
        if (atom := gap.atom) and atom.kind is Kind.OPAQUE and len(atom.inputs) == 2:
            left, right = atom.inputs
            gap = left if left == right else add(left, right, -1)
        gap = unextended(gap, COUNTER_BITS)
        if (rate := loop.rate(gap)) and rate != ZERO:
            tests.append((gap, rate))
    return tests
