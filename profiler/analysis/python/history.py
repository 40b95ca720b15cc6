"""What the front process has seen of one interpreter: its code objects, and who called whom."""

import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hpcprof.profiler.analysis.python.line_tables import position_at
from hpcprof.profiler.sampling.python.reader import CodeObject
from hpcprof.profiler.sampling.python.watcher import Sighting

NO_CALLERS = -1
_ANYWHERE = 0  # in place of the address of a frame
_PAGE_BITS = 10
_LARGEST_FRAME = 4096  # bytes; a longer step leads to another chunk of the stack
_NEIGHBOURS = 3  # sightings on each side of a sample, which must agree
_TORN = 0.25  # the share of sightings that may disagree
_KEPT = 24  # sightings of a frame that outlast their batch
_MARGIN = 5_000_000  # nanoseconds around its sightings in which a module's body counts as alive
_IS_RESUMED = 0x20 | 0x80 | 0x200  # flags of generators and coroutines, whose frames lie anywhere


class Step(NamedTuple):
    code: int  # its number
    line: int


@dataclass
class Calls:
    """The sightings of one function's frame at one address."""

    times: list[int] = field(default_factory=list)
    paths: list[int] = field(default_factory=list)  # of its callers within one evaluation loop
    operands: list[tuple[int, ...]] = field(default_factory=list)

    def telling_operands(self) -> dict[int, int]:
        """The objects that were nearly always seen under one path, with that. A few reads tear."""
        seen: dict[int, Counter[int]] = defaultdict(Counter)
        for path, operands in zip(self.paths, self.operands, strict=True):
            for operand in set(operands):
                seen[operand][path] += 1
        usual = ((it, *paths.most_common(1)[0], paths.total()) for it, paths in seen.items())
        rest = Counter(self.paths)
        # One that every call gets would seem to belong to the most frequent caller.
        return {
            operand: path
            for operand, path, count, total in usual
            if operand and total - count <= _TORN * min(total, len(self.paths) - rest[path])
        }


class History:
    def __init__(self) -> None:
        self.codes: dict[int, CodeObject] = {}
        self.main = ""  # the file of the latest module that was at the root of a stack
        self._by_page: dict[int, list[int]] = defaultdict(list)
        self._seen: dict[int, list[int]] = {}  # by code: when first (0 if at once), and last
        self._paths: dict[tuple[int, Step], int] = {}
        self._links: list[tuple[int, Step]] = []  # by path: the path above it, and its last step
        # By code and address, and by code and the complement of its distance from its loop's first.
        self._calls: dict[tuple[int, int], Calls] = defaultdict(Calls)
        self._threads: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        self._steps: dict[tuple[int, int], Step] = {}
        self._touched: set[tuple[int, int]] = set()
        self._frame_sizes: dict[int, int] = {}  # by code

    def add_code(self, number: int, code: CodeObject) -> None:
        self.codes[number] = code
        for page in range(code.start >> _PAGE_BITS, (code.start + code.size >> _PAGE_BITS) + 1):
            self._by_page[page].append(number)

    def add(self, sighting: Sighting) -> None:
        time, path, loops = sighting.time, NO_CALLERS, list[int]()
        base, caller = 0, None
        for frame in sighting.frames:
            if frame.code not in self.codes:
                return
            if frame.is_entry or not loops:
                loops.append(path := NO_CALLERS)
                base = 0
            keys = {(frame.code, _ANYWHERE)}
            if not self.codes[frame.code].flags & _IS_RESUMED:
                base = base or frame.address
                keys |= {(frame.code, frame.address), (frame.code, ~(frame.address - base))}
                if caller and 0 < frame.address - caller.address < _LARGEST_FRAME:
                    self._frame_sizes.setdefault(caller.code, frame.address - caller.address)
                caller = frame
            self._seen.setdefault(frame.code, [time if self._threads else 0, time])[1] = time
            for key in (it for it in keys if not (sighting.is_glance and it in self._calls)):
                self._touched.add(key)
                calls = self._calls[key]
                calls.times.append(time)
                calls.paths.append(path)
                calls.operands.append(frame.operands)
            link = path, self.step(frame.code, frame.offset)
            path = loops[-1] = self._paths.setdefault(link, len(self._links))
            if path == len(self._links):
                self._links.append(link)
        if not sighting.is_glance:
            self._threads[sighting.tid].append((time, loops))
        if sighting.frames and not (root := self.codes[sighting.frames[0].code]).is_function:
            self.main = root.file

    def forget_older(self) -> None:
        """Keep only the latest few sightings of each frame and thread."""
        for calls in map(self._calls.__getitem__, self._touched):
            del calls.times[:-_KEPT], calls.paths[:-_KEPT], calls.operands[:-_KEPT]
        self._touched.clear()
        for sightings in self._threads.values():
            del sightings[:-_KEPT]

    def step(self, number: int, offset: int) -> Step:
        if (number, offset) not in self._steps:
            code = self.codes[number]
            line = position_at(code.minor, code.line_table, code.first_line, offset).line
            self._steps[number, offset] = Step(number, line)
        return self._steps[number, offset]

    def steps(self, path: int) -> list[Step]:
        """Outermost first."""
        steps = []
        while path != NO_CALLERS:
            path, step = self._links[path]
            steps.append(step)
        return steps[::-1]

    def codes_around(self, address: int, frame: int) -> list[int]:
        """The code objects whose bytecode has held this address, oldest first."""
        numbers = self._by_page.get(address >> _PAGE_BITS, ())
        codes = self.codes
        found = [it for it in numbers if 0 <= address - codes[it].start < codes[it].size]
        if not found or codes[found[0]].minor > 10:
            return found
        # In 3.10 functions that compile alike share their bytecode, but each keeps its frame.
        own = [it for it in found if self.calls(it, frame)]
        return own if len(own) == 1 or frame != _ANYWHERE else []

    def alive_at(self, candidates: Sequence[int], time: int) -> int | None:
        """Which of the code objects that shared an address held it at this time."""
        for number in reversed(candidates):
            first, last = self._seen.get(number, (time, time))
            if not self.codes[number].is_function:
                if first - _MARGIN <= time <= last + _MARGIN or self._is_running(number, time):
                    return number
            elif first <= time or len(candidates) == 1:
                return number
        return None

    def _is_running(self, number: int, time: int) -> bool:
        """Whether a module's body was on a stack when that was last seen, and so may be still."""
        first, last = self._seen[number]
        latest = (sightings[-1][0] for sightings in self._threads.values() if sightings)
        return first <= time and last in latest

    def calls(self, number: int, frame: int) -> Calls | None:
        is_resumed = self.codes[number].flags & _IS_RESUMED
        return self._calls.get((number, _ANYWHERE if is_resumed else frame))

    def calls_below(self, number: int, frame: int, outer: int, outer_frame: int) -> Calls | None:
        """The sightings that were as far into their evaluation loop, wherever that began.

        Frames lie end to end, so a loop's first follows the frame that the loop outside it is at.
        """
        if not (size := self._frame_sizes.get(outer)) or frame < outer_frame + size:
            return None
        return self._calls.get((number, ~(frame - outer_frame - size)))

    def nearest(self, tid: int, time: int) -> list[int]:
        """The thread's sighting that is nearest in time: a path for each evaluation loop."""
        sightings = self._threads.get(tid) or [(0, [])]
        return min(sightings, key=lambda it: abs(it[0] - time))[1]

    def around(self, tid: int, time: int) -> list[list[int]]:
        """The thread's sightings just before and after a time: a path for each evaluation loop."""
        sightings = self._threads.get(tid, [])
        at = bisect.bisect(sightings, time, key=lambda it: it[0])
        return [loops for _, loops in sightings[max(at - 2, 0) : at + 2]]


def choose_callers(
    calls: Calls, times: Sequence[int], held: Callable[[int], list[int]]
) -> Iterator[tuple[int, bool]]:
    """For each time, the path of callers, and whether that is more than a fair draw.

    `held(index)` gives the words in that sample's registers and native frames. If those include
    arguments that only one caller passes, that is the caller. Earlier calls leave some behind, so
    the majority decides.
    """
    telling = None
    for index, time in enumerate(times):
        at = bisect.bisect(calls.times, time)
        near = set(calls.paths[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS])
        if len(set(calls.paths[max(at - _KEPT // 2, 0) : at + _KEPT // 2])) > 1:
            telling = calls.telling_operands() if telling is None else telling
            votes = Counter(telling[word] for word in held(index) if word in telling).most_common(2)
            if len(votes) == 1 or (votes and votes[0][1] > votes[1][1]):
                near = {votes[0][0]}
        if len(near) == 1:
            yield near.pop(), True
            continue
        is_later = at < len(calls.times) and (
            not at or calls.times[at] - time < time - calls.times[at - 1]
        )
        yield calls.paths[at if is_later else at - 1], False
