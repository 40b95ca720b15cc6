"""Where in the user's own code a block was allocated, and for which variable."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from profiler.analysis.frames import FrameFacts
from profiler.objects.attention import Weight, is_system_library, variables_for
from profiler.processes.runtimes import LANGUAGE_LIBRARY
from unwind.binary import Binary
from unwind.variables.declarations import Named
from unwind.variables.lookup import Call
from unwind.variables.types import VOID

_SYSTEM_SOURCES = re.compile(r"^/usr/(include|lib)/|^/rustc/|/include/c\+\+/")
_RUNTIME_FUNCTIONS = (
    *("std::", "__gnu_cxx::", "_gfortran_", "alloc::"),
    *("boost::", "Eigen::", "Kokkos::", "absl::", "tbb::", "thrust::"),
)
_BRACKET_OPERATORS = re.compile(r"\boperator ?(<=>|<<?=?|>>?=?|->\*?)")
_DECORATION = re.compile(r"<[^<>()]*>|\([^()]*\)|\[[^\[\]]*\]| (const|volatile)\b")
# What stands in for DWARF where there is none, or where it is not worth reading.
_WRAPPER_NAMES = re.compile(r"(?i)malloc|calloc|realloc|memalign|strn?dup|operator new")
_MEMORY_MANAGERS = re.compile(r"(?i)alloc|mmap|memory|chunk|arena|\+0x")
_INSTALLED_PROGRAMS = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/usr/libexec/")
_remembered = functools.lru_cache(maxsize=1 << 14)  # most stacks share most of their frames


class Caller(NamedTuple):
    """One source-level frame of an allocation's stack."""

    frame: int
    facts: FrameFacts
    return_address: int  # as linked
    depth: int  # among the calls inlined at that address
    position: int  # of that address in the stack, the outermost being 1

    def call(self, callee: "Caller | None" = None) -> Call:
        name = re.search(r"(\w+)(<.*>)?(\(.*)?$", callee.facts.function) if callee else None
        return Call(
            self.return_address,
            self.depth,
            self.facts.file,
            self.facts.line,
            name[1] if name else "",
        )


class AllocationSites:
    """Stacks run from the outermost caller to the one that called the allocator."""

    def __init__(self) -> None:
        self._wrappers: dict[tuple[Binary | None, int, int], bool] = {}

    def site(self, stack: Sequence[Caller], weight: Weight) -> int:
        """The index of the frame above runtimes, containers, their allocators and wrappers."""
        own = [
            index
            for index, each in enumerate(stack)
            if is_users(each.facts) and not _path(each.facts).startswith(_INSTALLED_PROGRAMS)
        ] or _packaged(stack)
        for index in reversed(own):
            serves_container = "::allocate" in stack[index].facts.function and index - 1 not in own
            if not serves_container and not self._is_wrapper(stack[index], weight):
                return index
        return own[-1] if own else len(stack) - 1

    def _is_wrapper(self, caller: Caller, weight: Weight) -> bool:
        key = (caller.facts.binary, caller.return_address, caller.depth)
        if key not in self._wrappers:
            variables = variables_for(caller.facts.binary, weight) if caller.facts.line else None
            if variables is None:
                return _is_wrapper_by_name(caller.facts)
            self._wrappers[key] = bool(variables.is_wrapper(caller.call()))
        return self._wrappers[key]


def _packaged(stack: Sequence[Caller]) -> list[int]:
    """In a program from the system's packages, the libraries are as much its own as `main` is.

    They are often stripped, and then a name further out in the same file says most.
    """
    own = [index for index, each in enumerate(stack) if not _is_languages(each.facts)]
    callers = [index for index in own if not _is_wrapper_by_name(stack[index].facts)] or own
    if not callers or stack[callers[-1]].facts.line:
        return own
    telling = [
        index
        for index in callers
        if stack[index].facts.binary is stack[callers[-1]].facts.binary
        and not _MEMORY_MANAGERS.search(stack[index].facts.function.partition("(")[0])
        and stack[index].facts.function not in ("_start", "main")
    ]
    return telling or callers


@_remembered
def _is_wrapper_by_name(frame: FrameFacts) -> bool:
    return bool(_WRAPPER_NAMES.search(frame.function.partition("(")[0]))


def receiver(
    stack: Sequence[Caller], site: int, weight: Weight, turn: Callable[[Caller, int], int | None]
) -> Named | None:
    """The variable that gets the block; a function that returns it leaves that to its caller.

    `turn` tells which of so many allocations of one statement a call is. The result is None if
    asking again later, or with more weight, may give more.
    """
    found = Named("", VOID)
    for index in range(site, -1, -1):
        caller, callee = stack[index], stack[index + 1] if index + 1 < len(stack) else None
        if not is_users(caller.facts) or not caller.facts.line:
            break
        if not (variables := variables_for(caller.facts.binary, weight)):
            return None
        if not (reception := variables.reception(caller.call(callee))):
            break
        receivers = reception.receivers
        if len(receivers) > 1:
            if (which := turn(caller, len(receivers))) is None:
                return None
            receivers = [receivers[which]]
        if receivers:
            name, element = receivers[0]
            found = Named(name, found.type if element is VOID else element)
        if not reception.is_handed_on:
            break
    return found


@_remembered
def is_users(frame: FrameFacts) -> bool:
    return not (frame.binary is None or is_system_library(frame.binary) or _is_languages(frame))


def _path(frame: FrameFacts) -> str:
    return frame.binary.path if frame.binary else ""


@_remembered
def _is_languages(frame: FrameFacts) -> bool:
    return bool(
        frame.binary is None
        or LANGUAGE_LIBRARY.search(frame.binary.path)
        or _SYSTEM_SOURCES.search(frame.file)
        or is_runtime_function(frame.function)
    )


@_remembered
def is_runtime_function(function: str) -> bool:
    """By its qualified name, which in a template comes after the type of the result."""
    name, changes = _BRACKET_OPERATORS.sub("operator", function), 1
    while changes:
        name, changes = _DECORATION.subn("", name)
    qualified = re.sub(r"\boperator\b.*", "operator", name).rstrip("& ").rpartition(" ")[2]
    return name.startswith("operator new") or qualified.startswith(_RUNTIME_FUNCTIONS)
