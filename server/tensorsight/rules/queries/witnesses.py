"""What worked elsewhere in the run: the layers that took an input, and the sizes that they accepted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from tensorsight.core.evidence import Layer, Node, Stack
from tensorsight.core.facts import Shape
from tensorsight.core.ops import CONVOLUTIONS, NORMS, RECURRENT, RESHAPES, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.origins import Hop, chain
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.queries.sizes import SizeOrigin, names_output, size_origin

_CHECKING_LAST = RECURRENT | family("linear layer_norm multi_head_attention_forward transformed")
_CHECKING_SECOND = CONVOLUTIONS | (NORMS - _CHECKING_LAST)


def checked_dim(op: Node) -> int | None:
    """The dimension of its input that a layer's op needs to have one size."""
    rank = op.inputs[0].facts.rank if op.inputs else None
    if not rank or op.op not in _CHECKING_LAST | _CHECKING_SECOND:
        return None
    if op.op in _CHECKING_LAST:
        return rank - 1
    is_unbatched = op.op in CONVOLUTIONS and op.op.endswith(f"{rank - 1}d")
    return 0 if is_unbatched or rank == 1 else 1


def first_difference(failing: Node, passing: Node) -> tuple[Node, Node]:
    """Follows two runs of the same ops back, along the input that differs, to where their ways part."""
    while failing.op == passing.op and len(failing.inputs) == len(passing.inputs):
        is_one_layer = failing.layer is passing.layer and failing.layer and failing.layer.from_torch
        pairs = zip(failing.inputs, passing.inputs, strict=True)
        pair = next((pair for pair in pairs if _sample_shape(pair[0]) != _sample_shape(pair[1])), None)
        if pair is None or not (is_one_layer or failing.stack[:1] == passing.stack[:1]):
            break
        failing, passing = pair
    return failing, passing


def _sample_shape(tensor: Node) -> Shape:
    return (tensor.facts.shape or ())[1:]


class _Readers(NamedTuple):
    """For the hops of one size: the layers that lead to each, and the hops that an input matched."""

    layers: dict[Hashable, set[Stack]]
    proven: set[Hashable]


class Witnesses:
    """Get it with `context.once(Witnesses)`. A witness is an op that checks a size, and passed."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_layer: dict[Layer, Node] = {}
        self._by_size: dict[int, dict[tuple[Layer | None, Stack], tuple[Node, int]]] = defaultdict(dict)
        self._accepted: dict[int, dict[Hashable, Node]] = {}
        self._readers: dict[int, _Readers] = {}
        # Static analysis goes on after a failure, with a node for the op that failed.
        calls = filter(None, (failure.call for failure in context.evidence.failures))
        failed = {(call.op, call.inputs[:1], call.layer) for call in calls}
        for op in context.ops(_CHECKING_LAST, _CHECKING_SECOND):
            dim = checked_dim(op)
            size = None if dim is None else (op.inputs[0].facts.shape or ())[dim]
            if dim is None or not size or len(op.inputs) < 2 or (op.op, op.inputs[:1], op.layer) in failed:
                continue
            self._by_size[size].setdefault((op.layer, op.stack), (op, dim))
            if op.layer and op.layer.from_torch:
                self._by_layer.setdefault(op.layer, op)

    def of_layer(self, call: Node) -> Node | None:
        """Where the layer of a failing call took an input with another size than it now gets."""
        passed = self._by_layer.get(call.layer) if call.layer and call.inputs else None
        if passed is None:
            return None
        at = (checked_dim(passed) or 0) - (passed.inputs[0].facts.rank or 0)
        # If it gets the same size, what fails is something else, such as an RNN's state or a mask.
        sizes = {(node.inputs[0].facts.shape or ())[at:][:1] for node in (passed, call)}
        return passed if len(sizes) == 2 else None

    def has_run(self, layer: Layer) -> bool:
        return layer in self._by_layer

    def of_size(self, tensor: Node, dim: int) -> Node | None:
        """A layer's op that accepted this size, from the same origin."""
        size = (tensor.facts.shape or ())[dim] or 0
        if size not in self._accepted:
            found = self._by_size[size].values()
            self._accepted[size] = {_source(op.inputs[0], at): op for op, at in reversed(found)}
        return self._accepted[size].get(_source(tensor, dim))

    def only_echoes(self, passed: Node, origin: SizeOrigin) -> bool:
        """Whether the input that a layer took has its size from the same definition as the layer."""
        fed = size_origin(self._context, passed.inputs[0], checked_dim(passed) or 0)
        return bool(fed.hops and origin.hops) and fed.hops[-1].site == origin.hops[-1].site

    def odd_use(
        self, origin: SizeOrigin, feeding: Collection[Stack] = (), rivals: Sequence[SizeOrigin] = ()
    ) -> SizeOrigin:
        """The origin without the definitions that are right for another layer.

        Nor can a change help that also resizes the other side: the layers built at `feeding`, or its
        `rivals`. If those are all in the model, a definition that other layers share is cleared too.
        """
        if len(origin.hops) < 2:
            return origin
        readers = self._readers_of(origin.size or 0)
        theirs = {_place(hop) for rival in rivals for hop in rival.hops}
        is_internal = bool(rivals) and all(rival.layer or rival.node.layer for rival in rivals)
        own = len(readers.layers.get(_place(origin.hops[0]), ()))
        taken = (
            place in readers.proven
            or place in theirs
            or not readers.layers.get(place, set()).isdisjoint(feeding)
            or (is_internal and len(readers.layers.get(place, ())) > own + 1)
            for place in map(_place, origin.hops)
        )
        shared = next((at for at, is_taken in enumerate(taken) if is_taken), 0)
        if not shared:
            return origin
        *passing_on, use = origin.hops[:shared]
        return origin._replace(hops=[*passing_on, use._replace(relayed=False)])

    def is_shared(self, origin: SizeOrigin) -> bool:
        """Whether the definition also sizes other layers, which may not have run yet."""
        layers = self._readers_of(origin.size or 0).layers
        return len(layers.get(_place(origin.hops[-1]), ())) > len(layers.get(_place(origin.hops[0]), ()))

    def _readers_of(self, size: int) -> _Readers:
        if size not in self._readers:
            readers = self._readers[size] = _Readers({}, set())
            matched = {layer.stack for layer, _ in self._by_size[size] if layer}
            for layer, site in self._context.once(_named_sizes).get(size, ()):
                places = list(map(_place, chain(self._context, site, layer.stack[1:], layer.parent)))
                for place in places:
                    readers.layers.setdefault(place, set()).add(layer.stack)
                if layer.stack in matched and not names_output(site):
                    readers.proven.update(places)
        return self._readers[size]


def _named_sizes(context: Context) -> dict[int, list[tuple[Layer, Site]]]:
    """The arguments of torch's layers that are no literals, by their values."""
    found = defaultdict(list)
    built = {layer.stack: layer for layer in context.evidence.layers if layer.from_torch and layer.stack}
    for stack, layer in built.items():
        for site in numbers.size_arguments(context.site(stack[0])):
            for value in context.numbers_at(site.span):
                found[value].append((layer, site))
    return found


def _place(hop: Hop) -> Hashable:
    return hop.site.span, hop.callers


def _source(tensor: Node, dim: int) -> Hashable:
    """Equal for sizes with one origin, or that two like reshapes make of one tensor."""
    node, at = size_path(tensor, dim)[-1]
    return (node.inputs[0], node.facts.shape, at) if node.op in RESHAPES and node.inputs else (node, at)
