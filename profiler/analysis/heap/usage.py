"""Copies of an image's figures, for the thread that writes the profile."""

from typing import NamedTuple

import numpy as np

from hpcprof.formats.perf.samples import Integers, Mask
from hpcprof.profiler.analysis.heap.level import Level
from hpcprof.profiler.analysis.heap.nodes import ImageKey, Nodes
from hpcprof.profiler.analysis.heap.totals import Held, Tally
from hpcprof.profiler.shim.abi import ALLOCATION_KINDS


class Usage(NamedTuple):
    image: ImageKey
    level: Level  # this goes on changing, so read it only under the heap's lock
    peak_bytes: int
    peak_time: int
    final_bytes: int
    resident_peak: int
    is_lost: bool
    margin: int


class Holdings(NamedTuple):
    usage: Usage  # at the same moment as the rest
    series: tuple[Integers, Integers, Integers]  # see `Series.columns`
    contexts: Integers
    first_seen: Integers
    is_mapping: Mask
    held: Held


def usage_of(image: ImageKey, level: Level) -> Usage:
    figures = level.peak, level.peak_time, level.bytes, level.resident_peak, level.is_lost
    return Usage(image, level, *figures, level.margin)


def holdings_of(usage: Usage, nodes: Nodes, tally: Tally) -> Holdings:
    level, contexts = usage.level, nodes.of_images([usage.image])
    columns, held = nodes.columns(contexts), tally.held(contexts, level.peak_tick)
    is_mapping = columns.kind == ALLOCATION_KINDS.index("mmap")
    held.peak_blocks[is_mapping] = held.peak_bytes[is_mapping] = 0
    if level.margin and not level.is_lost:
        others = nodes.weights(contexts) - 1
        _add_skipped(held.peak_blocks, held.peak_bytes, others, level.peak - held.peak_bytes.sum())
        followed = held.bytes[~is_mapping].sum()
        _add_skipped(held.blocks, held.bytes, others, level.bytes - followed)
    series = level.series.columns(-1 if level.is_lost else level.bytes)
    return Holdings(usage_of(usage.image, level), series, contexts, columns.time, is_mapping, held)


def _add_skipped(blocks: Integers, sizes: Integers, others: Integers, skipped_bytes: int) -> None:
    """Divide the skipped blocks' bytes among the followed ones, which stand for `others` each."""
    if skipped_bytes > 0 and (expected := sizes @ others):
        blocks += np.rint(blocks * others * (skipped_bytes / expected)).astype(np.int64)
        running = np.rint(
            np.cumsum(sizes * others) / expected * skipped_bytes
        )  # so that they add up
        sizes += np.diff(running.astype(np.int64), prepend=0)
