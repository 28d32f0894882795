"""Builds DataLoaders, by following one sample through the Dataset and the collate function."""

from __future__ import annotations

import ast
import re

from tensorsight.core.evidence import Failure
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import WrongDevice
from tensorsight.static.domain.machine import NO_FACTS, Flow
from tensorsight.static.domain.values import (
    INT,
    UNKNOWN,
    Abstract,
    Arguments,
    Array,
    Closure,
    Container,
    Instance,
    Tensor,
    arguments,
    size_or_none,
)
from tensorsight.static.library import containers, conversions

_WITHOUT_FORK = re.compile(r"""["'](spawn|forkserver)["']|\.spawn\(""")


def build_loader(flow: Flow, kind: str, given: Arguments) -> Instance:
    """`kind` may be another library's loader, which takes the same keywords."""
    is_torch = kind == "torch.utils.data.DataLoader"
    workers, collate = given.get(5 if is_torch else None, "num_workers"), given.get(None, "collate_fn")
    forks = type(workers) is int and workers > 0 and not _WITHOUT_FORK.search(flow.file.source.text)
    size = given.get(1, "batch_size", default=1)
    node = flow.node(Marker.LOADER, NO_FACTS)
    with flow.setting(loader=node if forks and "multiprocessing_context" not in given.kwargs else None):
        sample = _sample(flow, given.get(0, "dataset"))
        if collate is not None:
            sample = flow.call(collate, arguments(Container.open(sample)))
    if given.get(None, "pin_memory") is True:
        _check_pinning(flow, sample)
    if not is_torch or size is None or (size is UNKNOWN and given.partial):
        return Instance(kind, stack=node.stack)
    fixed = given.get(None, "drop_last") is True
    attributes = {
        "sample": sample,
        "collates": collate is None,
        "size": size_or_none(size) if fixed else None,
    }
    return Instance(kind, attributes=attributes, stack=node.stack)


def _sample(flow: Flow, dataset: Abstract) -> Abstract:
    if type(dataset) is Instance and dataset.kind == "torch.utils.data.TensorDataset" and not dataset.cls:
        rows = dataset.attributes["tensors"].content.items
        return (
            UNKNOWN
            if rows is None
            else Container.of(*(containers.item(flow, tensor, INT) for tensor in rows))
        )
    sample = containers.item(flow, dataset, INT)
    getter = dataset.cls.find("__getitem__") if type(dataset) is Instance and dataset.cls else None
    returned = (
        getter.node.body[-1] if type(getter) is Closure and isinstance(getter.node.body, list) else None
    )
    if isinstance(returned, ast.Return) and returned.value and type(getter) is Closure:
        return _converted(flow, sample, returned.value, getter)
    return sample


def _converted(flow: Flow, sample: Abstract, returned: ast.expr, getter: Closure) -> Abstract:
    """Arrays become tensors in collation, which is blamed on the expression that returned them."""
    parts = getattr(returned, "elts", None) or getattr(returned, "values", None)
    if (
        type(sample) is Container
        and sample.content.items
        and isinstance(parts, list)
        and len(parts) == len(sample.members)
    ):
        items = tuple(
            _converted(flow, item, part, getter) for item, part in zip(sample.members, parts, strict=True)
        )
        return Container(sample.kind, sample.content._replace(items=items))
    if type(sample) is not Array or sample.table:
        return sample
    tensor = conversions.from_data(flow, "as_tensor", arguments(sample))
    tensor.node.stack = (getter.scope.file.span(returned), *tensor.node.stack)
    return tensor


def _check_pinning(flow: Flow, sample: Abstract) -> None:
    for part in sample.members if type(sample) is Container else (sample,):
        if type(part) is Tensor and (part.facts.device or "").startswith("cuda"):
            call = flow.node("pin_memory", NO_FACTS, part.node, options={"loader": True})
            flow.fail(Failure("", "", call.stack, call, (WrongDevice("0", "cpu"),)))
            return
