"""From code addresses to the profile's frames. Each address is looked up once."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import GENERATED, HEAP_TRACKING, UNKNOWN, Role
from hpcprof.profiler.analysis.process.address_space import Code, Mapping
from hpcprof.profiler.code.roles import classify
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.arch import INDIRECT
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.snapshots import Words
from hpcprof.unwind.stack.call_check import call_target
from hpcprof.unwind.symbols.perf_map import PerfMap
from hpcprof.unwind.symbols.symbolizer import SourceFrame, Symbolizer

Chain = tuple[int, ...]  # the frames of one instruction, outermost first
STANDS_FOR_FRAME = 1 << 62  # in a stack: no address, but the row of a frame in its other bits


class FrameFacts(NamedTuple):
    """What later stages may ask of a frame."""

    function_row: int
    function: str
    file: str
    line: int
    inlined: bool
    binary: Binary | None
    address: int  # link-time address of the first instruction seen in this frame
    role: Role
    has_symbol: bool


class Frames:
    def __init__(self, builder: ProfileBuilder, live_since: float | None) -> None:
        self.facts: list[FrameFacts] = []  # by row
        self._builder = builder
        self.live_since = live_since  # seconds since 1970; None unless recording
        self._symbolizer = Symbolizer()
        self._chains: dict[Binary | None, dict[int, Chain]] = defaultdict(dict)
        self._function_row = cache(
            lambda module, name, symbol, has_symbol, size: builder.intern(
                "functions",
                module=module,
                name=name,
                symbol=symbol,
                has_symbol=has_symbol,
                size=size,
            )
        )
        self._passes_call_on = cache(_passes_call_on)
        self._module_paths = {NONE: ""}  # by row
        self._file_row = cache(lambda path: builder.intern("files", path=path) if path else NONE)
        self._perf_maps: dict[int, PerfMap] = {}
        self.inner_pids: dict[int, int] = {}  # of processes in a nested PID namespace

    def named(self, name: str, module: int = NONE, address: int = 0) -> int:
        """A frame with no source position, such as `[truncated]`."""
        return self._frame(SourceFrame(name, "", "", 0), module, None, address, address, False)

    def without_symbol(self, label: str, module: int, offset: int) -> int:
        """A frame that is known only by its offset in a module, and is named `label+0x1f0`."""
        source = SourceFrame(f"{label}+{offset:#x}", "", "", 0)
        return self._frame(source, module, None, offset, offset, False, has_symbol=False)

    def in_python(self, name: str, file: str, line: int, address: int, role: Role) -> int:
        """A frame of a Python function, whose module is its source file."""
        module = self._builder.intern("modules", path=file, build_id="", is_python=True)
        self._module_paths[module] = file
        function = self._function_row(module, name, "", True, NONE)
        return self._intern(
            FrameFacts(function, name, file, line, False, None, 0, role, True), address
        )

    def renamed(self, frame: int, name: str) -> int:
        """A synthetic frame with this name, at the source position of `frame`."""
        facts = self.facts[frame]
        source = SourceFrame(name, "", facts.file, facts.line)
        module = self.module(facts.binary.path, facts.binary.build_id) if facts.binary else NONE
        return self._frame(source, module, None, facts.address, facts.address, False)

    def without_address(self, frame: int) -> int:
        """The frame that all instructions of one source line share."""
        facts = self.facts[frame]
        return self._intern(facts, 0)

    def module(self, path: str, build_id: str) -> int:
        row = self._builder.intern("modules", path=path, build_id=build_id)
        self._module_paths[row] = path
        return row

    def of_addresses(self, code: Code, addresses: Words) -> list[Chain]:
        """The inline chain at each run-time address of a process."""
        chains: list[Chain] = [()] * len(addresses)
        by_mapping: dict[int, list[int]] = defaultdict(list)
        for position, index in enumerate(code.map.find(addresses).tolist()):
            by_mapping[index].append(position)
        for index, positions in by_mapping.items():
            found = self._in_mapping(
                code.pid,
                code.mappings[index] if index >= 0 else None,
                addresses[positions].tolist(),
            )
            for position, chain in zip(positions, found, strict=True):
                chains[position] = chain
        return chains

    def of_linked(self, binary: Binary, addresses: Sequence[int]) -> list[Chain]:
        """The inline chain at each link-time address of a binary."""
        if is_shim(binary.path):
            return [(self.named(HEAP_TRACKING),)] * len(addresses)
        known = self._chains[binary]
        if new := sorted(set(addresses).difference(known)):
            module = self.module(binary.path, binary.build_id)
            described = self._symbolizer.frames(binary, new), _symbol_sizes(binary, new)
            for address, found, size in zip(new, *described, strict=True):
                known[address] = self._chain(binary, module, address, found, size)
        return [known[address] for address in addresses]

    def _in_mapping(self, pid: int, mapping: Mapping | None, addresses: list[int]) -> list[Chain]:
        if mapping is None:
            rows = (address - STANDS_FOR_FRAME for address in addresses)
            return [(it if 0 <= it < len(self.facts) else self.named(UNKNOWN),) for it in rows]
        linked = [(address - mapping.bias) % 2**64 for address in addresses]
        if binary := mapping.binary:
            chains = self.of_linked(binary, linked)
            if not is_shim(binary.path):
                return chains
            pairs = zip(linked, chains, strict=True)
            return [() if self._passes_call_on(binary, at) else chain for at, chain in pairs]
        if mapping.is_generated:
            return [(self._generated(pid, address),) for address in addresses]
        module, base = self.module(mapping.path, mapping.build_id), os.path.basename(mapping.path)
        self._builder.revise("modules", module, is_unread=True)
        return [(self.without_symbol(base, module, offset),) for offset in linked]

    def _generated(self, pid: int, address: int) -> int:
        name = self._name_in_perf_map(pid, address)
        source = SourceFrame(name or GENERATED, "", "", 0)
        return self._frame(source, NONE, None, 0, 0, False, has_symbol=bool(name))

    def _name_in_perf_map(self, pid: int, address: int) -> str | None:
        if self.live_since is None:
            return None
        if pid not in self._perf_maps:
            inner = self.inner_pids.get(pid)
            path = f"/proc/{pid}/root/tmp/perf-{inner}.map" if inner else f"/tmp/perf-{pid}.map"
            self._perf_maps[pid] = PerfMap(path, self.live_since)
        return self._perf_maps[pid].name(address)

    def _chain(
        self, binary: Binary, module: int, address: int, found: list[SourceFrame], size: int
    ) -> Chain:
        chain = []
        for depth, source in enumerate(reversed(found or [SourceFrame("", "", "", 0)]), 1):
            if not (has_symbol := bool(source.function)):
                start = (binary.function_bounds(address) or (address,))[0]
                source = source._replace(function=f"{os.path.basename(binary.path)}+{start:#x}")
            shown = address if depth >= len(found) else 0
            chain.append(
                self._frame(source, module, binary, address, shown, depth > 1, has_symbol, size)
            )
        return tuple(chain)

    def _frame(
        self,
        source: SourceFrame,
        module: int,
        binary: Binary | None,
        address: int,
        shown_address: int,
        inlined: bool,
        has_symbol: bool = True,
        size: int = NONE,
    ) -> int:
        name = source.function
        symbol = source.symbol if source.symbol != name else ""
        function = self._function_row(module, name, symbol, has_symbol, NONE if inlined else size)
        role = classify(self._module_paths[module], name, source.file)
        facts = FrameFacts(
            function, name, source.file, source.line, inlined, binary, address, role, has_symbol
        )
        return self._intern(facts, shown_address)

    def _intern(self, facts: FrameFacts, address: int) -> int:
        row = self._builder.intern(
            "frames",
            function=facts.function_row,
            address=address,
            file=self._file_row(facts.file),
            line=facts.line,
            inlined=facts.inlined,
            role=facts.role,
        )
        if row == len(self.facts):
            self.facts.append(facts)
        return row


def _symbol_sizes(binary: Binary, addresses: list[int]) -> list[int]:
    symbols = binary.function_symbols
    indices = symbols.find([address % 2**64 for address in addresses]).tolist()
    return [int(symbols.sizes[index]) if index >= 0 else NONE for index in indices]


def _passes_call_on(shim: Binary, address: int) -> bool:
    """Whether the shim here calls the real allocator, or another part of itself.

    Such frames are left out. What remains is its own work, and its reading of libc's clock.
    """
    target = call_target(shim, address + 1)
    if target is None or shim.function_name(address) == "hpcprof_nanoseconds":
        return False
    start, _ = shim.function_bounds(target) or (0, 0)
    return target == INDIRECT or target - start in (0, 8)  # 8 is POWER's local entry point
