"""A profile: the tables that every view queries."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

from hpcprof.formats.columns.table import Table
from hpcprof.formats.profile import heap_schema, loop_schema
from hpcprof.formats.profile import schema as tables

Rows = TypeVar("Rows", bound=Table)
_RUNS_KEPT = 8


class _Member(Generic[Rows]):
    def __init__(self, kind: type[Rows]) -> None:
        self.kind = kind

    def __set_name__(self, owner: "type[Profile]", name: str) -> None:
        self.name = name
        owner.schema[name] = self.kind

    @overload
    def __get__(self, profile: None, owner: type) -> Self: ...
    @overload
    def __get__(self, profile: "Profile", owner: type) -> Rows: ...
    def __get__(self, profile: "Profile | None", owner: type) -> "Self | Rows":
        if profile is None:
            return self
        table = vars(profile)[self.name] = profile[self.name]  # later reads skip this call
        return cast(Rows, table)


class Profile:
    """A profile's tables, loaded on first use. Each is declared after those that it refers to."""

    schema: ClassVar[dict[str, type[Table]]] = {}

    runs = _Member(tables.Runs)
    rates = _Member(tables.Rates)
    notes = _Member(tables.Notes)
    events = _Member(tables.Events)
    threads = _Member(tables.Threads)
    modules = _Member(tables.Modules)
    files = _Member(tables.Files)
    functions = _Member(tables.Functions)
    frames = _Member(tables.Frames)
    contexts = _Member(tables.Contexts)
    objects = _Member(tables.Objects)
    types = _Member(tables.Types)
    fields = _Member(tables.Fields)
    allocations = _Member(tables.Allocations)
    heaps = _Member(heap_schema.Heaps)
    heap_levels = _Member(heap_schema.HeapLevels)
    heap_holders = _Member(heap_schema.HeapHolders)
    sites = _Member(tables.Sites)
    loops = _Member(tables.Loops)
    instructions = _Member(tables.Instructions)
    walks = _Member(tables.Walks)
    nests = _Member(loop_schema.Nests)
    nest_code = _Member(loop_schema.NestCode)
    nest_arrays = _Member(loop_schema.NestArrays)
    ceilings = _Member(loop_schema.Ceilings)
    source_lines = _Member(tables.SourceLines)
    sources = _Member(tables.Sources)
    levels = _Member(tables.Levels)
    sums = _Member(tables.Sums)
    footprints = _Member(tables.Footprints)
    positions = _Member(tables.Positions)
    sleeps = _Member(tables.Sleeps)
    regions = _Member(tables.Regions)
    energy_zones = _Member(tables.EnergyZones)
    samples = _Member(tables.Samples)

    def __init__(
        self,
        load: Callable[[str], Table],
        load_samples_of: Callable[[int], tables.Samples] | None = None,
        load_pieces: Callable[[], Iterable[tables.Samples]] | None = None,
        cut_from: "Profile | None" = None,
    ) -> None:
        self.cut_from = cut_from  # the whole run, if this profile is a span of it
        self.load = load  # reads a table anew, without keeping it
        self._tables: dict[str, Table] = {}
        self._samples_of = load_samples_of and lru_cache(_RUNS_KEPT)(load_samples_of)
        self._load_pieces = load_pieces

    def samples_of(self, run: int) -> tables.Samples:
        """One run's samples, perhaps with others. A whole job's need not fit in memory."""
        return self._samples_of(run) if self._samples_of and len(self.runs) > 1 else self.samples

    def sample_pieces(self) -> Iterable[tables.Samples]:
        """All the samples, some at a time."""
        if self._load_pieces and "samples" not in self._tables:
            return self._load_pieces()
        return [self.samples]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Profile":
        """A profile of these tables; the rest are empty."""
        return cls(lambda name: given[name] if name in given else cls.schema[name]())

    def replacing(self, **tables: Table) -> "Profile":
        """The same profile, but for these tables."""
        return Profile(
            lambda name: tables[name] if name in tables else self[name],
            self._samples_of,
            self._load_pieces,
            self.cut_from,
        )

    def __getitem__(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = self.load(name)
        return self._tables[name]
