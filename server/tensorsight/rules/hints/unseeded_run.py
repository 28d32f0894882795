from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.hints.loops import code_of, header, scope_of, training_loops
from tensorsight.rules.rule import Fault, rule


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
    loop, code = loops[0], code_of(loops[0])
    is_script = "__main__" in code or any(isinstance(scope_of(item), ast.Module) for item in loops)
    if not is_script or "seed" in code.lower():
        return
    seed, imports = spell(loop, "torch.manual_seed")
    before = [item for item in loop.file.tree.body if item.lineno < loop.span.line]
    last = next((item for item in reversed(before) if isinstance(item, ast.Import | ast.ImportFrom)), None)
    seeding = edits.insert_after(loop.to(last), "", f"{seed}(0)") if last else None
    fix = edits.fix("insert_statement", "seed torch after the imports", seeding, imports)
    yield Fault(
        header(loop),
        "nothing in this script seeds torch, so its runs cannot be repeated",
        "unseeded",
        fixes=[fix],
    )
