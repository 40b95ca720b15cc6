"""From the linker's names to the programmer's: C++, Rust, Fortran and Cython."""

import ctypes
import os
import re
import subprocess
from collections.abc import Callable, Iterable
from functools import cache, lru_cache

# Compilers add these to the pieces and specialised copies of a function.
_COPY = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|lto_priv|llvm|__uniq|localalias|specialized|abi0)"
    r"(?:\.\d+)?(?=\.|$))+"
)
_LOCAL_NUMBER = re.compile(r"^(\w+)\.\d+$")
_RUST = re.compile(r"_R[A-Z]\w+|_ZN[\w.$]+17h[0-9a-f]{16}E", re.ASCII)
# A module and its procedure or variable: gfortran, flang, Intel.
_FORTRAN = re.compile(
    r"__([a-z][\w.]*?)_MOD_(.+)|_QM([a-z0-9_]+)[PE]([a-z0-9_]+)|([a-z]\w*?)_mp_([a-z0-9_]+)_"
)
# Specialisations for fused types, the kind of thing, and its scopes and name. In C++ it is the
# demangled name, with parameters.
_CYTHON = re.compile(
    r"(?:__pyx_fuse_[\d_]*\d)*__pyx_(f|pf|pw|gb|v|[gs]etprop|tp_(?:new|dealloc|traverse|clear))"
    r"_(\d\w+)(?:\([^{}]*\))?",
    re.ASCII,
)
_CYTHON_SCOPE = re.compile(r"(\d+)(\D\w*)")
_CYTHON_NAME = re.compile(r"\d*(?:__pyx_fuse_\d+(?:_\d+)*)?(\w+)")


def original(symbol: str) -> str:
    """The symbol of the function or variable that this one is a copy or a part of."""
    return _LOCAL_NUMBER.sub(r"\1", _COPY.sub("", symbol)) if "." in symbol else symbol


def demangle(symbol: str) -> str:
    return demangle_all([symbol])[symbol]


def demangle_all(symbols: Iterable[str]) -> dict[str, str]:
    """Map each symbol to its demangled name, or to itself if it cannot be demangled."""
    originals = {symbol: original(symbol) for symbol in set(symbols)}
    rust = _demangle_rust([name for name in originals.values() if _RUST.fullmatch(name)])
    return {symbol: rust.get(name) or _demangle(name) for symbol, name in originals.items()}


@lru_cache(maxsize=1 << 14)
def _demangle(symbol: str) -> str:
    if match := _FORTRAN.fullmatch(symbol):
        return "::".join(filter(None, match.groups()))
    name = _cplusplus_demangler()(symbol) if symbol.startswith("_Z") else symbol
    return ((match := _CYTHON.fullmatch(name)) and _cython_name(*match.groups())) or name


def _cython_name(kind: str, rest: str) -> str:
    """The dotted name, or "" if this is not Cython's scheme.

    Each scope is its length, its name and `_`. A `def` then has its number within that scope.
    """
    scopes: list[str] = []
    while match := _CYTHON_SCOPE.fullmatch(rest):
        scope, after = match[2][: int(match[1])], match[2][int(match[1]) :]
        if after[:1] != "_" or not after[1:] or (scopes and _is_def(kind, scope, after[1:])):
            break
        scopes.append(scope)
        rest = after[1:]
    if not scopes or not (name := _CYTHON_NAME.fullmatch(rest)):
        return ""
    slot = [kind] if kind.startswith("tp_") else []
    return ".".join([*scopes, name[1], *slot])


def _is_def(kind: str, scope: str, rest: str) -> bool:
    """Whether `4loss_gradient` is a `def` with number 4, rather than `gradient` in scope `loss`.

    Only the body of a scope's first `def` has no number. Bodies and wrappers are numbered in turn,
    so a body's is even. In doubt the underscore stays, which loses less than a wrong dot.
    """
    if rest[0].isdigit() or kind not in ("pf", "pw", "gb"):
        return False
    is_class = scope.lstrip("_")[:1].isupper() or rest.startswith("__")
    return kind != "pf" or not (len(scope) % 2 or is_class)


@cache
def _cplusplus_demangler() -> Callable[[str], str]:
    library = ctypes.CDLL("libstdc++.so.6")  # NumPy needs it too
    library.__cxa_demangle.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def convert(symbol: str) -> str:
        name = library.__cxa_demangle(os.fsencode(symbol), None, None, None)
        if not name:
            return symbol
        text = os.fsdecode(ctypes.string_at(name))
        free(ctypes.c_void_p(name))
        return text

    return convert


def _demangle_rust(symbols: list[str]) -> dict[str, str]:
    """Demangle with c++filt, which is present wherever Rust is built: rustc needs binutils."""
    if not symbols:
        return {}
    lines = "".join(f"{symbol}\n" for symbol in symbols).encode()
    try:
        done = subprocess.run(
            ["c++filt", "--no-verbose"], input=lines, capture_output=True, process_group=0
        )
    except OSError:
        return {}
    return dict(zip(symbols, os.fsdecode(done.stdout).split("\n")[:-1], strict=False))
