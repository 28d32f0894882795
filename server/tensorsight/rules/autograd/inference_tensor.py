from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Fix
from tensorsight.core.ops import COPIES
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of, symptom
from tensorsight.rules.queries.places import gradient_mode_at
from tensorsight.rules.queries.provenance import KEEPING_VALUES, follow
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import fails_here, note

# Views of an inference tensor are such tensors too.
_VIEWS = KEEPING_VALUES - COPIES


@rule("inference-tensor", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A tensor made under `inference_mode` is used in training.

    Such tensors have no version counter, so autograd cannot save them and they cannot be changed
    in place later. A cache that is filled during evaluation is the usual way for one to get there.

    Bad:

    ```python
    with torch.inference_mode():
        features = torch.randn(8, 4)
    nn.Linear(4, 2)(features).sum().backward()
    ```

    Good:

    ```python
    with torch.no_grad():
        features = torch.randn(8, 4)
    nn.Linear(4, 2)(features).sum().backward()
    ```
    """
    for failure, call in failures_of(context, "other"):
        bases = (
            follow(
                node, lambda at: at.inputs[0] if at.op in _VIEWS and at.inputs and not at.inference else None
            )[-1]
            for node in call.inputs
        )
        made = next((node for node in bases if node.inference and node.stack), None)
        if made is None or call.inference:
            continue
        mode = gradient_mode_at(context, made.stack, "inference_mode")
        yield Fault(
            mode.span if mode else made.stack[0],
            f"{context.name_of(made)} is made under `inference_mode`, and then used in training",
            "its tensors cannot be trained with",
            [note(made.stack, "made here"), fails_here(failure)],
            [mode and _use_no_grad(mode)],
            symptom(failure),
        )


def _use_no_grad(mode: Site) -> Fix | None:
    named = getattr(mode.node, "func", mode.node)
    removal: edits.Edits | None = []
    match mode.node:
        case ast.Call(args=[ast.Constant(value=True) as flag], keywords=[]):
            removal = edits.remove_argument(mode, flag)
        case ast.Call(args=[], keywords=[ast.keyword(value=ast.Constant(value=True)) as keyword]):
            removal = edits.remove_argument(mode, keyword)
        # `no_grad` takes no switch.
        case ast.Call(args=[_, *_]) | ast.Call(keywords=[_, *_]):
            return None
    is_certain = (mode.file.scopes.qualified(named) or "").startswith("torch.")
    changes = edits.rename(mode, "no_grad") or None, removal
    return edits.fix("set_mode", "use `no_grad` instead", *changes, safety="safe" if is_certain else "review")
