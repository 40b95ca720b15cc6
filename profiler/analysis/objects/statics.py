"""Static and thread-local variables."""

import re

import numpy as np

from hpcprof.formats.columns.grouping import rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.analysis.batch import Batch
from hpcprof.profiler.analysis.code.frames import Frames
from hpcprof.profiler.analysis.hotness import Hotness, Shares, variables_for
from hpcprof.profiler.analysis.objects.records import DataObject, ObjectTable
from hpcprof.profiler.code.roles import classify
from hpcprof.profiler.shim.library import is_shim
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.snapshots import Indices, Mask
from hpcprof.unwind.symbols.symbolizer import demangle
from hpcprof.unwind.variables.statics import Placed

# Virtual tables, type descriptions, and the tables that GCC makes of a switch or of literals.
_COMPILER_DATA = re.compile(r"_ZT[VIST]|CSWTCH\.|\.L|_GLOBAL_OFFSET_TABLE_|(A|C|jumptable)\.\d")
_VARIABLE_SECTIONS = (".data", ".bss", ".ldata", ".lbss", ".sdata", ".sbss")


class Statics:
    def __init__(self, frames: Frames, records: ObjectTable) -> None:
        self._frames, self._records = frames, records
        self._shares = Shares()
        self._declared: dict[tuple[Binary, int], list[Placed]] = {}  # by symbol
        self._thread_locals: dict[int, Placed | None] = {}  # by site

    def fill(self, batch: Batch, rows: Indices) -> None:
        self._shares.start_batch(len(batch))
        loaded = [(each.binary, each.bias) for each in batch.space.code.mappings if each.binary]
        for binary, bias in dict.fromkeys(loaded):
            linked = batch.address[rows] - np.uint64(bias % 2**64)
            inside = (linked >= binary.extent[0]) & (linked < binary.extent[1])
            if inside.any() and not is_shim(binary.path):
                self._symbols(batch, rows[inside], binary, linked[inside].astype(np.int64))

    def fill_thread_locals(
        self, batch: Batch, hotness_of: dict[int, Hotness], but: Indices
    ) -> None:
        """Name thread-local variables by the accessing instruction, as no symbol covers them."""
        unnamed = (batch.sums.object == NONE) & (batch.access_site != NONE) & (batch.address != 0)
        unnamed[but] = False
        rows = np.flatnonzero(unnamed)
        for index, members in rows_by_value(batch.access_site[rows]):
            own, site = rows[members], batch.sites[index]
            is_offset = bool(batch.thread_local[own[0]])
            offsets = batch.address[own].view(np.int64)
            sampled = int(offsets[0]) if is_offset else None
            if index not in self._thread_locals:
                hotness = hotness_of[index]
                if hotness is Hotness.MINOR or not (
                    variables := variables_for(site.binary, hotness)
                ):
                    continue
                self._thread_locals[index] = variables.thread_local(
                    site.address, site.operand, sampled
                )
            if placed := self._thread_locals[index]:
                variable = placed.variable
                if is_offset:
                    offsets = offsets - placed.start
                    inside = (offsets >= 0) & (offsets < variable.type.size)
                    own = own[inside]
                    batch.details.offset[own] = offsets[inside]
                module = self._frames.module(site.binary.path, site.binary.build_id)
                found = self._records.declared(
                    variable, kind="static", module=module, variable=placed.start
                )
                batch.sums.object[own] = found.row

    def _symbols(self, batch: Batch, rows: Indices, binary: Binary, linked: Indices) -> None:
        module = self._frames.module(binary.path, binary.build_id)
        symbols = binary.data_symbols
        is_runtime = classify(binary.path, "", "") is Role.LANGUAGE  # with constants, as for `exp`
        for index, members in rows_by_value(symbols.find(linked.astype(np.uint64))):
            own, addresses = rows[members], linked[members]
            is_table = is_runtime and not _is_variable_data(binary, addresses).any()
            if index == NONE or is_table or _COMPILER_DATA.match(symbols.name(index)):
                is_data = _is_variable_data(binary, addresses) & (index == NONE)
                batch.address[own[~is_data]], batch.exact[own[~is_data]] = 0, False
                if not len(own := own[is_data]):
                    continue
                addresses = addresses[is_data]
                name, start, size, placed = "", binary.extent[0], NONE, []
            else:
                name = demangle(symbols.name(index))
                start, size = int(symbols.starts[index]), int(symbols.sizes[index])
                placed = self._variables(binary, start, size, len(own))
            if len(placed) > 1:
                self._common_block(batch, own, addresses, placed, module)
                continue
            found = self._records.get(size, kind="static", name=name, module=module, variable=start)
            if placed and not found.is_declared:
                self._declare(found, placed[0])
            batch.sums.object[own] = found.row
            batch.details.offset[own] = addresses - start

    def _variables(self, binary: Binary, start: int, size: int, samples: int) -> list[Placed]:
        if (binary, start) not in self._declared:
            hotness = self._shares.add((binary, start), samples)
            if not (variables := variables_for(binary, hotness)):
                return []
            self._declared[binary, start] = variables.statics(start, size) or []
        return self._declared[binary, start]

    def _declare(self, static: DataObject, placed: Placed) -> None:
        """Name a static by its DWARF variable, or by its C++ symbol, which adds the scope."""
        variable = placed.variable
        is_qualified = variable.separator == "." and static.name.endswith(f"::{variable.name}")
        name = static.name if is_qualified or not variable.name else variable.name
        self._records.declare(static, name, variable)

    def _common_block(
        self, batch: Batch, rows: Indices, linked: Indices, placed: list[Placed], module: int
    ) -> None:
        which = np.searchsorted([each.start for each in placed], linked, "right") - 1
        for index, members in rows_by_value(which):
            variable, start = placed[index]
            found = self._records.declared(variable, kind="static", module=module, variable=start)
            batch.sums.object[rows[members]] = found.row
            batch.details.offset[rows[members]] = linked[members] - start


def _is_variable_data(binary: Binary, addresses: Indices) -> Mask:
    """Which linked addresses are not those of literals, jump tables or the linker's tables."""
    inside = np.zeros(len(addresses), bool)
    for section in filter(None, map(binary.sections.get, _VARIABLE_SECTIONS)):
        inside |= (addresses >= section.address) & (addresses < section.address + section.size)
    return inside
