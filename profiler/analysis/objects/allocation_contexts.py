"""From the shim's allocation stacks to contexts of the profile, each with its site."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import TRUNCATED, Role
from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.hotness import Hotness
from hpcprof.profiler.analysis.objects.allocation_sites import AllocationSites, Caller
from hpcprof.profiler.analysis.objects.owners import CallIndex, Named, owner
from hpcprof.profiler.analysis.process.address_space import Code
from hpcprof.profiler.analysis.process.replay import Processes
from hpcprof.profiler.analysis.python.blocks import PythonBlocks, origin_of
from hpcprof.unwind.variables.tail_calls import ANY_ALLOCATOR, jumps_between

_MOST_SEARCHED = 5000  # contexts, for the other allocations of one statement
_READ = (Role.USER, Role.HEADER_LIBRARY)  # the code in which tail calls are looked for


class Origin(NamedTuple):
    context: int
    callers: tuple[Caller, ...]  # outermost first


class AllocationContexts:
    def __init__(
        self, builder: ProfileBuilder, frames: Frames, heap: Heap, processes: Processes
    ) -> None:
        self.named: dict[int, Origin] = {}  # by the heap's context id
        self.sites: dict[int, int] = {}  # by the profile's context: the frame in the user's code
        self.python = PythonBlocks(builder, frames, heap)
        self._builder = builder
        self._frames = frames
        self._heap = heap
        self._processes = processes
        self._recursive: set[int] = set()  # functions
        # A stack keeps its first context, even if more functions are later seen to recurse.
        self._origins: dict[tuple[Chain, ...], Origin] = {}
        self._sites = AllocationSites()
        self._jumps = functools.cache(self._find_jumps)

    def name(self, ids: Iterable[int]) -> None:
        """Symbolize these contexts into `named`. It is slow, so pass only those that matter."""
        by_code: dict[Code, list[int]] = defaultdict(list)
        stacks = {each: self._heap.stack(each) for each in ids if each not in self.named}
        for each, stack in stacks.items():
            by_code[self._processes.code_at(stack.pid, stack.time)].append(each)
        chains_of, in_python = {}, set()
        for code, members in by_code.items():
            calls = sorted({address for each in members for address in stacks[each].addresses})
            chains = self._frames.of_addresses(code, np.array(calls, np.uint64) - np.uint64(1))
            chain_of = dict(zip(calls, chains, strict=True))
            for each in members:
                root = () if stacks[each].whole else (self._frames.named(TRUNCATED),)
                outermost_first = map(chain_of.__getitem__, reversed(stacks[each].addresses))
                origin = origin_of(stacks[each].addresses)
                chains_of[each] = self.python.chains(origin, (root, *outermost_first))
                if origin is not None:
                    in_python.add(chains_of[each])
        unseen = (it for it in chains_of.values() if it not in self._origins)
        # In Python a decorator is often on the path twice, with the user's lines between.
        paths = {
            it: (list if it in in_python else self._folded)(self._callers(it)) for it in unseen
        }
        for key, path in paths.items():
            callers = tuple(map(self._shared_by_recursion, path))
            context = self._builder.descend([caller.frame for caller in callers])
            self._origins[key] = Origin(context, callers)
            if context not in self.sites:
                self.sites[context] = self._owner(callers, Hotness.MINOR, None)[0]
        self.named |= {each: self._origins[key] for each, key in chains_of.items()}
        for each, stack in stacks.items():
            context = self.named[each].context
            if (frame := self.python.site(context, origin_of(stack.addresses))) is not None:
                self.sites[context] = frame

    def are_named(self, ids: Array) -> Array:
        return np.isin(ids, np.fromiter(self.named, np.int64), kind="table")

    def forget(self, ids: Array) -> None:
        """Drop the names of contexts whose ids are about to be recycled."""
        for each in ids[self.are_named(ids)].tolist():
            del self.named[each]

    def describe(self, context: int, hotness: Hotness) -> tuple[int, Named | None]:
        """A named context's allocation site and variable. Hotter contexts get to use DWARF."""
        origin = self.named[context]
        if self.python.has_site(origin.context):
            return self.sites[origin.context], None
        call_index = functools.partial(self._call_index, context)
        site, named = self._owner(origin.callers, hotness, call_index)
        self.sites[origin.context] = site
        return site, named

    def _owner(
        self, callers: Sequence[Caller], hotness: Hotness, call_index: CallIndex | None
    ) -> tuple[int, Named | None]:
        if not callers:
            return NONE, None
        site, named = owner(callers, self._sites.site(callers, hotness), hotness, call_index)
        return callers[site].frame, named

    def _call_index(self, context: int, caller: Caller, count: int) -> int | None:
        """Which of a statement's `count` allocations this is, by order of first call."""
        nodes = self._heap.nodes
        stack, others = nodes.stack(context), nodes.of_images([nodes.image_of(context)])
        if len(others) > _MOST_SEARCHED or not stack.whole or not caller.position:
            return None
        *above, own = stack.addresses[::-1][: caller.position]
        first_seen: dict[int, tuple[int, int]] = {}
        for other in others.tolist():
            sibling = nodes.stack(other)
            *outer, address = sibling.addresses[::-1][: caller.position] or (0,)
            if outer == above:
                when = (sibling.time, other)
                first_seen[address] = min(when, first_seen.get(address, when))
        calls = sorted(first_seen, key=first_seen.__getitem__)
        code = self._processes.code_at(stack.pid, stack.time)
        chains = self._frames.of_addresses(code, np.array(calls, np.uint64) - np.uint64(1))
        # The statement's calls may have several allocations inlined into each.
        for depth in (caller.depth + 1, None):
            lines = [[self._frames.facts[it][:4] for it in chain[:depth]] for chain in chains]
            own_line = lines[calls.index(own)]
            same = [call for call, line in zip(calls, lines, strict=True) if line == own_line]
            if len(same) == count:
                return same.index(own)
        return None

    def _callers(self, chains: Sequence[Chain]) -> Iterator[Caller]:
        """The frames of a stack, with those put back that left it by a tail call."""
        facts = self._frames.facts
        listed = [(position, chain) for position, chain in enumerate(chains) if chain]
        for (position, chain), (_, following) in pairwise([*listed, (0, ())]):
            # Only the innermost frame of a chain belongs to one instruction alone.
            call = facts[chain[-1]]
            jumps = self._jumps(chain[-1], following[-1] if following else None)
            for depth, frame in enumerate(chain):
                is_direct = jumps is not None or frame != chain[-1]
                yield Caller(frame, facts[frame], call.address + 1, depth, position, is_direct)
            if jumps and call.binary:
                left = self._frames.of_linked(call.binary, jumps)
                for jump, inlined in zip(jumps, left, strict=True):
                    for depth, frame in enumerate(inlined if facts[inlined[-1]].line else ()):
                        yield Caller(frame, facts[frame], jump + 1, depth, 0)

    def _find_jumps(self, caller: int, callee: int | None) -> tuple[int, ...] | None:
        call = self._frames.facts[caller]
        if not call.binary or not call.line or call.role not in _READ:
            return ()
        reached = ANY_ALLOCATOR
        if callee is not None:
            inside = self._frames.facts[callee]
            reached = inside.binary.function_name(inside.address) if inside.binary else ""
        return jumps_between(call.binary, call.address + 1, reached)

    def _folded(self, path: Iterable[Caller]) -> list[Caller]:
        """Cut out cycles that the shim could not see, because the compiler inlined them."""
        kept: dict[int, Caller] = {}  # by function
        for caller in path:
            function = caller.facts.function_row
            if function in kept:
                self._recursive.add(function)
                while kept.popitem()[0] != function:
                    pass
            kept[function] = caller
        return list(kept.values())

    def _shared_by_recursion(self, caller: Caller) -> Caller:
        """Merge the copies of a call that a function inlined into itself has."""
        if caller.facts.line and caller.facts.function_row in self._recursive:
            return caller._replace(frame=self._frames.without_address(caller.frame))
        return caller
