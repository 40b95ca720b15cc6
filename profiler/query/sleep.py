"""Off-CPU time: each thread's sleep, divided among the stacks at which it was seen asleep."""

from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.model import Profile
from hpcprof.profiler.query.activity import Kind
from hpcprof.profiler.query.query import Query


class Sleep(NamedTuple):
    """By row of the profile's `sleeps`."""

    thread: Array
    context: Array
    seconds: Array
    kind: Array  # COMPUTE stands for any other sleep: I/O, a timer, a condition variable


def seconds_of(nanoseconds: Array) -> Array:
    """Convert nanoseconds to seconds, and NONE to NaN."""
    return np.where(nanoseconds == NONE, np.nan, nanoseconds / 1e9)


def lifetimes(profile: Profile) -> Array:
    """Each thread's seconds within its run; NaN where that cannot be told."""
    threads = profile.threads
    wall = profile.runs.wall_seconds[threads.run]
    end = np.where(threads.end == NONE, wall, np.fmin(threads.end / 1e9, wall))
    seconds: Array = np.maximum(end - np.maximum(threads.start, 0) / 1e9, 0)
    return seconds


def calls_mpi(query: Query) -> Array:
    """By thread: whether its process was ever seen in a call of the MPI standard."""
    profile, activity = query.profile, query.activity
    calls = distinct(activity.call[activity.kind == Kind.MPI]).tolist()
    names = {call: name for call in calls if (name := activity.call_name(call))}
    is_standard = np.isin(activity.call, list(names))
    # MPI_Init forks the daemon, which may be sampled there before its exec.
    is_init = np.isin(activity.call, [call for call in names if names[call].startswith("MPI_Init")])
    processes = group_rows(profile.threads.run, profile.threads.pid)[1]
    tables = (profile.sleeps, is_standard), (profile.sums, is_standard & ~is_init)
    seen = [table.thread[counts[table.context]] for table, counts in tables]
    return np.isin(processes, processes[np.concatenate(seen)])


def located_sleep(query: Query) -> Sleep:
    threads, sleeps = query.profile.threads, query.profile.sleeps
    weights = sum_by(sleeps.thread, sleeps.weight, len(threads))
    # Where a thread's sleep was not measured, the polls of /proc alone estimate it.
    scale = np.where(threads.asleep == NONE, 1, threads.asleep / np.maximum(weights, 1))
    seconds = sleeps.weight * scale[sleeps.thread] / 1e9
    activity = query.activity
    kind = activity.kind[sleeps.context]
    # MPI's helper threads sleep all through the run, and hold nobody up.
    # So do its daemons, which use its libraries but make no MPI call.
    is_rank = calls_mpi(query)[sleeps.thread]
    is_helper = (kind == Kind.MPI) & ((activity.site[sleeps.context] == NONE) | ~is_rank)
    return Sleep(sleeps.thread, sleeps.context, seconds, np.where(is_helper, Kind.COMPUTE, kind))
