"""Recognising Python's interpreter, its standard library and installed packages by their paths."""

import functools
import re

_INTERPRETER = re.compile(r"/(lib)?python[23][\d.]*[dmt]?(\.so[\d.]*)?$")
_INSTALLED = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3(\.\d+t?)?/|^<frozen ")
_LAUNCHER = re.compile(r"/bin/[^/.]+$")  # the few lines with which pip starts a package's command
# Code with no file that people typed: at a prompt, in a notebook, or for timeit.
_TYPED = re.compile(r"<(stdin|console|i?python-input-|timed |magic-timeit|timeit-src)")


def is_interpreter(path: str) -> bool:
    """Whether this is Python's own executable or library, as against a program that embeds it."""
    return bool(_INTERPRETER.search(path))


@functools.lru_cache(maxsize=1 << 14)
def is_installed(path: str) -> bool:
    """Whether this source file or binary is the interpreter, or came with it or with a package."""
    return is_interpreter(path) or bool(_INSTALLED.search(path))


def is_library_source(file: str, main: str) -> bool:
    """`main` is the file that the process started with, which is `<string>` after `python -c`.

    Other code without a file was generated, as the methods of a dataclass are.
    """
    is_generated = file.startswith("<") and file != main and not _TYPED.match(file)
    return is_generated or is_installed(file) or bool(_LAUNCHER.search(file))
