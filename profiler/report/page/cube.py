"""The page's data cube: the sums, grouped by each dimension that the page can filter by."""

import numpy as np

from hpcprof.formats.columns.grouping import distinct, group_rows, remap, sum_by
from hpcprof.formats.columns.table import NONE, Array
from hpcprof.profiler.presentation import figures
from hpcprof.profiler.query.call_tree import call_tree
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.report.page import timeline
from hpcprof.profiler.report.page.cache_lines import shared_lines
from hpcprof.profiler.report.page.folding import Detail, costliest, fold_contexts, fold_threads
from hpcprof.profiler.report.parts.memory import MemorySamples

_WHOLE = 1 << 40  # the weight of all of one event


class Selected:
    """The selected sums of all events, and what is computed once for all levels of detail."""

    def __init__(self, query: Query) -> None:
        self.query = query
        profile = query.profile
        rows = np.flatnonzero(query.passing)
        self.sums = sums = profile.sums if query.passing.all() else profile.sums.select(rows)
        totals = np.maximum(sum_by(sums.event, sums.value, len(profile.events)), 1)
        self.weights = (sums.value / totals[sums.event] * _WHOLE).astype(np.int64) + 1
        self.lines, _ = query.code.accesses(sums.context, sums.site)
        self.tree = call_tree(query)
        accesses = MemorySamples(query)
        self.level_totals = accesses.totals.tolist()  # of loads and of stores, before any filter
        self.level_notes = accesses.notes()
        kinds = np.full(len(profile.sums), NONE, np.int8)
        kinds[query.rows[accesses.rows]] = accesses.is_store
        self.access = kinds[rows]  # 0 for a load and 1 for a store that hardware describes
        self.shared_lines = shared_lines(query)
        self.timeline = timeline.Timeline(profile, rows, sums)

    def weigh(self, groups: Array, count: int) -> Array:
        """Each group's weight, which is the sum of its shares of all the events."""
        return sum_by(groups, self.weights, count + 1)[:count]


class Cube:
    """The sums grouped into cells by event, place, object, lane, field and memory level.

    Nodes, lanes and objects are renumbered. Other references are to rows of the profile.
    """

    def __init__(self, selected: Selected, detail: Detail) -> None:
        self.selected = selected
        query, sums = selected.query, selected.sums
        profile = query.profile
        weights = selected.weigh(sums.context, len(profile.contexts))
        self.nodes = fold_contexts(query, selected.tree, weights, detail.contexts)
        self.lanes = fold_threads(profile, distinct(sums.thread), detail.lanes)

        # The objects beyond the limit share the number after the last.
        weights = selected.weigh(sums.object, len(profile.objects))
        self.objects = costliest(weights, detail.objects)
        self.folded_objects = int(np.count_nonzero(weights)) - len(self.objects)
        numbers = np.full(len(profile.objects), len(self.objects))
        numbers[self.objects] = np.arange(len(self.objects))
        objects = remap(sums.object, numbers)
        is_folded = objects == len(self.objects)
        self.fields = np.where(is_folded, NONE, sums.field)
        self.named_objects = np.where(is_folded, NONE, objects)  # by sum

        places, self.places = self._find_places(detail)
        keys = {
            "event": sums.event,
            "place": places,
            "object": objects,
            "lane": self.lanes.of_thread[sums.thread],
            "field": self.fields,
            "level": sums.level,
            "access": selected.access,
            "hasLatency": (sums.latency > 0) & profile.events.has_latency[sums.event],
        }
        members, self.cell_of_sum = group_rows(*keys.values())
        self.cells = {name: values[members] for name, values in keys.items()}

    def __len__(self) -> int:
        return len(self.cells["event"])

    def _find_places(self, detail: Detail) -> tuple[Array, dict[str, Array]]:
        """A place is a context, with the line of its access and its kind of activity."""
        selected, nodes = self.selected, self.nodes
        frames = selected.query.profile.frames
        weights = selected.weigh(selected.lines, len(frames))
        lines = np.full(len(frames), NONE)
        kept = costliest(weights, detail.lines)
        lines[kept] = kept
        self._folded_lines = int(np.count_nonzero(weights)) - len(kept)
        columns = {
            "node": nodes.of_context[selected.sums.context],
            "line": remap(selected.lines, lines),
            "activity": selected.query.activity.kind[selected.sums.context],
        }
        members, places = group_rows(*columns.values())
        return places, {name: values[members] for name, values in columns.items()}

    def notes(self) -> list[str]:
        counts = {
            "context": self.nodes.folded,
            "line": self._folded_lines,
            "object": self.folded_objects,
        }
        parts = [figures.counted(count, f"minor {noun}") for noun, count in counts.items() if count]
        if self.lanes.folded:
            parts.append("the threads of one or more processes")
        notes = []
        if parts:
            notes.append(
                f"Folded together to keep this page small: {', '.join(parts)}. They count in every "
                "total, but not under their own names; the text views have them all."
            )
        if timeline.has_too_many_samples(self.selected.query.profile):
            notes.append(
                f"Over {timeline.MOST_SAMPLES:,} samples, the page has no timeline and no maps of "
                "offsets; the page of one rank does."
            )
        return notes
