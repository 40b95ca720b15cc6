"""Group-by on integer columns."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcprof.formats.columns.table import Array

Indices = NDArray[np.int64]


def _sorted(keys: Array, bound: int) -> tuple[Array, Indices]:
    """Sort the keys. Returns them, and the permutation that sorts them."""
    bits = len(keys).bit_length()
    if bound << bits >= 1 << 62:
        order = np.argsort(keys)
        return keys[order], order
    # Sorting keys that carry their row takes a third of the time of an argsort.
    keys = keys << bits
    keys |= np.arange(len(keys))
    keys.sort()
    order = keys & (1 << bits) - 1
    keys >>= bits
    return keys, order


def _number_distinct(keys: Array, bound: int) -> tuple[Indices, Indices]:
    """As `group_rows`, for keys in `range(bound)`; for any keys if `bound` exceeds 62 bits."""
    if bound > 4 * len(keys) + 1024:
        ordered, order = _sorted(keys, bound)
        begins = np.concatenate(([False], ordered[1:] != ordered[:-1]))
        groups = np.empty(len(keys), np.int64)
        groups[order] = np.cumsum(begins)
        begins[0] = True
        return order[begins], groups
    # Dense keys need no sort.
    member = np.full(bound, -1)
    member[keys] = np.arange(len(keys))
    used = member >= 0
    return member[used], (np.cumsum(used) - 1)[keys]


def group_rows(*columns: Array) -> tuple[Indices, Indices]:
    """Group equal rows. Returns one row of each group, in key order, and each row's group."""
    keys, bound = np.zeros(len(columns[0]), np.int64), 1
    if not len(keys):
        return keys, keys
    for column in columns:
        low = column.min()
        width = int(column.max()) - int(low) + 1
        if width == 1:
            continue
        if bound * width >= 1 << 62:
            members, keys = _number_distinct(keys, bound)
            bound = len(members)
        if bound * width >= 1 << 62:
            members, column = _number_distinct(column, 1 << 64)
            low, width = np.int64(0), len(members)
        keys *= width
        np.add(keys, column, out=keys, dtype=np.int64, casting="unsafe")
        keys -= low.astype(np.int64)
        bound *= width
    return _number_distinct(keys, bound)


def distinct(*arrays: ArrayLike) -> Array:
    """The sorted values of all these. `np.unique` hashes them, which can take 35 times as long."""
    values = np.sort(np.concatenate([np.ravel(each) for each in arrays]))
    return np.append(values[:1], values[1:][values[1:] != values[:-1]])


def sum_by(groups: Array, values: Array, count: int) -> Array:
    """The sum of `values` in each of `count` groups; exact for integers."""
    totals = np.zeros(count, np.float64 if values.dtype.kind == "f" else np.int64)
    np.add.at(totals, groups, values.astype(totals.dtype, copy=False))
    return totals


def rows_by_value(column: Array) -> list[tuple[int, Indices]]:
    """Each distinct value with its rows, which keep their order."""
    order = np.argsort(column, kind="stable")
    ordered = column[order]
    pieces = np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1)
    return [(int(column[rows[0]]), rows) for rows in pieces if len(rows)]


def expand_ranges(starts: Array, lengths: Array) -> Indices:
    """The indices of every range, one range after another."""
    before = np.cumsum(lengths) - lengths
    indices: Indices = np.repeat(starts - before, lengths) + np.arange(int(lengths.sum()))
    return indices


def lookup(column: Array, references: Array, default: float) -> Array:
    """`column[references]`, with `default` for a reference to no row."""
    found: Array = np.append(column, [default])[references]
    return found


def remap(references: Array, new_rows: Array) -> Array:
    """`new_rows[references]`, except that NONE stays NONE."""
    return lookup(new_rows, references, -1)
