from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Related
from tensorsight.core.ops import Marker
from tensorsight.core.source import Span
from tensorsight.core.sweeps import OddSample, odd_sample_of
from tensorsight.rules.context import Context
from tensorsight.rules.queries.functions import returns_of
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import headline


@rule("bad-sample", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A sample that a shortened loop skipped cannot be loaded, or does not have the shape of the others.

    After the trace, the rest of each data set is read without the model, for `sweep-time` seconds. An odd
    sample is reported only if its batch then fails in a second trace. A label out of range, another dtype
    or a NaN is reported by the rule for that fault, with the sample's index.

    Bad:

    ```python
    class Photos(Dataset):
        def __len__(self):
            return 60_000

        def __getitem__(self, at):
            return torch.zeros(1 if at == 30_003 else 3, 4, 4)


    model = nn.Conv2d(3, 1, 3)
    optimizer = torch.optim.AdamW(model.parameters())
    for images in DataLoader(Photos(), batch_size=2):
        optimizer.zero_grad()
        model(images).mean().backward()
        optimizer.step()
    ```

    Good:

    ```python
    class Photos(Dataset):
        def __len__(self):
            return 60_000

        def __getitem__(self, at):
            return torch.zeros(1 if at == 30_003 else 3, 4, 4).expand(3, 4, 4)


    model = nn.Conv2d(3, 1, 3)
    optimizer = torch.optim.AdamW(model.parameters())
    for images in DataLoader(Photos(), batch_size=2):
        optimizer.zero_grad()
        model(images).mean().backward()
        optimizer.step()
    ```
    """
    for node in context.ops([Marker.SWEPT]):
        odd = odd_sample_of(node)
        for failure in context.evidence.failures if node.option("has_failed") else ():
            # `sample-not-found` has a fix for a table that is looked up by label.
            is_by_label = failure.call and failure.call.op == Marker.FETCH and failure.error == "KeyError"
            is_uneven = failure.call and failure.call.op == Marker.COLLATE
            if is_uneven or (odd.kind in ("error", "shape") and not is_by_label):
                yield _fault(context, node, odd, failure)


def _fault(context: Context, node: Node, odd: OddSample, failure: Failure) -> Fault:
    span, error = _handed_out(context, node.stack[0], odd), f"{failure.error}: {headline(failure)}"
    if odd.kind not in ("shape", "dtype") or odd.sample is None:
        verb = "cannot be loaded" if odd.kind == "error" else "fails"
        return Fault(span, f"{odd.name} {verb}: {error.removesuffix(': ')}", failure=failure)
    key = f"`{odd.field[-1]}`" if odd.field and type(odd.field[-1]) is str else ""
    if not odd.found:
        return Fault(span, f"{odd.name} has no {key}, which the others have", failure=failure)
    subject = f"{key} of {odd.name}" if key else odd.name
    message = f"{subject} is {odd.found}, where the others are {odd.usual}"
    return Fault(span, message, odd.found, [_size_origin(context, failure, odd)], failure=failure)


def _handed_out(context: Context, place: Span, odd: OddSample) -> Span:
    """The part of what `__getitem__` returns that is odd, if `place` is the first line of that method."""
    site = context.site(place)
    methods = (
        item
        for item in ast.walk(site.file.tree)
        if isinstance(item, ast.FunctionDef) and item.name == "__getitem__" and item.lineno == place.line
    )
    method = next(methods, None)
    returned = returns_of(method) if method else []
    if len(returned) != 1:
        return place
    value = returned[0]
    for key in odd.field:
        if isinstance(value, ast.Tuple | ast.List) and type(key) is int and key < len(value.elts):
            value = value.elts[key]
        elif isinstance(value, ast.Dict):
            pairs = zip(value.keys, value.values, strict=True)
            value = next((item for name, item in pairs if getattr(name, "value", None) == key), value)
    return site.to(value).span


def _size_origin(context: Context, failure: Failure, odd: OddSample) -> Related | None:
    samples = failure.call.inputs if failure.call and failure.call.op == Marker.COLLATE else ()
    shapes = {str(list(item.facts.shape or ())): item for item in samples}
    if odd.found not in shapes or odd.usual not in shapes:
        return None
    sizes = zip(shapes[odd.found].facts.shape or (), shapes[odd.usual].facts.shape or (), strict=False)
    axis = next((at for at, (own, usual) in enumerate(sizes) if own != usual), None)
    span = None if axis is None else size_origin(context, shapes[odd.found], axis).span
    return span and Related(span, f"{odd.found} gets its size here")
