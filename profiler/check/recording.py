"""Recording the workload, by the same code as `record`."""

import os
import re
import signal
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from hpcprof.formats.errors import InputError
from hpcprof.formats.profile.file import read_profile
from hpcprof.formats.profile.header import SUFFIX
from hpcprof.formats.profile.model import Profile
from hpcprof.profiler.check import workload
from hpcprof.profiler.check.placement import Placement
from hpcprof.profiler.recorder.main import record
from hpcprof.profiler.recorder.window import Window
from hpcprof.profiler.sampling.plan import Request


class Recorded(NamedTuple):
    profile: Profile
    returned: dict[str, float]  # by kernel


class RecordingFailed(Exception):
    """The message is the exception, or else the last line, of the recorder or the workload."""


def record_kernels(
    kernels: Sequence[str], requests: list[Request], placement: Placement, within: str
) -> Recorded:
    """Record these methods of `workload.Kernels`, into a new folder `within` another."""
    folder = Path(tempfile.mkdtemp(dir=within))
    places = [str(place or "") for place in (placement.home, placement.remote)]
    command = [sys.executable, "-I", "-S", workload.__file__, str(folder), *places, *kernels]
    # The recorder takes over its process's signals and streams, so it gets one of its own.
    if not (pid := os.fork()):
        _record_and_exit(command, requests, folder)
    try:
        _, status = os.waitpid(pid, 0)
    except KeyboardInterrupt:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
        raise
    paths = [path for path in folder.rglob(f"*{SUFFIX}") if path.is_file()]
    try:
        profile = read_profile(str(paths[0])) if paths and not status else None
    except InputError:
        profile = None
    if profile is None or not profile.runs.complete.all():
        lines = (folder / "errors").read_text(errors="replace").splitlines()
        causes = [line for line in lines if re.match(r"[\w.]*[Ee]rror\b", line)] or lines
        raise RecordingFailed(causes[-1] if causes else f"wait status {status}")
    pairs = map(str.split, (folder / "output").read_text().splitlines())
    return Recorded(profile, {name: float(value) for name, value in pairs})


def _record_and_exit(command: list[str], requests: list[Request], folder: Path) -> NoReturn:
    status = 1
    try:
        for stream, name in ((1, "output"), (2, "errors")):
            os.dup2(os.open(folder / name, os.O_WRONLY | os.O_CREAT, 0o600), stream)
        # The kernels are too brief for a late analysis to learn their pages' nodes.
        window = Window(0.0, None, None)
        outcome = record(command, requests, str(folder), window, analysis_yields=False)
        status = outcome.exit_status if outcome else 1
    except BaseException as error:
        os.write(2, "".join(traceback.format_exception_only(error)).encode(errors="replace"))
    finally:
        os._exit(status)
