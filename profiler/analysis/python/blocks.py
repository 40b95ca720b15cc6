"""Heap blocks of a Python program: their contexts, sites, names and types."""

from collections.abc import Iterable, Sequence
from functools import partial

from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.formats.profile.schema import PYTHON_OBJECTS, TEMPORARY, TRUNCATED
from hpcprof.profiler.analysis.code.frames import Chain, Frames
from hpcprof.profiler.analysis.heap.heap import Heap
from hpcprof.profiler.analysis.python.names import block_name, call_name
from hpcprof.profiler.analysis.python.records import Origin, Records, Step
from hpcprof.profiler.analysis.python.sources import python_frame, script
from hpcprof.profiler.code.python import is_interpreter, is_library_source
from hpcprof.profiler.shim.abi import PYTHON_BYTES, PYTHON_NODE

_LOOP = "_PyEval_EvalFrameDefault"


def origin_of(addresses: Sequence[int]) -> int | None:
    """The shim's record for an allocation stack, given innermost first, if it has one."""
    is_python = addresses and PYTHON_NODE <= addresses[0] < PYTHON_NODE + PYTHON_BYTES
    return addresses[0] - PYTHON_NODE if is_python else None


class PythonBlocks:
    def __init__(self, builder: ProfileBuilder, frames: Frames, heap: Heap) -> None:
        self.own_context: int | None = None  # of the interpreter's small blocks and arenas
        self._builder = builder
        self._frames = frames
        self._records = Records(heap.python_records)
        self._heap = heap
        self._origins: dict[int, set[int]] = {}  # by the profile's context
        self._sites: dict[int, int] = {}  # by origin: the frame
        self._described: dict[int, tuple[int, Origin | None]] = {}  # by object: its context

    def chains(
        self, origin: int | None, native: tuple[Chain, ...], by_expression: bool = True
    ) -> tuple[Chain, ...]:
        """An allocation's stack, outermost first, with Python's frames for the interpreter's."""
        is_hidden = [is_interpreter(self._path(it)) for it in native]
        if origin is None:
            if not any(is_hidden[-2:]):
                return native
            self.own_context = self._builder.descend([frame := self._frames.named(PYTHON_OBJECTS)])
            return ((frame,),)
        native = native[:-1]  # the node that held the origin
        loops = [at for at, it in enumerate(native) if self._is_loop(it)]
        first = loops[-1] + 1 if loops else is_hidden.index(True) if any(is_hidden) else 0
        steps, is_cut = self._records.stack(self._records.origin(origin).stack)
        main = _main(steps)
        own = [
            python_frame(self._frames, it.code, it.position.line, main, _place(it) * by_expression)
            for it in steps
        ]
        if by_expression and own and own[site := _site(steps)]:
            self._sites[origin] = own[site][0]
        root = (self._frames.named(TRUNCATED),) * is_cut
        return (
            root,
            *own,
            *(it for at, it in enumerate(native) if at >= first and not is_hidden[at]),
        )

    def of_region(self, addresses: Sequence[int], native: list[Chain]) -> Sequence[Chain] | None:
        """The stack of an OpenMP region that Python code has led to, in the frames of samples."""
        if (origin := origin_of(addresses)) is None:
            return None
        # Samples keep the native frames above the interpreter, so the tree would have two roots.
        above = next((native[: at + 1] for at, it in enumerate(native) if self._is_loop(it)), [])
        hidden = self._path(above[-1]) if above and is_interpreter(self._path(above[-1])) else None
        hosts = [it for it in above[:-1] if self._path(it) != hidden]
        # If unwinding ended short of the interpreter, this marks the frames that are missing.
        gap = () if above else (self._frames.named(TRUNCATED),)
        return (gap, *hosts, *self.chains(origin, (gap, *native), by_expression=False))

    def _is_loop(self, chain: Chain) -> bool:
        return bool(chain) and self._frames.facts[chain[0]].function == _LOOP

    def _path(self, chain: Chain) -> str:
        binary = self._frames.facts[chain[0]].binary if chain else None
        return binary.path if binary else ""

    def site(self, context: int, origin: int | None) -> int | None:
        """The frame in the user's script, if this context of the profile is Python's."""
        if origin not in self._sites or origin is None:
            return None
        self._origins.setdefault(context, set()).add(origin)
        return self._sites[origin]

    def has_site(self, context: int) -> bool:
        return context in self._origins

    def adopt(self, row: int, context: int) -> bool:
        """Describe this object, if it is Python's."""
        if context == self.own_context:
            self._builder.revise("objects", row, name=PYTHON_OBJECTS, site=NONE)
            return True
        if context in self._origins:
            self._described.setdefault(row, (context, None))
            self._describe([row])
        return context in self._origins

    def finish(self) -> None:
        self._describe(self._described)
        if self._heap.python_used() > PYTHON_BYTES:
            self._builder.note(
                "The run had more Python stacks than can be followed; "
                "blocks from later ones have only their native stack, and no name."
            )

    def _describe(self, rows: Iterable[int]) -> None:
        """Bring names and types up to date: a later free can show that a block is a temporary."""
        for row in rows:
            context, before = self._described[row]
            origins = [self._records.origin(each) for each in self._origins[context]]
            ended = max(origins, key=lambda it: it.freed_at)
            origin = max(origins, key=lambda it: it.largest)._replace(freed_at=ended.freed_at)
            if origin != before:
                self._described[row] = context, origin
                self._builder.revise("objects", row, name=self._name(ended), type=origin.type)

    def _name(self, origin: Origin) -> str:
        allocated, _ = self._records.stack(origin.stack)
        freed = self._records.stack(origin.freed_at)[0] if origin.freed_at else []
        since = self._frames.live_since
        site, script_of = _site(allocated), partial(script, unchanged_since=since)
        name = block_name(allocated, site, freed, script_of)
        # What the user's statement does not keep may be a variable of the library that it calls.
        for depth in range(site + 1, len(allocated)) if name == TEMPORARY else ():
            function = allocated[depth].code.name
            inner = block_name(allocated[: depth + 1], depth, freed, script_of, outermost=depth)
            if inner not in ("", TEMPORARY) and not function.startswith("<"):
                return f"{inner} in {function}"
        return name or (call_name(allocated[site], script_of) if allocated else "")


def _main(steps: Sequence[Step]) -> str:
    return steps[0].code.file if steps else ""


def _site(steps: Sequence[Step]) -> int:
    """The innermost step in the user's own code, or else the innermost."""
    own = [at for at, it in enumerate(steps) if not is_library_source(it.code.file, _main(steps))]
    return own[-1] if own else len(steps) - 1


def _place(step: Step) -> int:
    """Where in its line an expression is. Its offset changes as bytecode is specialised."""
    _, column, _, end_column = step.position
    return step.offset if column is None else column << 16 | (end_column or 0)
