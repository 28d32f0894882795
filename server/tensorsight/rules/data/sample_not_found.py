from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import symptom
from tensorsight.rules.queries.functions import method_of, returns_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import headline


@rule("sample-not-found", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A Dataset cannot give a sample that its length promises.

    A DataLoader asks for positions from 0 up to `len(dataset)`. A pandas column that has been split
    or shuffled takes them for labels, and a `__len__` may count something other than the samples.

    Bad:

    ```python
    class Rows(Dataset):
        rows = torch.ones(4, 9)

        def __len__(self):
            return self.rows.size(1)

        def __getitem__(self, at):
            return self.rows.tolist()[at][0]


    batches = list(DataLoader(Rows()))
    ```

    Good:

    ```python
    class Rows(Dataset):
        rows = torch.ones(4, 9)

        def __len__(self):
            return self.rows.size(0)

        def __getitem__(self, at):
            return self.rows.tolist()[at][0]


    batches = list(DataLoader(Rows()))
    ```
    """
    for failure in context.evidence.failures:
        if not failure.call or failure.call.op != Marker.FETCH or not failure.stack:
            continue
        site = context.site(failure.stack[0])
        cls = site.file.class_of(site.node)
        length = cls and method_of(cls, "__len__")
        counted = [site.to(item).span for item in returns_of(length)] if length else []
        message = f"the Dataset has no such sample ({failure.error}: {headline(failure)})"
        if failure.error == "IndexError" and counted:
            related = [Related(site.span, "the look-up fails here")]
            yield Fault(
                counted[0], f"this length is too large: {message}", "", related, symptom=symptom(failure)
            )
            continue
        table = site.to(site.node.value) if isinstance(site.node, ast.Subscript) else None
        by_position = table and (
            edits.rename(table, "iloc")
            if getattr(table.node, "attr", None) == "loc"
            else edits.append(table, ".iloc")
        )
        fix = edits.fix("index", "look it up by position", by_position)
        yield Fault(site.span, message, "fails here", (), [fix], symptom(failure))
