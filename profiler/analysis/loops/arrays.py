"""What one iteration of a loop moves through each array, from the addresses at a few samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from statistics import correlation
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.table import NONE
from hpcprof.profiler.analysis.loops.catalog import Hop, Loop, Spot
from hpcprof.unwind.access.nests.streams import NEAR, Motion, Touch
from hpcprof.unwind.access.strides import undo_unrolling
from hpcprof.unwind.instructions.values import Value

_HIGHEST = 1 << 57  # of user addresses
_FARTHEST_ROW = 4 << 20  # beyond this, a stencil's trailing row has left the cache
_IN_STEP, _FEWEST_IN_STEP = 0.9, 7  # a correlation, and the samples that it needs
_APART = 256  # times the threads' own ranges; the parts of one array are seldom so far apart
# Successive samples of a blocked loop lie close together. So do those of a whole sweep that happens
# to last one period, but its timing is not steady enough to keep them within a 32nd of the array.
_FEWEST_PASSES, _FEWEST_PARTS, _PARTS_IN_CACHE = 4, 32, 8
_FEWEST_HOPS, _MOST_HOPS = 8, 0.8
_NOWHERE = Spot(NONE, 0, False, 0, None, ())


class Key(NamedTuple):
    object: int
    pattern: str


@dataclass
class Use:
    """`amounts` are for one iteration, by their columns of `nest_arrays`."""

    amounts: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    shapes: Counter[tuple[int, int]] = field(default_factory=Counter)  # stride and width
    accesses: Counter[int] = field(default_factory=Counter)  # by index: the period sampled there
    hops: list[Hop] = field(default_factory=list)
    span: int = NONE
    address: int = 0
    in_step: bool = False
    is_atomic: bool = False

    def is_reused(self, iterations_per_nanosecond: float, last_cache_size: int) -> bool:
        """Whether it passes many times over one part that fits in a cache, and then moves on."""
        amounts = self.amounts
        passed = max(amounts["load_bytes"], amounts["store_bytes"]) / (amounts["streams"] or 1)
        pace = passed * iterations_per_nanosecond / _FEWEST_PASSES
        farthest = min(self.span // _FEWEST_PARTS, last_cache_size // _PARTS_IN_CACHE)
        near = sum(hop.bytes < min(pace * hop.period, farthest) for hop in self.hops)
        return near >= max(_FEWEST_HOPS, _MOST_HOPS * len(self.hops))


class _Placed(NamedTuple):
    touch: Touch
    address: int
    frequency: float
    stream: int


def array_uses(loop: Loop, frequencies: Mapping[int, float], line: int) -> dict[Key, Use]:
    """`frequencies` are by block, and `line` is the size of a cache line."""
    uses: dict[Key, Use] = defaultdict(Use)
    probes = _with_names(loop.probes) or [(1.0, [_NOWHERE] * len(loop.streams))]
    seen = [
        [*(spots[n] for _, spots in probes), *loop.hits.get(n, ())]
        for n in range(len(loop.streams))
    ]
    steady = [n for n, stream in enumerate(loop.streams) if stream.motion is Motion.STEADY]
    # Some instructions leave more of the addresses in registers than others.
    known = [sum(spots[n].is_exact and bool(spots[n].step) for n in steady) for _, spots in probes]
    best = [probe for probe, count in zip(probes, known, strict=True) if count == max(known)]
    total, spans = sum(weight for weight, _ in best), [_span_in_block(each) for each in seen]
    keys: dict[int, set[Key]] = defaultdict(set)
    arrangements: dict[object, tuple[float, list[Spot]]] = {}
    for weight, spots in best:
        same = tuple((spots[n].object, spots[n].step) for n in steady)
        arrangements[same] = arrangements.get(same, (0,))[0] + weight, spots
    for weight, spots in arrangements.values():
        for subject, step, placed in _clusters(loop, steady, spots, spans, frequencies):
            key = _add_cluster(uses, subject, step, placed, weight / total, line)
            for each in placed:
                keys[each.stream].add(key)
    for n, stream in enumerate(loop.streams):
        if stream.motion is not Motion.STEADY:
            touches = [_Placed(it, it.offset, frequencies[it.block], n) for it in stream.touches]
            keys[n] = _add_unsteady(uses, stream.motion, touches, seen[n], line)
        for key in keys[n]:
            use = uses[key]
            use.span = max(use.span, _span([it for it in seen[n] if it.object == key.object]))
            use.hops += loop.hops.get(n, ())
            for touch in stream.touches:
                use.accesses[touch.instruction] += _waited(
                    loop.waits[touch.instruction], key, keys[n]
                )
                use.is_atomic |= touch.is_atomic
    return uses


def _waited(by_object: Counter[int], key: Key, keys: set[Key]) -> int:
    """One array's part of the period sampled at an access, whose stream reaches these `keys`.

    A sample may name an object that no probe does, such as a pool's part in place of the pool.
    """
    if len(keys) == 1:
        return by_object.total()
    known = {NONE, *(each.object for each in keys)}
    unclaimed = sum(period for subject, period in by_object.items() if subject not in known)
    return by_object[key.object] + unclaimed // len(keys)


def _with_names(probes: list[tuple[float, list[Spot]]]) -> list[tuple[float, list[Spot]]]:
    """Put an address that lay in no block into the one in which others of its stream lay.

    A frame's variables are only looked up at instructions with many samples.
    """
    highest: dict[int, dict[int, Spot]] = defaultdict(dict)  # by stream and block
    for n, spot in (each for _, spots in probes for each in enumerate(spots)):
        if spot.block and spot.address >= highest[n].get(spot.block, spot).address:
            highest[n][spot.block] = spot

    def named(n: int, spot: Spot) -> Spot:
        for other in highest[n].values() if spot.is_exact and not spot.block else ():
            if other.block <= spot.address <= other.address + spot.run:
                return spot._replace(object=other.object, block=other.block)
        return spot

    return [(weight, [named(*each) for each in enumerate(spots)]) for weight, spots in probes]


def _span(spots: list[Spot]) -> int:
    """The range from which these few addresses were drawn, over all threads."""
    by_thread = defaultdict(list)
    for spot in spots:
        if spot.is_exact and 0 < spot.address < _HIGHEST:
            by_thread[spot.thread].append(spot.address)
    addresses = [address for own in by_thread.values() for address in own]
    if len(addresses) < 3:
        return NONE
    whole, parts = _range(addresses), [_range(own) for own in by_thread.values() if len(own) > 1]
    # The gaps between the threads' own copies, as on their stacks, are no part of the array.
    copies = max(parts, default=whole) * len(by_thread)
    return copies if whole > _APART * copies and len(addresses) > len(by_thread) + 1 else whole


def _span_in_block(spots: list[Spot]) -> int:
    """The same, without the distances between the arrays that a function is called with."""
    within = _span([it._replace(address=it.address - it.block + 1) for it in spots if it.block])
    return _span(spots) if within == NONE else within


def _range(addresses: list[int]) -> int:
    return (max(addresses) - min(addresses)) * (len(addresses) + 1) // (len(addresses) - 1)


def _clusters(
    loop: Loop,
    steady: list[int],
    spots: list[Spot],
    spans: list[int],
    frequencies: Mapping[int, float],
) -> Iterator[tuple[int, int | None, list[_Placed]]]:
    """Join the streams that pass over the same addresses one after another, as a stencil's do."""
    alike: dict[tuple[int, int | None, int], list[int]] = defaultdict(list)
    spots, first_of = spots.copy(), dict[object, int]()
    # A stream whose address is in no sample is taken for another row of the array that it shares.
    for n in sorted(steady, key=lambda n: not spots[n].is_exact):
        stream = loop.streams[n]
        first = first_of.setdefault((stream.array or n, stream.step), n)
        if not spots[n].is_exact:
            spots[n] = spots[first]
        step, spot = stream.step, spots[n]
        by = step.constant if step and not step.terms else spot.step
        alike[spot.object, by, spot.block if spot.is_exact and by else -1 - first].append(n)
    for (subject, by, block), members in alike.items():
        placed: list[_Placed] = []
        for n in members:
            for touch in loop.streams[n].touches:
                if frequency := frequencies[touch.block]:
                    placed.append(_Placed(touch, spots[n].address + touch.offset, frequency, n))
        cluster: list[_Placed] = []
        for each in sorted(placed, key=lambda it: it.address):
            near = max(min(spans[each.stream] // 8, _FARTHEST_ROW), NEAR, abs(by or 0))
            if cluster and (
                each.address - cluster[-1].address > near or _take_turns(cluster[-1], each, spots)
            ):
                yield subject, by, cluster
                cluster = []
            cluster.append(each if block >= 0 else each._replace(address=each.touch.offset))
        if cluster:
            yield subject, by, cluster


def _take_turns(first: _Placed, second: _Placed, spots: list[Spot]) -> bool:
    """Whether each fills the gaps between the other's runs, as a butterfly's two outputs do."""
    spot = spots[second.stream]
    distance = abs(spot.address - spots[first.stream].address)
    if not spot.run or not 0 < distance < spot.pitch:
        return False
    return distance % spot.run == 0 == spot.pitch % spot.run


def _covered(placed: list[_Placed], step: int | None, grain: int = 1) -> float:
    """The bytes that these accesses are the first to touch in an iteration, in whole grains."""
    frequencies: dict[int, float] = defaultdict(float)
    unit = grain if grain > 1 else min((each.touch.width for each in placed), default=1) or 1
    for touch, address, frequency, _ in placed:
        for at in range(address, address + touch.width, unit):
            place = (at - placed[0].address) % abs(step) if step else at
            frequencies[place // unit] = min(frequencies[place // unit] + frequency, 1)
    return min(unit * sum(frequencies.values()), abs(step) if step else 1 << 62)


def _add_cluster(
    uses: dict[Key, Use],
    subject: int,
    step: int | None,
    placed: list[_Placed],
    part: float,
    line: int,
) -> Key:
    loads, stores = (
        [it for it in placed if it.touch.loads],
        [it for it in placed if it.touch.stores],
    )
    main = max(placed, key=lambda it: (it.frequency, it.touch.width))
    width, stride = main.touch.width, 0
    if step and _covered([it._replace(frequency=1) for it in placed], step) == abs(step):
        stride = width if step > 0 else -width
    elif step:
        kind = width, main.touch.stores
        same = {it: Value(it.address) for it in placed if (it.touch.width, it.touch.stores) == kind}
        stride = undo_unrolling(same, Value(step))[main][0].constant
    use = uses[key := Key(subject, "unit" if abs(stride) == width else "strided")]
    lines = _covered(placed, step, line) + _covered(stores, step, line)  # in, and out again
    crossing = sum(it.frequency * _crossing(it, step, line) for it in placed)
    _add(use, placed, part, _covered(loads, step), _covered(stores, step), lines)
    use.amounts["misaligned"] += part * crossing
    use.shapes[stride, width] += 1
    use.address = max(main.address, 0) if subject != NONE else 0
    return key


def _crossing(placed: _Placed, step: int | None, line: int) -> float:
    """The share of an access's iterations in which it crosses a cache line."""
    places = {
        (placed.address + n * (step or 0)) % line for n in range(line // math.gcd(step or 0, line))
    }
    is_known = placed.address != placed.touch.offset
    return is_known * sum(at + placed.touch.width > line for at in places) / len(places)


def _add(
    use: Use, placed: list[_Placed], part: float, loaded: float, stored: float, lines: float
) -> None:
    amounts = {
        "loads": sum(it.frequency * it.touch.lanes for it in placed if it.touch.loads),
        "stores": sum(it.frequency * it.touch.lanes for it in placed if it.touch.stores),
        "load_bytes": loaded,
        "store_bytes": stored,
        "line_bytes": lines,
        "streams": 1,
    }
    for name, amount in amounts.items():
        use.amounts[name] += part * amount


def _add_unsteady(
    uses: dict[Key, Use], motion: Motion, placed: list[_Placed], seen: list[Spot], line: int
) -> set[Key]:
    if not any(each.frequency for each in placed):
        return set()
    named = Counter(each.object for each in seen if each.object != NONE) or Counter([NONE])
    lanes, moves = max(it.touch.lanes for it in placed), motion is not Motion.FIXED
    loads, stores = (
        [it for it in placed if it.touch.loads],
        [it for it in placed if it.touch.stores],
    )
    amounts = [
        moves * lanes * _covered(which, None, grain)
        for which, grain in ((loads, 1), (stores, 1), (placed, line))
    ]
    keys = set()
    for subject, count in named.items():
        keys.add(
            key := Key(subject, "irregular" if motion is Motion.CREEPING else motion.name.lower())
        )
        use, part = uses[key], count / named.total()
        exact = [each for each in seen if each.object == subject and each.is_exact]
        _add(use, placed, part, *amounts)
        use.shapes[0, placed[0].touch.width] += 1
        use.in_step |= motion is Motion.CREEPING or (moves and _is_in_step(exact))
        if exact:
            use.address = max(exact[-1].address, 0)
            crossing = sum(it.address % line + placed[0].touch.width > line for it in exact)
            use.amounts["misaligned"] += part * crossing / len(exact) * placed[0].frequency
    return keys


def _is_in_step(spots: list[Spot]) -> bool:
    """Whether addresses rise or fall with the loop's counter, in the block that has most."""
    blocks = Counter(each.block for each in spots)
    commonest = max(blocks, key=blocks.__getitem__, default=0)
    if blocks[commonest] < _FEWEST_IN_STEP:  # each row may be a block of its own
        spots = [each._replace(block=commonest) for each in spots]
    spots = [each for each in spots if each.block == commonest]
    for level in range(min((len(each.counters) for each in spots), default=0)):
        pairs = {(it.counters[level], it.address) for it in spots if it.counters[level]}
        if len({counter for counter, _ in pairs}) >= _FEWEST_IN_STEP:
            ranks = np.array([*pairs], float).argsort(axis=0).argsort(axis=0)
            if abs(correlation(*ranks.T.tolist())) >= _IN_STEP:
                return True
    return False
