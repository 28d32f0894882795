from __future__ import annotations

import math
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.failures import failures_of, suspects
from tensorsight.rules.queries.origins import chain
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sizes import SizeOrigin, size_origin
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import shape_text


@rule("reshape-changes-batch", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """`view(-1, n)` is given a width that is not the sample's, and the -1 takes up the difference.

    The reshape passes and so does the layer after it. The loss then fails on a batch size that
    appears nowhere in the code.

    Bad:

    ```python
    maps, head = torch.randn(4, 8, 2, 2), nn.Linear(16, 3)
    loss = F.cross_entropy(head(maps.view(-1, 16)), torch.zeros(4, dtype=torch.long))
    ```

    Good:

    ```python
    maps, head = torch.randn(4, 8, 2, 2), nn.Linear(32, 3)
    loss = F.cross_entropy(head(maps.view(-1, 32)), torch.zeros(4, dtype=torch.long))
    ```
    """
    for failure, _ in failures_of(context, "shape"):
        for suspect, operand in suspects(failure, WrongSize):
            node, dim = size_path(operand, suspect.dim)[-1]
            if node.op in ("view", "reshape") and dim == 0 and node.stack and node.facts.rank == 2:
                if (node.inputs[0].facts.shape or ())[:1] == (suspect.size,):
                    yield from filter(None, [_fault(context, failure, node)])
                    break


def _fault(context: Context, failure: Failure, node: Node) -> Fault | None:
    site, before, after = (
        context.site(node.stack[0]),
        node.inputs[0].facts.shape or (),
        node.facts.shape or (),
    )
    given = numbers.size_arguments(site)[-2:]
    layers = [
        user
        for user in context.descendants(node)
        if user.op == "linear" and user.inputs[0].facts.shape == after
    ]
    # Where the last dimension is kept, the steps of a sequence are meant to join the batch.
    if (
        len(given) != 2
        or numbers.constant_value(given[0].node) != -1
        or None in before
        or after[1] == before[-1]
    ):
        return None
    factors = tuple(size or 0 for size in before[1:])
    width = math.prod(factors)
    origins = [SizeOrigin(node, node.stack, after[1], chain(context, given[1], node.stack[1:], node.layer))]
    origins += [size_origin(context, user.inputs[1], 1) for user in layers[:1]]
    parts = [next(filter(None, resize_fixes(context, origin, width, factors)), None) for origin in origins]
    return Fault(
        site.span,
        f"this turns {shape_text(before)} into {shape_text(after)}: "
        f"a sample has {width} values, not {after[1]}",
        f"the batch becomes {after[0]}",
        fixes=[edits.combined("resize", f"use the width {width} here and in the next layer", *parts)],
        failure=failure,
    )
