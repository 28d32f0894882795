"""Finds the size of the batch that a failing op was working on."""

from __future__ import annotations

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.queries.provenance import SELECTING

_NEAREST = 400


class Batch(NamedTuple):
    """`node` cut it from the data. `usual` is the size that the other batches from there have."""

    node: Node
    size: int
    usual: int

    @property
    def is_short(self) -> bool:
        return self.size < self.usual


def recent_ancestry(call: Node) -> list[Node]:
    return list(islice(call.ancestry(lambda node: node.op not in (Marker.BATCH, Marker.PARAMETER)), _NEAREST))


def current_batch(context: Context, call: Node) -> Batch | None:
    """From a DataLoader, or else from slicing that has given a longer piece before."""
    ancestry = recent_ancestry(call)
    loaded = [
        Batch(node, node.options["size"], node.options["batch_size"]) for node in ancestry if _is_loaded(node)
    ]
    if loaded:
        return next((batch for batch in loaded if batch.is_short), loaded[0])
    lengths = defaultdict(list)
    for node in context.ops(SELECTING, ("tensor", "as_tensor", "from_numpy", "stack")):
        if node.facts.shape and node.facts.shape[0]:
            lengths[node.stack, node.facts.shape[1:]].append(node.facts.shape[0])
    for node in reversed(ancestry):
        size, *rest = node.facts.shape or (0,)
        usual = max(lengths.get((node.stack, tuple(rest)), [0]))
        if size and size < usual and node.layer is None:
            return Batch(node, size, usual)
    return None


def _is_loaded(node: Node) -> bool:
    return node.op == Marker.BATCH and "size" in node.options
