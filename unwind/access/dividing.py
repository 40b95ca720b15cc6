"""Tells an instruction that waits for a quotient from one that waits for its memory operand.

In `divsd xmm0, xmm1; addsd xmm0, [rdi]` the load starts at once, and the addition only when the
division ends. Samples after it then measure the division, unless the load is slower still, which it
is not if the loop reads little, and sequentially. The same goes for a store of the quotient.
"""

from hpcprof.unwind.access.nests.innermost import InnermostLoop, innermost_loop
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import Function
from hpcprof.unwind.instructions.instruction import Effect
from hpcprof.unwind.instructions.values import Kind, Value, atoms

# What the prefetcher brings in during one division:
_LONGEST_STEP = 64  # bytes along one array
_MOST_STREAMS = 4  # accesses that move


def waits_for_quotient(binary: Binary, function: Function, index: int) -> bool:
    """Whether an instruction needs a quotient or a root, which comes later than its data."""
    if len(function.instruction(index).effect.operands) != 1:
        return False
    # Finding the loop costs more, so look first at the instructions just before.
    loop = innermost_loop(binary, function, index) if _takes_quotient(function, index) else None
    return bool(loop and _divisions_hide(loop, index))


def _takes_quotient(function: Function, index: int) -> bool:
    """Whether an input comes from a division or a root earlier in the basic block."""
    effect = function.instruction(index).effect
    awaited = _registers_read(effect) - _registers_in([effect.operands[0].address])
    for earlier in reversed(function.block_before(index)):
        if not awaited:
            break
        effect = function.instruction(earlier).effect
        if written := awaited.intersection(number for number, _ in effect.writes):
            if effect.is_slow:
                return True
            awaited = awaited - written | _registers_read(effect)
    return False


def _registers_read(effect: Effect) -> set[int]:
    stored = [operand.stored for operand in effect.operands if operand.stored]
    return _registers_in([*stored, *(value for _, value in effect.writes)])


def _registers_in(values: list[Value]) -> set[int]:
    return {atom.detail for value in values for atom in atoms(value) if atom.kind is Kind.REGISTER}


def _divisions_hide(loop: InnermostLoop, index: int) -> bool:
    """Whether the loop's divisions leave the prefetcher time to stay ahead of this access."""
    access = next(it for it in loop.accesses if it.site.address == loop.function.address(index))
    if access.stride is None:
        return False
    divisions = sum(loop.function.instruction(at).effect.is_slow for at in loop.own)
    step, streams = access.stride * access.copies, sum(it.stride != 0 for it in loop.accesses)
    return abs(step) <= _LONGEST_STEP * divisions and streams <= _MOST_STREAMS * divisions
