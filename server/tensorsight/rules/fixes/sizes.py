"""Fixes that change a size."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tensorsight.core.findings import Fix, Resize
from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.batches import Batch
from tensorsight.rules.queries.sizes import SizeOrigin


def drop_last_batch(context: Context, batch: Batch | None) -> Fix | None:
    """Only from training: an evaluation or a prediction needs every sample."""
    if batch is None or not batch.is_short or batch.node.op != Marker.BATCH or not batch.node.stack:
        return None
    if not batch.node.grad_enabled:
        return None
    loader = context.site(batch.node.stack[0])
    change = edits.set_keyword(loader, "drop_last", "True")
    return edits.fix("set_keyword", "drop the short last batch", change, subject="drop_last=")


def resize_fixes(
    context: Context, origin: SizeOrigin, wanted: int, factors: tuple[int, ...] = (), multiply: bool = True
) -> Iterator[Fix | None]:
    """Change the number where it is a literal, or name a constant that has the right value.

    `factors` multiply to `wanted`, and are used where the literal is a product too. `multiply` allows
    a new factor in a computed size.
    """
    if not origin.hops:
        return
    chosen, old = numbers.chosen_at(origin.hops), origin.size
    if chosen.default_of and chosen.callers:
        caller, keyword = context.site(chosen.callers[0]), chosen.default_of
        name, lead = next(iter(_names_holding(context, caller, wanted)), None), f"pass `{keyword}` as"
        text, resize = (name, None) if name else (str(wanted), Resize(old, wanted, lead))
        passed = edits.set_keyword(caller, keyword, text)
        yield edits.fix("resize", f"{lead} {text}", passed, subject=f"{keyword}=", resize=resize)
    for site in (hop.site for hop in origin.hops[origin.hops.index(chosen) :]):
        if numbers.constant_value(site.node) is not None:
            as_product = (
                isinstance(site.node, ast.BinOp) and len(factors) > 1 and math.prod(factors) == wanted
            )
            text = " * ".join(map(str, factors)) if as_product else str(wanted)
            resize = Resize(old, wanted, f"change {site.text} to")
            yield _resized(resize, site.text, edits.replace(site, text), text)
    if numbers.constant_value(chosen.site.node) is None:
        for name in _names_holding(context, chosen.site, wanted):
            resize = Resize(old, wanted, f"use `{name}`, which is")
            yield _resized(resize, name, edits.replace(chosen.site, name))
        yield from _change_factor(chosen.site, old or 1, wanted, multiply)


def _resized(resize: Resize, subject: str, change: edits.Edits, written: str = "") -> Fix | None:
    title = f"{resize.lead} {written or resize.new}"
    return edits.fix("resize", title, change, subject=subject, resize=resize)


def _names_holding(context: Context, site: Site, wanted: int) -> list[str]:
    function = site.file.function_of(site.node)
    scope = site.file.span(function) if function else None
    names = []
    for span, number in context.evidence.numbers:
        if number == wanted and span.path == site.span.path and span < site.span:
            name = site.file.source.text_of(span)
            if name.isidentifier() and (name.isupper() or scope is None or scope.contains(span)):
                names.append(name)
    return list(dict.fromkeys(names))[:2]


def _change_factor(site: Site, size: int, wanted: int, multiply: bool) -> Iterator[Fix | None]:
    """In `width * 4`, change the 4; to `hidden`, add a factor."""
    if isinstance(site.node, ast.BinOp) and isinstance(site.node.op, ast.Mult):
        for part in (site.node.right, site.node.left):
            factor = numbers.constant_value(part)
            if factor and size and wanted * factor % size == 0:
                resize = Resize(factor, wanted * factor // size, f"change the factor {factor} to")
                yield _resized(resize, "*", edits.replace(site.to(part), str(resize.new)))
    elif multiply and size and wanted % size == 0 and wanted // size <= 4:
        resize = Resize(1, wanted // size, f"multiply {site.quoted('it')} by")
        yield _resized(resize, site.quoted(""), edits.operate(site, f" * {resize.new}"))
