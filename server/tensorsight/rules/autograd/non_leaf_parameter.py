from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of
from tensorsight.rules.rule import Fault, rule


@rule("non-leaf-parameter", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """An optimizer is given a tensor that was computed from another.

    Only leaves collect gradients. Scaling or moving a tensor that already requires grad makes a
    new one that is not a leaf.

    Bad:

    ```python
    weight = torch.randn(4, requires_grad=True) * 0.01
    optimizer = torch.optim.SGD([weight], lr=0.1)
    ```

    Good:

    ```python
    weight = (torch.randn(4) * 0.01).requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.1)
    ```
    """
    for failure, call in failures_of(context, "other"):
        if call.op == Marker.OPTIMIZER and call.inputs and (tensor := call.inputs[0]).stack:
            site = context.site(tensor.stack[0])
            change = edits.append(site, ".detach().requires_grad_()")
            fix = edits.fix("detach", "make the result a leaf", change)
            message = (
                f"{context.name_of(tensor)} is the result of `{tensor.op}`, so an optimizer cannot train it"
            )
            yield Fault(site.span, message, "not a leaf", fixes=[fix], failure=failure)
