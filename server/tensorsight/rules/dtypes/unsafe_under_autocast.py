from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.activations import remove_activation, use_logits_loss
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
            sigmoid = definition_of(context, made) if made.op == "sigmoid" else None
            parts = use_logits_loss(site), sigmoid and remove_activation(context, made, sigmoid, call)
            fix = edits.combined("replace_call", "take the loss of the logits", *parts)
            related = [note(made.stack, f"its input comes from `{made.op}`")]
            message = "binary cross entropy on probabilities cannot run under autocast"
            yield Fault(site.span, message, "refused by autocast", related, [fix], failure=failure)
