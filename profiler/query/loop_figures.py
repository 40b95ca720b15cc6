"""The figures of a loop nest. Rates are for one thread, and counts for one iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.query.ceilings import Ceilings


class Limit(StrEnum):
    BANDWIDTH = "bandwidth"
    LATENCY = "latency"  # of memory
    DEPENDENCY = "dependency"  # a chain of arithmetic
    CORE = "core"
    KERNEL = "kernel"
    UNKNOWN = "unknown"


class Pattern(StrEnum):
    UNIT = "unit"
    STRIDED = "strided"
    INDIRECT = "indirect"
    CHASE = "chase"
    FIXED = "fixed"
    IRREGULAR = "irregular"

    @property
    def is_steady(self) -> bool:
        return self in (Pattern.UNIT, Pattern.STRIDED)


# Where an array's data are, by its reach. The first is L1 or L2.
CACHE, LAST_CACHE, MEMORY = "cache", "last cache", "memory"


@dataclass(frozen=True)
class Chain:
    """The longest chain of instructions that leads from one iteration into the next."""

    kind: str  # "reduction" or "recurrence", of floating point; or "integer"
    through_memory: bool = False
    seconds: float | None = None
    frame: int = NONE


@dataclass(frozen=True)
class LoopArray:
    """What a loop does to one object, by one pattern."""

    object: int
    pattern: Pattern = Pattern.UNIT
    stride: int | None = None  # bytes, unrolling undone
    width: int = 8  # bytes in one access
    loads: float = 0
    stores: float = 0
    load_bytes: float = 0  # as STREAM counts them
    store_bytes: float = 0
    line_bytes: float = 0  # in whole cache lines, fetched and written back
    bytes_per_second: float | None = None
    streams: int = 1
    reach: int | None = None  # bytes that one thread ranges over
    level: str = ""  # empty if its reach is unknown, or if the loop's speed disproves the level
    in_step: bool = False  # indirect, but it follows the loop's counter, as in a banded matrix
    is_reused: bool = False  # one small part at a time, as in a blocked loop
    seconds: float = 0  # sampled at its accesses
    address: int = 0
    misaligned: float = 0  # the share of its accesses that cross a cache line
    is_atomic: bool = False
    frame: int = NONE

    @property
    def bytes(self) -> float:
        return self.load_bytes + self.store_bytes

    @property
    def has_disproved_level(self) -> bool:
        return not self.level and self.reach is not None

    @property
    def has_known_bytes(self) -> bool:
        """Several accesses whose addresses are not understood may be to one stream or to many."""
        return self.pattern is not Pattern.IRREGULAR or max(self.loads, self.stores) <= 1


def known_bytes(arrays: Sequence[LoopArray]) -> float | None:
    """What an iteration moves in all these arrays, unless over a third of that is in doubt."""
    total = sum(each.bytes for each in arrays)
    doubtful = sum(each.bytes for each in arrays if not each.has_known_bytes)
    return total if doubtful <= total / 3 else None


@dataclass(frozen=True)
class LoopNest:
    """An innermost loop, the loops around it that it dominates, and callees without hot loops."""

    frame: int
    first_line: int = 0
    last_line: int = 0
    depth: int = 1
    seconds: float = 0
    share: float = 0
    samples: int = 0
    kernel_seconds: float = 0
    call_seconds: float = 0
    mathematics_seconds: float = 0  # the part of that in functions such as `exp`
    copy_seconds: float = 0  # and that at the `rep` of memcpy or memset, in data beyond L2
    stalled_seconds: float | None = None  # at accesses that may miss L2, callees' included
    threads: int = 1
    iterations_per_second: float | None = None
    bytes_per_second: float | None = None
    flops_per_second: float | None = None
    trips: float | None = None
    why_no_rate: str = ""
    instructions: float = 0
    float_instructions: float = 0
    flops: float | None = None
    divides: float = 0
    calls: float = 0
    atomics: float = 0
    branches: float = 0
    is_guessed: bool = False  # the counts above may be far too high
    vector_bits: int = 0
    element_bits: int = 0
    cpu_vector_bits: int | None = None
    chain: Chain | None = None
    flags: str = ""
    arrays: tuple[LoopArray, ...] = ()
    missed_share: float | None = None  # of its loads that a PMU sampled: those that missed L2
    limit: Limit = Limit.UNKNOWN
    nearness: float | None = None  # to the ceiling of that limit
    # The share of its user time that each limit alone would need.
    bounds: dict[Limit, float] = field(default_factory=dict)
    ceilings: Ceilings | None = None
    head: int = NONE  # the frame of its closing branch, which identifies it

    @property
    def is_vectorized(self) -> bool:
        return self.vector_bits > self.element_bits

    @property
    def unseen_seconds(self) -> float:
        """In callees that may sweep arrays of their own, as the maths library does not."""
        return self.call_seconds - self.mathematics_seconds

    @property
    def user_seconds(self) -> float:
        return self.seconds - self.kernel_seconds
