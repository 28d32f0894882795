"""Edits that often mend a failing call. Only those that a re-trace confirms are shown."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CONVERSIONS
from tensorsight.rules.support import edits
from tensorsight.rules.support.provenance import numpy_dtype
from tensorsight.rules.support.run import Run, Site


def remedies(run: Run, failure: Failure) -> Iterator[Fix | None]:
    site, call = run.site(failure.stack[0]), failure.call
    if isinstance(site.node, ast.Assign) and ErrorText.NOT_A_PARAMETER.found_in(failure.message):
        yield _wrapped(site.to(site.node.value), "torch.nn.Parameter")
    if not isinstance(site.node, ast.Call):
        return
    for flag in ErrorText.SUGGESTED_FLAG.findall(failure.message)[:2]:
        name, value = flag.groups()
        yield edits.fix(f"pass `{name}={value}`", edits.set_keyword(site, name, value))
    given = [site.to(item) for item in site.node.args]
    if call and call.op in CONVERSIONS and given:
        yield from _conversions(site, given[0], call)
    if ErrorText.NOT_A_TENSOR.found_in(failure.message):
        plain = (
            item for item in given if not run.values_at(item.span) and not isinstance(item.node, ast.Constant)
        )
        yield from (_wrapped(item, "torch.as_tensor") for item in plain)
    if call and call.op == "LSTM" and (state := call.operand("1", "hx")):
        if used := run.expression_for(state, failure.stack):
            zeros, imports = edits.spell(site.file, "torch.zeros_like")
            yield edits.fix("add a cell state", edits.wrap(used, "(", f", {zeros}({used.text}))"), imports)


def _conversions(site: Site, data: Site, call: Node) -> Iterator[Fix | None]:
    if call.inputs and isinstance(site.node, ast.Call):
        stack, imports = edits.spell(site.file, "torch.stack")
        yield edits.fix(
            "join the tensors with `stack`", edits.replace(site, f"{stack}({data.text})"), imports
        )
    elif numpy_dtype(call) == "object":
        yield edits.fix("convert the array to float32", edits.append(data, '.astype("float32")'))
    elif numpy_dtype(call):
        yield edits.fix("copy the array", edits.append(data, ".copy()"), safety="safe")


def _wrapped(site: Site, function: str) -> Fix | None:
    name, imports = edits.spell(site.file, function)
    return edits.fix(f"wrap {site.quoted('it')} in `{name}`", edits.wrap(site, f"{name}(", ")"), imports)
