from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.source import Span
from tensorsight.core.suspects import WrongAxes, WrongOption, WrongRank, WrongSize
from tensorsight.rules.context import Context
from tensorsight.rules.queries.failures import failures_of, suspects
from tensorsight.rules.queries.provenance import is_weight
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shapes.shape_mismatch.axis import by_choice_of_axis, joined_on_wrong_axis
from tensorsight.rules.shapes.shape_mismatch.common_steps import by_common_steps
from tensorsight.rules.shapes.shape_mismatch.layout import by_axes, by_rank, one_hot_target
from tensorsight.rules.shapes.shape_mismatch.listed import by_listed_values
from tensorsight.rules.shapes.shape_mismatch.pictures import by_picture_mode
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.shapes.shape_mismatch.size import by_option, by_size
from tensorsight.rules.shapes.shape_mismatch.slices import by_short_slice
from tensorsight.rules.shapes.shape_mismatch.unused import by_unused_tensor
from tensorsight.rules.shapes.shape_mismatch.wiring import by_wiring
from tensorsight.rules.wording import note, op_title, shape_text

_ALTERNATIVES = 3
_OF_A_SIZE = (
    by_size,
    by_wiring,
    by_unused_tensor,
    by_choice_of_axis,
    by_picture_mode,
    by_listed_values,
    by_short_slice,
    by_common_steps,
)


@rule("shape-mismatch", "error", "both", generality=1)
def check(context: Context) -> Iterator[Fault]:
    """A tensor's size, rank or order of axes does not fit the op that it reaches.

    The finding is placed on the layer argument, reshape or data line that set the size, and links to
    the line that fails and to the other side. The odd one out is blamed: a layer, a tensor or a
    named size that works elsewhere in the run is cleared, which leaves the use that differs. Next come a
    result or a layer that is left out, and a pooling, join or reshape that loses the size that is needed.
    Otherwise a wrong layout is suspected before a wrong layer, and a layer before the data.
    A change of size is never applied by `--fix`.

    Bad:

    ```python
    head = nn.Linear(128, 10)
    logits = head(torch.randn(2, 4, 4, 4).flatten(1))
    ```

    Good:

    ```python
    head = nn.Linear(64, 10)
    logits = head(torch.randn(2, 4, 4, 4).flatten(1))
    ```
    """
    for failure, call in failures_of(context, "shape"):
        found = [
            _at_failure(context, failure, call),
            one_hot_target(context, failure, call),
            joined_on_wrong_axis(context, call),
            *(by_axes(context, failure, call, *pair) for pair in suspects(failure, WrongAxes)),
            *(by_rank(context, failure, call, *pair) for pair in suspects(failure, WrongRank)),
        ]
        for pair in suspects(failure, WrongSize):
            for explain in _OF_A_SIZE:
                found += explain(context, failure, call, *pair)
        options = (suspect for suspect in failure.suspects if isinstance(suspect, WrongOption))
        found += (by_option(context, failure, call, suspect) for suspect in options)
        faults: dict[Span, Fault] = {}
        for _, fault, _ in sorted(filter(None, found), key=lambda item: (item.reason, item.weaker)):
            faults.setdefault(fault.span, replace(fault, failure=failure))
        if faults:
            best, *others = faults.values()
            yield replace(best, alternatives=[other for other in others if any(other.fixes)][:_ALTERNATIVES])


def _at_failure(context: Context, failure: Failure, call: Node) -> Explanation | None:
    """Where no line before it set the size, the op itself may be what is wrong."""
    operands = [node for node in call.inputs if not is_weight(node)][:3]
    if len(operands) < 2 or not failure.stack:
        return None
    names = [context.name_of(node, failure.stack, "the other") for node in operands]
    shapes = " and ".join(
        f"{name} {shape_text(node.facts.shape)}" for name, node in zip(names, operands, strict=True)
    )
    related = [note(node.stack, f"{name} is made here") for name, node in zip(names, operands, strict=True)]
    site = context.site(failure.stack[0])
    # Arithmetic whose result is thrown away is most likely a typo.
    is_unused = isinstance(site.node, ast.BinOp) and isinstance(site.file.parent(site.node), ast.Expr)
    return Explanation(
        Reason.UNUSED_ARITHMETIC if is_unused else Reason.FAILING_OP,
        Fault(failure.stack[0], f"{op_title(call)} cannot combine {shapes}", "", related),
    )
