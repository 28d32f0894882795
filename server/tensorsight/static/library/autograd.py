"""What autograd saves, what overwrites it, and what a backward pass would meet."""

from __future__ import annotations

from tensorsight.core.evidence import Failure, Node, Overwrite
from tensorsight.core.facts import INTEGER_DTYPES
from tensorsight.core.ops import LOSSES, RECURRENT, Marker
from tensorsight.core.suspects import FreedGraph, WrongDtype
from tensorsight.static.domain.machine import NO_FACTS, Flow
from tensorsight.static.domain.values import Arguments, Saver, Tensor
from tensorsight.static.library.table import OPS


def save(flow: Flow, saves: str, operands: list[Tensor], result: Tensor, in_place: bool) -> None:
    if not result.learns or flow.modes.autocast or not operands:
        return
    if saves == "output":
        kept = [result]
    elif in_place:  # the op keeps a copy of what it is about to overwrite
        kept = operands[1:2] if saves == "both" else []
    elif saves == "input":
        kept = operands[:1]
    else:
        kept = [
            own
            for own, other in zip(operands[:2], operands[1::-1], strict=True)
            if other.learns and len(operands) > 1
        ]
    for tensor in kept:
        if tensor.node.inference and not flow.modes.inference and result.facts.requires_grad:
            flow.fail(Failure("", "", result.node.stack, result.node))
        saver = Saver(result.node, tensor.node, flow.model_call)
        flow.store(vars(tensor.memory), "savers", flow.including(tensor.memory.savers, saver))


def refuses_gradient(flow: Flow, node: Node) -> bool:
    """Whether asking for this tensor's gradient fails, as it does for integers and booleans."""
    if node.facts.dtype not in (*INTEGER_DTYPES, "bool"):
        return False
    call = flow.node("requires_grad", NO_FACTS, node)
    flow.fail(Failure("", "", call.stack, call, (WrongDtype("0", "float32"),)))
    return True


def write(flow: Flow, tensor: Tensor, result: Tensor) -> None:
    """Make a tensor the result of an op that was done in place."""
    if result.node.op != "detach":
        if flow.modes.grad and tensor.node.trainable_leaf():
            flow.fail(Failure("", "", result.node.stack, result.node))
        overwrite(flow, tensor, result.node)
    if tensor.node.op != Marker.PARAMETER:
        flow.store(vars(tensor), "node", result.node)
        if result.learns and not tensor.learns:
            flow.store(vars(tensor), "learns", True)


def overwrite(flow: Flow, tensor: Tensor, writer: Node) -> None:
    if flow.modes.dead:
        return
    for op, saved, call in flow.in_order(tensor.memory.savers):
        found = Overwrite(op, saved, writer)
        if flow.modes.trains and flow.modes.grad is not False and call == flow.model_call:
            flow.evidence.overwrites.append(found)
        flow.store(flow.graph, "overwritten", flow.including(flow.graph["overwritten"], found))


def backward(flow: Flow, root: Tensor, given: Arguments) -> None:
    node, stack = root.node, flow.stack
    flow.event("backward", node)
    gradient = given.get(0, "gradient")
    call = flow.node("backward", NO_FACTS, node, options={} if gradient is None else {"gradient": "?"})
    shape = node.facts.shape or ()
    unreduced = node.op in LOSSES and node.option("reduction") == "none" and shape != (1,)
    if node.facts.requires_grad is False or (
        gradient is None and (unreduced or any(size not in (None, 1) for size in shape))
    ):
        flow.fail(Failure("", "", stack, call))
        return
    graph = set(node.gradient_path())
    if failure := _freed_link(flow.graph["freed"], call):
        flow.fail(failure)
    elif not flow.modes.dead and not flow.modes.catches:
        overwritten = flow.in_order(flow.graph["overwritten"])
        reached = [item._replace(backward=stack) for item in overwritten if item.saver in graph]
        flow.evidence.overwrites[:0] = sorted(reached, key=lambda item: item.writer.stack[:1])
    if given.get(1, "retain_graph", default=given.get(2, "create_graph", default=False)) is False:
        freed = {_op_of(item) for item in graph if item.op != Marker.PARAMETER and item.inputs}
        flow.store(flow.graph, "freed", flow.graph["freed"] | freed)


def _op_of(node: Node) -> tuple[object, ...]:
    """The same for all the outputs of one op."""
    return node.op, node.inputs, id(node.options)


def _freed_link(freed: frozenset[object], call: Node) -> Failure | None:
    users = (
        [call, *(node for node in call.inputs[0].gradient_path() if _op_of(node) not in freed)]
        if freed
        else []
    )
    for user in users:
        for role, source in zip(user.roles, user.inputs, strict=True):
            if (
                _op_of(source) in freed
                and source.facts.requires_grad
                and any(map(_has_buffers, source.gradient_path()))
            ):
                return Failure("", "", call.stack, user, (FreedGraph(role),), in_backward=True)
    return None


def _has_buffers(node: Node) -> bool:
    return (
        node.op in LOSSES
        or node.op in RECURRENT
        or (node.op in OPS and OPS[node.op].saves != "" and node.op != "mul")
    )
