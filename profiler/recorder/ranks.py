"""Finding the ranks among the recorded processes, when the recorder wraps the launcher."""

import os
from collections.abc import Iterable

from hpcprof.formats.perf.sideband import Comm, Fork
from hpcprof.profiler.system.job import environment_of, job_of
from hpcprof.profiler.system.process_tree import has_own_proc


class RankFinder:
    def __init__(self) -> None:
        self._is_outside = job_of(os.environ) is None and has_own_proc()
        self._unread: set[int] = set()

    def ranks(self, records: Iterable[Fork | Comm]) -> dict[int, int]:
        """The rank, by pid, of each process that these kernel records start."""
        if not self._is_outside:
            return {}
        started = {
            each.pid
            for each in records
            if (each.is_exec if isinstance(each, Comm) else each.pid != each.ppid)
        }
        environments = {pid: environment_of(pid) for pid in started | self._unread}
        # In the midst of an exec there is no environment yet.
        self._unread = {pid for pid in started if not environments[pid]}
        jobs = {pid: job_of(environment) for pid, environment in environments.items()}
        return {pid: job.rank for pid, job in jobs.items() if job}
