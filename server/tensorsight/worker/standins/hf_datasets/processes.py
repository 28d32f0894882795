"""Does the work of `num_proc` processes in this one, where the user's function is seen."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, ignore, replace, wrap


class InProcessShards(Feature):
    """`num_proc` itself stays, since ranks, fingerprints and the names of cache files depend on it."""

    def patches(self) -> Iterator[Patch]:
        reason = "starts no worker processes"
        yield wrap("datasets.arrow_dataset:iflatmap_unordered", _in_turn, reason)
        yield wrap("datasets.builder:iflatmap_unordered", _in_turn, reason)
        yield replace("datasets.builder:Pool", _NoPool, reason)
        yield replace("datasets.arrow_dataset:Pool", _NoPool, reason, "datasets>=4.0")
        yield replace("datasets.arrow_dataset:mp", _NoProcesses(), reason, "datasets<5.0")


def _in_turn(
    _original: Any, _pool: Any, func: Callable[..., Iterable[Any]], *, kwargs_iterable: Iterable[Any]
) -> Iterator[Any]:
    for arguments in kwargs_iterable:
        yield from func(**arguments)


class _NoPool:
    __init__ = __exit__ = close = join = ignore

    def __enter__(self) -> _NoPool:
        return self


class _NoProcesses:
    """Stands for `multiprocess`, and for its contexts."""

    Pool = _NoPool

    def get_context(self, _method: str | None = None) -> _NoProcesses:
        return self
