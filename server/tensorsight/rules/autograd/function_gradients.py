from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Gradients, Node
from tensorsight.core.facts import INTEGER_DTYPES
from tensorsight.core.shapes import product
from tensorsight.core.source import Edit
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.casts import retype_at_origin
from tensorsight.rules.queries.failures import symptom
from tensorsight.rules.queries.functions import function_classes, method_of, parts_of, returns_of
from tensorsight.rules.queries.places import tensors_in_scope
from tensorsight.rules.queries.provenance import dtype_path, last_placed
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import fails_here, note, shape_text
from tensorsight.static.syntax.tree import Function, called_name


@rule("function-gradients", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A custom `autograd.Function` returns the wrong gradients.

    `backward` must return one value for each argument of `forward`, each with its argument's shape.
    Integer gradients, and a `backward` that returns only None or ignores the gradient of an output
    that the loss depends on, are warnings: they run, and nothing is learned through them.

    Bad:

    ```python
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * 2

    Scale.apply(torch.ones(3, requires_grad=True), 2).sum().backward()
    ```

    Good:

    ```python
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            return x * factor

        @staticmethod
        def backward(ctx, grad):
            return grad * 2, None

    Scale.apply(torch.ones(3, requires_grad=True), 2).sum().backward()
    ```
    """
    for cls, forward, backward in function_classes(context):
        yield from _from_source(cls, forward, backward)
    failures = {item.call.stack: item for item in context.evidence.failures if item.in_backward and item.call}
    for record in context.evidence.gradients:
        failure = failures.get(record.function.stack)
        for fault in _from_trace(context, record):
            related = [
                note(record.function.stack, "the Function is applied here"),
                (failure and fails_here(failure)) or None,
            ]
            yield replace(fault, related=related, symptom=symptom(failure) if failure else None)


def _from_source(cls: Site, forward: Function, backward: Function) -> Iterator[Fault]:
    assert isinstance(cls.node, ast.ClassDef)
    has_context = method_of(cls.node, "setup_context") is None
    needed = len(forward.args.posonlyargs + forward.args.args) - len(forward.args.defaults) - has_context
    gradients = {item.arg for item in backward.args.args[1:]}
    returns = returns_of(backward)
    for returned in returns if forward.decorator_list else ():
        parts = parts_of(returned)
        # A name or a call may well be a tuple.
        is_countable = isinstance(returned, ast.Tuple | ast.UnaryOp) or (
            bool(gradients & {ast.unparse(getattr(returned, side, returned)) for side in ("left", "right")})
        )
        if is_countable and len(parts) < needed and not any(isinstance(part, ast.Starred) for part in parts):
            yield _too_few(cls.to(returned), len(parts), needed)
    is_void = all(isinstance(part, ast.Constant) for returned in returns for part in parts_of(returned))
    if returns and is_void and len(backward.body) == 1 and _has_float_output(forward):
        yield _dropped(cls.to(returns[0]))


def _has_float_output(forward: Function) -> bool:
    """Whether some outputs are marked as having no gradient, and so the others as having one."""
    calls = (node for node in ast.walk(forward) if called_name(node) == "mark_non_differentiable")
    marked = {ast.unparse(item) for call in calls for item in getattr(call, "args", ())}
    outputs = {ast.unparse(part) for returned in returns_of(forward) for part in parts_of(returned)}
    return bool(marked) and bool(outputs - marked)


def _too_few(site: Site, count: int, needed: int) -> Fault:
    last = site.to(parts_of(site.node)[-1]) if isinstance(site.node, ast.expr) else site
    change = [Edit(last.span.end, ", None" * (needed - count))]
    fix = edits.fix("rewrite", "return None for the other arguments", change)
    message = f"`backward` returns {count} of the {needed} gradients that `forward`'s arguments need"
    return Fault(site.span, message, "too few gradients", fixes=[fix])


def _dropped(site: Site) -> Fault:
    message = "`backward` returns no gradient, so nothing before this Function learns from its output"
    return Fault(site.span, message, "the gradient ends here", severity="warning")


def _from_trace(context: Context, record: Gradients) -> Iterator[Fault]:
    place = context.site(record.backward)
    backward = place.node if isinstance(place.node, Function) else place.file.function_of(place.node)
    if backward is None or not returns_of(backward):
        return
    site = place.to(returns_of(backward)[-1])
    if len(record.returned) < len(record.expected):
        yield _too_few(site, len(record.returned), len(record.expected))
        return
    pairs = [
        (wanted, given) for wanted, given in zip(record.expected, record.returned, strict=False) if wanted
    ]
    if any(record.incoming) and pairs and not any(given for _, given in pairs):
        yield _dropped(site)
        return
    read = {node.id for node in ast.walk(backward) if isinstance(node, ast.Name)}
    for parameter, matters in zip(backward.args.args[1:], record.incoming, strict=False):
        if matters and parameter.arg not in read and len(record.incoming) > 1:
            message = f"`{parameter.arg}` is ignored, but the loss depends on the output that it belongs to"
            yield Fault(site.to(parameter).span, message, "never read", severity="warning")
    for wanted, given in pairs:
        if given and given.stack and (fault := _misfit(context, wanted, given)):
            yield fault


def _misfit(context: Context, wanted: Node, given: Node) -> Fault | None:
    shape, name = wanted.facts.shape or (), context.name_of(given, (), "a gradient")
    if given.facts.dtype in INTEGER_DTYPES:
        # The integers themselves are meant, such as indices. The fault is in backward taking their dtype.
        function = context.site(given.stack[0]).file.function_of(context.site(given.stack[0]).node)
        inside = context.site(given.stack[0]).file.span(function) if function else given.stack[0]
        origin = last_placed(
            [node for node in dtype_path(given) if node.stack and inside.contains(node.stack[0])]
        )
        message = f"{name} is {given.facts.dtype}, so the gradient is rounded, mostly to zero"
        fixes = list(retype_at_origin(context, origin, wanted.facts.dtype or "float32"))
        return Fault(origin.stack[0], message, "integer from here", fixes=fixes, severity="warning")
    own = given.facts.shape or ()
    # Autograd sums a gradient that is only broadcast wider than its argument.
    if len(own) >= len(shape) and all(
        size in (1, other) for size, other in zip(shape[::-1], own[::-1], strict=False)
    ):
        return None
    site, fixes = context.site(given.stack[0]), []
    for other, node in tensors_in_scope(context, site):
        if node.facts.shape == shape and product(own) == product(shape):
            change = edits.append(site, f".reshape({other}.shape)")
            fixes.append(edits.fix("reshape", f"give it the shape of `{other}`", change))
    message = (
        f"{name} is {shape_text(own)}, but the argument that it is the gradient of is {shape_text(shape)}"
    )
    return Fault(site.span, message, "wrong shape", fixes=fixes)
