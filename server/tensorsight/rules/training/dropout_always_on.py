from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.syntax import is_constant, walk
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument

_FUNCTIONS = frozenset(f"torch.nn.functional.dropout{suffix}" for suffix in ("", "1d", "2d", "3d"))
_TRAINING = frozenset({"train", "training"})


@rule("dropout-always-on", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """`F.dropout` is called in a module without `training=`.

    The function defaults to `training=True` and does not know of `eval()`, so predictions stay
    random. Pass `training=True` where that is meant.

    Bad:

    ```python
    class Net(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5)
    ```

    Good:

    ```python
    class Net(nn.Module):
        def forward(self, x):
            return F.dropout(x, 0.5, training=self.training)
    ```
    """
    for file, call, name in context.usage.calls:
        if name not in _FUNCTIONS or not isinstance(call, ast.Call) or len(call.args) > 2:
            continue
        if any(keyword.arg in ("training", None) for keyword in call.keywords):
            continue
        site, owner, function = Site(file, call), file.class_of(call), file.function_of(call)
        is_module = any(
            cls is owner and base.startswith("torch.nn.") for _, cls, base in context.usage.classes
        )
        branches = (node for node in ast.walk(function or call) if isinstance(node, ast.If | ast.IfExp))
        tests = [node.test for node in branches if function and node.lineno <= call.lineno]
        if not is_module or _asks_mode(*tests, argument(call, 1, "p")):
            continue
        change = edits.set_keyword(site, "training", "self.training")
        fix = edits.fix("set_keyword", "follow the module's mode", change)
        yield Fault(
            site.span,
            "this dropout stays on after `eval()`, since it is not told the mode",
            "always on",
            fixes=[fix],
        )


def _asks_mode(*expressions: ast.expr | None) -> bool:
    """As `self.training`, `is_train` and `phase == "train"` do."""
    is_compared = any(is_constant(node, *_TRAINING) for node in walk(*expressions))
    return is_compared or has_word(identifiers(*expressions), _TRAINING)
