from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.api.rewrites import move_import
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule

_SUBPACKAGES = {f"torchvision.{name}": name for name in ("datasets", "models", "transforms")}


@rule("redundant-import-alias", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """A part of torchvision is imported under its own name with `import ... as`.

    `from torchvision import models` says the same and is shorter.

    Bad:

    ```python
    import torchvision.models as models
    ```

    Good:

    ```python
    from torchvision import models
    ```
    """
    for file, alias, name in context.usage.imports:
        if name in _SUBPACKAGES and isinstance(alias, ast.alias):
            if (alias.name, alias.asname) == (name, _SUBPACKAGES[name]):
                site, shorter = Site(file, alias), f"from torchvision import {alias.asname}"
                fix = edits.fix("rewrite", f"write `{shorter}`", move_import(site, name), safety="safe")
                yield Fault(site.span, f"`{shorter}` says the same", "repeats the name", fixes=[fix])
