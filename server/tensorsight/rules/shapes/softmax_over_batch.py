from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.ops import CLASS_LOSSES, PERMUTES, Marker, family
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.axes.families import PASSING
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import KEEPING_VALUES, producer, size_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import shape_text

_WEIGHTING = PERMUTES | family("mul matmul mm einsum")


@rule("softmax-over-batch", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """Softmax runs over the samples of a batch, and not over each sample's classes.

    A sample's probabilities then depend on which others are in its batch. Attention over a set
    is left alone: the logits must come from a layer with several outputs, and either their rows
    from a DataLoader or their result go to a class loss.

    Bad:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.nll_loss(F.log_softmax(logits, dim=0), torch.zeros(8, dtype=torch.long))
    ```

    Good:

    ```python
    logits = nn.Linear(4, 3)(torch.randn(8, 4))
    loss = F.nll_loss(F.log_softmax(logits, dim=1), torch.zeros(8, dtype=torch.long))
    ```
    """
    for node in context.ops(("softmax", "log_softmax")):
        if is_over_samples(context, node) and (site := definition_of(context, node)):
            zeros = [item for item in numbers.size_arguments(site) if numbers.constant_value(item.node) == 0]
            fix = edits.fix("set_keyword", "use `dim=1`", edits.replace(zeros[0], "1")) if zeros else None
            name, shape = context.name_of(node.inputs[0], node.stack, "the logits"), node.facts.shape
            message = f"{node.op} runs over dimension 0 of {name}, {shape_text(shape)}, which is the batch"
            yield Fault(site.span, message, "over the batch", fixes=[fix])


def is_over_samples(context: Context, softmax: Node) -> bool:
    """Whether it normalises a layer's logits for each class, and not for each sample."""
    shape = softmax.facts.shape or ()
    if softmax.option("dim", "1") != 0 or softmax.facts.rank != 2 or shape[1] in (1, None):
        return False
    if not softmax.inputs or producer(softmax.inputs[0], KEEPING_VALUES - PERMUTES).op != "linear":
        return False
    direct = context.users(softmax)
    passed_on = (user for copy in direct if copy.op in PASSING for user in context.users(copy))
    users = {user.op for user in (*direct, *passed_on)}
    from_loader = size_path(softmax, 0)[-1][0].op == Marker.BATCH and not users & _WEIGHTING
    return from_loader or bool(users & CLASS_LOSSES)
