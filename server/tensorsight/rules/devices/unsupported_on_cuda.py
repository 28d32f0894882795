from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.suspects import NoCudaKernel
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.casts import cast
from tensorsight.rules.queries.provenance import dtype_path, last_placed
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title


@rule("unsupported-on-cuda", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """An op that works on the CPU has no CUDA kernel, or none for this dtype.

    Matrix products, convolutions and pooling take integers only on the CPU, and so does the
    resizing of uint8 images.

    Bad:

    ```python
    edges = torch.eye(4, dtype=torch.long, device="cuda")
    paths = edges @ edges
    ```

    Good:

    ```python
    edges = torch.eye(4, dtype=torch.long, device="cuda")
    paths = edges.float() @ edges.float()
    ```
    """
    for failure in context.evidence.failures:
        call = failure.call
        if call and call.inputs and failure.stack and failure.has(NoCudaKernel):
            yield _fault(context, failure, call)


def _fault(context: Context, failure: Failure, call: Node) -> Fault:
    first, site = call.inputs[0], context.site(failure.stack[0])
    operands = [context.expression_for(node, failure.stack) for node in call.inputs]
    places = list(dict.fromkeys(filter(None, operands)))
    # An operand that is given twice is found once.
    places += [
        twin for place in places for twin in site.operands() if twin.text == place.text and twin != place
    ]
    casts = [cast(place, "float32") for place in places] if first.facts.dtype != "float32" else []
    title = "compute it on the CPU"
    fix = edits.fix("move_to_device", title, *(edits.append(place, ".cpu()") for place in places))
    fixes = [edits.combined("cast", "compute it in float32", *casts), fix]
    made = note(last_placed(dtype_path(first)).stack, f"{first.facts.dtype} from here")
    message = f"{op_title(call)} takes {first.facts.dtype} on the CPU, but not on CUDA"
    return Fault(site.span, message, "no CUDA kernel", [made], fixes, failure=failure)
