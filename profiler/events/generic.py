"""The events that the kernel names for every CPU, under perf's names for them."""

from dataclasses import replace

from formats.perf_attr import EventAttr, EventType, SampleType, Software
from profiler.events.event import PAGE_FAULT, Event, Part
from profiler.events.pmus import core_pmus

# In the order of their config values.
_HARDWARE = {
    "cycles": "CPU cycles",
    "instructions": "instructions retired",
    "cache-references": "cache accesses, usually of the last level",
    "cache-misses": "cache misses, usually of the last level",
    "branches": "branches retired",
    "branch-misses": "branches mispredicted",
    "bus-cycles": "bus cycles",
    "stalled-cycles-frontend": "cycles in which no instruction was issued",
    "stalled-cycles-backend": "cycles in which no instruction was retired",
    "ref-cycles": "cycles at the nominal frequency",
}
_SOFTWARE = {
    "cpu-clock": "time on a CPU, by a per-CPU timer",
    "task-clock": "time on a CPU, by the thread's clock",
    "page-faults": "page faults",
    "context-switches": "context switches",
    "cpu-migrations": "moves to another CPU",
    "minor-faults": "page faults served from memory",
    "major-faults": "page faults that waited for storage",
    "alignment-faults": "unaligned accesses that the kernel completed",
    "emulation-faults": "instructions that the kernel emulated",
}
_CACHES = {
    "L1-dcache": "level 1 data cache",
    "L1-icache": "level 1 instruction cache",
    "LLC": "last-level cache",
    "dTLB": "data TLB",
    "iTLB": "instruction TLB",
    "branch": "branch predictor",
    "node": "local NUMA node",
}
_OPERATIONS = {"load": "loads", "store": "stores", "prefetch": "prefetches"}
_NEVER = ("L1-icache-store", "iTLB-store", "iTLB-prefetch", "branch-store", "branch-prefetch")
SYNONYMS = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
    "faults": "page-faults",
    "cs": "context-switches",
    "migrations": "cpu-migrations",
}


def _table() -> dict[str, tuple[EventType, int, str]]:
    table = {}
    for kind, events in ((EventType.SOFTWARE, _SOFTWARE), (EventType.HARDWARE, _HARDWARE)):
        for config, (name, description) in enumerate(events.items()):
            table[name] = (kind, config, description)
    for cache_id, (cache, title) in enumerate(_CACHES.items()):
        for operation_id, (one, many) in enumerate(_OPERATIONS.items()):
            if f"{cache}-{one}" not in _NEVER:
                config, kind = cache_id | operation_id << 8, EventType.HW_CACHE
                table[f"{cache}-{many}"] = (kind, config, f"{title}: {many}")
                table[f"{cache}-{one}-misses"] = (kind, config | 1 << 16, f"{title}: {one} misses")
    return table


_EVENTS = _table()
_SPELLINGS = {name.lower(): name for name in _EVENTS} | SYNONYMS
NAMES = list(_EVENTS)


def generic_event(name: str) -> Event | None:
    if name.lower() not in _SPELLINGS:
        return None
    kind, config, description = _EVENTS[_SPELLINGS[name.lower()]]
    attr = EventAttr(type=kind, config=config)
    if kind != EventType.SOFTWARE:
        return Event(name, description, on_each_core_type(attr))
    return Event(name, description, (Part(attr, "software"),))


def describe_software(event: Event) -> Event:
    """What is known of a software event, however it was spelt."""
    config = event.parts[0].attr.config
    if config in (Software.CPU_CLOCK, Software.TASK_CLOCK):
        return replace(event, unit="nanoseconds")
    if config in (Software.PAGE_FAULTS, Software.MINOR_FAULTS, Software.MAJOR_FAULTS):
        return replace(event, basis=PAGE_FAULT, sample_fields=SampleType.ADDR)
    in_kernel = config in (Software.CONTEXT_SWITCHES, Software.CPU_MIGRATIONS)
    return replace(event, basis="", needs_kernel=in_kernel).at_default(period=1)


def name_of(attr: EventAttr) -> str:
    """Empty unless the event is a generic one. The top of config names a hybrid CPU's PMU."""
    selection = (attr.type, attr.config & 0xFFFFFFFF)
    return next((name for name, entry in _EVENTS.items() if entry[:2] == selection), "")


def on_each_core_type(attr: EventAttr) -> tuple[Part, ...]:
    """A generic or raw event. With several core PMUs, each part must name its own."""
    pmus = core_pmus()
    if len(pmus) < 2:
        return (Part(attr, pmus[0].name if pmus else "cpu"),)
    if attr.type == EventType.RAW:
        return tuple(pmu.part(attr.replace(type=pmu.type)) for pmu in pmus)
    return tuple(pmu.part(attr.replace(config=attr.config | pmu.type << 32)) for pmu in pmus)
