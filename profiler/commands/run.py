"""`hpcprof-py run`: start a command with cures."""

import argparse

from hpcprof.formats.errors import InputError
from hpcprof.profiler.commands.program import add_command
from hpcprof.profiler.cures.environment import cured
from hpcprof.profiler.cures.file import read_cures
from hpcprof.profiler.launch.child import become
from hpcprof.profiler.system.inheritance import original_environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run a command with the cures that `hpcprof-py tune` wrote. Nothing is recorded,\n"
        "and the command takes this process's place. Under MPI, put it after the launcher."
    )
    parser.epilog = "example: mpirun -n 8 hpcprof-py run --cures app.cures ./app input.dat"
    parser.add_argument("--cures", metavar="FILE", required=True, help="the cures to apply")
    add_command(parser)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command
    if not command:
        raise InputError("nothing to run; write: hpcprof-py run --cures app.cures ./app", 2)
    become(command, cured(original_environment(), read_cures(arguments.cures), command[0]))
