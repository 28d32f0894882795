from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix, Severity
from tensorsight.core.ops import PERMUTES, RESHAPES, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.axes import families
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import Axes, axes_of, is_batch
from tensorsight.rules.queries.axes.pieces import Dimension, size_of
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shapes.softmax_over_batch import is_over_samples
from tensorsight.rules.wording import note, shape_text
from tensorsight.static.syntax.tree import called_name

_ADJUSTING = (
    families.PASSING
    | PERMUTES
    | RESHAPES
    | family("expand expand_as add sub mul div neg masked_fill where tanh clamp setitem")
)
_CARRYING = _ADJUSTING | family("getitem stack cat")
_EXPORTS = family("numpy tolist item")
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
    reported for self-attention, and for a softmax over a DataLoader's batch or over a single score. Between
    sequences of two lengths it is a hint. Slots, clusters and experts compete for their inputs on purpose,
    so they are left alone, as are weights that are normalised again.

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
        total = _other_sum(axes, node, dim % rank)
        if total and (severity := _severity(axes, node, dim % rank, min(total.dims))):
            reported.add(site.span)
            yield _fault(context, site, node, dim % rank, total, severity)


def _other_sum(axes: Axes, softmax: Node, dim: int) -> _Sum | None:
    """A weighted sum over one other dimension, if no use of the weights makes sense of theirs."""
    sums = _sums(axes, softmax, dim)
    total = next((item for item in sums if item.has_values and len(item.dims) == 1), None)
    if total is None or any(dim in item.dims for item in sums):
        return None
    # Weights that are also summed by themselves are normalised a second time.
    return None if any(not item.has_values and item.dims & total.dims for item in sums) else total


def _sums(axes: Axes, softmax: Node, dim: int) -> list[_Sum]:
    """Every sum over the weights, or none if they are put to a use that is not understood."""
    dims = tuple(range(softmax.facts.rank or 0))
    is_single = (softmax.facts.shape or ())[dim] == 1
    walk = follow(
        axes,
        softmax,
        dims,
        lambda use: use.user.op in _CARRYING and (is_single or use.places[dim] is not None),
    )
    weighted, sums = set(), []
    for use in walk.passed:
        # Both directions are normalised, and then multiplied.
        if any(item is not use.source and item.op == "softmax" for item in use.user.inputs):
            return []
        shape = use.user.facts.shape or ()
        is_wider = any(size != 1 and at not in use.places for at, size in enumerate(shape))
        if use.source in weighted or (use.user.op == "mul" and is_wider):
            weighted.add(use.user)
    for use in walk.ended:
        lost = {at for at in dims if use.labels[at] is not None and use.places[at] is None}
        if use.user.op in families.PRODUCTS and use.wiring.inputs:
            sums.append(_Sum(use.user, lost, has_values=len(set(use.user.inputs)) > 1))
        elif use.user.op in families.REDUCTIONS:
            sums.append(_Sum(use.user, lost, use.user.op == "sum" and use.source in weighted))
        elif use.user.op not in _EXPORTS:
            return []
    return sums if walk.is_whole else []


def _severity(axes: Axes, softmax: Node, dim: int, summed: int) -> Severity | None:
    """None unless the weights are attention's."""
    layout = axes.layout(softmax)
    own, keys, scores = layout[dim], layout[summed], _scores(softmax)
    if not own:
        is_one_score = scores and scores.op == "linear" and scores.facts.shape == softmax.facts.shape
        return "warning" if is_one_score and dim + 1 == len(layout) else None
    if is_batch(own):
        return "warning"
    if scores is None or scores.op == "linear" or _is_learned(own) or _is_learned(keys):
        return None
    if layout.count(keys) > 1:
        return "warning"
    # Queries and keys of two origins. Slots are drawn or joined where their inputs are not.
    if own[0].axis.origin.op != keys[0].axis.origin.op or not _pairs_two_axes(axes, scores):
        return None
    return "warning" if size_of(own) == size_of(keys) and not softmax.guessed else "hint"


def _pairs_two_axes(axes: Axes, product: Node) -> bool:
    """Each operand brings an axis of its own. In routing by agreement, the votes have both."""
    wiring = axes.wiring(product)
    holders = (list(wiring.holders(label)) for label in wiring.output)
    return len({held[0][0] for held in holders if len(held) == 1}) > 1


def _is_learned(dimension: Dimension) -> bool:
    """Classes, clusters or latents. Heads are only a part of such an axis."""
    return all(piece.axis.is_learned and piece.is_whole for piece in dimension)


def _scores(softmax: Node) -> Node | None:
    """The product that the logits are, before scaling, biases and masks."""
    passed = list(islice(softmax.inputs[0].ancestry(lambda node: node.op in _ADJUSTING), _MOST_STEPS_BACK))
    products = (node for ops in (families.PRODUCTS, ("linear",)) for node in passed if node.op in ops)
    return next(products, None)


def _fault(context: Context, site: Site, node: Node, dim: int, total: _Sum, severity: Severity) -> Fault:
    (summed,) = total.dims
    name = context.name_of(node.inputs[0], node.stack, "the scores")
    return Fault(
        site.span,
        f"softmax runs over dimension {dim} of {name}, {shape_text(node.facts.shape)}, "
        f"but the values are summed over dimension {summed}",
        "not the axis that is summed",
        [note(total.op.stack, f"dimension {summed} is summed here")],
        [_fix(site, node, summed)],
        severity=severity,
    )


def _fix(site: Site, node: Node, summed: int) -> Fix | None:
    dim = -1 if summed + 1 == node.facts.rank else summed
    given = numbers.size_arguments(site)
    written = [item for item in given if numbers.constant_value(item.node) == node.option("dim", "1")]
    change = edits.replace(written[0], str(dim)) if written else None
    return edits.fix("set_keyword", f"use `dim={dim}`", change, subject="dim=")
