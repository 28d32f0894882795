from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Layer, Node
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.training_events import parameter_ids
from tensorsight.rules.wording import note


@rule("unused-layer", "hint", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A layer of a model that trains gets no gradient, since it is never called or its result is dropped.

    Often another layer is called twice in its place, or the next line reads the wrong variable. A head that
    only some runs use is harmless, so this is a hint. The layers of a list, such as experts, are left alone.

    Bad:

    ```python
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        def forward(self, x):
            return self.first(self.first(x).relu())
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(8, 4)).sum().backward()
    optimizer.step()
    ```

    Good:

    ```python
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        def forward(self, x):
            return self.second(self.first(x).relu())
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(8, 4)).sum().backward()
    optimizer.step()
    ```
    """
    training, trace = context.training, context.trace
    if not trace or trace.status != "complete" or trace.approximate or not training.of_kind("step"):
        return
    weights: dict[Layer, list[Node]] = {}
    for node in context.evidence.nodes:
        if node.parameter_id in training.optimized and node.layer and node.facts.requires_grad:
            weights.setdefault(node.layer, []).append(node)
    used = parameter_ids(training.before_loss)
    active = {owner for node in training.trained if node.layer for owner in node.layer.lineage()}
    for layer, own in weights.items():
        owner = layer.parent
        if owner not in active or not owner or owner.from_torch or owner.from_library or not layer.stack:
            continue
        if layer in active or not used.isdisjoint(parameter_ids(own)):
            continue
        results = [user for node in own for user in context.users(node) if user.layer is layer and user.stack]
        if not (layer.takes or results):
            message = f"`{layer.path}` is never called, so it gets no gradient"
            yield Fault(layer.stack[0], message, "never called")
        elif results and not any(map(context.users, results)) and not _is_returned(context, results):
            message = f"nothing reads the result of `{layer.path}`, so it gets no gradient"
            yield Fault(results[0].stack[0], message, "never read", [note(layer.stack, "it is built here")])


def _is_returned(context: Context, results: list[Node]) -> bool:
    return any(node in results for event in context.training.of_kind("forward") for node in event.nodes)
