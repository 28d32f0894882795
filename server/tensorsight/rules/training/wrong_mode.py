from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import EventKind, Layer, Node
from tensorsight.core.findings import Related
from tensorsight.core.ops import DROPOUTS, LOSSES, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.places import LOOPS, enclosing
from tensorsight.rules.queries.skipped import may_have_skipped
from tensorsight.rules.queries.syntax import calls, members
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note

_METRICS = LOSSES | {"eq", "ne"}
_PREDICTIONS = family("argmax max topk")
_SAMPLING = family("std var")


@rule("wrong-mode", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A model is evaluated in training mode, or goes on training in eval mode.

    In training mode dropout is random and batch norm uses, and updates, the batch's statistics, so
    the measured quality is wrong. After `eval()`, training without `train()` has neither. Dropout
    that is turned back on for sampling, and outputs that feed another model's loss, are left alone.
    A model that is loaded and never trained is in training mode too, until it is told otherwise.

    Bad:

    ```python
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.Linear(4, 1))
    model(torch.randn(8, 4)).sum().backward()
    with torch.no_grad():
        error = F.mse_loss(model(torch.randn(8, 4)), torch.zeros(8, 1))
    ```

    Good:

    ```python
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5), nn.Linear(4, 1))
    model(torch.randn(8, 4)).sum().backward()
    model.eval()
    with torch.no_grad():
        error = F.mse_loss(model(torch.randn(8, 4)), torch.zeros(8, 1))
    ```
    """
    training = context.training
    sensitive = [node for node in context.ops(DROPOUTS, ("batch_norm",)) if _depends_on_mode(node)]
    in_training = {
        (node.layer, node.stack)
        for node in sensitive
        if node.option("training") is True and node in training.trained
    }
    trained_layers = {layer for layer, _ in in_training}
    # A mode that is set on a part of a model is a decision.
    tuned = {
        event.layer.lineage()[-1]
        for event in training.of_kind("train", "eval")
        if event.layer and event.layer.parent
    }
    reported = set()
    for node in sensitive:
        assert node.layer
        model, mode = node.layer.lineage()[-1], node.option("training")
        if model in tuned or (model, node.stack[-1], mode) in reported:
            continue
        fault = None
        if node.layer not in trained_layers:
            if mode is True and model in context.once(_only_loaded) and _is_prediction(context, node):
                fault = _not_evaluating(context, node, model, trains_later=False)
        elif mode is True and not node.grad_enabled and _is_evaluation(context, node):
            fault = _not_evaluating(context, node, model)
        elif mode is False and node in training.trained and (node.layer, node.stack) in in_training:
            fault = _left_evaluating(context, node, model)
        if fault and not may_have_skipped(context, "eval" if mode else "train"):
            reported.add((model, node.stack[-1], mode))
            yield fault


def _depends_on_mode(node: Node) -> bool:
    if not node.layer or not node.layer.from_torch:
        return False
    if node.op == "batch_norm":
        return (
            node.option("track_running_stats") is not False
            and node.option("1", "running_mean", default=True) is not None
        )
    return type(node.option("p")) is float and node.option("p") > 0


def _is_evaluation(context: Context, node: Node) -> bool:
    later = context.descendants(node)
    if node in context.training.before_loss or any(item.op in _SAMPLING for item in later):
        return False
    return any(
        item.op in _METRICS or (item.op in _PREDICTIONS and (item.facts.shape or (1,))[0] != 1)
        for item in later
    )


def _only_loaded(context: Context) -> set[Layer]:
    """The models that were given weights, and then no mode and no optimizer. Only a trace sees all calls."""
    training = context.training

    def models(*kinds: EventKind) -> set[Layer]:
        return {event.layer.lineage()[-1] for event in training.of_kind(*kinds) if event.layer}

    weights = (*training.trained, *(node for item in training.optimizers for node in item.parameters))
    trained = {node.layer.lineage()[-1] for node in weights if node.layer}
    return models("load_state_dict") - models("train", "eval") - trained if context.trace else set()


def _is_prediction(context: Context, node: Node) -> bool:
    # A run that stopped early may have been about to train it.
    if node.grad_enabled and context.trace and context.trace.status != "complete":
        return False
    later = context.descendants(node)
    if node in context.training.before_loss or any(item.op in _SAMPLING for item in later):
        return False
    return any(item.op in _PREDICTIONS and item.facts.dtype == "int64" for item in later)


def _model_call(context: Context, node: Node, model: Layer) -> Site | None:
    stacks = (
        event.stack for event in context.training.of_kind("forward") if event.layer is model and event.stack
    )
    found = next((stack for stack in stacks if node.stack[-len(stack) :] == stack), None)
    site = context.site(found[0]) if found else None
    return site if site and isinstance(site.node, ast.Call) else None


def _not_evaluating(context: Context, node: Node, model: Layer, trains_later: bool = True) -> Fault | None:
    call = _model_call(context, node, model)
    if call is None or node.layer is None:
        return None
    name = ast.unparse(getattr(call.node, "func", call.node))
    block = enclosing(call, ast.With) or enclosing(call, *LOOPS) or call
    function = call.file.function_of(call.node)
    if (
        function
        and block.node in function.body
        and any(ast.unparse(item) == f"{name}.train()" for item in calls(function, "train"))
        and not has_word(members(function), {"backward"})
    ):
        return None  # asked for just before, as for sampling
    returns = any(isinstance(item, ast.Return) for item in ast.walk(block.statement.node))
    switches = [
        edits.insert_before(block, f"{name}.eval()"),
        [] if returns or not trains_later else edits.insert_after(block, f"{name}.train()"),
    ]
    fix = edits.fix("set_mode", f"call `{name}.eval()` first", *switches, subject=f"{name}.eval()")
    if any(call.span in item.stack for item in context.training.trained if item.layer is node.layer):
        # The same line also runs the training batches.
        enabled, imports = spell(call, "torch.is_grad_enabled")
        change = edits.insert_before(call, f"{name}.train({enabled}())")
        fix = edits.fix("set_mode", "set the mode by whether it is training", change, imports)
    return Fault(
        call.span,
        f"`{name}` is evaluated in training mode, with its {node.layer.kind} still active",
        "still in training mode",
        [note(node.layer.stack, f"the {node.layer.kind} is built here")],
        [fix],
    )


def _left_evaluating(context: Context, node: Node, model: Layer) -> Fault | None:
    call = _model_call(context, node, model)
    switched = [event for event in context.training.of_kind("eval") if event.layer is model and event.stack]
    if call is None or not switched or node.layer is None or not context.training.of_kind("step"):
        return None
    name = ast.unparse(getattr(call.node, "func", call.node))
    change = edits.insert_before(call, f"{name}.train()")
    return Fault(
        switched[0].stack[0],
        f"`{name}` is never switched back after this, so it goes on training with its {node.layer.kind} off",
        "no train() follows",
        [Related(call.span, "it is trained in eval mode here")],
        [edits.fix("set_mode", f"call `{name}.train()` before training", change, subject=f"{name}.train()")],
    )
