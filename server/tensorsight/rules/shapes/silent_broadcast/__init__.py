from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tensorsight.core.evidence import Node
from tensorsight.core.ops import REGRESSION_LOSSES, RESHAPES, Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.layouts import reshape_call
from tensorsight.rules.queries.names import identifiers
from tensorsight.rules.queries.provenance import last_placed, layout_path
from tensorsight.rules.queries.syntax import calls, is_constant, walk
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shapes.silent_broadcast.outer_products import accidental_outer_products, crosses
from tensorsight.rules.wording import note, shape_text

_ELEMENTWISE = family("abs pow square sqrt float double long int to mul div")


@rule("silent-broadcast", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A loss or a metric compares every prediction with every target.

    `[N]` against `[N, 1]` broadcasts to `[N, N]`. The result is still one number, so nothing fails,
    but the model learns the targets' mean. A dimension added on the spot, as in `a[:, None] - b`,
    counts as intended. A trace also follows any such `[N, N]` to the loss, and reports it unless
    something on the way treats it as a matrix of pairs.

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
    spread = accidental_outer_products(context) if context.trace else {}
    for node in dict.fromkeys((*context.ops(REGRESSION_LOSSES, ("sub", "eq")), *spread)):
        operands = node.inputs[:2]
        if len(operands) < 2 or node.guessed or not crosses(*(operand.facts for operand in operands)):
            continue
        sites = [context.expression_for(operand, node.stack) for operand in operands]
        if node.op not in REGRESSION_LOSSES and node not in spread:
            if any(site and _adds_dimension(site) for site in sites) or not _is_metric(context, node):
                continue
        words = ("the input", "the target") if node.op in REGRESSION_LOSSES else ("one side", "the other")
        names = [
            context.name_of(operand, node.stack, word) for operand, word in zip(operands, words, strict=True)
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
        shaped = [
            note(last_placed(layout_path(item)).stack, f"{name} gets its shape here")
            for item, name in zip(operands, names, strict=True)
        ]
        verb = "compared" if node.op in ("sub", "eq", *REGRESSION_LOSSES) else "combined"
        place = node.stack[0]
        if node.op not in REGRESSION_LOSSES and (needless := _needless_reshape(context, operands)):
            site, source = needless
            removal = edits.replace(site, edits.atom(source))
            place, fixes = site.span, [edits.fix("remove", "drop the reshape", removal), *fixes]
            shaped.append(note(node.stack, "the two meet here"))
        yield Fault(
            place,
            f"{names[0]} is {shape_text(shapes[0])} and {names[1]} is {shape_text(shapes[1])}, "
            f"so each element is {verb} with all the others",
            "broadcasts",
            [*shaped, note(spread[node].stack, "all pairs are reduced here") if node in spread else None],
            fixes,
        )


def _needless_reshape(context: Context, operands: Sequence[Node]) -> tuple[Site, Site] | None:
    """A reshape of one operand that had the other's shape before, and what it reshapes."""
    for own, other in zip(operands, reversed(operands), strict=True):
        if own.op in RESHAPES and own.stack and own.inputs[0].facts.shape == other.facts.shape:
            if source := context.expression_for(own.inputs[0], own.stack):
                return context.site(own.stack[0]), source
    return None


def _adds_dimension(site: Site) -> bool:
    indices = [node.slice for node in ast.walk(site.node) if isinstance(node, ast.Subscript)]
    is_indexed = any(is_constant(node, None) for node in walk(*indices)) or "newaxis" in identifiers(*indices)
    return is_indexed or bool(calls(site.node, "unsqueeze", "view", "view_as", "reshape", "reshape_as"))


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
