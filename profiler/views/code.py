"""A profile's code as people name it: functions, lines and call paths."""

import os
import re
from functools import cached_property

import numpy as np

from formats.grouping import group_rows, remap
from formats.profile import Profile
from formats.table import NONE, Array
from formats.tables import KERNEL, ROOT, TRUNCATED
from profiler.presentation.names import CALLED_BY, bare, fold
from profiler.presentation.report import Row
from profiler.processes.runtimes import LANGUAGE_LIBRARY
from profiler.views.tree import Tree, nearest

START_UP = (
    *("_start", "__libc_start_main", "__libc_start_main_impl", "__libc_start_call_main"),
    *("clone", "__clone", "clone3", "__clone3", "thread_start", "start_thread"),
)
START_UP_DEPTH = 4  # frames above main or a thread's function, at most
_LIBRARY_HEADER = re.compile(r"^/usr/include/|/include/c\+\+/|/lib/(gcc|clang)/|^/rustc/")


class Code:
    """Arrays named `x_of_y` are indexed by the rows of table y."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._frames = profile.frames
        self._names: list[str] = profile.functions.name.tolist()
        self._files: list[str | None] = [*profile.files.path.tolist(), None]
        self._steps: dict[int, str] = {}
        self._described: dict[int, Row] = {}

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._profile.contexts.parent)

    @cached_property
    def function_of_frame(self) -> Array:
        """Inlined copies and compiler clones of a function all count as its first row."""
        functions = self._profile.functions
        first: dict[tuple[int, str], int] = {}
        keys = zip(functions.module.tolist(), functions.name.tolist(), strict=True)
        rows = np.array([first.setdefault(key, row) for row, key in enumerate(keys)], np.int64)
        return remap(self._frames.function, rows)

    @cached_property
    def function_of_context(self) -> Array:
        return remap(self._profile.contexts.frame, self.function_of_frame)

    @cached_property
    def line_of_frame(self) -> Array:
        """One frame stands for all those of a function's source line."""
        frames = self._frames
        members, groups = group_rows(self.function_of_frame, frames.file, frames.line)
        return remap(groups, members)

    @cached_property
    def place_of_frame(self) -> Array:
        """One frame stands for all that read alike: a template's instances share their lines."""
        frames = self._frames
        has_line = (frames.file != NONE) & (frames.line > 0)
        functions = np.where(has_line, NONE, self.function_of_frame)
        members, groups = group_rows(functions, frames.file, frames.line)
        return remap(groups, members)

    @cached_property
    def line_of_context(self) -> Array:
        return remap(self._profile.contexts.frame, self.line_of_frame)

    @cached_property
    def is_library_frame(self) -> Array:
        """In the language's own library: `operator[]` or `memcpy` says less than its caller."""
        profile, frames = self._profile, self._frames
        is_header = [bool(_LIBRARY_HEADER.search(path)) for path in profile.files.path]
        is_runtime = [bool(LANGUAGE_LIBRARY.search(path)) for path in profile.modules.path]
        found: Array = np.array([*is_header, False])[frames.file]
        found |= np.array([*is_runtime, False])[profile.functions.module[frames.function]]
        return found

    @cached_property
    def is_outside_program(self) -> Array:
        """By context: its innermost frame is the library's, the kernel's or start-up code."""
        frames = self._profile.contexts.frame
        foreign = np.append(self.is_library_frame, False)[frames] | self.is_kernel_context
        found: Array = foreign | self.contexts_in(*START_UP, TRUNCATED)
        return found

    @cached_property
    def own_context(self) -> Array:
        """Each context without the library and kernel frames at its inner end."""
        own = nearest(self._profile.contexts.parent, ~self.is_outside_program)
        # A context with no other frames keeps what it has.
        return np.where(own == ROOT, np.arange(len(own)), own)

    @cached_property
    def is_kernel_context(self) -> Array:
        return self.contexts_in(KERNEL)

    def contexts_in(self, *functions: str) -> Array:
        """Which contexts have one of these as their innermost function."""
        named = [name in functions for name in self._names]
        found: Array = np.array([*named, False])[self.function_of_context]
        return found

    def accesses(self, contexts: Array, sites: Array) -> tuple[Array, Array]:
        """The line of each sampled access, and the context that called its function.

        The timer lands after the access, which may be a line or an inlined call further on.
        """
        table, frames = self._profile.contexts, self._profile.sites.frame
        members, groups = group_rows(contexts, sites)
        own, sites = self.own_context[contexts[members]], sites[members]
        exact = remap(sites, np.where(self.is_library_frame[frames], NONE, frames))
        lines = np.where(exact == NONE, self.line_of_context[own], remap(exact, self.line_of_frame))
        functions = remap(lines, self.function_of_frame)
        inlined = np.append(self._frames.inlined, False)[table.frame]
        astray = np.arange(len(own))
        while len(astray):
            is_other = self.function_of_context[own[astray]] != functions[astray]
            astray = astray[is_other & inlined[own[astray]]]
            own[astray] = table.parent[own[astray]]
        callers = np.where(self.function_of_context[own] == functions, table.parent[own], own)
        return lines[groups], np.maximum(callers, ROOT)[groups]

    def function(self, frame: int) -> str | None:
        return None if frame == NONE else self._names[self._frames.function.item(frame)]

    def module(self, frame: int) -> str | None:
        module = self._profile.functions.module[self._frames.function[frame]]
        return None if module == NONE else os.path.basename(self._profile.modules.path[module])

    def file(self, frame: int) -> str | None:
        return None if frame == NONE else self._files[self._frames.file.item(frame)]

    def line(self, frame: int) -> int | None:
        return None if frame == NONE else self._frames.line.item(frame) or None

    def site(self, frame: int) -> str | None:
        """`file:line`, with the file's base name."""
        file, line = self.file(frame), self.line(frame)
        return f"{file.rpartition('/')[2]}:{line}" if file and line else None

    def place(self, frame: int) -> str | None:
        """The site or, without debug information, the function."""
        function = self.function(frame)
        return self.site(frame) or (function and bare(function))

    def step(self, frame: int) -> str:
        """`function (file:line)`."""
        if frame not in self._steps:
            function, site = self.function(frame), self.site(frame)
            self._steps[frame] = f"{function} ({site})" if site else str(function)
        return self._steps[frame]

    def describe(self, frame: int) -> Row:
        """The keys that identify a frame in a row of any view."""
        if frame not in self._described:
            self._described[frame] = {
                "function": self.function(frame),
                "module": self.module(frame),
                "site": self.site(frame),
                "file": self.file(frame),
                "line": self.line(frame),
            }
        return self._described[frame].copy()

    def frames(self, context: int) -> list[int]:
        """Outermost first."""
        parents, frames = self._links
        path = []
        while context > ROOT:
            path.append(frames[context])
            context = parents[context]
        return path[::-1]

    def path(self, context: int, innermost: int = NONE) -> list[str]:
        """The steps to a context, outermost first, ending early at the frame `innermost`."""
        frames = self.frames(context)
        if innermost in frames:
            del frames[len(frames) - frames[::-1].index(innermost) :]
        return list(map(self.step, frames))

    @cached_property
    def _links(self) -> tuple[list[int], list[int]]:
        contexts = self._profile.contexts
        return contexts.parent.tolist(), contexts.frame.tolist()


def located(row: Row) -> str:
    """`function (file:line)`, of a row with those keys."""
    return bare(row["function"] or "-") + (f" ({row['site']})" if row["site"] else "")


def without_start_up(path: list[str]) -> list[str]:
    """In a stripped program the outermost step has no name, but what it calls has."""
    known = [at for at, step in enumerate(path[:START_UP_DEPTH]) if step.split(" (")[0] in START_UP]
    return path[max(known, default=-1) + 1 :] or path


def brief_path(path: list[str], steps: int = 3) -> str:
    """The inner end of a path, innermost first, without the code that starts every thread."""
    own = without_start_up(path)
    return CALLED_BY.join([*map(fold, own[::-1][:steps]), *["..."] * (len(own) > steps)])
