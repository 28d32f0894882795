from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import LOOPS, enclosing, kept_at
from tensorsight.rules.rule import Fault, rule


@rule("graph-kept", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A loss is summed or collected across steps together with its graph.

    Each step's graph then stays in memory for as long as the total or the list does.

    Bad:

    ```python
    model, total = nn.Linear(4, 1), 0
    for _ in range(3):
        loss = model(torch.randn(8, 4)).sum()
        loss.backward()
        total += loss
    ```

    Good:

    ```python
    model, total = nn.Linear(4, 1), 0
    for _ in range(3):
        loss = model(torch.randn(8, 4)).sum()
        loss.backward()
        total += loss.item()
    ```
    """
    training = context.training
    losses = {root for root in training.roots if root.facts.requires_grad and root.facts.shape == ()}
    if not losses:
        return
    uses = [
        (site, "list")
        for site, node in kept_at(context, losses)
        if not any(user in training.trained for user in context.users(node))
    ]
    for node in context.ops(("add",)):
        if node.facts.requires_grad and node not in training.trained and (loss := _loss_in(node, losses)):
            statement = context.site(node.stack[0]).statement
            if _accumulates(statement.node) and (site := context.expression_for(loss[0], loss[1].stack)):
                uses.append((site, "total"))
    for site, holder in uses:
        if enclosing(site, *LOOPS):
            fix = edits.fix("detach", "keep only its value", edits.append(site, ".item()"))
            message = f"{site.quoted()} goes into a {holder} with its graph, so memory grows with every step"
            yield Fault(site.span, message, "keeps the graph", fixes=[fix])


def _loss_in(total: Node, losses: set[Node]) -> tuple[Node, Node] | None:
    """The loss that is added, as it is or weighted, and the op that it is handed to."""
    for user in (
        total,
        *(
            term
            for term in total.inputs
            if term.op in ("mul", "div") and term.stack[:1] and total.stack[0].contains(term.stack[0])
        ),
    ):
        if loss := next((source for source in user.inputs if source in losses), None):
            return loss, user
    return None


def _accumulates(statement: ast.AST) -> bool:
    match statement:
        case ast.Assign(targets=[target], value=ast.BinOp(left=left)):
            return ast.unparse(target) == ast.unparse(left)
    return isinstance(statement, ast.AugAssign)
