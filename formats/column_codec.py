"""A table's columns as compressed bytes, and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import zstandard

from formats.builder import Part
from formats.chunk_pb2 import StoredColumn, TablePart
from formats.profile import Profile
from formats.table import NONE, Array, Column, Table, integer

_REVISED_ROWS = "#"
_ROW_NUMBERS = integer()
_LEVEL = 6
_WORTH_A_BLOCK = 256  # bytes
_TRIAL_ROWS = range(32, 4097)  # how many values show whether steps compress better

_Piece = tuple[memoryview, int, int | None]  # a column's bytes in one part, its base and `first`


class StoredPart(NamedTuple):
    """A `TablePart` in plain values, which are quicker to read and keep no chunk in memory."""

    table: str
    rows: int
    columns: dict[str, tuple[int, int, int | None]]  # by name: size, base and `first`
    data: bytes

    @classmethod
    def of(cls, part: TablePart) -> "StoredPart":
        columns = {
            each.name: (each.size, each.base, each.first if each.HasField("first") else None)
            for each in part.columns
        }
        return cls(part.table, part.rows, columns, part.data)

    @property
    def revises(self) -> bool:
        return _REVISED_ROWS in self.columns

    @property
    def size(self) -> int:
        """Of its data, decompressed."""
        return sum([column[0] for column in self.columns.values()])

    def bounds(self, column: Column[Any]) -> range:
        """Of a searched column's values, as far as its base and width tell."""
        size, base, _ = self.columns.get(column.name, (0, _base_of_default(column), None))
        return range(base, base + (1 << 8 * min(size // max(self.rows, 1), 8)))


def _planes(numbers: Array) -> tuple[bytes, int]:
    """Like bytes side by side compress far better, and the unused ones are left out."""
    base = int(numbers.min())
    width = ((int(numbers.max()) - base).bit_length() + 7) // 8
    return (numbers - base).view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes(), base


def _steps(numbers: Array) -> Array:
    """The first, which has nothing to step from, repeats the second."""
    steps = np.diff(numbers)
    return np.concatenate((steps[:1], steps))


def _prefers_steps(numbers: Array) -> bool:
    trial = numbers[: _TRIAL_ROWS[-1]]
    if len(trial) not in _TRIAL_ROWS:
        return False
    plain, stepped = (zstandard.compress(_planes(each)[0], 1) for each in (trial, _steps(trial)))
    return len(stepped) < len(plain)


def _as_numbers(values: Array) -> Array:
    return values.view(np.int64) if values.itemsize == 8 else values.astype(np.int64)


@cache
def _base_of_default(column: Column[Any]) -> int:
    return int(_as_numbers(column.filled(1))[0])


def _encode(name: str, values: Array, column: Column[Any]) -> tuple[bytes, StoredColumn]:
    if values.dtype == object:
        joined = "\0".join([each.replace("\0", "\ufffd") for each in values.tolist()])
        data = joined.encode("utf-8", "surrogatepass")
        return data, StoredColumn(name=name, size=len(data))
    numbers = _as_numbers(values)
    # Steps would hide the range.
    first = int(numbers[0]) if not column.searched and _prefers_steps(numbers) else None
    data, base = _planes(numbers if first is None else _steps(numbers))
    return data, StoredColumn(name=name, size=len(data), base=base, first=first)


def _distances(table: Table) -> Iterator[tuple[str, Array]]:
    """What is left out of each stored address, so that it repeats with its block."""
    for name, column in table.columns.items():
        if column.distance:
            yield name, (table[column.distance] - NONE).view(np.uint64)


def _declared(kind: type[Table]) -> dict[str, Column[Any]]:
    return {**kind.columns, _REVISED_ROWS: _ROW_NUMBERS}


def _decode(pieces: list[_Piece | None], rows: list[int], column: Column[Any]) -> Array:
    """One column of many parts at once: a long recording has thousands of small ones."""
    if column.dtype.kind == "O":
        texts: list[str] = []
        for piece, count in zip(pieces, rows, strict=True):
            own = str(piece[0], "utf-8", "surrogatepass").split("\0") if piece else [""] * count
            if len(own) != count:
                raise ValueError("a text column has the wrong length")
            texts += own
        return np.array(texts, object)
    absent = memoryview(b""), _base_of_default(column), None
    datas, bases, firsts = zip(*(piece or absent for piece in pieces), strict=True)
    widths = [divmod(len(data), count) for data, count in zip(datas, rows, strict=True)]
    if any(width > 8 or rest for width, rest in widths):
        raise ValueError("a column has the wrong length")
    numbers = np.zeros(sum(rows), np.int64)
    for place in range(max(widths)[0]):
        planes = [
            data[place * count : (place + 1) * count] or bytes(count)
            for data, count in zip(datas, rows, strict=True)
        ]
        numbers.view(np.uint8)[place::8] = np.frombuffer(b"".join(planes), np.uint8)
    numbers += bases[0] if len(set(bases)) == 1 else np.repeat(bases, rows)
    for (start, end), first in zip(pairwise([0, *accumulate(rows)]), firsts, strict=True):
        if first is not None:
            numbers[start] = first
            np.cumsum(numbers[start:end], out=numbers[start:end])
    return (
        numbers.view(column.dtype) if column.dtype.itemsize == 8 else numbers.astype(column.dtype)
    )


def encode_part(part: Part) -> TablePart:
    columns, declared = part.table.present(), _declared(type(part.table))
    if part.revised is not None:
        columns[_REVISED_ROWS] = part.revised
    else:
        columns |= {name: part.table[name] - less for name, less in _distances(part.table)}
        columns = {n: each for n, each in columns.items() if (each != declared[n].default).any()}
    encoded = [_encode(name, columns[name], declared[name]) for name in sorted(columns)]
    return TablePart(
        table=part.name,
        rows=len(part.table),
        columns=[column for _, column in encoded],
        data=_compressed([data for data, _ in encoded], len(part.table)),
    )


def _compressed(columns: list[bytes], rows: int) -> bytes:
    """Each sizeable byte plane gets a block, and so an entropy code, of its own."""
    stream = zstandard.ZstdCompressor(_LEVEL).compressobj(sum(map(len, columns)))
    blocks = []
    for data in columns:
        step = rows if rows >= _WORTH_A_BLOCK and len(data) <= 8 * rows else len(data) or 1
        for start in range(0, len(data), step):
            blocks.append(stream.compress(data[start : start + step]))
            if step >= _WORTH_A_BLOCK:
                blocks.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
    return b"".join([*blocks, stream.flush()])


def decode_parts(stored: Sequence[StoredPart]) -> Iterator[Part]:
    """Those of one table, with all its appended rows as the first. Raises ValueError on damage."""
    if appended := [part for part in stored if not part.revises]:
        yield _decode_together(appended)
    # Revisions of the same columns follow one another at every checkpoint.
    revisions = (part for part in stored if part.revises)
    for _, alike in groupby(revisions, lambda part: part.columns.keys()):
        yield _decode_together(list(alike))


def _decode_together(stored: list[StoredPart]) -> Part:
    """Columns that this release does not know are passed over."""
    name, kind = stored[0].table, Profile.schema[stored[0].table]
    stored = [part for part in stored if part.rows]
    decompressor = zstandard.ZstdDecompressor()
    pieces: dict[str, list[_Piece | None]] = defaultdict(lambda: [None] * len(stored))
    for index, part in enumerate(stored):
        try:
            if zstandard.frame_content_size(part.data) != part.size:
                raise ValueError("its columns do not add up")
            data, start = memoryview(decompressor.decompress(part.data)), 0
        except zstandard.ZstdError as error:
            raise ValueError(error) from None
        for column, (size, base, first) in part.columns.items():
            pieces[column][index] = data[start : start + size], base, first
            start += size
    columns, rows = _declared(kind), [part.rows for part in stored]
    arrays = {key: _decode(pieces[key], rows, columns[key]) for key in pieces if key in columns}
    revised = arrays.pop(_REVISED_ROWS, None)
    table = kind(arrays, sum(rows))
    if revised is None:
        for column, distance in _distances(table):
            table[column][:] += distance
    return Part(name, table, revised)
