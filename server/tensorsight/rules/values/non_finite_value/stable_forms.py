"""Fixes that compute the same function in a way that stays finite."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence

from tensorsight.core.evidence import Birth, Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries import origins
from tensorsight.rules.queries.places import means_the_same
from tensorsight.rules.values.non_finite_value.wording import SOFTMAXES

_LOGS = family("log log2 log10")
_ROOTS = family("sqrt rsqrt pow")
_ARCS = family("acos asin arccos arcsin atanh")
# Rounding puts an operand this far outside its domain. One that is further out is wrong in itself.
_ROUNDING = 1e-2


def stable_forms(context: Context, birth: Birth, earlier: Sequence[Birth]) -> Iterator[Fix | None]:
    node = birth.node
    used = context.expression_for(node.inputs[0], node.stack) if node.inputs else None
    element = next(iter(birth.operands), None)
    is_half = node.facts.dtype == "float16"
    if node.op in SOFTMAXES and earlier:
        yield _finite_fill(context, earlier[-1])
    elif node.op == "exp" and used:
        yield from _without_exp(context, node, used)
    elif node.op == "div":
        yield _floored_divisor(context, birth, is_half)
    elif used and element is not None and math.isfinite(element):
        is_at_edge = -_ROUNDING < element <= 0 or (birth.is_dropped and element < 0)
        # The logarithm of a zero in the data would only become an outlier.
        if node.op in _LOGS and is_at_edge and node.facts.requires_grad:
            yield from _stable_logs(context, node, is_half)
        elif node.op in _ROOTS and is_at_edge:
            yield _clamped(used, f".clamp_min({'1e-4' if is_half else '1e-12'})", "keep it above 0")
        elif node.op in _ARCS and abs(element) < 1 + _ROUNDING:
            margin = "1e-3" if is_half else "1e-6"
            yield _clamped(used, f".clamp(-1 + {margin}, 1 - {margin})", "keep it inside (-1, 1)")
    if is_half and used and not birth.in_backward:
        yield edits.fix("add_op", "compute it in float32", edits.append(used, ".float()"), subject="float")


def _clamped(used: Site, method: str, title: str) -> Fix | None:
    title = title.replace(" it ", f" {used.quoted('the operand')} ")
    return edits.fix("add_op", title, edits.append(used, method), subject="clamp")


def _stable_logs(context: Context, node: Node, is_half: bool) -> Iterator[Fix | None]:
    """All in the statement at once: a cross entropy that is written out has two, and either may fail."""
    statement = context.site(node.stack[0]).statement.span
    logs = {item.stack[0]: item for item in (*context.ops(_LOGS), node) if statement.contains(item.stack[0])}
    fused = (_fused_log(context, item) for item in logs.values())
    yield edits.fix("replace_call", "take the logarithm from the logits", *fused, subject="log")
    operands = (context.expression_for(item.inputs[0], item.stack) for item in logs.values())
    floors = (
        used and edits.append(used, f".clamp_min({'1e-4' if is_half else '1e-12'})") for used in operands
    )
    yield edits.fix("add_op", "keep the logarithm's operand above 0", *floors, subject="clamp")


def _fused_log(context: Context, log: Node) -> edits.Edits | None:
    site, source = context.site(log.stack[0]), log.inputs[0]
    is_complement = source.op in ("sub", "rsub") and len(source.inputs) == 1 and source.option("1") == 1
    source = source.inputs[0] if is_complement else source
    logits = context.expression_for(source.inputs[0], source.stack) if source.inputs else None
    if log.op != "log" or logits is None or not _still_holds(context, logits, source.inputs[0], site):
        return None
    if source.op == "softmax" and not is_complement and (dim := source.option("1", "dim")) is not None:
        return edits.replace(site, f"{edits.atom(logits)}.log_softmax({dim})")
    if source.op != "sigmoid":
        return None
    operand = f"-{edits.atom(logits)}" if is_complement else logits.text
    return _call_in_place_of(site, "torch.nn.functional.logsigmoid", operand)


def _still_holds(context: Context, expression: Site, tensor: Node, site: Site) -> bool:
    """Whether it can be written again at `site`, with no second call and no newer value."""
    if site.span.contains(expression.span):
        return True
    if not isinstance(expression.node, ast.Name) or not means_the_same(expression, site):
        return False
    made = (item for item in context.evidence.values if item.assigned and item.node is not tensor)
    between = (
        item.span for item in made if expression.statement.span.start <= item.span < site.statement.span
    )
    return all(context.site(span).text != expression.text for span in between)


def _without_exp(context: Context, exp: Node, used: Site) -> Iterator[Fix | None]:
    for user in context.users(exp):
        dim, logs = user.option("1", "dim"), [item for item in context.users(user) if item.op == "log"]
        if user.op == "log1p" or (user.op == "add" and user.option("1") == 1 and logs):
            whole, name, rest = (logs or [user])[0], "torch.nn.functional.softplus", ""
        elif user.op == "sum" and dim is not None and logs:
            keeps = ", keepdim=True" * bool(user.option("2", "keepdim"))
            whole, name, rest = logs[0], "torch.logsumexp", f", {dim}{keeps}"
        elif user.op == "div" and (total := user.inputs[-1]).op == "sum" and total.inputs[0].op == "exp":
            whole, name, rest = user, "torch.softmax", f", {total.option('1', 'dim', default=-1)}"
        else:
            continue
        site = context.site(whole.stack[0])
        if _still_holds(context, used, exp.inputs[0], site):
            change = _call_in_place_of(site, name, used.text + rest)
            yield edits.fix("replace_call", f"use `{name.rpartition('.')[2]}`", change, subject="exp")


def _call_in_place_of(site: Site, function: str, arguments: str) -> edits.Edits | None:
    name, imports = spell(site, function)
    return None if imports is None else [*edits.replace(site, f"{name}({arguments})"), *imports]


def _floored_divisor(context: Context, birth: Birth, is_half: bool) -> Fix | None:
    """Only for 0 / 0, and a divisor that is never negative. Any other quotient would only become huge."""
    divisor = birth.node.inputs[-1]
    used = context.expression_for(divisor, birth.node.stack)
    written = context.site(birth.node.stack[0]).node
    is_dividend = used is not None and getattr(written, "left", None) is used.node
    is_zero_by_zero = math.isnan(birth.value) and len(birth.operands) == 2
    if not used or is_dividend or not is_zero_by_zero or birth.operands[-1:] != (0,) or birth.lowest[-1] != 0:
        return None
    floor = "1" if not (divisor.facts.dtype or "").count("float") else "1e-4" if is_half else "1e-8"
    return _clamped(used, f".clamp_min({floor})", "keep it above 0")


def _finite_fill(context: Context, fill: Birth) -> Fix | None:
    """The row then has equal weights. Its output must still be left out of the loss."""
    site = context.site(fill.node.stack[0])
    filled = next((item for item in fill.node.inputs if item.facts.dtype == fill.node.facts.dtype), None)
    tensor = filled and context.expression_for(filled, fill.node.stack)
    for operand in site.operands():
        last = origins.chain(context, operand, fill.node.stack[1:])[-1].site
        if _is_infinity(last.node):
            finfo, imports = spell(operand, "torch.finfo")
            is_named = tensor and isinstance(tensor.node, ast.Name)
            lowest = f"{finfo}({tensor.text}.dtype).min" if tensor and is_named else "-1e4"
            title = "mask with a finite number"
            return edits.fix("rewrite", title, edits.replace(operand, lowest), imports if is_named else [])
    return None


def _is_infinity(node: ast.AST) -> bool:
    parts = (
        getattr(item, "attr", getattr(item, "value", getattr(item, "id", ""))) for item in ast.walk(node)
    )
    return any(isinstance(part, str) and part.lower().lstrip("-") in ("inf", "infinity") for part in parts)
