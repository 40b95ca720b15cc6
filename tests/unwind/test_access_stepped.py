"""Compiled loops of each architecture, with a sample after every instruction."""

import numpy as np
import pytest

from hpcprof.unwind.access.recovery import Recovery
from hpcprof.unwind.arch import architecture
from tests.support.stepping import code_map, located_at, loop_around, step_through

ARRAYS, LENGTH, SIDE = 0x2000000000, 24, 40
INDICES = [(i * 37 + 11) % 101 for i in range(101)]
BUILDS = [
    ("gcc", "-O0"),
    ("gcc", "-O2"),
    ("clang", "-O3", "-mavx2"),
    ("aarch64-linux-gnu-gcc", "-O0"),
    ("aarch64-linux-gnu-gcc", "-O3"),
    ("powerpc64le-linux-gnu-gcc", "-O0"),
    ("powerpc64le-linux-gnu-gcc", "-O3", "-mcpu=power9"),
]


def array_of(addresses):
    """-1 outside the program's arrays."""
    numbers = (addresses.astype(np.int64) - ARRAYS) >> 20
    return np.where((numbers >= 0) & (numbers < 16), numbers, -1)


class Trace:
    """`used` is what each instruction was about to access; `found`, what the next step tells."""

    def __init__(self, program):
        binary, self.snapshots = step_through(program, "traced", "finished")
        self.binary, self.code, count = binary, code_map(binary), len(self.snapshots)
        self.recovery = Recovery(binary.architecture)
        steps, everywhere = np.arange(count - 1), np.ones(count - 1, bool)
        self.used = self.recovery.recover(self.code, self.snapshots.take(steps), everywhere)
        self.found = self.recovery.recover(self.code, self.snapshots.take(steps + 1), ~everywhere)
        ips = self.snapshots.registers[:-1, architecture(binary.architecture).ip]
        self.function = np.array([binary.function_name(ip) for ip in ips.tolist()])

    def steps(self, function, array):
        return np.flatnonzero((self.function == function) & (array_of(self.used.address) == array))

    def offsets(self, function, array):
        return (self.used.address[self.steps(function, array)] % (1 << 20)).tolist()

    def hottest_step(self, function, array):
        steps = self.steps(function, array)
        return steps[self.used.site[steps] == np.bincount(self.used.site[steps]).argmax()][1]

    def loop_access(self, function, array):
        site = self.recovery.sites[self.used.site[self.hottest_step(function, array)]]
        return next(each for each in loop_around(site).accesses if each.site == site)


@pytest.fixture(scope="module", params=BUILDS, ids=" ".join)
def trace(request, build):
    compiler, *flags = request.param
    return Trace(build("stepped.c", "-static", *flags, compiler=compiler))


def walk():
    at = 0
    for _ in range(LENGTH):
        yield at
        at = INDICES[at]


def test_operands_give_the_addresses_that_the_source_uses(trace):
    assert trace.offsets("gather", 0) == [8 * index for index in INDICES[:LENGTH]]
    assert trace.offsets("bytes", 2) == INDICES[:LENGTH]
    assert trace.offsets("chase", 3) == [16 * at + 8 for at in walk()]
    assert trace.offsets("hop", 4) == [8 * at for at in walk()]
    assert trace.offsets("column", 7) == [8 * SIDE * row for row in range(LENGTH)]


@pytest.mark.parametrize(("array", "is_store"), [(5, True), (6, False)])
def test_widths_and_directions_add_up_to_the_array(trace, array, is_store):
    sites = [trace.recovery.sites[site] for site in trace.used.site[trace.steps("scale", array)]]
    assert sum(site.width for site in sites) == LENGTH * 4 * 8
    assert {site.is_store for site in sites} == {is_store}


def test_no_sample_names_another_instruction_or_array(trace):
    placed = trace.found.site >= 0
    assert placed.sum() > 500
    assert (trace.found.site == trace.used.site)[placed].all()
    named = trace.found.address != 0
    assert (array_of(trace.found.address) == array_of(trace.used.address))[named].all()


def test_exact_addresses_are_those_used_or_the_next_link(trace):
    exact, following = trace.found.exact, np.isin(trace.function, ("chase", "hop"))
    assert (trace.found.address == trace.used.address)[exact & ~following].all()
    nodes = {ARRAYS + (3 << 20) + 16 * at + 8 for at in range(101)}
    steps = trace.steps("chase", 3)
    assert set(trace.found.address[steps][exact[steps]].tolist()) <= nodes


@pytest.mark.parametrize(
    ("function", "array"),
    [
        ("gather", 0),
        ("bytes", 2),
        ("third", 14),
        ("chase", 3),
        ("hop", 4),
        ("scale", 6),
        ("members", 8),
    ],
)
def test_a_sample_after_the_load_names_its_array(trace, function, array):
    steps = trace.steps(function, array)
    assert (array_of(trace.found.address[steps]) == array).mean() >= 0.85


def test_dense_walks_have_the_stride_of_their_width(trace):
    for function, array in (("scale", 5), ("scale", 6), ("gather", 1), ("filter", 4)):
        access = trace.loop_access(function, array)
        assert (access.stride, access.indirect) == (access.site.width, False), function


def test_members_of_one_element_form_a_group(trace):
    access = trace.loop_access("members", 8)
    others = [each for each in loop_around(access.site).accesses if each.group == access.group]
    assert access.stride == 64
    assert {each.offset - min(o.offset for o in others) for each in others} >= {0, 24}


def test_only_the_innermost_loop_counts(trace):
    assert trace.loop_access("nested", 9).stride == 64 * 8
    assert trace.loop_access("nested", 10).stride == 8


def test_a_conditional_advance_has_no_stride(trace):
    access = trace.loop_access("filter", 11)
    assert (access.stride, access.has_variable_stride) == (None, False)


def test_gathers_are_indirect_and_walks_chase(trace):
    kinds = {
        function: (access.stride, access.indirect, access.chases)
        for function, array in (("gather", 0), ("chase", 3), ("hop", 4))
        for access in [trace.loop_access(function, array)]
    }
    assert kinds == {
        "gather": (None, True, False),
        "chase": (None, True, True),
        "hop": (None, True, True),
    }


def test_a_stride_set_at_run_time_is_read_from_a_sample(trace):
    access = trace.loop_access("column", 7)
    assert (access.stride, access.has_variable_stride) == (None, True)
    found = located_at(trace.binary, trace.snapshots, trace.hottest_step("column", 7) + 1)
    assert {each.stride for each in found} == {8 * SIDE}


def test_a_sample_at_the_load_also_names_the_array_stored_to(trace):
    found = located_at(trace.binary, trace.snapshots, trace.hottest_step("scale", 6) + 1)
    named = {(int(array_of(np.array(each.address))), each.site.is_store) for each in found}
    assert named == {(5, True), (6, False)}
