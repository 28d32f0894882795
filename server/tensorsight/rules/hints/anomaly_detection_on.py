from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.loops import calls_of, is_inside, is_unconditional, scope_of
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument, called_name

_DEBUGGING = family("debug debugging test testing check gradcheck anomaly anomalies nan")


@rule("anomaly-detection-on", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """Autograd's anomaly detection is switched on for every run.

    It records a traceback for each op and checks each gradient, which slows training down. It is not
    reported behind a flag, or in a function that is named for testing or debugging.

    Bad:

    ```python
    torch.autograd.set_detect_anomaly(True)
    ```

    Good:

    ```python
    import sys

    torch.autograd.set_detect_anomaly("--debug" in sys.argv)
    ```
    """
    for site, call in calls_of(context, ".set_detect_anomaly", ".detect_anomaly"):
        mode, statement = argument(call, 0, "mode"), site.statement
        if called_name(call) == "detect_anomaly":
            is_on = isinstance(statement.node, ast.With)
        else:
            is_on = isinstance(mode, ast.Constant) and bool(mode.value)
        if is_on and _runs_always(context, site):
            alone = isinstance(statement.node, ast.Expr)
            fix = edits.fix("remove", "remove it", edits.delete_statement(site)) if alone else None
            yield Fault(
                site.span,
                "anomaly detection is always on, and slows every step",
                "for debugging",
                fixes=[fix],
            )


def _runs_always(context: Context, site: Site) -> bool:
    scope = scope_of(site)
    if not is_unconditional(site, scope):
        return False
    if isinstance(scope, ast.Module):
        return True
    trains = any(is_inside(backward, scope) for backward, _ in calls_of(context, ".backward"))
    return (trains or scope.name in ("main", "train")) and not has_word([scope.name], _DEBUGGING)
