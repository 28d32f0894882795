from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.rules.support import edits
from tensorsight.rules.support.activations import removal, twin_loss
from tensorsight.rules.support.failures import fails_here, symptom
from tensorsight.rules.support.places import definition_of
from tensorsight.rules.support.provenance import producer
from tensorsight.rules.support.rule import Fault, rule
from tensorsight.rules.support.run import Run, note


@rule("unsafe-under-autocast", "error", "trace")
def check(run: Run) -> Iterator[Fault]:
    """`BCELoss` runs under CUDA's autocast, which refuses it.

    Its gradients do not fit in half precision. `BCEWithLogitsLoss` on the scores before the
    sigmoid computes the same loss safely.

    Bad:

    ```python
    scores = torch.randn(8, device="cuda")
    with torch.autocast("cuda"):
        loss = F.binary_cross_entropy(scores.sigmoid(), torch.ones_like(scores))
    ```

    Good:

    ```python
    scores = torch.randn(8, device="cuda")
    with torch.autocast("cuda"):
        loss = F.binary_cross_entropy_with_logits(scores, torch.ones_like(scores))
    ```
    """
    for failure in run.evidence.failures:
        call = failure.call
        if (
            not call
            or call.op != "binary_cross_entropy"
            or not ErrorText.UNSAFE_TO_AUTOCAST.found_in(failure.message)
        ):
            continue
        if site := definition_of(run, call):
            made = producer(call.inputs[0])
            sigmoid = definition_of(run, made) if made.op == "sigmoid" else None
            fix = edits.combined(
                "take the loss of the raw scores", twin_loss(site), sigmoid and removal(run, made, sigmoid)
            )
            related = [fails_here(failure), note(made.stack, f"its input comes from `{made.op}`")]
            message = "binary cross entropy on probabilities cannot run under autocast"
            yield Fault(site.span, message, "refused by autocast", related, [fix], symptom(failure))
