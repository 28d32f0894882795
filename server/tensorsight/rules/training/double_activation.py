from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.ops import LOSSES
from tensorsight.rules.context import Context
from tensorsight.rules.fixes.activations import remove_activation
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title

_APPLIES = {
    "cross_entropy": ("softmax", "sigmoid"),
    "binary_cross_entropy_with_logits": ("sigmoid",),
    "softmax": ("softmax",),
    "log_softmax": ("softmax",),
    "sigmoid": ("sigmoid",),
}


@rule("double-activation", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """Softmax or sigmoid is applied before a loss, or an activation, that applies it again.

    `CrossEntropyLoss` and `BCEWithLogitsLoss` take logits. Given probabilities they still run,
    but the loss cannot get near zero and the gradients are small.

    Bad:

    ```python
    probabilities = nn.Linear(4, 3)(torch.randn(8, 4)).softmax(dim=1)
    loss = F.cross_entropy(probabilities, torch.zeros(8, dtype=torch.long))
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    ```
    """
    for second in context.ops(_APPLIES):
        given = second.operand("0", "input")
        first = given and producer(given)
        if not first or first.op not in _APPLIES[second.op] or not (site := definition_of(context, first)):
            continue
        # Softmax over one axis and then another is a way to normalise both.
        if (
            second.op not in LOSSES
            and first.option("dim", "1") != second.option("dim", "1")
            and (first.facts.rank != 2 or 0 in (first.option("dim", "1"), second.option("dim", "1")))
        ):
            continue
        message = f"the result of {first.op} goes to {op_title(second)}, which expects logits"
        related = [note(second.stack, "normalised a second time here")]
        yield Fault(
            site.span, message, "normalised here", related, [remove_activation(context, first, site, second)]
        )
