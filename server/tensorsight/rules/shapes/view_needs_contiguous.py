from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.ops import PERMUTES
from tensorsight.core.suspects import NotContiguous
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of, suspects, symptom
from tensorsight.rules.queries.syntax import path_of, same
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title
from tensorsight.static.syntax.tree import argument, called_name

_REORDERING = PERMUTES | {"getitem", "expand", "expand_as", "narrow", "unfold", "chunk", "split"}


@rule("view-needs-contiguous", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """`view` is used on a tensor that is not contiguous in memory.

    A transpose or a slice only changes the strides, and `view` cannot regroup that.
    `reshape` copies where it must. A write to a copy does not reach the original, so no fix is offered
    for a view that is written to, and none is safe in a file that writes any tensor in place.

    Bad:

    ```python
    flat = torch.randn(3, 4).t().view(-1)
    ```

    Good:

    ```python
    flat = torch.randn(3, 4).t().reshape(-1)
    ```
    """
    for failure, call in failures_of(context, "shape"):
        for _, tensor in list(suspects(failure, NotContiguous))[: len(failure.stack[:1])]:
            site, used = context.site(failure.stack[0]), context.expression_for(tensor, failure.stack)
            name, called = context.name_of(tensor, failure.stack), called_name(site.node) or ""
            reordered = [node for node in tensor.ancestry() if node.op in _REORDERING]
            cause = next((node for node in reordered[:4] if node.op in PERMUTES), next(iter(reordered), None))
            reshape = called.replace("view", "reshape") if called in ("view", "view_as") else None
            renamed = edits.rename(site, reshape) if reshape else None
            copied = edits.append(used, ".contiguous()") if used else None
            files = map(context.workspace.file, {span.path for span in failure.stack})
            # Only `reshape` still gives a view wherever `view` did.
            is_safe = not any(_written(Site(file, file.tree)) for file in files)
            fixes = [
                edits.fix(
                    "replace_call",
                    f"use `{reshape}`",
                    renamed,
                    safety="safe" if is_safe else "review",
                    subject=reshape or "",
                ),
                edits.fix("copy", "add `.contiguous()`", copied),
            ]
            related = [note(cause.stack, f"`{cause.op}` leaves it out of order") if cause else None]
            message = f"{name} is not contiguous in memory, which {op_title(call)} needs"
            yield Fault(
                site.span,
                message,
                "fails here",
                related,
                [] if _is_written(site) else fixes,
                symptom(failure),
            )


def _is_written(view: Site) -> bool:
    """Whether its function writes to the view, or to the variable that takes it."""
    holders = [view.node, *getattr(view.file.parent(view.node), "targets", ())]
    written = _written(view.to(view.file.function_of(view.node) or view.file.tree))
    return any(same(part, holder) for target in written for part in path_of(target) for holder in holders)


def _written(scope: Site) -> list[ast.expr]:
    """The expressions that may be changed in place."""
    found = []
    for node in ast.walk(scope.node):
        match node:
            case ast.AugAssign(target=target) | ast.Subscript(value=target, ctx=ast.Store()):
                found.append(target)
            case ast.Call(func=callee, args=given):
                name = called_name(node) or ""
                if argument(node, None, "inplace") or (
                    name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
                ):
                    # A function writes to its first argument, and a method to its owner.
                    is_function = scope.file.qualified(callee) or not isinstance(callee, ast.Attribute)
                    found += given[:1] or [callee] if is_function else [getattr(callee, "value", callee)]
                found += filter(None, [argument(node, None, "out")])
    return found
