from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import RANDOM, SEQUENCE_LAYERS, TargetInInput, results
from tensorsight.core.facts import FLOAT_DTYPES, Shape
from tensorsight.core.findings import Fix
from tensorsight.core.ops import RECURRENT, Marker, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word
from tensorsight.rules.queries.positions import path_at_position
from tensorsight.rules.queries.provenance import KEEPING_VALUES, SELECTING
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note

_CAUSAL_NAMES = family("causal gpt autoregressive")
_READING = RECURRENT | family("linear conv1d")
_KEEPING_ALL = (KEEPING_VALUES - SELECTING) | family("dropout batch_norm")
_TRIANGLES = family("tril triu")
# Noise, or a code book, stands between an autoencoder's input and its output.
_BOTTLENECKS = RANDOM | family("argmin argmax gumbel_softmax")


@rule("target-in-input", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """The target of a loss is already in the model's input, so the model learns to copy it.

    Either a causal model's labels are not shifted, and each is the token at its own position, or the target
    is one of the feature columns. The first batch's values are compared. Labels that the model shifts itself,
    masked language models and autoencoders are left alone.

    Bad:

    ```python
    embed, rnn, head = nn.Embedding(9, 4), nn.GRU(4, 4, batch_first=True), nn.Linear(4, 9)
    tokens = torch.randint(9, (4, 6))
    logits = head(rnn(embed(tokens))[0])
    loss = F.cross_entropy(logits.flatten(0, 1), tokens.flatten())
    ```

    Good:

    ```python
    embed, rnn, head = nn.Embedding(9, 4), nn.GRU(4, 4, batch_first=True), nn.Linear(4, 9)
    tokens = torch.randint(9, (4, 6))
    logits = head(rnn(embed(tokens))[0])
    loss = F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
    ```
    """
    for found, echo in results(context.evidence.nodes, TargetInInput):
        loss, given = found.inputs
        if loss.stack and echo.column is None:
            yield from _unshifted(context, loss, given, echo.compared)
        elif loss.stack and _is_read_whole(given, loss.inputs[0]) and not _is_synthetic(given):
            name = context.name_of(given, found.stack, "the input")
            column = f"column {echo.column}" if given.facts.rank == 2 else f"element {echo.column}"
            yield Fault(
                loss.stack[0],
                f"the target equals {column} of {name} in all {echo.compared} samples of the first batch, so "
                "the model learns to copy it",
                "the target is a feature",
                [note(found.stack, "the model gets it here")],
            )


def _is_synthetic(data: Node) -> bool:
    """A toy task may well be to find one column of random numbers."""
    return any(node.op in RANDOM and node.facts.dtype in FLOAT_DTYPES for node in data.ancestry())


def _is_read_whole(data: Node, prediction: Node) -> bool:
    """A model that is given whole rows may drop or mask the target's column itself."""
    layers = (node for node in prediction.since_batch() if node.op in _READING and node.inputs)
    return any(data in node.inputs[0].ancestry(lambda at: at.op in _KEEPING_ALL) for node in layers)


def _unshifted(context: Context, loss: Node, embedding: Node, compared: int) -> Iterator[Fault]:
    logits = loss.inputs[0]
    model = list(
        logits.ancestry(
            lambda node: node is not embedding and node.op not in (Marker.PARAMETER, Marker.BATCH)
        )
    )
    path = path_at_position(logits, embedding)
    if not path or not _is_causal(path, model) or any(_is_bottleneck(node) for node in model):
        return
    # In a library's own loss, the user's line is the call of the model.
    site, shape = context.site(loss.stack[0]), embedding.inputs[0].facts.shape or ()
    yield Fault(
        site.span,
        f"the labels are not shifted: each of the {compared} targets of the first batch is the input token "
        "at its own position, so this causal model learns to copy",
        "not shifted",
        [note(embedding.stack, "the model reads the same tokens here")],
        [_shifted(context, site, shape) if len(shape) == 2 and not any(map(_is_time_first, model)) else None],
    )


def _is_bottleneck(node: Node) -> bool:
    return node.op in _BOTTLENECKS and node.layer is not None and bool(node.facts.shape)


def _is_causal(path: list[Node], model: list[Node]) -> bool:
    kinds = {layer.kind for node in path if node.layer for layer in node.layer.lineage()}
    return (
        has_word(kinds, _CAUSAL_NAMES)
        or any(node.op in RECURRENT for node in path)
        or any(node.op in _TRIANGLES or node.option("is_causal") is True for node in model)
    )


def _is_time_first(node: Node) -> bool:
    if node.op not in SEQUENCE_LAYERS:
        return False
    # Attention transposes its own input when it is batch first.
    return node.option("8") is not True if node.op in RECURRENT else node.inputs[0].layer is not node.layer


def _shifted(context: Context, call: Site, shape: Shape) -> Fix | None:
    operands = [item for item in call.operands() if context.values_at(item.span)]
    if len(operands) != 2:
        return None
    parts = [
        _sliced(context, operands[0], shape, 3, "[:, :-1]"),
        _sliced(context, operands[1], shape, 2, "[:, 1:]"),
    ]
    return edits.fix("shift_values", "predict the next token", *parts)


def _sliced(context: Context, operand: Site, shape: Shape, rank: int, index: str) -> edits.Edits | None:
    """Slice the outermost part of an expression that still has the axes of the tokens."""
    for site in (operand.to(node) for node in ast.walk(operand.node) if isinstance(node, ast.expr)):
        for value in context.values_at(site.span)[:1]:
            if value.facts.rank == rank and (value.facts.shape or ())[:2] == shape:
                is_viewed = getattr(site.file.parent(site.node), "attr", None) == "view"
                return edits.append(site, index + ".contiguous()" * is_viewed)
    return None
