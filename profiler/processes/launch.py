"""Starting the program so that it cannot tell that we stand between it and its caller."""

import contextlib
import errno
import os
import resource
import signal
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from formats.errors import InputError

_NOT_FORWARDED = {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
    *(signal.SIGCONT, signal.SIGPIPE, signal.SIGXFSZ),
}
AWAITED_SIGNALS = signal.valid_signals() - _NOT_FORWARDED
_FROM_KERNEL = 0x80  # si_code
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_SOURCE_FILE = (".c", ".cc", ".cpp", ".cxx", ".f", ".f90", ".rs", ".go")
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)  # a terminal sends them to the whole group


def original_environment() -> dict[str, str]:
    """The environment as we were given it: Python adds a locale to its own."""
    with open("/proc/self/environ", "rb") as stream:
        return parse_environment(stream.read())


def parse_environment(block: bytes) -> dict[str, str]:
    entries = (os.fsdecode(entry).partition("=") for entry in block.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


class Outcome(NamedTuple):
    wait_status: int
    wall_seconds: float
    user_seconds: float
    kernel_seconds: float
    switches: int

    @property
    def exit_status(self) -> int:
        """As a shell shows it: 128 + N for signal N."""
        code = os.waitstatus_to_exitcode(self.wait_status)
        return code if code >= 0 else 128 - code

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


_reaped: dict[int, int] = {}  # wait statuses of our own children, taken along with the orphans'


def reap(pid: int, options: int = os.WNOHANG) -> int | None:
    """The wait status of a child of ours, if it has ended."""
    if pid in _reaped:
        return _reaped.pop(pid)
    ended, status = os.waitpid(pid, options)
    return status if ended else None


class _GroupWitness:
    """An idle process in our group. A signal that it got too has reached the program already."""

    def __init__(self) -> None:
        lifeline, self._lifeline = os.pipe()
        self.pid = 0
        with contextlib.suppress(OSError):
            actions = [(os.POSIX_SPAWN_DUP2, lifeline, target) for target in (0, 1, 2)]
            self.pid = os.posix_spawnp("cat", ["cat"], {}, file_actions=actions)
        os.close(lifeline)

    def saw(self, number: int) -> bool:
        time.sleep(0.01)  # batch systems signal a job's processes one after another
        with contextlib.suppress(OSError), open(f"/proc/{self.pid}/status", "rb") as status:
            pending = next(line for line in status if line.startswith(b"ShdPnd:"))
            return bool(int(pending.split()[1], 16) >> (number - 1) & 1)
        return False

    def close(self) -> None:
        if self.pid and reap(self.pid) is None:
            os.kill(self.pid, signal.SIGKILL)
            reap(self.pid, 0)
        os.close(self._lifeline)


class Child:
    """The program, forked but held before exec until `release`.

    From here on, signals wait for `wait`, which passes them on. Start threads after this.
    """

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None, helper: int = 0
    ) -> None:
        """`helper` is another child of ours, whose time is not the program's."""
        self._program = command[0]
        environment = original_environment() if environment is None else environment
        gate, self._gate = os.pipe()
        self._failure, failure = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
        self._helper = helper
        self._used = [0.0, 0.0, 0.0]
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _become(command, environment, mask, gate, failure)
        os.close(gate)
        os.close(failure)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would discard the status
        self._outcome: Outcome | None = None

    def release(self) -> bool:
        """Let it exec. Raises InputError, with a shell's status, if that fails.

        False if it was killed first, as when a launcher ends a job that could not start.
        """
        self._witness = _GroupWitness()
        self._started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, b"\0")
        os.close(self._gate)
        code = os.read(self._failure, 16)
        os.close(self._failure)
        if code:
            self.wait()
            raise _explain(self._program, int(code))
        return not _has_never_executed(self.pid)

    def abandon(self) -> None:
        """End it before it has run."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def poll(self, timeout: float = 0) -> Outcome | None:
        """Pass on signals until the program ends, or for `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while self._outcome is None:
            arrived = signal.sigtimedwait(AWAITED_SIGNALS, max(0, deadline - time.monotonic()))
            if arrived is not None and arrived.si_signo not in (0, signal.SIGCHLD):
                self._forward(arrived)
            if (status := self._reap()) is not None:
                user, kernel, switches = self._used
                wall = time.monotonic() - self._started
                self._outcome = Outcome(status, wall, user, kernel, int(switches))
                self._witness.close()
            elif time.monotonic() >= deadline:
                break
        return self._outcome

    def wait(self) -> Outcome:
        while (outcome := self.poll(3600)) is None:
            pass
        return outcome

    def _reap(self) -> int | None:
        """The program's wait status, if it has ended. PID 1 must reap its orphans too."""
        while True:
            pid, status, usage = os.wait4(-1 if os.getpid() == 1 else self.pid, os.WNOHANG)
            if not pid:
                return None
            if pid in (self._helper, self._witness.pid):
                _reaped[pid] = status
                continue
            used = usage.ru_utime, usage.ru_stime, usage.ru_nvcsw + usage.ru_nivcsw
            self._used = [total + more for total, more in zip(self._used, used, strict=True)]
            if pid == self.pid:
                return status

    def _forward(self, arrived: signal.struct_siginfo) -> None:
        if arrived.si_signo not in AWAITED_SIGNALS:
            return
        is_typed = arrived.si_code == _FROM_KERNEL and arrived.si_signo in _KEYBOARD
        if self._witness.saw(arrived.si_signo) or is_typed:
            self._witness.close()  # a pending signal cannot be cleared from outside
            self._witness = _GroupWitness()
            if os.getpgid(self.pid) == os.getpgrp():
                return
        if arrived.si_pid != self.pid:
            with contextlib.suppress(PermissionError):  # it has changed its user
                os.kill(self.pid, arrived.si_signo)


def _become(
    command: Sequence[str],
    environment: Mapping[str, str],
    mask: set[int | signal.Signals],
    gate: int,
    failure: int,
) -> NoReturn:
    try:
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        if os.read(gate, 1):
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execvpe(command[0], list(command), environment)
    except OSError as error:
        os.write(failure, str(error.errno).encode())
    except ValueError:  # an empty name
        os.write(failure, str(errno.ENOENT).encode())
    finally:
        os._exit(127)


def _has_never_executed(child: int) -> bool:
    """An exec clears this flag before it closes descriptors, and a zombie keeps it."""
    with contextlib.suppress(OSError), open(f"/proc/{child}/stat", "rb") as stat:
        _, parent, _, _, _, _, flags, *_ = stat.read().rpartition(b") ")[2].split()
        # Under another PID namespace's /proc, this is some other process.
        return int(parent) == os.getpid() and bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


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
