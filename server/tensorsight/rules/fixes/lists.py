"""The fix for a list that keeps tensors from one backward to the next."""

from __future__ import annotations

import ast

from tensorsight.core.findings import Fix
from tensorsight.rules.context import Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import LOOPS, enclosing
from tensorsight.rules.queries.syntax import owners, path_of, same, walk


def clear_after(backward: Site, kept: Site) -> Fix | None:
    """Clears the list after backward, and with it the lists that are filled and read in step with it."""
    file, loop = backward.file, enclosing(backward, *LOOPS)
    scope = loop.node if loop else file.function_of(backward.node)
    filled = {_last_name(node) for node in (kept.node, *owners(file.tree, "append"))} - {None}
    uses = [backward.to(node) for node in walk(scope) if _last_name(node) in filled]
    emptied = {use.text for use in uses if _is_emptied(use)}
    reads = [use for use in uses if use.span < backward.span.end and use.text not in emptied]
    reads = [use for use in reads if getattr(file.parent(use.node), "attr", None) != "append"]
    own = next((use for use in reads if _last_name(use.node) == _last_name(kept.node)), None)
    if own is None:
        return None
    block = kept.file.block_of(kept.file.statement_of(kept.node))
    beside = {_last_name(node) for statement in block for node in owners(statement, "append")}
    in_step = [
        use
        for use in reads
        if _last_name(use.node) in beside or use.statement == own.statement or _has_same_owner(use, own)
    ]
    names = dict.fromkeys(use.text for use in (own, *in_step))
    # Whatever reads the lists after backward, such as a log, still gets them whole.
    places = [backward.span, *(use.span for use in uses if use.text in names)]
    statements = map(backward.to, file.block_of(file.statement_of(backward.node)))
    last = [item for item in statements if any(map(item.span.contains, places))][-1]
    insert = edits.insert_before if isinstance(last.node, ast.Return) else edits.insert_after
    change = insert(last, *(f"{name}.clear()" for name in names))
    return edits.fix("insert_statement", f"clear `{own.text}` after backward", change)


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _has_same_owner(first: Site, second: Site) -> bool:
    ours, theirs = (path_of(site.node) for site in (first, second) if isinstance(site.node, ast.expr))
    return len(ours) > 1 and len(theirs) > 1 and same(ours[1], theirs[1])


def _is_emptied(use: Site) -> bool:
    parent = use.file.parent(use.node)
    contexts = (getattr(node, "ctx", None) for node in (use.node, parent))
    return (
        any(isinstance(item, ast.Store | ast.Del) for item in contexts)
        or getattr(parent, "attr", "") == "clear"
    )
