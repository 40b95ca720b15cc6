"""Starting the program so that it behaves as if our caller had started it directly."""

import contextlib
import ctypes
import errno
import math
import os
import resource
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from hpcprof.formats.errors import InputError
from hpcprof.profiler.launch.job_control import TERMINAL_STOPS, Terminal, stop_like
from hpcprof.profiler.launch.signals import AWAITED_SIGNALS, Relay, SignalInfo, next_signal
from hpcprof.profiler.launch.streams import ErrorStream, close_inherited
from hpcprof.profiler.system import inheritance, sysfs
from hpcprof.profiler.system.process_tree import reaped, status_of

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_SOURCE_FILE = (".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".rs", ".go")
_SHORTEST_POLL, _LONGEST_POLL = 0.02, 0.25  # seconds between checks of stderr and the terminal


def shell_status(wait_status: int) -> int:
    """The status as a shell shows it: 128 + N for signal N."""
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


class Outcome(NamedTuple):
    wait_status: int
    wall_seconds: float
    user_seconds: float
    kernel_seconds: float
    switches: int
    resident_peak: int | None = None  # bytes, of the largest process that was waited for

    @property
    def exit_status(self) -> int:
        return shell_status(self.wait_status)

    def pass_on(self) -> int:
        """Die of the signal that the program died of; otherwise return its exit status."""
        if os.WIFSIGNALED(self.wait_status):
            number = os.WTERMSIG(self.wait_status)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite its core
            if number != signal.SIGKILL:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            os.kill(os.getpid(), number)
        return self.exit_status


class Child:
    """The program, forked but held before exec until `release`.

    Creating it blocks our signals, which `wait` then relays. Start threads afterwards, so that they
    inherit the mask.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        helper: int = 0,
        errors: ErrorStream | None = None,
    ) -> None:
        """`helper` is another child of ours, whose time is not the program's."""
        self._program = command[0]
        entries = inheritance.entries_for(environment or {})
        self._errors = errors or ErrorStream()
        gate, self._gate = os.pipe()
        self._failure, failure = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
        self._helper = helper
        self._holds_inherited = True
        self._used = [0.0, 0.0, 0.0]
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _exec_when_released(command, entries, mask, gate, failure)
        os.close(gate)
        os.close(failure)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # SIG_IGN would discard the exit status
        self._outcome: Outcome | None = None
        self._most_resident = 0  # KiB

    def release(self) -> bool:
        """Let the program exec. Raises InputError, with a shell's status, if that fails.

        Returns False if it was killed first, as when a launcher ends a job that could not start.
        """
        self._relay, self._terminal = Relay(self.pid), Terminal(self.pid)
        self._started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, b"\0")
        os.close(self._gate)
        code = os.read(self._failure, 16)
        os.close(self._failure)
        if code:
            self.wait()
            raise _explain(self._program, int(code))
        # An exec clears this flag before it closes descriptors, and a zombie keeps it.
        status = status_of(self.pid)
        return not (status and status.flags & _FORKED_WITHOUT_EXEC)

    def abandon(self) -> None:
        """Kill the program before its exec."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def poll(self, timeout: float = 0) -> Outcome | None:
        """Relay signals and job control until the program ends, or for `timeout` seconds."""
        if self._holds_inherited:  # no sooner, since our output's path may be /dev/fd/N
            self._holds_inherited = False
            close_inherited()
        deadline = time.monotonic() + timeout
        while self._outcome is None:
            info = next_signal(max(0, min(deadline - time.monotonic(), self._seconds_to_poll())))
            if info:
                self._pass_on(info)
            status = self._reap()
            if status is None:
                self._errors.follow(self.pid)
                if not info:  # after a Ctrl-Z, the program's own stop is yet to come
                    self._terminal.lend_if_wanted()
            elif os.WIFSTOPPED(status):
                self._stop(os.WSTOPSIG(status))
            else:
                self._end(status)
            if time.monotonic() >= deadline:
                break
        return self._outcome

    def wait(self) -> Outcome:
        while (outcome := self.poll(3600)) is None:
            pass
        return outcome

    def _seconds_to_poll(self) -> float:
        if not (self._errors.needs_watching or self._terminal.exists):
            return math.inf
        period = min(max(_SHORTEST_POLL, (time.monotonic() - self._started) / 10), _LONGEST_POLL)
        return period - time.time() % period  # aligned with the recorder's other wake-ups

    def _pass_on(self, info: SignalInfo) -> None:
        if info.number in TERMINAL_STOPS and self._terminal.take_back():
            os.kill(0, signal.SIGCONT)  # another command of our pipeline wants the terminal
        else:
            self._relay.pass_on(info)

    def _stop(self, number: int) -> None:
        if number in TERMINAL_STOPS and self._terminal.lend_if_wanted():
            return
        # A Ctrl-Z that went to the program's own group must stop the rest of our pipeline too.
        stop_like(self.pid, number, number == signal.SIGTSTP and self._terminal.is_lent)

    def _end(self, status: int) -> None:
        user, kernel, switches = self._used
        wall = time.monotonic() - self._started
        self._outcome = Outcome(status, wall, user, kernel, int(switches), self._resident_peak())
        while info := next_signal(0):
            self._relay.pass_on(info, has_ended=True)
        self._relay.sentinel.close()
        self._terminal.close()
        self._errors.take_back()
        self._errors.flush()

    def _resident_peak(self) -> int | None:
        """The kernel's figure covers the time before the exec too, when the child was our copy."""
        # Our own figure from getrusage would cover our caller's in the same way.
        status = sysfs.text("/proc/self/status") or ""
        ours = sum(map(int, status.partition("VmHWM:")[2].split()[:1]))
        return self._most_resident << 10 if self._most_resident > ours else None

    def _reap(self) -> int | None:
        """The program's wait status, if it has ended or stopped. PID 1 must reap orphans too."""
        while True:
            whom = -1 if os.getpid() == 1 else self.pid
            pid, status, usage = os.wait4(whom, os.WNOHANG | os.WUNTRACED)
            if not pid:
                return None
            if os.WIFSTOPPED(status):
                pass
            elif pid in (self._helper, self._relay.sentinel.pid):
                reaped[pid] = status
            else:
                self._most_resident = max(self._most_resident, usage.ru_maxrss)
                used = usage.ru_utime, usage.ru_stime, usage.ru_nvcsw + usage.ru_nivcsw
                self._used = [total + more for total, more in zip(self._used, used, strict=True)]
            if pid == self.pid:
                return status


def _exec_when_released(
    command: Sequence[str],
    entries: list[bytes],
    mask: set[int | signal.Signals],
    gate: int,
    failure: int,
) -> NoReturn:
    try:
        if os.read(gate, 1):
            _exec(command, entries, mask)
    except OSError as error:
        os.write(failure, str(error.errno).encode())
    finally:
        os._exit(127)


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the program. Raises InputError, with a shell's status, if not."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        _exec(command, inheritance.entries_for(environment), mask)
    except OSError as error:
        raise _explain(command[0], error.errno or 0) from None


def _exec(
    command: Sequence[str], entries: list[bytes], mask: set[int | signal.Signals]
) -> NoReturn:
    if not command[0]:
        raise OSError(errno.ENOENT, "an empty name")
    # os.execve takes a mapping, which cannot hold a repeated name or an entry without "=".
    block = (ctypes.c_char_p * (len(entries) + 1))(*entries)
    environ = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")
    own, environ.value = environ.value, ctypes.addressof(block)
    try:
        os.get_exec_path()  # it imports a module, which the program's limits may not allow
        inheritance.restore_limits_and_signals()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execvp(command[0], list(command))
    finally:
        environ.value = own


def _explain(program: str, code: int) -> InputError:
    if code == errno.ENOENT:
        if not os.path.isfile(program):
            remedy = f"no such program; {_remedy_for_absent(program)}"
        elif "/" in program:
            remedy = "its interpreter or loader is missing; check its #! line or architecture"
        else:
            remedy = f"it is not on PATH; write ./{program}"
        return InputError(f"cannot run {program}: {remedy}", 127)
    remedy = {
        errno.EACCES: "name a program file, and make it executable with chmod +x",
        errno.ENOEXEC: "build it for this machine, or give a script a #! line",
    }.get(code, "check that it runs by itself")
    if program.lower().endswith(_SOURCE_FILE):
        remedy = "compile it, and name the program that results"
    return InputError(f"cannot run {program}: {os.strerror(code)}; {remedy}", 126)


def _remedy_for_absent(program: str) -> str:
    name, equals, _ = program.partition("=")
    if equals and name.isidentifier():
        return f"set {name} before hpcprof-py, or put `env` before it"
    first, space, _ = program.partition(" ")
    if space and (
        os.path.isfile(first) or any(os.path.isfile(f"{it}/{first}") for it in os.get_exec_path())
    ):
        return "give its arguments outside the quotes"
    return "check its name and path"
