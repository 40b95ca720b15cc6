"""Keeping the recorder off the CPUs that the program is using, while others are left."""

import contextlib
import os
import threading
from collections.abc import Iterable, Set

from hpcprof.profiler.system.process_tree import has_own_proc
from hpcprof.profiler.system.procfs import threads_of


class Placement:
    """The scheduler balances loads, and would often pair the program with the analysis.

    And a thread of the front process that wakes while the analysis runs finds no idle CPU, so it
    would often take the program's. The main thread stays free, since it passes on signals.
    """

    def __init__(self, analysis: int) -> None:
        self._analysis = analysis
        self._allowed = self._of_front = self._of_analysis = os.sched_getaffinity(0)
        self._can_list_threads = has_own_proc()

    def avoid(self, cpus: Set[int], with_analysis: bool = True) -> None:
        """A program that waits for the analysis uses no CPU, and so gives them all back."""
        if (wanted := self._allowed - cpus or self._allowed) != self._of_front:
            self._of_front = wanted
            helpers = set(threading.enumerate()) - {threading.main_thread()}
            _bind((each.native_id for each in helpers if each.native_id), wanted)
        if (wanted := wanted if with_analysis else self._allowed) != self._of_analysis:
            self._of_analysis = wanted
            _bind(threads_of(self._analysis) if self._can_list_threads else (), wanted)


def _bind(threads: Iterable[int], cpus: set[int]) -> None:
    for thread in threads:
        with contextlib.suppress(OSError):  # it has ended, or the cpuset has changed
            os.sched_setaffinity(thread, cpus)
