"""Explains a size that is too small by a slice that asked for more than there was."""

from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context
from tensorsight.rules.queries.provenance import joined_parts, size_path
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import note, op_title


def by_short_slice(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    missing = suspect.size - ((operand.facts.shape or ())[suspect.dim] or 0)
    for node, dim in _makers(operand, suspect.dim) if missing > 0 else ():
        got = (node.facts.shape or ())[dim] or 0
        if node.op != "getitem" or not node.stack or got + missing != _length_asked(node, dim):
            continue
        whole = size_origin(context, node, dim)
        # A table that the model made too short is the table's fault.
        if not any(item.parameter_id is not None for item in node.inputs) and not _is_table(
            context, whole.stack
        ):
            message = (
                f"this slice asks for {got + missing} and gets {got}, so {op_title(call)} is {missing} short"
            )
            related = [note(whole.stack, f"the size {got} comes from here")]
            yield Explanation(Reason.SLICE_FALLS_SHORT, Fault(node.stack[0], message, f"only {got}", related))


def _makers(tensor: Node, dim: int) -> Iterator[tuple[Node, int]]:
    """The path of a size, and those of the parts that a join adds up to it."""
    path = size_path(tensor, dim)
    yield from path
    last, at = path[-1]
    for part in joined_parts(last):
        yield from size_path(part, at)


def _length_asked(node: Node, dim: int) -> int | None:
    """By the slice that gives this dimension of the result."""
    index = node.option("1")
    parts = [part for part in (index if isinstance(index, tuple) else (index,)) if type(part) is not int]
    if "..." in parts:
        at = parts.index("...")
        parts[at : at + 1] = [":"] * ((node.facts.rank or 0) - len(parts) + 1)
    start, colon, stop = str(parts[dim]).partition(":") if dim < len(parts) else ("", "", "")
    if colon and stop.isdigit() and (start.isdigit() or not start):
        return int(stop) - int(start or 0)
    return -int(start) if colon and not stop and start[:1] == "-" and start[1:].isdigit() else None


def _is_table(context: Context, stack: Stack) -> bool:
    site = context.site(stack[0]) if stack else None
    return site is not None and getattr(site.file.function_of(site.node), "name", "") == "__init__"
