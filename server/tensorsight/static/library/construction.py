"""Builds modules and parameters, and links them to their owners."""

from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Layer
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.static.domain.machine import NO_FACTS, Flow
from tensorsight.static.domain.values import (
    UNKNOWN,
    Abstract,
    Arguments,
    Container,
    Content,
    Instance,
    Tensor,
    arguments,
    is_module,
)
from tensorsight.static.library import autograd, containers, conversions
from tensorsight.static.library.layers import CONTAINERS, LAYERS


def is_module_class(name: str) -> bool:
    module, _, last = name.rpartition(".")
    return module == "torch.nn" and last[:1].isupper() and last not in ("Parameter", "Buffer", "DataParallel")


def begin(flow: Flow, module: Instance, class_name: str) -> Layer:
    """What happens to any module before its constructor runs."""
    builder = flow.building[-1] if flow.building else flow.running[-1] if flow.running else None
    in_forward = bool(flow.running) and not flow.building
    module.layer = Layer(
        class_name, flow.stack, module.cls is None, built_in=builder, built_in_forward=in_forward
    )
    module.attributes["training"] = True
    if not flow.modes.dead:
        flow.evidence.layers.append(module.layer)
    return module.layer


def initialise(flow: Flow, module: Instance, given: Arguments) -> None:
    """The constructor of one of torch's modules."""
    if module.kind in CONTAINERS:
        _hold(flow, module, given)
        return
    kind = LAYERS.get(module.kind)
    if kind is None:
        for value in (*given.args, *given.kwargs.values()):
            register(module, "", value)
            flow.escape(value)
        return
    settings = {
        name: default if name == "rank" else given.get(at, name, default=default)
        for at, (name, default) in enumerate(kind.settings.items())
    }
    module.attributes.update(settings)
    if type(weight := settings.get("weight")) is Tensor:  # a loss keeps its class weights as a buffer
        module.attributes["weight"] = Tensor(weight.node, is_buffer=True, sure=weight.sure)
    if kind.weight and (shape := kind.weight(settings)) is not None:
        dtype, device = given.get(None, "dtype"), given.get(None, "device")
        facts = TensorFacts(
            shape,
            flow.defaults["dtype"] if dtype is None else conversions.dtype_in(dtype),
            flow.defaults["device"] if device is None else conversions.device_in(flow, device),
            True,
        )
        options = {"id": flow.fresh_number(), "name": "weight"}
        module.attributes["weight"] = Tensor(
            flow.node(Marker.PARAMETER, facts, options=options, layer=module.layer), learns=True
        )
        if kind.op == "linear" and given.get(2, "bias", default=True) is True:
            options = {"id": flow.fresh_number(), "name": "bias"}
            bias = flow.node(
                Marker.PARAMETER, facts._replace(shape=shape[:1]), options=options, layer=module.layer
            )
            module.attributes["bias"] = Tensor(bias, learns=True)
    if kind.op == "transformed" and len(settings) == 2:
        _check_heads(flow, module, *settings.values())


def _check_heads(flow: Flow, module: Instance, width: Abstract, heads: Abstract) -> None:
    if type(width) is int and type(heads) is int and heads > 0 and width % heads:
        call = flow.node(Marker.ATTENTION, NO_FACTS, options={"0": width, "1": heads})
        flow.fail(Failure("", "", call.stack, call))


def _hold(flow: Flow, module: Instance, given: Arguments) -> None:
    first = given.get(0, default=Container.of())
    if type(first) is Container and first.kind == "dict":
        content = first.content
    elif module.kind.endswith("Sequential"):
        content = (
            Content(None, UNKNOWN)
            if given.partial or (first is UNKNOWN and len(given.args) == 1)
            else Content(tuple(given.args))
        )
    else:
        content = first.content if type(first) is Container else Content(None, UNKNOWN)
    items = Container("dict" if module.kind.endswith("Dict") else "modules", content)
    module.attributes["items"] = items
    adopt_items(module)


def adopt_items(module: Instance) -> None:
    items = module.attributes["items"]
    for at, member in enumerate(items.members if type(items) is Container else ()):
        register(module, str(items.content.keys[at] if items.content.keys else at), member)


def keep_in_items(flow: Flow, owner: Instance, name: Abstract, value: Abstract) -> None:
    """A layer that is set on a Sequential by name replaces the one of that name, or else runs last."""
    items = owner.attributes.get("items")
    if owner.kind != "torch.nn.Sequential" or type(items) is not Container:
        return
    if items.content.keys is not None:
        if is_module(value) or name in items.content.keys:
            containers.set_item(flow, items, name, value)
    elif is_module(value) and (name in owner.attributes or str(name).isdecimal()):
        flow.store(owner.attributes, "items", UNKNOWN)
    elif is_module(value) or value is UNKNOWN or (type(value) is Tensor and not value.sure):
        containers.call_method(flow, items, "append", arguments(value))


def register(owner: Instance, name: str, value: Abstract) -> None:
    if is_module(value) and value.layer.parent is None and value.layer not in owner.layer.lineage():  # type: ignore[union-attr]
        value.layer.parent, value.layer.name = owner.layer, name
    elif type(value) is Tensor and value.node.op == Marker.PARAMETER and value.node.layer is None:
        value.node.layer, value.node.options["name"] = owner.layer, name


def parameter(flow: Flow, given: Arguments) -> Tensor:
    data, wanted = given.get(0, "data"), given.get(1, "requires_grad", default=True)
    sources = [data.node] if type(data) is Tensor else []
    if sources and wanted is True and autograd.refuses_gradient(flow, data.node):
        sources = []
    facts = (sources[0].facts if sources else NO_FACTS)._replace(
        requires_grad=wanted if type(wanted) is bool else None
    )
    node = flow.node(Marker.PARAMETER, facts, *sources, options={"id": flow.fresh_number()}, layer=None)
    return Tensor(node, learns=wanted is True)


def members(module: Instance, seen: set[int] | None = None) -> Iterator[Abstract]:
    """The module, and the modules, parameters and buffers that are registered under it."""
    seen = set() if seen is None else seen
    if id(module) in seen:
        return
    seen.add(id(module))
    yield module
    for name, value in list(module.attributes.items()):
        for item in value.members if name == "items" and type(value) is Container else (value,):
            if is_module(item):
                yield from members(item, seen)
            elif type(item) is Tensor and (item.node.op == Marker.PARAMETER or item.is_buffer):
                yield item
