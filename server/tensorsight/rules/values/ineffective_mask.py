from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.provenance import KEEPING_VALUES, producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note

_FILLS = ("masked_fill", "setitem", "where")
_NEARLY_ZERO = 1e-4
_VERY_NEGATIVE = -1e4
_WEIGHING = ("matmul", "bmm", "einsum", "mul")


@rule("ineffective-mask", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A mask for a softmax has a value that masks nothing, or is applied after the softmax.

    `1e-9` is nearly zero, which is an ordinary score: `-1e9` was meant. A very negative number that is
    written into the weights, and not into the scores, swamps the weighted sum.

    Bad:

    ```python
    scores, padding = torch.randn(2, 4), torch.eye(2, 4).bool()
    weights = scores.masked_fill(padding, 1e-9).softmax(-1)
    ```

    Good:

    ```python
    scores, padding = torch.randn(2, 4), torch.eye(2, 4).bool()
    weights = scores.masked_fill(padding, -1e9).softmax(-1)
    ```
    """
    for fill in context.ops(_FILLS):
        value = fill.option("2", "1", "value", "other") if fill.op != "setitem" else fill.option("2")
        filled = [node for node in fill.inputs if node.facts.dtype == fill.facts.dtype]
        if not isinstance(value, int | float) or len(filled) != 1 or len(fill.inputs) != 2:
            continue
        if not any(node.facts.dtype == "bool" for node in fill.inputs):
            continue
        site, source = context.site(fill.stack[0]), producer(filled[0], KEEPING_VALUES | {"dropout"})
        users = list(_users(context, fill))
        softmax = next((user for user in users if user.op in ("softmax", "log_softmax")), None)
        if softmax and 0 < abs(value) <= _NEARLY_ZERO:
            text = "-1e4" if fill.facts.dtype == "float16" else "-1e9"
            changes = (edits.replace(item, text) for item in _numbers(site))
            yield Fault(
                site.span,
                f"{value:g} is nearly zero, so the softmax gives the masked scores an ordinary weight",
                "masks nothing",
                [note(softmax.stack, "the softmax")],
                [edits.fix("rewrite", f"mask with {text}", change) for change in changes],
            )
        elif (
            source.op == "softmax" and value <= _VERY_NEGATIVE and any(item.op in _WEIGHING for item in users)
        ):
            written = "minus infinity" if math.isinf(value) else f"{value:g}"
            message = f"{written} is written after the softmax, so it becomes a weight of the sum"
            yield Fault(site.span, message, "too late", [note(source.stack, "mask the scores before this")])


def _users(context: Context, node: Node) -> Iterator[Node]:
    for user in context.users(node):
        yield from _users(context, user) if user.op in KEEPING_VALUES or user.op == "dropout" else (user,)


def _numbers(site: Site) -> Iterator[Site]:
    for item in (site if isinstance(site.node, ast.Call) else site.statement).operands():
        number = item.node.operand if isinstance(item.node, ast.UnaryOp) else item.node
        if isinstance(number, ast.Constant) and isinstance(number.value, float):
            yield item
