"""A few assembled x86-64 instructions, with a sample at the label `here`."""

import subprocess

import numpy as np

from hpcprof.unwind.access.recovery import Recovery
from hpcprof.unwind.arch import x86_64
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.snapshots import Snapshots
from tests.support import tool
from tests.support.stepping import code_map

BIAS, STACK = 0x5555_0000_0000, 0x7FFC_0000_0000
A, B = 0x7F00_1000_0000, 0x7F00_2000_0000


class Snippet:
    def __init__(self, path):
        self.binary = Binary.open(str(path))
        symbols = subprocess.check_output([tool("nm"), path], text=True).splitlines()
        self.labels = {line.split()[-1]: int(line.split()[0], 16) for line in symbols}
        self.code = code_map(self.binary, BIAS)

    def sample(self, stack=(), count=1, at_ip=False, skid=1, fused=False, **given):
        registers = np.zeros((count, x86_64.ARCHITECTURE.register_count), np.uint64)
        for name, value in {"ip": BIAS + self.labels["here"], "sp": STACK, **given}.items():
            registers[:, getattr(x86_64, name.upper())] = value % 2**64
        words, zeros = np.array([*stack, 0], np.uint64), np.zeros(count, np.int64)
        snapshots = Snapshots(registers, registers[:, x86_64.SP], words, zeros, zeros + len(stack))
        recovery = Recovery("x86_64", skid, fused)
        self.found = recovery.recover(self.code, snapshots, np.full(count, at_ip))
        self.sites = [recovery.sites[site] for site in self.found.site if site >= 0]
        return int(self.found.address[0]), bool(self.found.exact[0])
