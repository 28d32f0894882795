"""Lists, tuples and dicts: their items, their methods, and iteration over anything."""

from __future__ import annotations

from tensorsight.static.domain.machine import Flow
from tensorsight.static.domain.values import (
    INT,
    NOTHING,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Closure,
    Container,
    Content,
    Instance,
    Method,
    Tensor,
    arguments,
)
from tensorsight.static.library import arrays, loaders, tensors

_LONGEST = 64
_READING_METHODS = frozenset({"index", "count", "keys", "numel"})


def content_of(flow: Flow, value: Abstract) -> Content:
    """What iterating over a value gives."""
    kind = type(value)
    if kind is Container:
        content: Content = value.content
        if value.kind == "dict":
            return Content(content.keys, UNKNOWN)
        # An empty list may be filled by code that was not followed.
        return Content(None, UNKNOWN) if content.items == () and value.kind == "list" else content
    if kind is Array or (kind is Tensor and value.sure):
        return Content(None, UNKNOWN if kind is Array and value.table else item(flow, value, INT))
    if kind is Instance and "items" in value.attributes and value.layer:
        return content_of(flow, value.attributes["items"])
    if kind is Instance and "sample" in value.attributes and not value.cls:
        return Content(None, loaders.batch_of(flow, value))
    return Content(None, UNKNOWN)


def element_of(flow: Flow, content: Content) -> Abstract:
    element = content.element if content.items is None else flow.state.join_all(content.items)
    return UNKNOWN if element is NOTHING else element


def item(flow: Flow, owner: Abstract, index: Abstract) -> Abstract:
    kind = type(owner)
    if kind is Tensor:
        return tensors.index(flow, owner, index)
    if kind is Array:
        return arrays.index(owner, index)
    if kind is Instance:
        if owner.cls and type(getter := owner.cls.find("__getitem__")) is Closure:
            return flow.call(Method(owner, getter), arguments(index))
        is_single = type(index) is int or index is INT
        return (
            item(flow, owner.attributes["items"], index)
            if is_single and "items" in owner.attributes
            else UNKNOWN
        )
    if kind is not Container:
        return UNKNOWN
    items, _, keys = owner.content
    if items is not None and keys is not None and type(index) in (str, int) and owner.kind == "dict":
        return items[keys.index(index)] if index in keys else UNKNOWN
    if type(index) is slice:
        if items is not None and INT not in (index.start, index.stop, index.step) and index.step != 0:
            return Container(owner.kind, Content(items[index]))
        return Container.open(element_of(flow, owner.content), owner.kind)
    if items is not None and type(index) is int and owner.kind != "dict":
        return items[index] if -len(items) <= index < len(items) else UNKNOWN
    is_single = type(index) in (int, str) or index is INT or owner.kind == "dict"
    return element_of(flow, owner.content) if is_single else UNKNOWN


def set_item(flow: Flow, owner: Container, index: Abstract, value: Abstract) -> None:
    items, _, keys = owner.content
    if items is not None and keys is not None and type(index) in (str, int):
        entries = {**dict(zip(keys, items, strict=True)), index: value}
        content = Content(tuple(entries.values()), keys=tuple(entries))
    elif items is not None and type(index) is int and -len(items) <= index < len(items):
        changed = list(items)
        changed[index] = value
        content = Content(tuple(changed))
    else:
        content = Content(
            None, flow.state.join_all([*owner.members, UNKNOWN if type(index) is slice else value])
        )
    flow.store(vars(owner), "content", content)


def combine(flow: Flow, op: str, left: Abstract, right: Abstract) -> Abstract:
    if op == "add" and type(left) is type(right):
        return Container(left.kind, _joined(flow, left.content, right.content))
    container, count = (left, right) if type(left) is Container else (right, left)
    if op == "mul" and (type(count) is int or count is INT):
        items = container.content.items
        if items is not None and type(count) is int and len(items) * count <= _LONGEST:
            return Container(container.kind, Content(items * count))
        return Container.open(element_of(flow, container.content), container.kind)
    return UNKNOWN


def call_method(flow: Flow, owner: Container, name: str, given: Arguments) -> Abstract:
    first, content = given.get(0, default=UNKNOWN), owner.content
    if name in ("append", "extend"):
        added = Content((first,)) if name == "append" else content_of(flow, first)
        flow.store(vars(owner), "content", _joined(flow, content, added))
        return None
    if name == "copy":
        return Container(owner.kind, content)
    if name == "values":
        return Container("tuple", content._replace(keys=None))
    if name == "items" and content.items is not None and content.keys is not None:
        return Container.of(*(Container.of(*pair) for pair in zip(content.keys, content.items, strict=True)))
    if name == "items":
        return Container.open(Container.of(UNKNOWN, element_of(flow, content)))
    if name not in _READING_METHODS and name != "get":
        for value in given.args:
            flow.escape(value)
        flow.store(vars(owner), "content", Content(None, UNKNOWN))
    return UNKNOWN


def _joined(flow: Flow, first: Content, second: Content) -> Content:
    if first.items is not None and second.items is not None and len(first.items + second.items) <= _LONGEST:
        return Content(first.items + second.items)
    members = [*(first.items or ()), first.element, *(second.items or ()), second.element]
    return Content(None, flow.state.join_all(members))
