"""What a profile knows of a Python program: its script's lines, and its arrays' layouts."""

import re
from typing import NamedTuple

from hpcprof.formats.columns.grouping import sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.query.query import Query

_ARRAY = re.compile(r"\w+\[(\d+(?:, \d+)*)(, order=F)?\]")


class ArrayLayout(NamedTuple):
    shape: tuple[int, ...]
    is_column_major: bool


def script_line(query: Query, rows: Array) -> int | None:
    """The costliest line of these sums, if that is a line of Python."""
    code = query.code
    if not len(rows) or not code.is_python_frame.any():
        return None
    lines = code.line_of_context[code.own_context[query.sums.context[rows]]]
    line = int(sum_by(lines, query.values[rows], len(code.is_python_frame))[:-1].argmax())
    return line if code.is_python_frame[line] else None


def is_pythons(query: Query, row: int) -> bool:
    """Whether a line of Python allocated this object."""
    return row != NONE and bool(query.code.is_python_frame[query.profile.objects.site[row]])


def array_layout(query: Query, row: int) -> ArrayLayout | None:
    """That of an object which is a NumPy array, as `objects.type` stores it."""
    if not is_pythons(query, row) or not (
        match := _ARRAY.fullmatch(query.profile.objects.type[row])
    ):
        return None
    return ArrayLayout(tuple(map(int, match[1].split(","))), bool(match[2]))
