"""A profile's code as people name it: functions, lines and call paths."""

import os
import re
from functools import cached_property

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, lookup, remap
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import ROOT, Role
from hpcprof.profiler.code.roles import frame_roles, functions_with_symbols
from hpcprof.profiler.presentation.names import CALLED_BY, bare, fold
from hpcprof.profiler.presentation.report import Row
from hpcprof.profiler.query.tree import Tree, nearest

START_UP_DEPTH = 4  # frames above main or a thread's function, at most
# `operator[]` or `memcpy` says less than its caller, so the calling line takes their cost.
_CHARGED_TO_CALLER = (Role.HEADER_LIBRARY, Role.LANGUAGE, Role.LOADER, Role.START_UP, Role.KERNEL)

_OPERATOR = re.compile(r"^[\w:]*(<.*>::)?\boperator[-+*/=[]")  # not a functor's operator()
_MATHEMATICS = re.compile(r"/lib(m|mvec|imf|svml|amdlibm|sleef)[.-][^/]*$")


class PathStep(str):
    """A step of a call path: the text `function (file:line)`, and the facts behind that text."""

    __slots__ = ("function", "role", "site")
    function: str
    site: str | None
    role: int

    @classmethod
    def of(cls, function: str, site: str | None, role: int) -> "PathStep":
        step = cls(f"{function} ({site})" if site else function)
        step.function, step.site, step.role = function, site, role
        return step


ELLIPSIS = PathStep.of("...", None, Role.UNKNOWN)  # stands for callers that are left out


class Code:
    """Names and classifies a profile's frames. An array `x_of_y` is indexed by rows of table y."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._frames = profile.frames
        self._names: list[str] = profile.functions.name.tolist()
        self._files: list[str | None] = [*profile.files.path.tolist(), None]
        self._steps: dict[int, PathStep] = {}
        self._described: dict[int, Row] = {}

    @cached_property
    def tree(self) -> Tree:
        return Tree(self._profile.contexts.parent)

    @cached_property
    def function_of_frame(self) -> Array:
        """The first row of `functions` with that module and name, which merges inlined copies."""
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
        """One representative frame for each function and source line."""
        frames = self._frames
        members, groups = group_rows(self.function_of_frame, frames.file, frames.line)
        return remap(groups, members)

    @cached_property
    def place_of_frame(self) -> Array:
        """One representative frame for each source line, shared by a template's instances."""
        frames = self._frames
        has_line = (frames.file != NONE) & (frames.line > 0)
        functions = np.where(has_line, NONE, self.function_of_frame)
        members, groups = group_rows(functions, frames.file, frames.line)
        return remap(groups, members)

    @cached_property
    def line_of_context(self) -> Array:
        return remap(self._profile.contexts.frame, self.line_of_frame)

    @cached_property
    def role_of_frame(self) -> Array:
        return frame_roles(self._profile)

    @cached_property
    def role_of_function(self) -> Array:
        """The role of any one of a function's frames. They differ only if it spans files."""
        roles = np.full(len(self._names), Role.UNKNOWN.value)
        roles[self._frames.function] = self.role_of_frame
        return roles

    @cached_property
    def has_symbol(self) -> Array:
        """By function: whether its name is more than an address."""
        return functions_with_symbols(self._profile)

    def frames_with(self, *roles: Role) -> Array:
        """Which frames have one of these roles, with a last False for NONE."""
        return np.append(np.isin(self.role_of_frame, roles), False)

    def contexts_with(self, *roles: Role) -> Array:
        """Which contexts have one of these roles in their innermost frame."""
        found: Array = self.frames_with(*roles)[self._profile.contexts.frame]
        return found

    @cached_property
    def _is_charged_to_caller(self) -> Array:
        """By frame: whether its cost goes to the calling line.

        A parallel region is treated like its body, since libraries open regions too.
        """
        found, regions = (
            self.frames_with(*_CHARGED_TO_CALLER, Role.TRUNCATED),
            self._profile.regions,
        )
        if self.is_python_frame.any():  # a BLAS with no lines says less than the script's line
            contexts = self._profile.contexts
            called = nearest(contexts.parent, self.is_python_frame[contexts.frame]) != ROOT
            frames = np.append(contexts.frame[called], regions.body[called[regions.context]])
            frames = frames[self.frames_with(Role.USER, Role.SYSTEM_LIBRARY)[frames]]
            found[frames[self._frames.line[frames] == 0]] = True
        found[self._profile.contexts.frame[regions.context]] = found[regions.body]
        return found

    @cached_property
    def is_python_frame(self) -> Array:
        """By frame, with a last False for NONE."""
        modules = self._profile.functions.module[self._frames.function]
        return np.append(lookup(self._profile.modules.is_python, modules, False), False)

    @cached_property
    def is_outside_program(self) -> Array:
        """By context: its innermost frame is the library's, the kernel's or start-up code."""
        found: Array = self._is_charged_to_caller[self._profile.contexts.frame]
        return found

    @cached_property
    def own_context(self) -> Array:
        """Each context without the library and kernel frames at its inner end."""
        parents, is_own = self._profile.contexts.parent, ~self.is_outside_program
        own = nearest(parents, is_own)
        # If OpenMP called a header library back, the user's line is above the runtime's frames.
        is_runtime = self.contexts_with(Role.RUNTIME)
        if (called_back := is_runtime[own] & self.contexts_with(Role.HEADER_LIBRARY)).any():
            own = np.where(called_back, nearest(parents, is_own & ~is_runtime), own)
        # A context that has only library frames stays as it is.
        return np.where(own == ROOT, np.arange(len(own)), own)

    @cached_property
    def is_kernel_context(self) -> Array:
        return self.contexts_with(Role.KERNEL)

    @cached_property
    def is_mathematics(self) -> Array:
        """By context: whether it is in a library of functions such as `exp`."""
        profile = self._profile
        paths = [bool(_MATHEMATICS.search(path)) for path in profile.modules.path]
        modules = profile.functions.module[profile.frames.function]
        return lookup(lookup(np.array(paths, bool), modules, False), profile.contexts.frame, False)

    @cached_property
    def is_inlined_context(self) -> Array:
        return lookup(self._frames.inlined, self._profile.contexts.frame, False)

    def contexts_in(self, *functions: str) -> Array:
        """Which contexts have one of these as their innermost function."""
        named = [name in functions for name in self._names]
        return lookup(np.array(named, bool), self.function_of_context, False)

    def accesses(self, contexts: Array, sites: Array) -> tuple[Array, Array]:
        """The line of each sampled access, and the context that called its function.

        Through skid, the sample's own context may be a line or an inlined call further on.
        """
        table, frames = self._profile.contexts, self._profile.sites.frame
        members, groups = group_rows(contexts, sites)
        own, sites = self.own_context[contexts[members]], sites[members]
        exact = remap(sites, np.where(self._is_charged_to_caller[frames], NONE, frames))
        lines = np.where(exact == NONE, self.line_of_context[own], remap(exact, self.line_of_frame))
        functions = remap(lines, self.function_of_frame)
        pending = np.arange(len(own))
        while len(pending):
            is_other = self.function_of_context[own[pending]] != functions[pending]
            pending = pending[is_other & self.is_inlined_context[own[pending]]]
            own[pending] = table.parent[own[pending]]
        callers = np.where(self.function_of_context[own] == functions, table.parent[own], own)
        return lines[groups], np.maximum(callers, ROOT)[groups]

    def above_operators(self, lines: Array, callers: Array) -> Array:
        """Replace each line in an inlined operator, as of a small vector class, by its caller's."""
        named = np.array([bool(_OPERATOR.search(name)) for name in self._names], bool)
        is_operator = np.append(lookup(named, self._frames.function, False), False)
        is_operator[:-1] &= self._frames.inlined
        table = self._profile.contexts
        above = nearest(table.parent, ~is_operator[table.frame] & ~self.is_outside_program)[callers]
        return np.where(is_operator[lines] & (above != ROOT), self.line_of_context[above], lines)

    def function(self, frame: int) -> str | None:
        return None if frame == NONE else self._names[self._frames.function.item(frame)]

    def role(self, frame: int) -> Role:
        return Role.UNKNOWN if frame == NONE else Role(self.role_of_frame.item(frame))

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

    def step(self, frame: int) -> PathStep:
        if frame not in self._steps:
            function = str(self.function(frame))
            self._steps[frame] = PathStep.of(function, self.site(frame), self.role(frame))
        return self._steps[frame]

    def where(self, frame: int) -> Row:
        """A frame's function and `file:line`, as the cells of a row."""
        return {"function": self.function(frame), "site": self.site(frame)}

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

    def path(self, context: int, innermost: int = NONE) -> list[PathStep]:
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


def without_start_up(path: list[PathStep]) -> list[PathStep]:
    """Drop the outer frames that start a process or thread.

    A stripped `_start` has no name, so everything above the last start-up frame goes.
    """
    known = [at for at, step in enumerate(path[:START_UP_DEPTH]) if step.role == Role.START_UP]
    return path[max(known, default=-1) + 1 :] or path


def brief_path(path: list[PathStep], steps: int = 3) -> str:
    """The inner end of a path, innermost first, without the code that starts every thread."""
    own = without_start_up(path)
    return CALLED_BY.join([*map(fold, own[::-1][:steps]), *(["..."] if len(own) > steps else [])])
