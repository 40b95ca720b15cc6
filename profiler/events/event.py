"""An event, as `record`, `stat` and `list` all see it."""

from dataclasses import dataclass, replace

from formats.perf_attr import EventAttr, SampleType

RECOVERED, HARDWARE, PAGE_FAULT = "recovered", "hardware", "page fault"
MOST_PRECISE = 3
MEMORY_FIELDS = SampleType.ADDR | SampleType.DATA_SRC | SampleType.WEIGHT


@dataclass(frozen=True)
class Part:
    """What an event opens on one PMU."""

    attr: EventAttr  # only the fields that select the event; copy it with `replace`
    pmu: str = ""
    cpus: tuple[int, ...] | None = None  # the only CPUs that have this PMU, or that speak for it
    cpu_wide: bool = False  # cannot follow a process: open it with pid -1 on each of `cpus`
    leader: EventAttr | None = None  # a counting event that must lead its group
    # A derived event adds and subtracts terms. Within a term, parts that are not CPU-wide are the
    # core types of a hybrid CPU: together they make one counter, and their running times add up.
    term: int = 0
    sign: int = 1

    def runs_on(self, cpu: int) -> bool:
        return self.cpus is None or cpu in self.cpus


@dataclass(frozen=True)
class Event:
    name: str
    description: str
    parts: tuple[Part, ...]
    unit: str = "count"  # of the count times `scale`
    scale: float = 1.0
    basis: str = RECOVERED  # of its samples' data addresses; empty if they have none
    sample_fields: int = 0  # `SampleType` bits that its samples add to the usual ones
    level: str = ""  # the memory level of all its samples, where the event implies one
    has_latency: bool = False
    domains_stated: bool = False  # by :u, :k or :h, so they must not be changed
    needs_kernel: bool = False  # happens only in the kernel, so user-only would read zero
    least_precise: int = 0  # opening tries from the attribute's `precise_ip` down to this
    filter_bits: int = 0  # bits of config2 without which the PMU cannot exclude a domain
    period: int | None = None  # its own default rate; with neither, the recorder's
    frequency: int | None = None
    period_step: int = 1  # the hardware takes only multiples of this
    least_period: int = 1
    samples_only: bool = False  # as a plain counter it reads zero, or does not open
    uses_aux: bool = False  # its samples come through the AUX area, and only by period

    @property
    def derived(self) -> bool:
        """Made of several events, so it can be counted but not sampled."""
        return any(part.term for part in self.parts)

    @property
    def cpu_wide(self) -> bool:
        return any(part.cpu_wide for part in self.parts)

    def at_default(self, period: int | None = None, frequency: int | None = None) -> "Event":
        """With this rate, unless its name gave one."""
        stated = self.period or self.frequency
        return self if stated else replace(self, period=period, frequency=frequency)

    def nearest_period(self, period: int) -> int:
        """The period that the hardware will really use when asked for this one."""
        return max(period - period % self.period_step, self.least_period)
