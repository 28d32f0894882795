"""Interprets loops and comprehensions.

A loop over a short known sequence is unrolled. Any other runs once; again if that changed what the
next iteration would see; and a third time on the join of both if tensors are still changing.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tensorsight.core.evidence import Node
from tensorsight.static.domain.machine import EXPRESSIONS, STATEMENTS, Exits, Flow, handles
from tensorsight.static.domain.state import widened
from tensorsight.static.domain.values import NOTHING, UNKNOWN, Abstract, Container, Content, Scope, Tensor
from tensorsight.static.flow.conditions import forget_tested
from tensorsight.static.flow.control import branch, leave
from tensorsight.static.flow.expressions import truth
from tensorsight.static.flow.statements import assign
from tensorsight.static.library import containers

_LONGEST_UNROLLED = 16


@handles(STATEMENTS, ast.For, ast.AsyncFor)
def _for(flow: Flow, node: ast.For) -> bool:
    iterable = flow.evaluate(node.iter)
    flow.site = node.iter
    content = containers.content_of(flow, iterable)

    def run(item: Abstract) -> bool:
        assign(flow, node.target, item, node.iter)
        return flow.execute(node.body)

    def run_any() -> bool:
        flow.site = node.iter
        # A loader gives a new batch in each iteration.
        return run(
            containers.element_of(
                flow, content if type(iterable) is Container else containers.content_of(flow, iterable)
            )
        )

    if content.items is not None and _unrolls(flow, content.items, node):
        flow.read_dead([] if content.items else node.body)
        for item in content.items:
            if not _round(flow, partial(run, item)):
                return False
    elif not _repeat(flow, run_any):
        # Every iteration leaves the function, so only a loop of no iterations goes on.
        return True
    return not node.orelse or branch(flow, partial(flow.execute, node.orelse), lambda: True)


@handles(STATEMENTS, ast.While)
def _while(flow: Flow, node: ast.While) -> bool:
    def run() -> bool:
        if not truth(flow.evaluate(node.test)):
            forget_tested(flow, node.test)
        return flow.execute(node.body)

    _repeat(flow, run)
    return not node.orelse or branch(flow, partial(flow.execute, node.orelse), lambda: True)


def _unrolls(flow: Flow, items: tuple[Abstract, ...], node: ast.For | ast.expr) -> bool:
    if len(items) > _LONGEST_UNROLLED or flow.steps > flow.budget:
        return False
    if isinstance(node, ast.For) and flow.frame.file.has_keyword("break", node):
        return False
    # Counting is unrolled where it builds a model, and not where it trains one.
    builds = flow.frame.function is not None and getattr(flow.frame.function.node, "name", "") == "__init__"
    return builds or not isinstance(node, ast.For) or not all(type(item) is int for item in items)


def _round(flow: Flow, body: Callable[[], bool]) -> bool:
    exits, modes = Exits(flow.state.mark(), flow.modes.dead), flow.modes
    flow.frame.loops.append(exits)
    goes_on = body()
    flow.frame.loops.pop()
    flow.modes = modes
    if goes_on and not exits.paths:
        return True
    if goes_on:
        leave(flow, exits)
    flow.state.merge(exits.mark, exits.paths)
    return bool(exits.paths)


def _repeat(flow: Flow, body: Callable[[], bool]) -> bool:
    state, events = flow.state, flow.evidence.events
    start, known_events = state.mark(), len(events)
    if not _round(flow, body):
        return False
    trained = any(event.kind in ("backward", "step") for event in events[known_events:])
    if not _widen(flow, start) and not trained:
        return True
    if flow.steps > flow.budget:
        _forget(flow, start)
        flow.gap()
        return True
    second = state.mark()
    _round(flow, body)
    if _widen(flow, second):
        state.merge(second, [{}, state.changes(second)])
        third = state.mark()
        _round(flow, body)
        _forget(flow, third)
    return True


def _changed(flow: Flow, mark: int) -> list[tuple[dict[str, Abstract], str, Abstract]]:
    """The slots that held something before the mark, and now hold something that looks different."""
    return [
        (slots, key, old)
        for slots, key, old in flow.state.originals(mark).values()
        if old is not NOTHING and key in slots and not _alike(old, slots[key])
    ]


def _widen(flow: Flow, mark: int) -> bool:
    """Make counters and growing lists stand for any iteration, and say whether anything changed."""
    changed = _changed(flow, mark)
    for slots, key, old in changed:
        new = slots[key]
        if type(new) is Content:
            flow.store(slots, key, flow.state.join(old, new))
        elif key != "training" and widened(new) is not new:
            flow.store(slots, key, widened(new))
    return bool(changed)


def _forget(flow: Flow, mark: int) -> None:
    for slots, key, old in _changed(flow, mark):
        flow.store(slots, key, flow.state.join(old, slots[key]))


def _alike(old: Abstract, new: Abstract) -> bool:
    kind = type(old)
    if old is new or kind is frozenset:
        return True
    if kind is not type(new):
        return old is UNKNOWN
    if kind is Tensor or kind is Node:
        return bool(old.facts == new.facts)
    if kind is Container:
        return _alike(old.content, new.content)
    if kind is Content:
        if old.items is None or new.items is None:
            return old.items is new.items and _alike(old.element, new.element)
        return len(old.items) == len(new.items) and all(map(_alike, old.items, new.items))
    return bool(old == new)


@handles(EXPRESSIONS, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
def _comprehension(flow: Flow, node: ast.ListComp | ast.DictComp) -> Abstract:
    outer, results = flow.frame, []
    complete = True

    def run(generators: list[ast.comprehension], iterable: Abstract) -> None:
        nonlocal complete
        first, *rest = generators
        flow.site = first.iter
        content = containers.content_of(flow, iterable)
        items = content.items
        if not items or not _unrolls(flow, items, node):
            items, complete = (containers.element_of(flow, content),), False
        for item in items:
            assign(flow, first.target, item, first.iter)
            tests = [truth(flow.evaluate(test)) for test in first.ifs]
            complete = complete and all(tests)
            with flow.setting(catches=flow.modes.catches or not all(tests)):
                if rest:
                    run(rest, flow.evaluate(rest[0].iter))
                elif isinstance(node, ast.DictComp):
                    flow.evaluate(node.key)
                    results.append(flow.evaluate(node.value))
                else:
                    results.append(flow.evaluate(node.elt))

    iterable = flow.evaluate(node.generators[0].iter)
    flow.frame = replace(outer, scope=Scope(outer.file, outer.scope))
    try:
        run(node.generators, iterable)
    finally:
        flow.frame = outer
    if isinstance(node, ast.DictComp):
        return Container.open(flow.state.join_all(results), "dict")
    if complete and not isinstance(node, ast.SetComp):
        return Container("list", Content(tuple(results)))
    return Container.open(flow.state.join_all(results))
