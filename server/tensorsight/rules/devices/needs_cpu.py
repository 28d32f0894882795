from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import WrongDevice
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import failures_of, suspects, symptom
from tensorsight.rules.queries.provenance import device_path, last_placed
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.shared_faults import numpy_conversion_fault
from tensorsight.rules.wording import fails_here, note
from tensorsight.static.syntax.tree import argument


@rule("needs-cpu", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A CUDA tensor is given to something that works only on the CPU.

    NumPy cannot read GPU memory, `pack_padded_sequence` wants its lengths on the CPU, and only CPU
    memory can be pinned.

    Bad:

    ```python
    values = torch.ones(4, device="cuda").numpy()
    ```

    Good:

    ```python
    values = torch.ones(4, device="cuda").cpu().numpy()
    ```
    """
    for failure, call in failures_of(context, "device"):
        for suspect, tensor in suspects(failure, WrongDevice):
            if suspect.device != "cpu" or not failure.stack:
                continue
            problem = f"is on {tensor.facts.device}"
            if call.op == "numpy":
                yield from filter(None, [numpy_conversion_fault(context, failure, tensor, problem)])
            elif call.op == "pin_memory":
                yield _pinned(context, failure, tensor)
            elif call.op == "pack_padded_sequence":
                used, name = (
                    context.expression_for(tensor, failure.stack),
                    context.name_of(tensor, failure.stack, "lengths"),
                )
                title = "add `.cpu()`"
                fix = used and edits.fix(
                    "move_to_device", title, edits.append(used, ".cpu()"), safety="safe", subject=".cpu()"
                )
                moved_at = note(last_placed(device_path(tensor)).stack, "moved here")
                message = f"{name} {problem}, but `pack_padded_sequence` needs its lengths on the CPU"
                span = used.span if used else failure.stack[0]
                yield Fault(span, message, problem, [moved_at], [fix], symptom(failure))


def _pinned(context: Context, failure: Failure, tensor: Node) -> Fault:
    batch = next((node for node in device_path(tensor) if node.op == Marker.BATCH), None)
    site = context.site((batch.stack if batch and batch.stack else failure.stack)[0])
    flag = argument(site.node, None, "pin_memory") if isinstance(site.node, ast.Call) else None
    title = "turn pinning off"
    fix = flag and edits.fix("set_keyword", title, edits.replace(site.to(flag), "False"), safety="safe")
    related = [note(last_placed(device_path(tensor)).stack, "moved to the GPU here"), fails_here(failure)]
    subject = "the batches are" if flag else "this tensor is"
    message = f"{subject} already on {tensor.facts.device}, and cannot be pinned"
    return Fault(
        (site.to(flag) if flag else site).span, message, "", related, [fix or None], symptom(failure)
    )
