from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.api.changes import MADE_PUBLIC
from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.releases import reached
from tensorsight.rules.api.rewrites import replacement_fix
from tensorsight.rules.api.uses import UseFinder
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule

_FINDER = UseFinder(MADE_PUBLIC)


@rule("private-api", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """Something is taken by a private name although it has a public one.

    Names with a leading underscore can move in any release, without a warning.

    Bad:

    ```python
    from torch.utils.data._utils.collate import default_collate
    ```

    Good:

    ```python
    from torch.utils.data import default_collate
    ```
    """
    for use in _FINDER.find(context):
        site, _, change, _ = use
        if reached(context, use.package, change.deprecated) and not (use.is_internal or is_guarded(site)):
            message = f"`{change.name}` is private: {use.advice}"
            yield Fault(site.span, message, "private", fixes=[replacement_fix(context, use)])
