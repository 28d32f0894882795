from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.api.changes import CHANGES
from tensorsight.rules.api.guards import is_fallback, is_guarded
from tensorsight.rules.api.releases import reached, title
from tensorsight.rules.api.rewrites import replacement_fix
from tensorsight.rules.api.uses import UseFinder
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule

_FINDER = UseFinder(CHANGES)


@rule("deprecated-api", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """A function or module is used that the installed torch or torchvision has deprecated.

    It works today, and a later release may drop it. Code behind a version test, `hasattr` or a `try` is
    left alone.

    Bad:

    ```python
    scaler = torch.cuda.amp.GradScaler(enabled=False)
    ```

    Good:

    ```python
    scaler = torch.amp.GradScaler("cuda", enabled=False)
    ```
    """
    for use in _FINDER.find(context):
        site, _, change, _ = use
        if not change.deprecated or not reached(context, use.package, change.deprecated):
            continue
        if use.raises(context) or use.is_internal or is_guarded(site) or is_fallback(site):
            continue
        message = f"`{change.name}` is deprecated since {title(use.package, change.deprecated)}"
        if change.removed:
            message += f" and removed in {title(use.package, change.removed)}"
        yield Fault(
            site.span, f"{message}: {use.advice}", "deprecated", fixes=[replacement_fix(context, use)]
        )
