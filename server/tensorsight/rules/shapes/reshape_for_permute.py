from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tensorsight.core.evidence import Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import COPIES, FACTORIES, PERMUTES
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.layouts import reorder_call
from tensorsight.rules.queries.numbers import constant_value
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name

_ARBITRARY_ORDER = FACTORIES - {"rand", "randn"} | PERMUTES | {"parameter"}


@rule("reshape-for-permute", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """`view` or `reshape` is used to exchange two axes.

    Both keep the elements in their order and only cut them differently. The shape looks right and
    the values are scrambled. `permute` moves axes.

    Bad:

    ```python
    windows = torch.randn(8, 48, 5)
    channels_first = windows.view(8, 5, 48)
    ```

    Good:

    ```python
    windows = torch.randn(8, 48, 5)
    channels_first = windows.permute(0, 2, 1)
    ```
    """
    for node in context.ops(("view", "reshape")):
        source = node.inputs[0] if node.inputs else None
        if (
            source is None
            or node.guessed
            or (node.facts.rank or 0) < 2
            or producer(source, COPIES).op in _ARBITRARY_ORDER
        ):
            continue
        order = _by_sizes(source.facts, node.facts) or (None if context.trace else _by_names(context, node))
        # Followed by a transpose, it is a shuffle of channels.
        if not order or any(user.op in PERMUTES for user in context.users(node)):
            continue
        site, used = context.site(node.stack[0]), context.expression_for(source, node.stack)
        infers_size = any(constant_value(item) == -1 for item in ast.walk(site.node))
        if called_name(site.node) != node.op or (len(order) == 2 and infers_size):
            continue
        kept = used or receiver(site)
        call = reorder_call(order)
        fix = kept and edits.fix(
            "reorder_axes", f"use `{call}`", edits.replace(site, edits.atom(kept) + call), subject=call
        )
        name = kept.quoted() if kept else "this tensor"
        message = f"`{node.op}` gives {name} its axes in another order, but leaves the values where they were"
        yield Fault(site.span, message, "scrambles the values", fixes=[fix])


def _by_sizes(before: TensorFacts, after: TensorFacts) -> tuple[int, ...] | None:
    old, new = before.shape or (), after.shape or ()
    if before.rank != after.rank or None in old[1:] or None in new[1:]:
        return None
    return _order(list(old), list(new)) if [n for n in old if n != 1] != [n for n in new if n != 1] else None


def _by_names(context: Context, node: Node) -> tuple[int, ...] | None:
    """As in `b, t, c = x.shape` and then `x.view(b, c, t)`."""
    if (node.facts.rank or 0) < 3:
        return None
    site = context.site(node.stack[0])
    tensor, block = receiver(site), site.file.block_of(site.file.statement_of(site.node))
    earlier = block[: block.index(site.file.statement_of(site.node))]
    match earlier[-1:]:
        case [ast.Assign(targets=[ast.Tuple(elts=names)], value=value)] if tensor and isinstance(
            site.node, ast.Call
        ):
            if ast.unparse(value) in (f"{ast.unparse(tensor.node)}.{read}" for read in ("shape", "size()")):
                old, new = list(map(ast.unparse, names)), list(map(ast.unparse, site.node.args))
                return _order(old, new) if old != new and len(set(old)) == len(old) else None
    return None


def _order(old: Sequence[object], new: Sequence[object]) -> tuple[int, ...] | None:
    unused, order = list(range(len(old))), []
    for size in new:
        at = next((at for at in unused if old[at] == size), None)
        if at is None:
            return None
        unused.remove(at)
        order.append(at)
    return None if unused else tuple(order)
