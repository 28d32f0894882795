from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.functions import function_classes, parts_of, returns_of
from tensorsight.rules.queries.names import identifiers
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name

_POSITIONS = frozenset({"argmax", "argmin", "argsort", "long", "int", "nonzero"})


@rule("unmarked-integer-output", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """A custom Function returns integers without `mark_non_differentiable`.

    Old releases of torch failed on this. It is harmless today, and the mark only says what is meant.

    Bad:

    ```python
    class Best(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            position = x.argmax()
            return x.clone(), position

        @staticmethod
        def backward(ctx, grad, _):
            return grad
    ```

    Good:

    ```python
    class Best(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            position = x.argmax()
            ctx.mark_non_differentiable(position)
            return x.clone(), position

        @staticmethod
        def backward(ctx, grad, _):
            return grad
    ```
    """
    for cls, forward, _ in function_classes(context):
        if identifiers(cls.node) & {"mark_non_differentiable", "setup_context"} or not forward.args.args:
            continue
        for site in (cls.to(part) for returned in returns_of(forward) for part in parts_of(returned)):
            assigned = numbers.assigned_values(site, site.text, forward)
            if (
                isinstance(site.node, ast.Name)
                and assigned
                and all(_gives_positions(cls.to(item)) for item in assigned)
            ):
                mark = edits.insert_before(
                    site, f"{forward.args.args[0].arg}.mark_non_differentiable({site.text})"
                )
                message = f"`{site.text}` holds integers, and is not marked as having no gradient"
                yield Fault(site.span, message, fixes=[edits.fix("insert_statement", "mark it", mark)])


def _gives_positions(call: Site) -> bool:
    """Not `int(x)` or `np.argmax(x)`, which give no tensor."""
    function = getattr(call.node, "func", None)
    if called_name(call.node) not in _POSITIONS or not isinstance(function, ast.Attribute):
        return False
    return (call.file.qualified(function) or "torch.").startswith("torch.")
