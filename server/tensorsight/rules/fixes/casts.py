"""Fixes that change a tensor's dtype."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import CASTS, FACTORIES, LIKE_FACTORIES, NEW_FACTORIES
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.places import receiver, tensors_in_scope
from tensorsight.rules.queries.provenance import numpy_dtype
from tensorsight.static.syntax.tree import called_name

_METHODS = {
    "float32": "float",
    "float64": "double",
    "float16": "half",
    "bfloat16": "bfloat16",
    "int64": "long",
    "int32": "int",
    "bool": "bool",
}
_TAKING_DTYPE = FACTORIES | LIKE_FACTORIES | NEW_FACTORIES | {"tensor", "as_tensor"}
_LEGACY_TYPES = {
    "float32": "FloatTensor",
    "int64": "LongTensor",
    "float64": "DoubleTensor",
    "bool": "BoolTensor",
}
_NEIGHBOURS = 8
# A program picks these in one place, and the rest has to follow that.
CHOSEN_PRECISIONS = frozenset({"float16", "bfloat16", "float64"})


def cast(site: Site, dtype: str) -> Fix | None:
    """Cast an expression that is a tensor."""
    name, imports = spell(site, f"torch.{dtype}")
    suffix, imports = (f".{_METHODS[dtype]}()", []) if dtype in _METHODS else (f".to({name})", imports)
    title = f"convert {site.quoted('it')} to {dtype}"
    return edits.fix("cast", title, edits.append(site, suffix), imports, subject=site.quoted(""))


def cast_like(site: Site, other: Site) -> Fix | None:
    """For a line that runs, or may run, with other dtypes too."""
    if not isinstance(other.node, ast.Name | ast.Attribute):
        return None
    title = f"convert {site.quoted('it')} to the dtype of {other.quoted('the other')}"
    return edits.fix("cast", title, edits.append(site, f".to({other.text}.dtype)"), subject=site.quoted(""))


def retype_at_origin(context: Context, origin: Node, dtype: str) -> Iterator[Fix | None]:
    """Ways to make the op that decided a dtype decide on another, best first."""
    site = context.site(origin.stack[0])
    called, is_tensor = called_name(site.node), bool(context.values_at(site.span))
    name, imports = spell(site, f"torch.{dtype}")
    if isinstance(site.node, ast.BinOp) and isinstance(site.node.op, ast.Div) and dtype == "int64":
        gap = Span(*site.to(site.node.left).span.end[:3], *site.to(site.node.right).span[1:3])
        change = [Edit(gap, site.file.source.text_of(gap).replace("/", "//", 1))]
        yield edits.fix("replace_call", "divide with `//`", change, subject="//")
    if is_tensor and origin.facts.dtype == "uint8" and dtype == "float32" and (origin.facts.rank or 0) >= 2:
        change = edits.operate(site, ".float() / 255")
        yield edits.fix("scale_values", "convert the pixels to float32 in [0, 1]", change, subject="data")
    if is_tensor and dtype in CHOSEN_PRECISIONS:
        yield _like_neighbour(context, site, dtype)
    if is_tensor and called in _TAKING_DTYPE:
        keyword = edits.set_keyword(site, "dtype", name)
        yield edits.fix("cast", f"create it as {dtype}", keyword, imports, subject="dtype=")
    elif is_tensor and called in _METHODS.values() and called in CASTS and dtype in _METHODS:
        change = edits.rename(site, _METHODS[dtype])
        yield edits.fix("cast", f"convert to {dtype} instead", change, subject="method")
    elif is_tensor and called and called.endswith("Tensor") and dtype in _LEGACY_TYPES:
        if isinstance(getattr(site.node, "func", None), ast.Attribute):
            change = edits.rename(site, _LEGACY_TYPES[dtype])
            yield edits.fix("cast", f"create it as {dtype}", change, subject="dtype=")
    if is_tensor:
        yield cast(site, dtype)
    elif isinstance(site.node, ast.expr) and origin.op in ("as_tensor", "tensor"):
        # A Dataset's sample, which the DataLoader converts.
        if numpy_dtype(origin):
            change = edits.append(site, f'.astype("{dtype}")')
            yield edits.fix("cast", f"convert the sample to {dtype}", change, subject="data")
        convert, more = spell(site, "torch.as_tensor")
        change = edits.wrap(site, f"{convert}(", f", dtype={name})")
        yield edits.fix("cast", f"return a {dtype} tensor", change, imports, more, subject="as_tensor")


def _like_neighbour(context: Context, site: Site, dtype: str) -> Fix | None:
    """Takes the dtype from a variable in scope."""
    nearest = islice(tensors_in_scope(context, site), _NEIGHBOURS)
    name = next((name for name, node in nearest if node.facts.dtype == dtype), None)
    if name is None:
        return None
    title, called, converted = f"give it the dtype of `{name}`", called_name(site.node), receiver(site)
    if called in _TAKING_DTYPE:
        return edits.fix("cast", title, edits.set_keyword(site, "dtype", f"{name}.dtype"), subject="dtype=")
    if converted and called in _METHODS.values():
        change = edits.replace(site, f"{edits.atom(converted)}.to({name}.dtype)")
        return edits.fix("cast", title, change, subject="method")
    return edits.fix("cast", title, edits.append(site, f".to({name}.dtype)"), subject=site.quoted(""))
