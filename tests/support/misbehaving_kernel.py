"""`check` on a simulated Zen 4 of two nodes: `python -m tests.support.misbehaving_kernel FAULT...`.

Behind IBS stands a real timer. A sample that lands just after an access of the check's kernels
becomes a sample of that access, as objdump and the registers describe it. x86-64 only.
"""

import contextlib
import ctypes
import errno
import os
import re
import struct
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.attr import EventType, SampleType, Software
from hpcprof.formats.perf.records import Decoder
from hpcprof.profiler.analysis.process import memory
from hpcprof.profiler.check.counted import TURNS
from hpcprof.profiler.check.workload import LIBRARY
from hpcprof.profiler.energy import powercap
from hpcprof.profiler.sampling.deferral import saved_state
from hpcprof.unwind.arch import architecture
from tests.support import simulated_kernel
from tests.support.counting import write_files
from tests.support.perf_files import Writer
from tests.support.simulated_kernel import IGNORED, STORE_SOURCE, SimulatedKernel, real
from tests.support.simulated_machines import AMD_REMOTE, IBS_TYPE, LOAD_HIT, LOCAL_SOURCE, MACHINES

FAULTS = {
    "objects": "IBS gives addresses that are 32 MiB off",
    "skid": "IBS gives the IP of the next access",
    "levels": "IBS says that every load hit L1",
    "remote memory": "IBS and move_pages say that all memory is local",
    "stacks": "the timer gives an earlier IP with its own stack",
    "counters": "instructions count twice",
    "energy": "RAPL stands still",
    "slowdown": "each IBS sample takes forty interrupts",
}
L1_SOURCE = LOAD_HIT | 0x8 << 5 | 1 << 33
REGISTERS = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "rip", *[""] * 7]
REGISTERS += [f"r{number}" for number in range(8, 16)]
MASK, IP = architecture("x86_64").register_mask, REGISTERS.index("rip")
OTHER_LEAF = {"left_leaf": "right_leaf", "right_leaf": "left_leaf"}
TRUE_COUNTS = {1: 2 * TURNS, 4: TURNS}  # instructions and branches, by config
OPERAND = r"(-?0x[0-9a-f]+)?\(%(r\w+)(?:,%(r\w+),(\d))?\)"


class Access(NamedTuple):
    ip: int
    function: str
    operand: tuple  # displacement, base, index and scale, as text
    is_store: bool
    is_slow: bool

    def address(self, registers):
        displacement, base, index, scale = self.operand
        indexed = registers[REGISTERS.index(index)] * int(scale) if index else 0
        return (int(displacement or "0", 16) + registers[REGISTERS.index(base)] + indexed) % 2**64


def accesses():
    """The kernels' accesses to their arrays, by the address of the instruction after each."""
    listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", LIBRARY], text=True)
    found = {}
    for function, body in re.findall(r"<(chase\w+|\w+_leaf|fill)>:\n(.*?)\n\n", listing, re.DOTALL):
        lines, computed = re.findall(r"([0-9a-f]+):\t(\w+) *(.*)", body), None
        for (ip, name, operands), (following, _, _) in pairwise(lines):
            memory = re.search(OPERAND, operands)
            if memory and name == "lea":
                computed = memory.groups()
            elif memory and name == "mov" and memory[2] not in ("rsp", "rip"):
                # A load that overwrites its own base leaves the next node's address computable.
                operand = computed if operands.endswith(f",%{memory[2]}") else memory.groups()
                is_slow = (
                    bool(re.search(r",%r(\d+|\wx|\wi)$", operands)) and "cache" not in function
                )
                is_store = operands.endswith(")")
                found[int(following, 16)] = Access(
                    int(ip, 16), function, operand, is_store, is_slow
                )
    return found


class MisbehavingKernel(SimulatedKernel):
    def __init__(self, faults):
        super().__init__(MACHINES["zen4"])
        self.faults, self.accesses = faults, accesses()
        self.events, self.counts, self.bases = {}, {}, {}

    def open(self, attr, pid, cpu=-1, group=-1):
        backing = attr.replace()
        if attr.type == IBS_TYPE:
            if code := self.machine.answer(attr, pid, None):
                raise OSError(code, os.strerror(code))
            period = (
                10**9 // attr.sample_period if attr.freq and attr.sample_period > 1000 else 10**7
            )
            if "slowdown" in self.faults and period == 10**7:
                period = 25_000
            backing = attr.replace(type=EventType.SOFTWARE, config=Software.CPU_CLOCK, config2=0)
            backing = backing.replace(freq=0, sample_period=period, sample_regs_user=MASK)
            backing.sample_type |= SampleType.REGS_USER
            backing.sample_stack_user = min(attr.sample_stack_user, 512)
        elif attr.type == EventType.HARDWARE and attr.config in TRUE_COUNTS:
            backing = attr.replace(type=EventType.SOFTWARE, config=Software.DUMMY)
        elif attr.type != EventType.SOFTWARE:
            raise OSError(errno.ENOENT, "no such event")
        descriptor = real.open(backing, pid, cpu, group)
        self.events[real.event_id(descriptor)] = attr.replace(), backing
        self.counts[descriptor] = attr.type == EventType.HARDWARE and TRUE_COUNTS[attr.config]
        if "counters" in self.faults and self.counts[descriptor] == 2 * TURNS:
            self.counts[descriptor] *= 2
        return descriptor

    def read(self, descriptor, size, real_read=os.read):
        """A counter is read as a group of one: its size, two times and the count."""
        data = real_read(descriptor, size)
        if self.counts.get(descriptor) and any(data[8:16]):
            return data[:24] + struct.pack("Q", self.counts[descriptor]) + data[32:]
        return data

    def base_of(self, pid):
        with contextlib.suppress(OSError, TypeError):  # it has ended, or not loaded them yet
            if pid not in self.bases:
                maps = Path(f"/proc/{pid}/maps").read_text()
                self.bases[pid] = int(re.search(r"(?m)^(\w+)-.*_kernels.so", maps)[1], 16)
        return self.bases.get(pid, 0)

    def in_other_leaf(self, access):
        return next(
            it for it in self.accesses.values() if it.function == OTHER_LEAF[access.function]
        )

    def rewrite(self, record):
        if len(record) < 48:  # of the measurement of skid
            return record
        event, ip, pid = struct.unpack_from("QQi", record, 8)
        asked, backing = self.events[event]
        base = self.base_of(pid)
        access = self.accesses.get(ip - base)
        is_in_leaf = access and access.function in OTHER_LEAF
        if asked.type != IBS_TYPE:
            if "stacks" in self.faults and is_in_leaf:
                moved = ip + self.in_other_leaf(access).ip - access.ip
                return record.replace(struct.pack("Q", ip), struct.pack("Q", moved))
            return record
        if not access or (
            struct.unpack_from("Q", record, 32)[0] % 40 and backing.sample_period < 10**5
        ):
            return struct.pack("I", IGNORED) + record[4:]
        sample = Decoder([backing], {}).decode(bytes(record)).samples
        registers = sample.registers[0].tolist()
        address = access.address(registers) + (32 << 20) * ("objects" in self.faults)
        source, latency = self.source_of(access)
        if (
            is_in_leaf
        ):  # the interrupt comes late, and the kernel keeps all its registers but the IP
            access = self.in_other_leaf(access)
        elif "skid" in self.faults and "decoys" in access.function:
            access = next((it for it in self.accesses.values() if it.ip > access.ip), access)
        registers[IP] = base + access.ip
        stack = sample.words[sample.stack_start[0] :][: sample.stack_words[0]].tolist()
        written = Writer(asked, event).sample(
            *(int(sample.time[0]), registers[IP], pid, int(sample.tid[0]), int(sample.cpu[0])),
            address=address,
            registers=[value for number, value in enumerate(registers) if MASK >> number & 1],
            stack=stack,
            weight=latency,
            source=source,
        )
        rest = len(record) - len(written)
        return written + (struct.pack("IHH", IGNORED, 0, rest).ljust(rest, b"\0") if rest else b"")

    def source_of(self, access):
        if access.is_store:
            return STORE_SOURCE, 0
        if not access.is_slow or "levels" in self.faults:
            return L1_SOURCE, 0
        is_remote = access.function == "chase_remote" and "remote memory" not in self.faults
        return (AMD_REMOTE, 400) if is_remote else (LOCAL_SOURCE, 250)

    def move_pages(self, pid, count, pages, answers):
        """Pages lie on node 1, unless the program could bind them to the real node 0."""
        lines = re.findall(
            r"^(\w+) (\S+)", Path(f"/proc/{pid}/numa_maps").read_text(), re.MULTILINE
        )
        starts = np.array([int(start, 16) for start, _ in lines] or [0], np.uint64)
        nodes = np.array([policy != "prefer:0" for _, policy in lines] or [0], np.int64)
        nodes *= "remote memory" not in self.faults
        addresses = np.array((ctypes.c_uint64 * count).from_address(pages))
        found = nodes[starts.searchsorted(addresses, "right") - 1]
        (ctypes.c_int * count).from_address(answers)[:] = found.tolist()

    def microjoules(self):
        return 0 if "energy" in self.faults else int(time.monotonic() * 100e6)

    def write_sysfs(self, folder):
        files = {}
        for node, cpu in enumerate(sorted(os.sched_getaffinity(0))[:2]):
            files[f"sys/devices/system/node/node{node}/cpulist"] = cpu
            files[f"sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"] = node
        zone = "sys/class/powercap/intel-rapl:0"
        files |= {f"{zone}/name": "package-0", f"{zone}/energy_uj": 0}
        write_files(folder, files)
        return self.machine.write_sysfs(folder)


if __name__ == "__main__":
    assert set(sys.argv[1:]) <= set(FAULTS)
    simulated = MisbehavingKernel(sys.argv[1:])
    os.read = simulated.read
    memory.query_nodes = saved_state.query_nodes = simulated.move_pages
    powercap.file_input = lambda _: simulated.microjoules
    sys.argv[1:] = ["check", "--format", "json"]
    simulated_kernel.run(simulated, simulated.write_sysfs)
