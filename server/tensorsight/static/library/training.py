"""Optimizers, schedulers, gradient scalers and clipping."""

from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Optimizer
from tensorsight.core.ops import Marker
from tensorsight.static.domain.machine import NO_FACTS, Flow
from tensorsight.static.domain.values import (
    NOTHING,
    UNKNOWN,
    Abstract,
    Arguments,
    Container,
    Instance,
    Tensor,
    arguments,
)
from tensorsight.static.library import autograd, tensors

SCALERS = ("torch.amp.GradScaler", "torch.cuda.amp.GradScaler", "torch.GradScaler")


def is_optimizer(kind: str) -> bool:
    module, _, name = kind.rpartition(".")
    return module == "torch.optim" and name[:1].isupper()


def is_scheduler(kind: str) -> bool:
    return kind.startswith("torch.optim.lr_scheduler.")


def build_optimizer(flow: Flow, kind: str, given: Arguments) -> Instance:
    held = list(_held(given.get(0, "params")))
    known = [item for item in held if type(item) is Tensor]
    for tensor in known:
        node = tensor.node
        if (
            node.facts.requires_grad
            and node.op != Marker.PARAMETER
            and not node.view
            and _surely_computed(tensor)
        ):
            call = flow.node(Marker.OPTIMIZER, NO_FACTS, node)
            flow.fail(Failure("", "", call.stack, call))
    optimizers = flow.evidence.optimizers
    record = Optimizer(
        kind.rpartition(".")[2], flow.stack, tuple(item.node for item in known), len(known) == len(held)
    )
    optimizers.append(record)
    return Instance(kind, attributes={"number": len(optimizers) - 1, "held": Container.of(*known)})


def _surely_computed(tensor: Tensor) -> bool:
    node = tensor.node
    if node.op in ("to", "cuda", "cpu", "float", "double", "half", "type"):
        before, after = node.inputs[0].facts, node.facts
        return any(a and b and a != b for a, b in zip(before[1:3], after[1:3], strict=True))
    return node.op not in ("contiguous", Marker.EITHER, "requires_grad") and any(
        item.facts.requires_grad for item in node.inputs
    )


def _held(value: Abstract) -> Iterator[Abstract]:
    if type(value) is Tensor:
        yield from value.stands_for if value.node.op == "parameters" else [value if value.sure else UNKNOWN]
    elif type(value) is Container:
        for member in value.members:
            if type(member) not in (int, float, str, bool):
                yield from _held(member)
    else:
        yield UNKNOWN


def call_method(flow: Flow, owner: Instance, name: str, given: Arguments) -> Abstract:
    """NOTHING if the method is not known."""
    first = given.get(0, "optimizer")
    if owner.kind in SCALERS:
        if name == "scale" and type(first) is Tensor:
            flow.event("scale")
            return tensors.derived(flow, "mul", first, first.facts)
        if name in ("step", "unscale_") and type(first) is Instance and is_optimizer(first.kind):
            return call_method(flow, first, name, arguments())
        return None if name == "update" else NOTHING
    if is_scheduler(owner.kind):
        optimizer = owner.attributes.get("optimizer")
        if name == "step" and type(optimizer) is Instance and "Plateau" not in owner.kind:
            flow.event("schedule", optimizer=optimizer.attributes.get("number"))
        return UNKNOWN
    number = owner.attributes.get("number")
    if name == "step":
        if given.args or given.kwargs:
            return NOTHING
        earlier = (event.kind for event in reversed(flow.evidence.events[-50:]))
        has_gradients = (
            next((kind for kind in earlier if kind in ("backward", "zero_grad", "gap")), None) == "backward"
        )
        flow.event("step", optimizer=number)
        writer = flow.node(Marker.STEP, NO_FACTS, in_place=True)
        for tensor in owner.attributes["held"].members:
            if tensor.learns and has_gradients:
                autograd.overwrite(flow, tensor, writer)
    elif name in ("zero_grad", "unscale_"):
        flow.event("zero_grad" if name == "zero_grad" else "unscale", optimizer=number)
    elif name == "add_param_group" and number is not None:
        flow.evidence.optimizers[number] = flow.evidence.optimizers[number]._replace(complete=False)
    return UNKNOWN


def clip(flow: Flow, given: Arguments) -> Abstract:
    flow.event("clip", *(item.node for item in _held(given.get(0, "parameters")) if type(item) is Tensor))
    return UNKNOWN
