from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tensorsight.core.evidence import Node
from tensorsight.core.ops import COPIES, FACTORIES, Marker
from tensorsight.core.source import Span
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.axes.pieces import Dimension
from tensorsight.rules.queries.failures import failures_of, suspects
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.queries.provenance import producer, size_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shapes.reshape_for_permute.exchanges import exchange_of
from tensorsight.rules.shapes.reshape_for_permute.idioms import is_skew
from tensorsight.rules.shapes.reshape_for_permute.moves import Move, meant_move, moves_of
from tensorsight.rules.shapes.reshape_for_permute.repairs import moving_fix, permuting_fix
from tensorsight.rules.wording import note, shape_text
from tensorsight.static.syntax.tree import called_name

_ARBITRARY_ORDER = FACTORIES - {"rand", "randn"} | {Marker.PARAMETER}


class _Scramble(NamedTuple):
    """`node` is one of a line's `runs`. It exchanges whole dimensions into an `order`, or makes a `move`."""

    site: Site
    runs: list[Node]
    node: Node
    order: tuple[int, ...]
    move: Move | None


@rule("reshape-for-permute", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """`view` or `reshape` is used to move an axis.

    Both keep the elements in their order and only cut them differently. The shape looks right and
    the values are scrambled. `permute` moves axes. A trace knows which axis is which, so it also finds
    heads that are split or merged with no transpose, and axes that are merged in one order and split
    in another, even where their sizes are equal.

    Bad:

    ```python
    windows = torch.randn(8, 48, 5)
    channels_first = windows.view(8, 5, 48)
    ```

    Good:

    ```python
    windows = torch.randn(8, 48, 5)
    channels_first = windows.permute(0, 2, 1)
    ```
    """
    runs: dict[Span, list[Node]] = defaultdict(list)
    for node in context.ops(("view", "reshape", "view_as", "reshape_as")):
        if node.inputs and (node.facts.rank or 0) > 1:
            runs[node.stack[0]].append(node)
    blamed, found = _blamed_for_errors(context), []
    for span, nodes in runs.items():
        site = context.site(span)
        # A library's own reshapes have the place of the call into it.
        written = [node for node in nodes if node.op == called_name(site.node)]
        if written and blamed.isdisjoint(written) and (scramble := _scramble(context, site, written)):
            found.append(scramble)
    # Heads that were split in the wrong place are merged from there too, and that is the same fault.
    mistaken = {held for scramble in found for held, is_new in _taken_for_axes(context, scramble) if is_new}
    for scramble in found:
        if not any(held in mistaken and not is_new for held, is_new in _taken_for_axes(context, scramble)):
            yield _fault(context, scramble)


def _blamed_for_errors(context: Context) -> set[Node]:
    """A reshape that gives a size on which the run fails is reported with that error."""
    return {
        size_path(operand, suspect.dim)[-1][0]
        for failure, _ in failures_of(context, "shape")
        for suspect, operand in suspects(failure, WrongSize)
    }


def _scramble(context: Context, site: Site, runs: list[Node]) -> _Scramble | None:
    # A mistake is in every run of a line. Sizes that agree in only some do so by chance.
    fullest = max(map(_long_dims, runs))
    is_steady = not context.trace or all(moves_of(context, run) for run in runs if _long_dims(run) == fullest)
    for node in runs:
        if producer(node.inputs[0], COPIES).op in _ARBITRARY_ORDER:
            continue
        order = exchange_of(context, site, node) if is_steady else None
        is_first = node is runs[0]
        move = meant_move(context, site, node, is_first, is_steady) if context.trace and not order else None
        if order or move:
            return None if is_skew(context, node) else _Scramble(site, runs, node, order or (), move)
    return None


def _long_dims(reshape: Node) -> int:
    return sum(size != 1 for node in (reshape, reshape.inputs[0]) for size in node.facts.shape or ())


def _taken_for_axes(context: Context, scramble: _Scramble) -> Iterator[tuple[Dimension, bool]]:
    """What each run has in the place of the axis, and whether the reshape itself made that."""
    axes = axes_of(context)
    for run in scramble.runs:
        if scramble.move and scramble.move.dim < len(after := axes.layout(run)):
            yield after[scramble.move.dim], after[scramble.move.dim] not in axes.layout(run.inputs[0])


def _fault(context: Context, scramble: _Scramble) -> Fault:
    site, _, node, order, move = scramble
    tensor = context.expression_for(node.inputs[0], node.stack) or _operand(site)
    name = tensor.quoted() if tensor else "this tensor"
    if move is None:
        message = f"`{node.op}` gives {name} its axes in another order, but leaves the values where they were"
        return Fault(site.span, message, "scrambles the values", fixes=[permuting_fix(site, tensor, order)])
    before, after = node.inputs[0].facts.shape, node.facts.shape or ()
    place = "" if axes_of(context).layout(node.inputs[0])[move.source_dim] == move.axis else "merged into "
    axis = (move.name and move.name.quoted("")) or f"the axis of size {after[move.dim]}"
    return Fault(
        site.span,
        f"`{node.op}` cannot move an axis: {axis} is {place}dimension {move.source_dim} of {name}, "
        f"{shape_text(before)}, and dimension {move.dim} of {shape_text(after)} only has its size",
        "scrambles the values",
        [
            note(move.axis[0].axis.origin.stack, "that axis comes from here"),
            note(move.met.stack if move.met else None, f"dimension {move.dim} is taken for that axis here"),
        ],
        [moving_fix(context, site, tensor, node, move)],
    )


def _operand(site: Site) -> Site | None:
    owner = receiver(site)
    return None if owner is None or site.file.qualified(owner.node) == "torch" else owner
