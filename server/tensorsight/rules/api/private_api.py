from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.api.changes import MADE_PUBLIC
from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.mentions import Finder
from tensorsight.rules.api.releases import reached
from tensorsight.rules.api.rewrites import replacement_fix
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule

_FINDER = Finder(MADE_PUBLIC)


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
    for mention in _FINDER.mentions(context):
        site, _, change, _ = mention
        if reached(context, mention.package, change.deprecated) and not (
            mention.is_internal or is_guarded(site)
        ):
            message = f"`{change.name}` is private: {mention.advice}"
            yield Fault(site.span, message, "private", fixes=[replacement_fix(mention)])
