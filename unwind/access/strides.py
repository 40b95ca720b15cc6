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
    found: dict[Value, tuple[Value, int]] = {}
    for copies in (each for each in range(most, 1, -1) if divisor % each == 0):
        if len(found) == len(addresses):
            break
        terms = frozenset((atom, factor // copies) for atom, factor in increment.terms)
        stride = Value(increment.constant // copies, terms)
        single = {it for it in addresses if not _has_copies(it, stride, copies, addresses)}
        # Unrolling copies every access. Evenly spaced members of one element leave others out.
        for address in addresses - single:
            if not any(_lies_among(address, other, increment) for other in single):
                found.setdefault(address, (stride, copies))
    return {key: found.get(address, (increment, 1)) for key, address in accesses.items()}


def _has_copies(address: Value, stride: Value, copies: int, addresses: set[Value]) -> bool:
    """Whether there is an access at every multiple of the stride, ahead or an iteration behind."""
    return all(
        add(address, stride, n) in addresses or add(address, stride, n - copies) in addresses
        for n in range(1, copies)
    )


def _lies_among(address: Value, other: Value, increment: Value) -> bool:
    distance = abs(address.constant - other.constant)
    return address.terms == other.terms and distance < abs(increment.constant)
