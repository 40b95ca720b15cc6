"""Creating the log, and the environment that loads the shim into a program."""

import contextlib
import errno
import os
import shutil
import zlib
from collections.abc import Mapping

from hpcprof.formats.errors import InputError
from hpcprof.profiler.shim import abi
from hpcprof.profiler.shim.library import (
    SAMPLER,
    can_load_into,
    check_layout,
    library_path,
    read_clocks,
)
from hpcprof.profiler.shim.python_layouts import LAYOUTS
from hpcprof.profiler.shim.watch import Watch
from hpcprof.profiler.system import sysfs
from hpcprof.profiler.system.messages import say
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.host.cache_folder import cache_folder
from hpcprof.unwind.host.memory_file import memory_file

_SPECIAL_TO_LOADER = frozenset(" :$")
_THREADS_PER_CPU, _FEWEST_THREADS = 8, 64
BLOCK_INTERVAL = 500  # nanoseconds for each block that a thread may follow, at a 20th of that


def oversubscription_threshold() -> int:
    """The number of live threads beyond which they may starve the recorder of CPU time."""
    return max(_THREADS_PER_CPU * len(os.sched_getaffinity(0)), _FEWEST_THREADS)


def named_memory() -> tuple[int, str]:
    """An empty file in no file system, and the address by which the shim opens it."""
    name = f"hpcprof-{os.urandom(8).hex()}"
    descriptor = memory_file(name)
    return descriptor, f"{name}:/proc/{os.readlink('/proc/self')}/fd/{descriptor}"


class ShimLog:
    """The heap log, as the front process holds it. Only the pages in use take memory."""

    def __init__(self, every_block: bool = False) -> None:
        check_layout(abi.declared())
        self.descriptor, self._address = named_memory()
        self._watch: Watch | None = None
        try:
            os.ftruncate(self.descriptor, abi.LOG_BYTES)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            say(
                "heap blocks will have no names: ulimit -f applies to their log in memory, "
                f"which needs {(abi.LOG_BYTES >> 20) + 1} MiB"
            )
            return
        cycle_clock = _cycles_agree_across_cpus()
        tick, now = read_clocks(cycle_clock)
        header = abi.Header(
            cycle_clock=cycle_clock,
            origin_tick=tick,
            origin_nanoseconds=now,
            block_interval=0 if every_block else BLOCK_INTERVAL,
            heartbeat=now,
            backlog=abi.BACKLOG_CHUNKS,
            node_count=abi.NODE_CUT,
            thread_threshold=oversubscription_threshold(),
            python_used=abi.PYTHON_FIRST_RECORD,
        )
        os.pwrite(self.descriptor, header, 0)
        self._watch = Watch(self.descriptor, cycle_clock)
        layouts = b"".join(abi.PYTHON_LAYOUT.pack(*each) for each in LAYOUTS.values())
        os.pwrite(self.descriptor, layouts, abi.PYTHON_OFFSET)

    @property
    def exists(self) -> bool:
        return os.fstat(self.descriptor).st_size > 0

    def beat_for_analysis(self) -> None:
        """Keep up the heartbeat while the analysis is loading, or has been put off."""
        if self.exists:
            now = sample_clock.now_ns().to_bytes(8, "little")
            os.pwrite(self.descriptor, now, abi.Header.heartbeat.offset)

    def take_turn(self) -> None:
        """Call this at every drain. It ends runs of untimed events, and notes resident sizes."""
        if self._watch:
            self._watch.take_turn()

    def creator_waits(self) -> bool:
        """Whether a thread has passed the thread threshold, and waits before it creates more."""
        return any(os.pread(self.descriptor, 8, abi.Header.creator_waits.offset))

    def release_creator(self) -> None:
        os.pwrite(self.descriptor, bytes(8), abi.Header.creator_waits.offset)

    def environment(
        self, environ: Mapping[str, str], program: str = "", queue: str = ""
    ) -> dict[str, str]:
        """Add the variables that load the shim, ahead of any allocator that the user preloads.

        Given the address of a queue, it takes the samples too. It takes these variables out
        again as it starts: see environment.c.
        """
        path = shutil.which(program, path=environ.get("PATH")) or program
        if not self.exists or not can_load_into(path):
            return dict(environ)
        lists = preloading(
            environ, loadable_path(library_path(SAMPLER) if queue else library_path())
        )
        given = {f"HPCPROF_USERS_{name}": environ[name] for name in lists if name in environ}
        variables = {**environ, "HPCPROF_LOG": self._address, **lists, **given}
        return variables | ({"HPCPROF_SAMPLES": queue} if queue else {})


def preloading(environ: Mapping[str, str], library: str) -> dict[str, str]:
    """The variables that load a library ahead of any that the user preloads."""
    ours = {
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "verify_asan_link_order=0",  # or it refuses to start second
    }
    return {name: f"{it}:{environ[name]}" if name in environ else it for name, it in ours.items()}


def _cycles_agree_across_cpus() -> bool:
    """Whether the time-stamp counter is reliable: else the kernel takes it off this list."""
    sources = sysfs.text("devices/system/clocksource/clocksource0/available_clocksource")
    return "tsc" in (sources or "").split()


def loadable_path(path: str) -> str:
    """The path, or a link to it if LD_PRELOAD, which has no quoting, would misread it.

    The link stays: the program's children may start after the recorder has gone.
    """
    if _SPECIAL_TO_LOADER.isdisjoint(path):
        return path
    folders = [f"/tmp/hpcprof-py-{os.getuid()}"]
    with contextlib.suppress(OSError):
        folders.insert(0, cache_folder())
    for folder in folders:
        link = f"{folder}/shim-{zlib.crc32(os.fsencode(path)):08x}.so"
        if not _SPECIAL_TO_LOADER.isdisjoint(link):
            continue
        with contextlib.suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            status = os.lstat(folder)
            if status.st_uid == os.getuid() and not status.st_mode & 0o022:
                with contextlib.suppress(FileExistsError):
                    os.symlink(path, link)
                if os.readlink(link) == path:
                    return link
    raise InputError(
        f"cannot preload {path}, whose path has a space, colon or dollar sign; "
        "set XDG_CACHE_HOME to a folder of yours that has none"
    )
