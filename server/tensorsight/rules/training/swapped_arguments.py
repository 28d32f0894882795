from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.ops import BINARY_LOSSES, Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of, symptom
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import op_title


@rule("swapped-arguments", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A loss is given the target first and the prediction second.

    torch takes the prediction first, where scikit-learn and Keras take the target first. If both
    are floats the loss runs and computes something else, which is a warning.

    Bad:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.cross_entropy(torch.zeros(8, dtype=torch.long), logits)
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    ```
    """
    failures = {call: failure for failure, call in failures_of(context, "order")}
    for call in [*failures, *filter(_trains_its_target, context.ops(BINARY_LOSSES, ("cross_entropy",)))]:
        if not call.stack or len(call.inputs) < 2:
            continue
        first, second = (context.expression_for(operand, call.stack) for operand in call.inputs[:2])
        names = [context.name_of(operand, call.stack, "the other") for operand in call.inputs[:2]]
        failure = failures.get(call)
        yield Fault(
            call.stack[0],
            f"{op_title(call)} is given {names[0]} and {names[1]} in the wrong order",
            "swapped",
            fixes=[
                first and second and edits.fix("rewrite", "swap the arguments", edits.swap(first, second))
            ],
            symptom=symptom(failure) if failure else None,
            severity=None if failure else "warning",
        )


def _trains_its_target(loss: Node) -> bool:
    given, target = loss.operand("0"), loss.operand("1")
    if not given or not target or given.facts.requires_grad is not False or not target.facts.requires_grad:
        return False
    return not any(node.op in (Marker.PARAMETER, Marker.UNKNOWN) for node in given.ancestry())
