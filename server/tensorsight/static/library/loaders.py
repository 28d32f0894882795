"""Turns a DataLoader's sample into a batch."""

from __future__ import annotations

from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import Marker
from tensorsight.static.domain.machine import Flow
from tensorsight.static.domain.values import FLOAT, INT, UNKNOWN, Abstract, Container, Instance, Tensor


def batch_of(flow: Flow, loader: Instance) -> Abstract:
    return _fresh(flow, loader, loader.attributes["sample"])


def _fresh(flow: Flow, loader: Instance, part: Abstract) -> Abstract:
    collates = loader.attributes["collates"]
    if type(part) is Container:
        items = part.content.items
        if items is None:
            return UNKNOWN
        return Container(
            part.kind, part.content._replace(items=tuple(_fresh(flow, loader, item) for item in items))
        )
    if collates and (type(part) in (int, float) or part in (INT, FLOAT)):
        dtype = "int64" if type(part) is int or part is INT else "float64"
        return Tensor(flow.node(Marker.BATCH, TensorFacts((None,), dtype, "cpu", False)))
    if type(part) is not Tensor or not part.sure:
        return UNKNOWN
    facts = part.facts
    if collates and facts.shape is not None and not facts.open_rank:
        facts = facts._replace(shape=(loader.attributes["size"], *facts.shape))
    node = flow.node(Marker.BATCH, facts, part.node, view=True)
    node.stack = loader.stack
    return Tensor(node, learns=part.learns)
