"""Tells from the source whether code is meant for a GPU."""

from __future__ import annotations

import ast

from tensorsight.rules.context import Site
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.syntax import calls, owners, walk

_DEVICE = frozenset({"cuda", "device", "gpu", "rank"})


def names_device(*expressions: ast.AST) -> bool:
    return has_word(identifiers(*expressions), _DEVICE) or any(map(_is_cuda, walk(*expressions)))


def uses_cuda(site: Site) -> bool:
    """Whether a site's file calls into CUDA, or gives it as a device."""
    tree = site.file.tree
    naming = (site.file.statement_of(node) for node in ast.walk(tree) if _is_cuda(node))
    return bool(owners(tree, "cuda")) or any(
        has_word(identifiers(statement), _DEVICE) or calls(statement, "to", "add_argument")
        for statement in naming
    )


def uses_device(site: Site) -> bool:
    """Whether a site's file puts anything on a device, which may be chosen elsewhere."""
    tree = site.file.tree
    is_given = any(isinstance(node, ast.keyword) and node.arg == "device" for node in ast.walk(tree))
    return is_given or names_device(*calls(tree, "to", "device")) or uses_cuda(site)


def _is_cuda(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and str(node.value).partition(":")[0] == "cuda"
