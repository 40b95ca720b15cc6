"""The tables on the heap's size: its peak, its course and what held it."""

from hpcprof.formats.columns.table import NONE, Table, flag, integer, reference, required, text


class Heaps(Table):
    """A process's own blocks from malloc and new, from its fork or exec on.

    Processes with under 1% of the run's highest peak may be left out.
    """

    run = required("runs")
    pid = integer()
    peak_bytes = integer()
    peak_time = integer()
    final_bytes = integer()  # at its end, or at the profile's
    resident_peak = integer(NONE)  # bytes, as last read
    is_lost = flag()  # its log had a gap, and the figures stop there
    margin = integer()  # bytes by which its sizes may be off; 0 unless blocks were skipped
    is_highest = flag()  # the one of its run that `heap_levels` and `heap_holders` describe


class HeapLevels(Table):
    """The greatest sizes in a span of time, which lasts until the next row's."""

    run = required("runs")
    time = integer(NONE)  # NONE in a row that is no longer used
    bytes = integer(NONE)
    resident = integer(NONE)


class HeapHolders(Table):
    """The allocation contexts that hold most of a heap. A row of zeros is no longer used."""

    run = required("runs")
    context = reference("contexts")
    site = reference("frames")
    variable = text()
    is_mapping = flag()  # from mmap, which is no part of the peak
    peak_blocks = integer()
    peak_bytes = integer()
    final_blocks = integer()
    final_bytes = integer()
    measured_bytes = integer()  # of huge blocks, as they were freed or the process exited
    touched_bytes = integer()  # of those, in memory
