"""Timer samples on x86-64 processors that retire a comparison and its branch as one instruction.

A sample that waited for the comparison's load lands wherever the branch went. That is often a
place where several paths join, as the end of an `if` is.
"""

import numpy as np

from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import Function, locate
from hpcprof.unwind.snapshots import Indices, Mask, Words

# A set of states of the flags has a bit for each of the 16 values of carry, zero, sign, overflow.
ANY_STATE = 0xFFFF
_FLAG_BITS = 0, 6, 7, 11
_CARRY, _ZERO, _SIGN, _OVERFLOW = 0xAAAA, 0xCCCC, 0xF0F0, 0xFF00
_LESS = _SIGN ^ _OVERFLOW
_TAKEN_IN = {
    "jb": _CARRY, "jae": ~_CARRY, "je": _ZERO, "jne": ~_ZERO, "js": _SIGN, "jns": ~_SIGN,
    "jbe": _CARRY | _ZERO, "ja": ~(_CARRY | _ZERO),
    "jl": _LESS, "jge": ~_LESS, "jle": _LESS | _ZERO, "jg": ~(_LESS | _ZERO),
}  # fmt: skip


def fused_branch_to(function: Function, index: int) -> int | None:
    """The branch whose comparison reads memory, if no other way to this instruction can be slow."""
    slow = [way for way in function.predecessors(index) if _may_be_slow(function, way)]
    return slow[0] if len(slow) == 1 and _is_fused(function, slow[0]) else None


def states_at(binary: Binary, ip: int) -> int:
    """The states of the flags in which a sample can have come by `fused_branch_to`."""
    if not (place := locate(binary, ip)) or (branch := fused_branch_to(*place)) is None:
        return ANY_STATE
    function, index = place
    taken = _TAKEN_IN[_mnemonic(function, branch)]
    return ANY_STATE & (~taken if index == branch + 1 else taken)


def is_among(flags: Words, states: Indices) -> Mask:
    state = sum((flags.view(np.int64) >> bit & 1) << place for place, bit in enumerate(_FLAG_BITS))
    return (states >> state & 1).astype(np.bool_)


def _may_be_slow(function: Function, last: int) -> bool:
    effect = function.instruction(last - _is_fused(function, last)).effect
    return bool(effect.operands) or effect.is_slow or effect.is_call


def _is_fused(function: Function, branch: int) -> bool:
    is_conditional = _mnemonic(function, branch) in _TAKEN_IN and not function.is_leader(branch)
    return is_conditional and function.instruction(branch - 1).effect.fuses


def _mnemonic(function: Function, index: int) -> str:
    return function.instruction(index).text.partition(" ")[0]
