from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.suspects import InconsistentWrapper
from tensorsight.rules.context import Context
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title, shape_text


@rule("inconsistent-wrapper", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A tensor subclass or wrapper gives one size from `.shape`, and another from `.size()`.

    Printing shows one of them and torch's layers read the other, so the error seems to contradict
    what was printed.

    Bad:

    ```python
    class Remote(torch.Tensor):
        shape = property(lambda self: self.payload.shape)


    handle = torch.empty(0).as_subclass(Remote)
    handle.payload = torch.randn(5, 2, 1)
    nn.GRU(1, 4)(handle)
    ```

    Good:

    ```python
    class Remote(torch.Tensor):
        pass


    handle = torch.randn(5, 2, 1).as_subclass(Remote)
    nn.GRU(1, 4)(handle)
    ```
    """
    for failure in context.evidence.failures:
        for suspect in failure.suspects:
            if isinstance(suspect, InconsistentWrapper) and failure.call and failure.stack:
                kind, shape, size, spans = suspect.kind, suspect.shape, suspect.size, suspect.places
                operand = failure.call.operand(suspect.role)
                yield Fault(
                    spans[0] if spans else failure.stack[0],
                    f"a `{kind}` has the `.shape` {shape_text(shape)} but the `.size()` {shape_text(size)}, "
                    f"so {op_title(failure.call)} fails on it",
                    "the two answers part here",
                    [
                        *(Related(span, "the other answer is given here") for span in spans[1:]),
                        note(operand.stack if operand else None, "it is made here"),
                    ],
                    failure=failure,
                )
