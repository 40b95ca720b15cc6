"""`scalar-loop`: a loop that the core may hold back leaves most of each vector register unused."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.findings import cured_loop
from hpcprof.profiler.findings.evidence import Evidence, Nest
from hpcprof.profiler.findings.finding import Advice, Facts, Finding
from hpcprof.profiler.findings.speedup import Saving
from hpcprof.profiler.query.limits import CLEARLY_CORE, NEAR
from hpcprof.profiler.query.loops import Limit, LoopNest, Pattern

_BASE_BITS = 128  # every supported architecture has these without a flag
_PREFERRED_BITS = 256  # compilers stop here unless they are told otherwise
_WIDE_TARGET = re.compile(r" -mavx| -march=x86-64-v[34]")
_LEVEL = re.compile(r" -O(\w*)")
_VECTORIZES = re.compile(r" -ftree-(loop-)?vectorize")
_LEAST_UNIT = 0.9  # of the accesses; gathers cost a vector loop what they cost a scalar one
_FEWEST_TRIPS = 4  # vectors in one run of the loop; shorter runs go to the remainder loop
_MOST_IN_CALLS = 0.25
_BY_OPTIMIZING = 0.35, 0.85  # of the time; a half to four fifths of the instructions go
_BESIDE_BRANCHES = 0.2, 0.7  # where some of the time may be in mispredicted branches

# By reason: what the code shows, and the cure.
_REASONS = {
    "unoptimized": (
        "it was compiled without optimisation",
        "Compile the code at {at} with -O2 or -O3; -g can stay.",
    ),
    "reduction": (
        "its floating-point sum must be added up in order",
        "Let the compiler reorder the sum at {at}: {directive} reduction(+:...) with "
        "-fopenmp-simd, or -ffast-math. The last digits may change.",
    ),
    "flags": (
        "gcc vectorises few loops below -O3",
        "Compile the code at {at} with -O3 -march=native.",
    ),
    "narrow": (
        "it was compiled for the oldest processors of its family",
        "Compile the code at {at} with -march=native, or for the oldest processor that you use.",
    ),
    "branches": (
        "its body has branches",
        "At {at}, compute both sides and select one, under {directive}; -fno-trapping-math and "
        "-fno-math-errno let the compiler do so.",
    ),
    "library": (
        "it is in a library of the system's",
        "Take {at} from a build that is tuned for this processor, such as OpenBLAS for the BLAS.",
    ),
    "unknown": (
        "the code does not show why",
        "Ask the compiler about {at} (-fopt-info-vec-missed, -Rpass-analysis=loop-vectorize). If "
        "the iterations are independent, say so with {directive}.",
    ),
}
_VERDICTS = {
    Limit.CORE: "The core holds it back, and not memory",
    Limit.DEPENDENCY: "A chain of arithmetic holds it back, and not memory",
    Limit.UNKNOWN: "Its limit is not known, so memory may hold it back and leave little to gain",
}
_UNSURE = "branches", "unknown"  # the loop may have a dependence that no flag removes


@dataclass(frozen=True)
class ScalarLoop(Facts):
    kind = "scalar-loop"
    is_by_object = False
    yields_to = ("cache-conflict", "stride", "needless-copy")
    reason: str
    limit: Limit
    adds_in_order: bool
    vector_bits: int
    element_bits: int
    cpu_vector_bits: int | None
    flops_per_second: float | None
    is_fortran: bool

    @property
    def variant(self) -> str:
        return self.reason

    def advice(self, at: str) -> Advice:
        why, cure = _REASONS[self.reason]
        state, width = "is scalar", "one element"
        if self.vector_bits > self.element_bits:
            state, width = "has narrow vectors", f"{self.vector_bits} bits"
        evidence = f"{_VERDICTS[self.limit]}. It works on {width} at a time"
        if self.adds_in_order and self.vector_bits > self.element_bits:
            state = "is only partly vectorised"
            evidence += ", but adds the lanes one by one, and each addition waits for the last"
        elif (self.cpu_vector_bits or 0) > self.vector_bits:
            evidence += f", where the processor has vectors of {self.cpu_vector_bits} bits"
        if self.flops_per_second:
            evidence += f". It does {self.flops_per_second / 1e9:.1f} GFLOP/s in each thread"
        directive = "!$omp simd" if self.is_fortran else "#pragma omp simd"
        return Advice(
            f"the loop {state}: {why}", f"{evidence}.", cure.format(at=at, directive=directive)
        )


def find(evidence: Evidence) -> Iterator[Finding]:
    for nest in evidence.nests:
        loop = nest.loop
        if loop.limit not in _VERDICTS or loop.atomics:
            continue
        if reason := _reason(loop):
            is_unoptimized, adds_in_order = reason == "unoptimized", reason == "reduction"
            saving = _by_optimizing(evidence, nest) if is_unoptimized else _saving(loop, reason)
            if evidence.query.code.role(loop.frame) in (Role.SYSTEM_LIBRARY, Role.LANGUAGE):
                reason = "library"  # the user does not compile it
            facts = ScalarLoop(
                reason,
                loop.limit,
                adds_in_order,
                loop.vector_bits,
                loop.element_bits,
                loop.cpu_vector_bits,
                loop.flops_per_second,
                evidence.is_fortran(nest.rows),
            )
            yield Finding(facts, [], nest.rows, nest.share, saving)


def _optimization(flags: str) -> str | None:
    """The level after -O. None for compilers that do not record their flags."""
    if not flags.startswith("GNU") or flags.startswith("GNU AS") or " -" not in flags:
        return None
    return str([*["0"], *_LEVEL.findall(flags)][-1] or "1")


def _reason(loop: LoopNest) -> str | None:
    level = _optimization(loop.flags)
    if level == "0":
        return "unoptimized"
    if loop.call_seconds > _MOST_IN_CALLS * loop.seconds or not _suits_vectors(loop):
        return None
    if loop.chain and loop.chain.kind == "reduction" and _adds_one_by_one(loop):
        return "reduction"
    if not _may_be_the_cores(loop) or (loop.chain and loop.chain.kind != "reduction"):
        return None
    if loop.is_guessed or loop.bounds.get(Limit.CORE, 1) < NEAR:
        return None  # its time goes into what vectors do not shorten, such as mispredictions
    if loop.is_vectorized:
        can_widen = loop.vector_bits < min(loop.cpu_vector_bits or 0, _PREFERRED_BITS)
        return "narrow" if can_widen and level and not _WIDE_TARGET.search(loop.flags) else None
    if loop.branches >= 0.5:
        return "branches"
    is_timid = level not in (None, "3", "fast") and not _VECTORIZES.search(loop.flags)
    return "flags" if is_timid else "unknown"


def _may_be_the_cores(loop: LoopNest) -> bool:
    """Whether the core is its limit, or has a high bound that waits for memory leave in doubt."""
    is_open = loop.limit is Limit.UNKNOWN and loop.bounds.get(Limit.CORE, 0) >= NEAR
    return loop.limit is Limit.CORE or is_open


def _suits_vectors(loop: LoopNest) -> bool:
    """Whether it does floating-point arithmetic on long runs of neighbouring elements."""
    moving = [it for it in loop.arrays if it.pattern is not Pattern.FIXED]
    unit = sum(it.loads + it.stores for it in moving if it.pattern is Pattern.UNIT)
    if not loop.flops or not loop.element_bits or loop.calls >= 0.5 or not unit:
        return False
    is_long = loop.trips is None or loop.trips * loop.vector_bits >= _FEWEST_TRIPS * _PREFERRED_BITS
    return is_long and unit >= _LEAST_UNIT * sum(it.loads + it.stores for it in moving)


def _adds_one_by_one(loop: LoopNest) -> bool:
    """Whether a sum in order sets the pace. A compiler may still compute its terms as vectors."""
    needs, lanes = cured_loop.present_needs(loop), loop.vector_bits // loop.element_bits
    adds = ((loop.chain and loop.chain.seconds) or 0) / cured_loop.ceilings_of(loop).add_seconds
    is_slowest = needs[Limit.DEPENDENCY] >= max(needs.values())
    is_in_order = lanes == 1 or (adds >= lanes - 0.5 and "-ffast-math" not in loop.flags)
    return is_in_order and (loop.limit is Limit.DEPENDENCY or is_slowest)


def _by_optimizing(evidence: Evidence, nest: Nest) -> Saving:
    """The callees in the loop's own binary gain too, and most are then inlined."""
    profile, loop = evidence.profile, nest.loop
    modules = profile.functions.module[profile.frames.function]
    leaves = profile.contexts.frame[evidence.query.sums.context[nest.rows]]
    # A mispredicted branch costs the same however few instructions surround it. Only a speed near
    # the core's bound rules those out.
    may_mispredict = loop.branches >= 1 and loop.bounds.get(Limit.CORE, 0) < CLEARLY_CORE
    seconds = evidence.seconds(nest.rows[modules[leaves] == modules[loop.head]])
    return Saving.of(seconds, *(_BESIDE_BRANCHES if may_mispredict else _BY_OPTIMIZING))


def _saving(loop: LoopNest, reason: str) -> Saving:
    widest = min(loop.cpu_vector_bits or _BASE_BITS, _PREFERRED_BITS)
    if reason not in ("flags", "narrow") and not _WIDE_TARGET.search(loop.flags):
        widest = _BASE_BITS
    now = loop.vector_bits if reason == "narrow" else loop.element_bits
    lanes, needs = widest / now, cured_loop.present_needs(loop)
    needs[Limit.DEPENDENCY] /= lanes
    needs[Limit.CORE] /= lanes
    # Once it may reorder a sum, a compiler often keeps more than one vector of partial sums.
    saving = cured_loop.saving(loop, needs, may_halve=Limit.DEPENDENCY)
    # A sum is judged by its code, which has set the chain against the loop's bytes already.
    is_open = loop.limit is Limit.UNKNOWN and reason != "reduction"
    if is_open or reason in _UNSURE or any(it.has_disproved_level for it in loop.arrays):
        return saving._replace(low=0, may_fail=True)
    return saving
