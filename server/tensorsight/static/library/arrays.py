"""NumPy, pandas and scikit-learn, as far as they decide the dtype and shape of a tensor."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tensorsight.core.evidence import Node
from tensorsight.core.facts import FLOAT_DTYPES, INTEGER_DTYPES, Shape, TensorFacts
from tensorsight.core.ops import COMPARISONS, family
from tensorsight.static.domain.machine import Flow
from tensorsight.static.domain.values import (
    FLOAT,
    INT,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Container,
    Instance,
    Named,
    Tensor,
    size_or_none,
)
from tensorsight.static.library import conversions, shapes, tensors
from tensorsight.static.library.signature import Misfit, OpCall
from tensorsight.static.library.table import OPS

_DTYPES = FLOAT_DTYPES | INTEGER_DTYPES | {"bool"}
_ALIASES = {"float": "float64", "double": "float64", "single": "float32", "int": "int64", "bool_": "bool"}
_RANDOM_FLOATS = {"random": 0, "random_sample": 0, "standard_normal": 0, "normal": 2, "uniform": 2}
_FLOAT_FUNCTIONS = family("exp log log1p log2 sqrt sin cos tanh")
_KEEPING_DTYPE = family(
    """reshape transpose squeeze expand_dims flatten ravel sort flip roll tile repeat abs moveaxis swapaxes
    ascontiguousarray pad max min unique drop dropna sample head"""
)
_GENERATORS = ("numpy.random.default_rng", "numpy.random.RandomState")
_SCALERS = family("StandardScaler MinMaxScaler RobustScaler MaxAbsScaler")
_SAMPLE_DATA = {
    "make_classification": "int64",
    "make_blobs": "int64",
    "make_moons": "int64",
    "make_circles": "int64",
    "make_regression": "float64",
}


def call_function(flow: Flow, qualified: str, given: Arguments) -> Abstract:
    module, _, name = qualified.rpartition(".")
    first = given.get(0)
    if qualified in _GENERATORS or name in _SCALERS:
        return Instance(qualified)
    if module == "numpy.random":
        return _random(name, given)
    if module == "numpy":
        return _numpy(flow, name, given)
    if module == "pandas" and (name.startswith("read_") or name == "DataFrame"):
        return Array(
            first.dtype if type(first) is Array and "dtype" not in given.kwargs else None, table=True
        )
    if name in _SAMPLE_DATA and "return_centers" not in given.kwargs and "coef" not in given.kwargs:
        rows = size_or_none(given.get(0, "n_samples", default=100))
        columns = size_or_none(given.get(None, "n_features")) if "centers" not in given.kwargs else None
        targets = Array(_SAMPLE_DATA[name], None if "n_targets" in given.kwargs else (rows,))
        return Container.of(Array("float64", (rows, columns)), targets)
    if name == "train_test_split" and not given.partial:
        return Container.of(*(_some_rows(flow, data) for data in given.args for _ in range(2)), kind="list")
    return Array("float64", (None,)) if name == "compute_class_weight" else UNKNOWN


def call_object(owner: Instance, name: str, given: Arguments) -> Abstract:
    if owner.kind in _GENERATORS:
        return _random(name, given)
    data = given.get(0)
    if name in ("fit_transform", "transform") and type(data) is Array and (data.dtype or data.table):
        return Array("float32" if data.dtype == "float32" else "float64", data.shape)
    return owner if name == "fit" else UNKNOWN


def call_method(owner: Array, name: str, given: Arguments) -> Abstract:
    if name == "astype":
        return replace(owner, dtype=_dtype(given.get(0, "dtype")))
    if name == "to_numpy":
        return replace(owner, dtype=_chosen(given, 0, owner.dtype), table=False)
    if name in ("mean", "std", "sum") and owner.dtype in FLOAT_DTYPES and "dtype" not in given.kwargs:
        return Array(
            owner.dtype, None if given.args or given.kwargs or owner.table else (), source=owner.source
        )
    if name == "reshape":
        sizes = _sizes(given.args[0] if len(given.args) == 1 else Container.of(*given.args))
        return replace(
            owner, shape=None if given.partial or not sizes else tuple(None if n == -1 else n for n in sizes)
        )
    return owner if name == "copy" else replace(owner, shape=None) if name in _KEEPING_DTYPE else UNKNOWN


def attribute(owner: Array, name: str) -> Abstract:
    if name == "shape":
        return tensors.shape_of(TensorFacts(owner.shape))
    if owner.table:
        return (
            replace(owner, table=False) if name == "values" else owner if name in ("iloc", "loc") else UNKNOWN
        )
    return replace(owner, shape=owner.shape and owner.shape[::-1]) if name == "T" else UNKNOWN


def index(owner: Array, position: Abstract) -> Abstract:
    parts: list[Any] = (
        list(position.members) if type(position) is Container and position.kind == "tuple" else [position]
    )
    parts = [None if part == Named("numpy.newaxis") else part for part in parts]
    if owner.table or not all(type(part) in (int, slice) or part in (None, INT, Ellipsis) for part in parts):
        return replace(owner, shape=None)
    try:
        shape = shapes.indexed(
            OpCall("getitem", OPS["getitem"], {"0": TensorFacts(owner.shape), "1": parts}, False, {}, False)
        )
    except Misfit:
        return UNKNOWN
    return replace(owner, shape=shape)  # type: ignore[arg-type]


def combine(op: str, left: Abstract, right: Abstract) -> Abstract:
    arrays = [value for value in (left, right) if type(value) is Array]
    numbers = [value for value in (left, right) if type(value) in (int, float) or value in (INT, FLOAT)]
    if len(arrays) + len(numbers) < 2:
        return UNKNOWN
    dtypes = {array.dtype for array in arrays if array.shape != () or len(arrays) == 1}
    is_float = op == "div" or any(type(number) is float or number is FLOAT for number in numbers)
    dtype = dtypes.pop() if len(dtypes) == 1 else "float64" if "float64" in dtypes else None
    if dtype and dtype not in FLOAT_DTYPES and (is_float or dtype == "bool"):
        dtype = "float64" if is_float else None
    elif dtype != "float64" and len(arrays) == 2 and arrays[0].dtype != arrays[1].dtype:
        dtype = None  # NumPy 1 and 2 promote scalars differently
    same_shape = len({array.shape for array in arrays}) == 1 and op != "matmul"
    return replace(
        arrays[0], dtype="bool" if op in COMPARISONS else dtype, shape=arrays[0].shape if same_shape else None
    )


def _numpy(flow: Flow, name: str, given: Arguments) -> Abstract:
    first = given.get(0)
    if name in ("zeros", "ones", "empty"):
        return Array(_chosen(given, 1, "float64"), _sizes(given.get(0, "shape")))
    if name in ("linspace", "eye", "identity", "loadtxt"):
        return Array(_chosen(given, None, "float64"), (None,) if name == "linspace" else None)
    if name == "arange":
        kinds = {conversions.describe_data(flow, value, [])[1] for value in given.args}
        return Array(
            _chosen(given, 3, None if None in kinds else "int64" if kinds == {"int64"} else "float64"),
            (None,),
        )
    if name in ("array", "asarray", "stack", "concatenate", "vstack", "hstack"):
        return _from_data(flow, name, given)
    if type(first) is not Array:
        return UNKNOWN
    if name in _DTYPES:
        return replace(first, dtype=name)
    if name in _FLOAT_FUNCTIONS:
        promoted = "float64" if first.dtype == "int64" else None
        return replace(first, dtype=first.dtype if first.dtype in FLOAT_DTYPES else promoted)
    if name in ("zeros_like", "ones_like"):
        return Array(_chosen(given, 1, first.dtype), first.shape)
    return call_method(first, name, Arguments(given.args[1:], given.kwargs, given.partial))


def _from_data(flow: Flow, name: str, given: Arguments) -> Array:
    data = given.get(0)
    sources: list[Node] = []
    for member in data.members if type(data) is Container else (data,):
        if type(member) is Tensor and member.sure:
            conversions.to_numpy(flow, member)
    defaults, flow.defaults = flow.defaults, {**flow.defaults, "dtype": "float64"}
    shape, dtype = conversions.describe_data(flow, data, sources)
    flow.defaults = defaults
    keeps_shape = name in ("array", "asarray") or (
        name == "stack" and len(given.args) + len(given.kwargs) == 1
    )
    source = next(iter(sources), None)
    dtype = _chosen(given, 1 if name in ("array", "asarray") else None, dtype)
    return Array(dtype, shape if keeps_shape and "ndmin" not in given.kwargs else None, source=source)


def _random(name: str, given: Arguments) -> Abstract:
    if name in ("rand", "randn"):
        shape = None if given.partial else tuple(map(size_or_none, given.args))
        return FLOAT if shape == () else Array("float64", shape)
    if name in _RANDOM_FLOATS or name in ("randint", "integers"):
        is_float = name in _RANDOM_FLOATS
        size = given.get(_RANDOM_FLOATS.get(name, 2), "size")
        if size is None or size is UNKNOWN:
            return UNKNOWN
        return Array(_chosen(given, None, "float64" if is_float else "int64"), _sizes(size))
    return UNKNOWN


def _some_rows(flow: Flow, data: Abstract) -> Abstract:
    if type(data) is Array:
        return replace(data, shape=data.shape and (None, *data.shape[1:]))
    return tensors.index(flow, data, slice(INT, INT)) if type(data) is Tensor else UNKNOWN


def _sizes(value: Abstract) -> Shape | None:
    if type(value) is Container:
        return None if value.content.items is None else tuple(map(size_or_none, value.content.items))
    return (size_or_none(value),) if type(value) is int or value is INT else None


def _chosen(given: Arguments, position: int | None, otherwise: str | None) -> str | None:
    asked = given.get(position, "dtype")
    return otherwise if asked is None else _dtype(asked)


def _dtype(value: Abstract) -> str | None:
    name = value.name.rpartition(".")[2] if type(value) is Named else value if type(value) is str else ""
    return name if name in _DTYPES else _ALIASES.get(name)
