"""Reads the calls that build a DataLoader."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.hints.loops import scope_of
from tensorsight.static.syntax.tree import argument

_LOADERS = frozenset({"torch.utils.data.DataLoader", "torch.utils.data.dataloader.DataLoader"})


def shuffled_loaders(context: Context) -> Iterator[tuple[Site, ast.Call]]:
    """The loaders that are surely for training, and whose options are all in sight."""
    for file, call, name in context.usage.calls:
        if name in _LOADERS and isinstance(call, ast.Call) and all(item.arg for item in call.keywords):
            match argument(call, 2, "shuffle"):
                case ast.Constant(value=True):
                    yield Site(file, call), call


def dataset_parts(loader: Site, call: ast.Call) -> list[ast.expr]:
    """A loader's data set, and the value of each assignment in its function that leads to it."""
    dataset = argument(call, 0, "dataset")
    if dataset is None:
        return []
    parts, names = [dataset], _names_in(dataset)
    assignments = [node for node in ast.walk(scope_of(loader)) if isinstance(node, ast.Assign)]
    for assignment in sorted(assignments, key=lambda node: -node.lineno):
        if assignment.lineno < call.lineno and names & _names_in(assignment.targets[0]):
            parts.append(assignment.value)
            names |= _names_in(assignment.value)
    return parts


def _names_in(expression: ast.expr) -> set[str]:
    return {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
