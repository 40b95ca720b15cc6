"""Which functions a pointer could lead to. Most are only ever called by name."""

import numpy as np

from unwind.architectures import x86_64
from unwind.elf import LARGEST_COPY, PF_X, Elf
from unwind.snapshots import Indices

_SHORT_JUMP = 130  # bytes
_LONGEST_MENTION = 6  # two bytes of opcode and four of operand
_PART = 1 << 17  # bytes searched at a time, so that the working arrays stay in the cache


class References:
    """The code addresses that an x86-64 binary mentions other than in calls, and a few more."""

    def __init__(self, elf: Elf, architecture_name: str) -> None:
        self._elf = elf
        self._addresses = None
        size = sum(load.file_size for load in elf.loads)
        if architecture_name != "x86_64" or not 0 < size <= 2 * LARGEST_COPY:
            return
        code = [load for load in elf.loads if load.flags & PF_X] or elf.loads
        low, high = code[0].address, code[-1].address + code[-1].size
        is_fixed = elf.loads[0].address > 0
        found = []
        for load in elf.loads:
            for start in range(0, load.file_size, _PART):
                size = min(_PART + _LONGEST_MENTION - 1, load.file_size - start)
                data, address = elf.read(load.address + start, size), load.address % 2**62 + start
                # Pointers, relocations and exported symbols.
                columns = [np.frombuffer(data, "<i8", len(data) // 8)]
                if load.flags & PF_X and len(data) >= _LONGEST_MENTION:
                    columns += _operands(data, address, is_fixed)
                found += [column[(column >= low) & (column < high)] for column in columns]
        self._addresses = np.sort(np.concatenate(found))

    def mention(self, start: int, end: int) -> bool:
        """Whether anything takes the address of this function, or jumps to it."""
        if self._addresses is None:
            return True
        first, last = np.searchsorted(self._addresses, (start, start + 1))
        if first < last:
            return True
        nearby = ((start - _SHORT_JUMP, _SHORT_JUMP), (end, _SHORT_JUMP))
        return any(start in x86_64.jump_targets(self._elf.read(*it), it[0]) for it in nearby)


def _operands(code: bytes, address: int, is_at_fixed_address: bool) -> list[Indices]:
    octets = np.frombuffer(code, np.uint8)
    first, second = octets[:-5], octets[1:-4]
    operand = np.ndarray(len(first), "<i4", code, 2, (1,))  # what follows each pair of bytes
    is_relative = second == 0xE9  # jmp
    is_relative |= (first == 0x0F) & (second >> 4 == 8)  # jcc
    is_relative |= (first == 0x8D) & (second & 0xC7 == 5)  # lea
    places = np.flatnonzero(is_relative)
    columns = [operand[places] + (places + address + 6)]
    if is_at_fixed_address:
        # Aligned arrays compare several times faster.
        columns += [np.frombuffer(code[at:], "<i4", (len(code) - at) // 4) for at in range(4)]
    return columns
