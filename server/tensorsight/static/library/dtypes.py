"""The dtype and the device of an op's result, and the mixtures that it rejects."""

from __future__ import annotations

from typing import Any

from tensorsight.core.facts import FLOAT_DTYPES, INTEGER_DTYPES, TensorFacts
from tensorsight.core.ops import BROADCASTING, CLASS_LOSSES, LOSSES
from tensorsight.static.domain.values import FLOAT, INT, UNKNOWN
from tensorsight.static.library.signature import Misfit, OpCall, is_number

ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}
ALIASES |= {"byte": "uint8", "char": "int8", "bool": "bool", "bfloat16": "bfloat16"}
_KNOWN = FLOAT_DTYPES | INTEGER_DTYPES | {"bool"}
_WIDTHS = {"bool": 0, "int8": 1, "int16": 2, "int32": 3, "int64": 4, "float16": 5, "float32": 6, "float64": 7}
# The second operand only lends its shape or dtype, or is copied from wherever it is.
_ANY_DEVICE = frozenset({"copy", "setitem", "view_as", "expand_as", "reshape_as", "lerp"})


def named(value: Any) -> str | None:
    """ "torch.long" is "int64"."""
    if type(value) is not str or not value.startswith("torch."):
        return None
    name = value.rpartition(".")[2]
    name = ALIASES.get(name.removesuffix("Tensor").lower(), name)
    return name if name in _KNOWN else None


def device_named(value: Any, defaults: dict[str, Any]) -> str | None:
    if value == "cuda" and type(value) is str:
        return str(defaults["gpu"])
    if type(value) is int:
        return f"cuda:{value}"
    return value if type(value) is str and (value == "cpu" or value.startswith("cuda")) else None


def _chosen(call: OpCall, otherwise: str | None) -> str | None:
    given = call.get("dtype")
    return otherwise if given is None else named(given)


def unknown(_call: OpCall) -> str | None:
    return None


def same(call: OpCall) -> str | None:
    return _chosen(call, call.first.dtype) if "dtype" in call.values else call.first.dtype


def viewed(call: OpCall) -> str | None:
    """`view` also reinterprets bits."""
    given = call.values.get("1", call.values.get("dtype"))
    return named(given) or (None if given is UNKNOWN and "2" not in call.values else call.first.dtype)


def boolean(_call: OpCall) -> str | None:
    return "bool"


def positions(call: OpCall) -> str | None:
    return _chosen(call, "int64")


def default(call: OpCall) -> str | None:
    return _chosen(call, call.defaults["dtype"])


def of_numbers(call: OpCall) -> str | None:
    """For `arange` and `full`."""
    given = [
        value
        for role, value in call.values.items()
        if role not in ("device", "size") and type(value) is not list
    ]
    numbers = [call.get("fill_value")] if call.name == "full" else given
    kinds = {_kind_of_number(value, call) for value in numbers}
    return _chosen(call, None if None in kinds else max(filter(None, kinds), key=_category, default=None))


def computed(call: OpCall) -> str | None:
    """The first operand's, unless autocast may choose."""
    return None if call.autocast is not False else same(call)


def floating(call: OpCall) -> str | None:
    dtype = computed(call)
    return call.defaults["dtype"] if dtype and dtype not in FLOAT_DTYPES else dtype


def only_floating(call: OpCall) -> str | None:
    if same(call) and same(call) not in FLOAT_DTYPES:
        raise Misfit
    return computed(call)


def summed(call: OpCall) -> str | None:
    dtype = call.first.dtype
    return _chosen(call, "int64" if dtype and dtype not in FLOAT_DTYPES else computed(call))


def _category(dtype: str) -> int:
    return 2 if dtype in FLOAT_DTYPES else int(dtype != "bool")


def _kind_of_number(value: Any, call: OpCall) -> str | None:
    if type(value) is float or value is FLOAT:
        return call.defaults["dtype"] or None
    return "bool" if type(value) is bool else "int64" if type(value) is int or value is INT else None


def promoted(call: OpCall) -> str | None:
    """Within a category, tensors with dimensions decide before 0-dim ones, and those before numbers."""
    if call.in_place:
        return call.first.dtype
    found = []
    for operand in call.operands[call.name == "where" :]:
        is_tensor = type(operand) is TensorFacts
        dtype = operand.dtype if is_tensor else _kind_of_number(operand, call)
        if dtype is None:
            return None
        has_axes = is_tensor and (bool(operand.shape) or (None if operand.shape is None else False))
        found.append((dtype, is_tensor, has_axes))
    top = max((_category(dtype) for dtype, _, _ in found), default=0)
    found = [entry for entry in found if _category(entry[0]) == top]
    found = [entry for entry in found if entry[1]] or found
    widest = max(found, key=lambda entry: (_WIDTHS.get(entry[0], 99), entry[2] is True), default=None)
    if widest is None or len({dtype for dtype, _, _ in found}) == 1:
        return widest and widest[0]
    return widest[0] if widest[2] and widest[0] in _WIDTHS else None


def divided(call: OpCall) -> str | None:
    dtype = promoted(call)
    if call.get("rounding_mode") is not None:
        return dtype if type(call.get("rounding_mode")) is str else None
    return call.defaults["dtype"] if dtype and dtype not in FLOAT_DTYPES else dtype


def powered(call: OpCall) -> str | None:
    return promoted(call) if call.autocast is False else None


def matching(call: OpCall) -> str | None:
    """Ops that promote nothing."""
    dtypes = {facts.dtype for facts in call.operands if type(facts) is TensorFacts and facts.dtype}
    if call.autocast is not False:
        return None
    if len(dtypes) > 1:
        raise Misfit
    return dtypes.pop() if dtypes else None


def looked_up(call: OpCall) -> str | None:
    if call.first.dtype not in (None, "int64", "int32"):
        raise Misfit
    return call.facts("weight").dtype


def one_hot(call: OpCall) -> str | None:
    if call.first.dtype not in (None, "int64"):
        raise Misfit
    return "int64"


def gathered(call: OpCall) -> str | None:
    """The first operand's, given indices that are not floats."""
    if any(type(facts) is TensorFacts and facts.dtype in FLOAT_DTYPES for facts in _indices(call)):
        raise Misfit
    return call.first.dtype


def _indices(call: OpCall) -> list[Any]:
    given = call.get("indices" if "indices" in call.op.parameters else "index")
    return given if type(given) is list else [given]


def masked(call: OpCall) -> str | None:
    if call.facts("mask").dtype not in (None, "bool", "uint8"):
        raise Misfit
    return call.first.dtype


def loss(call: OpCall) -> str | None:
    logits, target = call.first, call.facts("target")
    if (
        logits.dtype
        and logits.dtype not in FLOAT_DTYPES
        and (call.name in CLASS_LOSSES or "binary" in call.name)
    ):
        raise Misfit
    if call.name in CLASS_LOSSES:
        has_classes = call.name == "nll_loss" or (logits.rank and target.rank == logits.rank - 1)
        if target.dtype in ("int32", "int16", "int8", "bool") or (
            target.dtype in FLOAT_DTYPES and has_classes
        ):
            raise Misfit
        weight = call.facts("weight").dtype
        if (
            call.autocast is False
            and logits.dtype
            and weight not in (None, logits.dtype)
            and target.dtype == "int64"
        ):
            raise Misfit
        return computed(call) if target.dtype in ("int64", logits.dtype) else None
    if call.name == "binary_cross_entropy":
        return matching(call)
    if call.name == "binary_cross_entropy_with_logits" and target.dtype in INTEGER_DTYPES:
        raise Misfit
    return computed(call) if logits.dtype == target.dtype else None


def device_of(call: OpCall) -> str | None:
    if "device" in call.values and call.values["device"] is not None:
        return device_named(call.values["device"], call.defaults)
    tensors = [facts for facts in call.operands if type(facts) is TensorFacts]
    if not tensors:
        return None if call.partial else call.defaults["device"]
    if call.name in _ANY_DEVICE or (call.partial and call.name.endswith("like")):
        return None if call.partial else call.first.device
    if call.name == "getitem":
        if call.first.device == "cpu" and any(_is_gpu(facts) and facts.shape for facts in tensors[1:]):
            raise Misfit
        return call.first.device
    gpus = {facts.device for facts in tensors if _is_gpu(facts)}
    # A 0-dim tensor on the CPU counts as a number in elementwise ops.
    strays = [
        facts for facts in tensors if facts.device == "cpu" and (facts.shape or not _takes_scalars(call))
    ]
    if gpus and (strays or len(gpus - {"cuda"}) > 1):
        raise Misfit
    if gpus:
        return max(filter(None, gpus))
    return "cpu" if all(facts.device == "cpu" for facts in tensors) else None


def _is_gpu(facts: TensorFacts) -> bool:
    return (facts.device or "").startswith("cuda")


def _takes_scalars(call: OpCall) -> bool:
    return call.name in BROADCASTING or (call.name in LOSSES and call.name not in CLASS_LOSSES)


def clamped(call: OpCall) -> str | None:
    """Float bounds promote integers, and tensor bounds anything."""
    bounds = (call.get("min"), call.get("max"))
    plain = all(bound is None or is_number(bound) for bound in bounds)
    return call.first.dtype if call.in_place or (plain and call.first.dtype in FLOAT_DTYPES) else None


def filled(call: OpCall) -> str | None:
    return call.first.dtype if call.in_place else None


def extreme(call: OpCall) -> str | None:
    other = call.get("dim")
    return call.first.dtype if type(other) is not TensorFacts or other.dtype == call.first.dtype else None


def computed_alike(call: OpCall) -> str | None:
    dtypes = {facts.dtype for facts in call.operands if type(facts) is TensorFacts} - {None}
    return dtypes.pop() if len(dtypes) == 1 and call.autocast is False else None
