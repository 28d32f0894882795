from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from tensorsight.core.evidence import EventKind, Layer, Node, Optimizer
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.queries.skipped import may_have_skipped_optimizer
from tensorsight.rules.queries.syntax import owners
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids
from tensorsight.rules.wording import note
from tensorsight.static.syntax.tree import argument, called_name

_LOADED = family("teacher frozen freeze pretrain pretrained vgg backbone")
_MEANT_TO_STAY = _LOADED | family(
    """target targ tgt fixed ema ref reference critic random percept perceptual feature featurizer oracle true
    truth env environment dynamics reward old prior reservoir extract extractor judge victim loss proj project
    projection projector eval evaluator"""
)


@rule("untrained-module", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A freshly initialised module gets gradients from the loss, and no optimizer holds it.

    It stays random while the rest trains around it. This happens when a second module is left out
    of the optimizer, or a model is built anew after its optimizer. A module that is frozen, in eval
    mode, loaded, copied, updated by hand or named like a fixed one is left alone.

    Bad:

    ```python
    encoder = nn.Linear(4, 2)
    decoder = nn.Linear(2, 4)
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        F.mse_loss(decoder(encoder(x)), x).backward()
        optimizer.step()
    ```

    Good:

    ```python
    encoder = nn.Linear(4, 2)
    decoder = nn.Linear(2, 4)
    optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.1)
    for x in torch.randn(3, 8, 4):
        optimizer.zero_grad()
        F.mse_loss(decoder(encoder(x)), x).backward()
        optimizer.step()
    ```
    """
    training = context.training
    steps = [step for step in training.of_kind("step") if step.optimizer is not None]
    if len(steps) < 2 or context.trace is None or context.trace.call:
        return
    optimizer = training.optimizers[steps[-1].optimizer or 0]
    built = {layer.stack for layer in context.evidence.layers}
    # One that holds no layer's weights is optimising an input, as in style transfer.
    if not optimizer.stack or not any(node.layer or node.stack in built for node in optimizer.parameters):
        return
    held = {
        node.layer.lineage()[-1] for item in training.optimizers for node in item.parameters if node.layer
    }
    weights: dict[Layer, list[Node]] = defaultdict(list)
    for node in training.trained:
        if node.op == Marker.PARAMETER and node.layer and node.parameter_id not in training.optimized:
            weights[node.layer.lineage()[-1]].append(node)
    if weights and may_have_skipped_optimizer(context):
        return
    for model in (model for model in weights if model not in held):
        if (name := _name(context, model)) and not _is_deliberate(context, model, name, weights[model]):
            yield _fault(context, model, name, optimizer)
    for model in (model for model in weights if model in held):
        if (head := _untrained_head(context, weights[model])) and not _is_touched(
            context, model, ("load_state_dict",)
        ):
            message = f"`{head.path}` computes the output from trained layers, but no optimizer holds it"
            yield Fault(
                optimizer.stack[0],
                message,
                f"leaves out `{head.path}`",
                [note(head.stack, "it is built here")],
            )


def _untrained_head(context: Context, weights: list[Node]) -> Layer | None:
    """Leaving the early layers out is a way to freeze them. Leaving out only the last one is not."""
    layers = {node.layer for node in weights}
    if len(layers) != 1 or not (layer := layers.pop()) or has_word([layer.path], _MEANT_TO_STAY):
        return None
    if layer.built_in is None or layer.built_in_forward:
        return None
    later = context.descendants(weights[0])
    return (
        None
        if any(parameter_ids(node.inputs) & context.training.optimized for node in later if node.layer)
        else layer
    )


def _is_touched(context: Context, model: Layer, kinds: tuple[EventKind, ...]) -> bool:
    return any(
        event.layer and event.layer.lineage()[-1] is model for event in context.training.of_kind(*kinds)
    )


def _name(context: Context, model: Layer) -> str | None:
    """What a module that is no part of another is called where it runs."""
    if model.built_in or not model.stack:
        return None
    site = context.site(model.stack[0])
    match site.statement.node:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target]):
            return site.to(target).text
    return None


def _is_deliberate(context: Context, model: Layer, name: str, weights: list[Node]) -> bool:
    built = context.site(model.stack[0])
    if has_word([name, model.kind], _MEANT_TO_STAY) or has_word(identifiers(built.statement.node), _LOADED):
        return True
    if not (called_name(built.node) or "").endswith(model.kind):
        return True
    if _is_touched(context, model, ("eval", "load_state_dict", "zero_grad")):
        return True
    own = parameter_ids(weights)
    # An update by hand.
    written = (
        node.inputs[0]
        for node in context.ops(("sub", "add", "lerp", "copy", "set_data"))
        if node.inputs and (node.in_place or node.op == "set_data")
    )
    return any(producer(node, frozenset({"data", "detach"})).parameter_id in own for node in written)


def _fault(context: Context, model: Layer, name: str, optimizer: Optimizer) -> Fault:
    site, built = context.site(optimizer.stack[0]), context.site(model.stack[0])
    related = [Related(built.span, f"`{name}` is built here")]
    if name in map(ast.unparse, owners(site.node, "parameters")):
        message = f"`{name}` is built anew after its optimizer, which still holds the old one's parameters"
        again = edits.insert_after(built, site.statement.text) if "\n" not in site.statement.text else None
        related = [Related(site.span, "the optimizer takes the parameters here")]
        return Fault(
            built.span,
            message,
            "never trained",
            related,
            [edits.fix("insert_statement", "build the optimizer again", again)],
        )
    message = f"`{name}` gets gradients from the loss, but no optimizer holds it, so it stays as initialised"
    return Fault(site.span, message, f"leaves out `{name}`", related, [_included(site, name)])


def _included(site: Site, name: str) -> Fix | None:
    given = argument(site.node, 0, "params") if isinstance(site.node, ast.Call) else None
    if not isinstance(given, ast.Call | ast.BinOp):
        return None
    listed = edits.wrap(
        site.to(given),
        "[*" + "(" * isinstance(given, ast.BinOp),
        ")" * isinstance(given, ast.BinOp) + f", *{name}.parameters()]",
    )
    return edits.fix("register", f"train `{name}` too", listed, subject=name)
