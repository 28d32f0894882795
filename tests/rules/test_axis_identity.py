"""The query that follows axes, held to what torch does with the values."""

import itertools
import math
import sys

import pytest

from tensorsight.core.evidence import Evidence, Node
from tensorsight.core.facts import TensorFacts
from tensorsight.rules.context import Context
from tensorsight.rules.queries.axes.following import follow
from tensorsight.rules.queries.axes.identity import axes_of
from tensorsight.rules.queries.axes.pieces import Axis, regrouped, size_of
from tensorsight.static.usage import Usage
from tensorsight.static.workspace import Workspace

# `x` has the axes a, b and c, and `y` has d, e and f. All are 4 long. `?` is any other axis.
EXPECTED = {
    "x.permute(2, 0, 1)": "c a b",
    "torch.permute(x, dims=(-1, 1, 0))": "c b a",
    "x.transpose(0, -1).mT": "c a b",
    "x.swapaxes(axis0=0, axis1=1)": "b a c",
    "x.movedim((0, 1), (2, 0))": "b c a",
    "x[0].t()": "c b",
    "x[:, 1, None]": "a 1 c",
    "x[..., 1:]": "a b ?",
    "x[[0, 1, 2, 3]]": "? ? ?",
    "x[y[0].argmax(1)]": "e b c",
    "x.select(1, 0)": "a c",
    "x.unbind(2)[1]": "a b",
    "x.index_select(1, torch.arange(4))": "a ? c",
    "x.flatten(0, 1).relu()": "ab c",
    "x.transpose(0, 1).reshape(16, 4).view(4, 4, 4)": "b a c",
    "x.view(4, 4, 2, 2).transpose(1, 2).transpose(1, 2).flatten(2)": "a b c",
    "x.repeat(2, 1, 1)": "?a b c",
    "x.repeat_interleave(2, dim=1)": "a b? c",
    "x.sum(1)": "a c",
    "x.amax(dim=(0, 2), keepdim=True)": "1 b 1",
    "x.norm(dim=0)": "b c",
    "x.max(-1).indices": "a b",
    "x[:, :1] * y[0]": "a e c",
    "x @ y.mT": "a b e",
    "x @ y[0, 0]": "a b",
    "torch.baddbmm(y, x, y)": "a b f",
    "torch.einsum('ijk,lmk->mji', x, y)": "e b a",
    "torch.einsum('...k,kA', [x, y[0]])": "a b f",
    "torch.stack([x, x], dim=1)": "a ? b c",
    "torch.cat([x, x], -1)": "a b ?",
    "torch.cat([torch.tensor([]), x], 1)": "a b c",
    "nn.Linear(4, 4)(x)": "a b ?",
    "nn.Conv1d(4, 4, 1)(x)": "a ? c",
    "nn.Embedding(4, 4)(x.argmax(0))": "b c ?",
    "nn.GRU(4, 4, batch_first=True)(x)[1]": "1 a ?",
    "F.scaled_dot_product_attention(x, y, y)": "a b f",
    "x.sort(1).values": "? ? ?",
}


def context_of(evidence):
    return Context(Workspace(), evidence, Usage(), sys.executable)


def test_axes_are_told_apart_when_all_sizes_are_equal(bench):
    lines = ["x = torch.randn(4, 4, 4)", "y = torch.randn(4, 4, 4)", *(f"z = {code}" for code in EXPECTED)]
    evidence = bench.trace("\n".join(lines), verify=False).trace.evidence
    axes = axes_of(context_of(evidence))
    x, y, *results = (axes.layout(value.node) for value in evidence.values if value.assigned)
    letters = {piece: letter for (piece,), letter in zip(x + y, "abcdef", strict=True)}
    found = [
        " ".join("".join(letters.get(piece, "?") for piece in held) or "1" for held in layout)
        for layout in results
    ]
    assert dict(zip(EXPECTED, found, strict=True)) == EXPECTED


SHAPES = [shape for shape in itertools.product((1, 2, 3, 4, 6, 12, 24), repeat=3) if math.prod(shape) == 24]


def indices(layout, position):
    """The index along each axis of the element at a flat position."""
    found = {}
    for piece in reversed([piece for held in layout for piece in held]):
        position, digit = divmod(position, piece.size)
        found[piece.axis] = found.get(piece.axis, 0) + digit * piece.stride
    for axis in [axis for axis in found if axis.mixed]:
        for part, index in indices([axis.mixed], found.pop(axis)).items():
            found[part] = found.get(part, 0) + index
    return found


@pytest.mark.parametrize("old", [(2, 3, 4), (4, 1, 6), (12, 2, 1)])
def test_a_reshape_keeps_each_element_and_can_be_undone(old):
    node = Node("view", TensorFacts(), ())
    before = tuple(Axis(node, size).whole() for size in old)
    for new in SHAPES:
        after = regrouped(before, new, node)
        assert tuple(map(size_of, after)) == new
        assert all(indices(after, position) == indices(before, position) for position in range(24))
        assert regrouped(after, old, node) == before


def test_a_long_chain_needs_no_recursion_and_no_long_walk():
    nodes = [Node("randn", TensorFacts((2, 3)), ())]
    for _ in range(3 * sys.getrecursionlimit()):
        nodes.append(Node("add", nodes[0].facts, (), (nodes[-1], nodes[-1]), ("0", "1")))
    axes = axes_of(context_of(Evidence(nodes)))
    assert axes.layout(nodes[-1]) == axes.layout(nodes[0])
    walk = follow(axes, nodes[0], (0,), lambda _: True)
    assert not walk.is_whole and len(walk.passed) < 100
