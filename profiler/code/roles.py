"""Whose code a frame is: the user's, a library's, the kernel's, or no code at all.

`classify` is the only definition. The recorder stores its result in `frames.role`. It needs nothing
but names that a profile holds, so it also serves for files that were written without that column.
"""

import functools
import re

import numpy as np

from hpcprof.formats.columns.grouping import group_rows
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import (
    GENERATED,
    HEAP_TRACKING,
    KERNEL,
    PYTHON_FRAMES,
    PYTHON_OBJECTS,
    REGION,
    TRUNCATED,
    UNKNOWN,
    Role,
)
from hpcprof.profiler.code import python
from hpcprof.profiler.code.runtimes import is_runtime
from hpcprof.unwind.loader import is_loader

_SYNTHETIC = {
    KERNEL: Role.KERNEL,
    HEAP_TRACKING: Role.PROFILER,
    TRUNCATED: Role.TRUNCATED,
    REGION: Role.REGION,
    PYTHON_FRAMES: Role.LANGUAGE,
    PYTHON_OBJECTS: Role.LANGUAGE,
    UNKNOWN: Role.UNKNOWN,
}
_START_UP = {
    *("_start", "__libc_start_main", "__libc_start_main_impl", "__libc_start_call_main"),
    *("clone", "__clone", "clone3", "__clone3", "thread_start", "start_thread"),
}
# The patterns are compiled on first use, since a report on stored roles needs none of them.
_LANGUAGE_MODULE = (
    r"/lib(c|m|mvec|pthread|stdc\+\+|c\+\+|gcc_s|gfortran)(-[\d.]+)?\.so[^/]*$"
    r"|^\[(vdso\w*|vsyscall)]"
)
# perf names the kernel "[kernel.kallsyms]", and a module by its file or as "[ext4]".
_KERNEL_MODULE = r"^\[(?!uprobes|stack|heap|anon)|\.ko(\.\w+)?$"
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/")
# A template library may lie anywhere, so it is known by its namespace. Its headers are listed too,
# because compilers give no qualified name to an instance that is inlined for a lambda.
_LIBRARY_NAMESPACE = (
    r"(std|__gnu_cxx|boost|Eigen|Kokkos|absl|tbb|thrust)::|_gfortran_|operator new"
    r"|alloc::(alloc|boxed|collections|fmt|raw_vec|rc|slice|str|string|sync|vec)::"  # Rust's
)
_LIBRARY_SOURCE = (
    r"^/usr/(include|lib)/|^/rustc/|/lib/(gcc|clang)/|/Eigen/src/|/Kokkos_\w+\.hpp$"
    r"|/include/(c\+\+|boost|absl|(oneapi/)?tbb|thrust)/"
)
_BRACKET_OPERATORS = r"\boperator ?(<=>|<<?=?|>>?=?|->\*?)"
_DECORATION = r"<[^<>()]*>|\([^()]*\)|\[[^\[\]]*\]| (const|volatile)\b"
_OFFSET_NAME = r"\+0x[0-9a-f]+$"
_cached = functools.lru_cache(maxsize=1 << 14)


def classify(module: str, function: str, file: str) -> Role:
    """A frame's role, by its module's path, its function's name and its source file, if known."""
    if function in _SYNTHETIC:
        return _SYNTHETIC[function]
    role = _role_of_module(module)
    if role in (Role.KERNEL, Role.GENERATED, Role.RUNTIME):
        return role
    # A static program has the C library's start-up code, but may also have a `clone` of its own.
    if function in _START_UP and (role is Role.LANGUAGE or function[0] == "_" or not file):
        return Role.START_UP
    if role in (Role.LANGUAGE, Role.LOADER):
        return role
    if _is_library_source(file) or is_library_function(function):
        return Role.HEADER_LIBRARY
    return role


def classify_python(file: str, main: str) -> Role:
    """The role of a Python function in this source file, in a process that started with `main`."""
    return Role.LANGUAGE if python.is_library_source(file, main) else Role.USER


def is_system_library(path: str) -> bool:
    """Whether it is a library from the system's packages. These put programs there too."""
    return path.startswith(_SYSTEM_FOLDERS) and ".so" in path.rpartition("/")[2]


@_cached
def _role_of_module(path: str) -> Role:
    if not path:
        return Role.GENERATED
    if re.search(_LANGUAGE_MODULE, path):
        return Role.LANGUAGE
    if re.search(_KERNEL_MODULE, path):
        return Role.KERNEL
    if is_loader(path):
        return Role.LOADER
    if is_runtime(path):
        return Role.RUNTIME
    if python.is_installed(path):
        return Role.LANGUAGE
    return Role.SYSTEM_LIBRARY if is_system_library(path) else Role.USER


@_cached
def _is_library_source(file: str) -> bool:
    return bool(re.search(_LIBRARY_SOURCE, file))


@_cached
def is_library_function(function: str) -> bool:
    """Whether the function is in a library's namespace, ignoring a template's return type."""
    if re.search(_LIBRARY_NAMESPACE, function) is None:
        return False
    name, changes = re.sub(_BRACKET_OPERATORS, "operator", function), 1
    while changes:
        name, changes = re.subn(_DECORATION, "", name)
    qualified = re.sub(r"\boperator\b.*", "operator", name).rstrip("& ").rpartition(" ")[2]
    return name.startswith("operator new") or bool(re.match(_LIBRARY_NAMESPACE, qualified))


def frame_roles(profile: Profile) -> Array:
    """The column `frames.role`, with the rows of older files filled in."""
    frames, roles = profile.frames, profile.frames.role.copy()
    # A later release may store roles that this one does not know.
    if len(missing := np.flatnonzero((roles < 0) | (roles >= len(Role)))):
        members, groups = group_rows(frames.function[missing], frames.file[missing])
        functions, files = frames.function[missing[members]], frames.file[missing[members]]
        modules = np.append(profile.modules.path, "")[profile.functions.module[functions]]
        names, paths = profile.functions.name[functions], np.append(profile.files.path, "")[files]
        roles[missing] = np.fromiter(map(classify, modules, names, paths), np.int64)[groups]
    return roles


def functions_with_symbols(profile: Profile) -> Array:
    """The column `functions.has_symbol` as flags. In older files only the name tells."""
    functions = profile.functions
    found: Array = functions.has_symbol > 0
    missing = functions.has_symbol == NONE
    found[missing] = [
        name != GENERATED and not re.search(_OFFSET_NAME, name) for name in functions.name[missing]
    ]
    return found
