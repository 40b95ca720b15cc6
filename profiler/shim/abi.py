"""The layout of the log, as the shim's headers declare it. `declared` is checked against abi.c."""

import ctypes
import struct
from enum import IntEnum

from hpcprof.profiler.shim.python_layouts import Layout

CHUNKS = 4096
CHUNK_WORDS = 4096
BACKLOG_CHUNKS = 2048  # how many may wait to be read, beside those being written
CONTEXT_BITS = 20
NODES = 1 << CONTEXT_BITS
NODE_WHOLE, NODE_CUT = 1, 2
MAX_FRAMES = 512
BLOCK_STREAM, NOTE_STREAM = 1, 2
HINT_BITS = 30
RUN = 32
EVENT_FREE = 1 << 62
CONTROL_BITS = 61
CONTROL_TICK, CONTROL_HIGH, CONTROL_SIZE, CONTROL_BALANCE = 4, 5, 6, 7  # above those bits
BALANCE_BITS, BALANCE_MARGIN = 16, 8 << 10
KIND_WEIGHTED, WEIGHT = 128, 32
ALLOCATION_KINDS = ("", "malloc", "calloc", "realloc", "aligned", "new", "mmap")

CHUNK_FIELD_NAMES = ("sequence", "kind", "writer", "pid", "image", "used", "closed", "first")
CHUNK_FIELDS = len(CHUNK_FIELD_NAMES)
TAKEN_OFFSET = 4096
CHUNKS_OFFSET = TAKEN_OFFSET + CHUNKS
DATA_OFFSET = (CHUNK_FIELDS * CHUNKS // CHUNK_WORDS + 1) * 8 * CHUNK_WORDS  # in whole chunks
NODES_OFFSET = DATA_OFFSET + CHUNKS * 8 * CHUNK_WORDS
NODE_FIELDS = [
    *(("address", "i8"), ("nanoseconds", "i8"), ("image", "i8"), ("parent", "u4")),
    ("tag", "u4"),  # kind << 24 | pid
]
NODE_BYTES = 32
SPARE_OFFSET = NODES_OFFSET + NODES * NODE_BYTES
REGIONS = 1 << 17
REGIONS_OFFSET = SPARE_OFFSET + NODES * 4
REGION_FIELDS = (
    *("pid", "context", "body", "first_seen", "outer", "stub", "marker"),
    *("team", "entries", "wall", "open_since"),
)
REGION_BYTES = 128
READINGS = 1 << 17
READINGS_OFFSET = REGIONS_OFFSET + REGIONS * REGION_BYTES
READING_FIELDS = ("tick", "pid", "image", "resident", "resident_peak")
READING_BYTES = 8 * len(READING_FIELDS)
PYTHON_OFFSET, PYTHON_BYTES = READINGS_OFFSET + READINGS * READING_BYTES, 16 << 20
PYTHON_NODE = 1 << 61
PYTHON_LAYOUT = struct.Struct(f"={len(Layout._fields)}i")
PYTHON_CODE, PYTHON_ORIGIN = struct.Struct("=8I"), struct.Struct("=IIQBBBxI8Q")
PYTHON_FIRST_RECORD = 1024  # the layouts come first
LOG_BYTES = PYTHON_OFFSET + PYTHON_BYTES


class NoteKind(IntEnum):
    START = 1
    FORK = 2
    MAP = 3
    UNMAP = 4
    THREAD = 5
    THREAD_END = 6
    OWN_MALLOC = 7
    STOP = 8
    TOUCHED = 9


class Header(ctypes.Structure):
    _fields_ = (
        ("gap", ctypes.c_int64),
        ("cycle_clock", ctypes.c_int64),
        ("origin_tick", ctypes.c_int64),
        ("origin_nanoseconds", ctypes.c_int64),
        ("turn", ctypes.c_int64),
        ("reading_count", ctypes.c_int64),
        ("block_interval", ctypes.c_int64),
        ("_first_line", ctypes.c_int64),
        ("heartbeat", ctypes.c_int64),
        ("open_chunks", ctypes.c_int64),
        ("backlog", ctypes.c_int64),
        ("_second_line", ctypes.c_int64 * 5),
        ("sequence", ctypes.c_int64),
        ("node_count", ctypes.c_int64),
        ("nodes_returned", ctypes.c_int64),
        ("nodes_reused", ctypes.c_int64),
        ("region_count", ctypes.c_int64),
        ("unmarked_entries", ctypes.c_int64),
        ("waited", ctypes.c_int64),
        ("thread_threshold", ctypes.c_int64),
        ("creator_waits", ctypes.c_int64),
        ("python_used", ctypes.c_int64),
    )


def field_offsets(name: str, structure: type[ctypes.Structure]) -> dict[str, int]:
    """Those of a C structure's fields, named as in abi.c. Padding is left out."""
    fields = (field[0] for field in structure._fields_ if not field[0].startswith("_"))
    return {f"{name}.{field}": getattr(structure, field).offset for field in fields}


def declared() -> dict[str, int]:
    """This module's sizes, offsets and constants, under their names in abi.c."""
    words = {
        "chunk": CHUNK_FIELD_NAMES,
        "node": [name for name, _ in NODE_FIELDS[:-1]],  # C gives no offset for bit fields
        "region": REGION_FIELDS,
    }
    return {
        "CHUNKS": CHUNKS,
        "CHUNK_WORDS": CHUNK_WORDS,
        "CONTEXT_BITS": CONTEXT_BITS,
        "MAX_FRAMES": MAX_FRAMES,
        "NODE_WHOLE": NODE_WHOLE,
        "NODE_CUT": NODE_CUT,
        "KIND_MMAP": ALLOCATION_KINDS.index("mmap"),
        "HINT_BITS": HINT_BITS,
        "RUN": RUN,
        "EVENT_FREE": EVENT_FREE,
        "CONTROL_TICK": CONTROL_TICK << CONTROL_BITS,
        "CONTROL_HIGH": CONTROL_HIGH << CONTROL_BITS,
        "CONTROL_SIZE": CONTROL_SIZE << CONTROL_BITS,
        "CONTROL_BALANCE": CONTROL_BALANCE << CONTROL_BITS,
        "BALANCE_BITS": BALANCE_BITS,
        "BALANCE_MARGIN": BALANCE_MARGIN,
        "KIND_WEIGHTED": KIND_WEIGHTED,
        "WEIGHT": WEIGHT,
        "STREAM_BLOCKS": BLOCK_STREAM,
        "STREAM_NOTES": NOTE_STREAM,
        **{f"NOTE_{kind.name}": kind for kind in NoteKind},
        "log": LOG_BYTES,
        **field_offsets("log", Header),
        "log.taken": TAKEN_OFFSET,
        "log.chunks": CHUNKS_OFFSET,
        "log.data": DATA_OFFSET,
        "log.nodes": NODES_OFFSET,
        "log.spare": SPARE_OFFSET,
        "log.regions": REGIONS_OFFSET,
        "log.readings": READINGS_OFFSET,
        "log.python": PYTHON_OFFSET,
        "PYTHON_NODE": PYTHON_NODE,
        "python_layout": PYTHON_LAYOUT.size,
        "python_code": PYTHON_CODE.size,
        "python_origin": PYTHON_ORIGIN.size,
        "chunk": 8 * CHUNK_FIELDS,
        "node": NODE_BYTES,
        "region": REGION_BYTES,
        **{f"{of}.{name}": 8 * at for of in words for at, name in enumerate(words[of])},
    }
