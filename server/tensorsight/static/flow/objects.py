"""Reads and writes attributes, by a dot or through `getattr` and `setattr`."""

from __future__ import annotations

from tensorsight.static.domain.machine import Flow, handles
from tensorsight.static.domain.values import (
    NOTHING,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Class,
    Closure,
    Container,
    Device,
    Instance,
    Method,
    Named,
    Namespace,
    Super,
    Tensor,
    arguments,
    is_module,
)
from tensorsight.static.flow import names
from tensorsight.static.library import arrays, construction, modules, tensors
from tensorsight.static.library.python import FUNCTIONS


def attribute(flow: Flow, owner: Abstract, name: str, to_call: bool = False) -> Abstract:
    """With `to_call`, a member that the project does not define is taken for a library's method."""
    kind = type(owner)
    if kind is Instance:
        value = owner.attributes.get(name, NOTHING)
        if value is NOTHING and owner.cls:
            value = _bound(flow, owner, owner.cls.find(name))
        if value is not NOTHING:
            return value
    elif kind is Super:
        value = _bound(
            flow, owner.instance, owner.instance.cls and owner.instance.cls.find(name, owner.after)
        )
        return Method(owner.instance, name) if value is NOTHING else value
    elif kind is Class:
        if (value := owner.find(name)) is not NOTHING:
            return Method(owner, value) if type(value) is Closure and value.style == "classmethod" else value
    elif kind is Namespace:
        return names.member(flow, owner, name)
    elif kind is Named:
        return Named(f"{owner.name}.{name}")
    if to_call:
        return Method(owner, name)
    if kind is Tensor:
        return tensors.attribute(flow, owner, name)
    if kind is Container and owner.kind == "tuple" and name in (owner.content.keys or ()):
        return owner.content.items[owner.content.keys.index(name)]
    if kind is Array:
        return arrays.attribute(owner, name)
    return owner.name.partition(":")[0] if kind is Device and name == "type" else UNKNOWN


def set_attribute(flow: Flow, owner: Abstract, name: str, value: Abstract) -> None:
    if type(owner) is Instance:
        if owner.layer:
            construction.register(owner, name, value)
            construction.keep_in_items(flow, owner, name, value)
        flow.store(owner.attributes, name, value)
    elif type(owner) is Class:
        flow.store(owner.scope.names, name, value)
    elif name == "grad":
        flow.event("zero_grad")
    elif type(owner) is Tensor and name in ("data", "requires_grad"):
        tensors.set_attribute(flow, owner, name, value)
    else:
        flow.escape(value)


def member_name(owner: Abstract, name: str) -> str:
    """The name that `Usage` gives to a member of this object."""
    kind = type(owner)
    if kind is Super:
        return member_name(owner.instance, name)
    if kind is Named:
        return f"{owner.name}.{name}"
    if kind is Tensor and owner.sure:
        # A lazy linear operator passes for a tensor in arithmetic and `detach`, and still has these.
        is_doubtful = name in ("solve", "symeig") and not any(owner.facts[:2])
        return f"?.{name}" if is_doubtful else f"torch.Tensor.{name}"
    if kind is Instance:
        return f"{owner.kind}.{name}"
    if kind is Class:
        return f"{owner.library_base or 'builtins.object'}.{name}"
    if kind is Container:
        return f"builtins.{'list' if owner.kind == 'modules' else owner.kind}.{name}"
    if kind is Array:
        return f"{'pandas.DataFrame' if owner.table else 'numpy.ndarray'}.{name}"
    return f"builtins.str.{name}" if kind is str else f"?.{name}"


@handles(FUNCTIONS, "builtins.getattr")
def _getattr(flow: Flow, given: Arguments) -> Abstract:
    name = given.get(1)
    if type(name) is str and len(given.args) == 2:
        return attribute(flow, given.args[0], name)
    # Whatever was fetched may now be changed.
    if not flow.running:
        flow.escape(given.get(0))
    return UNKNOWN


@handles(FUNCTIONS, "builtins.setattr")
def _setattr(flow: Flow, given: Arguments) -> Abstract:
    owner, name, value = given.get(0), given.get(1), given.get(2)
    if type(name) is str:
        set_attribute(flow, owner, name, value)
    elif is_module(owner) and flow.building:
        modules.add_member(flow, owner, name, value)
    elif type(owner) is Instance:
        if is_module(owner):
            modules.add_member(flow, owner, name, value)
        for held in list(owner.attributes):
            flow.store(owner.attributes, held, UNKNOWN)
    return None


def _bound(flow: Flow, instance: Instance, member: Abstract) -> Abstract:
    if type(member) is not Closure or member.style == "staticmethod":
        return member
    if member.style == "property":
        return flow.call(Method(instance, member), arguments())
    return Method(instance.cls if member.style == "classmethod" else instance, member)
