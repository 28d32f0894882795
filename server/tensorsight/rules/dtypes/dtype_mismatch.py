from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.facts import FLOAT_DTYPES
from tensorsight.core.findings import Related
from tensorsight.core.ops import ARITHMETIC, CONVERSIONS, FACTORIES, LIKE_FACTORIES, LOSSES
from tensorsight.core.suspects import WrongDtype
from tensorsight.rules.context import Context
from tensorsight.rules.fixes.buffers import as_buffer
from tensorsight.rules.fixes.casts import CHOSEN_PRECISIONS, cast, cast_like, retype_at_origin
from tensorsight.rules.queries.failures import failures_of, suspects, symptom
from tensorsight.rules.queries.places import attribute_holding
from tensorsight.rules.queries.provenance import dtype_path, is_weight, last_placed, numpy_dtype
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import fails_here, note, op_title

_PROMOTING = ARITHMETIC | LOSSES | {"cat", "stack", "where"}


@rule("dtype-mismatch", "error", "both", generality=1)
def check(context: Context) -> Iterator[Fault]:
    """A tensor has a dtype that the op it reaches cannot take.

    The finding is placed where the dtype was decided, which for float64 is usually where NumPy or
    pandas data became a tensor. Where float64 data only promotes a float32 training computation,
    it is a warning: the step is much slower on a GPU, and some losses then fail in backward with
    "Found dtype Double". An explicit `.double()` or `dtype=` counts as intended. A fix for half or double
    precision takes the dtype from a tensor in scope, as in `dtype=x.dtype`.

    Bad:

    ```python
    features = torch.from_numpy(np.random.rand(8, 4))
    logits = nn.Linear(4, 2)(features)
    ```

    Good:

    ```python
    features = torch.from_numpy(np.random.rand(8, 4)).float()
    logits = nn.Linear(4, 2)(features)
    ```
    """
    reported = set()
    for failure, call in failures_of(context, "dtype"):
        ranked = sorted(suspects(failure, WrongDtype), key=partial(_unlikelihood, call))
        faults = [_mismatch(context, failure, call, operand, suspect.dtype) for suspect, operand in ranked]
        if fault := next(filter(None, faults), None):
            reported.add(fault.span)
            yield fault
    in_backward = {
        item.call.stack: item for item in context.evidence.failures if item.in_backward and item.call
    }
    for node in sorted(context.ops(_PROMOTING), key=lambda node: node.stack not in in_backward):
        fault = _promotion(context, node, in_backward.get(node.stack))
        if fault and fault.span not in reported:
            reported.add(fault.span)
            yield fault


def _unlikelihood(call: Node, pair: tuple[WrongDtype, Node]) -> tuple[bool, ...]:
    suspect, operand = pair
    return (
        _is_written(call, operand) and last_placed(dtype_path(operand)).op not in FACTORIES | LIKE_FACTORIES,
        is_weight(operand),
        _loses_precision(call, operand, suspect.dtype),
        _is_asked_for(operand) and operand.facts.dtype in CHOSEN_PRECISIONS,
        suspect.dtype == "float64",
        operand.facts.requires_grad is True,
        suspect.dtype not in ("float32", "int64"),
    )


def _loses_precision(call: Node, operand: Node, wanted: str) -> bool:
    """A loss is computed in float32 at least, and a float64 that was asked for is meant."""
    if operand.facts.dtype == "float64" and wanted in FLOAT_DTYPES:
        origin = last_placed(dtype_path(operand))
        return origin.op == "double" or (origin.op not in CONVERSIONS and origin.option("dtype") is not None)
    return call.op in LOSSES and operand.facts.dtype == "float32" and wanted in ("float16", "bfloat16")


def _is_asked_for(operand: Node) -> bool:
    origin = last_placed(dtype_path(operand))
    return origin.op in FACTORIES and origin.option("dtype") is not None


def _is_written(call: Node, operand: Node) -> bool:
    """A cast of it on the spot would make a copy, and the write would be lost."""
    return call.in_place and operand is call.inputs[0]


def _origin(operand: Node) -> Node:
    """float64 is followed to where it entered; other floats, to where two precisions were mixed."""
    path = dtype_path(operand)
    if operand.facts.dtype != "float64":
        for node in path:
            if node.stack and len({source.facts.dtype for source in node.inputs} & FLOAT_DTYPES) > 1:
                return node
    return last_placed(path)


def _entry(context: Context, origin: Node) -> str:
    name = context.name_of(origin, (), context.site(origin.stack[0]).quoted())
    return f"{name} is {origin.facts.dtype}" + (" (from NumPy)" if numpy_dtype(origin) else "")


def _mismatch(context: Context, failure: Failure, call: Node, operand: Node, wanted: str) -> Fault | None:
    origin = _origin(operand)
    others = [other for other in call.inputs if other is not operand and other.facts.dtype == wanted]
    place = origin.stack or failure.stack or next((other.stack for other in others if other.stack), ())
    if not place:
        return None
    used = None if _is_written(call, operand) else context.expression_for(operand, failure.stack)
    subject = _entry(context, origin) if origin.stack else f"the input is {operand.facts.dtype}"
    # `half()` converts parameters and buffers, and leaves other attributes behind.
    stored = attribute_holding(context, dtype_path(operand)) if wanted in ("float16", "bfloat16") else None
    like = context.expression_for(others[0], failure.stack) if others else None
    varies = like and len({value.facts.dtype for value in context.values_at(like.span)}) > 1
    casts = list(retype_at_origin(context, origin, wanted)) if origin.stack else []
    # Where the origin could only name the precision, it is better to follow the other operand here.
    if varies or (wanted in CHOSEN_PRECISIONS and not any(casts[:1])):
        casts.insert(0, used and like and cast_like(used, like))
    return Fault(
        stored.span if stored else place[0],
        f"{subject}, but {op_title(call)} needs {wanted}",
        f"{operand.facts.dtype} from here",
        [*(_other_side(context, other) for other in others[:1])],
        [stored and as_buffer(stored), *casts, used and cast(used, wanted)],
        failure=failure,
    )


def _other_side(context: Context, other: Node) -> Related | None:
    origin = last_placed(dtype_path(other))
    return note(origin.stack, f"{context.name_of(origin, (), 'the other side')} is {other.facts.dtype}")


def _promotion(context: Context, node: Node, failure: Failure | None) -> Fault | None:
    double = next(
        (item for item in node.inputs if item.facts.dtype == "float64" and item.facts.rank != 0), None
    )
    single = next((item for item in node.inputs if item.facts.dtype == "float32"), None)
    if double is None or single is None or node.in_place:
        return None
    origin = last_placed(dtype_path(double))
    accidental = origin.op in CONVERSIONS and (
        origin.option("dtype") is None or not context.values_at(origin.stack[0])
    )
    trains = node.facts.requires_grad or (node.op in LOSSES and node.grad_enabled and not context.trace)
    if not origin.stack or not (failure or (accidental and trains)):
        return None
    effect = "backward fails" if failure else "the training step is promoted to float64"
    return Fault(
        origin.stack[0],
        f"{_entry(context, origin)} and meets float32 in {op_title(node)}, so {effect}",
        "float64 from here",
        [
            note(node.stack, f"it meets float32 {context.name_of(single, node.stack, 'values')} here"),
            fails_here(failure) if failure else None,
        ],
        list(retype_at_origin(context, origin, "float32")),
        symptom(failure) if failure else node.stack[0],
        "error" if failure else "warning",
    )
