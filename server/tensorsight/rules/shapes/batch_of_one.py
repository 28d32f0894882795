from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.suspects import WrongDevice, WrongDtype
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.sizes import drop_last_batch
from tensorsight.rules.queries.batches import current_batch
from tensorsight.rules.queries.provenance import layout_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import op_title, shape_text
from tensorsight.static.syntax.tree import called_name


@rule("batch-of-one", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """Code that works on larger batches fails on a batch of one sample.

    `squeeze()` with no dimension also removes the batch's, and batch norm in training mode cannot
    take statistics from one value. A traced class is also tried with a batch of one. If only that
    fails, it is a warning.

    Bad:

    ```python
    pooled = torch.randn(1, 8, 1, 1).squeeze()
    first_half = pooled[:, :4]
    ```

    Good:

    ```python
    pooled = torch.randn(1, 8, 1, 1).squeeze((2, 3))
    first_half = pooled[:, :4]
    ```
    """
    for failure in context.evidence.failures:
        if (call := failure.call) and call.inputs and not failure.in_backward:
            if not failure.has(WrongDevice, WrongDtype):
                yield from filter(
                    None, [_normalised(context, failure, call) or _squeezed(context, failure, call)]
                )
    for failure in context.evidence.trials:
        if failure.call and (fault := _squeezed(context, failure, failure.call)):
            yield replace(fault, severity="warning")


def _normalised(context: Context, failure: Failure, call: Node) -> Fault | None:
    shape = [size or 0 for size in call.inputs[0].facts.shape or (0,)]
    if call.op != "batch_norm" or not call.option("training") or math.prod([shape[0], *shape[2:]]) != 1:
        return None
    batch = current_batch(context, call)
    problem = f"{op_title(call)} cannot take statistics from one sample"
    if batch and batch.is_short and batch.node.stack and call.grad_enabled:
        message = f"the last batch holds one sample, and {problem}"
        fixes = [drop_last_batch(context, batch)]
        return Fault(batch.node.stack[0], message, "ends in a batch of one", fixes=fixes, failure=failure)
    model = call.layer.lineage()[-1] if call.layer else None
    calls = (site for site in map(context.site, failure.stack) if not _is_in_forward(site))
    site = next(calls, None)
    if site is None or model is None:
        return None
    name = site.to(site.node.func).text if isinstance(site.node, ast.Call) else None
    title = f"call `{name}.eval()` first"
    fix = name and edits.fix("set_mode", title, edits.insert_before(site, f"{name}.eval()"), subject=name)
    if batch and batch.usual == 1 and call.grad_enabled and batch.node.stack:
        site, fix = context.site(batch.node.stack[0]), None
    message = f"the model gets a batch of one in training mode, and {problem}"
    return Fault(site.span, message, "a batch of one", fixes=[fix or None], failure=failure)


def _is_in_forward(site: Site) -> bool:
    function = site.file.function_of(site.node)
    return function is not None and function.name == "forward"


def _squeezed(context: Context, failure: Failure, call: Node) -> Fault | None:
    for node in (layout_path(operand)[-1] for operand in call.inputs):
        shape = (node.inputs[0].facts.shape or ()) if node.op == "squeeze" and not node.options else ()
        if (
            shape[:1] != (1,)
            or not node.stack
            or called_name((site := context.site(node.stack[0])).node) != "squeeze"
        ):
            continue
        others = [at for at, size in enumerate(shape) if size == 1 and at]
        if not others:
            continue
        dims = str(others[0] if len(others) == 1 else tuple(others))
        message = (
            f"`squeeze()` also removes the batch dimension of {shape_text(shape)}, so {op_title(call)} fails"
        )
        change = edits.set_keyword(site, "dim", dims)
        fix = edits.fix("reshape", "name the dimensions to remove", change, subject="dim=")
        label = f"gives {shape_text(node.facts.shape)}"
        return Fault(site.span, message, label, fixes=[fix], failure=failure)
    return None
