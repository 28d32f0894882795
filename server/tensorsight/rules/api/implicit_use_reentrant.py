from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.releases import reached, surely_has
from tensorsight.rules.api.safety import calls_only
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument

# Where `use_reentrant` may be given by position.
_CHECKPOINTS = {"torch.utils.checkpoint.checkpoint": None, "torch.utils.checkpoint.checkpoint_sequential": 3}


@rule("implicit-use-reentrant", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """`checkpoint` is called without `use_reentrant`.

    torch warns about it and picks the reentrant variant, which gives the checkpointed layers no gradient
    when none of the inputs requires one.

    Bad:

    ```python
    from torch.utils.checkpoint import checkpoint

    hidden = checkpoint(nn.Linear(4, 4), torch.randn(2, 4))
    ```

    Good:

    ```python
    from torch.utils.checkpoint import checkpoint

    hidden = checkpoint(nn.Linear(4, 4), torch.randn(2, 4), use_reentrant=False)
    ```
    """
    for file, call, name in context.usage.calls:
        if name not in _CHECKPOINTS or not isinstance(call, ast.Call):
            continue
        if argument(call, _CHECKPOINTS[name], "use_reentrant") or any(not item.arg for item in call.keywords):
            continue
        if _CHECKPOINTS[name] and any(isinstance(item, ast.Starred) for item in call.args):
            continue
        site = Site(file, call)
        if reached(context, "torch", (2, 1)) and not is_guarded(site):
            change = edits.set_keyword(site, "use_reentrant", "False")
            edit = edits.set_keyword(site, "use_reentrant", "True")
            is_safe = surely_has(context, "torch", (2, 1)) and calls_only(context, site.to(call.func), name)
            fix = edits.fix(
                "set_keyword", "keep the reentrant variant", edit, safety="safe" if is_safe else "review"
            )
            fixes = [edits.fix("set_keyword", "pass `use_reentrant=False`", change), fix]
            message = f"`{name.rpartition('.')[2]}` needs `use_reentrant`; torch recommends False"
            yield Fault(file.span(call.func), message, "no use_reentrant", fixes=fixes)
