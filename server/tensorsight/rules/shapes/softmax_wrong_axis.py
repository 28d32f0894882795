from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import PERMUTES, RESHAPES, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.axes import families
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import Axes, axes_of, is_batch
from tensorsight.rules.queries.axes.pieces import size_of
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shapes.softmax_over_batch import is_over_samples
from tensorsight.rules.wording import note, shape_text
from tensorsight.static.syntax.tree import called_name

_LAYING_OUT = families.PASSING | PERMUTES | RESHAPES | family("expand expand_as")
_ADJUSTING = _LAYING_OUT | family("add sub mul div neg masked_fill where tanh clamp setitem")
# Weights are often shown or logged as well.
_LOOKING = family("numpy tolist item getitem stack cat argmax max min")
_MOST_STEPS_BACK = 24


class _Sum(NamedTuple):
    """`op` sums over these `dims` of the softmax. It `has_values` if the weights multiply another tensor."""

    op: Node
    dims: set[int]
    has_values: bool


@rule("softmax-wrong-axis", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """Attention weights are normalised over one axis, and the values are summed over another.

    The weights of one output then do not add up to 1, and a causal mask lets later positions in. It is
    reported for self-attention, and for a softmax over a DataLoader's batch. Slots, clusters and experts
    compete for their inputs on purpose, so they are left alone, as are weights that are normalised again.

    Bad:

    ```python
    q, k, v = nn.Linear(8, 24)(torch.randn(2, 5, 8)).chunk(3, dim=-1)
    mixed = (q @ k.transpose(1, 2)).softmax(dim=1) @ v
    ```

    Good:

    ```python
    q, k, v = nn.Linear(8, 24)(torch.randn(2, 5, 8)).chunk(3, dim=-1)
    mixed = (q @ k.transpose(1, 2)).softmax(dim=-1) @ v
    ```
    """
    axes, reported = axes_of(context), set()
    for node in context.ops(("softmax",)):
        dim, rank, site = node.option("dim", "1"), node.facts.rank, definition_of(context, node)
        if type(dim) is not int or not rank or site is None or site.span in reported:
            continue
        # A library's own softmax has the place of the call into it.
        if called_name(site.node) not in ("softmax", "Softmax") or is_over_samples(context, node):
            continue
        dim %= rank
        sums = _sums(axes, node, dim)
        if not sums or not all(item.has_values and dim not in item.dims for item in sums):
            continue
        summed = sums[0].dims
        if len(summed) == 1 and _is_attention(axes, node, dim, min(summed)):
            reported.add(site.span)
            yield _fault(context, site, node, dim, sums[0])


def _sums(axes: Axes, softmax: Node, dim: int) -> list[_Sum]:
    """Every sum over the weights, or none if they are put to a use that is not understood."""
    dims = tuple(range(len(axes.layout(softmax))))
    if not dims or size_of(axes.layout(softmax)[dim]) == 1:
        return []
    walk = follow(axes, softmax, dims, lambda use: use.user.op in _ADJUSTING and use.places[dim] is not None)
    weighted, sums = set(), []
    for use in walk.passed:
        is_wider = any(
            size != 1 and at not in use.places for at, size in enumerate(use.user.facts.shape or ())
        )
        if use.source in weighted or (use.user.op == "mul" and is_wider):
            weighted.add(use.user)
    for use in walk.ended:
        lost = {at for at in dims if use.labels[at] is not None and use.places[at] is None}
        if use.user.op in families.PRODUCTS:
            sums.append(_Sum(use.user, lost, has_values=len(set(use.user.inputs)) > 1))
        elif use.user.op == "sum" or (use.user.op in families.REDUCTIONS and use.source in weighted):
            sums.append(_Sum(use.user, lost, use.user.op == "sum" and use.source in weighted))
        elif use.user.op not in _LOOKING:
            return []
    return sums if walk.is_whole else []


def _is_attention(axes: Axes, softmax: Node, dim: int, summed: int) -> bool:
    layout = axes.layout(softmax)
    if is_batch(layout[dim]):
        return True
    keys, product = layout[summed], _scores(softmax)
    if product is None or all(piece.axis.is_learned for piece in keys):
        return False
    return layout.count(keys) > 1


def _scores(softmax: Node) -> Node | None:
    """The product of queries and keys that the logits are, after scaling, biases and masks."""
    passed = softmax.inputs[0].ancestry(lambda node: node.op in _ADJUSTING)
    return next((node for node in islice(passed, _MOST_STEPS_BACK) if node.op in families.PRODUCTS), None)


def _fault(context: Context, site: Site, node: Node, dim: int, total: _Sum) -> Fault:
    (summed,) = total.dims
    name = context.name_of(node.inputs[0], node.stack, "the scores")
    return Fault(
        site.span,
        f"softmax runs over dimension {dim} of {name}, {shape_text(node.facts.shape)}, "
        f"but the values are summed over dimension {summed}",
        "not the axis that is summed",
        [note(total.op.stack, f"dimension {summed} is summed here")],
        [_fix(site, node, summed)],
    )


def _fix(site: Site, node: Node, summed: int) -> Fix | None:
    dim = -1 if summed + 1 == node.facts.rank else summed
    given = numbers.size_arguments(site)
    written = [item for item in given if numbers.constant_value(item.node) == node.option("dim", "1")]
    change = edits.replace(written[0], str(dim)) if written else None
    return edits.fix("set_keyword", f"use `dim={dim}`", change, subject="dim=")
