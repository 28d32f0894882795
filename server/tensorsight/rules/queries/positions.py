"""Follows a sequence through the ops that keep each of its positions where it is."""

from __future__ import annotations

from collections.abc import Callable

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import FUSED_ATTENTION, is_bidirectional
from tensorsight.core.ops import CASTS, COPIES, DROPOUTS, MOVES, NORMS, PERMUTES, RECURRENT, RESHAPES, family

_POSITION_WISE = (CASTS | COPIES | DROPOUTS | MOVES | NORMS | PERMUTES | RESHAPES) | family(
    "alias add mul div linear addmm rms_norm relu gelu silu tanh sigmoid log_softmax"
)
# A position of the result belongs to that of the first operand: the queries, or the weights made of them.
_LED_BY_FIRST = (FUSED_ATTENTION | RECURRENT) | family(
    "matmul bmm einsum softmax conv1d pad masked_fill split chunk unbind getitem"
)


def path_at_position(result: Node, source: Node) -> list[Node]:
    """The ops by which each position of `source` reaches the same one of `result`. Empty if it does not."""

    def sources(node: Node) -> tuple[Node, ...]:
        if node.op in _POSITION_WISE:
            return node.inputs
        is_whole = node.op == "getitem" and len(node.inputs) == 1 and _has_same_shape(node)
        is_causal = node.op in RECURRENT and not node.output and not is_bidirectional(node)
        is_projection = node.op == "matmul" and node.inputs[-1].facts.rank == 2
        return node.inputs[:1] if is_whole or is_causal or is_projection else ()

    return _path(result, source, sources)


def is_in_stream(result: Node, op: Node) -> bool:
    """Whether an op works on the positions of `result`, as a decoder's ops do and an encoder's do not."""

    def sources(node: Node) -> tuple[Node, ...]:
        if node.op in _POSITION_WISE:
            return node.inputs
        drops_axis = node.op == "getitem" and node.facts.rank != node.inputs[0].facts.rank
        is_state = node.op in RECURRENT and node.output > 0
        return node.inputs[:1] if node.op in _LED_BY_FIRST and not (drops_axis or is_state) else ()

    return bool(_path(result, op, sources))


def _has_same_shape(node: Node) -> bool:
    return node.facts.shape == node.inputs[0].facts.shape


def _path(result: Node, source: Node, sources: Callable[[Node], tuple[Node, ...]]) -> list[Node]:
    users: dict[Node, Node | None] = {result: None}
    for node in (queue := [result]):
        fresh = [item for item in dict.fromkeys(sources(node)) if item not in users]
        users |= dict.fromkeys(fresh, node)
        queue += fresh
    path = [source] if source in users else []
    while path and (user := users[path[-1]]):
        path.append(user)
    return path
