"""`hpcprof-py record`: profile a command or a running process."""

import argparse
import os

from hpcprof.formats.errors import InputError
from hpcprof.profiler.commands.numbers import number
from hpcprof.profiler.commands.program import add_command
from hpcprof.profiler.energy.names import is_energy
from hpcprof.profiler.events.names import split_events
from hpcprof.profiler.events.syscall import ARCHITECTURE
from hpcprof.profiler.recorder.main import record
from hpcprof.profiler.recorder.targets import Attached
from hpcprof.profiler.recorder.window import Window
from hpcprof.profiler.sampling.plan import plan_requests
from hpcprof.profiler.system.inheritance import amend_environment, original_environment
from hpcprof.unwind.arch import NAMES

_positive = number(int, 1, 2**63 - 1, "a whole number above zero")
_seconds = number(float, 0, 1e9 - 1, "a number of seconds, such as 2.5")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a command, with its threads and children, and write a profile.\n"
        "Its input, output, signals and exit status stay its own.\n"
        "With -p, sample a process that is already running, and leave it as it was."
    )
    parser.epilog = "example: hpcprof-py record ./app input.dat && hpcprof-py report"
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help="a file or a directory (default: PROGRAM-DATE-TIME.hpcprof, here)",
    )
    parser.add_argument(
        "-e",
        "--event",
        action="append",
        default=[],
        help="sample this event; repeat for more (default: a timer, and what memory events the "
        "CPU has); see `hpcprof-py list`",
    )
    rate = parser.add_mutually_exclusive_group()
    rate.add_argument(
        "-F",
        "--frequency",
        type=_positive,
        metavar="HZ",
        help="samples per second and thread (default: from about 1000, fitted to the program)",
    )
    rate.add_argument("-c", "--period", type=_positive, help="events between samples")
    add = parser.add_argument
    add("-p", "--pid", type=_positive, help="attach to this process, until it ends or Ctrl-C")
    add("--delay", type=_seconds, default=0.0, metavar="SECONDS", help="start sampling after this")
    add("--duration", type=_seconds, metavar="SECONDS", help="stop sampling after this long")
    add("--pause-while", metavar="FILE", help="take no samples while this file exists")
    add("--source", action="store_true", help="put the text of hot lines into the profile")
    add("--cures", metavar="FILE", help="profile the program with the cures that tune wrote")
    add("--every-block", action="store_true", help="skip no heap block, however many there are")
    add("--interpreter", action="store_true", help="keep the native frames of Python itself")
    add_command(parser)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command
    if not command and not arguments.pid:
        raise InputError("nothing to record; name a command, as in: hpcprof-py record ./app", 2)
    if command and arguments.pid:
        raise InputError("give a command or -p, not both; --duration limits an attach", 2)
    if arguments.cures is not None:
        _apply_cures(arguments.cures, command)
    window = _window(arguments)
    if ARCHITECTURE not in NAMES:
        raise InputError(f"cannot record on {ARCHITECTURE}; use one of {', '.join(NAMES)}")
    names = [name for listed in arguments.event for name in split_events(listed)]
    meter = None
    if zones := list(filter(is_energy, names)):
        from hpcprof.profiler.energy.recording import RecordingMeter

        meter = RecordingMeter(zones)
    sampled = [name for name in names if name not in zones]
    requests = plan_requests(sampled, arguments.frequency, arguments.period, bool(zones))
    subject = Attached(arguments.pid, window.end) if arguments.pid else command
    outcome = record(
        *(subject, requests, arguments.output, window, meter),
        *(arguments.source, arguments.interpreter, arguments.every_block),
    )
    return outcome.pass_on() if outcome else 0


def _apply_cures(path: str, command: list[str]) -> None:
    if not command:
        raise InputError("cures apply from a program's start; give a command in place of -p", 2)
    from hpcprof.profiler.cures.environment import cured
    from hpcprof.profiler.cures.file import read_cures

    amend_environment(cured(original_environment(), read_cures(path), command[0]))


def _window(arguments: argparse.Namespace) -> Window:
    if arguments.duration == 0:
        raise InputError("--duration 0 would record nothing; give more seconds, or leave it out", 2)
    file = arguments.pause_while
    if file is not None and (not file or os.path.isdir(file)):
        raise InputError(f"--pause-while needs the name of a file, and {file!r} is none", 2)
    return Window(arguments.delay, arguments.duration, file)
