"""Follows what the raising line read, through a library's live frames, out to the user's code."""

from __future__ import annotations

import ast
import inspect
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import torch

from tensorsight.core.evidence import Aspect, Clue, Owner
from tensorsight.core.glimpses import Glimpse
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.glimpses import glimpse_of
from tensorsight.worker.diagnosis.clues import reading
from tensorsight.worker.diagnosis.clues.frames import UNKNOWN, Frame
from tensorsight.worker.diagnosis.clues.reading import Read
from tensorsight.worker.recording.probes import Probes
from tensorsight.worker.recording.recorder import Recorder

_MOST_STEPS = 150
_FURTHEST = 6
_HOLDER = 2
_ITEMS_READ = 64
_MOST_OWNERS = 6
_MOST_RIVALS = 32
# What the user passed counts even where the way from it to the raising line was lost.
_UNCONNECTED = _FURTHEST + 1


class _Step(NamedTuple):
    frame: int
    read: Read
    distance: int


class Slice:
    """`frames` begin at the one that raised. `message` is the text of the error."""

    def __init__(self, frames: list[Frame], message: str, recorder: Recorder, probes: Probes) -> None:
        self._message, self._recorder, self._probes = message, recorder, probes
        self._user = next(at for at, frame in enumerate(frames) if frame.source)
        self._frames = frames[: self._user + 1]
        self._steps: deque[_Step] = deque()
        self._clues: dict[tuple[Any, ...], Clue] = {}
        # The names of the variables and functions near the raise.
        self.names: set[str] = set()

    def clues(self, subjects: list[ast.expr], call: Call | None) -> tuple[Clue, ...]:
        """`subjects` stand for the raising line, if there are any. `call` is torch's op that failed."""
        self._start(subjects)
        for role, value in (*enumerate(call.args), *call.kwargs.items()) if call else ():
            if not self._user and not isinstance(value, torch.Tensor):
                self._note(Clue(str(role), glimpse_of(value), distance=0), value)
        for _ in range(_MOST_STEPS):
            if self._steps:
                self._take(self._steps.popleft())
        for operand in self._operands(self._frames[-1].failing) if self._user else ():
            self._take(_Step(self._user, operand, _UNCONNECTED))
        return tuple(sorted(self._clues.values(), key=lambda clue: clue.distance))

    def _start(self, subjects: list[ast.expr]) -> None:
        frame = self._frames[0]
        tests = reading.condition_of(frame.path) if frame.path else None
        self.names |= reading.names_in(subjects or tests or frame.failing)
        # A test of the machine is often kept in a variable first.
        for name in list(self.names) if tests and frame.source else ():
            made = reading.definitions_of(name, frame.function or frame.path[0], frame.entry.tb_lineno)
            self.names |= reading.names_in(node for node, _ in islice(made, 1))
        if subjects:
            self._steps += (_Step(0, Read(subject), 0) for subject in subjects)
        elif tests is None:
            # Where a statement itself fails, as an unpacking does, its expressions are the operands.
            is_statement = bool(frame.path) and isinstance(frame.path[-1], ast.stmt)
            failing: list[ast.expr] = [ast.Tuple(frame.failing)] if is_statement else frame.failing
            self._steps += (_Step(0, read, 0) for read in self._operands(failing))
            if is_statement and isinstance(updated := frame.path[-1], ast.AugAssign):
                self._steps.append(_Step(0, Read(updated.target), 0))
        else:
            for at, test in enumerate(tests):
                self._add(0, test, min(at, 1))
            # What the message prints matters too.
            self._add(0, next(node for node in reversed(frame.path) if isinstance(node, ast.stmt)), 1)

    def _operands(self, failing: list[ast.expr]) -> Iterator[Read]:
        """Probes have seen the values of the user's operands that cannot be read again."""
        for node in failing:
            parts = [item for child in _children(node) for item in _items(child)]
            for part in parts:
                if (isinstance(part, ast.Call | ast.BinOp | ast.Subscript) and not reading.is_path(part)) or (
                    isinstance(part, ast.Constant) and isinstance(node, ast.Call)
                ):
                    yield Read(part)
            for part in parts if isinstance(node, ast.Subscript | ast.Attribute) else [node]:
                yield from reading.reads_in(part)

    def _add(self, frame: int, node: ast.AST, distance: int, aspect: Aspect | None = None) -> None:
        if distance <= _FURTHEST:
            self._steps += (_Step(frame, read, distance) for read in reading.reads_in(node, aspect))

    def _take(self, step: _Step) -> None:
        frame, node = self._frames[step.frame], step.read.node
        value = frame.value_of(node)
        # A gradient, say, goes by its parameter.
        while isinstance(node, ast.Attribute) and isinstance(
            owner := frame.value_of(node.value), torch.Tensor
        ):
            node, value = node.value, owner
        span = frame.source.span(node) if frame.source else None
        seen = self._probes.latest_at(span) if span and value is UNKNOWN else None
        if value is UNKNOWN and seen is None and isinstance(node, ast.Subscript):
            # The shape of a tensor's item is asked where a sequence of tensors was expected.
            is_item = step.read.aspect == "shape" and isinstance(node.slice, ast.Constant)
            aspect = None if is_item else step.read.aspect
            self._take(step._replace(read=step.read._replace(node=node.value, aspect=aspect)))
        if (value is UNKNOWN and seen is None) or _is_code(value):
            return
        name, rivals = ast.unparse(node), tuple(islice(_rivals(frame, step.read.rivals), _MOST_RIVALS))
        owners = () if span else tuple(islice(self._owners(step.frame, node, value), _MOST_OWNERS))
        found = seen or glimpse_of(value)
        clue = Clue(name, found, None, step.read.aspect, step.distance, span, owners, rivals)
        if self._note(clue, value) and not span:
            self._expand(step, node, value)
            for owner in owners[:1] if not step.distance else ():
                self._note(Clue(f"the {owner.value.kind}", owner.value, distance=_HOLDER), None)

    def _note(self, clue: Clue, value: Any) -> bool:
        """Whether it is new. An item that the error is about stands beside its container."""
        key = (clue.name, clue.value, clue.span)
        if known := self._clues.get(key):
            # A test of its class mostly guards the test that matters.
            says_more = known.aspect in ("kind", None) and (clue.rivals or clue.aspect not in ("kind", None))
            if says_more and clue.distance == known.distance:
                self._clues[key] = known._replace(aspect=clue.aspect, rivals=known.rivals + clue.rivals)
            return False
        if isinstance(value, torch.Tensor):
            clue = clue._replace(node=self._recorder.node_of(value))
        elif isinstance(value, Mapping) and all(type(item) is str for item in islice(value, 1)):
            with suppress(Exception):
                clue = clue._replace(keys=tuple(map(str, islice(value, _ITEMS_READ))))
        elif type(value) in (list, tuple):
            clue = clue._replace(length=len(value))
        self._clues[key] = clue
        for item in islice(value, _ITEMS_READ) if type(value) in (list, tuple) else ():
            if not isinstance(item, torch.Tensor) and re.search(rf"\b{type(item).__name__}\b", self._message):
                inner = Clue("an item", glimpse_of(item), None, "kind", clue.distance, clue.span)
                self._clues[(inner.name, inner.value, inner.span)] = inner._replace(owners=clue.owners)
                break
        return True

    def _expand(self, step: _Step, node: ast.expr, value: Any) -> None:
        frame, root = self._frames[step.frame], _prefixes(node)[-1]
        if not isinstance(root, ast.Name) or root.id == "self" or not frame.function:
            return
        for made, is_copy in reading.definitions_of(root.id, frame.function, frame.entry.tb_lineno):
            self.names |= reading.names_in([made]) if step.distance < 2 else set()
            if is_copy and root is node and reading.is_path(made):
                self._steps.appendleft(step._replace(read=step.read._replace(node=made)))
            else:
                self._add(step.frame, made, step.distance + 1, _passed_on(step.read))
        if root.id in frame.locals and (root.id in frame.parameters or root.id in frame.code.co_freevars):
            self._to_caller(step, frame.locals[root.id], root is node)

    def _to_caller(self, step: _Step, value: Any, is_same: bool) -> None:
        """Wrappers pass on `*args` and `**kwargs`, so the nearest caller that names the value counts."""
        distance = step.distance + (not is_same)
        for at in range(step.frame + 1, len(self._frames)):
            caller = self._frames[at]
            given = [read for part in caller.failing for read in reading.reads_in(part)]
            same = [read.node for read in given if caller.value_of(read.node) is value]
            # Small numbers and None are one object wherever they come from.
            if len(same) == 1 or (same and not glimpse_of(value).is_plain):
                self._steps.append(_Step(at, Read(same[0], step.read.aspect), distance))
                return
            if not same and not any(_passes_on(part) for part in caller.failing):
                for part in caller.failing if not caller.source else ():
                    self._add(at, part, distance + 2, _passed_on(step.read))
                return

    def _owners(self, frame: int, node: ast.expr, value: Any) -> Iterator[Owner]:
        """The objects that hold the value, or whose methods led to it, the nearest first."""
        holders = [self._frames[frame].value_of(prefix) for prefix in _prefixes(node)[1:]]
        holders += (outer.locals.get("self", UNKNOWN) for outer in self._frames[frame:-1])
        for holder in {
            id(item): item for item in holders if item is not UNKNOWN and not _is_code(item)
        }.values():
            if self._probes.has_seen(glimpse := glimpse_of(holder)):
                yield Owner(glimpse, *_parameter_for(type(holder), _last_name(node), value))


def _parameter_for(kind: type, name: str, value: Any) -> tuple[int | None, bool]:
    """The position of a constructor's parameter of this name, and whether the value is its default."""
    with suppress(TypeError, ValueError):
        for at, parameter in enumerate(inspect.signature(kind).parameters.values()):
            if parameter.name == name:
                return at, glimpse_of(parameter.default) == glimpse_of(value)
    return None, False


def _rivals(frame: Frame, nodes: tuple[ast.expr, ...]) -> Iterator[Glimpse]:
    for value in map(frame.value_of, nodes):
        is_choice = isinstance(value, list | tuple | set | frozenset | Mapping)
        for glimpse in map(glimpse_of, islice(value, _MOST_RIVALS) if is_choice else [value]):
            if glimpse.is_plain:
                yield glimpse


def _children(node: ast.expr) -> list[ast.AST]:
    callee = getattr(node, "func", None)
    return [getattr(part, "value", part) if part is callee else part for part in ast.iter_child_nodes(node)]


def _items(node: ast.AST) -> list[ast.AST]:
    """An operand, or what it holds if it is a list or a keyword."""
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [inner for item in items for inner in _items(item)]
        case ast.keyword(value=item) | ast.Starred(value=item) | ast.ListComp(elt=item):
            return _items(item)
    return [node]


def _passed_on(read: Read) -> Aspect | None:
    """A dtype or a size comes from that of the operands, and a class need not."""
    return None if read.aspect == "kind" else read.aspect


def _prefixes(node: ast.expr) -> list[ast.expr]:
    return [node, *_prefixes(node.value)] if isinstance(node, ast.Attribute | ast.Subscript) else [node]


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", "")).strip("_")


def _passes_on(node: ast.expr) -> bool:
    parts = ast.walk(node)
    return any(type(part) is ast.Starred or (type(part) is ast.keyword and not part.arg) for part in parts)


def _is_code(value: Any) -> bool:
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
