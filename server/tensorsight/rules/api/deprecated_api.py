from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.api.changes import CHANGES
from tensorsight.rules.api.guards import is_fallback, is_guarded
from tensorsight.rules.api.mentions import Finder
from tensorsight.rules.api.releases import reached, title
from tensorsight.rules.api.rewrites import replacement_fix
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule

_FINDER = Finder(CHANGES)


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
    for mention in _FINDER.mentions(context):
        site, _, change, _ = mention
        if not change.deprecated or not reached(context, mention.package, change.deprecated):
            continue
        if mention.raises(context) or mention.is_internal or is_guarded(site) or is_fallback(site):
            continue
        message = f"`{change.name}` is deprecated since {title(mention.package, change.deprecated)}"
        if change.removed:
            message += f" and removed in {title(mention.package, change.removed)}"
        yield Fault(site.span, f"{message}: {mention.advice}", "deprecated", fixes=[replacement_fix(mention)])
