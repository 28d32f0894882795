"""Fixes for the value at the end of a trail, each with the place that it blames."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure
from tensorsight.core.facts import FLOAT_DTYPES
from tensorsight.core.findings import Fix, Resize
from tensorsight.core.glimpses import Glimpse
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.errors import conversions
from tensorsight.rules.errors.misnamed import closest, passed_by_name
from tensorsight.rules.errors.trails import Trail, is_named_kind
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.casts import retype_at_origin
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries import bindings, origins, sightings
from tensorsight.rules.queries.origins import Hop
from tensorsight.rules.queries.settings import spelled
from tensorsight.static.syntax.tree import called_name

Remedy = tuple[Span, Fix | None]
_MOST_SIZES = 3


def remedies_for(
    context: Context, failure: Failure, trail: Trail, others: Sequence[Trail]
) -> Iterator[Remedy]:
    clue, value = trail.clue, trail.clue.value
    if clue.node:
        yield from _retyped(context, failure, trail) if clue.aspect == "dtype" else ()
        yield from conversions.without_second_conversion(context, failure, clue)
        return
    last = trail.hops[-1]
    if value.kind == "NoneType":
        yield from _supplied(context, last)
    elif value.is_plain and value.kind == "str":
        is_number = is_named_kind(failure, value) or is_number_as_text(failure, value)
        yield from _as_number(trail) if is_number else _as_choice(failure, trail)
    elif value.kind == "int" and not is_named_kind(failure, value):
        yield from _resized(failure, trail, others)
    elif value.kind.startswith("float") and ErrorText.WANTS_AN_INTEGER.found_in(failure.message):
        yield from _floored(last.site)
    elif isinstance(last.site.node, ast.Tuple) and len(items := last.site.node.elts) == 1:
        yield (
            last.site.span,
            edits.fix("remove", "drop the comma", edits.replace(last.site, last.site.to(items[0]).text)),
        )
    elif is_item_for_sequence(failure, trail):
        yield from _whole_sequence(trail)
    elif clue.keys:
        yield from conversions.with_labels(context, failure, trail)
    elif not last.flag and not last.default_of:
        yield from conversions.to_tensor(context, failure, trail)


def has_arguments(context: Context) -> bool:
    return bool(context.trace and any(context.trace.command_lines))


def is_optional(context: Context, trail: Trail) -> bool:
    """Whether a None or an empty list is there on purpose, so that the line which cannot take it is wrong."""
    if trail.clue.value.kind != "NoneType" and trail.clue.length != 0:
        return False
    last = trail.hops[-1]
    if last.default_of:
        return not any(fix for _, fix in _supplied(context, last))
    above = list(last.site.file.ancestors(last.site.node))[:2]
    is_branch = any(isinstance(node, ast.IfExp | ast.If) for node in above)
    return isinstance(last.site.node, ast.Constant | ast.List | ast.Tuple) and is_branch


def is_item_for_sequence(failure: Failure, trail: Trail) -> bool:
    """Whether a library took an object of the user's for a list, and asked it for an item by position."""
    is_by_position = failure.error == "KeyError" and failure.message.isdigit()
    return is_by_position and bool(trail.hops) and trail.clue.name.startswith("the ")


def _whole_sequence(trail: Trail) -> Iterator[Remedy]:
    used = trail.hops[0].site
    for hop in trail.hops:
        match hop.site.node:
            case ast.Subscript(value=ast.Name(id=name)) if bindings.scope_of(hop.site) is bindings.scope_of(
                used
            ):
                yield used.span, edits.fix("index", f"pass all of `{name}`", edits.replace(used, name))


def _supplied(context: Context, last: Hop) -> Iterator[Remedy]:
    site = last.site
    if last.default_of and last.callers:
        call = context.site(last.callers[0])
        yield from ((call.span, fix) for fix in passed_by_name(call, last.default_of))
    match site.node:
        case ast.Expr(value=result) if called_name(result) != "print":
            yield site.span, edits.fix("rewrite", "return it", [Edit(site.span.start, "return ")])
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
            yield (
                site.span,
                edits.fix("insert_statement", f"return `{name}`", edits.insert_after(site, f"return {name}")),
            )


def is_number_as_text(failure: Failure, value: Glimpse) -> bool:
    """An operator takes a string for a sequence, so its error may not name the class."""
    return failure.error == "TypeError" and value.kind == "str" and _number_in(value.plain) is not None


def _number_in(text: str | None) -> float | None:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text or "")
    return None


def _as_number(trail: Trail) -> Iterator[Remedy]:
    last, number = trail.hops[-1], _number_in(trail.clue.value.plain)
    if number is None:
        return
    kind = type(number).__name__
    option = next(
        (node for node in ast.walk(last.site.statement.node) if called_name(node) == "add_argument"), None
    )
    if option:
        change = edits.set_keyword(last.site.to(option), "type", kind)
        yield last.site.span, edits.fix("set_keyword", f"read it with `type={kind}`", change, subject="type=")
    elif isinstance(last.site.node, ast.Constant) and not last.flag:
        written = spelled(last.site, number)
        yield last.site.span, edits.fix("cast", f"write it as {written}", edits.replace(last.site, written))
    elif not last.flag and isinstance(getattr(last.site.node, "ctx", ast.Load()), ast.Load):
        yield (
            last.site.span,
            edits.fix("cast", f"convert it to {kind}", edits.wrap(last.site, f"{kind}(", ")")),
        )


def _as_choice(failure: Failure, trail: Trail) -> Iterator[Remedy]:
    """A word that is nearly one of those that are allowed."""
    clue, last = trail.clue, trail.hops[-1]
    allowed = [rival.plain for item in failure.clues if item.value == clue.value for rival in item.rivals]
    allowed += (
        failure.lookup.known if failure.lookup else (m[0] for m in ErrorText.WORD.findall(failure.message))
    )
    meant = closest(clue.value.plain, (word for word in allowed if isinstance(word, str)))
    if meant and isinstance(last.site.node, ast.Constant) and not last.flag and not last.default_of:
        change = edits.replace(last.site, last.site.text.replace(clue.value.plain, meant))
        yield last.site.span, edits.fix("rewrite", f"write `{meant}`", change)


def _resized(failure: Failure, trail: Trail, others: Sequence[Trail]) -> Iterator[Remedy]:
    """The sizes that the error itself suggests: the other side of the comparison, or its share of that."""
    old, last = trail.clue.value.plain, trail.hops[-1]
    if last.flag or old < 2 or not (last.default_of or sightings.literal(last.site.node)):
        return
    uses = len({other.hops[0].site.span for other in others if other.hops and other.span == trail.span})
    compared = [item for item in failure.clues if not item.distance and item.value.kind == "int"]
    pairs = [
        (item.value.plain, rival.plain) for item in compared for rival in item.rivals if rival.kind == "int"
    ]
    quoted = [int(match[0]) for match in ErrorText.NUMBER.findall(failure.message)]
    sizes = [
        round(old * (wanted / got) ** (1 / uses))
        for got, wanted in pairs
        if got > 0 < wanted and not got % old
    ]
    sizes += quoted if old in quoted and len(set(quoted)) == 2 else ()
    for size in list(dict.fromkeys(size for size in sizes if size not in (0, old)))[:_MOST_SIZES]:
        yield _set_size(last, old, size)


def _set_size(last: Hop, old: int, size: int) -> Remedy:
    if last.default_of and isinstance(last.site.node, ast.Call):
        lead, change = (
            f"pass `{last.default_of}` as",
            edits.set_keyword(last.site, last.default_of, str(size)),
        )
    else:
        lead, change = f"change {last.site.text} to", edits.replace(last.site, str(size))
    return last.site.span, edits.fix("resize", f"{lead} {size}", change, resize=Resize(old, size, lead))


def _floored(site: Site) -> Iterator[Remedy]:
    match site.node:
        case ast.BinOp(op=ast.Div(), left=left, right=right):
            gap = Span(*site.to(left).span.end[:3], *site.to(right).span[1:3])
            change = [Edit(gap, site.file.source.text_of(gap).replace("/", "//", 1))]
            yield site.span, edits.fix("replace_call", "divide with `//`", change, subject="//")
        case ast.Constant(value=float(number)) if number.is_integer():
            yield (
                site.span,
                edits.fix("cast", f"write it as {int(number)}", edits.replace(site, str(int(number)))),
            )
        case ast.BinOp() | ast.Call():
            yield site.span, edits.fix("cast", "round it down with `int`", edits.wrap(site, "int(", ")"))


def _retyped(context: Context, failure: Failure, trail: Trail) -> Iterator[Remedy]:
    maker = trail.maker
    if maker is None:
        return
    own = maker.facts.dtype
    rivals = [rival.plain.removeprefix("torch.") for rival in trail.clue.rivals if rival.kind == "dtype"]
    usual = (
        "int64"
        if own == "float32" or (own not in FLOAT_DTYPES and "float" not in failure.message)
        else "float32"
    )
    wanted = next((dtype for dtype in rivals if dtype != own), usual)
    site = context.site(maker.stack[0])
    # A model that a library builds gets its dtype from an argument.
    for hop in origins.chain_inside(context, site, maker.stack[1:], Glimpse("dtype", f"torch.{own}"))[-1:]:
        name, imports = spell(hop.site, f"torch.{wanted}")
        change = edits.replace(hop.site, name)
        yield hop.site.span, edits.fix("cast", f"create it as {wanted}", change, imports, subject="dtype=")
        return
    yield from ((site.span, fix) for fix in retype_at_origin(context, maker, wanted))
