from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.ops import PERMUTES
from tensorsight.core.suspects import NotContiguous
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of, suspects, symptom
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title
from tensorsight.static.syntax.tree import called_name

_REORDERING = PERMUTES | {"getitem", "expand", "expand_as", "narrow", "unfold", "chunk", "split"}


@rule("view-needs-contiguous", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """`view` is used on a tensor that is not contiguous in memory.

    A transpose or a slice only changes the strides, and `view` cannot regroup that.
    `reshape` copies where it must.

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
            fixes = [
                edits.fix("replace_call", f"use `{reshape}`", renamed, safety="safe", subject=reshape or ""),
                edits.fix("copy", "add `.contiguous()`", copied, safety="safe"),
            ]
            related = [note(cause.stack, f"`{cause.op}` leaves it out of order") if cause else None]
            message = f"{name} is not contiguous in memory, which {op_title(call)} needs"
            yield Fault(site.span, message, "fails here", related, fixes, symptom(failure))
