"""Lookup tables that depend on a profile alone, and that all its queries share."""

from functools import cached_property

import numpy as np

from hpcprof.formats.columns.table import Array
from hpcprof.formats.profile.model import Profile
from hpcprof.formats.profile.schema import SKIPPED
from hpcprof.profiler.query.activity import Activity
from hpcprof.profiler.query.code import Code
from hpcprof.profiler.query.membership import Members
from hpcprof.profiler.query.object_labels import ObjectLabels
from hpcprof.profiler.query.selection import Scope, Selection, resolve
from hpcprof.profiler.system.topology import Machine

_USUAL_LINE = 64  # bytes, where the profile does not say
_SMALLEST_L2 = 256 << 10  # assumed of a machine that does not describe its caches


class ProfileIndex:
    """Each table is built on first use."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.code = Code(profile)
        self.labels = ObjectLabels(profile, self.code)
        self._scopes: dict[Selection, Scope] = {}
        self._members: dict[bool, Members] = {}

    def scope(self, selection: Selection) -> Scope:
        if selection not in self._scopes:
            self._scopes[selection] = resolve(self.profile, self.code, self.labels, selection)
        return self._scopes[selection]

    def members(self, by_host: bool) -> Members:
        if by_host not in self._members:
            self._members[by_host] = Members(self.profile, self.machines, by_host)
        return self._members[by_host]

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.profile, self.code)

    @cached_property
    def machines(self) -> list[Machine]:
        """The machine of each run."""
        texts = self.profile.runs.machine.tolist()
        parsed = {text: Machine.from_json(text) for text in set(texts)}
        return [parsed[text] for text in texts]

    @cached_property
    def line_size(self) -> int:
        """The size of a cache line, in bytes."""
        return next(filter(None, (each.line_size for each in self.machines)), _USUAL_LINE)

    @cached_property
    def page_size(self) -> int:
        """The recorded machine's page size in bytes, or else its architecture's usual one."""
        is_power = any(each.architecture.startswith("ppc64") for each in self.machines)
        usual = 64 << 10 if is_power else 4 << 10
        return next(filter(None, (each.page_size for each in self.machines)), usual)

    @cached_property
    def cache_size(self) -> int:
        """The smallest L2 cache of the recorded machines, in bytes."""
        sizes = (machine.cache_size(2) or _SMALLEST_L2 for machine in self.machines)
        return min(sizes, default=_SMALLEST_L2)

    @cached_property
    def shares_context(self) -> Array:
        """By object: whether another has the same allocation context, or the same lack of one."""
        contexts = self.profile.objects.context + 1
        found: Array = np.bincount(contexts)[contexts] > 1
        return found

    @cached_property
    def is_skipped(self) -> Array:
        """By object: whether it stands for the heap blocks that were not followed."""
        return np.asarray(self.profile.objects.name == SKIPPED)

    @cached_property
    def is_stack(self) -> Array:
        """By object, and last for NONE: whether it is a thread's stack. Named locals are not."""
        objects = self.profile.objects
        return np.append((objects.kind == "stack") & np.isin(objects.name, ("", "stack")), False)
