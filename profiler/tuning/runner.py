"""Running the program again and again, with the same input."""

import contextlib
import os
import select
import signal
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from io import BufferedRandom
from typing import NamedTuple

from hpcprof.formats.errors import InputError
from hpcprof.profiler.launch.child import shell_status
from hpcprof.profiler.tuning.outputs import Output, read_output

_GRACE = 3.0  # seconds for a run to end after SIGTERM; a launcher needs them to end its ranks


class Run(NamedTuple):
    seconds: float
    peak_bytes: int  # resident, of its largest process
    status: int | None  # as a shell shows it; None if it was ended for taking too long
    output: Output


class Runner:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._input = 0
        is_file = stat.S_ISREG(os.fstat(0).st_mode)
        self._start = os.lseek(0, 0, os.SEEK_CUR) if is_file else None

    def run(self, start: Callable[[], int], limit: float | None = None) -> Run:
        """Time `start`, which execs or returns a status, in a child with its streams replaced."""
        with self._file() as output, self._file() as errors, self._same_input() as source:
            reader, writer = os.pipe()
            began = time.monotonic()
            if not (pid := os.fork()):
                _be_run(start, (source, output.fileno(), errors.fileno()), writer)
            os.close(writer)
            with self._feeding(), open(reader, "rb", buffering=0) as failure:
                status, usage = _wait(pid, limit)
                seconds = time.monotonic() - began
                os.set_blocking(reader, False)
                if message := failure.read():
                    raise InputError(os.fsdecode(message), status or 1)
            return Run(seconds, usage * 1024, status, read_output(output, errors))

    def _file(self) -> BufferedRandom:
        return tempfile.TemporaryFile(dir=self._folder)

    @contextlib.contextmanager
    def _same_input(self) -> Iterator[int]:
        """A pipe or a terminal is passed on to the first run, and later runs get a copy."""
        if self._start is not None:
            os.lseek(self._input, self._start, os.SEEK_SET)
            yield self._input
            return
        self._pipe = os.pipe()
        yield self._pipe[0]

    @contextlib.contextmanager
    def _feeding(self) -> Iterator[None]:
        if self._start is not None:
            yield
            return
        os.close(self._pipe[0])
        with self._file() as copy:
            self._input, self._start = os.dup(copy.fileno()), 0
            stop, stopper = os.pipe()
            feeder = threading.Thread(target=_feed, args=(self._pipe[1], copy, stop))
            feeder.start()
            try:
                yield
            finally:
                os.close(stopper)
                feeder.join()
                os.close(stop)


def _feed(pipe: int, copy: BufferedRandom, stop: int) -> None:
    """Copy our input only as fast as the program takes it: it may be endless, or never end."""
    # In a background job, reading the terminal then fails, and does not stop us.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTIN])
    with contextlib.suppress(OSError), open(pipe, "wb", buffering=0) as target:
        while stop not in select.select([0, stop], [], [])[0]:
            if stop in select.select([stop], [pipe], [])[0]:
                break
            if not (data := os.read(0, select.PIPE_BUF)):
                break
            copy.write(data)
            target.write(data)


def _be_run(start: Callable[[], int], streams: tuple[int, int, int], failure: int) -> None:
    status = 1
    try:
        os.setpgid(0, 0)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        # The recorder does not exec, and must not keep the end of its own input open.
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if int(name) not in (0, failure) and os.path.sameopenfile(int(name), 0):
                    os.close(int(name))
        status = start()
    except InputError as error:
        status = error.status
        os.write(failure, os.fsencode(str(error)))
    finally:
        os._exit(status)


def _wait(pid: int, limit: float | None) -> tuple[int | None, int]:
    """The exit status and the peak in KiB. Nothing of the run's process group outlives this."""
    is_late = threading.Event()

    def end() -> None:
        is_late.set()
        _signal_group(pid, signal.SIGTERM)
        if not has_ended.wait(_GRACE):
            _signal_group(pid, signal.SIGKILL)

    def watch() -> None:
        if not has_ended.wait(limit):
            end()

    has_ended = threading.Event()
    threading.Thread(target=watch).start()
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    except BaseException:  # Ctrl-C
        threading.Thread(target=end).start()
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        raise
    finally:
        has_ended.set()
        _signal_group(pid, signal.SIGKILL)
        _, status, usage = os.wait4(pid, 0)
    return None if is_late.is_set() else shell_status(status), usage.ru_maxrss


def _signal_group(pid: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, number)
