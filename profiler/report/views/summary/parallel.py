"""What the summary says of a program whose threads wait for each other."""

from hpcprof.profiler.presentation.report import Row
from hpcprof.profiler.query.activity import Kind
from hpcprof.profiler.query.membership import Members
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.sleep import calls_mpi
from hpcprof.profiler.query.time_split import TimeSplit
from hpcprof.profiler.query.waits import OTHER_SLEEP, find_waits
from hpcprof.profiler.report.views.ranks import verdict
from hpcprof.profiler.report.views.regions import serial_fraction
from hpcprof.profiler.report.views.summary.leads import DESCRIBES, WORTH_THE_LEAD, Lead
from hpcprof.profiler.report.views.waits import describe_wait

_NOTABLE_WAITING = 0.15  # of the time that threads worked or waited for each other
_NOTABLY_ASLEEP = 0.02  # of that time
_NOTABLY_PREEMPTED = 0.3  # of the CPU time
_WORTH_A_SERIAL_REMARK = 0.1


def lacks_cpus(split: TimeSplit) -> bool:
    """Whether threads were often ready to run, but had no CPU."""
    return split.preempted_seconds > _NOTABLY_PREEMPTED * (
        split.user_seconds + split.kernel_seconds
    )


def slow_rank(query: Query, members: Members, split: TimeSplit) -> tuple[Lead | None, Row]:
    """What `ranks` concludes of a job, and the same as JSON fields."""
    sentence, fields = verdict(query, members)
    if not sentence:
        return None, fields
    stake = fields["mpi_share"]
    is_explained = lacks_cpus(split) and fields[f"slowest_{members.noun}"] is None
    if stake < WORTH_THE_LEAD or is_explained:
        stake = DESCRIBES
    return Lead.of(stake, sentence, "waiting"), fields


def waiting(query: Query, split: TimeSplit, of_run: TimeSplit) -> Lead | None:
    """A sentence on the costliest wait, if waiting is much of the run, or of its chosen span."""
    if not query.is_time:  # spinning is then not known in seconds
        return None
    # A daemon of MPI runs in its libraries, but is no thread of the program.
    is_daemon = (query.activity.kind[query.sums.context] == Kind.MPI) & ~calls_mpi(query)[
        query.sums.thread
    ]
    waited = sum(map(split.waited, split.spinning)) - query.values[is_daemon].sum() / 1e9
    asleep = sum(seconds for seconds in split.sleeping.values() if seconds > 0)
    total = max(query.total / 1e9, split.user_seconds + split.kernel_seconds) + asleep
    if query.selection.filters or not waited > _NOTABLE_WAITING * total > 0:
        return None
    # A thread without a CPU holds up its whole team, so the wait is then no fault of the program.
    if lacks_cpus(of_run) and of_run.preempted_seconds > waited / 2:
        return None
    kinds = {kind.label for kind in split.spinning}
    top = next(wait for wait in find_waits(query.only(~is_daemon))[0] if wait.kind in kinds)
    if top.is_idle_worker:
        place = "by OpenMP workers with nothing to do"
    else:
        place = f"in {describe_wait(top)}"
    serial = (top.kind == Kind.BARRIER.label and serial_fraction(query)) or 0
    remark = f" {serial:.0%} of the run is serial." if serial >= _WORTH_A_SERIAL_REMARK else ""
    # The tables and the time by limit are of samples, and so have only the spinning.
    is_notable = asleep > _NOTABLY_ASLEEP * total
    part = f" ({asleep / total:.0%} asleep, and not sampled)" if is_notable else ""
    sentence = f"{waited / total:.0%} of the threads' time is waiting{part}, most {place}.{remark}"
    return Lead.of(waited / total, sentence, "waiting")


def longest_sleep(query: Query) -> str:
    """A sentence on where the program slept longest, if that explains its off-CPU time."""
    slept = (wait for wait in find_waits(query)[0] if wait.function and wait.asleep_seconds)
    top = max(slept, key=lambda wait: wait.asleep_seconds or 0, default=None)
    if top is None or top.kind != OTHER_SLEEP:  # `waiting` tells of the rest
        return ""
    if (top.asleep_seconds or 0) < query.profile.runs.wall_seconds.max() / 4:
        return ""
    return f" It slept longest in {describe_wait(top)}."
