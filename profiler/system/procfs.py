"""Reading a running process's state from /proc, without stopping or signalling it."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable

from hpcprof.formats.errors import InputError
from hpcprof.formats.perf.sideband import Change, Comm, Exit, Fork, Mmap
from hpcprof.profiler.system.process_tree import children_of, has_own_proc

DETACHING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
LIVENESS_PERIOD = 0.05
_JIFFIES_PER_SECOND = os.sysconf("SC_CLK_TCK")


def task_file(pid: int, tid: int, name: str) -> str:
    """The text of /proc/PID/task/TID/NAME; empty once the thread has gone."""
    try:
        with open(f"/proc/{pid}/task/{tid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.readall())
    except OSError:
        return ""


def still_running(records: Iterable[object]) -> list[Fork | Comm]:
    """The records that start or name a thread, but for those whose exit follows among them.

    Most of a build's processes have ended by the next drain, and /proc has nothing on those.
    """
    changes = [each for each in records if isinstance(each, (Fork, Comm, Exit))]
    exits: dict[int, int] = {}
    for each in changes:
        if isinstance(each, Exit):
            exits[each.tid] = max(each.time, exits.get(each.tid, 0))
    return [it for it in changes if not isinstance(it, Exit) and it.time > exits.get(it.tid, -1)]


def thread_name(pid: int, tid: int) -> str:
    return task_file(pid, tid, "comm").removesuffix("\n")


def threads_of(pid: int) -> list[int]:
    """A process's thread ids, oldest first. Some may have ended."""
    with contextlib.suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return [pid]


def is_alive(pid: int, tid: int) -> bool:
    return task_file(pid, tid, "stat").rpartition(") ")[2][:1] not in ("", "Z", "X")


def is_runnable(tid: int) -> bool:
    """Whether the thread is on a CPU, or waiting for one."""
    return task_file(tid, tid, "stat").rpartition(") ")[2][:1] == "R"


def living_thread(pid: int) -> int | None:
    """A thread that is still alive. The main thread may end first, emptying its /proc files."""
    if is_alive(pid, pid):
        return pid
    return next((tid for tid in threads_of(pid) if is_alive(pid, tid)), None)


def _status(tid: int, field: str) -> list[int]:
    line = task_file(tid, tid, "status").partition(f"\n{field}:")[2].partition("\n")[0]
    return list(map(int, line.split()))


def process_of(tid: int) -> int:
    return next(iter(_status(tid, "Tgid")), tid)


def start_time(pid: int) -> float:
    """When the process started, in seconds since 1970."""
    fields = task_file(pid, pid, "stat").rpartition(") ")[2].split()
    since_boot = int(fields[19]) / _JIFFIES_PER_SECOND if fields else 0
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot


def no_such(title: str) -> InputError:
    return InputError(f"there is no {title}; check its number with `ps -eL`")


def is_told_to_detach(timeout: float) -> bool:
    """Wait up to `timeout` for one of the DETACHING signals, which must be blocked."""
    arrived = signal.sigtimedwait(DETACHING, timeout)
    return arrived is not None and arrived.si_signo in DETACHING


def cpu_seconds(pid: int) -> tuple[float, float] | None:
    """User and kernel CPU time, including all descendants, whether running or reaped."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            own_user, own_kernel, user, kernel = map(
                int, stat.read().rpartition(b") ")[2].split()[11:15]
            )
    except (OSError, ValueError):
        return None
    living = [seconds for child in children_of(pid) if (seconds := cpu_seconds(child))]
    return (
        (own_user + user) / _JIFFIES_PER_SECOND + sum(seconds[0] for seconds in living),
        (own_kernel + kernel) / _JIFFIES_PER_SECOND + sum(seconds[1] for seconds in living),
    )


def existing_state(pid: int) -> list[Change]:
    """Synthesize kernel records, with time 0, for a process's threads and mappings."""
    named = ((tid, thread_name(pid, tid)) for tid in threads_of(pid))
    changes: list[Change] = [Comm(0, pid, tid, name) for tid, name in named if name]
    return [*changes, *mappings_of(pid)]


def mappings_of(pid: int) -> list[Mmap]:
    reader = living_thread(pid) or pid
    lines = task_file(pid, reader, "maps").split("\n")[:-1]
    return [_mapping(pid, reader, line) for line in lines]


def _mapping(pid: int, tid: int, line: str) -> Mmap:
    bounds, rights, offset, device, inode, *path = line.split(maxsplit=5)
    start, end = (int(bound, 16) for bound in bounds.split("-"))
    name = path[0].replace("\\012", "\n") if path else "//anon"
    return Mmap(
        *(0, pid, tid, start, end - start, int(offset, 16), name),
        executable="x" in rights,
        device=os.makedev(*(int(number, 16) for number in device.split(":"))),
        inode=int(inode),
    )


class InnerIds:
    """The numbers by which threads in a nested PID namespace know themselves."""

    def __init__(self) -> None:
        self._is_possible = has_own_proc()
        self._depth = len(_status(os.getpid(), "NSpid"))
        self._last_unnested = 0  # the last process found not to be nested

    def of(self, records: Iterable[Fork | Comm]) -> dict[int, tuple[int, int]]:
        """For each nested thread that these records name, by our tid: its inner pid and tid."""
        found = {}
        for record in records if self._is_possible else ():
            if record.pid != self._last_unnested:
                tids = _status(record.tid, "NSpid")
                if len(tids) > self._depth and (pids := _status(record.tid, "NStgid")):
                    found[record.tid] = pids[-1], tids[-1]
                elif tids:
                    self._last_unnested = record.pid
        return found
