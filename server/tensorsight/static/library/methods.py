"""Methods of tensors, and of values that are only used like tensors."""

from __future__ import annotations

from tensorsight.core.evidence import Failure
from tensorsight.core.ops import CASTS, MOVES, op_name
from tensorsight.core.shapes import product
from tensorsight.core.suspects import WrongDevice
from tensorsight.static.domain.machine import NO_FACTS, Flow
from tensorsight.static.domain.values import INT, NOTHING, UNKNOWN, Abstract, Arguments, Tensor, size_value
from tensorsight.static.library import autograd, containers, conversions, predicates, tensors
from tensorsight.static.library.signature import closed
from tensorsight.static.library.table import DISTINCTIVE, OPS

# A receiver that is not known to be a tensor may well be a string, a list or a module.
_AMBIGUOUS = frozenset(
    {"split", "sort", "copy", "add", "type", "flatten", "max", "min", "all", "any", "normalize"}
)
_HARMLESS = frozenset({"retain_grad", "register_hook", "is_contiguous", "tolist", "stride"})


def call_method(flow: Flow, tensor: Tensor, method: str, given: Arguments) -> Abstract:
    """NOTHING if the method is not known."""
    facts, name = tensor.facts, op_name(method)
    in_place = method.endswith("_") and not method.endswith("__")
    if method == "size":
        shape, dim = tensors.shape_of(facts), given.get(0, "dim")
        return shape if dim is None else containers.item(flow, shape, dim if type(dim) is int else INT)
    if method in ("dim", "numel"):
        return size_value(facts.rank if method == "dim" else product(closed(facts) or (None,)))
    if method == "backward" and (tensor.sure or not given.args):
        autograd.backward(flow, tensor, given)
        return None
    if method == "is_floating_point":
        return predicates.is_floating_point(tensor)
    if method == "item":
        return conversions.to_number(flow, tensor)
    if method == "numpy":
        return conversions.to_numpy(flow, tensor, forced=given.get(None, "force", default=False) is not False)
    if method == "requires_grad_":
        tensors.set_attribute(flow, tensor, "requires_grad", given.get(0, "requires_grad", default=True))
        return tensor
    if not tensor.sure and (method in _AMBIGUOUS or tensor.node.op == "item"):
        return NOTHING
    if (method in CASTS or method in MOVES) and (given.args or given.kwargs or method != "type"):
        return conversions.convert(flow, tensor, method, given)
    if method == "pin_memory":
        return _pinned(flow, tensor)
    if (
        name == "zero"
        and tensor.node.op in ("grad", "data")
        and "grad" in (tensor.node.op, tensor.node.inputs[0].op)
    ):
        flow.event("zero_grad")
    if (
        name in OPS
        and name != "where"
        and OPS[name].parameters[0] == "input"
        and is_decidable(name, given, 0)
    ):
        return tensors.apply(
            flow, name, given.after(tensor)._replace(library=method in DISTINCTIVE), in_place
        )
    if in_place and tensor.sure:
        # Whatever it does, it writes. Only a few such methods change the shape.
        kept = NO_FACTS if name in ("resize", "resize_as", "set") else facts._replace(requires_grad=None)
        autograd.write(flow, tensor, Tensor(flow.node(name, kept, tensor.node, in_place=True)))
        return tensor
    return UNKNOWN if method in _HARMLESS else NOTHING


def is_decidable(name: str, given: Arguments, position: int) -> bool:
    """Whether the arguments tell which of an op's overloads is meant."""
    second = given.get(position, "dim", "other")
    if name in ("max", "min"):
        return "other" not in given.kwargs and (
            type(second) in (int, type(None)) or getattr(second, "sure", False)
        )
    if name == "where":
        return len(given.args) == 3
    return (
        "out" not in given.kwargs and given.get(None, "return_indices", default=False) is not UNKNOWN
    ) or given.partial


def _pinned(flow: Flow, tensor: Tensor) -> Tensor:
    pinned = tensors.derived(flow, "pin_memory", tensor, tensor.facts)
    if (tensor.facts.device or "").startswith("cuda"):
        flow.fail(Failure("", "", pinned.node.stack, pinned.node, (WrongDevice("0", "cpu"),)))
    return pinned
