"""Python's builtins, and the few other functions that only pass values along."""

from __future__ import annotations

from collections.abc import Callable

from tensorsight.static.domain.machine import Flow, handles
from tensorsight.static.domain.values import (
    FLOAT,
    INT,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Container,
    Content,
    Named,
    Tensor,
    arguments,
    size_value,
)
from tensorsight.static.library import containers, conversions, predicates, tensors

FUNCTIONS: dict[str, Callable[[Flow, Arguments], Abstract]] = {}

_LONGEST_RANGE = 16


@handles(FUNCTIONS, "builtins.len")
def _length(_flow: Flow, given: Arguments) -> Abstract:
    value = given.get(0)
    if type(value) is Container and value.content.items:
        return len(value.content.items)
    shape = value.shape if type(value) is Array else None
    if type(value) is Tensor and not value.facts.open_rank:
        shape = value.facts.shape
    return size_value(shape[0] if shape else None)


@handles(FUNCTIONS, "builtins.isinstance", "torch.is_tensor")
def _is_instance(_flow: Flow, given: Arguments) -> Abstract:
    known = predicates.is_instance(given.get(0, default=UNKNOWN), given.get(1, default=Named("torch.Tensor")))
    return UNKNOWN if known is None else known


@handles(FUNCTIONS, "torch.is_floating_point")
def _is_floating_point(_flow: Flow, given: Arguments) -> Abstract:
    return predicates.is_floating_point(given.get(0, "input"))


@handles(FUNCTIONS, "builtins.range", "tqdm.trange")
def _range(_flow: Flow, given: Arguments) -> Abstract:
    bounds = given.args[:3]
    if bounds and not given.partial and all(type(bound) is int for bound in bounds) and 0 not in bounds[2:]:
        if len(numbers := range(*bounds)[: _LONGEST_RANGE + 1]) <= _LONGEST_RANGE:
            return Container.of(*numbers)
    return Container.open(INT, "tuple")


@handles(FUNCTIONS, "builtins.enumerate")
def _enumerate(flow: Flow, given: Arguments) -> Abstract:
    content, start = containers.content_of(flow, given.get(0)), given.get(1, "start", default=0)
    if content.items is None or type(start) is not int:
        return Container.open(Container.of(INT, containers.element_of(flow, content)), "tuple")
    return Container.of(*(Container.of(*pair) for pair in enumerate(content.items, start)))


@handles(FUNCTIONS, "builtins.zip")
def _zip(flow: Flow, given: Arguments) -> Abstract:
    contents = [containers.content_of(flow, value) for value in given.args]
    if given.partial:
        return UNKNOWN
    if all(content.items is not None for content in contents):
        return Container.of(
            *(Container.of(*row) for row in zip(*(item.items or () for item in contents), strict=False))
        )
    return Container.open(
        Container.of(*(containers.element_of(flow, content) for content in contents)), "tuple"
    )


@handles(FUNCTIONS, "builtins.list")
def _list(flow: Flow, given: Arguments) -> Abstract:
    content = containers.content_of(flow, given.args[0]) if given.args else Content(())
    return Container("list", content._replace(keys=None))


@handles(FUNCTIONS, "builtins.tuple", "builtins.iter", "tqdm.tqdm", "tqdm.auto.tqdm", "torch.Size")
def _tuple(flow: Flow, given: Arguments) -> Abstract:
    return Container("tuple", containers.content_of(flow, given.get(0, default=UNKNOWN))._replace(keys=None))


@handles(FUNCTIONS, "builtins.reversed")
def _reversed(flow: Flow, given: Arguments) -> Abstract:
    content = containers.content_of(flow, given.get(0))
    return Container("tuple", Content(content.items and content.items[::-1], content.element))


@handles(FUNCTIONS, "builtins.next")
def _next(flow: Flow, given: Arguments) -> Abstract:
    return (
        containers.element_of(flow, containers.content_of(flow, given.get(0)))
        if len(given.args) == 1
        else UNKNOWN
    )


@handles(FUNCTIONS, "itertools.chain")
def _chain(flow: Flow, given: Arguments) -> Abstract:
    elements = [containers.element_of(flow, containers.content_of(flow, value)) for value in given.args]
    return Container.open(UNKNOWN if given.partial else flow.state.join_all(elements), "tuple")


@handles(FUNCTIONS, "builtins.dict", "collections.OrderedDict")
def _dictionary(flow: Flow, given: Arguments) -> Abstract:
    entries = dict(given.kwargs)
    pairs = containers.content_of(flow, given.args[0]).items if given.args else ()
    rows = [pair.content.items if type(pair) is Container else None for pair in pairs or ()]
    if (
        given.partial
        or pairs is None
        or not all(row and len(row) == 2 and type(row[0]) is str for row in rows)
    ):
        flow.escape(given.get(0))
        return Container.open(UNKNOWN, "dict")
    entries = {**{row[0]: row[1] for row in rows if row}, **entries}
    return Container("dict", Content(tuple(entries.values()), keys=tuple(entries)))


@handles(FUNCTIONS, "builtins.int")
def _integer(_flow: Flow, given: Arguments) -> Abstract:
    value = given.get(0)
    return int(value) if type(value) in (int, float) and abs(value) < 2**63 else INT


@handles(FUNCTIONS, "builtins.float")
def _float(flow: Flow, given: Arguments) -> Abstract:
    value = given.get(0)
    return conversions.to_number(flow, value) if type(value) is Tensor and value.sure else FLOAT


@handles(
    FUNCTIONS, "math.sqrt", "math.log", "math.exp", "math.sin", "math.cos", "random.random", "random.uniform"
)
def _some_float(_flow: Flow, _given: Arguments) -> Abstract:
    return FLOAT


@handles(FUNCTIONS, "builtins.sum")
def _sum(flow: Flow, given: Arguments) -> Abstract:
    content = containers.content_of(flow, given.get(0))
    terms = content.items or (containers.element_of(flow, content),)
    if len(given.args) != 1 or not all(type(term) is Tensor and term.sure for term in terms):
        return UNKNOWN
    total: Abstract = 0
    for term in terms:
        total = tensors.apply(flow, "add", arguments(total, term))
    return total
