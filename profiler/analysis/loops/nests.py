"""Folds the studied loops into nests, and stores each with its speed, its work and its arrays."""

import math
from collections import Counter, defaultdict
from functools import cached_property
from statistics import median_high
from typing import Any

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.code.hot_code import line_span, own_frame
from hpcprof.profiler.analysis.loops.arrays import Key, Use, array_uses
from hpcprof.profiler.analysis.loops.catalog import Loop
from hpcprof.profiler.analysis.loops.progress import TOO_FEW, Speed, measure_speeds
from hpcprof.profiler.analysis.loops.sightings import Sightings
from hpcprof.profiler.system.topology import Machine
from hpcprof.unwind.access.nests.chains import longest_chain
from hpcprof.unwind.access.nests.work import Work, block_frequencies, count_work
from hpcprof.unwind.variables.lookup import Variables

_LEAST_SHARE = 0.002  # of the run
_MINOR = 0.05  # of a loop's time: a neighbour with less is folded into it
_MINOR_CALLS = 0.1  # of a nest's time; beyond this, its callees' arithmetic would be missed
_SHORT_ROW, _ROW_OVERHEAD = 64, 5  # iterations; times their own time
_DOUBTFUL = 0.5  # of a nest's flops
_MOSTLY = 0.75
_RARE = 0.05  # of the iterations; an unnamed array that is used less is left out
_FEWEST_SAMPLES = 30  # for the time that a rate is divided by; fewer may be off by a factor of two
_SETTLING = 60  # samples that can tell which way a loop's branches go
_MOST_LINES = 24  # instructions of a loop whose source lines are looked up
# Beyond any core of today:
_INSTRUCTIONS_PER_NANOSECOND = 40
_WIDE_FLOPS_PER_NANOSECOND = 24  # in each lane of a vector of 256 bits or more
_BYTES_PER_NANOSECOND = 120  # from arrays of over `_UNCACHED` bytes
_UNCACHED = 16 << 20
_COUNTS = ("instructions", "float_instructions", "flops", "divides", "calls", "atomics", "branches")
_UNSEEN = Speed(None, None, why_not=TOO_FEW)


class _Body:
    """What one iteration of a loop does, inner loops aside."""

    def __init__(self, loop: Loop, line: int) -> None:
        self._loop, self._line = loop, line
        self._frequencies = block_frequencies(loop.evolution.forest, loop.cycle, loop.block_samples)

    @cached_property
    def work(self) -> Work:
        return count_work(self._loop.evolution, self._loop.cycle, self._frequencies)

    @cached_property
    def uses(self) -> dict[Key, Use]:
        return array_uses(self._loop, self._frequencies, self._line)

    @cached_property
    def fastest(self) -> float:
        """Nanoseconds in which no machine could do it."""
        swept = [use for key, use in self.uses.items() if key.pattern in ("unit", "strided")]
        is_uncached = sum(use.span * use.amounts["streams"] for use in swept) > _UNCACHED
        moved = is_uncached * sum(
            it.amounts["load_bytes"] + it.amounts["store_bytes"] for it in swept
        )
        issue = self.work.instructions / _INSTRUCTIONS_PER_NANOSECOND
        lanes = self.work.vector_bits // (self.work.element_bits or 1)
        is_wide = self.work.vector_bits >= 256 and self.work.flops > 0
        arithmetic = self.work.flops / lanes / _WIDE_FLOPS_PER_NANOSECOND if is_wide else 0
        return max(issue, arithmetic, moved / _BYTES_PER_NANOSECOND)


class NestWriter:
    def __init__(
        self, builder: ProfileBuilder, frames: Frames, machine: Machine, cpu_vector_bits: int
    ) -> None:
        self._builder, self._frames, self._machine = builder, frames, machine
        self._cpu_vector_bits = cpu_vector_bits
        self._bodies: dict[Loop, _Body] = {}
        self._speeds: dict[Loop, Speed] = {}

    def write(self, sightings: Sightings) -> Counter[int]:
        """Returns the nests' time by their number of threads."""
        loops = list(sightings.catalog.loops.values())
        threads = sightings.by_thread.values()
        self._speeds = measure_speeds(threads, lambda loop: self._body(loop).fastest)
        least, teams = _LEAST_SHARE * sightings.period, Counter[int]()
        for members in self._fold(loops):
            if (period := _period(members)) > least:
                team = self._threads(members[0])
                teams[team] += round(period)
                self._write(members, team)
        return teams

    def _body(self, loop: Loop) -> _Body:
        if loop not in self._bodies:
            self._bodies[loop] = _Body(loop, self._machine.line_size or 64)
        return self._bodies[loop]

    def _threads(self, loop: Loop) -> int:
        team = median_high([len(each) for each in loop.threads.values() for _ in each] or [1])
        return min(team, len(self._machine.cpus) or team)

    def _fold(self, loops: list[Loop]) -> list[list[Loop]]:
        """Group the loops. The first of a group is the one whose iterations are counted."""
        inside: dict[Loop | None, list[list[Loop]]] = defaultdict(list)
        for loop in reversed(loops):  # inner ones first
            groups = sorted(inside.pop(loop, []), key=_period, reverse=True)
            if groups and self._dominates(groups[0], groups[1:], loop):
                groups = [[*groups[0], *(each for rest in groups[1:] for each in rest), loop]]
            else:
                minor = [it for it in groups if _period(it) <= _MINOR * loop.own_period]
                groups = [it for it in groups if it not in minor]
                groups.append([loop, *(each for group in minor for each in group)])
            inside[loop.parent] += groups
        return inside[None]

    def _dominates(self, main: list[Loop], others: list[list[Loop]], around: Loop) -> bool:
        """Whether all else in the loop around is minor, or a remainder of the same source loop."""
        period = _period(main)
        # A short row's first loads are in the loop around it, and may take most of the samples.
        trips = self._speeds.get(main[0], _UNSEEN).trips or math.inf
        most = period * (_ROW_OVERHEAD if trips <= _SHORT_ROW else 1)
        if not period or around.own_period > most or around.call_period > _MINOR_CALLS * period:
            return False
        rivals = [each[0] for each in others if _period(each) > _MINOR * period]
        facts = (self._frames.facts[self._frame(it, it.closing)] for it in (main[0], *rivals))
        return not rivals or len({(each.file, each.line or id(each)) for each in facts}) == 1

    def _frame(self, loop: Loop, address: int) -> int:
        return self._own(self._frames.of_linked(loop.binary, [address])[0])

    def _own(self, chain: Chain) -> int:
        """The innermost frame in the user's code, or else that of the whole function."""
        frame = own_frame(self._frames, chain)
        return frame if self._frames.facts[frame].role is Role.USER else chain[0]

    def _repeats(self, members: list[Loop]) -> dict[Loop, float]:
        """How often each loop iterates in one iteration of the first."""
        main = members[0]
        repeats, speed = {main: 1.0}, self._speeds.get(main, _UNSEEN)
        for loop in members[1:]:
            iterations = self._speeds.get(loop, _UNSEEN).iterations
            if iterations and speed.iterations:
                repeats[loop] = iterations / speed.iterations
            elif loop is main.parent and speed.trips:
                repeats[loop] = 1 / speed.trips
        return repeats

    def _write(self, members: list[Loop], threads: int) -> None:
        main, period, repeats = members[0], _period(members), self._repeats(members)
        speed, work = self._speeds.get(main, _UNSEEN), self._body(main).work
        if sum(each.own_samples for each in members) < _FEWEST_SAMPLES:
            speed = speed._replace(iterations=None, why_not=TOO_FEW)
        counts = {
            name: sum(times * getattr(self._body(it).work, name) for it, times in repeats.items())
            for name in _COUNTS
        }
        is_guessed = work.guessed_flops > _DOUBTFUL * work.flops
        if is_guessed or self._has_unknown_flops(members, repeats):
            counts["flops"] = math.nan
        around = [it for it in members if it.cycle in main.cycle.outwards()]
        outer_trips = self._speeds.get(main.parent, _UNSEEN).trips if main.parent in around else 1
        trips = 1 / repeats[main.parent] if main.parent in repeats else speed.trips
        head = self._frames.of_linked(main.binary, [main.closing])[0][-1]
        variables = Variables.of(main.binary)
        row = self._builder.append(
            "nests",
            head=head,
            **self._lines(main, around),
            depth=len(around),
            threads=threads,
            period=round(period),
            rate=speed.iterations / period * 1e9 if speed.iterations else math.nan,
            why_no_rate=speed.why_not,
            trips=trips or math.nan,
            sweep=(trips or math.nan) * (outer_trips or self._longest(main.parent)),
            **counts,
            is_guessed=is_guessed,
            vector_bits=work.vector_bits,
            element_bits=work.element_bits,
            cpu_vector_bits=self._cpu_vector_bits,
            **self._chain(main),
            flags=(variables and variables.producer(main.closing)) or "",
        )
        self._write_code(head, members)
        self._write_arrays(row, repeats, period)

    def _has_unknown_flops(self, members: list[Loop], repeats: dict[Loop, float]) -> bool:
        """Whether callees, uncounted loops or unsettled branches may do much of its arithmetic."""
        main, period = members[0], _period(members)
        work, has_inner = self._body(main).work, any(each.parent is main for each in members)
        uncounted = (it for it in members if it not in repeats)
        notable = (it for it in uncounted if has_inner or it.own_period > _MINOR * period)
        is_settled = main.samples >= _SETTLING
        return (
            sum(each.call_period for each in members) > _MINOR_CALLS * period
            or any(self._body(each).work.float_instructions for each in notable)
            or (work.doubtful_flops if is_settled else work.conditional_flops)
            > _DOUBTFUL * work.flops
        )

    def _longest(self, loop: Loop | None) -> float:
        return (loop and self._speeds.get(loop, _UNSEEN).longest) or math.nan

    def _lines(self, main: Loop, around: list[Loop]) -> dict[str, int]:
        forest = main.evolution.forest
        own = [index for block in main.cycle.own for index in forest.spans[block]]
        addresses = list(map(forest.function.address, own[:: -(-len(own) // _MOST_LINES)]))
        addresses += [each.closing for each in around]
        chains = self._frames.of_linked(main.binary, addresses)
        # The closing branch may have been given the line of a function that is inlined before it.
        facts, (closing,) = self._frames.facts, self._frames.of_linked(main.binary, [main.closing])
        holding = Counter(row for it in chains for row in {facts[n].function_row for n in it})
        shared = [n for n in closing if holding[facts[n].function_row] >= _MOSTLY * len(chains)]
        frame = self._own(tuple(shared) or closing[:1])
        first, last = line_span(self._frames, frame, chains)
        return {"frame": frame, "first_line": first, "last_line": last}

    def _chain(self, loop: Loop) -> dict[str, Any]:
        if not (chain := longest_chain(loop.evolution, loop.cycle)):
            return {}
        function = loop.evolution.forest.function
        address = loop.closing if chain.instruction < 0 else function.address(chain.instruction)
        return {
            "chain": chain.kind,
            "chain_frame": self._frame(loop, address),
            "chain_in_memory": chain.through_memory,
            "chain_adds": chain.adds,
            "chain_multiplies": chain.multiplies,
            "chain_divides": chain.divides,
            "chain_cycles": chain.cycles,
        }

    def _write_code(self, head: int, members: list[Loop]) -> None:
        forest = members[0].evolution.forest
        spans = sorted((forest.spans[it] for loop in members for it in loop.cycle.own), key=min)
        starts, stops = {it.start for it in spans}, {it.stop for it in spans}
        for indices in zip(sorted(starts - stops), sorted(stops - starts), strict=True):
            start, end = map(forest.function.address, indices)
            self._builder.intern("nest_code", head=head, start=start, end=end)

    def _write_arrays(self, nest: int, repeats: dict[Loop, float], period: float) -> None:
        alike: dict[Key, list[tuple[Loop, float, Use]]] = defaultdict(list)
        for loop, times in repeats.items():
            for key, use in self._body(loop).uses.items():
                # The remainder of a row, in the loop around it, is part of the same sweep.
                swept = key._replace(pattern="unit")
                is_remainder = key.object != NONE and key not in alike and swept in alike
                alike[swept if is_remainder and times != 1 else key].append((loop, times, use))
        for key, parts in alike.items():
            loop, times, main = parts[0]
            if key.object == NONE and times < _RARE and not main.accesses.total():
                continue
            amounts: dict[str, float] = defaultdict(float)
            for _, times, use in parts:
                for name, amount in use.amounts.items():
                    amounts[name] += times * amount
            amounts["misaligned"] /= amounts["loads"] + amounts["stores"] or 1
            amounts["streams"] = max(round(main.amounts["streams"]), 1)
            ((stride, width), _), ((index, _),) = (
                *main.shapes.most_common(1),
                main.accesses.most_common(1),
            )
            rate = (self._speeds.get(loop, _UNSEEN).iterations or 0) / period
            self._builder.append(
                "nest_arrays",
                nest=nest,
                object=key.object,
                frame=self._frame(loop, loop.evolution.forest.function.address(index)),
                pattern=key.pattern,
                stride=stride,
                width=width,
                **amounts,
                span=main.span,
                in_step=main.in_step,
                is_reused=main.is_reused(rate, self._machine.last_cache_size or 0),
                time_share=sum(use.accesses.total() for _, _, use in parts) / period,
                address=main.address,
                is_atomic=main.is_atomic,
            )


def _period(members: list[Loop]) -> float:
    return sum(each.own_period for each in members)
