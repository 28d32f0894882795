from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import LOOPS, enclosing
from tensorsight.rules.rule import Fault, rule

_VANISHED = 1e-4


@rule("learning-rate-vanishes", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A scheduler steps with every batch, and soon leaves no learning rate.

    A decay that is meant for each epoch is then applied hundreds of times in one. It is reported
    when the rate is below a ten-thousandth of its peak for the whole second half of the run.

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
    events = context.training.events
    if context.training.of_kind("gap"):  # how long the run is, is not known
        return
    for positions in context.training.by_place("schedule"):
        rates, site = [events[at].rate for at in positions], context.site(events[positions[0]].stack[0])
        late = rates[len(rates) // 2 :]
        if len(late) < 4 or not 0 < max(late) <= _VANISHED * max(rates):
            continue
        inner = enclosing(site, *LOOPS)
        in_epochs = inner and (enclosing(inner, *LOOPS) or len(events[positions[0]].stack) > 1)
        if not inner or not in_epochs or "epoch" in inner.text.partition(":")[0].lower():
            continue
        per_epoch = edits.delete_statement(site), edits.insert_after(inner, site.statement.text)
        message = (
            f"this steps with every batch, "
            f"so the learning rate falls from {max(rates):.2g} to {late[0]:.2g} in half the run"
        )
        yield Fault(
            site.span,
            message,
            "in the inner loop",
            fixes=[edits.fix("move_statement", "step once in each epoch", *per_epoch)],
        )
