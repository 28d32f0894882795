from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.queries.failures import failures_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shared_faults import numpy_conversion_fault


@rule("numpy-needs-detach", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A tensor that requires grad is converted to NumPy.

    NumPy could change the values behind autograd's back, so torch refuses. It often happens far
    from the cause, when a list of losses is plotted.

    Bad:

    ```python
    values = nn.Linear(4, 2)(torch.randn(8, 4)).numpy()
    ```

    Good:

    ```python
    values = nn.Linear(4, 2)(torch.randn(8, 4)).detach().numpy()
    ```
    """
    for failure, call in failures_of(context, "other"):
        if call.op == "numpy" and call.inputs[0].facts.requires_grad:
            yield from filter(
                None, [numpy_conversion_fault(context, failure, call.inputs[0], "requires grad")]
            )
