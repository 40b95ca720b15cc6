"""The machine as a profile describes it: CPUs, cores, packages, caches and NUMA nodes."""

import contextlib
import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from hpcprof.formats.errors import InputError
from hpcprof.profiler.system import sysfs

_CPUS = "devices/system/cpu"
_NODES = "devices/system/node"
_SIZE_SUFFIXES = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_MOST_CPUS = 1 << 20


class Cache(NamedTuple):
    level: int
    kind: str  # "data", "instruction" or "unified"
    size: int  # bytes in one instance
    line_size: int | None


@dataclass(frozen=True)
class Machine:
    """A host's description. Unknown values are empty or None; `caches` are the first CPU's."""

    host: str = ""
    architecture: str = ""
    cpu_model: str = ""
    kernel: str = ""
    cpus: list[int] = field(default_factory=list)  # those online
    caches: list[Cache] = field(default_factory=list)
    nodes: dict[int, list[int]] = field(default_factory=dict)  # sparse; some have no CPUs
    package_of_cpu: dict[int, int] = field(default_factory=dict)
    core_of_cpu: dict[int, int] = field(default_factory=dict)  # named by its lowest CPU
    page_size: int | None = None  # bytes in a base page

    @cached_property
    def node_of_cpu(self) -> dict[int, int]:
        return {cpu: node for node, cpus in self.nodes.items() for cpu in cpus}

    @property
    def line_size(self) -> int | None:
        """The line size of the data cache nearest the core."""
        return next((cache.line_size for cache in self._data_caches() if cache.line_size), None)

    @property
    def last_cache_size(self) -> int | None:
        return next((cache.size for cache in reversed(self._data_caches())), None)

    def cache_size(self, level: int) -> int | None:
        return next((cache.size for cache in self._data_caches() if cache.level == level), None)

    def _data_caches(self) -> list[Cache]:
        data = (cache for cache in self.caches if cache.kind != "instruction")
        return sorted(data, key=lambda cache: cache.level)

    def to_json(self) -> str:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        values["caches"] = [cache._asdict() for cache in self.caches]
        return json.dumps(values, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Machine":
        """Parse a stored description. Raises InputError if a known key has a malformed value."""
        try:
            stored = json.loads(text or "{}").items()
            return cls(**{key: _READERS[key](value) for key, value in stored if key in _READERS})
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InputError(
                "the profile's description of its machine is damaged; copy or record it again"
            ) from None


def _number(value: Any, limit: int = _MOST_CPUS) -> int:
    if not isinstance(value, int) or not 0 <= value < limit:
        raise ValueError
    return value


def _numbers(values: Any) -> list[int]:
    return [_number(value) for value in values]


def _by_number(read: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda pairs: {_number(int(key)): read(value) for key, value in pairs.items()}


def _cache(stored: Any) -> Cache:
    level, kind, size, line_size = map(stored.get, Cache._fields)
    return Cache(_number(level), str(kind), _number(size, 2**63), _number(line_size or 0) or None)


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("host", "architecture", "cpu_model", "kernel"), str),
    "cpus": _numbers,
    "caches": lambda stored: [_cache(each) for each in stored],
    "nodes": _by_number(_numbers),
    "package_of_cpu": _by_number(int),
    "core_of_cpu": _by_number(int),
    "page_size": lambda stored: _number(stored or 0) or None,
}


def describe_machine() -> Machine:
    system = os.uname()
    cpus = online_cpus()
    return Machine(
        host=system.nodename,
        architecture=system.machine,
        cpu_model=cpu_model(),
        kernel=system.release,
        cpus=cpus,
        caches=caches(),
        nodes=_nodes(set(cpus)),
        package_of_cpu=package_of_cpu(cpus),
        core_of_cpu=_core_of_cpu(cpus),
        page_size=os.sysconf("SC_PAGE_SIZE"),
    )


def online_cpus() -> list[int]:
    listed = sysfs.parse_cpu_list(sysfs.text(f"{_CPUS}/online") or "")
    if listed:
        return listed
    present = sysfs.numbered(_CPUS, "cpu")
    online = [cpu for cpu in present if sysfs.integer(f"{_CPUS}/cpu{cpu}/online") != 0]
    # Some sandboxes mount no sysfs. Our own affinity may leave out the program's CPUs.
    return online or sorted({*range(os.cpu_count() or 1), *os.sched_getaffinity(0)})


def cpuset_cpus() -> list[int]:
    """The CPUs that the program could bind itself to: those that its cpuset allows."""
    online = online_cpus()
    allowed = set(online)

    def unbind() -> None:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, online)  # the kernel cuts this down to the cpuset
            allowed.intersection_update(os.sched_getaffinity(0))

    if not allowed <= os.sched_getaffinity(0):
        scratch = threading.Thread(target=unbind)  # so that our own affinity stays
        scratch.start()
        scratch.join()
    return sorted(allowed)


def cpu_model() -> str:
    processor = sysfs.first_processor()
    if "CPU part" in processor:
        return f"Arm implementer {processor.get('CPU implementer')} part {processor['CPU part']}"
    return processor.get("model name") or processor.get("cpu", "").partition(",")[0]


def package_of_cpu(cpus: list[int]) -> dict[int, int]:
    """The kernel's package ids, which can be sparse. Some POWER partitions have none."""
    ids = {cpu: sysfs.integer(f"{_CPUS}/cpu{cpu}/topology/physical_package_id") for cpu in cpus}
    return {cpu: package for cpu, package in ids.items() if package is not None and package >= 0}


def _core_of_cpu(cpus: list[int]) -> dict[int, int]:
    lowest: dict[int, int] = {}
    for cpu in cpus:
        if cpu not in lowest:
            listed = sysfs.text(f"{_CPUS}/cpu{cpu}/topology/thread_siblings_list") or ""
            lowest.update(dict.fromkeys(sysfs.parse_cpu_list(listed), cpu))
    return {cpu: lowest[cpu] for cpu in cpus if cpu in lowest}


def caches() -> list[Cache]:
    """The caches of the first online CPU."""
    cpu, found = online_cpus()[0], []
    for index in sysfs.numbered(f"{_CPUS}/cpu{cpu}/cache", "index"):
        folder = f"{_CPUS}/cpu{cpu}/cache/index{index}"
        level, kind = sysfs.integer(f"{folder}/level"), sysfs.text(f"{folder}/type")
        size = sysfs.text(f"{folder}/size") or "0"
        size_bytes = int(size.rstrip("KMG")) * _SIZE_SUFFIXES.get(size[-1], 1)
        if level and kind and size_bytes:
            line_size = sysfs.integer(f"{folder}/coherency_line_size") or None
            found.append(Cache(level, kind.lower(), size_bytes, line_size))
    return found


def _nodes(online: set[int]) -> dict[int, list[int]]:
    nodes = {}
    for node in sysfs.numbered(_NODES, "node"):
        listed = sysfs.text(f"{_NODES}/node{node}/cpulist")
        if listed is None:
            cpus = sysfs.parse_cpu_mask(sysfs.text(f"{_NODES}/node{node}/cpumap") or "")
        else:
            cpus = sysfs.parse_cpu_list(listed)
        nodes[node] = [cpu for cpu in cpus if cpu in online]
    return nodes
