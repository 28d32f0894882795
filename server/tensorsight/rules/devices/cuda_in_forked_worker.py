from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name


@rule("cuda-in-forked-worker", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A Dataset or a collate function uses CUDA in a DataLoader's worker.

    On Linux the workers are forked, and a forked process cannot use the CUDA that its parent has
    started. It shows as "Cannot re-initialize CUDA in forked subprocess", or from native libraries
    as an initialisation error or a launch failure. Move the batch in the training loop.

    Bad:

    ```python
    def collate(rows):
        return torch.stack(rows).to("cuda")

    model = nn.Linear(4, 1).to("cuda")
    for batch in DataLoader(torch.randn(8, 4), collate_fn=collate, num_workers=2):
        model(batch)
    ```

    Good:

    ```python
    def collate(rows):
        return torch.stack(rows)

    model = nn.Linear(4, 1).to("cuda")
    for batch in DataLoader(torch.randn(8, 4), collate_fn=collate, num_workers=2):
        model(batch.to("cuda"))
    ```
    """
    by_loader: dict[Span, dict[Span, Site]] = defaultdict(dict)
    for event in context.training.of_kind("worker_cuda"):
        if event.stack and event.nodes[0].stack:
            by_loader[event.nodes[0].stack[0]][event.stack[0]] = context.site(event.stack[0])
    for built, places in by_loader.items():
        first, *others = places.values()
        loader = context.site(built)
        kept = [
            receiver(site) if called_name(site.node) in ("to", "cuda") else None for site in places.values()
        ]
        stay = [
            value and [Edit(Span(*value.span.end[:3], *span[3:]), "")]
            for value, span in zip(kept, places, strict=True)
        ]
        change = edits.set_keyword(loader, "num_workers", "0")
        fix = edits.fix("set_keyword", "load in the main process", change)
        fixes = [edits.fix("move_to_device", "leave the data on the CPU in the worker", *stay), fix]
        related = [
            Related(built, "the workers are asked for here"),
            *(Related(site.span, "also here") for site in others),
        ]
        message = "this uses CUDA in a forked DataLoader worker, where CUDA cannot start"
        # Only a trace can tell whether the loop moves the batch itself.
        fixes = fixes if context.trace else fixes[::-1]
        yield Fault(first.span, message, "runs in a worker", related, fixes, first.span)
