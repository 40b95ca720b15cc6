"""Which threads are worth looking up in /proc."""

from hpcprof.formats.perf.sideband import Comm, Exit, Fork, Mmap
from hpcprof.profiler.system.procfs import still_running


def test_a_thread_that_has_ended_is_left_out_in_any_order_of_the_rings():
    ended = [Exit(9, 11, 11), Fork(1, 11, 10, 11, 10), Comm(2, 11, 11, "cc1", is_exec=True)]
    living = [Fork(3, 12, 10, 12, 10), Comm(0, 10, 10, "found by an attach")]
    assert still_running([*ended, Mmap(4, 12, 12, 0, 4096, 0, "/bin/as"), *living]) == living


def test_a_thread_that_executes_takes_over_the_id_of_its_ended_leader():
    executed = Comm(6, 11, 11, "solver", is_exec=True)
    assert still_running([executed, Comm(1, 11, 11, "script"), Exit(5, 11, 11)]) == [executed]
