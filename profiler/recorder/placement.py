"""Keeping the analysis off the CPUs that the program is using, while others are left."""

import contextlib
import os
from collections.abc import Set

from hpcprof.profiler.system.process_tree import has_own_proc
from hpcprof.profiler.system.procfs import threads_of


class Placement:
    """The scheduler balances loads, and with any third task would often pair these two.

    The front process stays free to run anywhere, since it would lose samples if starved.
    """

    def __init__(self, analysis: int) -> None:
        self._analysis = analysis
        self._allowed = self._given = os.sched_getaffinity(0)
        self._can_list_threads = has_own_proc()

    def avoid(self, cpus: Set[int]) -> None:
        """A program that waits for the analysis uses no CPU, and so gives them all back."""
        if (wanted := self._allowed - cpus or self._allowed) != self._given:
            self._given = wanted
            for thread in threads_of(self._analysis) if self._can_list_threads else ():
                with contextlib.suppress(OSError):  # it has ended, or the cpuset has changed
                    os.sched_setaffinity(thread, wanted)
