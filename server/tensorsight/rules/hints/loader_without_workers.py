from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.devices import names_device, uses_cuda
from tensorsight.rules.hints.loaders import dataset_parts, shuffled_loaders
from tensorsight.rules.queries.names import identifiers
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument


@rule("loader-without-workers", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """A training DataLoader prepares its batches in the process that feeds the GPU.

    With no workers, the GPU stands idle while each batch is read and decoded. Data that is in memory
    already, as in a `TensorDataset`, is not reported. On Windows and macOS, workers need the script's code
    under `if __name__ == "__main__":`.

    Bad:

    ```python
    def batches(photos):
        for images, labels in DataLoader(photos, batch_size=64, shuffle=True):
            yield images.cuda(), labels.cuda()
    ```

    Good:

    ```python
    def batches(photos):
        for images, labels in DataLoader(photos, batch_size=64, shuffle=True, num_workers=4, pin_memory=True):
            yield images.cuda(), labels.cuda()
    ```
    """
    for site, call in shuffled_loaders(context):
        workers = argument(call, 5, "num_workers")
        if workers and not (isinstance(workers, ast.Constant) and workers.value == 0):
            continue
        dataset = dataset_parts(site, call)
        if "TensorDataset" in identifiers(*dataset) or names_device(*dataset) or not uses_cuda(site):
            continue
        change = (
            edits.replace(site.to(workers), "4") if workers else edits.set_keyword(site, "num_workers", "4")
        )
        message = "this DataLoader has no workers, so the GPU waits while each batch is loaded"
        yield Fault(
            site.to(call.func).span,
            message,
            "no workers",
            fixes=[edits.fix("set_keyword", "use four workers", change)],
        )
