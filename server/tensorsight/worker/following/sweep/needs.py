"""What the traced steps need of each field of a batch, and the check of a batch against that."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.ops import CASTS, CLASS_LOSSES, COPIES, MOVES, PERMUTES, RESHAPES, Marker, family
from tensorsight.core.sweeps import Oddity
from tensorsight.worker.following.sweep.loader_uses import LoaderUse, Path

# Their result holds the values of their first operand, or some of them.
_KEEPS_VALUES = (CASTS | COPIES | MOVES | PERMUTES | RESHAPES | {Marker.ALIAS, Marker.BATCH}) - {"bool"}
_KEEPS_VALUES |= family(
    "getitem detach data pad roll flip repeat expand expand_as cat stack split chunk unbind"
)
# Where these stop giving finite values.
_DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "rsqrt"), 0.0),
    "sqrt": math.nextafter(0, -1),
    "log1p": -1.0,
}
_IGNORED_BY_DEFAULT = -100
_LONGEST_PATH = 12
# Up to this many numbers, Python is quicker than an op.
_FEW = 64
Users = dict[Node, list[Node]]


class Bound(NamedTuple):
    """Values must lie strictly between the two, or be the `ignored` one."""

    below: float
    above: float
    ignored: float | None = None


class Misfit(NamedTuple):
    """`which` is the axis or the bound. Misfits with one `key` are odd in the same way."""

    kind: Oddity
    path: Path = ()
    which: object = None
    found: str = ""

    @property
    def key(self) -> tuple[object, ...]:
        return self[:3]


class Need(NamedTuple):
    """`sizes` has the axes whose size was the same in all traced batches."""

    path: Path
    dtypes: frozenset[torch.dtype]
    ranks: frozenset[int]
    sizes: tuple[tuple[int, int], ...]
    bounds: tuple[Bound, ...]
    finite: bool

    def without(self, misfit: Misfit) -> Need:
        if misfit.kind == "non-finite":
            return self._replace(finite=False)
        return self._replace(bounds=tuple(bound for bound in self.bounds if bound != misfit.which))


def users_of(nodes: Iterable[Node]) -> Users:
    users: Users = defaultdict(list)
    for node in nodes:
        for source in node.inputs:
            users[source].append(node)
    return users


def needs_of(use: LoaderUse, users: Users) -> Iterator[Need]:
    for path, seen in use.fields.items():
        shapes = [(node.facts.shape, size) for node, size in seen if node.facts.shape is not None]
        if not shapes:
            continue
        nodes, ranks = [node for node, _ in seen], frozenset(len(shape) for shape, _ in shapes)
        dtypes = frozenset(getattr(torch, node.facts.dtype or "") for node in nodes)
        sizes = _fixed_sizes(shapes, use.stacks) if len(ranks) == 1 else ()
        bounds = tuple(sorted(set(_bounds(nodes, users)), key=str)) if torch.bool not in dtypes else ()
        finite = all(dtype.is_floating_point for dtype in dtypes) and _is_trained_on(nodes, users)
        yield Need(path, dtypes, ranks, tuple(sizes), bounds, finite)


def field_of(batch: Any, path: Path) -> Any:
    try:
        for key in path:
            batch = batch[key]
    except (LookupError, TypeError):
        return None
    return batch


def misfits(batch: Any, needs: Iterable[Need], judges_sizes: bool = True) -> list[Misfit]:
    found = []
    for path, dtypes, ranks, sizes, bounds, finite in needs:
        tensor = field_of(batch, path)
        if not isinstance(tensor, torch.Tensor):
            # A list with a tensor for each sample may be shorter.
            if path and type(path[-1]) is str and int not in map(type, path):
                found.append(Misfit("shape", path, "missing"))
            continue
        shape = tensor.shape
        if len(shape) not in ranks:
            found.append(Misfit("shape", path, "rank", str(len(shape))))
        elif judges_sizes:
            for axis, size in sizes:
                if shape[axis] != size:
                    found.append(Misfit("shape", path, axis, str(shape[axis])))
        if tensor.dtype not in dtypes:
            found.append(Misfit("dtype", path, None, dtype_name(tensor)))
        elif (finite or bounds) and tensor.layout is torch.strided and 0 not in shape:
            # A sum is the quickest way to see all elements, though it may overflow by itself.
            if finite and not math.isfinite(tensor.sum().item()) and not tensor.isfinite().all():
                found.append(Misfit("non-finite", path, None, "NaN" if tensor.isnan().any() else "infinity"))
            if bounds:
                found += _out_of_range(tensor, path, bounds)
    return found


def dtype_name(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _out_of_range(tensor: torch.Tensor, path: Path, bounds: tuple[Bound, ...]) -> Iterator[Misfit]:
    if tensor.dim() == 1 and tensor.numel() <= _FEW and not tensor.is_floating_point():
        labels = tensor.tolist()
        low, high = min(labels), max(labels)
    else:
        low, high = (end.item() for end in tensor.aminmax())
    for bound in bounds:
        least, most = low, high
        if bound.ignored in (low, high) and bound.ignored is not None:
            if low == high:
                continue
            least, most = (end.item() for end in tensor[tensor != bound.ignored].aminmax())
        if not bound.below < least <= most < bound.above:
            yield Misfit("range", path, bound, f"{least if most < bound.above else most:g}")


def _fixed_sizes(shapes: list[tuple[Any, int]], is_stacked: bool) -> Iterator[tuple[int, int]]:
    """A `collate_fn` may put the samples along any axis."""
    for axis, size in enumerate(shapes[0][0]):
        counts_samples = axis == 0 if is_stacked else all(shape[axis] == count for shape, count in shapes)
        if not counts_samples and all(shape[axis] == size for shape, _ in shapes):
            yield axis, size


def _bounds(nodes: list[Node], users: Users) -> Iterator[Bound]:
    """Of the ops that take the field's values as they are, or shifted by a constant."""
    level = {(node, 0.0) for node in nodes}
    for _ in range(_LONGEST_PATH):
        following = set()
        for node, shift in level:
            for user in users.get(node, ()):
                amount, is_first = user.option("1", "other"), user.roles[user.inputs.index(node)][0] == "0"
                if bound := _bound(user, node, users):
                    ignored = None if bound.ignored is None else bound.ignored - shift
                    yield Bound(bound.below - shift, bound.above - shift, ignored)
                elif is_first and user.op in _KEEPS_VALUES and user.facts.dtype != "bool":
                    following.add((user, shift))
                elif is_first and user.op in ("add", "sub") and type(amount) in (int, float):
                    following.add((user, shift + (amount if user.op == "add" else -amount)))
        level = following


def _bound(user: Node, node: Node, users: Users) -> Bound | None:
    first, is_whole = user.operand("0", "input"), "int" in (node.facts.dtype or "")
    is_target = node is user.operand("1", "target")
    if user.op in ("embedding", "embedding_bag") and node is first and is_whole:
        table = user.operand("1", "weight")
        return Bound(-1, table.facts.shape[0] or 0) if table and table.facts.shape else None
    if user.op in CLASS_LOSSES and is_target and is_whole and first and (shape := first.facts.shape):
        return Bound(
            -1, shape[len(shape) > 1] or 0, user.option("4", "ignore_index", default=_IGNORED_BY_DEFAULT)
        )
    if user.op == "one_hot" and type(classes := user.option("1", "num_classes")) is int and classes > 0:
        return Bound(-1, classes)
    if user.op in _DOMAINS and _is_trained_on([user], users):
        return Bound(_DOMAINS[user.op], math.inf)
    if user.op == "binary_cross_entropy" and is_target:
        return Bound(math.nextafter(0, -1), math.nextafter(1, 2))
    if user.op == "getitem" and node is user.operand("1") and node.facts.dtype == "int64" and first:
        rows = (first.facts.shape or (0,))[0] or 0
        return Bound(-rows - 1, rows) if first.op == Marker.PARAMETER else None
    return None


def _is_trained_on(nodes: list[Node], users: Users) -> bool:
    """Whether its values flow into something that has a gradient."""
    seen, queue = set(nodes), list(nodes)
    for node in queue:
        for user in users.get(node, ()):
            if user not in seen and "float" in (user.facts.dtype or "") and user.op != "nan_to_num":
                if user.facts.requires_grad:
                    return True
                seen.add(user)
                queue.append(user)
    return False
