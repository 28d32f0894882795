from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.devices import names_device
from tensorsight.rules.hints.loops import calls_of, is_inside, training_loops
from tensorsight.rules.rule import Fault, rule

_TRANSFERS = ("torch.Tensor.to", "torch.Tensor.cuda", "?.to", "?.cuda")


@rule("repeated-transfer", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """A tensor that a training loop never changes is copied to the GPU on every step.

    `.to()` returns a copy and leaves the original where it was, so the next step copies it again.

    Bad:

    ```python
    scale, weight = torch.rand(4), torch.ones(4, device="cuda", requires_grad=True)
    for step in range(100):
        (weight * scale.to("cuda")).sum().backward()
    ```

    Good:

    ```python
    scale, weight = torch.rand(4).to("cuda"), torch.ones(4, device="cuda", requires_grad=True)
    for step in range(100):
        (weight * scale).sum().backward()
    ```
    """
    for loop in training_loops(context):
        transfers = [
            (site, call) for site, call in calls_of(context, *_TRANSFERS) if is_inside(site, loop.node)
        ]
        names = [node for node in ast.walk(loop.node) if isinstance(node, ast.Name)] if transfers else []
        moved = {call.func.value for _, call in transfers if isinstance(call.func, ast.Attribute)}
        assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        # Any other use of a tensor may change it, or need it where it is.
        used_otherwise = {name.id for name in names if name not in moved}
        for site, call in transfers:
            match call.func:
                case ast.Attribute(value=ast.Name(id=name)) if name not in used_otherwise:
                    reads = {node.id for node in ast.walk(call) if isinstance(node, ast.Name)}
                    if (
                        reads & assigned
                        or not (call.func.attr == "cuda" or names_device(*call.args, *call.keywords))
                        or isinstance(site.file.parent(call), ast.Expr)
                    ):
                        continue
                    hoisted = edits.insert_before(loop, f"{name} = {site.text}")
                    change = edits.replace(site, name)
                    fix = edits.fix("move_statement", "move it once, before the loop", hoisted, change)
                    message = (
                        f"`{name}` does not change in the loop, and is copied to the device on every step"
                    )
                    yield Fault(site.span, message, "copied again", fixes=[fix])
