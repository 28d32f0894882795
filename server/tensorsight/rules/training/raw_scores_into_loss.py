from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CONVOLUTIONS
from tensorsight.core.suspects import OutOfRange
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.activations import has_other_readers, use_logits_loss
from tensorsight.rules.queries.failures import failures_of, suspects, symptom
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import producer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import fails_here, note, op_title
from tensorsight.static.syntax.tree import called_name

_RAW = CONVOLUTIONS | {"linear"}
_NEEDS = {
    "nll_loss": "log-probabilities",
    "kl_div": "log-probabilities",
    "binary_cross_entropy": "probabilities",
}


@rule("raw-scores-into-loss", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A loss that expects probabilities or their logarithm is given something else.

    `NLLLoss` and `KLDivLoss` take log-probabilities, and on logits or plain probabilities they
    run and mean nothing. `BCELoss` takes probabilities, and a value outside [0, 1] is an error,
    which on a GPU is a device-side assert at some later line.

    Bad:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.nll_loss(logits, torch.zeros(8, dtype=torch.long))
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.cross_entropy(logits, torch.zeros(8, dtype=torch.long))
    ```
    """
    failures = {
        call: failure for failure, call in failures_of(context, "values") if call.op == "binary_cross_entropy"
    }
    for loss in [*failures, *context.ops(_NEEDS)]:
        given = loss.operand("0", "input")
        # With no reduction, `nll_loss` is also a way to pick one value from each row.
        if given is None or (loss.op == "nll_loss" and loss.option("reduction") == "none"):
            continue
        made, failure, site = producer(given), failures.get(loss), definition_of(context, loss)
        is_raw = made.op in _RAW or (
            failure is not None and any(node is given for _, node in suspects(failure, OutOfRange))
        )
        if site is None or not (is_raw or (made.op == "softmax" and loss.op != "binary_cross_entropy")):
            continue
        name = context.name_of(given, loss.stack, "its input")
        held = "logits" if is_raw else "probabilities"
        if failure and (found := next(suspects(failure, OutOfRange), None)):
            held += f" from {found[0].lowest:.3g} to {found[0].highest:.3g}, outside [0, 1]"
        yield Fault(
            site.span if is_raw else (definition_of(context, made) or site).span,
            f"{op_title(loss)} expects {_NEEDS[loss.op]}, but {name} holds {held}",
            related=[
                fails_here(failure) if failure else note(loss.stack, "the loss is computed here"),
                note(made.stack, f"they come from `{made.op}`"),
            ],
            fixes=[
                use_logits_loss(site)
                if is_raw and loss.op != "kl_div"
                else _logarithm(context, loss, given, made)
            ],
            symptom=symptom(failure) if failure else None,
            severity="error" if failure else None,
        )


def _logarithm(context: Context, loss: Node, given: Node, made: Node) -> Fix | None:
    site = definition_of(context, made)
    can_rename = site and isinstance(getattr(site.node, "func", None), ast.Attribute)
    if made.op == "softmax" and site and can_rename and not has_other_readers(context, made, site, loss):
        name = "LogSoftmax" if called_name(site.node) == "Softmax" else "log_softmax"
        return edits.fix("replace_call", f"use `{name}`", edits.rename(site, name), subject=name)
    used, method = (
        context.expression_for(given, loss.stack),
        ".log()" if made.op == "softmax" else ".log_softmax(-1)",
    )
    return used and edits.fix("add_op", f"add `{method}`", edits.append(used, method), subject=method)
