"""Tensors from and to Python and NumPy data, and between dtypes and devices."""

from __future__ import annotations

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.facts import FLOAT_DTYPES, Shape, TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import WrongDevice
from tensorsight.static.domain.machine import NO_FACTS, Flow, unknown_tensor
from tensorsight.static.domain.values import (
    FLOAT,
    INT,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Container,
    Device,
    Named,
    Tensor,
)
from tensorsight.static.library import autograd, dtypes
from tensorsight.static.library.signature import closed

# What `to` leaves as it is.
KEEP = "keep"


def dtype_in(value: Abstract) -> str | None:
    return dtypes.named(value.name if type(value) is Named else value)


def device_in(flow: Flow, value: Abstract) -> str | None:
    return value.name if type(value) is Device else dtypes.device_named(value, flow.defaults)


def destination(flow: Flow, method: str, given: Arguments) -> tuple[str | None, str | None]:
    """The dtype and the device that `to`, `cuda`, `float` or their like ask for. None is unknown."""
    if method in dtypes.ALIASES:
        return dtypes.ALIASES[method], KEEP
    if method == "cpu":
        return KEEP, "cpu"
    if method == "cuda":
        index = given.get(0, "device")
        return KEEP, device_in(flow, "cuda" if index is None else index) or "cuda"
    first, dtype, device = given.get(0), given.get(1, "dtype"), given.get(None, "device")
    if type(first) is Tensor:
        return first.facts.dtype, first.facts.device
    if method == "type" and (name := first.name if type(first) is Named else first) and type(name) is str:
        legacy = flow.defaults["gpu"] if ".cuda." in name else "cpu" if name.endswith("Tensor") else KEEP
        return dtype_in(first), legacy
    if type(first) is Named:
        dtype = first
    elif first is not None:
        device = first
        if type(first) not in (Device, str, int) and dtype is None and not _names_a_device(flow):
            dtype = UNKNOWN
    return KEEP if dtype is None else dtype_in(dtype), KEEP if device is None else device_in(flow, device)


def _names_a_device(flow: Flow) -> bool:
    given = getattr(flow.site, "args", [])
    return bool(given) and flow.frame.file.text(given[0]).lower().endswith("device")


def converted(facts: TensorFacts, dtype: str | None, device: str | None) -> TensorFacts:
    return facts._replace(
        dtype=facts.dtype if dtype == KEEP else dtype, device=facts.device if device == KEEP else device
    )


def convert(flow: Flow, tensor: Tensor, method: str, given: Arguments) -> Tensor:
    facts = converted(tensor.facts, *destination(flow, method, given))
    if facts.dtype and facts.dtype not in FLOAT_DTYPES:
        facts = facts._replace(requires_grad=False)
    elif facts.requires_grad and (not flow.modes.grad or not facts.dtype):
        facts = facts._replace(requires_grad=None)
    note_move(flow, facts.device)
    learns = tensor.learns and facts.requires_grad is not False
    return Tensor(
        flow.node(method, facts, tensor.node), learns=learns, sure=tensor.sure or method not in _SHARED
    )


# Modules have these methods too.
_SHARED = frozenset({"to", "cuda", "cpu", "type", "float", "double", "half", "bfloat16"})


def note_move(flow: Flow, device: str | None) -> None:
    if flow.modes.loader and device and device.startswith("cuda"):
        flow.event("worker_cuda", flow.modes.loader)


def describe_data(flow: Flow, data: Abstract, sources: list[Node]) -> tuple[Shape | None, str | None]:
    """The shape and dtype that torch would give some data. Tensors found in it go to `sources`."""
    kind = type(data)
    if kind is Array:
        sources += filter(None, [data.source])
        return data.shape, data.dtype
    if kind is Tensor:
        sources.append(data.node)
        return closed(data.facts), data.facts.dtype
    if kind is Container and data.kind != "dict":
        items = data.content.items
        parts = [describe_data(flow, member, sources) for member in data.members]
        shapes, kinds = {shape for shape, _ in parts}, {dtype for _, dtype in parts}
        inner = shapes.pop() if len(shapes) == 1 and not sources else None
        shape = None if inner is None else (None if items is None else len(items), *inner)
        if kinds == {"int64", flow.defaults["dtype"]}:
            return shape, flow.defaults["dtype"]
        return shape, kinds.pop() if len(kinds) == 1 else None
    if kind is float or data is FLOAT:
        return (), flow.defaults["dtype"]
    if data is INT:  # perhaps only by an annotation, which lists of sizes often carry too
        return None, "int64"
    return ((), "bool") if kind is bool else ((), "int64") if kind is int else (None, None)


def from_data(flow: Flow, op: str, given: Arguments) -> Tensor:
    """`torch.tensor`, `as_tensor` and `from_numpy`."""
    data = given.get(0, "data")
    sources: list[Node] = []
    shape, dtype = describe_data(flow, data, sources)
    options: dict[str, object] = {}
    if _holds_array(data):
        options["0"] = f"<numpy {dtype or 'unknown'}>"
    if (asked := given.get(1 if op == "as_tensor" else None, "dtype")) is not None:
        options["dtype"], dtype = "?", dtype_in(asked)
    may_be_tensor = op != "from_numpy" and (type(data) is Tensor or data is UNKNOWN)
    device = "cpu" if op == "from_numpy" else None if may_be_tensor else flow.defaults["device"]
    if (place := given.get(None, "device")) is not None:
        device = device_in(flow, place)
    wanted = given.get(None, "requires_grad", default=None if may_be_tensor and op == "as_tensor" else False)
    facts = TensorFacts(shape, dtype, device, wanted if type(wanted) is bool else None)
    note_move(flow, device)
    learns = wanted is True or (op == "as_tensor" and type(data) is Tensor and data.learns)
    node = flow.node(op, facts, *sources, options=options)
    if wanted is True and autograd.refuses_gradient(flow, node):
        return unknown_tensor(sure=True)
    return Tensor(node, learns=learns)


def _holds_array(data: Abstract) -> bool:
    return type(data) is Array or (type(data) is Container and any(map(_holds_array, data.members)))


def legacy(flow: Flow, name: str, given: Arguments) -> Tensor:
    """`torch.FloatTensor(...)` takes data or sizes."""
    sources: list[Node] = []
    shape = None
    if given.args and all(type(size) is int or size is INT for size in given.args) and not given.partial:
        shape = tuple(size if type(size) is int else None for size in given.args)
    elif type(data := given.get(0)) is Array or (type(data) is Container and data.kind == "list"):
        shape = describe_data(flow, data, sources)[0]
    is_default = name == "torch.Tensor"
    dtype = flow.defaults["dtype"] if is_default else dtypes.named(name)
    device = flow.defaults["gpu"] if ".cuda." in name else flow.defaults["device"] if is_default else "cpu"
    if type(given.get(0)) is Tensor:
        return Tensor(flow.node(Marker.UNKNOWN, NO_FACTS))
    return Tensor(
        flow.node("tensor", TensorFacts(shape, dtype, device, False), *sources, options={"dtype": "?"})
    )


def to_numpy(flow: Flow, tensor: Tensor, forced: bool = False) -> Array:
    facts = tensor.facts
    node = flow.node("numpy", TensorFacts(requires_grad=False), tensor.node)
    if not forced and (facts.device or "").startswith("cuda"):
        flow.fail(Failure("", "", node.stack, node, (WrongDevice("0", "cpu"),)))
    elif not forced and facts.requires_grad and flow.modes.grad:
        flow.fail(Failure("", "", node.stack, node))
    return Array(facts.dtype, closed(facts), source=node)


def to_number(flow: Flow, tensor: Tensor) -> Tensor:
    """A Python number that remembers the tensor it was taken from."""
    return Tensor(flow.node("item", TensorFacts((), requires_grad=False), tensor.node), sure=False)
