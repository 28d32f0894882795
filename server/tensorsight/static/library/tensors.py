"""Applies ops to abstract tensors, and adds them to the graph."""

from __future__ import annotations

from typing import Any

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.facts import FLOAT_DTYPES, TensorFacts
from tensorsight.core.ops import DROPOUTS, Marker
from tensorsight.static.domain.machine import NO_FACTS, Flow, unknown_tensor
from tensorsight.static.domain.values import (
    FLOAT,
    INT,
    UNKNOWN,
    Abstract,
    Arguments,
    Container,
    Content,
    Device,
    Memory,
    Named,
    Tensor,
    arguments,
    size_value,
)
from tensorsight.static.library import autograd
from tensorsight.static.library.inference import find_suspects, infer
from tensorsight.static.library.signature import Many, Misfit, OpCall, closed
from tensorsight.static.library.table import OPS

_PLAIN = (int, float, bool, str, type(None))
# These may hand back the very tensor that they were given.
_MAY_RETURN_INPUT = DROPOUTS | {
    "contiguous",
    "reshape",
    "flatten",
    "rearrange",
    "getitem",
    "chunk",
    "split",
    "unbind",
}


def apply(
    flow: Flow, name: str, given: Arguments, in_place: bool = False, view: bool | None = None
) -> Abstract:
    op, options = OPS[name], {}
    tensors: dict[str, Tensor] = {}
    values: dict[str, Any] = {}
    for role, value in (
        *zip(map(str, range(len(given.args))), given.args, strict=True),
        *given.kwargs.items(),
    ):
        values[role] = _described(role, value, tensors)
        if role not in tensors and f"{role}.0" not in tensors:
            options[role] = _option(values[role])
    call = OpCall(name, op, values, given.partial, flow.defaults, flow.modes.autocast, in_place)
    call.in_place = in_place = in_place or _asks_in_place(call)
    inputs, roles = tuple([tensor.node for tensor in tensors.values()]), tuple(tensors)
    try:
        results, several = infer(call)
    except Misfit:
        failed = flow.node(name, NO_FACTS, *inputs, roles=roles, options=options)
        if suspects := find_suspects(call):
            flow.fail(Failure("", "", failed.stack, failed, suspects))
        return UNKNOWN
    first = tensors.get("0") or tensors.get("input")
    view = op.view if view is None else view
    sure = not tensors or given.library or any(tensor.sure for tensor in tensors.values())
    outputs = []
    for output, facts in enumerate(results):
        differentiable = op.differentiable and (facts.dtype is None or facts.dtype in FLOAT_DTYPES)
        facts = facts._replace(requires_grad=_requires_grad(flow, call, differentiable, view or in_place))
        details = {"roles": roles, "options": options, "output": output, "in_place": in_place, "view": view}
        learns = (
            differentiable and flow.modes.grad is not False and any(item.learns for item in tensors.values())
        )
        memory = first.memory if first and (view or in_place) else Memory()
        node = flow.node(name, facts, *inputs, **details)
        outputs.append(Tensor(node, memory, learns or facts.requires_grad is True, sure))
    if values.get("requires_grad") is True and autograd.refuses_gradient(flow, outputs[0].node):
        return unknown_tensor(sure=True)
    if in_place and first:
        autograd.write(flow, first, outputs[0])
        outputs[0] = first
    if op.saves:
        autograd.save(flow, op.saves, list(tensors.values()), outputs[0], in_place)
    if several is None:
        return outputs[0]
    keys = ("values", "indices") if op.indices else None
    return (
        Container("tuple", Content(tuple(outputs), keys=keys))
        if several.counted
        else Container.open(outputs[0], "tuple")
    )


def _asks_in_place(call: OpCall) -> bool:
    if "inplace" not in call.op.parameters or call.get("inplace") is not True:
        return False
    # Dropout that is off touches nothing.
    rate = call.get("p", 0.5)
    return call.name not in DROPOUTS or (
        type(rate) is float and rate > 0 and call.get("training") is not False
    )


def _described(role: str, value: Abstract, tensors: dict[str, Tensor]) -> Any:
    """What the table sees of an argument. Its tensors are collected on the way."""
    kind = type(value)
    if kind is Tensor:
        tensors[role] = value
        if value.node.op == "item":
            return FLOAT if value.node.inputs[0].facts.dtype in FLOAT_DTYPES else UNKNOWN
        return value.facts if value.sure or value.node.op != Marker.UNKNOWN or role == "0" else UNKNOWN
    if kind is Container:
        if value.content.items is None:
            return Many(_described(f"{role}.0", value.content.element, tensors))
        return [_described(f"{role}.{at}", item, tensors) for at, item in enumerate(value.content.items)]
    if kind is Named or kind is Device:
        return value.name
    return value if kind in _PLAIN or kind is slice or value in (INT, FLOAT, Ellipsis) else UNKNOWN


def _option(value: Any) -> Any:
    if type(value) is list:
        return tuple(map(_option, value))
    if type(value) is slice:
        return ":".join(
            "" if end is None else "?" if end is INT else str(end) for end in (value.start, value.stop)
        )
    return value if type(value) in _PLAIN else "?"


def _requires_grad(flow: Flow, call: OpCall, differentiable: bool, keeps: bool) -> bool | None:
    asked = call.values.get("requires_grad", False)
    if asked is not False:
        return asked if type(asked) is bool else None
    if not differentiable:
        return False
    states = {facts.requires_grad for facts in call.operands if type(facts) is TensorFacts}
    # Tensors in places that the table does not list may have a gradient too.
    states |= {facts.requires_grad for facts in call.values.values() if type(facts) is TensorFacts}
    if states <= {False}:
        return None if call.partial or (call.name == "einsum" and "3" in call.values) else False
    if flow.modes.grad is False:
        return (
            None
            if (keeps or call.name in _MAY_RETURN_INPUT) and call.first.requires_grad is not False
            else False
        )
    return True if flow.modes.grad and True in states else None


def derived(flow: Flow, op: str, source: Tensor, facts: TensorFacts, **details: Any) -> Tensor:
    """A tensor from an op that the table cannot describe."""
    learns = source.learns and facts.requires_grad is not False and flow.modes.grad is not False
    return Tensor(flow.node(op, facts, source.node, **details), learns=learns, sure=source.sure)


def with_unknown_facts(flow: Flow, tensor: Tensor) -> Tensor:
    return derived(flow, Marker.ALIAS, tensor, NO_FACTS)


def index(flow: Flow, owner: Tensor, position: Abstract) -> Abstract:
    if not owner.sure and type(position) is not Container:
        return UNKNOWN
    parts = position.members if type(position) is Container else (position,)
    is_basic = all(type(part) in (int, slice) or part in (None, INT, Ellipsis) for part in parts)
    is_list = type(position) is Container and position.kind == "list"
    return apply(
        flow, "getitem", arguments(owner, UNKNOWN if is_list else position), view=is_basic and not is_list
    )


def set_item(flow: Flow, owner: Tensor, position: Abstract, value: Abstract) -> None:
    apply(flow, "setitem", arguments(owner, position, value), in_place=True)


def shape_of(facts: TensorFacts) -> Container:
    shape = closed(facts)
    return Container.open(INT, "tuple") if shape is None else Container.of(*map(size_value, shape))


def attribute(flow: Flow, owner: Tensor, name: str) -> Abstract:
    facts: TensorFacts = owner.facts
    if name == "shape":
        return shape_of(facts)
    if name == "dtype":
        return Named(f"torch.{facts.dtype}") if facts.dtype else UNKNOWN
    if name == "device":
        return Device(facts.device) if facts.device else UNKNOWN
    if name in ("is_cuda", "is_cpu") and facts.device:
        return facts.device.startswith(name.removeprefix("is_"))
    if name == "requires_grad" and owner.sure and facts.requires_grad is not None:
        return facts.requires_grad
    if name == "ndim":
        return size_value(facts.rank)
    if name in ("T", "mT") and owner.sure:
        return apply(flow, name, arguments(owner))
    if name in ("data", "grad") and owner.sure:
        kept = facts._replace(requires_grad=False if name == "data" else None)
        return Tensor(flow.node(name, kept, owner.node), sure=name == "data")
    return UNKNOWN


def set_attribute(flow: Flow, owner: Tensor, name: str, value: Abstract) -> None:
    """Assigns `data` or `requires_grad`. The parameters that the tensor stands for become unknown."""
    if name == "requires_grad" and value is True and autograd.refuses_gradient(flow, owner.node):
        flow.set_node(owner, unknown_tensor().node)
        return
    for target in (owner, *owner.stands_for):
        old: Node = target.node
        exact = target is owner
        if name == "requires_grad":
            facts = old.facts._replace(requires_grad=value if exact and type(value) is bool else None)
            flow.store(vars(target), "learns", value is True or (value is not False and target.learns))
        else:
            new = value.facts if exact and type(value) is Tensor else NO_FACTS
            facts = new._replace(requires_grad=old.facts.requires_grad)
        if old.op == Marker.PARAMETER:
            options = {**old.options, f"{name} set": True}
            node = Node(old.op, facts, old.stack, old.inputs, old.roles, options, old.layer)
        else:
            node = flow.node("requires_grad" if name == "requires_grad" else "set_data", facts, old)
        flow.store(vars(target), "node", node)
