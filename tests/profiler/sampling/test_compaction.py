"""Compacted samples against the kernel's own, from threads with shallow stacks."""

import os
import threading
import time

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcprof.formats.perf.records import Decoder
from hpcprof.formats.perf.sideband import Comm
from hpcprof.profiler.events.ring import Ring
from hpcprof.profiler.events.syscall import ENABLE, kernel
from hpcprof.profiler.sampling.compaction import Compactor, Tally
from hpcprof.profiler.sampling.plan import plan_requests, sampling_attr


def sample_this_thread(found):
    request = plan_requests(["cpu-clock:u"], 2000, None)[0]
    attr = sampling_attr(request, request.event.parts[0], 1 << 18)
    descriptor = kernel.open(attr, 0)
    ring = Ring(descriptor, (1 << 19) // os.sysconf("SC_PAGESIZE"))
    kernel.control(descriptor, ENABLE)
    while ring.head() < 8 * attr.sample_stack_user:
        time.thread_time()
    records, compactor = ring.drain(), Compactor()
    compactor.learn(kernel.event_id(descriptor), attr, is_timer=True)
    ring.close()
    os.close(descriptor)
    compactor.append(bytearray(), memoryview(records))  # while it can still ask for the stack's top
    found += attr, records, compactor


def test_only_what_lies_above_the_stack_is_dropped():
    thread = threading.Thread(target=sample_this_thread, args=(found := [],))
    thread.start()
    thread.join()
    attr, records, compactor = found
    whole = Decoder([attr], {}).decode(records).samples
    assert compactor.take_tally()[:3] == (len(whole), len(whole) / 2000, 0)

    @settings(max_examples=30, deadline=None, derandomize=True)
    @given(st.integers(0, len(records)))
    def check(cut):
        compact = bytearray()
        used = compactor.append(compact, memoryview(records)[:cut])
        assert compactor.append(compact, memoryview(records)[used:]) == len(records) - used
        decoded = Decoder([attr], {}).decode(bytes(compact))
        kept = decoded.samples
        assert not decoded.damaged and len(compact) < len(records) / 3
        assert np.array_equal(kept.registers, whole.registers)
        assert np.array_equal(kept.time, whole.time)
        for ours, theirs, count in zip(
            kept.stack_start, whole.stack_start, kept.stack_words, strict=True
        ):
            assert count and np.array_equal(kept.words[ours:][:count], whole.words[theirs:][:count])

    check()


def test_a_stack_that_an_exec_moved_is_not_incomplete():
    tally = Tally(deep_samples=1, astray=(7, 7, 8))
    assert tally.incomplete_samples([Comm(0, 7, 7, "renamed", False)]) == 4
    assert tally.incomplete_samples([Comm(0, 7, 7, "executed", True)]) == 2
