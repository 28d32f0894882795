"""The phrases and related places that many findings share."""

from __future__ import annotations

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.facts import Shape
from tensorsight.core.findings import Related

_LONGEST_QUOTE = 200


def headline(failure: Failure) -> str:
    """The start of torch's own message, on one line."""
    text = " ".join(failure.message.split())
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"


def fails_here(failure: Failure) -> Related | None:
    message = f"fails here: {headline(failure)}" if failure.message else "fails here"
    return Related(failure.stack[0], message, "failure") if failure.stack else None


def op_title(call: Node) -> str:
    """The layer, if one of torch's own was running, or else the op."""
    layer = call.layer
    if layer and layer.from_torch:
        return f"`{layer.path}` ({layer.kind})" if layer.path else f"`{layer.kind}`"
    return {"getitem": "indexing", "setitem": "item assignment"}.get(call.op, f"`{call.op}`")


def note(stack: Stack | None, message: str) -> Related | None:
    """A related location at the top of a stack, if it has one."""
    return Related(stack[0], message) if stack else None


def shape_text(shape: Shape | None) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape or ())}]"
