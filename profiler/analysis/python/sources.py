"""Frames of Python code, and what a script's syntax tree says about them."""

import ast
import contextlib
import os
import warnings
from collections.abc import Iterator
from functools import cached_property, lru_cache

from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.python.line_tables import Position
from hpcprof.profiler.code.roles import classify_python
from hpcprof.profiler.code.source_text import read_source
from hpcprof.profiler.sampling.python.reader import CodeObject

Function = ast.FunctionDef | ast.AsyncFunctionDef
IMPORT = "[import]"
_IMPORTER, _IMPORTS_ONE_MODULE = "<frozen importlib._bootstrap", "_find_and_load"
_TRAMPOLINE = "__init__", "__init__"  # name and file of a frame that 3.13 puts above each __init__
_MOST_REPAIRS = 20


def python_frame(frames: Frames, code: CodeObject, line: int, main: str, address: int = 0) -> Chain:
    """`main` is the process's first file. `address` tells apart the expressions of one line."""
    if (code.name, code.file) == _TRAMPOLINE:
        return ()
    name = code.name
    if code.file.startswith(_IMPORTER):
        if name != _IMPORTS_ONE_MODULE:
            return ()
        name, line, address = IMPORT, 0, 0
    elif code.minor == 10 and not name.startswith("<"):
        name = script(code.file, frames.live_since).qualified_names.get(
            (name, code.first_line), name
        )
    return (frames.in_python(name, code.file, line, address, classify_python(code.file, main)),)


class Script:
    """A source file. It is empty if it cannot be read, or has changed since the run began."""

    def __init__(self, text: bytes) -> None:
        self._tree = _parsed(text.splitlines())

    @cached_property
    def qualified_names(self) -> dict[tuple[str, int], str]:
        """By plain name and first line, which are all that the code objects of 3.10 have."""
        return dict(_definitions(self._tree, ""))

    def statement_at(self, position: Position) -> tuple[ast.stmt | None, Function | None]:
        """The innermost statement at a position, and the function that it is in."""
        found, function, node = None, None, self._tree
        while len(inner := [it for it in _statements(node) if holds(it, position)]) == 1:
            function = found if isinstance(found, Function) else function
            found = node = inner[0]
        return (None if inner else found), function  # several share a line that has no columns


@lru_cache(maxsize=64)
def script(path: str, unchanged_since: float | None) -> Script:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isabs(path) and os.stat(path).st_mtime <= (unchanged_since or 0):
            return Script(read_source(path) or b"")
    return Script(b"")


def holds(node: ast.stmt | ast.expr, position: Position) -> bool:
    first, last = node.lineno, node.end_lineno or node.lineno
    if position.column is None:
        return first <= position.line <= last
    start, end = (position.line, position.column), (position.end_line, position.end_column)
    return (first, node.col_offset) <= start and end <= (last, node.end_col_offset)


def _parsed(lines: list[bytes]) -> ast.AST:
    """The script's Python may be newer than ours, so lines that we cannot parse are left out."""
    for _ in range(_MOST_REPAIRS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(b"\n".join(lines))
        except SyntaxError as error:
            if not error.lineno or error.lineno > len(lines):
                break
            line = lines[error.lineno - 1]
            indent = line[: len(line) - len(line.lstrip())]
            lines[error.lineno - 1] = indent + (b"if 1:" if line.rstrip()[-1:] == b":" else b"pass")
        except (ValueError, RecursionError, MemoryError):
            break
    return ast.Module([], [])


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements(child)


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[tuple[str, int], str]]:
    for child in _statements(node):
        inner = prefix
        if isinstance(child, Function | ast.ClassDef):
            first = min(each.lineno for each in (child, *child.decorator_list))
            yield (child.name, first), prefix + child.name
            inner += child.name + ("." if isinstance(child, ast.ClassDef) else ".<locals>.")
        yield from _definitions(child, inner)
