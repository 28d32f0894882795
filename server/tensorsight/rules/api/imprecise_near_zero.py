from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.source import Edit
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.rule import Fault, rule

_LOGS = frozenset({"torch.log", "torch.Tensor.log"})
_EXPS = frozenset({"torch.exp", "torch.Tensor.exp"})


@rule("imprecise-near-zero", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """`log(1 + x)` or `exp(x) - 1` is written out, which loses the digits of a small `x`.

    In float32, `1 + 1e-8` is 1, so the logarithm is 0. `log1p` and `expm1` never form that sum.

    Bad:

    ```python
    growth = torch.log(1 + torch.rand(4))
    ```

    Good:

    ```python
    growth = torch.log1p(torch.rand(4))
    ```
    """
    for file, call, name in context.usage.calls:
        if (name in _LOGS or name in _EXPS) and isinstance(call, ast.Call) and not call.keywords:
            site = Site(file, call)
            if fault := _log(site, call) if name in _LOGS else _exp(site):
                yield fault


def _log(site: Site, call: ast.Call) -> Fault | None:
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    match call.args[0] if call.args else receiver:
        case ast.BinOp(left=one, op=ast.Add(), right=small) if _is_one(one):
            pass
        case ast.BinOp(left=small, op=ast.Add(), right=one) if _is_one(one):
            pass
        case _:
            return None
    function, imports = _sibling(site, "log1p")
    text = f"{function}({site.to(small).text})" if call.args else f"{edits.atom(site.to(small))}.log1p()"
    return _fault(site, "log1p", text, imports)


def _exp(site: Site) -> Fault | None:
    call = site.node
    assert isinstance(call, ast.Call)
    whole = site.file.parent(call)
    if not isinstance(whole, ast.BinOp) or not isinstance(whole.op, ast.Sub):
        return None
    if not _is_one(whole.left) and not _is_one(whole.right):
        return None
    function, imports = _sibling(site, "expm1")
    sign = "-" if _is_one(whole.left) else ""
    given = site.to(call.args[0]).text if call.args else ""
    return _fault(site.to(whole), "expm1", f"{sign}{function}({given})", imports)


def _sibling(site: Site, name: str) -> tuple[str, list[Edit] | None]:
    """Another function or method, spelled as the called one is."""
    match site.node:
        case ast.Call(func=ast.Attribute(value=owner)):
            return f"{edits.atom(site.to(owner))}.{name}", []
    return spell(site, f"torch.{name}")


def _fault(site: Site, better: str, text: str, imports: list[Edit] | None) -> Fault:
    fix = (
        None
        if edits.has_comment(site)
        else edits.fix("replace_call", f"use `{better}`", edits.replace(site, text), imports)
    )
    message = f"{site.quoted('this')} loses precision near zero, and `{better}` does not"
    return Fault(site.span, message, f"use {better}", fixes=[fix])


def _is_one(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value == 1
