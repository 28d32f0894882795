"""What experiments on the live model find. A result travels as the options of a `Marker.EXPERIMENT` node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeVar

from tensorsight.core.evidence import Node
from tensorsight.core.facts import TensorFacts
from tensorsight.core.ops import RECURRENT, Marker, family

Question = Literal["samples", "future", "padding"]

FUSED_ATTENTION = family("scaled_dot_product_attention multi_head_attention_forward")
SEQUENCE_LAYERS = RECURRENT | {"multi_head_attention_forward"}
SOFTMAXES = family("softmax log_softmax")
REDUCTIONS = family("mean sum max min amax amin norm")
# Their derivative is zero wherever it exists.
STEPS = family("round floor ceil trunc sign sgn")
# Theirs is zero, or rounds to zero, for some values.
SATURATING = family("relu relu6 clamp clamp_min clamp_max hardtanh threshold sigmoid tanh")
RANDOM = family("rand randn randint rand_like randn_like randint_like normal uniform bernoulli multinomial")
_PRODUCTS = FUSED_ATTENTION | family("matmul bmm baddbmm einsum linear")


class Leak(NamedTuple):
    """An output moved by up to `change` when only other samples, later positions or padding had changed.

    The node's inputs are the "op" that first mixes them, the model's "input", and the "mask" or the "loss"
    that says which positions are which. Its layer is the model, and its stack the model's call.
    """

    question: Question
    change: float


class TargetInInput(NamedTuple):
    """All `compared` targets of the "loss" equal the "input" at the same position, or one `column` of it."""

    compared: int
    column: int | None = None


class AddedMask(NamedTuple):
    """The "mask" of an attention "op" is a float tensor of zeros and ones, and its `first` is a one."""

    first: bool


class DeadGradient(NamedTuple):
    """The "op" got a gradient and handed zeros on to parameters that had none in any of these `steps`.

    Each of them is an input: "zeroed" if its own values are all zero, and else "dead". They are this `share`
    of the parameters that their optimizer trains.
    """

    steps: int
    share: float


class Overfit(NamedTuple):
    """The loss `before` and `after` these `steps` of Adam on one batch. The node's layer is the model."""

    samples: int
    steps: int
    before: float
    after: float


_Result = TypeVar("_Result", Leak, TargetInInput, AddedMask, DeadGradient, Overfit)


def evidence(result: _Result, *inputs: tuple[str, Node]) -> Node:
    options = {"result": type(result).__name__, **result._asdict()}
    roles, nodes = tuple(role for role, _ in inputs), tuple(node for _, node in inputs)
    return Node(Marker.EXPERIMENT, TensorFacts(), (), nodes, roles, options)


def results(nodes: Iterable[Node], kind: type[_Result]) -> Iterator[tuple[Node, _Result]]:
    for node in nodes:
        if node.op == Marker.EXPERIMENT and node.option("result") == kind.__name__:
            yield node, kind(*(node.options[name] for name in kind._fields))


def is_bidirectional(node: Node) -> bool:
    return node.op in RECURRENT and node.option("7") is True


def is_over_everything(node: Node) -> bool:
    """A reduction that was given no `dim`."""
    return node.op in REDUCTIONS and node.facts.shape == ()


def is_given(attention: Node, mask: Node) -> bool:
    """Whether a mask reaches an attention op as its own, and not only through the layers before it."""
    sources = attention.inputs[3:] if attention.op in FUSED_ATTENTION else attention.inputs
    return any(mask in source.ancestry(lambda node: node.op not in _PRODUCTS) for source in sources)
