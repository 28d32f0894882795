from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note


@rule("tuple-for-tensor", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A module returns a tuple, and the whole of it is used as a tensor.

    Recurrent layers return their outputs and their state, and attention its outputs and its
    weights. That is also why they do not fit into `nn.Sequential`.

    Bad:

    ```python
    outputs = nn.LSTM(4, 8)(torch.randn(5, 2, 4))
    logits = nn.Linear(8, 2)(outputs)
    ```

    Good:

    ```python
    outputs, _ = nn.LSTM(4, 8)(torch.randn(5, 2, 4))
    logits = nn.Linear(8, 2)(outputs)
    ```
    """
    for failure in context.evidence.failures:
        call = failure.call
        if not call or call.op != Marker.TUPLE or not call.layer or not (call.stack or call.layer.stack):
            continue
        layer = call.layer
        title = f"`{layer.path}` ({layer.kind})" if layer.path else f"`{layer.kind}`"
        if layer.parent and layer.parent.kind == "Sequential" and layer.stack:
            message = f"{title} returns a tuple, which `Sequential` hands whole to the next layer"
            yield Fault(layer.stack[0], message, "returns a tuple", failure=failure)
            continue
        site = context.site((call.stack or layer.stack)[0])
        parent, unpacked = site.file.parent(site.node), None
        if isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Name):
            rest = ", _" if call.option("length") == 2 else ", *_"
            unpacked = edits.fix(
                "rewrite", "unpack the result", edits.wrap(site.to(parent.targets[0]), "", rest)[1:]
            )
        yield Fault(
            site.span,
            f"{title} returns a tuple of {call.option('length')}, which is then used as a tensor",
            "returns a tuple",
            [note(layer.stack, "the layer is built here")],
            [unpacked, edits.fix("index", "take its first item", edits.append(site, "[0]"))],
            failure=failure,
        )
