"""`hpcprof-py tune`: try the cures that need no rebuild."""

import argparse
import os
import signal
import sys

from hpcprof.formats.errors import InputError
from hpcprof.profiler.commands.numbers import number
from hpcprof.profiler.commands.program import add_command
from hpcprof.profiler.cures.file import SUFFIX, is_cures_file
from hpcprof.profiler.presentation.masking import program_name
from hpcprof.profiler.presentation.output import write_report
from hpcprof.profiler.presentation.output_file import OutputFile
from hpcprof.profiler.system.job import current_job
from hpcprof.profiler.system.messages import say
from hpcprof.profiler.tuning.result import cures_text, tuning_report
from hpcprof.profiler.tuning.session import BUDGET_IN_RUNS, FEWEST_RUNS, USUAL_RUNS, tune


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Try the cures that need no rebuild, such as huge pages, and keep those that\n"
        f"prove faster. The command runs many times, up to {USUAL_RUNS} by default, so it must be\n"
        "safe to repeat. Each run gets the same input; its output is compared, not shown."
    )
    parser.epilog = (
        "example:\n  hpcprof-py tune ./app input.dat\n"
        "  hpcprof-py run --cures app.cures ./app other-input.dat"
    )
    add = parser.add_argument
    add("-o", "--output", metavar="CURES", help=f"the file to write (default: PROGRAM{SUFFIX})")
    add("--format", choices=("text", "json"), default="text", help="(default: text)")
    add(
        "--runs",
        type=number(int, FEWEST_RUNS, 1000, f"a number of runs from {FEWEST_RUNS} to 1000"),
        default=USUAL_RUNS,
        help=f"the most runs to make; more can prove a smaller gain (default: {USUAL_RUNS})",
    )
    add(
        "--budget",
        type=number(float, 0.001, 1e9, "a number of seconds, such as 600"),
        metavar="SECONDS",
        help=f"start no run that would end later (default: {BUDGET_IN_RUNS} times the program's "
        "time, or as many times as --runs says)",
    )
    add_command(parser)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command
    if not command:
        raise InputError("nothing to tune; name a command, as in: hpcprof-py tune ./app", 2)
    if (job := current_job()) and job.size != 1:
        raise InputError("tune repeats a whole job, so put it first: hpcprof-py tune mpirun ...", 2)
    path = arguments.output or program_name(command[0]) + SUFFIX
    if os.path.isfile(path) and not is_cures_file(path):
        raise InputError(f"{path} exists and is not a cures file; choose another path with -o")
    try:
        output = OutputFile(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose a path with -o") from None
    for ending in (signal.SIGTERM, signal.SIGHUP):  # so that the run in progress is ended too
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    tuning = tune(command, arguments.runs, arguments.budget)
    _set_aside(path)
    with output.writing() as stream:
        stream.write(cures_text(tuning))
    write_report(tuning_report(tuning, path), arguments.format, sys.stdout)
    return 0


def _set_aside(path: str) -> None:
    """An earlier file may have been edited by hand."""
    if os.path.isfile(path) and os.path.getsize(path):
        names = (f"{path}.old{f'-{count}' if count > 1 else ''}" for count in range(1, 1 << 20))
        earlier = next(name for name in names if not os.path.lexists(name))
        with open(path, "rb") as old, open(earlier, "xb") as new:
            new.write(old.read())
        say(f"the earlier cures are now in {earlier}")
