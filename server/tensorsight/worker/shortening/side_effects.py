"""Tells a failure of the program from one that skipped iterations may have caused."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.ops import Marker, family
from tensorsight.core.suspects import SIZE_INDEPENDENT, FreedGraph, OutOfRange, WrongSize
from tensorsight.worker.base.usercode import UserCode

_JOINS = family("cat concat concatenate stack vstack hstack dstack column_stack pad_sequence")
_TRAINS = re.compile(r"(backward|step|train\w*)$")
_CONVERSIONS = family("to cuda cpu half float double bfloat16")
_FROM_PYTHON = family("tensor as_tensor asarray from_numpy new_tensor") | {Marker.UNSEEN}


class Cuts(NamedTuple):
    """The first cut came when `nodes_before` of the run's `nodes` existed."""

    nodes: list[Node]
    nodes_before: int
    in_training: bool


def may_come_from_cuts(failure: Failure | None, cuts: Cuts, code: UserCode) -> bool:
    """With no `failure`, the fault is a saved tensor that was overwritten."""
    if failure is None or failure.has(FreedGraph):
        return cuts.in_training
    call = failure.call
    if call is None or not call.inputs or failure.has(OutOfRange):
        return True
    if any(_has_milestone(code.sources[path].code) for path in {place.path for place in failure.stack}):
        return True
    history = list(call.since_batch())
    if failure.has(*SIZE_INDEPENDENT):
        # A list that stayed empty becomes a float tensor.
        return any(0 in (node.facts.shape or ()) for node in history)
    # A node that was there before the first cut has a shape that the whole run has too.
    old = set(cuts.nodes[: cuts.nodes_before])
    batches = [node for node in cuts.nodes if node.op == Marker.BATCH]
    batch_sizes = {(node.option("size"),) for node in batches}
    fresh = (node for node in history if node not in old and (node.facts.shape or ())[:1] not in batch_sizes)
    if any(_is_collected(node, code) for node in fresh):
        return True
    has_passed = any(node.stack == call.stack and node.layer is call.layer for node in old)
    # An op that passed before the cut needs a reason to fail now, and a short last batch is one.
    short = {(node.option("size"),) for node in batches if node.option("size") != node.option("batch_size")}
    return has_passed and not any((node.facts.shape or ())[:1] in short for node in history)


def may_come_from_less_data(failure: Failure | None, known_sizes: set[int], code: UserCode) -> bool:
    """After a loading loop was cut, any size may be off: the number of samples, of classes or of words."""
    if failure is None or failure.has(FreedGraph):
        return False
    call = failure.call
    if call is None or not call.inputs or failure.has(OutOfRange):
        return True
    history = list(call.since_batch())
    if failure.has(*SIZE_INDEPENDENT):
        return any(0 in (node.facts.shape or ()) for node in history)

    def is_certain(size: int | None) -> bool:
        """The first and the last sample alone give one or two of many things."""
        makers = (
            node for node in history if node.op == Marker.PARAMETER and size in (node.facts.shape or ())
        )
        texts = (code.sources[place.path].text_of(place) for node in makers for place in node.stack)
        is_written = any(re.search(rf"(?<![\w.\[]){size}(?![\w.])", text) for text in texts)
        return size is not None and (is_written or (size > 2 and size in known_sizes))

    for suspect in failure.suspects:
        if isinstance(suspect, WrongSize) and (operand := call.operand(suspect.role)) and operand.facts.shape:
            if is_certain(suspect.size) and is_certain(operand.facts.shape[suspect.dim]):
                return False
    return True


def _has_milestone(code: str) -> bool:
    """Whether a training loop changes something at one late iteration, as under `if step == 50000:`."""
    loops = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.For | ast.While))
    for inside in (list(ast.walk(loop)) for loop in loops):
        called = (ast.unparse(node.func) for node in inside if isinstance(node, ast.Call))
        if not any(map(_TRAINS.search, called)):
            continue
        counters = {ast.unparse(node.target) for node in inside if isinstance(node, ast.For | ast.AugAssign)}
        counters = {name for target in counters for name in re.findall(r"[\w.]+", target)}
        for branch in (node for node in inside if isinstance(node, ast.If)):
            is_late = any(_names_late_turn(node, counters) for node in ast.walk(branch.test))
            if is_late and any(map(_changes_state, ast.walk(ast.Module(branch.body, [])))):
                return True
    return False


def _names_late_turn(test: ast.AST, counters: set[str]) -> bool:
    match test:
        case ast.Compare(comparators=[ast.Constant(value=0 | 1 | str()) | ast.BinOp(op=ast.Sub())]):
            return False  # the first iterations run, and so does the last
        case ast.Compare(left=left, ops=[ast.Eq() | ast.In()]):
            return ast.unparse(left) in counters
    return False


def _changes_state(node: ast.AST) -> bool:
    is_conversion = isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _CONVERSIONS
    return is_conversion or isinstance(node, ast.Assign)


def _is_collected(node: Node, code: UserCode) -> bool:
    """Whether its size may depend on how many iterations have run."""
    if node.op in _JOINS:
        places = [part.stack for part in node.inputs]
        grows = any(earlier.stack == node.stack for earlier in node.since_batch() if earlier is not node)
        return grows or (node.layer is None and (len(places) < 2 or len(set(places)) < len(places)))
    if node.op == "getitem" and node.layer is None and node.stack:
        place = node.stack[0]
        return _has_named_slice(code.sources[place.path].text_of(place))
    return node.op in _FROM_PYTHON and node.facts.shape != ()


def _has_named_slice(expression: str) -> bool:
    """As `seen[:count]` has."""
    try:
        tree = ast.parse(f"({expression}\n)")
    except SyntaxError:  # only a whole statement stands for this place
        return True
    slices = (node for node in ast.walk(tree) if isinstance(node, ast.Slice))
    return any(isinstance(part, ast.Name) for node in slices for part in ast.walk(node))
