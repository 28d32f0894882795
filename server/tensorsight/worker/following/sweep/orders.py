"""Which samples a DataLoader would have drawn in the iterations that were skipped."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable, Iterator
from itertools import chain, cycle, islice
from typing import Any, NamedTuple

from torch.utils.data import BatchSampler, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.following.sweep.loader_uses import LoaderUse

_WEIGHTS_AT_ONCE = 4096


class Order(NamedTuple):
    """If it `is_mixed`, any samples may meet in a batch, and these batches are not the program's own."""

    batches: Iterable[list[Any]]
    samples: int
    is_mixed: bool


def order_of(use: LoaderUse, code: UserCode) -> Order | None:
    """None if the program may never have read on."""
    batcher = use.batch_sampler
    if type(batcher) is BatchSampler and (pool := _pool(batcher.sampler)):
        indices, samples = pool
        return Order(_in_batches(iter(indices), batcher.batch_size), samples, is_mixed=True)
    batches, size = iter(batcher), len(use.first_batches[0])
    first = list(next(batches))
    if plain(first) != plain(use.first_batches[0]):  # it shuffles by itself, and may never end
        limit = _length(batcher) or -(-len(use.dataset) // size)
    elif use.reach > use.most_in_pass and not _has_limit(use, code):
        limit = use.reach
    else:
        return None
    return Order(islice(chain([first], batches), limit), min(limit * size, len(use.dataset)), is_mixed=False)


def plain(indices: Iterable[Any]) -> list[int]:
    """A sampler may give NumPy's integers, or tensors. It raises TypeError for keys of other kinds."""
    return [operator.index(index) for index in indices]


def filled(indices: list[Any], others: list[Any], size: int) -> list[Any]:
    return list(islice(chain(indices, cycle(others)), size))


def _pool(sampler: Any) -> tuple[Iterable[Any], int] | None:
    """What one of torch's random samplers draws from, and how many. They would list a whole permutation."""
    if type(sampler) is RandomSampler:
        return range(len(sampler.data_source)), len(sampler.data_source)
    if type(sampler) is SubsetRandomSampler:
        return sampler.indices, len(sampler.indices)
    if type(sampler) is WeightedRandomSampler:
        weights = chain.from_iterable(part.tolist() for part in sampler.weights.split(_WEIGHTS_AT_ONCE))
        return (at for at, weight in enumerate(weights) if weight), int(sampler.weights.count_nonzero())
    return None


def _in_batches(indices: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(indices, size)):
        yield batch


def _length(batcher: Any) -> int:
    try:
        return len(batcher)
    except (TypeError, NotImplementedError):
        return 0


def _has_limit(use: LoaderUse, code: UserCode) -> bool:
    """Whether the loop may leave by a count, as under `if step == 100: break`. A cut jumps past that."""
    for place in use.read_at:
        for loop in ast.walk(ast.parse(code.sources[place.path].code)):
            if isinstance(loop, ast.For) and loop.lineno <= place.line <= (loop.iter.end_lineno or 0):
                branches = (node for node in ast.walk(loop) if isinstance(node, ast.If))
                if any(_holds(node.test, ast.Compare) and _leaves(node) for node in branches):
                    return True
    return False


def _holds(tree: ast.AST, *kinds: type) -> bool:
    return any(isinstance(node, kinds) for node in ast.walk(tree))


def _leaves(branch: ast.If) -> bool:
    return _holds(branch, ast.Break, ast.Return)
