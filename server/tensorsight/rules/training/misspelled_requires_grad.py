from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.syntax import is_name
from tensorsight.rules.rule import Fault, rule

_MISSPELLINGS = frozenset(
    {"require_grad", "required_grad", "requires_grads", "requires_gradient", "requiresgrad"}
)


@rule("misspelled-requires-grad", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """`requires_grad` is misspelled in an assignment.

    A tensor accepts any attribute, so nothing fails, and the parameter goes on being trained.

    Bad:

    ```python
    for parameter in nn.Linear(4, 4).parameters():
        parameter.require_grad = False
    ```

    Good:

    ```python
    for parameter in nn.Linear(4, 4).parameters():
        parameter.requires_grad = False
    ```
    """
    for file, target, member in context.usage.stores:
        name = member.rpartition(".")[2]
        if name in _MISSPELLINGS and not is_name(getattr(target, "value", None), "self"):
            site = Site(file, target)
            fix = edits.fix("rewrite", "write `requires_grad`", edits.rename(site, "requires_grad"))
            yield Fault(
                site.span, f"`{name}` has no effect: torch reads `requires_grad`", "misspelled", fixes=[fix]
            )
