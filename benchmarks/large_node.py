"""The cost of each event, thread, call and sample here, multiplied out for 256 CPUs and threads.

A program inherits 2,048 software events, as many as eight on each of 256 CPUs. All figures are CPU
time, but for the interruptions, which are medians.
"""

import os
import resource
import subprocess
import time

from benchmarks.harness import build, heading, row
from hpcprof.profiler.events.syscall import DISABLE, ENABLE, kernel
from hpcprof.profiler.recorder.perf_events import Sampler
from hpcprof.profiler.sampling.deferral.spool import Spool
from hpcprof.profiler.sampling.fd_budget import MOST_EVENTS
from hpcprof.profiler.sampling.plan import plan_requests, silent_attr
from hpcprof.profiler.sampling.rate.controller import Decision
from hpcprof.profiler.sampling.rate.levels import SLOWEST, USUAL
from hpcprof.profiler.system.topology import online_cpus

NODE, SLEEPERS = 256, 63
EVENTS, RATE = NODE * MOST_EVENTS, SLOWEST.frequency


def start(program, sleepers):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([program, str(sleepers)], bufsize=0, **pipes)


def step(process):
    process.stdin.write(b"\n")
    return int(process.stdout.readline()) / 1e3


def microseconds(work, descriptors):
    began = time.thread_time()
    for descriptor in descriptors:
        work(descriptor)
    return (time.thread_time() - began) / len(descriptors) * 1e6


def event_costs(program, events, sleepers):
    """Creating a thread; a read; and a switch off and on while the main thread runs."""
    with start(program, sleepers) as process:
        cpus, attr = online_cpus(), silent_attr(inherit=1, disabled=0)
        opened = [kernel.open(attr, process.pid, cpus[n % len(cpus)]) for n in range(events)]
        creation = step(process)
        step(process)
        read = microseconds(lambda it: kernel.read(it, 24), opened[:NODE])
        process.stdin.write(b"\n")
        time.sleep(0.05)
        switch = microseconds(
            lambda it: (kernel.control(it, DISABLE), kernel.control(it, ENABLE)), opened[:NODE]
        )
        for descriptor in opened:
            os.close(descriptor)
    return creation, read, switch


def sample_costs(program):
    """A sample's interruption of its thread, and all that the front process does with it."""
    with start(program, 0) as process:
        step(process), step(process)
        # One thread supplies as many samples as a whole node would.
        (usual,) = [it for it in plan_requests([], None, None) if it.level == USUAL]
        requests = [usual._replace(frequency=NODE * RATE)]
        sampler = Sampler(process.pid, requests, online_cpus(), paused=True, at_exec=False)
        sampler.obey(Decision(USUAL, is_saturated=True))
        spool, never = Spool(1 << 30), os.eventfd(0)
        spool.append([b""])
        sampler.pause(False)
        process.stdin.write(b"\n" * 2)
        began, samples = time.process_time(), 0
        for _ in range(8):
            sampler.wait(0.25, never, room=1 << 30)
            drained, tally = sampler.rings.drain()
            spool.append(drained.samples)
            samples += tally.timer_samples
        spent = (time.process_time() - began) / samples
        gap = int(process.stdout.readline()) / 1e3
        sampler.close()
        process.kill()
    return gap, spent * 1e6


def register_cost(program):
    """The least that draining could cost: samples without a stack, compressed as they lie."""
    with start(program, 0) as process:
        step(process), step(process)
        (usual,) = [it for it in plan_requests([], None, None) if it.level == USUAL]
        requests = [usual._replace(frequency=NODE * RATE, stack_bytes=0)]
        sampler = Sampler(process.pid, requests, online_cpus(), paused=True, at_exec=False)
        sampler.wait(0, os.eventfd(0), room=0)  # so the samples stay in their rings
        spool, began, spent = Spool(1 << 30), sampler.program_seconds(), 0
        spool.append([b""])
        sampler.pause(False)
        process.stdin.write(b"\n" * 2)
        for _ in range(8):
            time.sleep(0.25)
            spent -= time.thread_time()
            spool.append([ring.drain() for ring in sampler.rings.samples.values()])
            spent += time.thread_time()
        samples = (sampler.program_seconds() - began) * NODE * RATE
        sampler.close()
        process.kill()
    return spent / samples * 1e6


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    program = build("inheriting.c", "-pthread")
    (few, _, _), (creation, read, _) = (event_costs(program, it, SLEEPERS) for it in (1, EVENTS))
    switch = event_costs(program, MOST_EVENTS * len(online_cpus()), 0)[2]  # as many as run at once
    inherit, read = (creation - few) / EVENTS, read / (SLEEPERS + 1)
    gap, drain = sample_costs(program)
    heading("what", "µs here", "on 256 CPUs with 256 busy threads")
    row(
        "a thread inherits an event, and frees it",
        f"{inherit:.2f}",
        f"x {EVENTS:,} events x {NODE} threads = {inherit * EVENTS * NODE / 1e6:.2f} s, once",
    )
    row(
        "an event is switched off and another on, in a running thread",
        f"{switch:.1f}",
        f"x {NODE} CPUs = {switch * NODE / 1e3:.1f} ms in each thread, for a change of level",
    )
    row(
        "a read visits a sleeping thread's event",
        f"{read:.2f}",
        f"x {NODE} x {NODE} = {read * NODE**2 / 1e3:.0f} ms, followed by 500 times as much rest",
    )
    row(
        "a sample interrupts its thread",
        f"{gap:.1f}",
        f"x {RATE} Hz = {gap * RATE / 1e6:.2%} of it",
    )
    row(
        "a sample is compacted and compressed",
        f"{drain:.1f}",
        f"x {RATE} Hz x {NODE} threads = {drain * RATE * NODE / 1e6:.1%} of one CPU",
    )
    least = register_cost(program)
    row(
        "a sample of registers alone is compressed",
        f"{least:.2f}",
        f"x {USUAL.frequency} Hz x {NODE} threads = "
        f"{least * USUAL.frequency * NODE / 1e6:.1%} of one CPU",
    )
