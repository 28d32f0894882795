from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Layer
from tensorsight.core.findings import Fix
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import weights_in_use
from tensorsight.rules.queries.functions import method_of
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.syntax import members
from tensorsight.rules.rule import Fault, rule


@rule("layer-built-in-forward", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A layer with weights is built inside `forward`.

    It gets new random weights on every call, and no optimizer knows of them. It is also left on
    the CPU, which on a GPU makes this an error.

    Bad:

    ```python
    class Net(nn.Module):
        def forward(self, x):
            return nn.Linear(4, 1)(x)

    Net()(torch.randn(8, 4))
    ```

    Good:

    ```python
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 1)

        def forward(self, x):
            return self.linear(x)

    Net()(torch.randn(8, 4))
    ```
    """
    for weight, _, failure in weights_in_use(context):
        layer = (
            next((item for item in reversed(weight.layer.lineage()) if item.built_in_forward), None)
            if weight.layer
            else None
        )
        if layer is None or not layer.stack or weight.parameter_id in context.training.optimized:
            continue
        # One that is kept may be built once, before the optimizer; one whose weight is set is a fixed filter.
        if (layer.parent and not (context.trace and context.training.optimizers)) or _is_overwritten(
            context, layer
        ):
            continue
        site = context.site(layer.stack[0])
        message = (
            f"this `{layer.kind}` is built while the model runs, so its weights are random and never trained"
        )
        fault = Fault(site.span, message, "built in forward", fixes=[_hoisted(site, layer)], failure=failure)
        yield replace(fault, severity="error") if failure else fault


def _is_overwritten(context: Context, layer: Layer) -> bool:
    site = context.site(layer.stack[0])
    function = site.file.function_of(site.node)
    if function is None or has_word(identifiers(site.node), {"pretrained"}):
        return True
    return not members(function).isdisjoint({"weight", "load_state_dict"})


def _hoisted(site: Site, layer: Layer) -> Fix | None:
    """Build it in `__init__`, if its arguments mean the same there."""
    cls, function = site.file.class_of(site.node), site.file.function_of(site.node)
    constructor = cls and method_of(cls, "__init__")
    if not cls or not constructor or not function:
        return None
    local = {item.arg for item in function.args.args[1:]}
    local |= {
        node.id
        for node in ast.walk(function)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    if any(isinstance(node, ast.Name) and node.id in local for node in ast.walk(site.node)):
        return None
    attribute = layer.kind.lower()
    while attribute in identifiers(cls):
        attribute += "_"
    name = f"self.{attribute}"
    building = edits.insert_after(site.to(constructor.body[-1]), f"{name} = {site.text}")
    change = edits.replace(site, name)
    return edits.fix("move_statement", f"build it in `__init__`, as `{name}`", building, change)
