"""Limiting the share of time that the front process spends on periodic work."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")
_REST_RATIO = 50  # high, since the work's system calls also interrupt the program


def rest_after(seconds: float, ratio: float, longest: float = 1.0) -> float:
    """How long to wait before repeating work that took `seconds`."""
    return min(seconds * ratio, longest)


class DutyCycled(Generic[Result]):
    def __init__(
        self, work: Callable[[], Result], ratio: float = _REST_RATIO, longest: float = 1.0
    ) -> None:
        """It rests for `ratio` times its CPU time, up to `longest` seconds."""
        self._work, self.ratio, self._longest = work, ratio, longest
        self._due = 0.0

    def attempt(self, regardless: bool = False) -> Result | None:
        """Do the work, unless it is still resting from the last time."""
        if time.monotonic() < self._due and not regardless:
            return None
        began = time.thread_time()
        result = self._work()
        spent = time.thread_time() - began
        self._due = time.monotonic() + rest_after(spent, self.ratio, self._longest)
        return result
