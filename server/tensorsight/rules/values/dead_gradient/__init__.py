from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import SATURATING, SOFTMAXES, STEPS, DeadGradient, Overfit, results
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CONVOLUTIONS, NORMS
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import producer, size_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.values.clipped_logits import clipped
from tensorsight.rules.values.dead_gradient.zeroing import random_start, zeroed_at
from tensorsight.rules.wording import note, op_title, shape_text

_LAYERS = CONVOLUTIONS | NORMS | {"linear"}
_CONSTANTS = ("zeros", "ones", "full")
_STEPS_TO_SATURATE = 3
_MOST = 1 / 2


@rule("dead-gradient", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """Parameters get a gradient of exactly zero at every step, so they never change.

    The finding lies on the line that set weights to zero, where one zero layer feeds another or a ReLU. Or
    it lies on the op at which the gradient dies: `round` or `sign`, a softmax or a norm over one value, or
    an activation that is flat for every sample. One layer that starts at zero, as LoRA's B does, gets a
    gradient and is left alone, and so are experts that no batch reached and losses with a weight of zero.

    Bad:

    ```python
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    for layer in model[::2]:
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        F.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
        optimizer.step()
    ```

    Good:

    ```python
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    nn.init.zeros_(model[2].weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        F.mse_loss(model(x), x.sum(1, keepdim=True)).backward()
        optimizer.step()
    ```
    """
    for found, death in results(context.evidence.nodes, DeadGradient):
        op, *dead = found.inputs
        zeroed = [node for node, role in zip(found.inputs, found.roles, strict=True) if role == "zeroed"]
        if stuck := _stuck_at_zero(op, zeroed):
            yield from _zero_weights(context, op, stuck, _result(context, "it", dead, death))
        elif (reason := _why_flat(op, death)) and (site := definition_of(context, op)):
            if any(relu.stack == op.stack and relu.layer is op.layer for _, _, relu, _ in clipped(context)):
                continue
            result = _result(context, context.name_of(dead[0], otherwise="a parameter"), dead, death)
            yield Fault(
                site.span,
                f"{op_title(op)} {reason}, so {result}",
                "the gradient dies here",
                [note(op.stack, "it runs here"), note(dead[0].stack, "this is never trained")],
                [_straight_through(context, op, site)],
                severity=None if op.op in STEPS or death.share >= _MOST else "hint",
            )


def _stuck_at_zero(op: Node, zeroed: list[Node]) -> Node | None:
    """The first of the zero weights that keep each other at zero, or that a ReLU keeps there."""
    by_id = {node.parameter_id: node for node in zeroed}

    def read_by(node: Node) -> list[Node]:
        ids = (producer(source).parameter_id for source in node.inputs)
        return [by_id[key] for key in ids if key in by_id]

    if op.op == "relu" and (layer := producer(op.inputs[0])).op in _LAYERS:
        return next((node for node in read_by(layer) if node.option("name") != "bias"), None)
    # A zero bias is the rule, and keeps nothing at zero.
    own, matrices = read_by(op), [node for node in zeroed if (node.facts.rank or 0) > 1]
    earlier = [node for node in matrices if node not in own or len(set(own) & set(matrices)) > 1]
    return earlier[0] if own and earlier else None


def _zero_weights(context: Context, op: Node, weight: Node, result: str) -> Iterator[Fault]:
    if writer := zeroed_at(context, weight):
        site, name = context.site(writer.stack[0]), context.name_of(weight, otherwise="a weight")
        reason = "a ReLU passes no gradient at zero" if op.op == "relu" else "so do the weights that it feeds"
        yield Fault(
            site.span,
            f"{name} starts at zero, and {reason}: {result}",
            "all zeros",
            [note(op.stack, f"the gradient dies in {op_title(op)}")],
            [random_start(site, writer, weight)],
        )


def _why_flat(op: Node, death: DeadGradient) -> str | None:
    if op.op in STEPS:
        return "has a derivative of zero everywhere"
    if not op.inputs or not (shape := op.inputs[0].facts.shape):
        return None
    given = op.inputs[0]
    dim = op.option("dim", "1") if op.op in SOFTMAXES else {"layer_norm": -1, "cross_entropy": 1}.get(op.op)
    if type(dim) is int and dim < len(shape) and shape[dim] == 1:
        # An axis of the data may be 1 long in this run alone, as a sequence of one token is.
        is_width = any(node.parameter_id is not None for node, _ in size_path(given, dim % len(shape)))
        return f"normalises one value, along axis {dim} of {shape_text(shape)}" if is_width else None
    if op.op not in SATURATING or death.steps < _STEPS_TO_SATURATE or death.share < _MOST:
        return None
    # A hinge loss is flat once it is met, and a batch of ones is a placeholder.
    if producer(given).op not in _LAYERS or any(_is_placeholder(node) for node in given.since_batch()):
        return None
    return "is flat at every value that it was given"


def _straight_through(context: Context, op: Node, site: Site) -> Fix | None:
    given = context.expression_for(op.inputs[0], op.stack) if op.op in STEPS and not op.in_place else None
    if given is None or not isinstance(given.node, ast.Name):
        return None
    change = edits.replace(site, f"({given.text} + ({site.text} - {given.text}).detach())")
    return edits.fix("keep_gradient", "pass the gradient straight through", change)


def _is_placeholder(node: Node) -> bool:
    return node.op in _CONSTANTS and node.layer is None


def _result(context: Context, first: str, dead: list[Node], death: DeadGradient) -> str:
    others = f" and {len(dead) - 1} more parameter{'s' * (len(dead) > 2)}" * (len(dead) > 1)
    text = f"{first}{others} got a gradient of zero in all {death.steps} traced steps"
    models = dead[0].layer.lineage() if dead[0].layer else []
    for found, fit in results(context.evidence.nodes, Overfit):
        if found.layer in models and fit.after > fit.before / 2:
            text += f"; {fit.steps} steps of Adam on {fit.samples} samples took the loss only from "
            return f"{text}{fit.before:.3g} to {fit.after:.3g}"
    return text
