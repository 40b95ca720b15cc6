"""counted.py USE CALLS: one use of the Python API, so many times."""

import mmap
import sys

from hpcprof import EventSet

EVENTS = "task-clock", "page-faults"


def sets(calls):
    for _ in range(calls // 100):
        with EventSet(*EVENTS) as events:
            events.read()
        events.close()


def reads(calls):
    with EventSet(*EVENTS) as events:
        for _ in range(calls):
            events.read()["task-clock"]


def regions(calls):
    events = EventSet(*EVENTS)
    for call in range(calls // 2):
        with events.region(f"step {call // 1000}"), events.region(f"part {call % 10}"):
            pass
    print(*map(events.summary, ("text", "json", "csv")))


def callbacks(calls):
    events = EventSet("page-faults")
    events.on_overflow("page-faults", 1, lambda overflow: None)
    with events:
        for _ in range(calls):
            with mmap.mmap(-1, mmap.PAGESIZE) as page:
                page[0] = 1


{use.__name__: use for use in (sets, reads, regions, callbacks)}[sys.argv[1]](int(sys.argv[2]))
