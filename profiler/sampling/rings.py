"""Two ring buffers per CPU, as large as the locked-memory limit allows.

Side-band records (mappings and threads) have their own, so that samples cannot crowd them out.
"""

import contextlib
import errno
import math
import mmap
import os
import resource
import select
import sys
import threading
from typing import NamedTuple

from hpcprof.formats.errors import InputError
from hpcprof.profiler.events.ring import Ring
from hpcprof.profiler.events.syscall import kernel
from hpcprof.profiler.sampling.compaction import Compactor, Tally
from hpcprof.profiler.sampling.plan import silent_attr
from hpcprof.profiler.sampling.rate.load import seconds_to_multiple
from hpcprof.profiler.system.job import current_job
from hpcprof.profiler.system.sysfs import kernel_setting
from hpcprof.profiler.system.topology import cpuset_cpus, online_cpus
from hpcprof.unwind.host import sample_clock

_LARGEST, _AMPLE, _SMALLEST = 4 << 20, 512 << 10, 32 << 10
_ONE_RANK = 10 << 20  # the most that a rank takes from its own RLIMIT_MEMLOCK
_ALL_CPUS = 256 << 20  # rings shrink to fit this total, but not below _AMPLE
_COLLECTED_AT = 0.4  # of a ring; the rest is for when the recorder wakes late
_LONGEST_POLL = 250  # milliseconds, after which the collecting thread looks whether it should end


class Drained(NamedTuple):
    time: int  # no sample here is later, and all earlier mappings are here
    sideband: list[bytes]
    samples: list[bytes]


def watched_cpus() -> list[int]:
    """The CPUs to sample: the cpuset's, or only a rank's own if it cannot lock rings for all."""
    allowed = cpuset_cpus()
    if _locked_bytes(_AMPLE, len(allowed)) <= _allowance():
        return allowed
    bound = os.sched_getaffinity(0)
    return [cpu for cpu in allowed if cpu in bound]


def has_room_for_rings(cpus: list[int]) -> bool:
    """Whether the smallest rings fit, without taking another rank's locked memory."""
    needed = _locked_bytes(_SMALLEST, len(cpus))
    if needed > _allowance():
        return False
    own, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if own == resource.RLIM_INFINITY or needed <= own:
        return True
    try:
        Rings(cpus, _SMALLEST).close()
    except InputError:
        return False
    except OSError:
        pass  # the sampler meets it too, and explains it
    return True


def _allowance() -> float:
    """The bytes that a rank may lock and still leave room for the others on its host.

    The kernel charges the user's perf_event_mlock_kb first, and then the process's RLIMIT_MEMLOCK.
    """
    if not (job := current_job()):
        return math.inf
    entitled = (kernel_setting("perf_event_mlock_kb") or 0) * 1024 * len(online_cpus())
    own, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    own = _ONE_RANK if own == resource.RLIM_INFINITY else min(own, _ONE_RANK)
    return max(entitled / job.neighbours, own)


def _locked_bytes(size: int, cpus: int) -> int:
    """Locked memory for sample rings of `size`, with the smaller rings and the control pages."""
    return cpus * (size + size // 4 + 3 * mmap.PAGESIZE)


class _Ring(Ring):
    def compact(self, compactor: Compactor, into: bytearray, head: int) -> None:
        """Consume the samples up to an earlier `head()`, reading only the bytes that are kept."""
        position = self.tail()
        while position < head:
            start = mmap.PAGESIZE + position % self.size
            with memoryview(self._mapping)[start : start + head - position] as records:
                position += compactor.append(into, records)
            if position < head:  # the next record wraps around, or is very short
                size = int.from_bytes(self.copy(position + 6, 2), sys.byteorder)
                record = self.copy(position, size)
                if not compactor.append(into, memoryview(record)):
                    into += record
                position += size
        self.consume(head)


class Rings:
    """A thread of its own moves the samples into memory, and does nothing else.

    A ring holds a tenth of a second of them. A drain can take longer than that, most of all the
    first, which opens the program's files.
    """

    def __init__(self, cpus: list[int], largest: int = _LARGEST) -> None:
        self.samples: dict[int, _Ring] = {}
        self.sideband: dict[int, _Ring] = {}
        self.compactor = Compactor()
        self._collected = {cpu: bytearray() for cpu in cpus}
        self._lock = threading.Lock()
        self._pace_changed = threading.Event()
        self._interval: float | None = None
        self.size = largest
        while self.size > _AMPLE and self.size * len(cpus) > _ALL_CPUS:
            self.size //= 2
        allowance = _allowance()
        while self.size > _SMALLEST and _locked_bytes(self.size, len(cpus)) > allowance:
            self.size //= 2
        while not self._map_all(cpus):
            self.size //= 2
            if self.size < _SMALLEST:
                raise InputError(
                    "the locked-memory limit leaves no room for sample buffers; raise `ulimit -l` "
                    "or kernel.perf_event_mlock_kb, or "
                    + ("bind ranks to cores" if current_job() else "let your other profilers end")
                )
        self._room = self.size * len(cpus)  # bytes that may be collected between two drains
        self._sideband_poll = _poll_of(self.sideband)

    def start_collecting(self) -> None:
        threading.Thread(target=self._keep_collecting, daemon=True).start()

    def pace(self, bytes_per_second: float | None) -> None:
        """Given how fast a ring can fill, collect by the clock; else when one is a quarter full.

        The clock takes one wakeup for all CPUs and ranks.
        """
        interval = _COLLECTED_AT * self.size / bytes_per_second if bytes_per_second else None
        if interval != self._interval:
            self._interval = interval
            self._pace_changed.set()

    def wait(self, seconds: float, wake: int, room: int) -> None:
        """Block for `seconds`, or until `wake` is readable or a side-band ring is a quarter full.

        From now on, samples stay in their rings once `room` bytes await the next drain.
        """
        self._room = room
        self._sideband_poll.register(wake, select.POLLIN)
        self._sideband_poll.poll(seconds * 1000)

    def drain(self, with_samples: bool = True) -> tuple[Drained, Tally]:
        with self._lock:
            heads = self._heads() if with_samples else {}
            now = sample_clock.now_ns()
            self._collect(heads)
            taken = {cpu: self._collected[cpu] for cpu in heads}
            self._collected |= {cpu: bytearray() for cpu in heads}
            tally = self.compactor.take_tally()._replace(cpus=frozenset(filter(taken.get, taken)))
        sideband = [ring.drain() for ring in self.sideband.values()]
        return Drained(now, sideband, list(map(bytes, taken.values()))), tally

    def close(self) -> None:
        with self._lock:
            for ring in self._all():
                ring.close()
                os.close(ring.descriptor)
            self.samples.clear()
            self.sideband.clear()

    def _keep_collecting(self) -> None:
        with self._lock:
            poll = _poll_of(self.samples)
        while self.samples:
            if interval := self._interval:
                self._pace_changed.wait(seconds_to_multiple(interval))
                self._pace_changed.clear()
            elif not poll.poll(_LONGEST_POLL):
                continue
            with self._lock:
                if sum(map(len, self._collected.values())) < self._room:
                    self._collect(self._heads())

    def _heads(self) -> dict[int, int]:
        return {cpu: ring.head() for cpu, ring in self.samples.items()}

    def _collect(self, heads: dict[int, int]) -> None:
        for cpu, head in heads.items():
            self.samples[cpu].compact(self.compactor, self._collected[cpu], head)
        self.compactor.saver.attempt()

    def _all(self) -> list[_Ring]:
        return [*self.samples.values(), *self.sideband.values()]

    def _map_all(self, cpus: list[int]) -> bool:
        try:
            for cpu in cpus:
                self.samples[cpu] = _ring(cpu, self.size)
                self.sideband[cpu] = _ring(cpu, self.size // 8)
        except _NoRoom:
            self.close()
            return False
        return True


def _poll_of(rings: dict[int, _Ring]) -> "select.poll":
    poll = select.poll()
    for ring in rings.values():
        poll.register(ring.descriptor, select.POLLIN)
    return poll


class _NoRoom(Exception):
    pass


def _ring(cpu: int, size: int) -> _Ring:
    # The ring's event is on the recorder itself, so it is not inherited and never gives POLLHUP.
    descriptor = kernel.open(silent_attr(watermark=1, wakeup_events=size // 4), 0, cpu)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(os.close, descriptor)
        try:
            ring = _Ring(descriptor, max(1, size // mmap.PAGESIZE))
        except OSError as error:
            raise _NoRoom if error.errno in (errno.EPERM, errno.ENOMEM) else error from None
        on_failure.pop_all()
    return ring
