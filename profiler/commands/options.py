"""Options that the reading commands share."""

import argparse
import math
import sys

from hpcprof.formats.profile.model import Profile
from hpcprof.profiler.commands.numbers import number
from hpcprof.profiler.loading.inputs import newest_here, open_profile
from hpcprof.profiler.presentation.output import FORMATS, write_report
from hpcprof.profiler.presentation.report import Report
from hpcprof.profiler.query.selection import Selection
from hpcprof.profiler.query.span import within
from hpcprof.profiler.system.messages import say


def add_path(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        metavar="PATH",
        help="a profile, a directory of them, or a perf.data (default: the newest here)",
    )


def chosen_path(arguments: argparse.Namespace) -> str:
    return newest_here() if arguments.path is None else str(arguments.path)


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--symfs", metavar="DIR", help="where copies of a perf.data's binaries lie")
    parser.add_argument("-e", "--event", help="the metric (default: the timer)")
    filters = parser.add_argument_group(
        "filters", "Each takes a whole name or, if nothing has that name, a part of one."
    )
    filters.add_argument("--object", metavar="NAME", help="accesses to this object, or FILE:LINE")
    filters.add_argument("--function", metavar="NAME", help="samples in it or in what it calls")
    filters.add_argument("--thread", metavar="NAME", help="samples of this thread, or thread id")
    span = parser.add_argument_group("span", "In seconds since the run began.")
    seconds = number(_seconds, 0, sys.float_info.max, "a number of seconds, such as 2.5")
    span.add_argument(
        "--from", dest="start", type=seconds, metavar="SECONDS", help="leave out what came before"
    )
    span.add_argument(
        "--to", dest="end", type=seconds, metavar="SECONDS", help="leave out what came after"
    )


def _seconds(text: str) -> float:
    return float(text.removesuffix("s"))


def open_chosen_span(path: str, arguments: argparse.Namespace, objects: bool = True) -> Profile:
    profile = open_profile(path, arguments.symfs, objects)
    if arguments.start is None and arguments.end is None:
        return profile
    end = math.inf if arguments.end is None else arguments.end
    return within(profile, arguments.start or 0, end, f"the run in {path}")


def chosen_selection(arguments: argparse.Namespace) -> Selection:
    return Selection(arguments.event, arguments.object, arguments.function, arguments.thread)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="text", help="(default: text)")
    parser.add_argument(
        "--limit",
        type=number(int, 0, math.inf, "a number of rows; 0 shows all"),
        metavar="ROWS",
        help="0 is all (default: the top rows in text, all in JSON and CSV)",
    )


def chosen_limit(arguments: argparse.Namespace, text_rows: int | None) -> int | None:
    if arguments.limit is None:
        return text_rows if arguments.format == "text" else None
    return int(arguments.limit) or None


def show(report: Report, format: str) -> None:
    write_report(report, format, sys.stdout)
    if format == "csv":
        # CSV has no place for warnings, so they go to standard error.
        for warning in report.warnings:
            say(warning)
