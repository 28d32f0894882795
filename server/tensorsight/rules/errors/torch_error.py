from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CONVERSIONS
from tensorsight.rules.context import Context, Site
from tensorsight.rules.errors.causes import comes_from_outside, explained, values_read
from tensorsight.rules.errors.conversions import wrapped
from tensorsight.rules.errors.trails import trails_of
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.failures import symptom
from tensorsight.rules.queries.provenance import numpy_dtype
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import headline, note

_OPERANDS_SHOWN = 4


@rule("torch-error", "error", "trace", generality=2)
def check(context: Context) -> Iterator[Fault]:
    """An exception from torch that no other rule explains.

    The finding quotes torch's message. An argument that is not a tensor is followed back as for
    `uncaught-error`. Otherwise it gives the facts of each operand, links to where each was made,
    and says that the cause is not known.

    Bad:

    ```python
    factor = torch.linalg.cholesky(-torch.eye(3))
    ```

    Good:

    ```python
    factor = torch.linalg.cholesky(torch.eye(3))
    ```
    """
    for failure in context.evidence.failures:
        call = failure.call
        stack = call.stack if failure.in_backward and call and call.stack else failure.stack
        operands = [
            (context.name_of(operand, stack, f"operand {at + 1}"), operand)
            for at, operand in enumerate(call.inputs[:_OPERANDS_SHOWN] if call else ())
        ]
        places = stack or next((operand.stack for _, operand in operands if operand.stack), ())
        if not places or not failure.from_torch:
            continue
        facts = "; ".join(f"{name} is {operand.facts.describe()}" for name, operand in operands)
        related = [note(operand.stack, f"{name} is made here") for name, operand in operands]
        trails = list(trails_of(context, failure))
        if any(comes_from_outside(context, failure, trail) for trail in trails):
            continue
        values = f" ({facts})" if (facts := facts or values_read(failure)) else ""
        unexplained = Fault(
            places[0],
            f"{failure.error}: {headline(failure).rstrip('.')}{values}. The cause is not known",
            "its gradient fails" if failure.in_backward else "fails here",
            [note(failure.stack, "backward() fails here"), *related],
            list(_common_fixes(context, failure)) if failure.stack and not failure.in_backward else [],
            symptom(failure),
        )
        yield explained(context, failure, trails, unexplained)


def _common_fixes(context: Context, failure: Failure) -> Iterator[Fix | None]:
    """Edits that often fix a failing call. Only those that a re-trace confirms are shown."""
    site, call = context.site(failure.stack[0]), failure.call
    if isinstance(site.node, ast.Assign) and ErrorText.NOT_A_PARAMETER.found_in(failure.message):
        yield wrapped(site.to(site.node.value), "torch.nn.Parameter")
    if not isinstance(site.node, ast.Call):
        return
    for flag in ErrorText.SUGGESTED_FLAG.findall(failure.message)[:2]:
        name, value = flag.groups()
        change = edits.set_keyword(site, name, value)
        yield edits.fix("set_keyword", f"pass `{name}={value}`", change, subject=f"{name}={value}")
    given = [site.to(item) for item in site.node.args]
    if call and call.op in CONVERSIONS and given:
        yield from _conversions(site, given[0], call)
    if ErrorText.NOT_A_TENSOR.found_in(failure.message):
        plain = (
            item
            for item in given
            if not context.values_at(item.span) and not isinstance(item.node, ast.Constant)
        )
        yield from (wrapped(item, "torch.as_tensor") for item in plain)
    if call and call.op == "LSTM" and (state := call.operand("1", "hx")):
        if used := context.expression_for(state, failure.stack):
            zeros, imports = spell(site, "torch.zeros_like")
            change = edits.wrap(used, "(", f", {zeros}({used.text}))")
            yield edits.fix("rewrite", "add a cell state", change, imports)


def _conversions(site: Site, data: Site, call: Node) -> Iterator[Fix | None]:
    if call.inputs and isinstance(site.node, ast.Call):
        stack, imports = spell(site, "torch.stack")
        change = edits.replace(site, f"{stack}({data.text})")
        yield edits.fix("replace_call", "join the tensors with `stack`", change, imports)
    elif numpy_dtype(call) == "object":
        change = edits.append(data, '.astype("float32")')
        yield edits.fix("cast", "convert the array to float32", change, subject="data")
    elif numpy_dtype(call):
        yield edits.fix("copy", "copy the array", edits.append(data, ".copy()"))
