"""Undoes unrolling: the stride of the source's loop, from the accesses of the compiled one."""

import math
from typing import TypeVar

from hpcprof.unwind.instructions.values import ZERO, Value, add

Key = TypeVar("Key")
_MOST_COPIES = 64


def undo_unrolling(accesses: dict[Key, Value], increment: Value) -> dict[Key, tuple[Value, int]]:
    """The stride and unroll factor of similar accesses that move `increment` an iteration."""
    addresses = set(accesses.values())
    most = min(len(addresses), _MOST_COPIES) if increment != ZERO else 0
    divisor = math.gcd(increment.constant, *(factor for _, factor in increment.terms))
    factors = [copies for copies in range(most, 1, -1) if divisor % copies == 0]
    return {key: _finest_stride(it, increment, addresses, factors) for key, it in accesses.items()}


def _finest_stride(
    address: Value, increment: Value, addresses: set[Value], factors: list[int]
) -> tuple[Value, int]:
    """The smallest equal division of `increment` that has an access at every multiple."""
    for copies in factors:
        terms = frozenset((atom, factor // copies) for atom, factor in increment.terms)
        stride = Value(increment.constant // copies, terms)
        if all(
            add(address, stride, n) in addresses or add(address, stride, n - copies) in addresses
            for n in range(1, copies)
        ):
            return stride, copies
    return increment, 1
