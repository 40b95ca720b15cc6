"""The index of blocks against a plain model, fed rows as the shim writes them."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcprof.profiler.analysis.heap import live
from hpcprof.profiler.analysis.heap.image import Image
from hpcprof.profiler.analysis.heap.level import Series
from hpcprof.profiler.analysis.heap.rows import Rows
from hpcprof.profiler.analysis.heap.totals import Tally
from hpcprof.profiler.shim.abi import CONTEXT_BITS

CONTEXTS = 8
SLOT = 1024


@pytest.fixture(autouse=True, scope="module")
def tiny_runs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(live, "_SMALLEST_RUN", 1)
        yield


class Writer:
    """One thread of the shim, whose table of recent allocations is so small that it misleads."""

    def __init__(self, first):
        self.allocations, self.frees, self.first, self.recent = [], [], first, {}

    def allocation(self, address, tick, size, context):
        self.allocations.append((address, tick, size << CONTEXT_BITS | context))
        self.recent[address // SLOT % 11] = self.first + len(self.allocations)

    def free(self, address, tick):
        self.frees.append((address, tick, self.recent.pop(address // SLOT % 11, 0)))

    def take(self):
        allocations, frees = (
            np.array(rows, np.int64).reshape(-1, 3).T for rows in (self.allocations, self.frees)
        )
        rows = Rows(allocations, frees, self.first)
        self.allocations, self.frees, self.first = [], [], self.first + len(self.allocations)
        return rows


def check(image, samples):
    if samples:
        ticks, addresses, *expected = np.array(samples, np.int64).T
        found = image.resolve(ticks, addresses)
        assert [column.tolist() for column in found[:3]] == [each.tolist() for each in expected]


@given(
    seed=st.integers(),
    threads=st.integers(1, 3),
    slots=st.sampled_from([2, 8, 300]),
    batch=st.sampled_from([3, 40, 400]),
    sampling=st.sampled_from([0.01, 0.3]),
    base=st.sampled_from([SLOT, 2**55]),
)
def test_blocks_agree_with_a_dict(seed, threads, slots, batch, sampling, base):
    chance, tally = random.Random(seed), Tally()
    image = Image(0, tally, np.asarray)
    writers = [Writer(chance.choice([0, 2**32 - 20])) for _ in range(threads)]
    blocks, samples, totals = {}, [], np.zeros((5, CONTEXTS), np.int64)
    at_peak, peak_tick = np.zeros((2, CONTEXTS), np.int64), 0
    for tick in range(1, 1501):
        slot, writer = base + chance.randrange(slots) * SLOT, chance.choice(writers)
        if chance.random() < sampling:
            address = slot + chance.randrange(SLOT)
            context, start, size = blocks.get(slot, (-1, 0, 0))
            held = start <= address < start + size
            samples.append((tick, address, *((context, start, size) if held else (-1, 0, 0))))
        elif slot in blocks:
            context, start, size = blocks.pop(slot)
            writer.free(start, tick)
            totals[2:4, context] += 1, size
        else:
            start, size = slot + chance.choice([0, 0, 201]), chance.choice([0, 200, 256, 800])
            context = chance.randrange(1, CONTEXTS)
            blocks[slot] = context, start, size
            writer.allocation(start, tick, size, context)
            totals[:2, context] += 1, size
            totals[4, context] = max(totals[4, context], size)
        if (live := totals[:2] - totals[2:4])[1].sum() > at_peak[1].sum():
            at_peak, peak_tick = live, tick
        if tick % batch == 0 or tick == 1500:
            ticks = np.array([sample[0] for sample in samples], np.int64)
            image.apply([writer.take() for writer in writers], ticks)
            if chance.random() < 0.2:
                check(image, samples)
                image.retire(tick)
                assert image.freed_blocks() == 0
                samples = []
    check(image, samples)
    assert np.array_equal(tally.totals(CONTEXTS), np.insert(totals, 4, 0, axis=0))  # none skipped
    level = image.level
    assert (level.peak, level.peak_time, level.bytes) == (
        at_peak[1].sum(),
        peak_tick,
        live[1].sum(),
    )
    assert np.array_equal(tally.held(np.arange(CONTEXTS), level.peak_tick)[2:4], at_peak)


@given(
    st.lists(
        st.lists(st.tuples(st.integers(1, 2**28), st.integers(0, 99)), min_size=1, max_size=9),
        min_size=1,
        max_size=9,
    )
)
def test_each_span_of_the_series_has_its_greatest_level(batches):
    series, steps = Series(0), [(0, 0)]
    for batch in batches:
        gaps, levels = np.array(batch).T
        times = steps[-1][0] + np.cumsum(gaps)
        series.add_heap(steps[-1][1], times, levels)
        steps += zip(times.tolist(), levels.tolist(), strict=True)
    series.add_resident(np.array([steps[-1][0] + 2**27]), np.array([7]))
    starts, heap, resident = series.columns(steps[-1][1])
    for start, found in zip(starts, heap, strict=True):
        carried = [level for time, level in steps if time < start][-1:]
        inside = [level for time, level in steps if start <= time < start + series.span]
        assert found == max(carried + inside)
    assert resident.tolist() == [-1] * (len(starts) - 1) + [7]


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 12), st.integers(1, 6)), max_size=30))
def test_mappings_agree_with_a_dict_of_pages(steps):
    image, pages, samples = Image(0, Tally(), np.asarray), {}, []
    for tick, (maps, first, count) in enumerate(steps, 1):
        start, size, context = first * 4096, count * 4096, tick % CONTEXTS
        if maps:
            image.map(tick, start, size, context)
        else:
            image.unmap(tick, start, size)
        for page in range(first, first + count):
            pages[page] = (context, start, size) if maps else (-1, 0, 0)
        samples += [(tick, page * 4096 + 4095, *pages.get(page, (-1, 0, 0))) for page in range(20)]
    check(image, samples)


def test_a_heap_block_wins_over_the_mapping_around_it():
    image, writer = Image(0, Tally(), np.asarray), Writer(0)
    writer.allocation(8192, 1, 16, 2)
    image.apply([writer.take()], np.array([5]))
    image.map(2, 4096, 8192, 1)
    check(image, [(5, 8200, 2, 8192, 16), (5, 8208, 1, 4096, 8192)])


def test_one_busy_address_costs_no_more_than_its_samples():
    image, count = Image(0, Tally(), np.asarray), 30_000
    for index in range(count):
        image.map(3 * index + 1, 4096, 4096, 1 + index % 2)
    check(image, [(3 * index + 2, 5000, 1 + index % 2, 4096, 4096) for index in range(count)])
