"""The tables of loop nests and of the machine's ceilings. Counts are for one iteration."""

from hpcprof.formats.columns.table import (
    NONE,
    Table,
    address,
    flag,
    integer,
    measured,
    reference,
    required,
    text,
)

CALL_DEPTH = 3  # a loop takes the time of functions down to this many calls below it


class Nests(Table):
    """A hot loop in one run, with the loops around it that it dominates."""

    run = required("runs")
    head = required("frames")  # of the loop's closing branch: the same in every run
    frame = required("frames")  # the innermost of that instruction in the user's own code
    first_line = integer()
    last_line = integer()
    depth = integer(1)
    threads = integer(1)  # that ran at once
    period = integer()  # about how much time it took, to weigh runs by
    rate = measured()  # iterations in a second of one thread
    why_no_rate = text()
    trips = measured()
    sweep = measured()  # iterations in one pass of the loop and the one around it
    instructions = measured()
    float_instructions = measured()
    flops = measured()
    divides = measured()
    calls = measured()
    atomics = measured()
    branches = measured()
    is_guessed = flag()  # most of its arithmetic is behind an `if` that may seldom hold
    vector_bits = integer()
    element_bits = integer()
    cpu_vector_bits = integer(NONE)
    chain = text()  # "reduction", "recurrence", "integer" or none
    chain_frame = reference("frames")
    chain_in_memory = flag()
    chain_adds = integer()
    chain_multiplies = integer()
    chain_divides = integer()
    chain_cycles = integer()  # of its other instructions
    flags = text()  # the compile unit's DW_AT_producer


class NestCode(Table):
    """The address ranges of each nest, as linked."""

    key = ("head", "start", "end")
    head = required("frames")
    start = address()
    end = address()


class NestArrays(Table):
    """What a nest does to one object, by one pattern."""

    nest = required("nests")
    object = reference("objects")
    frame = required("frames")  # of its main access, in the user's own code
    pattern = text()  # "unit", "strided", "indirect", "chase", "fixed" or "irregular"
    stride = integer()
    width = integer()
    streams = integer(1)
    loads = measured()
    stores = measured()
    load_bytes = measured()
    store_bytes = measured()
    line_bytes = measured()
    span = integer(NONE)  # from the lowest to the highest address seen
    in_step = flag()  # an indirect access that follows the loop's counter, as in a banded matrix
    is_reused = flag()  # one small part of the span at a time, as in a blocked loop
    time_share = measured()  # of the nest's time, sampled at these accesses
    address = address()
    misaligned = measured()  # the share of accesses that cross a cache line
    is_atomic = flag()


class Ceilings(Table):
    """What one thread achieved in short probes while `threads` ran. Seconds, and bytes a second."""

    run = required("runs")
    threads = integer(1)
    disturbed = flag()  # the machine was busy with other work
    cycle_seconds = measured()
    add_seconds = measured()
    multiply_seconds = measured()
    divide_seconds = measured()
    divide_issue_seconds = measured()
    memory_read = measured()
    memory_mixed = measured()
    last_cache_read = measured()
    last_cache_mixed = measured()
    latency_seconds = measured()
    gather_seconds = measured()
