from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.queries.syntax import is_name
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name


@rule("scheduler-get-lr", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """A scheduler's `get_lr()` is read from outside.

    It computes the next learning rate from the current one, for `step` to use. Read afterwards, it
    has the decay applied twice. `get_last_lr()` gives the rate in use.

    Bad:

    ```python
    optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
    rate = scheduler.get_lr()[0]
    ```

    Good:

    ```python
    optimizer = torch.optim.SGD(nn.Linear(4, 1).parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)
    rate = scheduler.get_last_lr()[0]
    ```
    """
    for file, call, name in context.usage.calls:
        if name.startswith("torch.optim.lr_scheduler.") and name.endswith(".get_lr"):
            site = Site(file, call)
            owner = receiver(site)
            if owner and not is_name(owner.node, "self") and called_name(owner.node) != "super":
                fix = edits.fix("replace_call", "use `get_last_lr`", edits.rename(site, "get_last_lr"))
                yield Fault(
                    site.span,
                    "`get_lr()` computes a next learning rate; it is not the one in use",
                    fixes=[fix],
                )
