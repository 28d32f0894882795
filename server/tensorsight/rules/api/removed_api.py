from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.api.changes import CHANGES
from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.releases import title
from tensorsight.rules.api.rewrites import replacement_fix
from tensorsight.rules.api.uses import UseFinder
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule

_FINDER = UseFinder(CHANGES)


@rule("removed-api", "error", "source")
def check(context: Context) -> Iterator[Fault]:
    """A function or module is used that the installed torch or torchvision no longer has.

    Code behind a version test, `hasattr` or a `try` that catches the failure is left alone. Where the
    package is not installed, its newest release is assumed.

    Bad:

    ```python
    values, vectors = torch.symeig(torch.eye(3), eigenvectors=True)
    ```

    Good:

    ```python
    values, vectors = torch.linalg.eigh(torch.eye(3), UPLO="U")
    ```
    """
    for use in _FINDER.find(context):
        site, _, change, call = use
        if change.removed and use.raises(context) and not is_guarded(site):
            installed = context.version(use.package)
            message = f"`{change.name}` was removed in {title(use.package, change.removed)}"
            message += f" (this project has {installed.public})" if installed else ""
            yield Fault(
                site.span,
                f"{message}: {use.advice}",
                "removed",
                fixes=[replacement_fix(context, use)],
                symptom=site.to(call or site.node).span,
            )
