"""The recorder's front process: it launches the program and drains the rings, and little else.

All that can be slow or can crash happens in the analysis process, so the program's signals and
exit status pass through whatever becomes of the profile.
"""

import contextlib
import os
import shlex
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from hpcprof.formats.errors import InputError
from hpcprof.profiler.events.opening import is_locked_down
from hpcprof.profiler.launch.child import Child, Outcome
from hpcprof.profiler.launch.signals import AWAITED_SIGNALS
from hpcprof.profiler.launch.streams import ErrorStream, close_inherited
from hpcprof.profiler.presentation.figures import counted, duration, size
from hpcprof.profiler.recorder.drainer import Analysis, Drainer, SampleSource, backlog_limit
from hpcprof.profiler.recorder.output import Output
from hpcprof.profiler.recorder.perf_events import Sampler
from hpcprof.profiler.recorder.targets import Attached, Launched, Target
from hpcprof.profiler.recorder.window import UsageMeter, Window
from hpcprof.profiler.sampling.deferral.spool import Spool
from hpcprof.profiler.sampling.fd_budget import LaunchPlan
from hpcprof.profiler.sampling.plan import Request
from hpcprof.profiler.sampling.protocol import Channel, Ended, Origin, Started
from hpcprof.profiler.sampling.rings import has_room_for_rings, watched_cpus
from hpcprof.profiler.sampling.sender import Sender
from hpcprof.profiler.shim.launch import ShimLog
from hpcprof.profiler.system import hard_limits
from hpcprof.profiler.system.cgroups import memory_limit
from hpcprof.profiler.system.inheritance import original_environment
from hpcprof.profiler.system.job import current_job
from hpcprof.profiler.system.messages import progress, say
from hpcprof.profiler.system.process_tree import reap
from hpcprof.profiler.system.topology import cpuset_cpus, online_cpus
from hpcprof.unwind.host import sample_clock

if TYPE_CHECKING:
    from hpcprof.profiler.energy.recording import RecordingMeter
    from hpcprof.profiler.recorder.shim_timer import ShimSampler

# The analysis's two threads together then weigh less than one of the program's, so the scheduler
# puts them on one CPU and leaves the program its own.
_ANALYSIS_NICENESS = 5
_PROGRESS_STEPS, _PROGRESS_INTERVAL = 100, 0.1
_TURNS_TO_BAR, _TURNS_TO_LINE = 3, 100  # a log needs a line only for an unusual wait
_FINISHING = "finishing the profile; Ctrl-C three times keeps it as it stands"


def record(
    subject: Sequence[str] | Attached,
    requests: list[Request],
    path: str | None,
    window: Window,
    meter: "RecordingMeter | None" = None,
    embed_source: bool = False,
    shows_interpreter: bool = False,
    every_block: bool = False,
    analysis_yields: bool = True,
) -> Outcome | None:
    """Record a command and return its outcome, or record a running process."""
    command = subject.command if isinstance(subject, Attached) else subject
    hard_limits.check_room_to_record()
    hard_limits.spare_address_space()
    output = Output(path, command[0])
    channel, log = Channel(), ShimLog(every_block)
    errors = ErrorStream(has_program=not isinstance(subject, Attached))
    origin = partial(Origin.here, command, embed_source)
    analysis = _start_analysis(origin, channel, log, output, errors, analysis_yields)
    spool = Spool(backlog_limit() // 3)
    spool.has_room = analysis_yields  # without room, the analysis is never put off
    sender = Sender(channel.writing_end(), channel.gate, spool, origin)
    try:
        fallback = _fallback(subject, requests, log)
        target = _launch_or_attach(subject, fallback or log, analysis, errors)
        sender.start()
        channel.memory_relay.serve()
        usage = UsageMeter(target, isinstance(target, Attached) or window.is_paused(0))
        sampler = _open_sampler(target, requests, usage.paused, fallback)
        started = _begin(target, sampler, usage.paused, meter)
    except Exception:
        _cancel(analysis, output)
        raise
    if started is None:
        _cancel(analysis, output)
        return target.wait()
    output.keep()
    spool.path = output.spool_path
    sender.send(started._replace(shows_interpreter=shows_interpreter), heap=[])
    ties = Analysis(analysis, channel, sender, log)
    drainer = Drainer(sampler, started, ties, window, usage, meter)
    drainer.start()
    outcome, end = target.wait(), sample_clock.now_ns()
    drainer.finish()
    channel.gate.open()
    usage.pause(True)
    ended = Ended(
        *(end, outcome and outcome.exit_status, usage.total, output.reclaim()),
        front_seconds=time.process_time(),
        unwatched_seconds=0 if fallback else _unwatched_seconds(sampler, outcome),
        watched_every_cpu=_watches_every_cpu(),
        cpu_limit=usage.limit.cpus,
    )
    sender.send(ended, heap=[] if drainer.is_spooling else None)
    sender.close()
    sampler.close()
    _await_analysis(ties, range(started.time, end), output.path, errors)
    output.finish()
    return outcome


def _fallback(
    subject: Sequence[str] | Attached, requests: list[Request], log: ShimLog
) -> "ShimSampler | None":
    if isinstance(subject, Attached):
        return None
    is_refused = is_locked_down()
    shortage = None if is_refused else _shortage(requests)
    if not (is_refused or shortage):
        return None
    from hpcprof.profiler.recorder.shim_timer import ShimSampler

    try:
        fallback = ShimSampler(requests, log, shortage)
        fallback.check(original_environment(), subject[0])
    except InputError:
        if is_refused:
            raise
        return None  # try perf events anyway; they will explain any failure
    return fallback


def _shortage(requests: list[Request]) -> str | None:
    """The ulimit that is too low for perf events, if any."""
    cpus = watched_cpus()
    if not LaunchPlan(requests, cpus).fits:
        return "ulimit -Hn"
    return None if has_room_for_rings(cpus) else "ulimit -l"


def _launch_or_attach(
    subject: Sequence[str] | Attached,
    shim: "ShimLog | ShimSampler",
    analysis: int,
    errors: ErrorStream,
) -> Target:
    if isinstance(subject, Attached):
        subject.attach()
        return subject
    environment = shim.environment(original_environment(), subject[0])
    return Launched(Child(subject, environment, analysis, errors))


def _open_sampler(
    target: Target, requests: list[Request], paused: bool, fallback: "ShimSampler | None"
) -> SampleSource:
    if fallback:
        fallback.follow(target.pid, paused)
        return fallback
    if isinstance(target, Attached):
        from hpcprof.profiler.recorder.attach import AttachedSampler

        return AttachedSampler(target.pid, requests, online_cpus())
    try:
        plan = LaunchPlan(requests, cpus := watched_cpus())
        plan.check()
        return Sampler(target.pid, plan.requests, cpus, paused, True, plan.has_switches, plan.notes)
    except InputError:
        target.abandon()
        raise


def _begin(
    target: Target, sampler: SampleSource, paused: bool, meter: "RecordingMeter | None"
) -> Started | None:
    energy = meter.start() if meter else None
    if meter and paused:
        meter.pause(True)
    now, wall_clock = sample_clock.now_ns(), time.time_ns()
    if isinstance(target, Launched) and not target.release():
        return None
    return sampler.started(now, wall_clock)._replace(energy=energy, paused=paused)


def _cancel(analysis: int, output: Output) -> None:
    os.kill(analysis, signal.SIGKILL)
    output.discard()


def _unwatched_seconds(sampler: SampleSource, outcome: Outcome | None) -> float:
    """The program's CPU time that our events did not cover."""
    if outcome is None:
        return 0
    seen = sampler.program_seconds()
    # Events end before the kernel frees a process's memory, which may take long.
    kernel = outcome.kernel_seconds if not seen or not _watches_every_cpu() else 0
    return outcome.user_seconds + kernel - seen


def _watches_every_cpu() -> bool:
    return len(watched_cpus()) == len(cpuset_cpus())


def _start_analysis(
    origin: Callable[[], Origin],
    channel: Channel,
    log: ShimLog,
    output: Output,
    errors: ErrorStream,
    yields: bool,
) -> int:
    """Fork the analysis process. It loads nothing until the program leaves it a CPU."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED_SIGNALS)
    if pid := os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid
    status = 1
    try:
        close_inherited()
        errors.enter_helper()
        os.nice(_ANALYSIS_NICENESS if yields else 0)
        receiver = channel.receiver()
        from hpcprof.profiler.analysis.live.session import analyse

        analyse(origin(), receiver, channel, log.descriptor, output.descriptor)
        status = 0
    except InputError as error:
        say(str(error))
    except BaseException as error:
        if limit := hard_limits.limit_behind(error):
            say(f"cannot analyse the samples: {limit}")
        else:
            traceback.print_exc()
    finally:
        os._exit(status)


def _await_analysis(analysis: Analysis, run: range, path: str, errors: ErrorStream) -> None:
    """Wait for the profile, and say where it is. `run` spans the samples' times."""
    shared, spool = analysis.channel.shared, analysis.sender.spool
    status, interrupts = _follow_analysis(analysis, run)
    errors.flush()
    report = f"hpcprof-py report {shlex.quote(path)}"
    if not status:
        spool.remove()
        if not (job := current_job()) or job.rank == 0:
            whose = " from rank 0" + (f" of {job.size:,}" if job.size else "") if job else ""
            taken = f"{counted(shared.samples, 'sample')} in {duration(shared.wall_seconds)}{whose}"
            say(f"{taken}; see {'them' if shared.samples else 'why'} with: {report}")
        return
    analysis.sender.save_spool()  # it may have died after the last message
    cause = ""
    if status == signal.SIGKILL and interrupts <= 2 and (limit := memory_limit()):
        cause = f", probably for the memory limit of {size(limit)}"
        report += " --view memory"
    if spool.is_saved:
        say(f"the analysis stopped early{cause}; finish it with: {report}")
    else:
        say(f"recording stopped early{cause}; see what came before with: {report}")


def _follow_analysis(analysis: Analysis, run: range) -> tuple[int, int]:
    """Show its progress until it ends. Returns its status, and how often Ctrl-C was pressed."""
    interrupts = shown = turns = 0
    advance = None
    with contextlib.ExitStack() as bar:
        while (status := reap(analysis.pid)) is None:
            arrived = signal.sigtimedwait([signal.SIGCHLD, signal.SIGINT], _PROGRESS_INTERVAL)
            interrupts += arrived is not None and arrived.si_signo == signal.SIGINT
            turns += arrived is None
            if interrupts > 2:
                os.kill(analysis.pid, signal.SIGKILL)
            elif arrived is None and turns == _TURNS_TO_BAR:
                advance = bar.enter_context(progress(_FINISHING, _PROGRESS_STEPS))
            elif arrived is None and turns == _TURNS_TO_LINE and not os.isatty(2):
                say(_FINISHING)
            done = (analysis.channel.shared.analysed_until - run.start) / max(len(run), 1)
            while advance and shown < min(done, 1) * _PROGRESS_STEPS:
                shown += 1
                advance()
    return status, interrupts
