"""The Python name of a block, from the statement that allocated it and the one that freed it."""

import ast
from collections.abc import Callable, Sequence

from hpcprof.formats.profile.schema import TEMPORARY
from hpcprof.profiler.analysis.python.records import Step
from hpcprof.profiler.analysis.python.sources import Function, Script, holds

_LONGEST_NAME = 60


def block_name(
    allocated: Sequence[Step],
    site: int,
    freed: Sequence[Step],
    script_of: Callable[[str], Script],
    outermost: int = 0,
) -> str:
    """Stacks are outermost first, and `freed` is empty if the block lives on.

    A block that its own statement frees is a temporary. Any other goes by the statement's target,
    or by that of the caller to which the function returns it. So the result of `c = a * b + d` is
    `c` even where NumPy adds in place, to the block that it allocated for the product.
    """
    name = ""
    for depth in range(site, outermost - 1, -1):
        step = allocated[depth]
        statement, function = script_of(step.code.file).statement_at(step.position)
        is_in_call = len(freed) > depth and _is_same_call(allocated, freed, depth)
        if statement is None:
            break
        targets = _targets(statement, step)
        is_freed_here = is_in_call and holds(statement, freed[depth].position)
        if is_freed_here and not _replaces(targets, freed[depth]):
            return name or TEMPORARY
        name = _spelling(targets[0]) if targets else name
        is_returned = isinstance(statement, ast.Return) or _returns(function, targets)
        is_expression = step.code.name in ("<lambda>", "<listcomp>", "<dictcomp>", "<genexpr>")
        if (is_in_call and targets) or not (is_returned or is_expression):
            break
    return name


def call_name(step: Step, script_of: Callable[[str], Script]) -> str:
    """For a block that a statement like `loss.backward()` leaves behind in no variable."""
    match script_of(step.code.file).statement_at(step.position)[0]:
        case ast.Expr(value=ast.Call(func=called)):
            return f"{_spelling(called)}()"
    return ""


def _is_same_call(allocated: Sequence[Step], freed: Sequence[Step], depth: int) -> bool:
    callers = zip(allocated[:depth], freed, strict=False)
    return allocated[depth].code == freed[depth].code and all(a[:2] == b[:2] for a, b in callers)


def _targets(statement: ast.stmt, step: Step) -> list[ast.expr]:
    """What the statement assigns the value at `step` to."""
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return [statement.target]
    if not isinstance(statement, ast.Assign):
        return []
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        pairs = zip(target.elts, value.elts, strict=False)
        own = [each for each, part in pairs if holds(part, step.position)]
        if len(own) == 1 and len(target.elts) == len(value.elts):
            return [*own, *statement.targets]
    return statement.targets


def _replaces(targets: Sequence[ast.expr], freeing: Step) -> bool:
    """Whether the block was freed by a later run of the assignment, and not copied by this one."""
    if not targets or isinstance(targets[0], ast.Subscript):
        return False
    if freeing.position.column is None:
        return freeing.is_store
    return any(holds(target, freeing.position) for target in targets)


def _returns(function: Function | None, targets: Sequence[ast.expr]) -> bool:
    """Whether every `return` of the function gives just this variable."""
    if not function or not targets or not isinstance(variable := targets[0], ast.Name):
        return False
    values = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
    return bool(values) and all(isinstance(it, ast.Name) and it.id == variable.id for it in values)


def _spelling(target: ast.expr) -> str:
    """Names alone: a subscript may hold a constant, and a profile keeps no source text."""
    match target:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=owner, attr=name):
            return f"{_spelling(owner)}.{name}"
        case ast.Subscript(value=owner):
            return f"{_spelling(owner)}[]"
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return " or ".join(map(_spelling, parts))[:_LONGEST_NAME]
        case ast.Starred(value=inner):
            return _spelling(inner)
    return "(...)"
