from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.failures import failures_of, symptom
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note


@rule("inplace-on-leaf", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A parameter, or a view of one, is changed in place while autograd is recording.

    Autograd cannot give a gradient to a leaf whose old values are gone, so torch refuses at once.
    Initialisation and manual updates belong under `torch.no_grad()`.

    Bad:

    ```python
    layer = nn.Linear(4, 2)
    layer.bias[0] = -2.0
    ```

    Good:

    ```python
    layer = nn.Linear(4, 2)
    with torch.no_grad():
        layer.bias[0] = -2.0
    ```
    """
    for failure, call in failures_of(context, "other"):
        leaf = (
            call.inputs[0].trainable_leaf() if call.in_place and call.inputs and call.grad_enabled else None
        )
        if leaf is None or not failure.stack:
            continue
        site, name = context.site(failure.stack[0]), context.name_of(leaf)
        header, imports = spell(site, "torch.no_grad")
        change = edits.enclose(site, site, f"with {header}():")
        fix = edits.fix("set_mode", "write under `no_grad`", change, imports)
        message = f"{name} requires grad and is a leaf, so it cannot be changed in place here"
        related = [note(leaf.stack, f"{name} is made here")]
        yield Fault(site.span, message, "written in place", related, [fix], symptom(failure))
