"""The argument that names the program to start, with its own arguments."""

import argparse
from typing import Any


class _AfterDashes(argparse.Action):
    """argparse leaves the `--` that ends our options at the head of the remainder."""

    def __call__(self, _: Any, into: argparse.Namespace, words: Any, option: Any = None) -> None:
        into.command = words[1:] if words[:1] == ["--"] else words


def add_command(parser: argparse.ArgumentParser, help: str | None = None) -> None:
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        action=_AfterDashes,
        metavar="[--] COMMAND...",
        help=help,
    )
