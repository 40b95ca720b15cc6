"""The shim's trees of allocation contexts. A context's id is that of its innermost node."""

import mmap
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers
from hpcprof.profiler.shim import abi

_NODE = np.dtype(abi.NODE_FIELDS)
_PID_BITS = 24
_PID_SHIFT = 63 - _PID_BITS


class ImageKey(NamedTuple):
    start: int  # a parent sorts before its children
    pid: int


class AllocationStack(NamedTuple):
    pid: int
    time: int  # when it was first seen, which tells what code lay at its addresses
    addresses: tuple[int, ...]  # return addresses, leaf first, with recursion folded
    whole: bool  # it reaches the entry point
    kind: str  # one of ALLOCATION_KINDS


class NodeColumns(NamedTuple):
    address: Integers
    time: Integers
    parent: Integers
    pid: Integers
    kind: Integers


class Nodes:
    """The table of nodes. A node and its parent belong to one image, unless that is a root."""

    def __init__(self, memory: mmap.mmap, header: abi.Header) -> None:
        self._header = header
        self._nodes = np.ndarray(abi.NODES, _NODE, memory, abi.NODES_OFFSET)
        self._spare = np.ndarray(abi.NODES, np.uint32, memory, abi.SPARE_OFFSET)

    def __len__(self) -> int:
        """An upper bound on the ids."""
        return min(int(self._header.node_count) + 1, abi.NODES)

    def stack(self, context: int) -> AllocationStack:
        _, first_seen, _, _, tag = self._nodes.item(context)
        addresses: list[int] = []
        node = context
        while node > abi.NODE_CUT and len(addresses) < abi.MAX_FRAMES:
            address, _, _, node, _ = self._nodes.item(node)
            addresses.append(address)
        kind, pid = divmod(tag, 1 << _PID_BITS)
        whole = node == abi.NODE_WHOLE
        name = abi.ALLOCATION_KINDS[kind & ~abi.KIND_WEIGHTED]
        return AllocationStack(pid, first_seen, tuple(addresses), whole, name)

    def columns(self, ids: Integers) -> NodeColumns:
        nodes = self._nodes.take(ids)
        kind, pid = np.divmod(nodes["tag"].astype(np.int64), 1 << _PID_BITS)
        kind &= ~abi.KIND_WEIGHTED
        return NodeColumns(nodes["address"], nodes["nanoseconds"], nodes["parent"], pid, kind)

    def weights(self, ids: Integers | slice) -> Integers:
        """How many blocks each one that was followed in these contexts stands for."""
        return np.where(self._nodes["tag"][ids] >> _PID_BITS & abi.KIND_WEIGHTED, abi.WEIGHT, 1)

    def count_in_use(self) -> int:
        return int(len(self) + self._header.nodes_reused - self._header.nodes_returned)

    def in_use(self) -> Integers:
        return np.flatnonzero(self._nodes["image"][: len(self)] != 0)

    def pids(self) -> set[int]:
        """The pids that own nodes."""
        return set(self.columns(self.in_use()).pid.tolist())

    def of_images(self, images: Collection[ImageKey]) -> Integers:
        """The ids of these images' nodes. `images` must not be empty."""
        nodes = self._nodes[: len(self)]
        keys = nodes["image"] ^ (nodes["tag"] % (1 << _PID_BITS)).astype(np.int64) << _PID_SHIFT
        wanted = np.sort([image.start ^ image.pid << _PID_SHIFT for image in images])
        return np.flatnonzero(wanted.take(wanted.searchsorted(keys), mode="clip") == keys)

    def image_of(self, context: int) -> ImageKey:
        _, _, start, _, tag = self._nodes.item(context)
        return ImageKey(start, tag % (1 << _PID_BITS))

    def clear(self, ids: Integers) -> None:
        """Erase nodes and queue their ids, which the next `hand_back` gives to the shim."""
        self._nodes[ids] = 0
        self._spare[(self._header.nodes_returned + np.arange(len(ids))) % abi.NODES] = ids

    def hand_back(self, count: int) -> None:
        self._header.nodes_returned += count
