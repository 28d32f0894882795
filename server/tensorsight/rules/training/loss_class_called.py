from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.source import Edit
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.rule import Fault, rule

_LOSS_CLASSES = frozenset(
    f"torch.nn.{name}Loss"
    for name in ("CrossEntropy", "NLL", "MSE", "L1", "SmoothL1", "Huber", "BCE", "BCEWithLogits", "KLDiv")
)
_OPTIONS = frozenset({"average", "reduce", "reduction", "weight"})


@rule("loss-class-called", "error", "source")
def check(context: Context) -> Iterator[Fault]:
    """A loss class is given the prediction and the target, as if it were a function.

    The constructor takes them for its options, and fails with "Boolean value of Tensor with more
    than one value is ambiguous".

    Bad:

    ```python
    logits, labels = torch.randn(4, 3), torch.tensor([0, 1, 2, 0])
    loss = nn.CrossEntropyLoss(logits, labels)
    ```

    Good:

    ```python
    logits, labels = torch.randn(4, 3), torch.tensor([0, 1, 2, 0])
    loss = nn.CrossEntropyLoss()(logits, labels)
    ```
    """
    for file, call, name in context.usage.calls:
        match call:
            case ast.Call(args=[first, second], keywords=[]) if name in _LOSS_CLASSES:
                if _is_option(first) or _is_option(second):
                    continue
                site = Site(file, call)
                change = [Edit(file.span(call.func).end, "()")]
                fix = edits.fix("rewrite", "build the loss, then call it", change)
                message = f"`{file.text(call.func)}` is a class: this builds a loss, and computes none"
                yield Fault(
                    site.span, message, "tensors given to the constructor", fixes=[fix], symptom=site.span
                )


def _is_option(given: ast.expr) -> bool:
    return isinstance(given, ast.Constant | ast.Starred) or has_word(identifiers(given), _OPTIONS)
