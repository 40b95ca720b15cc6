"""Sums over a tree whose row 0 is the root and whose parents precede their children."""

import numpy as np

from formats.table import Array


class Tree:
    """In preorder a subtree is one range, so each query is a few passes whatever the depth."""

    def __init__(self, parent: Array) -> None:
        self.parent = parent
        parents = parent.tolist()
        sizes = [1] * len(parents)
        for node in range(len(parents) - 1, 0, -1):
            sizes[parents[node]] += sizes[node]
        first, free = [0] * len(parents), [1] * len(parents)
        for node in range(1, len(parents)):
            first[node] = free[parents[node]]
            free[node] = first[node] + 1
            free[parents[node]] += sizes[node]
        self.first = np.array(first)  # each node's place in preorder
        self.past = self.first + sizes  # the place after its last descendant

    def inclusive(self, exclusive: Array) -> Array:
        """Each node's value, or row of values, with those of all its descendants."""
        running = np.zeros((len(exclusive) + 1, *exclusive.shape[1:]), exclusive.dtype)
        running[self.first + 1] = exclusive
        np.cumsum(running, axis=0, out=running)
        totals: Array = running[self.past] - running[self.first]
        return totals

    def depths(self) -> Array:
        """How many ancestors each node has."""
        return self._covering(np.ones(len(self.parent), bool)) - 1

    def below(self, marked: Array) -> Array:
        """Which nodes are marked or have a marked ancestor."""
        return self._covering(marked) > 0

    def _covering(self, marked: Array) -> Array:
        places = len(marked) + 1
        opened = np.bincount(self.first[marked], minlength=places)
        closed = np.bincount(self.past[marked], minlength=places)
        counts: Array = np.cumsum(opened - closed)[self.first]
        return counts

    def outermost(self, labels: Array) -> Array:
        """The nodes that have no ancestor with the same label: recursion counts once."""
        lane = labels.astype(np.int64) * (len(labels) + 1)
        order = np.argsort(lane + self.first)
        reach = np.maximum.accumulate((lane + self.past)[order])
        nodes: Array = order[np.append(True, (lane + self.first)[order][1:] >= reach[:-1])]
        return nodes


def nearest(parent: Array, wanted: Array) -> Array:
    """For each node, itself or its closest ancestor that is wanted; the root always is."""
    found: Array = np.where(wanted | (parent < 0), np.arange(len(parent)), parent)
    while ((further := found[found]) != found).any():
        found = further
    return found


def contract(parent: Array, labels: Array) -> tuple[Array, Array]:
    """Merge the nodes whose paths have equal labels. Gives each one's new number, and for each
    new node one of the old."""
    children: dict[int, int] = {}
    merged, members = [0], [0]
    span = len(parent)
    for above, label in zip(parent[1:].tolist(), labels[1:].tolist(), strict=True):
        node = children.setdefault(label * span + merged[above], len(members))
        if node == len(members):
            members.append(len(merged))
        merged.append(node)
    return np.array(merged), np.array(members)


def depth_first(parents: list[int]) -> list[tuple[int, int]]:
    """Each node with its depth, in reading order. Siblings keep their order; -1 is no parent."""
    children: dict[int, list[int]] = {}
    for node in reversed(range(len(parents))):
        children.setdefault(parents[node], []).append(node)
    ordered, pending = [], [(node, 0) for node in children.get(-1, ())]
    while pending:
        node, depth = pending.pop()
        ordered.append((node, depth))
        pending += [(child, depth + 1) for child in children.get(node, ())]
    return ordered
