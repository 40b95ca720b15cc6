"""Advice in the terms of NumPy, for findings whose line is Python's."""

import re

import numpy as np

from hpcprof.formats.columns.table import NONE, Array
from hpcprof.formats.profile.schema import TEMPORARY
from hpcprof.profiler.findings.finding import Advice, Finding
from hpcprof.profiler.query.python import ArrayLayout, array_layout, is_pythons, script_line
from hpcprof.profiler.query.query import Query

# The problem and the cure of a case of `needless-copy`.
ARRAY_COPY = (
    "the line makes an array and copies it, again and again",
    "At {at}, use a view in place of the copy (asarray, astype(copy=False), ravel), or write the "
    "result where it belongs with out=.",
)
# NumPy copies slices through small buffers of its own, whatever becomes of the result.
BUFFERS_OPERANDS = re.compile(r"npyiter_copy_(to|from)_buffers")
_BLOCKED_REDUCTION = re.compile(r"\w+_pairwise_sum")
_IN_PLACE = (
    "Make the array once, ahead of the loop, and compute into it at {at}: with out=, as in "
    "np.multiply(a, b, out=c), or with an in-place operator such as +=. If a library makes it, "
    "hpcprof-py tune tries keeping freed memory."
)
_CURES = {
    "allocation-churn": _IN_PLACE,
    "bandwidth-bound": "Each NumPy operation at {at} is a pass over memory. Make fewer: work in "
    "place (out=, +=), on slices that fit in cache, or fuse them with Numba or numexpr. float32 "
    "halves the bytes.",
    "page-faults": "Make fewer new arrays at {at}: reuse one with out=, or work in place (+=). "
    "hpcprof-py tune tries keeping freed memory, and huge pages.",
    "random-access": "Sort the indices that {at} uses, or group them by block, so that nearby "
    "elements are used together. A smaller dtype keeps more of the array in cache.",
}
# What these ask for is a change to the loop, which is a library's.
_OF_NATIVE_SOURCE = ("scalar-loop", "cold-fields")


def is_actionable(query: Query, finding: Finding) -> bool:
    """Whether the author of the script, if it is one, can cure it."""
    if script_line(query, finding.rows) is None:
        return True
    is_interpreters = finding.objects and not is_pythons(query, finding.objects[0])
    return finding.facts.kind not in _OF_NATIVE_SOURCE and not is_interpreters


def is_asked_for(query: Query, rows: Array) -> Array:
    """By row: whether the script's line does this itself, or through one function like np.append.

    What a library does deeper down is its algorithm, which the script cannot change.
    """
    code, contexts = query.code, query.sums.context[rows]
    distinct, inverse = np.unique(contexts, return_inverse=True)
    below = (code.frames(it)[len(code.frames(code.own_context[it])) :] for it in distinct.tolist())
    return np.array([code.is_python_frame[it].sum() <= 1 for it in below], bool)[inverse]


def continues_its_sweep(query: Query, loop: int) -> bool:
    """NumPy sums a long sweep in short blocks, which are no tiles: none is visited again."""
    function = query.code.function(int(query.profile.loops.frame[loop]))
    return bool(_BLOCKED_REDUCTION.match(function or ""))


def in_python(query: Query, finding: Finding, advice: Advice, at: str) -> Advice:
    """The advice for a script; or as it is, if the finding is not in one."""
    subject, kind = finding.objects[0] if finding.objects else NONE, finding.facts.kind
    if not is_pythons(query, subject) or not _is_in_script(query, finding.rows):
        return advice
    if layout := array_layout(query, subject):  # other buffers, such as tensors, have none
        objects = query.profile.objects
        what = "temporary" if objects.name[subject] == TEMPORARY else "array"
        evidence = f"The {what} is {objects.type[subject]}. {advice.evidence}"
        advice = advice._replace(evidence=evidence)
        if kind in ("stride", "cache-conflict") and len(layout.shape) > 1:
            return _across_its_order(layout, advice, at, kind == "stride")
    return advice._replace(cure=_CURES[kind].format(at=at)) if kind in _CURES else advice


def _is_in_script(query: Query, rows: Array) -> bool:
    return not len(rows) or script_line(query, rows) is not None


def _across_its_order(layout: ArrayLayout, advice: Advice, at: str, is_stride: bool) -> Advice:
    stored, read, axis, order = "rows", "columns", "last", "F"
    if layout.is_column_major:
        stored, read, axis, order = "columns", "rows", "first", "C"
    how = f"by {read}" if len(layout.shape) == 2 else f"across its {axis} axis"
    cure = (
        f"At {at}, work along the {axis} axis, or pass the whole array with axis= in place of a "
        f"loop over its {read}. If all uses go this way, create it with order='{order}'."
    )
    if not is_stride:
        return advice._replace(cure=f"{cure} Or make its {axis} axis 8 elements longer.")
    return Advice(f"it is stored by {stored} but used {how}", advice.evidence, cure)
