from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import REGRESSION_LOSSES, Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.layouts import reshape_call
from tensorsight.rules.queries.names import identifiers
from tensorsight.rules.queries.provenance import last_placed, layout_path, producer
from tensorsight.rules.queries.syntax import calls, is_constant, walk
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, shape_text

_ELEMENTWISE = family("abs pow square sqrt float double long int to mul div")


@rule("silent-broadcast", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A loss or a metric compares every prediction with every target.

    `[N]` against `[N, 1]` broadcasts to `[N, N]`. The result is still one number, so nothing fails,
    but the model learns the targets' mean. A dimension added on the spot, as in `a[:, None] - b`,
    counts as intended.

    Bad:

    ```python
    predicted = nn.Linear(4, 1)(torch.randn(8, 4))
    loss = F.mse_loss(predicted, torch.randn(8))
    ```

    Good:

    ```python
    predicted = nn.Linear(4, 1)(torch.randn(8, 4))
    loss = F.mse_loss(predicted.squeeze(1), torch.randn(8))
    ```
    """
    for node in context.ops(REGRESSION_LOSSES, ("sub", "eq", "mul", "add")):
        operands = node.inputs[:2]
        if len(operands) < 2 or node.guessed or not _crosses(*(operand.facts for operand in operands)):
            continue
        sites = [context.expression_for(operand, node.stack) for operand in operands]
        if node.op not in REGRESSION_LOSSES and not (
            _is_metric(context, node) or _spreads_a_head(context, node)
        ):
            continue
        if any(site and _adds_dimension(site) for site in sites) and node.op not in REGRESSION_LOSSES:
            continue
        names = [
            context.name_of(operand, node.stack, word)
            for operand, word in zip(operands, ("the input", "the target"), strict=True)
        ]
        shapes = [operand.facts.shape or () for operand in operands]
        # Squeezing the longer shape comes first, unless that would undo an `unsqueeze` on the spot.
        sides = sorted(
            zip(sites, names, shapes, shapes[::-1], strict=True),
            key=lambda side: (
                len(side[2]) < len(side[3]) or bool(side[0] and calls(side[0].node, "unsqueeze"))
            ),
        )
        fixes = [
            edits.fix("reshape", f"add `{method}` to {name}", edits.append(site, method), subject=method)
            for site, name, own, other in sides
            if site and (method := reshape_call(own, other))
        ]
        yield Fault(
            node.stack[0],
            f"{names[0]} is {shape_text(shapes[0])} and {names[1]} is {shape_text(shapes[1])}, "
            "so each element is compared with all the others",
            "broadcasts",
            [
                note(last_placed(layout_path(item)).stack, f"{name} gets its shape here")
                for item, name in zip(operands, names, strict=True)
            ],
            fixes,
        )


def _crosses(first: TensorFacts, second: TensorFacts) -> bool:
    """Whether two shapes differ by one inner dimension of 1, which sets their batches crosswise."""
    if not first.rank or not second.rank:
        return False
    short, long = sorted((first.shape or (), second.shape or ()), key=len)
    return len(long) == len(short) + 1 and long[0] != 1 and long[1] == 1 and short == (long[0], *long[2:])


def _adds_dimension(site: Site) -> bool:
    indices = [node.slice for node in ast.walk(site.node) if isinstance(node, ast.Subscript)]
    is_indexed = any(is_constant(node, None) for node in walk(*indices)) or "newaxis" in identifiers(*indices)
    return is_indexed or bool(calls(site.node, "unsqueeze", "view", "view_as", "reshape", "reshape_as"))


def _spreads_a_head(context: Context, node: Node) -> bool:
    """The column is a layer's one output for each sample, and only the mean of the square is ever used."""
    column, row = sorted(node.inputs[:2], key=lambda operand: -(operand.facts.rank or 0))
    made = producer(column, _ELEMENTWISE | family("sigmoid tanh detach"))
    if not context.trace or made.op not in ("linear", "gather") or made in row.ancestry():
        return False
    # Scores that are set against each other are a ranking.
    if made.op == "gather" and made.inputs[0] in row.ancestry():
        return False
    square = {item for item in context.descendants(node) if item.facts.shape == node.facts.shape}
    ends = [user for item in (node, *square) for user in context.users(item) if user not in square]
    return bool(ends) and all(end.facts.shape == () for end in ends)


def _is_metric(context: Context, node: Node) -> bool:
    """One side comes from a model and the other does not, and the whole result is reduced to a number."""
    from_model = [any(item.op == Marker.PARAMETER for item in operand.ancestry()) for operand in node.inputs]
    if (
        node.op not in ("sub", "eq")
        or sum(from_model) != 1
        or any(operand.op in ("unsqueeze", "arange") for operand in node.inputs)
    ):
        return False
    ends: list[Node] = []
    pending = [node]
    while pending:
        for user in context.users(pending.pop()):
            (pending if user.op in _ELEMENTWISE and len(user.inputs) == 1 else ends).append(user)
    return bool(ends) and all(end.op in ("sum", "mean") and end.facts.shape == () for end in ends)
