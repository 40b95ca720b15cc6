"""What a callback is told. Apart from `watch`, which few programs need loaded."""

from typing import NamedTuple


class Overflow(NamedTuple):
    event: str
    address: int  # of the instruction at which the thread was interrupted
