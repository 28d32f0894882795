from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Layer, Node
from tensorsight.core.ops import PERMUTES, RECURRENT, Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.provenance import size_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, shape_text
from tensorsight.static.syntax.tree import called_name


@rule("batch-read-as-time", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A recurrent or attention layer takes the batch dimension for the sequence.

    These layers expect `[time, batch, features]` unless they are built with `batch_first=True`.
    Given the other order they run, and mix the samples of a batch. It is reported when that
    dimension comes from a DataLoader's batch, or when the code then takes the last step as `[:, -1]`.

    Bad:

    ```python
    rnn = nn.GRU(4, 8)
    for (x,) in DataLoader(TensorDataset(torch.randn(6, 5, 4)), batch_size=3):
        outputs, _ = rnn(x)
    ```

    Good:

    ```python
    rnn = nn.GRU(4, 8, batch_first=True)
    for (x,) in DataLoader(TensorDataset(torch.randn(6, 5, 4)), batch_size=3):
        outputs, _ = rnn(x)
    ```
    """
    reported = set()
    for node in context.ops(RECURRENT, ("multi_head_attention_forward",)):
        data, layer = node.inputs[0], node.layer
        shape = data.facts.shape or ()
        if node.output or not layer or not layer.from_torch or not layer.stack or layer.stack in reported:
            continue
        # Attention transposes its own input when it is batch first.
        is_batch_first = node.option("8") is True if node.op in RECURRENT else data.layer is layer
        if is_batch_first or len(shape) != 3 or len({shape[0], shape[1], 1}) < 3:
            continue
        path = size_path(data, 0)
        from_loader = path[-1][0].op == Marker.BATCH and path[-1][1] == 0 and all(at == 0 for _, at in path)
        if from_loader or _takes_last_along_batch(context, node):
            reported.add(layer.stack)
            yield _fault(context, node, layer)


def _takes_last_along_batch(context: Context, output: Node) -> bool:
    pending, seen = [output], {output}
    for node in pending:
        for user in context.users(node):
            if user.op == "getitem" and user.option("1") in ((":", -1), (":", -1, ":")):
                return True
            same_layout = (user.facts.shape or ())[:2] == (output.facts.shape or ())[:2]
            if same_layout and user.op not in PERMUTES and user not in seen:
                seen.add(user)
                pending.append(user)
    return False


def _fault(context: Context, node: Node, layer: Layer) -> Fault:
    site, shape = context.site(layer.stack[0]), node.inputs[0].facts.shape or ()
    # A stack of encoder layers holds copies, made from the layer that the user built.
    originals = [
        item
        for item in context.evidence.layers
        if item.kind == (layer.parent and layer.parent.kind) and item.stack != layer.stack and item.from_torch
    ]
    if (called_name(site.node) or "") in ("TransformerEncoder", "TransformerDecoder") and originals:
        site = context.site(originals[0].stack[0])
    return Fault(
        site.span,
        f"this layer reads {shape_text(shape)} as {shape[0]} steps of a batch of {shape[1]}, "
        f"but the {shape[0]} are the samples",
        "not batch first",
        [note(node.stack, "it runs here")],
        [edits.fix("set_keyword", "pass `batch_first=True`", edits.set_keyword(site, "batch_first", "True"))],
    )
