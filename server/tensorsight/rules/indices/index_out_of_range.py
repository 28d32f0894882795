from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import CLASS_LOSSES, CONVERSIONS
from tensorsight.core.suspects import OutOfRange
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.indices.added_tokens import unresized_embedding
from tensorsight.rules.queries import numbers, origins
from tensorsight.rules.queries.failures import failures_of, suspects
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import fills_with, last_placed, value_path
from tensorsight.rules.queries.sizes import SizeOrigin, size_origin
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import op_title

_TABLES = ("embedding", "embedding_bag")
# Segmentation masks mark the pixels that have no class with this.
_VOID_LABEL = 255


@rule("index-out-of-range", "error", "trace", generality=1)
def check(context: Context) -> Iterator[Fault]:
    """An index, a token or a label lies outside the table or the classes that it selects from.

    On a GPU this is a "device-side assert" or a "launch failure", often at an unrelated line. The
    finding gives the value and the bound, is placed on the line that set one, and links to the other.
    An embedding that was not resized after tokens were added is reported where the model is built.
    A target outside [0, 1] for a binary loss is reported in the same way.

    Bad:

    ```python
    labels = torch.tensor([1, 2, 3])
    loss = F.cross_entropy(torch.randn(3, 3), labels)
    ```

    Good:

    ```python
    labels = torch.tensor([1, 2, 3]) - 1
    loss = F.cross_entropy(torch.randn(3, 3), labels)
    ```
    """
    for failure, call in failures_of(context, "values"):
        for suspect, indices in list(suspects(failure, OutOfRange))[:1]:
            faults = [
                replace(fault, failure=failure)
                for fault in _explanations(context, failure, call, suspect, indices)
            ]
            if faults:
                yield replace(faults[0], alternatives=faults[1:])


def _explanations(
    context: Context, failure: Failure, call: Node, suspect: OutOfRange, indices: Node
) -> list[Fault]:
    low, high, allowed = suspect.lowest, suspect.highest, suspect.allowed
    value = high if high > allowed else low
    origin, bound = last_placed(value_path(indices, value)), _bound(context, call, suspect, indices)
    name = context.name_of(indices, failure.stack, "its input")
    message = f"{name} holds {value:g}, but {op_title(call)} takes 0 to {allowed:g}"
    of_bound = Related(bound.span, f"the size {bound.size} comes from here") if bound and bound.span else None
    faults = []
    if (
        call.op in _TABLES
        and bound
        and high > allowed
        and (added := unresized_embedding(context, bound, message))
    ):
        return [added]
    if place := origin.stack or failure.stack:
        fixes = list(_value_fixes(context, failure, call, indices, origin, suspect))
        faults.append(Fault(place[0], message, f"{value:g} comes from here", [of_bound], fixes))
    if bound and bound.span and high > allowed:
        of_value = Related(origin.stack[0], f"{value:g} comes from here") if origin.stack else None
        fixes = list(_enlarge_fixes(context, bound, int(high) + 1))
        fault = Fault(bound.span, message + bound.remark, f"{bound.size} from here", [of_value], fixes)
        # A table is sized for its ids, while classes are given and the labels must follow them.
        is_too_small = call.op in _TABLES or (call.op in (*CLASS_LOSSES, "one_hot") and _spans_more(suspect))
        faults.insert(0 if is_too_small and bound.hops and not _offset(origin) else len(faults), fault)
    return faults


def _spans_more(suspect: OutOfRange) -> bool:
    """Whether no shift would bring all the labels into range."""
    low, high, allowed = suspect.lowest, suspect.highest, suspect.allowed
    return bool(high - low > allowed and high != _VOID_LABEL)


def _bound(context: Context, call: Node, suspect: OutOfRange, indices: Node) -> SizeOrigin | None:
    size, dim = int(suspect.allowed) + 1 if suspect.allowed < math.inf else None, suspect.dim
    if size is None:
        return None
    if dim is None:
        holding = numbers.arguments_holding(context, call.stack, size) if call.stack else []
        hops = origins.chain(context, holding[0], call.stack[1:], call.layer) if holding else []
        return SizeOrigin(call, call.stack, size, hops) if hops else None
    others = (node for node in call.inputs if node is not indices)
    table = next((node for node in others if (node.facts.shape or ())[dim : dim + 1] == (size,)), None)
    return size_origin(context, table, dim) if table else None


def _offset(origin: Node) -> int | None:
    """The constant that an op adds to or takes from its operand."""
    amount = origin.option("1", "other") if origin.op in ("add", "sub") else None
    return amount if type(amount) is int else None


def _value_fixes(
    context: Context, failure: Failure, call: Node, indices: Node, origin: Node, suspect: OutOfRange
) -> Iterator[Fix | None]:
    low, high, allowed = suspect.lowest, suspect.highest, suspect.allowed
    site = context.site(origin.stack[0]) if origin.stack else None
    used = context.expression_for(indices, failure.stack)
    if site and _offset(origin) and (source := context.expression_for(origin.inputs[0], origin.stack)):
        title = f"use {source.quoted('the indices')} without the offset"
        yield edits.fix("remove", title, edits.replace(site, source.text), subject=source.quoted(""))
    if call.op == "binary_cross_entropy":
        if used and low >= 0 and high <= _VOID_LABEL and suspect.role != "0":
            title = f"scale {used.quoted('it')} to [0, 1]"
            change = edits.operate(used, f" / {high:g}")
            yield edits.fix("scale_values", title, change, subject=used.quoted(""))
        return
    odd = low if low < 0 else high
    # Two labels for two classes, such as 0 and 255 or -1 and 1: neither is there to be ignored.
    if call.op in CLASS_LOSSES and (suspect.distinct, allowed) == (2, 1) and (low == 0 or low == -high):
        title = f"count {low:g} as class 0, and {high:g} as class 1"
        yield used and edits.fix("scale_values", title, edits.append(used, ".gt(0).long()"), subject="gt")
        return
    is_marker = odd == _VOID_LABEL or fills_with(origin, odd) or (odd < 0 and high == allowed) or odd < -1
    loss = definition_of(context, call) if call.op in CLASS_LOSSES else None
    title = f"ignore the label {odd}"
    ignoring = loss and edits.fix("set_keyword", title, edits.set_keyword(loss, "ignore_index", str(odd)))
    if is_marker:
        yield ignoring
    if high - low <= allowed and call.op not in _TABLES:
        shift = f" - {high - allowed}" if high > allowed else f" + {-low}"
        for target in filter(None, [site if site and _is_all_indices(context, site, origin) else None, used]):
            title = f"count {target.quoted('the indices')} from 0"
            yield edits.fix("shift_values", title, edits.operate(target, shift), subject=target.quoted(""))
    if odd < 0:
        yield ignoring


def _is_all_indices(context: Context, site: Site, origin: Node) -> bool:
    """A tensor, or a Dataset's sample, that arithmetic applies to as a whole."""
    is_sample = (
        origin.op in CONVERSIONS and isinstance(site.node, ast.expr) and not context.values_at(site.span)
    )
    return is_sample or any(value.node is origin for value in context.values_at(site.span))


def _enlarge_fixes(context: Context, origin: SizeOrigin, wanted: int) -> Iterator[Fix | None]:
    """A computed size that is one short gets one more, and stays computed."""
    chosen = origins.chosen_at(origin.hops) if origin.hops else None
    is_literal = bool(origin.hops) and numbers.constant_value(origin.hops[-1].site.node) is not None
    if chosen and not is_literal and origin.size == wanted - 1:
        title = f"make room for one more than {chosen.site.quoted('that')}"
        yield edits.fix("resize", title, edits.operate(chosen.site, " + 1"), subject="+1")
    yield from resize_fixes(context, origin, wanted, multiply=False)
