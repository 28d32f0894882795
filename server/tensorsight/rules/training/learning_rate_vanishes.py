from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.names import counts_epochs
from tensorsight.rules.queries.places import LOOPS, enclosing
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import is_main_guard

_VANISHED = 1e-4
_COUNTING = (ast.Mod, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn, ast.NotEq)


@rule("learning-rate-vanishes", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A scheduler steps with every batch, and soon leaves no learning rate.

    A decay that is meant for each epoch is then applied hundreds of times in one. It is reported
    when the rate is below a ten-thousandth of its peak for the whole second half of the run. Where
    a trace cuts loops, the rate is worked out from the scheduler's formula for the steps that were skipped.

    Bad:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.1)
    for epoch in range(2):
        for x in torch.randn(8, 2, 4):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
            scheduler.step()
    ```

    Good:

    ```python
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.1)
    for epoch in range(2):
        for x in torch.randn(8, 2, 4):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
        scheduler.step()
    ```
    """
    for schedule in context.ops((Marker.SCHEDULE,)):
        curve, sites = schedule.option("rates"), list(map(context.site, schedule.stack))
        peak, late = max(rate for _, rate in curve), [rate for done, rate in curve if done >= 0.5]
        # A schedule that goes straight to zero has an end of its own. A decay only underflows.
        decays = any(0 < rate <= _VANISHED * peak for _, rate in curve)
        if len(late) < 4 or max(late) > _VANISHED * peak or not decays:
            continue
        site, inner = sites[0], enclosing(sites[0], *LOOPS)
        if not inner or not (enclosing(inner, *LOOPS) or len(sites) > 1) or counts_epochs(inner.node):
            continue
        if schedule.option("projected") and not all(map(_runs_every_time, sites)):
            continue
        per_epoch = edits.delete_statement(site), edits.insert_after(inner, site.statement.text)
        message = (
            f"this steps with every batch, "
            f"so the learning rate falls from {peak:.2g} to {late[0]:.2g} in half the run"
        )
        yield Fault(
            site.span,
            message,
            "in the inner loop",
            fixes=[edits.fix("move_statement", "step once in each epoch", *per_epoch)],
        )


def _runs_every_time(site: Site) -> bool:
    """Whether skipped iterations would have got here too: no counter decides it, and no loop ends early."""
    for outer in site.file.ancestors(site.node):
        if isinstance(outer, LOOPS):
            if any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(outer)):
                return False
        elif isinstance(outer, ast.If | ast.IfExp) and not is_main_guard(site.file.statement_of(outer)):
            if any(isinstance(node, _COUNTING) for node in ast.walk(outer.test)):
                return False
    return True
