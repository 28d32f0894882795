"""Leads each clue of a failure back through the user's code."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.error_texts import ErrorText, has_word
from tensorsight.core.evidence import Clue, Failure, Node, Owner, Stack
from tensorsight.core.glimpses import Glimpse, Sighting
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import bindings, origins, provenance, sightings
from tensorsight.rules.queries.origins import Hop
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.static.syntax.tree import argument

_MOST_FOLLOWED = 24
_MOST_METHODS = 6
_COMMON_KINDS = ("list", "tuple", "dict", "set", "ndarray")


class Trail(NamedTuple):
    """A tensor has the op that decided what was asked of it as its `maker`, and `hops` only for a size."""

    clue: Clue
    hops: list[Hop]
    maker: Node | None = None

    @property
    def span(self) -> Span:
        if self.hops:
            return self.hops[-1].site.span
        assert self.maker
        return self.maker.stack[0]


def trails_of(context: Context, failure: Failure) -> Iterator[Trail]:
    """Those of the clues that lead anywhere, the nearest first."""
    for clue in failure.clues[:_MOST_FOLLOWED]:
        if clue.node:
            yield from _of_tensor(context, failure, clue, clue.node)
        elif hops := next(filter(None, _chains(context, failure, clue)), None):
            tensor = _tensor_behind(context, hops[-1]) if clue.value.kind == "ndarray" else None
            if tensor and odd_dim(failure, tensor) is not None:
                yield from _of_tensor(context, failure, clue._replace(node=tensor, aspect="shape"), tensor)
            else:
                yield Trail(clue, _to_first_float(context, hops) if clue.value.kind == "float" else hops)


def _to_first_float(context: Context, hops: list[Hop]) -> list[Hop]:
    """Sums and products of integers are integers, so one float among them is why the result is one."""
    site = hops[-1].site
    if not isinstance(site.node, ast.BinOp) or isinstance(site.node.op, ast.Div):
        return hops
    seen = {part: sightings.latest_value(context, part) for part in site.operands()}
    match [(part, value) for part, value in seen.items() if value and value.kind == "float"]:
        case [(part, value)] if not sightings.literal(part.node):
            earlier = origins.chain(context, part, hops[-1].callers, value=value)
            # A ratio that is written as a float is meant to be one.
            if isinstance(earlier[-1].site.node, ast.BinOp):
                return _to_first_float(context, [*hops, *earlier])
    return hops


def odd_dim(failure: Failure, tensor: Node) -> int | None:
    """The one dimension in which two shapes that the error quotes differ, if one of them is the tensor's."""
    quoted = (ErrorText.NUMBER.findall(match[0]) for match in ErrorText.SHAPE.findall(failure.message))
    shapes, own = [tuple(int(size[0]) for size in sizes) for sizes in quoted], tensor.facts.shape or ()
    if len(shapes) != 2 or not any(own[-len(shape) :] == shape for shape in shapes):
        return None
    pairs = enumerate(zip(*(shape[::-1] for shape in shapes), strict=False), start=1)
    dims = [len(own) - back for back, (first, second) in pairs if first != second]
    return dims[0] if len(dims) == 1 and len(shapes[0]) == len(shapes[1]) else None


def _tensor_behind(context: Context, hop: Hop) -> Node | None:
    """The tensor that an array was taken from, through methods such as `numpy` and `squeeze`."""
    for _ in range(_MOST_METHODS):
        owner = receiver(hop.site)
        if owner is None:
            return None
        if seen := context.values_at(owner.span):
            return seen[-1].node
        hop = origins.chain(context, owner, hop.callers)[-1]
    return None


def last_name(clue: Clue) -> str:
    """`mean` for `self._mean`."""
    names = [match[0] for match in ErrorText.WORD.findall(clue.name)]
    return "" if " " in clue.name or not names else names[-1]


def built_at(context: Context, value: Glimpse) -> Site | None:
    """The first call that gave an object."""
    sites = (context.site(item.span) for item in _sightings_of(context, value))
    return next((site for site in sites if isinstance(site.node, ast.Call)), None)


def _of_tensor(context: Context, failure: Failure, clue: Clue, node: Node) -> Iterator[Trail]:
    paths = {
        "dtype": provenance.dtype_path,
        "device": provenance.device_path,
        "shape": provenance.layout_path,
    }
    quoted = {int(match[0]) for match in ErrorText.NUMBER.findall(failure.message)}
    dims = [at for at, size in enumerate(node.facts.shape or ()) if size in quoted]
    dims = dims if (odd := odd_dim(failure, node)) is None else [odd]
    if clue.aspect == "shape" and len(dims) == 1 and (origin := size_origin(context, node, dims[0])).stack:
        yield Trail(clue, origin.hops, origin.node if origin.node.stack else None)
        return
    path = paths[clue.aspect](node) if clue.aspect in paths else provenance.value_path(node, float("nan"))
    if (maker := provenance.last_placed(path)).stack:
        yield Trail(clue, [], maker)


def _chains(context: Context, failure: Failure, clue: Clue) -> Iterator[list[Hop]]:
    """Ways to find a value in the user's code, the surest first."""
    value, name, callers = clue.value, last_name(clue), failure.stack[1:]
    site, values = context.site(clue.span or failure.stack[0]), frozenset([clue.value])
    # None, True, 0 and 1 are everywhere, so only their name can tell.
    is_rare = not value.is_plain or value.plain not in (None, 0, 1, -1, "") or clue.aspect == "kind"
    if clue.span:
        if sightings.may_hold(context, site, values):
            yield origins.chain(context, site, callers, value=value)
        yield origins.chain_inside(context, site, callers, value)
        return
    if (given := bindings.named_part(site, name)) and sightings.holds(context, given, values):
        yield origins.chain(context, given, callers, value=value)
    for owner in clue.owners:
        yield _through_constructor(context, owner, name, value, by_name=True)
    if is_rare or clue.name.isdigit():
        yield origins.chain_inside(context, site, callers, value)
    if value.is_plain and name:
        yield origins.chain_by_name(context, site, name, value)
    for owner in clue.owners[:1] if is_rare else ():
        yield _through_constructor(context, owner, name, value, by_name=False)
    if not value.is_plain and (sighting := _handed_over(context, failure, clue)):
        yield origins.chain(context, context.site(sighting.span), (), value=sighting.value)


def _through_constructor(
    context: Context, owner: Owner, name: str, value: Glimpse, by_name: bool
) -> list[Hop]:
    call = built_at(context, owner.value)
    if call is None or not isinstance(call.node, ast.Call):
        return []
    callers = _callers_of(context, call)
    if not by_name:
        return origins.chain_inside(context, call, callers, value)
    if given := argument(call.node, owner.position, name):
        is_it = sightings.holds(context, call.to(given), frozenset([value]))
        return origins.chain(context, call.to(given), callers, value=value) if is_it else []
    return [Hop(call, (call.span, *callers), default_of=name)] if owner.is_default else []


def _callers_of(context: Context, call: Site) -> Stack:
    stacks = (layer.stack for layer in context.evidence.layers if layer.stack[:1] == (call.span,))
    return next(stacks, ())[1:]


def _handed_over(context: Context, failure: Failure, clue: Clue) -> Sighting | None:
    """Where the user's code last passed or returned an object, or one that stands for it."""
    found: list[Sighting] = _sightings_of(context, clue.value)
    everything = sorted(context.evidence.sightings, key=lambda item: item.time) if not found else []
    if clue.keys:
        found = found or [item for item in everything if item.value.keys == clue.keys]
    elif clue.value.kind not in _COMMON_KINDS and is_named_kind(failure, clue.value):
        found = found or [item for item in everything if item.value.kind == clue.value.kind]
    return next((item for item in reversed(found) if _is_handed_on(context.site(item.span))), None)


def _is_handed_on(site: Site) -> bool:
    above = site.file.parent(site.node)
    return isinstance(
        above, ast.Call | ast.keyword | ast.Return | ast.Yield | ast.Tuple | ast.Dict | ast.List
    )


def _sightings_of(context: Context, value: Glimpse) -> list[Sighting]:
    found = (item for item in context.evidence.sightings if item.value == value)
    return sorted(found, key=lambda item: item.time)


def is_named_kind(failure: Failure, value: Glimpse) -> bool:
    return has_word(failure.message, value.kind) or (
        value.kind == "NoneType" and has_word(failure.message, "None")
    )


def is_named(failure: Failure, clue: Clue) -> bool:
    """Whether the error's message speaks of this value, or of its name."""
    words = [last_name(clue)] if len(last_name(clue)) > 1 else []
    if clue.value.is_plain and clue.value.kind != "bool":
        words.append(str(clue.value.plain))
    words += clue.keys[:1] if clue.keys else ()
    return any(has_word(failure.message, word, is_whole=True) for word in words if word)
