"""Matching call paths across processes by a hash, which is far cheaper than symbolizing."""

import os
import zlib

import numpy as np
from numpy.typing import ArrayLike

from hpcprof.formats.columns.grouping import group_rows, rows_by_value, sum_by
from hpcprof.formats.columns.table import Array
from hpcprof.profiler.analysis.code.contexts import mixed
from hpcprof.profiler.analysis.heap.nodes import Nodes
from hpcprof.profiler.analysis.heap.totals import Totals
from hpcprof.profiler.analysis.process.address_space import Code
from hpcprof.profiler.analysis.process.replay import Processes
from hpcprof.profiler.shim.abi import NODE_CUT, NODE_WHOLE, NODES

UNKNOWN_PATH = 0


class Paths:
    """A path is a 64-bit hash of files and of offsets in them."""

    def __init__(self, nodes: Nodes, processes: Processes) -> None:
        self.of_node = np.zeros(NODES, np.int64)  # untouched pages cost nothing
        self.of_node[[NODE_WHOLE, NODE_CUT]] = NODE_WHOLE, NODE_CUT
        self._nodes = nodes
        self._processes = processes

    def learn(self, ids: Array, now: int) -> None:
        """Hash the nodes whose code is known by `now`. `ids` must include their callers."""
        ids = ids[self.of_node[ids] == UNKNOWN_PATH]
        nodes = self._nodes.columns(ids)
        calls = nodes.kind.copy()
        for pid, rows in rows_by_value(nodes.pid):
            for code, members in self._processes.codes_at(pid, nodes.time[rows]):
                calls[rows[members]] += _places(code, nodes.address[rows[members]])
        waiting = np.flatnonzero(nodes.time <= now)
        while (above := self.of_node[nodes.parent[waiting]]).any():
            ready = above != UNKNOWN_PATH
            rows, waiting = waiting[ready], waiting[~ready]
            self.of_node[ids[rows]] = mixed(above[ready] + calls[rows]) | 1


def _places(code: Code, addresses: Array) -> Array:
    """Hash each address as a file and an offset. Generated code is unique to its process.

    Hashes settle which of equal paths are listed, so they are the same in every replay.
    """
    names = (f"{it.path} {it.binary.build_id if it.binary else code.pid}" for it in code.mappings)
    files = [zlib.crc32(os.fsencode(name)) for name in names] + [code.pid]
    index = code.map.find(addresses.view(np.uint64))
    offsets = addresses - np.append(code.map.biases.view(np.int64), 0)[index]
    return mixed(mixed(np.array(files))[index] + offsets)


def by_key(keys: Array, figures: Array) -> tuple[Array, Array]:
    """The distinct keys in ascending order, and their figures: a row for each of `Totals`."""
    members, groups = group_rows(keys)
    largest = np.zeros(len(members), np.int64)
    np.maximum.at(largest, groups, figures[-1])
    sums = [sum_by(groups, row, len(members)) for row in figures[:-1]]
    return keys[members], np.stack((*sums, largest))


class PathTotals:
    """Figures by path. UNKNOWN_PATH has those of all the paths that are not listed."""

    def __init__(self, paths: Array | None = None, figures: Array | None = None) -> None:
        self.paths = np.array([UNKNOWN_PATH]) if paths is None else paths  # ascending
        self.figures = np.zeros((len(Totals._fields), 1), np.int64) if figures is None else figures

    def plus(self, paths: Array, figures: Array) -> "PathTotals":
        paths, figures = by_key(paths, figures)
        at = np.searchsorted(self.paths, paths)
        new = self.paths.take(at, mode="clip") != paths
        merged = np.insert(self.figures, at[new], 0, axis=1)
        moved = at + np.cumsum(new) - new
        merged[:-1, moved] += figures[:-1]
        merged[-1, moved] = np.maximum(merged[-1, moved], figures[-1])
        return PathTotals(np.insert(self.paths, at[new], paths[new]), merged)

    def rows(self, paths: ArrayLike) -> Array:
        """The row of each path, all of which must be listed."""
        rows: Array = np.searchsorted(self.paths, paths)
        return rows

    def heaviest(self, count: int) -> Array:
        """A mask of the top `count` rows by blocks, and the top `count` by bytes."""
        skipped, chosen = max(len(self.paths) - count, 0), np.zeros(len(self.paths), bool)
        chosen[np.argpartition(self.figures[:2], skipped)[:, skipped:]] = True
        return chosen

    def only(self, kept: Array) -> "PathTotals":
        return PathTotals(*by_key(np.where(kept, self.paths, UNKNOWN_PATH), self.figures))
