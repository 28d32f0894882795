from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.findings import Fix, Severity
from tensorsight.core.ops import LIKE_FACTORIES, MOVES, NEW_FACTORIES, Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.failures import failures_of, symptom
from tensorsight.rules.queries.places import gradient_mode_at
from tensorsight.rules.queries.provenance import SELECTING
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids
from tensorsight.rules.wording import note
from tensorsight.static.syntax.tree import argument, called_name

_LINEAR = family("add sub mul div neg sum mean stack to float squeeze alias")
_SUMS = family("add sub stack")
_REWRAPS = family("tensor requires_grad set_requires_grad")
_LEAVING_TORCH = family("item numpy tolist")
_REASONS = {
    "argmax": "picks a position, which has no gradient",
    "argmin": "picks a position, which has no gradient",
    "item": "makes a Python number",
    "tolist": "makes Python numbers",
    "numpy": "leaves torch",
    "tensor": "copies the values without their graph",
    "detach": "drops the graph",
    "data": "drops the graph",
}


@rule("graph-cut", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """The graph is cut between the model and the loss, or one of the loss's terms.

    `argmax`, comparisons, integer casts, `.item()`, `.detach()`, NumPy and wrapping in
    `torch.tensor` all give values with no gradient. If the whole loss is cut off, backward fails.
    If one term is, or if the cut is hidden by `requires_grad=True`, it is a warning: the program
    runs and that part teaches the model nothing.

    Bad:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    F.mse_loss(logits.argmax(1).float(), torch.zeros(8)).backward()
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    F.cross_entropy(logits, torch.zeros(8, dtype=torch.long)).backward()
    ```
    """
    failed = {
        call.inputs[0]: item
        for item, call in failures_of(context, "other")
        if call.op in ("backward", "grad") and call.inputs
    }
    for root, failure in failed.items():
        if root.facts.requires_grad is False and (cut := _cut_behind(root)):
            yield _fault(context, cut, "the loss has no gradient", failure.stack, failure)
    for event in {event.nodes: event for event in context.training.of_kind("backward")}.values():
        for root in (node for node in event.nodes if node.facts.requires_grad is not False):
            for term in _constant_terms(root):
                if (
                    (cut := _cut_behind(term))
                    and cut.grad_enabled
                    and not _may_train_inputs(term)
                    and cut.inputs[0] not in _scalars_trained(context)
                ):
                    yield _fault(context, cut, "this term of the loss trains nothing", event.stack)
            for cut in _hidden_cuts(context, root):
                yield _fault(context, cut, "the layers before it are never trained", event.stack)


def _may_train_inputs(term: Node) -> bool:
    """A guessed input has no gradient, but inside a model it would."""

    def passes_gradient(node: Node) -> bool:
        return node.op not in _REASONS and "float" in (node.facts.dtype or "")

    return any(
        node.guessed and not node.stack and passes_gradient(node) for node in term.ancestry(passes_gradient)
    )


def _scalars_trained(context: Context) -> set[Node]:
    """`loss - loss.detach()` and its like use both forms on purpose."""
    return {node for node in context.training.trained if node.facts.shape == ()}


def _constant_terms(root: Node) -> Iterator[Node]:
    """The addends of a loss that have no gradient."""

    def is_sum(node: Node) -> bool:
        is_scalar = node.facts.shape == () or node.op == "stack"
        return is_scalar and node.op in _LINEAR and node.facts.requires_grad is not False

    for node in root.ancestry(is_sum):
        if is_sum(node) and node.op in _SUMS and not _is_factor(root, node, is_sum):
            yield from (
                term for term in node.inputs if term.facts.requires_grad is False and term.facts.shape == ()
            )


def _is_factor(root: Node, node: Node, is_sum: Callable[[Node], bool]) -> bool:
    """A sum in a denominator, or times another tensor, is no list of terms."""
    products = (item for item in root.ancestry(is_sum) if item.op in ("mul", "div") and len(item.inputs) > 1)
    return any(node in product.inputs for product in products)


def _is_cut(node: Node) -> bool:
    sources = node.inputs[:1] if node.op in SELECTING else node.inputs
    lends_shape_only = node.op in LIKE_FACTORIES or node.op in NEW_FACTORIES
    has_gradient = node.facts.requires_grad and node.op != "tensor"
    return not has_gradient and not lends_shape_only and any(source.facts.requires_grad for source in sources)


def _cut_behind(node: Node) -> Node | None:
    """The cut on the way to the first operand, where the prediction is, before any other."""
    pending, seen = [node], {node}
    while pending:
        node = pending.pop()
        if _is_cut(node) and node.stack:
            return node
        fresh = [
            source for source in reversed(node.inputs) if source not in seen and source.op != Marker.PARAMETER
        ]
        seen.update(fresh)
        pending += fresh if node.op != Marker.EITHER and node.op not in LIKE_FACTORIES else []
    return None


def _hidden_cuts(context: Context, root: Node) -> Iterator[Node]:
    """Cuts that are the only way from the loss to parameters which an optimizer means to train."""
    training = context.training
    if not context.trace and any(
        node.op in (Marker.UNKNOWN, Marker.EITHER, Marker.FUNCTION) for node in training.trained
    ):
        return
    untrained = training.optimized - parameter_ids(training.trained)
    leaves_graph = (
        {source for node in root.ancestry() if node.op in _LEAVING_TORCH | _REWRAPS for source in node.inputs}
        if untrained
        else set()
    )
    # What made a parameter, as freezing it does, is no part of the forward pass.
    for node in root.ancestry(lambda node: node.op != Marker.PARAMETER) if untrained else ():
        deliberate = (
            node.op in ("detach", "data") and node not in leaves_graph and not _moves_out(context, node)
        )
        if _is_cut(node) and node.stack and node.grad_enabled and not deliberate:
            if any(parameter_ids(source.gradient_path()) & untrained for source in node.inputs):
                yield node
                return


def _moves_out(context: Context, node: Node) -> bool:
    return any(
        user.op in _LEAVING_TORCH or (user.op in MOVES and _moves_out(context, user))
        for user in context.users(node)
    )


def _fault(
    context: Context, cut: Node, effect: str, backward: Stack, failure: Failure | None = None
) -> Fault:
    site = context.site(cut.stack[0])
    related = [note(backward, "backward() fails here" if failure else "backward() runs here")]
    severity: Severity = "error" if failure else "warning"
    ending = symptom(failure) if failure else None
    if not cut.grad_enabled:
        mode = gradient_mode_at(context, cut.stack, "no_grad") or gradient_mode_at(
            context, cut.stack, "inference_mode"
        )
        fix = mode and edits.fix("set_mode", "compute with gradients", edits.rename(mode, "enable_grad"))
        message = f"the model runs with gradients off, so {effect}"
        return Fault((mode or site).span, message, "no graph is built", related, [fix], ending, severity)
    reason = _REASONS.get(cut.op, f"gives {cut.facts.dtype or 'values'} with no gradient")
    message = f"`{cut.op}` {reason}, so {effect}"
    return Fault(
        site.span, message, "the graph ends here", related, list(_fixes(context, cut, site)), ending, severity
    )


def _fixes(context: Context, cut: Node, site: Site) -> Iterator[Fix | None]:
    source = context.expression_for(cut.inputs[0], cut.stack)
    outer = site.file.parent(site.node)
    data = argument(site.node, 0) if isinstance(site.node, ast.Call) else None
    if (
        cut.op == "tensor"
        and isinstance(data, ast.List | ast.ListComp | ast.Tuple | ast.Name)
        and not context.values_at(site.to(data).span)
    ):
        stack, imports = spell(site, "torch.stack")
        change = edits.replace(site, f"{stack}({site.to(data).text})")
        yield edits.fix("replace_call", "join the tensors with `stack`", change, imports)
    elif source and cut.op in ("item", "detach", "data", "tensor"):
        rewrapped = isinstance(outer, ast.Call) and called_name(outer) in ("tensor", "Variable")
        target = site.to(outer) if outer and rewrapped else site
        title = f"use {source.quoted('the tensor')} itself"
        change = edits.replace(target, edits.atom(source))
        yield edits.fix("keep_gradient", title, change, subject=source.quoted(""))
    elif source and cut.op == "argmax" and type(dim := cut.option("dim", "1")) is int:
        arange, imports = spell(site, "torch.arange")
        logits = edits.atom(source)
        positions = f"{arange}({logits}.size({dim}), dtype={logits}.dtype, device={logits}.device)"
        expected = f"({logits}.softmax({dim}).movedim({dim}, -1) @ {positions})"
        if isinstance(source.node, ast.Name) and not cut.option("keepdim"):
            title = "use the expected position, which has a gradient"
            yield edits.fix("keep_gradient", title, edits.replace(site, expected), imports)
