"""Fixes that change a size."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tensorsight.core.findings import Fix, Resize
from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits, size_names
from tensorsight.rules.fixes.size_names import Partner
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.batches import Batch
from tensorsight.rules.queries.origins import chosen_at
from tensorsight.rules.queries.sizes import SizeOrigin, operands_of
from tensorsight.rules.queries.witnesses import Witnesses

_LARGEST_FACTOR = 4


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
    context: Context,
    origin: SizeOrigin,
    wanted: int,
    factors: tuple[int, ...] = (),
    multiply: bool = True,
    partner: Partner | None = None,
    is_limit: bool = False,
) -> Iterator[Fix | None]:
    """Name what holds the right size, or change the number where it is a literal. No name becomes a literal.

    `factors` multiply to `wanted`, and are used where the size is a product too. `multiply` allows
    a new factor in a computed size. A size that `is_limit` may also be larger than `wanted`.
    """
    if not origin.hops:
        return
    chosen, old = chosen_at(origin.hops), origin.size
    if chosen.default_of and chosen.callers:
        caller, keyword = context.site(chosen.callers[0]), chosen.default_of
        names = size_names.names_of_partner(context, caller, partner) or size_names.names_holding(
            context, caller, wanted
        )
        names += size_names.limits_named_like(context, caller, keyword, wanted) if is_limit else []
        lead = f"pass `{keyword}` as"
        text, resize = (names[0], None) if names else (str(wanted), Resize(old, wanted, lead))
        if names or chosen.site == caller or numbers.constant_value(chosen.site.node) is not None:
            passed = edits.set_keyword(caller, keyword, text)
            yield edits.fix("resize", f"{lead} {text}", passed, subject=f"{keyword}=", resize=resize)
        if chosen.site == caller:  # the default is a library's
            return
    onwards = (hop.site for hop in origin.hops[origin.hops.index(chosen) :])
    literals = [
        _renumbered(site, old, wanted, factors)
        for site in onwards
        if numbers.constant_value(site.node) is not None
    ]
    linked = [] if chosen.default_of else size_names.names_of_partner(context, chosen.site, partner)
    if numbers.constant_value(chosen.site.node) is not None:
        yield from (_named(chosen.site, name, old, wanted) for name in linked)
        yield from literals
        return
    names = [*linked, *size_names.names_holding(context, chosen.site, wanted)]
    named = [_named(chosen.site, name, old, wanted) for name in dict.fromkeys(names)]
    readings = size_names.readings_of_partner(context, chosen.site, partner)
    read = [_named(chosen.site, name, old, wanted) for name in readings]
    scaled = list(_scaled(context, chosen.site, old or 1, wanted, factors, multiply))
    # A definition that other layers read is the last thing to change.
    if literals and not (linked and context.once(Witnesses).is_shared(origin)):
        yield from (*literals, *named, *scaled, *read)
    elif isinstance(chosen.site.node, ast.BinOp) and not linked:
        yield from (*scaled, *named, *read)
    else:
        yield from (*named[:1], *read[:1], *scaled, *literals, *named[1:])


def _named(site: Site, name: str, old: int | None, wanted: int) -> Fix | None:
    return _resized(Resize(old, wanted, f"use `{name}`, which is"), name, edits.replace(site, name))


def _renumbered(site: Site, old: int | None, wanted: int, factors: tuple[int, ...]) -> Fix | None:
    as_product = isinstance(site.node, ast.BinOp) and len(factors) > 1 and math.prod(factors) == wanted
    text = " * ".join(map(str, factors)) if as_product else str(wanted)
    return _resized(Resize(old, wanted, f"change {site.text} to"), site.text, edits.replace(site, text), text)


def _resized(resize: Resize, subject: str, change: edits.Edits, written: str = "") -> Fix | None:
    title = f"{resize.lead} {written or resize.new}"
    return edits.fix("resize", title, change, subject=subject, resize=resize)


def _scaled(
    context: Context, site: Site, size: int, wanted: int, factors: tuple[int, ...], multiply: bool
) -> Iterator[Fix | None]:
    """In `width * 5 * 5`, change the numbers; to `hidden`, add a factor; in a sum, do so to one term."""
    if len(terms := operands_of(site, ast.Add)) > 1:
        for term in terms:
            for share in context.numbers_at(term.span)[-1:]:
                if share > 0 and share + wanted - size > 0:
                    yield from _renamed(context, term, share, share + wanted - size)
                    yield from _scaled(context, term, share, share + wanted - size, (), multiply)
    elif len(parts := operands_of(site, ast.Mult)) > 1:
        literals = [(part, value) for part in parts if (value := numbers.constant_value(part.node))]
        old, tail = math.prod(value for _, value in literals), factors[-len(literals) :]
        if len(tail) == len(literals) > 1 and math.prod(tail) * size == wanted * old:
            pairs = zip(literals, tail, strict=True)
            changes = (edits.replace(part, str(new)) for (part, _), new in pairs)
            yield edits.fix(
                "resize", f"change the factors to {' * '.join(map(str, tail))}", *changes, subject="*"
            )
        for part in parts:
            for factor in context.numbers_at(part.span)[-1:]:
                if factor and wanted * factor % size == 0:
                    yield from _renamed(context, part, factor, wanted * factor // size)
        for part, factor in reversed(literals):
            if wanted * factor % size == 0:
                resize = Resize(factor, wanted * factor // size, f"change the factor {factor} to")
                yield _resized(resize, "*", edits.replace(part, str(resize.new)))
    elif multiply and wanted % size == 0:
        resize = Resize(1, wanted // size, f"multiply {site.quoted('it')} by")
        is_term = isinstance(getattr(site.file.parent(site.node), "op", None), ast.Add)
        # Twice a size is mostly two directions or two halves, and a name that holds 2 does so by chance.
        names = size_names.names_holding(context, site, resize.new)[:1] if resize.new > 2 else []
        for written in names or [str(resize.new)] * (resize.new <= _LARGEST_FACTOR):
            change = (edits.append if is_term else edits.operate)(site, f" * {written}")
            yield _resized(resize, site.quoted(""), change, written)


def _renamed(context: Context, part: Site, old: int, new: int) -> Iterator[Fix | None]:
    """Another name for one term or factor, as `d_v` for `d_k`."""
    if isinstance(part.node, ast.Name | ast.Attribute):
        yield from (_named(part, name, old, new) for name in size_names.names_holding(context, part, new)[:1])
