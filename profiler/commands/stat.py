"""`hpcprof-py stat`: count events and measure energy."""

import argparse
import os
from collections.abc import Callable

from hpcprof.formats.errors import InputError
from hpcprof.profiler.commands.numbers import number
from hpcprof.profiler.commands.program import add_command
from hpcprof.profiler.counters.command import Command
from hpcprof.profiler.counters.measurement import Interval, Measurement
from hpcprof.profiler.counters.selection import select
from hpcprof.profiler.counters.session import Options, Target, measure
from hpcprof.profiler.counters.sets import SETS
from hpcprof.profiler.counters.stat_report import flattened, interval_report, stat_report
from hpcprof.profiler.energy.names import BOARD_VARIABLE, READINGS_VARIABLE
from hpcprof.profiler.presentation.output import FORMATS, write_report
from hpcprof.profiler.presentation.output_file import OutputFile
from hpcprof.profiler.presentation.report import Report
from hpcprof.profiler.system.job import current_job
from hpcprof.profiler.system.messages import say

_LARGEST_NUMBER = 2**31 - 1
_SHORTEST_INTERVAL = 1  # milliseconds
_ELSEWHERE = "choose another place with -o"


def _number(kind: Callable[[str], float], least: float) -> Callable[[str], float]:
    wanted = "a whole number" if kind is int else "a number"
    return number(kind, least, _LARGEST_NUMBER, f"{wanted} from {least:g} to {_LARGEST_NUMBER}")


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
        help="how often multiplexed events take turns (needs root)",
    )
    add("--board", metavar="FILE", help=f"description of power rails (default: ${BOARD_VARIABLE})")
    add("--readings", metavar="FILE", help=f"rails' volts and amps (default: ${READINGS_VARIABLE})")
    add("--format", choices=FORMATS, default="text", help="default: text")
    add("-o", "--output", metavar="FILE", help="write here instead of to standard error")
    add_command(parser, "what to run; with -p or -t it only sets how long to count")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command
    attached = arguments.pid or arguments.tid
    if not command and not attached:
        raise InputError("nothing to count; name a command, or a process with -p PID", 2)
    if arguments.duration and command:
        raise InputError("--duration goes with -p or -t and no command; leave one out", 2)
    # These do not reach the command, which gets the environment that we were started with.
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
            from hpcprof.profiler.counters.gathering import Gathering

            gathering = Gathering(job)
        if attached:
            from hpcprof.profiler.counters.attachment import Attachment

            target = Attachment(attached, bool(arguments.pid), arguments.duration, command)
        else:
            target = Command(command)
        result = measure(target, selection, options, output.show_interval)
    except InputError:
        if gathering:
            gathering.leave()
        raise
    if job and gathering:
        from hpcprof.profiler.counters.ranks import combine, to_json

        failed = bool(target.outcome and target.outcome.exit_status)
        if results := gathering.hand_in(to_json(result), failed):
            output.show(combine(results, job.size))
    else:
        output.show(result)
    status = target.outcome.pass_on() if target.outcome else 0
    return status or int(output.failed)


class _Output:
    """Writes the counts. The path is checked at once, but replaced only when there is a result."""

    def __init__(self, path: str | None, format: str) -> None:
        self._format = format
        self._written = self.failed = False
        try:
            self._file = OutputFile(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}; {_ELSEWHERE}") from None

    def show_interval(self, interval: Interval) -> None:
        if self._format == "text" and not current_job():
            self.write(interval_report(interval))

    def show(self, result: Measurement) -> None:
        report = stat_report(result)
        if self._format == "text":
            # Text has no room for every rank, and outside a job the intervals are already printed.
            kind = "rank" if result.ranks else "interval"
            del report.sections[f"{kind}s"], report.sections[f"{kind}_metrics"]
        self.write(flattened(report) if self._format == "csv" else report)

    def write(self, report: Report) -> None:
        """Write a report. A failure is only noted, since exiting would orphan the command."""
        if self.failed:
            return
        try:
            with self._file.writing() as stream:
                stream.write("\n" if self._written else "")
                write_report(report, self._format, stream)
            self._written = True
        except OSError as error:
            self.failed = True
            say(f"cannot write the counts: {error.strerror}; {_ELSEWHERE}")
