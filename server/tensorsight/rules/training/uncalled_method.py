from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule

_METHODS = frozenset({"backward", "step", "zero_grad", "eval", "train", "cuda"})


@rule("uncalled-method", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """`backward`, `step`, `zero_grad`, `eval` or `train` is named, and not called.

    Without its parentheses the statement only looks the method up.

    Bad:

    ```python
    optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=0.1)
    optimizer.zero_grad
    ```

    Good:

    ```python
    optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=0.1)
    optimizer.zero_grad()
    ```
    """
    for file, node, name in context.usage.discarded:
        if isinstance(node, ast.Attribute) and node.attr in _METHODS and name.startswith(("torch.", "?.")):
            site = Site(file, node)
            if name != "torch.cuda" and any(
                imported.name.startswith("torch") for imported in context.usage.imports
            ):
                fix = edits.fix("rewrite", "call it", edits.append(site, "()"))
                yield Fault(
                    site.span,
                    f"`{site.text}` is never called: its brackets are missing",
                    "does nothing",
                    fixes=[fix],
                )
