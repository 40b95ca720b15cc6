"""The tables of a profile. Times are nanoseconds since the run began, unless stated."""

from enum import IntEnum, IntFlag

from hpcprof.formats.columns.table import (
    NONE,
    Table,
    address,
    flag,
    integer,
    measured,
    reference,
    required,
    text,
)

ROOT = 0  # the context above all others
SKIPPED = "[skipped blocks]"  # the object of all heap blocks that the shim did not follow
TRUNCATED = "[truncated]"  # the outermost frame of a stack that did not reach its entry point
KERNEL = "[kernel]"  # the innermost frame of a sample taken in the kernel
UNKNOWN = "[unknown]"  # an address in no mapping
GENERATED = "[generated code]"
PYTHON_FRAMES = "[Python frames]"  # in place of those that are unknown
PYTHON_OBJECTS = "[Python objects]"  # the context of the interpreter's own small blocks
TEMPORARY = "[temporary]"  # the name of a block that the Python statement which made it also frees
HEAP_TRACKING = "[heap tracking]"  # the innermost frame of a sample taken in our own shim
REGION = "[parallel region]"  # the frame that a whole OpenMP team's stacks hang under


class Runs(Table):
    """One row per recording; a merged profile has several."""

    command = text()  # quoted as for a shell, with secrets masked
    machine = text()  # JSON: host, CPU, caches, nodes, kernel
    sampler = text()  # "kernel", "shim" or "perf.data"
    usable_cpus = text()  # "0-3": those of the job's cpuset, whatever its binding
    rank = integer(NONE)
    ranks = integer(NONE)  # how many the job has
    started = integer()  # nanoseconds since 1970
    complete = flag()  # the recorder finished the file
    growing = flag()  # set by the reader: the recorder was still writing it
    span_start = measured()  # these two are set by the reader: the seconds that it has cut out
    span_end = measured()
    exit_status = integer(NONE)  # 128 + N for signal N
    wall_seconds = measured()
    user_seconds = measured()
    kernel_seconds = measured()
    paused_seconds = measured()  # left out of every other time, the samples' included
    cpu_limit = measured()  # of its cgroup, in CPUs
    throttled_seconds = measured()  # by that limit, summed over CPUs
    recorder_seconds = measured()  # CPU time that recording took, outside the program
    lost_samples = integer()
    lost_records = integer()  # of mappings and threads
    throttles = integer()
    heap_gaps = integer()  # times that the heap log was full and events were dropped
    dwarf_errors = integer()  # reads of debug information that failed


class Rates(Table):
    """The timer's samples at each rate, where the recorder chose the rates."""

    run = required("runs")
    frequency = integer()
    samples = integer()


class Notes(Table):
    """What a reader must know to trust the figures: one plain sentence each."""

    key = ("text",)
    text = text()


class Events(Table):
    key = ("name",)
    name = text()
    unit = text()  # of `Sums.value`: "nanoseconds", "count" or "microjoules"
    basis = text()  # of its addresses: "recovered", "hardware", "page fault", "watchpoint" or none
    ip_position = text()  # "at" the instruction that caused a sample, just "after" it, or "skidded"
    has_own_stack = flag()  # a sample's stack is that of the access, and not of a later interrupt
    only_stores = flag()
    least_latency = integer()  # only loads slower than this many cycles are sampled
    automatic = flag()  # added by the recorder for its own use; not a metric that was asked for
    has_latency = flag()


class Threads(Table):
    run = required("runs")
    pid = integer()
    tid = integer()
    inner_pid = integer(NONE)  # its own view, in a PID namespace inside the recorder's
    inner_tid = integer(NONE)
    name = text()
    process = text()  # the name of its program
    rank = integer(NONE)  # where one run holds many ranks; otherwise see the run's
    start = integer(NONE)
    end = integer(NONE)
    start_function = text()  # the one given to pthread_create
    cpus = text()  # "0-3": its affinity, as last seen
    running = integer(NONE)
    preempted = integer(NONE)  # it could have run, but had no CPU
    asleep = integer(NONE)


class Modules(Table):
    key = ("path", "build_id")
    path = text()
    build_id = text()  # hexadecimal
    is_python = flag()  # a source file that an interpreter ran
    is_unread = flag()  # its file was absent, unreadable or of another build


class Files(Table):
    key = ("path",)
    path = text()


class Functions(Table):
    key = ("module", "name", "symbol")
    module = reference("modules")
    name = text()  # demangled; "module+0x1f0" where there is no symbol
    symbol = text()  # as the linker knows it, where that differs
    has_symbol = integer(NONE)  # 0 if its name is only an address; NONE in older files
    size = integer(NONE)  # bytes of code, where it is known and not inlined


class Role(IntEnum):
    """Whose code a frame is. These numbers are stored, so they never change."""

    USER = 0  # the program, and the libraries that were built for it
    SYSTEM_LIBRARY = 1  # any other library of the operating system's packages, such as a BLAS
    HEADER_LIBRARY = 2  # library code that is compiled into its caller: std::vector, Eigen, Kokkos
    LANGUAGE = 3  # the libraries of C, C++ and Fortran, the vDSO, and Python with its packages
    LOADER = 4  # the dynamic loader
    START_UP = 5  # what calls `main`, or a thread's function
    RUNTIME = 6  # the libraries of MPI and OpenMP
    KERNEL = 7
    PROFILER = 8  # our shim
    GENERATED = 9  # code in no file, as a JIT compiler makes
    # The rest are synthetic frames, which stand for no code.
    TRUNCATED = 10
    REGION = 11
    UNKNOWN = 12

    @property
    def label(self) -> str:
        """As reports spell it."""
        return self.name.lower().replace("_", "-")


class Frames(Table):
    """A source-level frame. One instruction has several when its function was inlined."""

    key = ("function", "address", "file", "line", "inlined")
    function = required("functions")
    address = address()  # as linked, in the function's module; 0 except in the innermost frame
    file = reference("files")
    line = integer()
    inlined = flag()  # into the frame above
    role = integer(NONE)  # a `Role`; NONE in older files


class Contexts(Table):
    """The calling-context tree. Row 0 is the root, and a parent precedes its children."""

    key = ("parent", "frame")
    parent = reference("contexts")
    frame = reference("frames")


class Objects(Table):
    key = ("kind", "name", "context", "module", "variable")
    kind = text()  # "heap", "static", "stack" or "mapping"
    name = text()  # the variable or the mapped file, where known
    type = text()
    context = reference("contexts")  # where it was allocated or mapped
    site = reference("frames")  # the frame of that context in the user's own code
    module = reference("modules")  # of a static
    variable = integer()  # disambiguates a name: a static's linked address, a local's checksum
    scope = text()  # the function that declares a variable, or else its source file
    size = integer(NONE)  # bytes in its largest block
    start = integer()  # where in its block a part of a pool begins
    same_as = integer(NONE)  # only in a file: the row that readers put in this one's place


class Types(Table):
    """A structure, class or derived type. Without debug information it has a size but no name."""

    key = ("name", "size", "digest")
    name = text()
    size = integer()
    digest = integer()  # a checksum of a named type's fields; 0 in older files


class Fields(Table):
    """The members and padding that cover a named type; of an unnamed one, the offsets sampled."""

    key = ("type", "offset", "name")
    type = required("types")
    offset = integer()
    name = text()  # "particle.position.x", or "+0x18" in an unnamed type; empty for padding
    size = integer()
    declared = text()  # the member's own type


class Allocations(Table):
    """Blocks by allocation context. The row without a context sums those too minor to keep."""

    run = required("runs")
    context = reference("contexts")
    site = reference("frames")
    blocks = integer()
    bytes = integer()
    freed_blocks = integer()
    freed_bytes = integer()
    skipped_blocks = integer()  # of `blocks`, about how many were not followed but estimated
    largest = integer()


class Sites(Table):
    """An instruction that accesses memory."""

    key = ("frame", "is_store")
    frame = required("frames")
    instruction = text()
    width = integer()  # bytes
    is_store = flag()


class Loops(Table):
    """The innermost loop around hot instructions."""

    key = ("frame",)
    frame = required("frames")  # of its last instruction
    first_line = integer()  # in the file of that instruction's line
    last_line = integer()
    has_calls = flag()
    has_inner_loop = flag()


class Instructions(Table):
    """The instructions of hot loops, and other hot instructions."""

    key = ("frame",)
    frame = required("frames")  # the innermost, which has its address
    line = required("frames")  # the innermost in the user's own code
    text = text()
    loop = reference("loops")


class Step(IntFlag):
    """How an access in a loop finds its next address."""

    STEADY = 1  # by a constant stride, which may be 0
    INDIRECT = 2  # from a value that the loop loads
    CHASES = 4  # from a pointer in the previous element
    WRITTEN = 8  # the loop stores to this address, here or in another instruction


class Walks(Table):
    """The accesses of one iteration of a loop, sampled or not, while it worked on a hot object."""

    loop = required("loops")
    subject = required("objects")  # that hot object
    site = required("sites")
    object = reference("objects")  # what this access touched
    step = integer()  # `Step` flags
    stride = integer()  # bytes from one access to the next, unrolling undone
    copies = integer(1)  # strides in one iteration
    address = address()  # 0 where unknown
    offset = integer(NONE)  # of that address in its block
    reach = integer(NONE)  # bytes from its lowest to its highest address in a few samples
    rounds = integer(NONE)  # the loop's greatest remaining trip count in those samples


class SourceLines(Table):
    """The lines around hot ones, in files that were not newer than their binary."""

    key = ("module", "file", "line", "checksum")
    module = required("modules")
    file = required("files")
    line = integer()
    checksum = text()  # the whole file's SHA-256, in hexadecimal


class Sources(Table):
    """The text of the lines in `SourceLines`, if it was asked for."""

    key = ("module", "file", "line")
    module = required("modules")
    file = required("files")
    line = integer()
    text = text()


class Access(IntFlag):
    """What hardware says of a sampled access, beside its level."""

    LOAD = 1
    STORE = 2
    HITM = 4
    TLB_MISS = 8
    LOCKED = 16
    BORROWED_CONTEXT = 32


class Levels(Table):
    key = ("name",)
    name = text()  # "L1", "local-memory" and so on


class Sums(Table):
    """Samples that agree in every key column. Rows may repeat a key, so queries add them up."""

    key = (
        *("event", "thread", "context", "object", "site", "field"),
        *("level", "access", "cpu_node", "page_node"),
    )
    event = required("events")
    thread = required("threads")
    context = required("contexts")
    object = reference("objects")
    site = reference("sites")
    field = reference("fields")
    level = reference("levels")
    access = integer()  # `Access` flags
    cpu_node = integer(NONE)
    page_node = integer(NONE)
    samples = integer()
    value = integer()  # the sum of their periods, in the event's unit
    latency = integer()  # the sum of their weights


class Footprints(Table):
    """How far apart one thread's sampled accesses lay, by site and object, in one batch.

    A merge pools rows of like span, and keeps the sum of `samples` - 1: the pairs compared.
    """

    thread = required("threads")
    site = reference("sites")
    object = reference("objects")
    samples = integer()  # those with an exact address
    span = integer()  # bytes from the lowest to the highest


class Positions(Table):
    """Where a parallel loop stood in each of its arrays, at some samples that name no object."""

    sum = required("sums")  # the sample's
    object = required("objects")
    site = required("sites")  # one of the loop's accesses to it
    time = integer()
    period = integer()  # includes that of skipped samples; split among the loop's arrays
    address = address(distance="offset")
    offset = integer()  # of that address in its block


class Sleeps(Table):
    """Where threads were found asleep. Weights share out `Threads.asleep`, and are no CPU time."""

    thread = required("threads")
    context = required("contexts")
    weight = integer()


class Regions(Table):
    """An OpenMP parallel region in one calling context. Several rows may have the same context."""

    run = required("runs")
    pid = integer()
    context = required("contexts")  # its innermost frame is REGION
    body = required("frames")  # the start of the function that the team runs
    nested = flag()
    team = integer()  # threads, at most
    entries = integer()
    wall = integer()  # from fork to join, summed over entries


class EnergyZones(Table):
    """What a host used during a run, other programs included. A run's zones do not overlap."""

    run = required("runs")
    name = text()
    joules = measured()


class Samples(Table):
    """Every sample; read only when a view needs it."""

    sum = required("sums", searched=True)
    time = integer()  # rounded down to a multiple of 1,024
    cpu = integer(NONE)
    period = integer()
    latency = integer()
    address = address(distance="offset")  # of the data; 0 where unknown
    offset = integer(NONE)  # of that address in its block
