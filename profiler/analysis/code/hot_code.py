"""Storing hot instructions and loops in the profile, while their binaries are available."""

from collections import defaultdict
from typing import NamedTuple

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.hotness import Hotness, Shares
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.access.nests.innermost import InnermostLoop, innermost_loop
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.instructions.function import Function, locate
from hpcprof.unwind.snapshots import Indices

_REGION_BITS = 7  # hotness is per 128 bytes, since an unrolled loop has no hot instruction
_LONGEST_LOOP = 1000  # instructions


class HotLoop(NamedTuple):
    row: int
    loop: InnermostLoop


class HotCode:
    def __init__(self, builder: ProfileBuilder, frames: Frames) -> None:
        self._builder = builder
        self._frames = frames
        self._shares = Shares()
        self._loop_at: dict[tuple[Binary, int], HotLoop | None] = {}  # of the stored instructions

    def note(self, batch: Batch, rows: Indices) -> dict[HotLoop, list[int]]:
        """Count these samples, and return those that lie in each hot loop."""
        code, pcs = batch.space.code.map, batch.stacks.pc[batch.stacks.start[rows]]
        mappings = code.find(pcs)
        linked = pcs - code.biases[mappings] if code.binaries else pcs
        self._shares.start_batch(len(rows))
        found = defaultdict(list)
        for _, members in rows_by_value(pcs >> _REGION_BITS):
            mapping = mappings[members[0]]
            binary = None if mapping == NONE else code.binaries[mapping]
            if binary is None:
                continue
            addresses = linked[members].tolist()
            hotness = self._shares.add((binary, addresses[0] >> _REGION_BITS), len(members))
            for address, row in zip(addresses, rows[members].tolist(), strict=True):
                if hotness is Hotness.MAJOR and (binary, address) not in self._loop_at:
                    self._describe(binary, address)
                if hot := self._loop_at.get((binary, address)):
                    found[hot].append(row)
        return found

    def _describe(self, binary: Binary, address: int) -> None:
        self._loop_at[binary, address] = None
        if is_shim(binary.path) or not (place := locate(binary, address)):
            return
        function, index = place
        loop = innermost_loop(binary, *place)
        if loop and len(loop.body) <= _LONGEST_LOOP:
            self._store(binary, function, loop.own, HotLoop(self._loop_row(binary, loop), loop))
        else:
            self._store(binary, function, [index], None)

    def _store(
        self, binary: Binary, function: Function, indices: list[int], hot: HotLoop | None
    ) -> None:
        addresses = list(map(function.address, indices))
        chains = self._frames.of_linked(binary, addresses)
        for index, address, chain in zip(indices, addresses, chains, strict=True):
            self._loop_at[binary, address] = hot
            self._builder.intern(
                "instructions",
                frame=chain[-1],
                line=own_frame(self._frames, chain),
                text=function.instruction(index).text,
                loop=hot.row if hot else NONE,
            )

    def _loop_row(self, binary: Binary, loop: InnermostLoop) -> int:
        function, body = loop.function, loop.body
        chains = self._frames.of_linked(binary, list(map(function.address, body)))
        closing = chains[body.index(loop.own[-1])]
        first, last = line_span(self._frames, own_frame(self._frames, closing), chains)
        return self._builder.intern(
            "loops",
            frame=closing[-1],
            first_line=first,
            last_line=last,
            has_calls=any(function.instruction(index).effect.is_call for index in body),
            has_inner_loop=len(loop.own) < len(body),
        )


def own_frame(frames: Frames, chain: Chain) -> int:
    """An instruction's innermost frame in the user's own code, if it has one."""
    return next((it for it in reversed(chain) if frames.facts[it].role is Role.USER), chain[-1])


def line_span(frames: Frames, frame: int, chains: list[Chain]) -> tuple[int, int]:
    """The first and last line of these instructions in a frame's function and file."""
    place = frames.facts[frame].function_row, frames.facts[frame].file
    facts = (frames.facts[each] for chain in chains for each in chain)
    lines = {each.line for each in facts if (each.function_row, each.file) == place} - {0}
    return min(lines, default=0), max(lines, default=0)
