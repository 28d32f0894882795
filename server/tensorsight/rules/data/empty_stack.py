from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix, Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.failures import symptom
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument


@rule("empty-stack", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """`stack` or `cat` is given an empty list.

    It cannot know what shape to give. This often waits for one rare sample, such as an image whose
    boxes are all cropped away.

    Bad:

    ```python
    for limit in (9, 0):
        kept = [box for box in torch.rand(3, 4) if box.max() < limit]
        boxes = torch.stack(kept)
    ```

    Good:

    ```python
    for limit in (9, 0):
        kept = [box for box in torch.rand(3, 4) if box.max() < limit]
        boxes = torch.stack(kept) if kept else torch.empty(0, 4)
    ```
    """
    for failure in context.evidence.failures:
        call = failure.call
        if (
            not call
            or call.op not in ("stack", "cat")
            or call.option("0", "tensors") != ()
            or not failure.stack
        ):
            continue
        site = context.site(failure.stack[0])
        given = argument(site.node, 0, "tensors") if isinstance(site.node, ast.Call) else None
        items = site.to(given or site.node)
        scope = site.file.function_of(site.node) or site.file.tree
        built = [
            Related(site.to(value).span, "the list is built here")
            for value in numbers.assigned_values(site, items.text, scope)
        ]
        earlier = next((node for node in context.ops((call.op,)) if node.stack[0] == site.span), None)
        fix = _guarded(site, items, earlier) if earlier and isinstance(given, ast.Name) else None
        when = " this time" if earlier else ""
        message = f"{items.quoted('the list')} is empty{when}, so `{call.op}` has nothing to join"
        yield Fault(site.span, message, "fails here", built[:1], [fix], symptom(failure))


def _guarded(site: Site, items: Site, earlier: Node) -> Fix | None:
    """An empty tensor that is like the results so far."""
    facts, dim = earlier.facts, earlier.option("1", "dim", default=0)
    sizes = list(facts.shape or ())
    sizes[dim] = 0
    module, imports = spell(site, "torch")
    arguments = [*map(str, sizes)]
    arguments += [f"dtype={module}.{facts.dtype}"] * (facts.dtype != "float32")
    if facts.device not in ("cpu", None):
        return None
    guard = edits.operate(site, f" if {items.text} else {module}.empty({', '.join(arguments)})")
    return edits.fix("rewrite", "give an empty tensor for an empty list", guard, imports)
