from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.hints.loops import header, scope_of, training_loops
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.syntax import calls
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import is_main_guard


@rule("unseeded-run", "hint", "source", optional=True)
def check(context: Context) -> Iterator[Fault]:
    """A training script never seeds torch.

    Initial weights, shuffling and dropout then differ from run to run, so a result or a failure cannot be
    repeated.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    for batch in torch.randn(5, 2, 4):
        model(batch).sum().backward()
    ```

    Good:

    ```python
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    for batch in torch.randn(5, 2, 4):
        model(batch).sum().backward()
    ```
    """
    loops = sorted(training_loops(context), key=lambda loop: loop.span)
    if not loops or not any(name.startswith("torch") for _, _, name in context.usage.imports):
        return
    loop, body = loops[0], loops[0].file.tree.body
    is_script = any(map(is_main_guard, body)) or any(isinstance(scope_of(item), ast.Module) for item in loops)
    if not is_script or any(_may_seed(loop.to(call)) for call in calls(loop.file.tree)):
        return
    before = [item for item in body if item.lineno < loop.span.line]
    last = next((item for item in reversed(before) if isinstance(item, ast.Import | ast.ImportFrom)), None)
    seed, imports = spell(loop.to(body[body.index(last) + 1]) if last else loop, "torch.manual_seed")
    seeding = edits.insert_after(loop.to(last), "", f"{seed}(0)") if last else None
    fix = edits.fix("insert_statement", "seed torch after the imports", seeding, imports)
    yield Fault(
        header(loop),
        "nothing in this script seeds torch, so its runs cannot be repeated",
        "unseeded",
        fixes=[fix],
    )


def _may_seed(site: Site) -> bool:
    """The call is named for seeding or is given a seed, and is not known to seed something else."""
    assert isinstance(site.node, ast.Call)
    library = (site.file.qualified(site.node.func) or "").partition(".")[0]
    return library not in ("random", "numpy", "sklearn") and has_word(
        identifiers(site.node), {"seed", "seeding", "reseed"}
    )
