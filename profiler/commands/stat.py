"""`hpcprof-py stat`: count events and measure energy."""

import argparse
import contextlib
import math
import os
from collections.abc import Callable
from typing import TextIO

from formats.errors import InputError
from profiler.counters.command import Command
from profiler.counters.measurement import Interval, Measurement
from profiler.counters.selection import select
from profiler.counters.session import Options, Target, measure
from profiler.counters.sets import SETS
from profiler.counters.stat_report import flattened, interval_report, stat_report
from profiler.energy.names import BOARD_VARIABLE, READINGS_VARIABLE
from profiler.parallel.job import current_job
from profiler.presentation.messages import say
from profiler.presentation.output import FORMATS, write_report
from profiler.presentation.report import Report

_LARGEST_NUMBER = 2**31 - 1
_SHORTEST_INTERVAL = 1
_ELSEWHERE = "choose another place with -o"


def _number(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= _LARGEST_NUMBER:
            wanted = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"needs {wanted} from {least:g} to {_LARGEST_NUMBER}")
        return value

    return parse


def configure(parser: argparse.ArgumentParser) -> None:
    sets = {**SETS, "energy": "every energy zone that can be read"}
    parser.description = "Count events and measure energy. The result goes to standard error."
    parser.epilog = "\n".join(
        [
            "sets for -e:",
            *(f"  {name:<11}{purpose}" for name, purpose in sets.items()),
            "\nexample: hpcprof-py stat -e ipc,page-faults,energy ./app",
        ]
    )
    add = parser.add_argument
    add(
        *("-e", "--event"),
        action="append",
        default=[],
        metavar="EVENT,...",
        help="events or sets, each with :u, :k or :h if wanted (default: software, ipc, branch)",
    )
    add(
        *("-I", "--interval"),
        type=_number(float, _SHORTEST_INTERVAL),
        metavar="MS",
        help="also give the counts of every MS milliseconds",
    )
    split = parser.add_mutually_exclusive_group().add_argument
    split("--per-thread", action="store_true", help="also give each thread's counts")
    split("--per-socket", action="store_true", help="also give the counts on each socket")
    attach = parser.add_mutually_exclusive_group().add_argument
    attach("-p", "--pid", type=_number(int, 1), help="count a running process")
    attach("-t", "--tid", type=_number(int, 1), help="count one running thread")
    add("--duration", type=_number(float, 0.001), metavar="SECONDS", help="detach after this long")
    add(
        "--multiplex-interval",
        type=_number(int, 1),
        metavar="MS",
        help="how often events take turns on the counters (needs root)",
    )
    add("--board", metavar="FILE", help=f"description of power rails (default: ${BOARD_VARIABLE})")
    add("--readings", metavar="FILE", help=f"rails' volts and amps (default: ${READINGS_VARIABLE})")
    add("--format", choices=FORMATS, default="text", help="default: text")
    add("-o", "--output", metavar="FILE", help="write here instead of to standard error")
    add(
        "command",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="what to run; with -p or -t it only sets how long to count",
    )


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    attached = arguments.pid or arguments.tid
    if not command and not attached:
        raise InputError("nothing to count; name a command, or a process with -p PID", 2)
    if arguments.duration and command:
        raise InputError("--duration goes with -p or -t and no command; leave one out", 2)
    # The command gets the environment that we were given, without these.
    chosen = {BOARD_VARIABLE: arguments.board, READINGS_VARIABLE: arguments.readings}
    os.environ.update({name: value for name, value in chosen.items() if value})
    selection = select(arguments.event, switches_known=not attached)
    options = Options(
        arguments.interval and arguments.interval / 1000,
        arguments.per_thread,
        arguments.per_socket,
        arguments.multiplex_interval,
    )
    output = _Output(arguments.output, arguments.format)
    target: Target
    gathering = None
    try:
        if job := current_job():
            from profiler.parallel.gathering import Gathering

            gathering = Gathering(job)
        if attached:
            from profiler.counters.attachment import Attachment

            target = Attachment(attached, bool(arguments.pid), arguments.duration, command)
        else:
            target = Command(command)
        result = measure(target, selection, options, output.show_interval)
    except InputError:
        output.discard()
        if gathering:
            gathering.leave()
        raise
    if job and gathering:
        from profiler.counters.ranks import combine, to_json

        failed = bool(target.outcome and target.outcome.exit_status)
        if results := gathering.hand_in(to_json(result), failed):
            output.show(combine(results, job.size))
    else:
        output.show(result)
    status = target.outcome.pass_on() if target.outcome else 0
    return status or int(output.failed)


class _Output:
    """Opened before the command runs, but an earlier result stays until there is a new one."""

    def __init__(self, path: str | None, format: str) -> None:
        self._path, self._format = path, format
        self._is_new = path is not None and not os.path.lexists(path)
        self._written = self.failed = False
        try:
            self._stream: TextIO = open(  # noqa: SIM115
                os.dup(2) if path is None else path,
                "a",
                encoding="utf-8",
                errors="backslashreplace",
            )
        except OSError as error:
            place = "standard error" if path is None else path
            raise InputError(f"cannot write {place}: {error.strerror}; {_ELSEWHERE}") from None

    def show_interval(self, interval: Interval) -> None:
        if self._format == "text" and not current_job():
            self.write(interval_report(interval))

    def show(self, result: Measurement) -> None:
        report = stat_report(result)
        if self._format == "text":
            # Ranks are too many, and one process's intervals were shown as they came.
            kind = "rank" if result.ranks else "interval"
            del report.sections[f"{kind}s"], report.sections[f"{kind}_metrics"]
        self.write(flattened(report) if self._format == "csv" else report)

    def write(self, report: Report) -> None:
        """A failure must not end the counting, or leave the command without its parent."""
        if self.failed:
            return
        try:
            if self._written:
                self._stream.write("\n")
            elif self._path and os.path.isfile(self._path) and not self._is_shared():
                self._stream.truncate(0)
            self._written = True
            write_report(report, self._format, self._stream)
            self._stream.flush()
        except OSError as error:
            self.failed = True
            say(f"cannot write the counts: {error.strerror}; {_ELSEWHERE}")
            with contextlib.suppress(OSError):
                self._stream.close()

    def _is_shared(self) -> bool:
        """With the command, as /dev/stdout is."""
        for descriptor in (1, 2):
            with contextlib.suppress(OSError):
                if os.path.sameopenfile(self._stream.fileno(), descriptor):
                    return True
        return False

    def discard(self) -> None:
        if self._path and self._is_new:
            with contextlib.suppress(FileNotFoundError):  # another rank was quicker
                os.unlink(self._path)
