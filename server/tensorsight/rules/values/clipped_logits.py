from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CONVOLUTIONS, DROPOUTS, NORMS, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.activations import remove_activation
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import KEEPING_VALUES, SELECTING, producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title

_CLIPPING = family("relu relu6")
_PASSING = (KEEPING_VALUES - SELECTING) | DROPOUTS
# The op that takes the logits before each loss, where the loss does not itself.
_LOSSES = {
    "cross_entropy": None,
    "binary_cross_entropy_with_logits": None,
    "nll_loss": "log_softmax",
    "binary_cross_entropy": "sigmoid",
}


@rule("clipped-logits", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A ReLU follows the last layer, so the logits cannot be negative.

    A class whose logit is below zero gets no gradient, and a sigmoid never goes under 0.5. A ReLU that is
    followed by pooling, as in SqueezeNet, is left alone.

    Bad:

    ```python
    logits = F.relu(nn.Linear(4, 3)(torch.randn(8, 4)))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    ```
    """
    for loss, taker, relu, site in clipped(context):
        is_binary = loss.op.startswith("binary")
        effect = "no probability is below 0.5" if is_binary else "a class below zero gets no gradient"
        yield Fault(
            site.span,
            f"`{relu.op}` follows the last layer, so the logits cannot be negative, and {effect}",
            "clips the logits",
            [note(taker.stack, f"{op_title(taker)} takes them here")],
            [_removal(context, relu, site, taker)],
        )


def clipped(context: Context) -> Iterator[tuple[Node, Node, Node, Site]]:
    """Each loss, with the op that takes its logits, their ReLU, and its place."""
    for loss in context.ops(_LOSSES):
        taker, given = loss, loss.operand("0", "input")
        if given and _LOSSES[loss.op] and (made := producer(given, _PASSING)).op == _LOSSES[loss.op]:
            taker, given = made, made.operand("0", "input")
        elif _LOSSES[loss.op]:
            continue
        relu = given and producer(given, _PASSING)
        if not relu or relu.op not in _CLIPPING or not relu.inputs or not (site := _chosen_at(context, relu)):
            continue
        owners = relu.layer.lineage() if relu.layer else []
        last = producer(relu.inputs[0], _PASSING | NORMS)
        if last.op not in CONVOLUTIONS | {"linear"} or any(layer.from_library for layer in owners):
            continue
        yield loss, taker, relu, site


def _chosen_at(context: Context, relu: Node) -> Site | None:
    """One `self.relu` may serve every layer, so its call is to blame and not its constructor."""
    parent = relu.layer.parent if relu.layer else None
    if parent and parent.kind == "Sequential":
        return definition_of(context, relu)
    return context.site(relu.stack[0]) if relu.stack else None


def _removal(context: Context, relu: Node, site: Site, taker: Node) -> Fix | None:
    """None if the same line also makes the hidden layers' ReLUs, as in a loop."""
    twins = (node for node in context.ops(_CLIPPING) if _chosen_at(context, node) == site)
    if any(node.inputs and node.inputs[0].layer is not relu.inputs[0].layer for node in twins):
        return None
    if site == definition_of(context, relu):
        return remove_activation(context, relu, site, taker)
    given = site.node.args if isinstance(site.node, ast.Call) else []
    return edits.fix(
        "remove",
        f"remove the {relu.op}",
        edits.replace(site, edits.atom(site.to(given[0]))) if given else None,
    )
