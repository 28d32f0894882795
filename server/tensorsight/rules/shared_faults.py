"""Faults that rules in different folders report in the same words."""

from __future__ import annotations

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import FixKind, Safety
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import kept_at
from tensorsight.rules.rule import Fault
from tensorsight.rules.wording import note


def numpy_conversion_fault(context: Context, failure: Failure, tensor: Node, problem: str) -> Fault | None:
    """NumPy is handed a tensor that has a graph or lives on a GPU.

    The fault is placed where the tensor is converted, or where it was put into the list that is.
    """
    steps = ".detach()" * bool(tensor.facts.requires_grad) + ".cpu()" * (
        tensor.facts.device not in ("cpu", None)
    )
    site = context.expression_for(tensor, failure.stack)
    # What else reads the list may need the tensors as they are.
    safety: Safety = "safe" if site else "review"
    if site is None and (kept := next(kept_at(context, {tensor}), None)):
        site, steps = kept[0], ".item()" if tensor.facts.shape == () else steps
    if site is None and not failure.stack:
        return None
    name = context.name_of(tensor, failure.stack)
    kind: FixKind = "move_to_device" if steps == ".cpu()" else "detach"
    return Fault(
        site.span if site else failure.stack[0],
        f"{name} {problem}, so NumPy cannot take it",
        problem,
        [note(tensor.stack, f"{name} is made here")],
        [site and edits.fix(kind, f"add `{steps}`", edits.append(site, steps), safety=safety, subject=steps)],
        failure=failure,
    )
