"""What the shim leaves out to save time: readings of the clock, and outer frames."""

import os
import shutil
import subprocess
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.heap.rows import Unread, decode
from hpcprof.profiler.sampling.deferral.heap_copy import HeapCopier
from hpcprof.profiler.shim import abi
from hpcprof.profiler.shim.launch import ShimLog
from tests.support.heap import announce, check_probes, counts, follow, probes


@pytest.fixture(scope="module")
def counter(build):
    return build("heap_counts.c", "-D_GNU_SOURCE", "-pthread")


@pytest.mark.parametrize(
    ("case", "words"),
    [("wrapper", 375_000), ("mixed", 220_000)],  # a large block adds a size and a tick
)
def test_a_burst_logs_little_more_than_a_word_for_each_event(counter, case, words):
    log = ShimLog()
    subprocess.run([counter, case], env=log.environment(os.environ), check=True)
    assert HeapCopier(log.descriptor).header().sequence * abi.CHUNK_WORDS < 1.15 * words


def test_the_open_chunks_of_short_processes_do_not_fill_the_backlog(counter, monkeypatch):
    monkeypatch.setattr(abi, "BACKLOG_CHUNKS", 8)
    log = ShimLog()
    copier = HeapCopier(log.descriptor)
    for _ in range(20):
        subprocess.run([counter], env=log.environment(os.environ), check=True)
        assert copier.changes(last=False) and copier.has_room()
    assert copier.header().sequence >= 20 and copier.header().waited == 0


def test_an_untimed_block_has_its_own_name_or_none(counter):
    heap, output = follow(counter, "turns")
    assert len(probes(output)) == 80
    for _, pid, moment, address, start, size in probes(output):
        found = heap.resolve(pid, np.array([moment]), np.array([address], np.uint64))
        assert (found.start[0], found.size[0]) in ((start, size), (0, 0))
    assert [each[1:] for size in (113, 114) for each in counts(heap, size)] == [(20_000,) * 2] * 2


def test_an_untimed_block_is_named_from_the_next_turn_on(counter):
    log, output = ShimLog(), ""
    heap = Heap(log.descriptor)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = log.environment(os.environ)
    with subprocess.Popen([counter, "settles"], env=environment, **pipes) as program:
        for _ in range(6):
            output += "".join(iter(program.stdout.readline, "wait\n"))
            log.take_turn()
            print(file=program.stdin, flush=True)
    announce(heap, output)
    assert check_probes(heap, output) == {"settled"}
    assert [each[1:] for each in counts(heap, 116)] == [(3, 3)]


def test_countless_stacks_are_shortened_but_not_those_of_a_list_or_tree(counter):
    heap, _ = follow(counter, "compiling", live=True)

    def by_wholeness(size):
        found = counts(heap, size)
        return [[it.blocks for it in found if heap.stack(it.context).whole == w] for w in (1, 0)]

    whole, shortened = by_wholeness(111)
    assert sum(whole) + sum(shortened) == 2**14 and len(whole) < 10_000 and len(shortened) == 1
    for size, blocks in ((112, 20_000), (103, 2**16 - 1)):
        (in_whole,), shortened = by_wholeness(size)
        assert in_whole + sum(shortened) == blocks and sum(shortened) < 500
    assert by_wholeness(20_000) == [[1], []]


def test_a_program_that_runs_again_and_again_begins_with_short_stacks(counter):
    script = 'for _ in 1 2 3 4 5 6; do "$0" compiling; done; "$1" compiling'
    other = shutil.copy(counter, counter.with_name("other"))
    heap, _ = follow("sh", "-c", script, counter, other, live=True)

    def whole_by_run(size):
        runs = defaultdict(int)
        for each in counts(heap, size):
            stack = heap.stack(each.context)
            runs[heap.nodes.image_of(each.context)] += each.blocks * stack.whole
        return [runs[image] for image in sorted(runs)]

    *_, rerun, first_run = whole_by_run(111)
    assert rerun < first_run / 2
    assert min(whole_by_run(112)) > 19_000 and whole_by_run(20_000) == [1] * 7


EVENT = st.tuples(
    st.booleans(),  # is timed
    st.sampled_from([0x10, 0xFFFFFFF1, 0x7F12_0000_0040, 2**55]),
    st.sampled_from([None, 0, 1023, 1024, 2**43]),  # the size, or a free
    st.sampled_from([None, None, (0, 7), (4000, 2**16 - 1)]),  # a balance ahead of it
)


@given(st.lists(EVENT, min_size=1, max_size=40), st.lists(st.integers(0, 4000), max_size=4))
def test_words_decode_to_their_events_wherever_a_read_ends(events, cuts):
    def control(kind, value):
        words.append(kind << abi.CONTROL_BITS | value)

    words, expected, high, tick = [], ([], [], []), None, 0
    control(abi.CONTROL_TICK, 100)
    for index, (is_timed, address, size, balance) in enumerate(events, 1):
        if balance and high is not None:
            control(abi.CONTROL_TICK, 100 * index - 9)
            control(abi.CONTROL_BALANCE, balance[0] << abi.BALANCE_BITS | balance[1])
            expected[2].append([100 * index - 9, *balance])
        is_large, tick = (size or 0) >= 1024, tick + 1
        if is_timed or balance or is_large or address >> 32 != high:
            control(abi.CONTROL_HIGH, high := address >> 32)
            if is_large:
                control(abi.CONTROL_SIZE, size)
            control(abi.CONTROL_TICK, tick := 100 * index)
        rest = index if size is None else size << abi.CONTEXT_BITS | index
        words.append((abi.EVENT_FREE if size is None else 0) | rest % 2**30 << 32 | address % 2**32)
        expected[size is None].append([address, tick, rest])
    words, start, found = np.array(words, np.uint64).view(np.int64), 0, ([], [], [])
    for until in [*sorted(cuts), 5000]:
        rows, start = decode(Unread(words, start, 0, np.full((2, 1), 5000)), until)
        assert rows.first_allocation == len(found[0])
        for so_far, columns in zip(found, (*rows[:2], rows.balances), strict=True):
            so_far += columns.view(np.uint64).T.tolist()
    assert found == expected and start == len(words)
