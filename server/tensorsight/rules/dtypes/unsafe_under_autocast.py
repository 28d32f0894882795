from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.activations import remove_activation, use_logits_loss
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note


@rule("unsafe-under-autocast", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """`BCELoss` runs under CUDA's autocast, which refuses it.

    Its gradients do not fit in half precision. `BCEWithLogitsLoss` on the logits before the
    sigmoid computes the same loss safely.

    Bad:

    ```python
    logits = torch.randn(8, device="cuda")
    with torch.autocast("cuda"):
        loss = F.binary_cross_entropy(logits.sigmoid(), torch.ones_like(logits))
    ```

    Good:

    ```python
    logits = torch.randn(8, device="cuda")
    with torch.autocast("cuda"):
        loss = F.binary_cross_entropy_with_logits(logits, torch.ones_like(logits))
    ```
    """
    for failure in context.evidence.failures:
        call = failure.call
        if (
            not call
            or call.op != "binary_cross_entropy"
            or not ErrorText.UNSAFE_TO_AUTOCAST.found_in(failure.message)
        ):
            continue
        if site := definition_of(context, call):
            made = producer(call.inputs[0])
            fix = _on_logits(context, site, made, call) or _outside_autocast(context, call)
            related = [note(made.stack, f"its input comes from `{made.op}`")]
            message = "binary cross entropy on probabilities cannot run under autocast"
            yield Fault(site.span, message, "refused by autocast", related, [fix], failure=failure)


def _on_logits(context: Context, loss: Site, made: Node, call: Node) -> Fix | None:
    """Only for a sigmoid inside the loss's own call: the run stopped before any other reader was seen."""
    sigmoid = definition_of(context, made) if made.op == "sigmoid" else None
    if sigmoid is None or not call.stack[0].contains(sigmoid.span):
        return None
    parts = use_logits_loss(loss), remove_activation(context, made, sigmoid, call)
    return edits.combined("replace_call", "take the loss of the logits", *parts)


def _outside_autocast(context: Context, call: Node) -> Fix | None:
    site = context.site(call.stack[0])
    autocast, imports = spell(site, "torch.autocast")
    halves = (node for node in call.inputs if node.facts.dtype in ("float16", "bfloat16"))
    operands = [context.expression_for(node, call.stack) for node in halves]
    casts = (edits.append(operand, ".float()") if operand else None for operand in operands)
    block = edits.enclose(site, site, f'with {autocast}("cuda", enabled=False):')
    return edits.fix("set_mode", "take this loss in float32, outside autocast", block, *casts, imports)
