"""The `summary` view: the answer first, on one screen."""

import os

import numpy as np

from hpcprof.formats.columns.grouping import lookup
from hpcprof.formats.columns.table import NONE
from hpcprof.formats.profile.schema import Role
from hpcprof.profiler.presentation.names import without_end
from hpcprof.profiler.presentation.report import Column, FinePrint, Report, Row
from hpcprof.profiler.query.loops import LoopNests
from hpcprof.profiler.query.memory import peaks
from hpcprof.profiler.query.query import Query
from hpcprof.profiler.query.time_split import split_time
from hpcprof.profiler.report.caveats import losses, method
from hpcprof.profiler.report.options import Options
from hpcprof.profiler.report.views.findings import finding_rows
from hpcprof.profiler.report.views.memory import peak_sentence, was_killed, what_filled_it
from hpcprof.profiler.report.views.regions import serial_fraction
from hpcprof.profiler.report.views.summary import answers, limits, parallel, tables, time_notes
from hpcprof.profiler.report.views.summary.leads import (
    OPENS,
    Lead,
    in_order,
    main_finding,
    of_findings,
)
from hpcprof.profiler.report.views.summary.rank_subsample import subsample
from hpcprof.profiler.report.views.summary.sample_parts import SampleParts

_ROWS = 6  # of each table, at most
_SCREEN = (120, 24)
_COMMAND_WIDTH = 60
_NOTABLE_HEAP = 16 << 20
_FEWEST_SAMPLES = 10  # with fewer, even the largest share may be chance
_WORTH_A_WORD, _NOTABLE_OVERHEAD = 0.005, 0.05


def build(query: Query, options: Options) -> Report:
    limit = options.limit or _ROWS
    by_rank, members = query, options.members(query)
    whole, studied, compared, of_subsample = subsample(query, members)
    query, nests = whole, LoopNests(whole)
    is_arithmetic = np.array([nest.limit in limits.ARITHMETIC for nest in nests.rows], bool)
    in_arithmetic = lookup(is_arithmetic, nests.of_sums, False)
    if not query.selection.filters:  # a runtime's polling is neither hot code nor hot data
        is_work = query.activity.is_work[query.sums.context]
        query, in_arithmetic = query.only(is_work), in_arithmetic[is_work]
    parts = SampleParts(query, whole, in_arithmetic)
    split, found, by_limit = (
        split_time(query),
        finding_rows(studied),
        limits.shares_by_limit(whole, nests),
    )
    data = tables.objects(query, parts, limit)
    code = tables.functions(query, parts, limit, compared)
    phases = tables.phases(studied)
    slow_rank, of_job = parallel.slow_rank(by_rank, members, split)
    # Only whole runs know what the samples miss, and whether threads had CPUs.
    run = by_rank if query.profile.cut_from is None else Query(query.profile.cut_from)
    of_run = split if run is by_rank else split_time(run)
    waiting = parallel.waiting(whole, split, of_run)

    heaps = peaks(query.profile)
    runs, machine = query.profile.runs, query.machines[0]
    statuses = [status for status in runs.exit_status.tolist() if status != NONE]
    fields = {
        "command": runs.command[0],
        "host": machine.host or None,
        "cpu": machine.cpu_model or None,
        "runs": len(runs),
        "threads": len(query.profile.threads),
        "exit_status": max(statuses, default=None),
        "complete": bool(runs.complete.all()),
        **split.fields(),
        "serial_fraction": serial_fraction(query),
        "peak_bytes": heaps[0].bytes if heaps else None,
        **losses(query),
        **{f"{name}_share": share for name, share in parts.shares.items()},
        "limits": by_limit,
        **of_job,
        "findings": found,
    }
    leads = [answers.unsampled_time(run, of_run, is_span=run is not by_rank)]
    if 0 < query.total_samples < _FEWEST_SAMPLES and query.is_time:
        leads.append(answers.too_few(query))
        data.columns = code.columns = []
    else:
        leads += [
            *of_findings(found),
            slow_rank or waiting,
            answers.kernel_time(query, parts, found),
            in_mathematics := answers.mathematics_time(query, parts),
        ]
        held_back = limits.main_limit(whole, nests, found)
        costliest = answers.costliest(
            query, parts, code.rows, bool(held_back or in_mathematics or main_finding(found))
        )
        leads += [limits.division(by_limit), held_back, costliest]
    has_large_heap = bool(heaps) and heaps[0].bytes >= _NOTABLE_HEAP
    if has_large_heap and was_killed(query, heaps[0]):
        leads.insert(0, Lead.of(OPENS, what_filled_it(query, heaps[0]), "memory"))
    offered = {
        "findings": found,
        "loops": nests.rows,
        "ranks": of_job,
        "regions": len(query.profile.regions),
        "waits": waiting,
        "objects": (query.sums.object != NONE).any(),
        "levels": len(query.profile.levels),
        "memory": has_large_heap,
        "contexts": True,
    }
    further = [view for view, has_rows in offered.items() if has_rows]
    ranked = {"objects": data, "functions": code}
    notes = [*time_notes.describe(query, split), *_fine_print(query, parts), of_subsample]
    if heaps:
        sentence = peak_sentence(heaps[0], len(heaps) > 1)
        notes.insert(0, sentence if has_large_heap else FinePrint(sentence))
    phase_lines = len(phases.rows) and len(phases.rows) + 2
    return Report(
        _title(query, fields) + time_notes.brief(query, split),
        [Column(key) for key in ("part", "share", "seconds", "value", "samples")]
        + [Column(key) for key in ("object", "object_kind", "object_site", "function", "site")],
        [{"part": part, **row} for part, table in ranked.items() for row in table.rows],
        list(filter(None, notes)),
        fields,
        in_order(leads),
        {**ranked, "phases": phases},
        width=_SCREEN[0],
        height=None if options.limit else _SCREEN[1] + phase_lines,
        hint=f"More: --view {' | '.join(further)}"
        + "; --from, --to for a phase" * bool(phases.rows),
    )


def _fine_print(query: Query, parts: SampleParts) -> list[str]:
    notes = [FinePrint(parts.sentence()), method(query)] if query.total_samples else []
    tracking = query.values.sum(where=query.code.contexts_with(Role.PROFILER)[query.sums.context])
    if (overhead := query.share(tracking)) >= _WORTH_A_WORD:
        sentence = f"{overhead:.0%} of the {query.subject} is our own heap tracking."
        notes.append(sentence if overhead >= _NOTABLE_OVERHEAD else FinePrint(sentence))
    return notes


def _title(query: Query, fields: Row) -> str:
    title = fields["command"] or "Profile"
    if len(title) > _COMMAND_WIDTH:  # the program's folder says less than its arguments
        program, space, arguments = title.partition(" ")
        title = without_end(os.path.basename(program) + space + arguments, _COMMAND_WIDTH)
    hosts = {machine.host for machine in query.machines}
    if fields["runs"] > 1:
        title += (
            f", {fields['runs']:,} {'ranks' if (query.profile.runs.rank != NONE).all() else 'runs'}"
        )
    if any(hosts):
        title += f" on {fields['host'] if len(hosts) == 1 else f'{len(hosts):,} hosts'}"
    if fields["exit_status"]:
        title += f" (exit status {fields['exit_status']})"
    return title
