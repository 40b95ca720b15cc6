"""Polls the live stacks of threads whose sampled stacks are being truncated."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.snapshots import Words
from hpcprof.unwind.stack.cursor import Cursor, End
from hpcprof.unwind.stack.memory import ReadLive, StackMemory, Window
from hpcprof.unwind.stack.rule_cache import RuleCache
from hpcprof.unwind.stack.stitch.live_stack import LiveStack, verified_stack

_INTERVAL = 0.01  # seconds
_CPU_SHARE = 0.05
_WATCHED_SECONDS = 3.0  # after a thread's last truncated sample was analysed
_POLLS_KEPT = 256  # of each thread
_FRAMES_KEPT = 1 << 19  # of all threads


class Probe(NamedTuple):
    """A truncated sample, from which unwinding can continue into the live stack."""

    cache: RuleCache
    registers: Words
    copy: Window  # the part of its stack copy that is trusted
    first: int  # the first frame that lies beyond that part
    contested: Container[int]
    read: ReadLive


class Poll(NamedTuple):
    time: int  # CLOCK_MONOTONIC
    live: LiveStack


class StackPoller:
    """Polls in a thread that runs only while there is work, on a small share of one core."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._probes: dict[int, tuple[deque[Probe], float]] = {}
        self._polls: OrderedDict[int, deque[Poll]] = OrderedDict()
        self._frames = 0
        self._is_running = False

    def polls(self, thread: int) -> list[Poll]:
        with self._lock:
            return sorted(self._polls.get(thread, ()), key=lambda poll: poll.time)

    def is_watching(self, thread: int) -> bool:
        return thread in self._probes

    def watch(self, thread: int, probes: Sequence[Probe]) -> None:
        with self._lock:
            self._probes[thread] = deque(probes), time.monotonic() + _WATCHED_SECONDS
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, daemon=True).start()

    def poll(self, thread: int, probe: Probe) -> LiveStack | None:
        """Unwind a live stack now. ProcessLookupError if the thread is gone or unreadable."""
        if not probe.read(probe.copy[0], 8):
            raise ProcessLookupError
        return self.unwind(thread, probe, sample_clock.now_ns())

    def unwind(self, thread: int, probe: Probe, now: int) -> LiveStack | None:
        """Keep as a poll the stack that the probe reads, which is that of this time."""
        cursor = Cursor(probe.cache, probe.registers, StackMemory(probe.copy, probe.read))
        if cursor.walk() != End.WHOLE or probe.first >= len(cursor.pcs):
            return None
        live = verified_stack(probe.cache, cursor, probe.first, probe.contested)
        with self._lock:
            return self._keep(thread, now, live)

    def _run(self) -> None:
        while True:
            began = time.thread_time()
            with self._lock:
                now = time.monotonic()
                self._probes = {key: it for key, it in self._probes.items() if it[1] > now}
                self._is_running = bool(self._probes)
                watched = list(self._probes.items())
            if not watched:
                return
            for thread, (probes, _) in watched:
                probes.rotate()
                try:
                    self.poll(thread, probes[0])
                except ProcessLookupError:
                    with self._lock:
                        del self._probes[thread]
            time.sleep(max(_INTERVAL, (time.thread_time() - began) / _CPU_SHARE))

    def _keep(self, thread: int, now: int, live: LiveStack) -> LiveStack:
        polls = self._polls.setdefault(thread, deque())
        self._polls.move_to_end(thread)
        live = next((it.live for it in reversed(polls) if _are_same(it.live, live)), live)
        polls.append(Poll(now, live))
        self._frames += len(live.pc)
        if len(polls) > _POLLS_KEPT:
            self._frames -= len(polls.popleft().live.pc)
        while self._frames > _FRAMES_KEPT:
            idlest, polls = next(iter(self._polls.items()))
            self._frames -= len(polls.popleft().live.pc)
            if not polls:
                del self._polls[idlest]
        return live


def _are_same(one: LiveStack, other: LiveStack) -> bool:
    return one.digest == other.digest and np.array_equal(one.cfa, other.cfa)
