"""From kernel records to a profile. Live rings and perf.data both come through here."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

import numpy as np

from hpcprof.formats.columns.grouping import remap
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.perf.data_source import LEVELS, decode_sources
from hpcprof.formats.perf.records import Records, SampleBatch
from hpcprof.formats.profile.builder import ProfileBuilder
from hpcprof.profiler.analysis.access.addresses import Addresses
from hpcprof.profiler.analysis.access.loop_accesses import LoopAccesses
from hpcprof.profiler.analysis.access.loop_positions import LoopPositions
from hpcprof.profiler.analysis.access.numa import NumaNodes
from hpcprof.profiler.analysis.batch import Batch, Stream, StreamTable
from hpcprof.profiler.analysis.code.borrowed_callers import borrow_callers
from hpcprof.profiler.analysis.code.hot_code import HotCode
from hpcprof.profiler.analysis.code.sources import HotSources
from hpcprof.profiler.analysis.code.stacks import call_stacks
from hpcprof.profiler.analysis.loops.ceilings import cpu_vector_bits
from hpcprof.profiler.analysis.loops.nests import NestWriter
from hpcprof.profiler.analysis.loops.sightings import Sightings
from hpcprof.profiler.analysis.objects.resolve import DataObjects, forget_shim_accesses
from hpcprof.profiler.analysis.process.address_space import AddressSpace
from hpcprof.profiler.analysis.run_state import RunState, Source
from hpcprof.profiler.analysis.stage import Part, Stage, check_order
from hpcprof.profiler.analysis.store import store
from hpcprof.profiler.events.event import NO_ADDRESS
from hpcprof.profiler.events.stored import semantics_columns
from hpcprof.unwind.access.recovery import Recovery
from hpcprof.unwind.arch import NAMES, architecture
from hpcprof.unwind.host import sample_clock
from hpcprof.unwind.snapshots import Snapshots
from hpcprof.unwind.stack.stitch.stitcher import Saved
from hpcprof.unwind.stack.walker import Walker

_RECENT = 20_000_000_000  # nanoseconds; loading a very large binary's symbols may take that long


class Pipeline:
    """Takes each batch of samples through a list of stages, into the builder's first run."""

    def __init__(
        self, builder: ProfileBuilder, source: Source, run: RunState, last: Sequence[Stage] = ()
    ) -> None:
        """`last` are the caller's own stages, which see each batch once it is stored."""
        self.samples = 0  # automatic events aside
        self._builder, self._source, self._run = builder, source, run
        streams = [stream or Stream("", NO_ADDRESS) for stream in source.streams]
        self._streams = StreamTable(streams)
        self._event = np.array([event_row(builder, stream) for stream in streams])
        self._level = np.array([LEVELS.index(s.level) if s.level else NONE for s in streams])
        origins = run.allocation_contexts
        heap = (source.heap, origins) if source.heap and origins else None
        self._objects = DataObjects(builder, run.frames, heap, source.is_attached)
        self._hot_code = HotCode(builder, run.frames)
        self._stages = [*self._own_stages(), *last]
        check_order(self._stages)

    def _own_stages(self) -> list[Stage]:
        builder, source, run = self._builder, self._source, self._run
        numa_nodes = NumaNodes(
            builder, source.machine, source.can_inspect, source.heap, source.saved
        )
        sources = HotSources(builder, run.frames, self._objects.site_of, source.embed_source)
        decodes, corrects = source.machine.architecture in NAMES, source.corrects_stacks
        stacks, addresses, objects = Part.STACKS, Part.ADDRESSES, Part.OBJECTS
        positions, keys = Part.POSITIONS, Part.KEYS
        on_data = partial(Stage, needs_data=True)
        stages = (
            corrects and Stage(self._borrow_callers, reads=stacks, writes=stacks | keys),
            decodes and on_data(self._find_addresses, reads=addresses, writes=addresses),
            on_data(forget_shim_accesses, writes=addresses),
            decodes and corrects and on_data(self._undo_skid, reads=addresses, writes=stacks),
            on_data(self._objects.fill, reads=addresses | stacks, writes=objects),
            decodes and on_data(self._study_loops, stacks | addresses | objects, writes=positions),
            decodes and on_data(self._sight_loops, reads=stacks | addresses | objects),
            Stage(numa_nodes.fill, reads=addresses, writes=keys),
            Stage(self._add_python_frames, reads=stacks, writes=Part.MIXED_STACKS),
            Stage(self._find_contexts, reads=Part.MIXED_STACKS, writes=keys),
            Stage(self._find_levels, writes=keys),
            Stage(sources.note, reads=Part.MIXED_STACKS | objects),
            Stage(self._store, reads=addresses | objects | positions | keys, writes=Part.VALUES),
        )
        return [stage for stage in stages if stage]

    def feed(self, records: Records) -> None:
        """Take records that follow all earlier ones in time."""
        samples = records.samples
        if (unwanted := self._event[samples.event] == NONE).any():
            samples = samples.take(~unwanted)
        for space, rows in self._run.processes.replay(records.changes, samples.pid, samples.time):
            self._run.python.map_compiled(space)
            batch = self._batch(space, samples if len(rows) == len(samples) else samples.take(rows))
            has_data = batch.samples.has_registers.any() or batch.exact.any()
            for stage in self._stages:
                if has_data or not stage.needs_data:
                    stage.run(batch)

    def finish(self) -> Counter[int]:
        """Store what only the whole run shows. Returns the loops' time by number of threads."""
        machine = self._source.machine
        if machine.architecture not in NAMES:
            return Counter()
        bits = cpu_vector_bits() if self._source.can_inspect else NONE
        return NestWriter(self._builder, self._run.frames, machine, bits).write(self._sightings)

    def add_saved_stacks(self, stacks: Iterable[Saved]) -> None:
        """Call this before feeding the samples among which they were saved."""
        self._walker.stitcher.add_saved(stacks)

    def _batch(self, space: AddressSpace, samples: SampleBatch) -> Batch:
        """Unwind the samples' stacks, and take the addresses that their records give."""
        count, name = len(samples), self._source.machine.architecture
        registers, pointer, walker = samples.registers, np.zeros(count, np.uint64), None
        if name in NAMES and samples.has_registers.any():
            described = architecture(name)
            lacking = max(0, described.register_count - registers.shape[1])
            registers = np.pad(registers, ((0, 0), (0, lacking))) if lacking else registers
            pointer, walker = registers[:, described.sp], self._walker
        snapshots = Snapshots(
            registers, pointer, samples.words, samples.stack_start, samples.stack_words
        )
        given = self._streams.where(samples, lambda it: it.gives_address)
        address = np.where(given, samples.address, np.uint64(0))
        is_recent = self._source.can_inspect and samples.time[-1] > sample_clock.now_ns() - _RECENT
        return Batch(
            space,
            samples,
            snapshots,
            call_stacks(walker, space.code.map, samples, snapshots, is_recent),
            access_site=np.full(count, NONE),
            exact=address != 0,
            thread_local=np.zeros(count, bool),
            address=address,
            asked_for=self._streams.asked_for(samples),
            has_own_stack=self._streams.where(samples, lambda it: it.has_own_stack),
            is_recent=bool(is_recent),
        )

    def _borrow_callers(self, batch: Batch) -> None:
        if not batch.has_own_stack.all():
            is_timer = self._streams.where(batch.samples, lambda it: it.is_time)
            borrow_callers(batch, ~batch.has_own_stack, is_timer)

    def _find_addresses(self, batch: Batch) -> None:
        self._addresses.fill(batch, self._streams, self._source.skid.unlike_cpus)
        batch.sites = self._addresses.recovery.sites

    def _undo_skid(self, batch: Batch) -> None:
        self._addresses.blame_accesses(batch)

    def _study_loops(self, batch: Batch) -> None:
        in_user = np.flatnonzero(batch.asked_for & ~batch.samples.in_kernel)
        in_loops = self._hot_code.note(batch, in_user)
        self._positions.fill(batch, in_loops)
        self._loop_accesses.note(batch, in_loops)

    def _sight_loops(self, batch: Batch) -> None:
        is_timer = self._streams.where(batch.samples, lambda it: it.is_time and it.recovers_address)
        self._sightings.note(batch, is_timer & batch.asked_for & batch.samples.has_registers)

    def _add_python_frames(self, batch: Batch) -> None:
        code, samples = batch.space.code, batch.samples
        mixed = self._run.python.mixed
        batch.mixed_stacks = mixed(code, batch.stacks, batch.snapshots, samples.tid, samples.time)

    def _find_contexts(self, batch: Batch) -> None:
        space, samples = batch.space, batch.samples
        batch.sums.event[:] = self._event[samples.event]
        batch.sums.thread[:] = self._run.threads.rows(space.pid, samples.tid, space.program)
        batch.sums.context[:] = self._run.contexts.of_stacks(space.code, batch.mixed_stacks)

    def _find_levels(self, batch: Batch) -> None:
        levels, flags = decode_sources(batch.samples.data_source)
        implied = self._level[batch.samples.event]
        levels = np.where(implied != NONE, implied, levels)
        if flags.any():
            batch.sums.access[:] |= flags
        if len(seen := np.flatnonzero(np.bincount(levels + 1)[1:]).tolist()):
            rows = np.full(len(LEVELS), NONE)
            rows[seen] = [self._builder.intern("levels", name=LEVELS[level]) for level in seen]
            batch.sums.level[:] = remap(levels, rows)

    def _store(self, batch: Batch) -> None:
        store(self._builder, batch, self._run.timeline)
        self.samples += int(batch.asked_for.sum())

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self._source.machine.architecture)

    @cached_property
    def _sightings(self) -> Sightings:
        described = architecture(self._source.machine.architecture)
        return Sightings(described, self._objects.resolve_addresses)

    @cached_property
    def _positions(self) -> LoopPositions:
        return LoopPositions(self._addresses, self._objects.resolve_addresses)

    @cached_property
    def _loop_accesses(self) -> LoopAccesses:
        return LoopAccesses(self._builder, self._addresses, self._objects.resolve_addresses)

    @cached_property
    def _addresses(self) -> Addresses:
        skid = self._source.skid
        recovery = Recovery(self._source.machine.architecture, skid.instructions, skid.fused)
        return Addresses(self._builder, self._run.frames, recovery, self._source.saved)


def event_row(builder: ProfileBuilder, stream: Stream) -> int:
    """The row of `events` that a stream feeds; NONE for one that takes no samples."""
    if not stream.event:
        return NONE
    flags = {"automatic": stream.automatic, "has_latency": stream.has_latency}
    columns = semantics_columns(stream.semantics) | flags
    return builder.intern("events", name=stream.event, **columns)
