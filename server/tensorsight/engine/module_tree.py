"""The tree of the modules that a trace ran."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from tensorsight.core.evidence import Evidence, Layer
from tensorsight.core.facts import TensorFacts
from tensorsight.core.shapes import product
from tensorsight.core.source import Span


class Module(NamedTuple):
    """`span` is where it is built. Tied weights count once among the `parameters`."""

    name: str
    kind: str
    inputs: tuple[TensorFacts, ...]
    outputs: tuple[TensorFacts, ...]
    parameters: int
    span: Span | None
    children: list[Module]


def module_trees(evidence: Evidence) -> list[Module]:
    children: dict[Layer | None, list[Layer]] = defaultdict(list)
    for layer in evidence.layers:
        children[layer.parent].append(layer)
    weights: dict[Layer, dict[int, int]] = defaultdict(dict)
    for node in evidence.nodes:
        if node.parameter_id is not None and node.layer:
            weights[node.layer][node.parameter_id] = product(node.facts.shape or ()) or 0

    def tree(layer: Layer) -> Module:
        below = list(map(tree, children[layer]))
        count = sum(weights[layer].values()) + sum(child.parameters for child in below)
        return Module(
            layer.name, layer.kind, layer.takes, layer.gives, count, next(iter(layer.stack), None), below
        )

    # A loss has no weights and no parts, and a model that is built for each fold is shown once.
    roots = {
        (layer.kind, layer.stack): layer
        for layer in reversed(children[None])
        if layer.takes and (children[layer] or weights[layer] or not layer.from_torch)
    }
    return list(map(tree, reversed(roots.values())))
