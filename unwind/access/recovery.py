"""Recovers the data address of each sample from its registers and the machine code.

A timer interrupt is taken once the stalled instruction has retired, so a sample points just past
it. Each distinct IP is analysed once, and gives a row of recipes.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hpcprof.unwind.access import fusion
from hpcprof.unwind.access.address_memo import AddressMemo
from hpcprof.unwind.access.callers import Callers
from hpcprof.unwind.access.dividing import waits_for_quotient
from hpcprof.unwind.access.global_pointers import GlobalPointers, LiveProcess
from hpcprof.unwind.access.planning import after_access, before_access
from hpcprof.unwind.access.recipes import NOTHING, Accesses, RecipeTable
from hpcprof.unwind.access.sites import AccessSite
from hpcprof.unwind.arch.x86_64 import FLAGS
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.code_map import CodeMap
from hpcprof.unwind.instructions.disassembler import decode
from hpcprof.unwind.instructions.function import Function, locate
from hpcprof.unwind.instructions.instruction import Instruction, instruction_set
from hpcprof.unwind.snapshots import Indices, Mask, Snapshots, Words

__all__ = ["AccessSite", "Accesses", "LiveProcess", "Recovery"]


class Recovery:
    """Recovers addresses on a processor whose timer samples have a skid of `skid` instructions.

    With `fused`, a comparison and the conditional branch after it retire as one instruction.
    """

    def __init__(self, architecture_name: str, skid: int = 1, fused: bool = False) -> None:
        self.sites: list[AccessSite] = []
        self._isa = instruction_set(architecture_name)
        self._skid, self._fused = skid, fused
        self._site_indices: dict[tuple[Binary, int, int], int] = {}
        self._table = RecipeTable(self._isa.architecture.ip)
        self._callers = Callers(self._isa.architecture, self.sites, self._table)
        self._globals = GlobalPointers(
            self._isa.architecture.ip, self.sites, self._table, self._just_run
        )
        self._timer_rows = AddressMemo(architecture_name, self._timer_row, NOTHING)
        self._flag_states = AddressMemo(architecture_name, fusion.states_at, fusion.ANY_STATE)
        self._precise_rows = AddressMemo(architecture_name, self._precise_row, NOTHING)
        self._precise_sites = AddressMemo(architecture_name, self._precise_site, -1)
        self._trapped_sites = {
            only_stores: AddressMemo(
                architecture_name, partial(self._trapped_site, only_stores), -1
            )
            for only_stores in (False, True)
        }

    def recover(
        self, code: CodeMap, snapshots: Snapshots, at_ip: Mask, process: LiveProcess | None = None
    ) -> Accesses:
        """Recover accesses. `at_ip` marks samples without skid: faults, precise, kernel-mode."""
        ips = snapshots.registers[:, self._isa.architecture.ip]
        if self._isa.resume_flag:
            flags, bit = self._isa.resume_flag
            at_ip = at_ip | (snapshots.registers[:, flags] & np.uint64(bit) != 0)
        rows = np.empty(len(ips), np.int64)
        rows[at_ip] = self._precise_rows(code, ips[at_ip])
        rows[~at_ip] = self._timer_rows(code, ips[~at_ip])
        if self._fused:
            named = np.flatnonzero(~at_ip & (rows != NOTHING))
            states = self._flag_states(code, ips[named])
            rows[named[~fusion.is_among(snapshots.registers[named, FLAGS], states)]] = NOTHING
        found = self._table.apply(rows, snapshots)
        self._callers.complete(code, snapshots, found)
        if process:
            self._globals.complete(code, snapshots, found, process)
        return found

    def sites_at(self, code: CodeMap, ips: Words) -> Indices:
        """The site at each address itself, or -1: for samples that bring their data address."""
        return self._precise_sites(code, ips)

    def sites_before(self, code: CodeMap, ips: Words, only_stores: Mask) -> Indices:
        """The site that ran just before each address, or -1: for traps that follow an access."""
        sites = np.empty(len(ips), np.int64)
        for kind, sites_of in self._trapped_sites.items():
            sites[only_stores == kind] = sites_of(code, ips[only_stores == kind])
        return sites

    def _site(self, binary: Binary, instruction: Instruction, operand: int) -> int:
        key = (binary, instruction.address, operand)
        if key not in self._site_indices:
            self._site_indices[key] = len(self.sites)
            self.sites.append(AccessSite.of(binary, instruction, operand))
        return self._site_indices[key]

    def _access_at(self, binary: Binary, ip: int) -> Instruction | None:
        instruction = decode(self._isa, binary.read(ip, self._isa.longest), ip)
        return instruction if instruction and instruction.effect.operands else None

    def _precise_site(self, binary: Binary, ip: int) -> int:
        instruction = self._access_at(binary, ip)
        return self._site(binary, instruction, 0) if instruction else -1

    def _trapped_site(self, only_stores: bool, binary: Binary, ip: int) -> int:
        if not (place := locate(binary, ip)):
            return -1
        function, index = place
        # A repeated string instruction traps between its iterations, with the IP still on it.
        if function.instruction(index).effect.counter is None:
            if index - 1 not in function.predecessors(index):
                return -1
            index -= 1
        instruction = function.instruction(index)
        for position, operand in enumerate(instruction.effect.operands):
            if operand.stored is not None or not only_stores:
                return self._site(binary, instruction, position)
        return -1

    def _precise_row(self, binary: Binary, ip: int) -> int:
        size = len(self._isa.system_calls[0])
        instruction = self._access_at(binary, ip)
        if not instruction or binary.read(ip - size, size) in self._isa.system_calls:
            return NOTHING
        return self._pending_row(binary, instruction)

    def _pending_row(self, binary: Binary, instruction: Instruction, otherwise: int = -1) -> int:
        """The row for an instruction that has not retired. Two memory operands alternate."""
        row = -1
        for position, operand in enumerate(instruction.effect.operands):
            recipes = before_access(self._site(binary, instruction, position), operand)
            if (counter := instruction.effect.counter) is not None:
                recipes = [recipe._replace(counter=counter) for recipe in recipes]
            row = self._table.add(recipes, instruction.address, otherwise, alternate=row)
        return row

    def _timer_row(self, binary: Binary, ip: int) -> int:
        if not (place := locate(binary, ip)):
            return NOTHING
        function, index = place
        if self._skid == 0:
            if not _waits_for_memory(binary, function, index):
                return NOTHING
            return self._pending_row(binary, function.instruction(index))
        row = self._finished_row(binary, function, index)
        if function.may_be_repeated(index):
            here = function.instruction(index)
            if here.effect.counter is not None:
                return self._pending_row(binary, here, otherwise=row)
        return row

    def _finished_row(self, binary: Binary, function: Function, index: int) -> int:
        ran = self._just_run(function, index)
        if not ran or any(function.instruction(i).effect.is_call for i in ran):
            return NOTHING
        if not _waits_for_memory(binary, function, ran[0]):
            return NOTHING
        instruction = function.instruction(ran[0])
        row = -1
        for position, operand in enumerate(instruction.effect.operands):
            recipes = after_access(
                self._site(binary, instruction, position), operand, function, ran
            )
            row = self._table.add(recipes, function.address(index), alternate=row)
        return max(row, NOTHING)

    def _just_run(self, function: Function, index: int) -> Sequence[int]:
        """The instructions from the stalled one up to a sample; empty if the path is ambiguous."""
        if self._fused and (branch := fusion.fused_branch_to(function, index)):
            return branch - 1, branch
        ran = function.block_before(index)[-self._skid :]
        return ran if len(ran) == self._skid else ()


def _waits_for_memory(binary: Binary, function: Function, index: int) -> bool:
    """Whether an instruction has a memory operand, and no arithmetic that would outlast it."""
    effect = function.instruction(index).effect
    is_quick = bool(effect.operands) and not effect.is_slow
    return is_quick and not waits_for_quotient(binary, function, index)
