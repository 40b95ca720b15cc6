"""OpenMP parallel regions: their totals, and the contexts under which workers' stacks go."""

from collections.abc import Callable, Sequence

import numpy as np

from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import REGION, TRUNCATED
from hpcprof.profiler.analysis.code.contexts import Contexts
from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.process.replay import Processes
from hpcprof.profiler.analysis.process.threads import Threads
from hpcprof.unwind.snapshots import Words
from hpcprof.unwind.stack.stacks import Stacks

# Given a stack of the shim's and its frames, outermost first: those with Python's, if it has any.
InPython = Callable[[Sequence[int], list[Chain]], Sequence[Chain] | None]


class Regions:
    def __init__(
        self,
        builder: ProfileBuilder,
        frames: Frames,
        heap: Heap,
        processes: Processes,
        in_python: InPython,
    ) -> None:
        self._builder = builder
        self._frames = frames
        self._heap = heap
        self._in_python = in_python
        self._processes = processes
        self._contexts = Contexts(builder, frames, None, self.roots)  # regions may be nested
        self._named: dict[int, tuple[int, int]] = {}  # by the log's row: its context, and our row
        self._written: dict[int, dict[str, int]] = {}
        self._is_paused = False
        # Entries and wall time, by the log's row. While paused, the totals outside pauses;
        # otherwise the totals inside pauses, which are subtracted from the log's.
        self._balance = np.zeros((0, 2), np.int64)

    def toggle_pause(self, reading: tuple[int, Array] | None) -> None:
        """Begin or end a pause. `reading` is a time and the log's totals, None before launch."""
        self._is_paused = not self._is_paused
        if reading:
            time, logged = reading
            since = logged["open_since"].astype(np.int64)
            wall = logged["wall"].astype(np.int64) + np.where(since, np.maximum(time - since, 0), 0)
            totals = np.stack((logged["entries"].astype(np.int64), wall), axis=1)
            totals[: len(self._balance)] -= self._balance
            self._balance = totals

    def roots(self, pid: int, addresses: Words) -> Array | None:
        """For each address that lies in a region's stub, that region's context; else NONE."""
        logged = self._heap.regions()
        rows = np.flatnonzero((logged["pid"] == pid) & (logged["marker"] != 0))
        if not len(rows):
            return None
        calls = (logged["marker"][rows] - 1).astype(np.uint64)
        row_of = dict(zip(calls.tolist(), rows.tolist(), strict=True))
        roots = np.full(len(addresses), NONE)
        for place in np.flatnonzero(np.isin(addresses, calls)).tolist():
            roots[place] = self._context(row_of[int(addresses[place])])
        return roots

    def update(self, now: int, threads: Threads) -> None:
        logged = self._heap.regions()
        ready = np.flatnonzero((logged["marker"] != 0) & (logged["first_seen"] <= now))
        for index, region in zip(ready.tolist(), logged[ready], strict=True):
            self._context(index)
            totals = {name: int(region[name]) for name in ("entries", "team", "wall")}
            if since := int(region["open_since"]):  # the program may have ended inside it
                leader = threads.row_at(int(region["pid"]), since)
                end = now if leader == NONE else min(now, threads.ends[leader])
                totals["wall"] += max(end - since, 0)
            balance = self._balance[index].tolist() if index < len(self._balance) else (0, 0)
            for name, amount in zip(("entries", "wall"), balance, strict=True):
                totals[name] = max(amount if self._is_paused else totals[name] - amount, 0)
            if self._written.get(index) != totals:
                self._written[index] = totals
                self._builder.revise("regions", self._named[index][1], **totals)
        if self._heap.unmarked_entries():
            self._builder.note(
                "The program has more parallel regions than can be followed; "
                "the rest count as serial time, and their workers' stacks stand apart."
            )

    def _context(self, index: int) -> int:
        if index in self._named:
            return self._named[index][0]
        region = self._heap.regions()[index]
        pid, stack = int(region["pid"]), self._heap.stack(int(region["context"]))
        code = self._processes.code_at(pid, int(region["first_seen"]))
        calls = np.array(stack.addresses, np.uint64) - np.uint64(1)
        above = Stacks(np.array([0, len(calls)]), calls, calls, np.array([stack.whole]))
        (chain,) = self._frames.of_addresses(code, np.array([region["body"]], np.uint64))
        frame = self._frames.renamed(chain[0], REGION)
        native = self._frames.of_addresses(code, calls[::-1])
        if mixed := self._in_python(stack.addresses, native):
            context = self._builder.descend([*(it for each in mixed for it in each), frame])
        elif region["outer"] and not stack.whole:  # as in MKL; the enclosing region is known anyway
            inner = self._frames.named(TRUNCATED), *(it for each in native for it in each), frame
            context = self._builder.descend(inner, self._context(int(region["outer"]) - 1))
        else:
            context = self._builder.descend([frame], int(self._contexts.of_stacks(code, above)[0]))
        row = self._builder.append(
            "regions", run=0, pid=pid, context=context, body=chain[0], nested=bool(region["outer"])
        )
        self._named[index] = context, row
        return context
