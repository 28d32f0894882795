from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import common_level, same_block
from tensorsight.rules.queries.skipped import may_have_skipped_optimizer
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids


@rule("replaced-after-optimizer", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A layer is put into a model after the model's optimizer was built.

    An optimizer holds the parameters that it was given, not the model. The new layer gets gradients
    and is never updated.

    Bad:

    ```python
    model = nn.Sequential(nn.Linear(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.append(nn.Linear(4, 1))
    model(torch.randn(8, 4)).sum().backward()
    optimizer.step()
    ```

    Good:

    ```python
    model = nn.Sequential(nn.Linear(4, 4))
    model.append(nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(8, 4)).sum().backward()
    optimizer.step()
    ```
    """
    training = context.training
    stepped = [
        training.optimizers[n]
        for n in dict.fromkeys(step.optimizer for step in training.of_kind("step"))
        if n is not None
    ]
    for weight in (
        (node for node in training.trained if node.op == Marker.PARAMETER)
        if training.knows_optimizers
        else ()
    ):
        layer = weight.layer
        if (
            layer is None
            or weight.parameter_id in training.optimized
            or any(item.built_in_forward for item in layer.lineage())
        ):
            continue
        for optimizer in stepped:
            models = {held.layer.lineage()[-1] for held in optimizer.parameters if held.layer}
            # Parameters are numbered in the order in which they are made.
            is_later = (weight.parameter_id or 0) > max(parameter_ids(optimizer.parameters), default=0)
            pair = (
                common_level(context, layer.stack, optimizer.stack)
                if is_later and layer.lineage()[-1] in models
                else None
            )
            if (
                pair
                and pair[0].statement.span > pair[1].statement.span
                and not may_have_skipped_optimizer(context)
            ):
                added, built = pair
                fix = edits.move_statement(built, added, after=True) if same_block(added, built) else None
                yield Fault(
                    added.statement.span,
                    f"`{layer.path}` is added after the optimizer was built, so it is never trained",
                    "the optimizer does not hold it",
                    [Related(built.span, "the optimizer takes the parameters here")],
                    [edits.fix("move_statement", "build the optimizer afterwards", fix)],
                )
