from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.ops import Marker
from tensorsight.rules.context import Context
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.failures import failures_of
from tensorsight.rules.queries.origins import chain
from tensorsight.rules.queries.sizes import SizeOrigin
from tensorsight.rules.rule import Fault, rule


@rule("heads-do-not-divide", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """An attention layer's width is not a multiple of its number of heads.

    Each head gets an equal share of the width, so the layer cannot be built.

    Bad:

    ```python
    attention = nn.MultiheadAttention(100, 8)
    ```

    Good:

    ```python
    attention = nn.MultiheadAttention(100, 10)
    ```
    """
    for failure, call in failures_of(context, "other"):
        width, heads = call.option("0", "embed_dim"), call.option("1", "num_heads")
        if (
            call.op != Marker.ATTENTION
            or type(width) is not int
            or type(heads) is not int
            or not failure.stack
        ):
            continue
        if heads <= 0 or width <= 0 or width % heads == 0:
            continue
        holding = numbers.arguments_holding(context, failure.stack, heads)
        origin = SizeOrigin(
            call,
            failure.stack,
            heads,
            chain(context, holding[0], failure.stack[1:]) if holding else [],
        )
        nearest = min(
            (count for count in range(1, min(width, 4 * heads) + 1) if width % count == 0),
            key=lambda count: abs(count - heads),
        )
        yield Fault(
            origin.span or failure.stack[0],
            f"{heads} heads do not divide a width of {width}; {nearest} would",
            fixes=list(resize_fixes(context, origin, nearest)),
            failure=failure,
        )
