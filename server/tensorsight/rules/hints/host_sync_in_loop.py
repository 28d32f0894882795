from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.devices import uses_device
from tensorsight.rules.hints.loops import calls_of, is_inside, is_unconditional, loop_of, training_loops
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name

_READS = tuple(f"{owner}.{method}" for owner in ("torch.Tensor", "?") for method in ("item", "cpu", "tolist"))
_WAITS = ("torch.cuda.synchronize", "torch.cuda.empty_cache")


@rule("host-sync-in-loop", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """Every step of a training loop waits for the GPU.

    `.item()`, `.cpu()` and `.tolist()` block until all queued work is done, so the next batch cannot be
    prepared meanwhile. Keep running sums on the device, and read them every so often.

    Bad:

    ```python
    weight, total = torch.ones(4, device="cuda", requires_grad=True), 0.0
    for step in range(100):
        loss = weight.square().sum()
        loss.backward()
        total += loss.item()
    ```

    Good:

    ```python
    weight, total = torch.ones(4, device="cuda", requires_grad=True), 0.0
    for step in range(100):
        loss = weight.square().sum()
        loss.backward()
        total += loss.detach()
    ```
    """
    waits = list(calls_of(context, *_READS, *_WAITS))
    for loop in training_loops(context):
        inside = [(site, call) for site, call in waits if is_inside(site, loop.node)]
        always = [
            (site, call)
            for site, call in inside
            if loop_of(site) == loop and is_unconditional(site, loop.node)
        ]
        if not always or not uses_device(loop):
            continue
        (site, call), *others = sorted(always, key=lambda pair: pair[0].span)
        is_summed = called_name(call) == "item" and isinstance(site.statement.node, ast.AugAssign)
        change = edits.rename(site, "detach") if is_summed else None
        yield Fault(
            site.span,
            f"{site.quoted('this call')} makes every training step wait for the GPU",
            "waits for the GPU",
            [Related(other.span, "this waits too") for other, _ in others],
            [edits.fix("replace_call", "keep the sum on the device", change)],
        )
