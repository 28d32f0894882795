"""Reads identifiers as whole words, for where a name is the only sign of what its author meant."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Set

from tensorsight.rules.queries.syntax import member_of, walk
from tensorsight.static.syntax.tree import Function


def words(identifier: str) -> list[str]:
    """`VGGLoss2_fn` is vgg, loss, 2 and fn."""
    spaced = ""
    for before, letter, after in zip(f" {identifier}", identifier, f"{identifier[1:]} ", strict=False):
        is_capital = letter.isupper() and (before.islower() or after.islower())
        spaced += " " * (is_capital or letter.isdigit() != before.isdigit())
        spaced += letter if letter.isalnum() else " "
    return spaced.lower().split()


def identifiers(*roots: ast.AST | None) -> set[str]:
    """The variables, definitions, keywords and members in some nodes."""
    return set(filter(None, map(_identifier, walk(*roots))))


def has_word(names: Iterable[str | None], wanted: Set[str]) -> bool:
    """Whether one of the names has one of these words, or its plural."""
    found = (word for name in names if name for word in words(name))
    return any(word in wanted or word.removesuffix("s") in wanted for word in found)


def counts_epochs(loop: ast.AST) -> bool:
    """`for epoch in ...` or `range(num_epochs)`, but not `range(steps_per_epoch)`."""
    header = (getattr(loop, part, None) for part in ("target", "iter", "test"))
    counted = (name for name in identifiers(*header) if not has_word([name], {"per"}))
    return has_word(counted, {"epoch", "nepoch"})


def _identifier(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.arg | ast.keyword):
        return node.arg
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.name if isinstance(node, Function | ast.ClassDef) else member_of(node)
