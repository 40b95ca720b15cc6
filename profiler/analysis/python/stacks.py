"""Puts Python frames into native stacks, in place of the interpreter's own.

Each frame of the evaluation loop gives the bytecode that it was at, from the sample itself. From
3.11 one loop also runs the Python callers of that function, and those come from the `History`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from hpcprof.formats.columns.grouping import group_rows, rows_by_value
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import PYTHON_FRAMES, TRUNCATED
from hpcprof.profiler.analysis.code.frames import STANDS_FOR_FRAME, Chain, Frames
from hpcprof.profiler.analysis.process.address_space import AddressSpace, Code, Mapping
from hpcprof.profiler.analysis.python.compiled import compiled_mapping
from hpcprof.profiler.analysis.python.evaluator import Evaluator, Places
from hpcprof.profiler.analysis.python.history import (
    NO_CALLERS,
    Calls,
    History,
    Step,
    choose_callers,
)
from hpcprof.profiler.analysis.python.sources import IMPORT, python_frame
from hpcprof.profiler.analysis.python.variables import Variables
from hpcprof.profiler.code.python import is_interpreter
from hpcprof.profiler.sampling.python.compiled import Compiled
from hpcprof.profiler.sampling.python.interpreter import Interpreter
from hpcprof.profiler.sampling.python.watcher import Seen
from hpcprof.unwind.arch import architecture
from hpcprof.unwind.binary import Binary
from hpcprof.unwind.snapshots import Indices, Mask, Snapshots, Words
from hpcprof.unwind.stack.stacks import Stacks

_LINGER = 5_000_000_000  # nanoseconds for which an ended process's last samples may still come
_NOTABLE_SHARE = 0.05
_NO_CALLS = Calls(paths=[NO_CALLERS])  # in 3.10, each frame has a loop of its own
_LOWEST_ADDRESS = 4096  # below it lie the stand-ins for registers that a sample lacks


class _Samples(NamedTuple):
    history: History
    stacks: Stacks
    tids: Indices
    times: Indices
    are_asleep: bool
    drawn: set[int]  # those with a caller that is only a fair draw


class PythonStacks:
    def __init__(self, builder: ProfileBuilder, frames: Frames, shows_interpreter: bool) -> None:
        self._shows_interpreter = shows_interpreter
        self._builder = builder
        self._frames = frames
        self._interpreters: dict[str, Interpreter] = {}
        self._evaluators: dict[Binary, Evaluator] = {}
        self._places: dict[tuple[Binary, int], Places] = {}
        self._histories: dict[int, History] = defaultdict(History)
        self._compiled: dict[int, list[Compiled]] = defaultdict(list)  # not yet mapped
        self._ended: dict[int, int] = {}  # by process: when
        self._frame_of: dict[Step, Chain] = {}
        self._samples = self._drawn = self._with_gap = 0

    def add(self, news: Iterable[Seen], now: int) -> None:
        """Take what the front process has seen, ahead of the samples of the same time."""
        for history in self._histories.values():
            history.forget_older()
        for seen in news:
            self._interpreters |= seen.interpreters
            for note in seen.notes:
                self._builder.note(note)
            for number, (pid, code) in seen.codes.items():
                self._histories[pid].add_code(number, code)
            for sighting in seen.sightings:
                self._ended.pop(sighting.pid, None)  # the pid has a new program
                self._histories[sighting.pid].add(sighting)
            for pid, compiled in seen.compiled:
                self._compiled[pid].append(compiled)
            self._ended |= dict.fromkeys(seen.ended, now)
        for pid in [pid for pid, time in self._ended.items() if time < now - _LINGER]:
            del self._ended[pid]
            self._histories.pop(pid, None)
            self._compiled.pop(pid, None)

    def map_compiled(self, space: AddressSpace) -> None:
        """Put the functions that Numba has compiled into their process's code."""
        for mapping in map(compiled_mapping, self._compiled.pop(space.pid, ())):
            if mapping:
                space.add_compiled(mapping)

    def explain(self) -> None:
        if self._drawn > _NOTABLE_SHARE * self._samples:
            self._builder.note(
                f"In {self._drawn / self._samples:.0%} of the Python samples, a function's callers "
                "took turns too quickly to tell apart. Its own line is exact, and each caller "
                "gets its fair share of those samples, but not always its own."
            )
        if self._with_gap > _NOTABLE_SHARE * self._samples:
            self._builder.note(
                f"In {self._with_gap / self._samples:.0%} of the Python samples, calls came and "
                f"went unseen. They show as {PYTHON_FRAMES}, and their own lines lack that time."
            )

    def mixed(
        self,
        code: Code,
        stacks: Stacks,
        snapshots: Snapshots,
        tids: Indices,
        times: Indices,
        are_asleep: bool = False,
    ) -> Stacks:
        """The same stacks with their Python frames, each of which has `STANDS_FOR_FRAME` set."""
        found = (it for it in code.mappings if it.path in self._interpreters and it.binary)
        if not (mapping := next(found, None)) or not mapping.binary:
            return stacks
        described = architecture(mapping.binary.architecture)
        if snapshots.registers.shape[1] < described.register_count:
            return stacks
        samples = _Samples(self._histories[code.pid], stacks, tids, times, are_asleep, set())
        is_loop = np.zeros(len(stacks.pc), bool)
        for start, end in self._evaluator(mapping.binary).parts:
            is_loop |= (stacks.pc >= start + mapping.bias) & (stacks.pc < end + mapping.bias)
        variables = Variables(described, code, stacks, snapshots)
        loops, owners = np.flatnonzero(is_loop), variables.sample_of_frame
        chains = self._of_loops(samples, mapping, variables, loops) if len(loops) else []
        is_python = np.bincount(owners[loops], minlength=len(stacks)) > 0
        self._samples += int(is_python.sum())
        self._drawn += len(samples.drawn)
        self._with_gap += self._count_gaps(owners[loops].tolist(), chains)
        # Where unwinding ended short of any loop, the sightings still give the outer frames.
        cut = np.flatnonzero(~is_python & ~stacks.whole)
        gap = (self._frames.named(TRUNCATED),) if len(cut) else ()  # they did not call what is left
        outer = (self._above_cut(samples, sample) for sample in cut.tolist())
        chains += [frames and frames + gap for frames in outer]
        is_python[cut] = list(map(bool, chains[len(loops) :]))
        is_hidden = is_loop & (not self._shows_interpreter)
        if not self._shows_interpreter and is_interpreter(mapping.path):
            is_hidden = (stacks.pc >= mapping.start) & (stacks.pc < mapping.end) & is_python[owners]
        return _spliced(stacks, is_hidden, loops, cut, chains)

    def _count_gaps(self, samples: list[int], chains: list[Chain]) -> int:
        """The samples with unknown frames. An import always has some, yet its line is known."""
        facts = self._frames.facts
        frames = {it: [facts[frame] for frame in it] for it in set(chains)}
        gaps = {it for it in frames if any(each.function == PYTHON_FRAMES for each in frames[it])}
        imports = {it for it in frames if any(each.function == IMPORT for each in frames[it])}
        pairs = list(zip(samples, chains, strict=True))
        with_gap = {sample for sample, it in pairs if it in gaps}
        return len(with_gap - {sample for sample, it in pairs if it in imports})

    def _evaluator(self, binary: Binary) -> Evaluator:
        if binary not in self._evaluators:
            layout, _, entry = self._interpreters[binary.path]
            self._evaluators[binary] = Evaluator(binary, entry, layout)
        return self._evaluators[binary]

    def _of_loops(
        self, samples: _Samples, mapping: Mapping, variables: Variables, loops: Indices
    ) -> list[Chain]:
        """The Python frames that each frame of the evaluation loop stands for, outermost first."""
        history, stacks, binary = samples.history, samples.stacks, mapping.binary
        assert binary
        members, site_of_loop = group_rows(stacks.pc[loops])
        sites = [(binary, pc - mapping.bias) for pc in stacks.pc[loops[members]].tolist()]
        for site in sites:
            if site not in self._places:
                self._places[site] = self._evaluator(binary).places(site[1])
        pointers, frames = (
            variables.read(loops, list(places), site_of_loop)
            for places in zip(*map(self._places.__getitem__, sites), strict=True)
        )
        owners = variables.sample_of_frame[loops]
        depths = np.searchsorted(owners, owners, "right") - np.arange(len(loops)) - 1
        groups, numbers = [], np.full(len(loops), NONE)
        for _, rows in rows_by_value(group_rows(pointers, frames)[1]):
            pointer, frame = int(pointers[rows[0]]), int(frames[rows[0]])
            times = samples.times[owners[rows]]
            for number, alike in _by_code(history, pointer, frame, rows, times):
                groups.append((number, pointer, frame, alike))
                numbers[alike] = NONE if number is None else number
        chains: list[Chain] = [()] * len(loops)
        for number, pointer, frame, rows in groups:
            own: Chain = ()
            callers: Sequence[Chain | None] = [None] * len(rows)
            if number is not None:
                code = history.codes[number]
                own = self._chain(history, [history.step(number, pointer - code.start)])
                calls = history.calls(number, frame) if code.minor > 10 else _NO_CALLS
                callers = self._callers(samples, variables, loops[rows], calls)
            for row, above in zip(rows.tolist(), callers, strict=True):
                if above is None and number is not None and depths[row]:
                    outer = int(numbers[row + 1]), int(frames[row + 1])
                    calls = history.calls_below(number, frame, *outer)
                    (above,) = self._callers(samples, variables, loops[row : row + 1], calls)
                if above is None:
                    is_whole = number is None and pointer < _LOWEST_ADDRESS
                    above = self._agreed(samples, owners[row], depths[row], is_whole)
                chains[row] = above + own
        return chains

    def _callers(
        self, samples: _Samples, variables: Variables, loops: Indices, calls: Calls | None
    ) -> Sequence[Chain | None]:
        """The callers of one frame in each of these loops: None where unknown."""
        if not calls:
            return [None] * len(loops)
        history = samples.history
        chain_of = {path: self._chain(history, history.steps(path)) for path in set(calls.paths)}
        if len(chain_of) == 1:
            return [*chain_of.values()] * len(loops)
        samples_of_loops = variables.sample_of_frame[loops].tolist()
        times = samples.times[samples_of_loops].tolist()
        chosen = list(choose_callers(calls, times, lambda it: variables.words_below(loops[it])))
        samples.drawn.update(compress(samples_of_loops, (not is_sure for _, is_sure in chosen)))
        return [chain_of[path] for path, _ in chosen]

    def _agreed(self, samples: _Samples, sample: int, depth: int, is_whole: bool) -> Chain:
        """A loop's outer frames, as far as the sightings around a sample agree on them."""
        history = samples.history
        tid, time = int(samples.tids[sample]), int(samples.times[sample])
        # A sleeping thread's registers cannot be read, but its frames stay as they are.
        if samples.are_asleep and is_whole and len(loops := history.nearest(tid, time)) > depth:
            return self._chain(history, history.steps(loops[depth]))
        around = history.around(tid, time)
        if not samples.stacks.whole[sample] or any(len(loops) <= depth for loops in around):
            around = []
        return self._common(history, [history.steps(loops[depth]) for loops in around], is_whole)

    def _above_cut(self, samples: _Samples, sample: int) -> Chain:
        history = samples.history
        around = history.around(int(samples.tids[sample]), int(samples.times[sample]))
        paths = [list(chain.from_iterable(map(history.steps, loops))) for loops in around]
        return self._common(history, paths, True) if paths else ()

    def _common(self, history: History, paths: list[list[Step]], may_be_whole: bool) -> Chain:
        """The steps that all paths begin with, and a mark where more may follow.

        The last may be a function that they share, without a line, since they differ in that.
        """
        common = []
        for first, *others in zip(*paths, strict=False) if len(paths) > 1 else ():
            if any(step != first for step in others):
                common += [Step(first.code, 0)] * all(step.code == first.code for step in others)
                break
            common.append(first)
        is_whole = may_be_whole and len(paths) > 2 and all(path == common for path in paths)
        mark = () if is_whole else (self._frames.named(PYTHON_FRAMES),)
        return self._chain(history, common) + mark

    def _chain(self, history: History, steps: list[Step]) -> Chain:
        for step in steps:
            if step not in self._frame_of:
                self._frame_of[step] = python_frame(
                    self._frames, history.codes[step.code], step.line, history.main
                )
        return tuple(chain.from_iterable(map(self._frame_of.__getitem__, steps)))


def _by_code(
    history: History, pointer: int, frame: int, rows: Indices, times: Indices
) -> list[tuple[int | None, Indices]]:
    """Split the rows by the code object that held an address at their times."""
    candidates = history.codes_around(pointer, frame)
    first, last = (history.alive_at(candidates, int(time)) for time in (times.min(), times.max()))
    if not candidates or (first == last and first is not None):
        return [(first, rows)]
    numbers = [history.alive_at(candidates, time) for time in times.tolist()]
    return [(it, rows[[each == it for each in numbers]]) for it in dict.fromkeys(numbers)]


def _spliced(
    stacks: Stacks, is_hidden: Mask, loops: Indices, cut: Indices, chains: list[Chain]
) -> Stacks:
    """Put `chains` inside the frames `loops`, and then outside the stacks `cut`."""
    owners = np.repeat(np.arange(len(stacks)), np.diff(stacks.start))
    lengths = np.array(list(map(len, chains)), np.int64)
    added = np.fromiter(chain.from_iterable(map(reversed, chains)), np.uint64)
    ends = stacks.start[cut + 1] - 1
    # Frame i sorts at 3i + 1, which leaves room on each side of it.
    beside = np.repeat(np.append(loops, ends), lengths)
    keys = 3 * beside + np.repeat(np.repeat([0, 2], [len(loops), len(cut)]), lengths)
    # A stack keeps its innermost frame if it would have no other.
    is_empty = (
        np.bincount(owners[np.append(np.flatnonzero(~is_hidden), beside)], minlength=len(stacks))
        == 0
    )
    is_hidden[stacks.start[:-1][is_empty]] = False
    kept = np.flatnonzero(~is_hidden)
    order = np.argsort(np.append(3 * kept + 1, keys), kind="stable")
    sources = np.append(kept, beside)[order]
    pcs: Words = np.append(stacks.pc[kept], added | np.uint64(STANDS_FOR_FRAME))[order]
    start = np.searchsorted(owners[sources], np.arange(len(stacks) + 1))
    return Stacks(start, pcs, stacks.cfa[sources], stacks.whole)
