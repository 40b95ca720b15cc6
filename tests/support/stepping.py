"""Runs a program of any architecture one instruction at a time, as if each were sampled."""

import socket
import subprocess
import tempfile
import time

import numpy as np

from hpcprof.unwind.access.nests.innermost import innermost_loop
from hpcprof.unwind.access.nests.readings import Frame
from hpcprof.unwind.arch import architecture
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.code_map import CodeMap
from hpcprof.unwind.instructions.function import locate
from hpcprof.unwind.snapshots import Snapshots
from tests.support import tool

STACK_BYTES = 512
# Where each of perf's registers lies in the debugger protocol's reply, in words.
_POSITIONS = {
    "x86_64": {**{n: n for n in range(8)}, 8: 16, **{16 + n: 8 + n for n in range(8)}},
    "aarch64": {n: n for n in range(33)},
    "ppc64le": {n: n for n in range(33)},
}


def symbol(binary, name):
    table = binary.function_symbols
    (address,) = [start for at, start in enumerate(table.starts.tolist()) if table.name(at) == name]
    return address


def code_map(binary, bias=0):
    low, high = binary.extent
    return CodeMap([(low + bias, high + bias, bias, binary)])


class _Debugger:
    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        deadline = time.monotonic() + 60
        while self._socket.connect_ex(path):
            assert time.monotonic() < deadline, "the emulator did not start"
            time.sleep(0.01)

    def ask(self, request):
        self._socket.sendall(f"+${request}#{sum(request.encode()) % 256:02x}".encode())
        reply = b""
        while reply[-3:-2] != b"#":
            reply += (part := self._socket.recv(8192))
            assert part, "the emulator has gone"
        return reply[reply.index(b"$") + 1 : -3].decode()

    def words(self, request):
        data = bytes.fromhex(self.ask(request))
        return np.frombuffer(data, "<u8", len(data) // 8)

    def close(self):
        self._socket.close()


def step_through(program, first, last):
    """The state before each instruction, from one function's entry to another's. Not for PIEs."""
    binary = Binary.open(str(program))
    machine, positions = architecture(binary.architecture), _POSITIONS[binary.architecture]
    start, stop = symbol(binary, first), symbol(binary, last)
    registers, stacks = [], []
    with tempfile.TemporaryDirectory() as folder:
        command = [tool(f"qemu-{binary.architecture}"), "-g", f"{folder}/socket", program]
        with subprocess.Popen(command) as emulator:
            try:
                debugger = _Debugger(f"{folder}/socket")
                debugger.ask("qXfer:features:read:target.xml:0,400")  # which fixes the layout
                entry = 8 if binary.architecture == "ppc64le" else 0  # past the setting of r2
                for request in (f"Z0,{start + entry:x},4", "c", f"z0,{start + entry:x},4"):
                    debugger.ask(request)
                while not registers or not stop <= registers[-1][machine.ip] <= stop + entry:
                    row = np.zeros(machine.register_count, np.uint64)
                    row[list(positions)] = debugger.words("g")[list(positions.values())]
                    registers.append(row)
                    stacks.append(debugger.words(f"m{row[machine.sp]:x},{STACK_BYTES:x}"))
                    debugger.ask("s")
                debugger.close()
            finally:
                emulator.kill()
    table, count = np.array(registers), len(registers)
    starts, lengths = np.arange(count) * (STACK_BYTES // 8), np.full(count, STACK_BYTES // 8)
    return binary, Snapshots(table, table[:, machine.sp], np.concatenate(stacks), starts, lengths)


def loop_around(site):
    return innermost_loop(site.binary, *locate(site.binary, site.address))


def located_at(binary, snapshots, row):
    """The accesses of the loop around a sample."""
    ip = int(snapshots.registers[row, architecture(binary.architecture).ip])
    loop = (place := locate(binary, ip)) and innermost_loop(binary, *place)
    return loop.locate(loop.reading(ip, Frame.sampled(snapshots, row), 0)) if loop else []
