"""Saving the outer part of stacks that go on beyond their samples' copies.

A late analysis completes such stacks from these, as a timely one does from the live process.
"""

import math
from typing import NamedTuple

from hpcprof.profiler.sampling.memory_relay import read_directly
from hpcprof.profiler.system.duty_cycle import DutyCycled
from hpcprof.unwind.host import sample_clock

_LARGEST = 2 << 20  # bytes; larger stacks could be saved too rarely to see their callers change
# Two saves must show a sample's callers. The first samples have no earlier saves to draw on, so
# the rest between saves begins short, and grows with each.
_FIRST_REST_RATIO, _REST_GROWTH, _REST_RATIO = 20, 2, 200
_PAGE = 4096  # the unwinder reads from the start of one


class SavedStack(NamedTuple):
    thread: int
    time: int
    address: int
    data: bytes


class StackSaver:
    def __init__(self) -> None:
        self.is_on = True
        self._wanted: dict[int, tuple[int, int]] = {}  # by thread: the bounds to read
        self._saved: list[SavedStack] = []
        self._saving = DutyCycled(self._save, _FIRST_REST_RATIO, math.inf)
        self.attempt = self._saving.attempt

    def want(self, thread: int, start: int, top: int) -> bool:
        """Have this part of a thread's stack saved soon. False if it cannot be."""
        if not (self.is_on and 0 < top - start <= _LARGEST):
            return False
        lowest, known_top = self._wanted.get(thread, (start, top))
        self._wanted[thread] = min(start, lowest) if known_top == top else start, top
        return True

    def take(self) -> list[SavedStack]:
        saved, self._saved = self._saved, []
        return saved

    def _save(self) -> None:
        if self._wanted:
            self._saving.ratio = min(self._saving.ratio + _REST_GROWTH, _REST_RATIO)
        while self._wanted:
            thread, (start, top) = self._wanted.popitem()
            start -= start % _PAGE
            now, data = sample_clock.now_ns(), read_directly(thread, start, top - start)
            self.is_on &= data is not None
            if data:
                self._saved.append(SavedStack(thread, now, start, data))
