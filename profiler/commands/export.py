"""`hpcprof-py export`."""

import argparse
import os
import sys
from collections.abc import Iterable

from formats.errors import InputError
from formats.perf_data_magic import is_perf_data
from formats.profile_header import is_profile
from profiler.commands import options
from profiler.commands.reading import open_profile
from profiler.presentation.figures import counted
from profiler.presentation.messages import progress, say
from profiler.views import exports
from profiler.views.caveats import caveats
from profiler.views.query import Query

_EXAMPLES = """\
examples:
  hpcprof-py export --format pprof -o app.pb.gz && go tool pprof -tagleaf=object -top app.pb.gz
  hpcprof-py export run.hpcprof --format folded --objects -o - | flamegraph.pl > app.svg
  hpcprof-py export --format html --no-source -o app.html
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Write a profile in the format of another tool, or as a web page."
    parser.epilog = _EXAMPLES
    options.add_path(parser)
    parser.add_argument("--format", choices=("pprof", "folded", "html"), required=True)
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="- is standard output"
    )
    parser.add_argument(
        "--objects", action="store_true", help="end each folded stack with its data object"
    )
    add_source_option(parser)
    options.add_selection(parser)


def add_source_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-source",
        dest="with_source",
        action="store_false",
        help="leave source text out of the page",
    )


def run(arguments: argparse.Namespace) -> int:
    output = arguments.output
    if output == "-" and arguments.format == "pprof" and sys.stdout.isatty():
        raise InputError("pprof's format is binary, which a terminal cannot show; give -o a file")
    profile = open_profile(options.chosen_path(arguments), arguments.symfs)
    query = Query(profile, options.chosen_selection(arguments))
    if arguments.format == "html":
        write_page(output, query, arguments.with_source)
    else:
        with progress(f"writing {output}"):
            is_pprof = arguments.format == "pprof"
            pieces = (
                [exports.pprof(query)] if is_pprof else exports.folded(query, arguments.objects)
            )
        _write(output, pieces)
    for warning in caveats(query):
        say(warning)
    return 0


def write_page(path: str, query: Query, with_source: bool) -> None:
    from profiler.page.document import build_page

    with progress(f"writing {path}"):
        page = build_page(query, with_source)
    _write(path, [page.html])
    if page.source_files:
        files = counted(page.source_files, "file")
        say(f"the page carries source text from {files}; --no-source leaves it out")


def _write(path: str, pieces: Iterable[bytes]) -> None:
    if path == "-":
        sys.stdout.buffer.writelines(pieces)
        return
    try:
        # Asking by content covers the input under any of its names, and every other recording.
        if os.path.isfile(path) and (is_profile(path) or is_perf_data(path)):
            raise InputError(f"{path} is a recording, and would be lost; give -o another name")
        # As private as the profile, whose source text and command line it carries.
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.writelines(pieces)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give -o another place") from None
