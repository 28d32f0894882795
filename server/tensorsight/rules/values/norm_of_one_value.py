from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title


@rule("norm-of-one-value", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A layer norm runs over a single value, so its output is its bias whatever the input.

    One value minus its own mean is zero. Nothing before the layer gets a gradient through it.

    Bad:

    ```python
    head = nn.Sequential(nn.Linear(4, 1), nn.LayerNorm(1))
    out = head(torch.randn(8, 4))
    ```

    Good:

    ```python
    head = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 1))
    out = head(torch.randn(8, 4))
    ```
    """
    for node in context.ops(("layer_norm",)):
        is_single = node.option("1", "normalized_shape") == (1,) and node.inputs[0].facts.requires_grad
        # A search may have guessed the width.
        is_guessed = context.trace is not None and "inputs" in context.trace.made_up
        if is_single and not is_guessed and (site := definition_of(context, node)):
            message = f"{op_title(node)} normalises one value, so its output does not depend on its input"
            yield Fault(site.span, message, "always gives its bias", [note(node.stack, "it runs here")])
