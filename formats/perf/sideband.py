"""The kernel's records other than samples. Free of NumPy: the recorder reads them as they come."""

import os
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from mmap import PROT_EXEC

from hpcprof.formats.perf.attr import EventAttr, SampleType

Bytes = bytes | bytearray | memoryview

NATIVE = "<" if sys.byteorder == "little" else ">"  # byte orders are spelt as `struct` does
HEADER = "IHH"  # type, misc, size
HEADER_SIZE = 8
IMPLAUSIBLE = 1 << 48  # no period, weight or count in an intact record is this large
FIRST_TOOL_TYPE = 64  # perf's own records start here; the kernel writes none of them


class RecordType(IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    AUX = 11
    LOST_SAMPLES = 13
    SWITCH = 14
    SWITCH_CPU_WIDE = 15


# The header's `misc` field. Its high bits mean different things in different types of record.
MODE_MASK = 7
MODE_KERNEL, MODE_USER, MODE_HYPERVISOR = 1, 2, 3
MMAP_DATA = COMM_EXEC = FORK_BEFORE_RECORDING = SWITCH_OUT = 1 << 13
MMAP_BUILD_ID = EXACT_IP = SWITCH_PREEMPTED = 1 << 14


@dataclass(frozen=True)
class Mmap:
    time: int
    pid: int
    tid: int
    start: int
    length: int
    offset: int
    path: str
    executable: bool = True
    build_id: str = ""  # hexadecimal; a record has either this, or the device and inode
    device: int = 0  # as `st_dev`
    inode: int = 0
    kernel: bool = False
    generation: int = 0  # tells apart files that have reused an inode number


@dataclass(frozen=True)
class Comm:
    time: int
    pid: int
    tid: int
    name: str
    is_exec: bool = False


@dataclass(frozen=True)
class Fork:
    time: int
    pid: int
    ppid: int
    tid: int
    ptid: int


@dataclass(frozen=True)
class Exit:
    time: int
    pid: int
    tid: int


@dataclass(frozen=True)
class Lost:
    time: int
    event: int  # the kernel's id; from a `Decoder`, the index of the attribute
    count: int
    ring_full: bool = True  # otherwise these are samples that the PMU's driver dropped


@dataclass(frozen=True)
class Throttle:
    time: int


@dataclass(frozen=True)
class Aux:
    """New bytes in the AUX area."""

    time: int
    cpu: int
    offset: int
    size: int
    flags: int
    pid: int = -1
    tid: int = -1


Change = Mmap | Comm | Fork | Exit
Sideband = Change | Lost | Throttle | Aux

_TRAILER = (
    *(SampleType.TID, SampleType.TIME, SampleType.ID),
    *(SampleType.STREAM_ID, SampleType.CPU, SampleType.IDENTIFIER),
)


def trailer_of(attr: EventAttr) -> dict[SampleType, int]:
    """The fields of an event's `sample_id` trailer, each with its words from the record's end."""
    sample_type = attr.sample_type if attr.sample_id_all else 0
    present = [field for field in _TRAILER if sample_type & field.value]
    return {field: len(present) - index for index, field in enumerate(present)}


def record_offsets(data: Bytes, order: str = NATIVE) -> tuple[list[int], int]:
    """Where each record begins, and where the run of whole, well-formed kernel records ends."""
    header = struct.Struct(order + "I2xH").unpack_from
    offsets: list[int] = []
    start, length = 0, len(data)
    last = length - HEADER_SIZE
    while start <= last:
        kind, size = header(data, start)
        if kind >= FIRST_TOOL_TYPE or not size or size & 7 or start + size > length:
            break
        offsets.append(start)
        start += size
    return offsets, start


def c_string(raw: Bytes) -> str:
    return os.fsdecode(bytes(raw).partition(b"\0")[0])


class SidebandParser:
    """Parses the side-band records of events that have the same `sample_id` trailer."""

    def __init__(self, attr: EventAttr, order: str = NATIVE) -> None:
        self._order = order
        self._trailer = trailer_of(attr)
        self._time_at = -8 * self._trailer.get(SampleType.TIME, 0)
        # Every process maps a dozen files, so those records take a short way.
        self._header, self._time, self._place, self._file = (
            struct.Struct(order + layout).unpack_from
            for layout in (HEADER, "q", "iiQQQ", "B3x20sI")
        )

    def parse(self, record: Bytes) -> Sideband | None:
        """Parse a record; None if its type is not needed. A short one raises `struct.error`."""
        kind, misc, _ = self._header(record)
        body = record[HEADER_SIZE : max(0, len(record) - 8 * len(self._trailer))]
        time = self._time(record, self._time_at)[0] if self._time_at else 0
        time = max(time, 0)  # all ones stands for no time
        if kind in _MAPPINGS:
            return self._mmap(kind, misc, body, time)
        match kind:
            case RecordType.COMM:
                pid, tid = self._fields("ii", body)
                return Comm(time, pid, tid, c_string(body[8:]), bool(misc & COMM_EXEC))
            case RecordType.FORK if not misc & FORK_BEFORE_RECORDING:
                return Fork(time, *self._fields("iiii", body))
            case RecordType.EXIT:
                return Exit(time, *self._fields("i4xi", body))
            case RecordType.LOST:
                event, count = self._fields("QQ", body)
                return Lost(time, event, count)
            case RecordType.LOST_SAMPLES:
                identifier = self._ending(record, SampleType.IDENTIFIER, "Q")
                (event,) = identifier or self._ending(record, SampleType.ID, "Q") or (0,)
                return Lost(time, event, self._fields("Q", body)[0], ring_full=False)
            case RecordType.THROTTLE:
                return Throttle(time)
            case RecordType.AUX:
                (cpu,) = self._ending(record, SampleType.CPU, "i") or (-1,)
                thread = self._ending(record, SampleType.TID, "ii")
                return Aux(time, cpu, *self._fields("QQQ", body), *thread)
        return None

    def _fields(self, layout: str, raw: Bytes, offset: int = 0) -> tuple[int, ...]:
        return struct.unpack_from(self._order + layout, raw, offset)

    def _ending(self, record: Bytes, field: SampleType, layout: str) -> tuple[int, ...]:
        distance = self._trailer.get(field)
        return self._fields(layout, record, -8 * distance) if distance else ()

    def _mmap(self, kind: int, misc: int, body: Bytes, time: int) -> Mmap | None:
        if misc & MODE_MASK > MODE_HYPERVISOR:
            return None  # a guest's addresses mean nothing in the host's processes
        pid, tid, start, length, offset = self._place(body)
        build_id, device, inode, generation = "", 0, 0, 0
        if kind == RecordType.MMAP:
            path, protection = body[32:], 0
        else:
            path, (id_bytes, padded_id, protection) = body[64:], self._file(body, 32)
            if misc & MMAP_BUILD_ID:
                build_id = padded_id[:id_bytes].hex()
            else:
                major, minor, inode, generation = self._fields("IIQQ", body, 32)
                device = os.makedev(major & 0xFFF, minor & 0xFFFFF)
        return Mmap(
            *(time, pid, tid, start, length, offset, c_string(path)),
            executable=bool(protection & PROT_EXEC) or not misc & MMAP_DATA,
            build_id=build_id,
            device=device,
            inode=inode,
            kernel=misc & MODE_MASK == MODE_KERNEL,
            generation=generation,
        )


_PARSED = frozenset(RecordType) - {RecordType.SAMPLE, RecordType.SWITCH, RecordType.SWITCH_CPU_WIDE}
PARSED_TYPES = frozenset(map(int, _PARSED))
_MAPPINGS = frozenset({RecordType.MMAP.value, RecordType.MMAP2.value})


def parse_records(data: Bytes, attr: EventAttr) -> Iterator[Sideband]:
    """The side-band records among a ring's bytes, in the ring's order.

    Mappings of data are left out: they are most of the records, and only a `Decoder` needs them.
    """
    parser = SidebandParser(attr)
    header = struct.Struct(NATIVE + HEADER).unpack_from
    for offset in record_offsets(data)[0]:
        kind, misc, size = header(data, offset)
        if misc & MMAP_DATA and kind in _MAPPINGS:
            continue
        if kind in PARSED_TYPES and (parsed := parser.parse(data[offset : offset + size])):
            yield parsed
