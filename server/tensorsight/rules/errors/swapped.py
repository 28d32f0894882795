"""Explains a wrong value by a call whose arguments are in another order than their names say."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import pairwise

from tensorsight.core.evidence import Failure
from tensorsight.rules.errors.trails import Trail
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import bindings
from tensorsight.rules.queries.syntax import key_path
from tensorsight.rules.rule import Fault
from tensorsight.rules.wording import headline


def swapped(failure: Failure, trails: list[Trail]) -> Iterator[Fault]:
    for used, given in (pair for trail in trails for pair in pairwise(trail.hops)):
        function, call = used.site.file.function_of(used.site.node), given.site.file.parent(given.site.node)
        if not (function and isinstance(used.site.node, ast.Name) and isinstance(call, ast.Call)):
            continue
        name = used.site.node.id
        if given.site.node not in call.args or not bindings.parameter_of(function, name):
            continue
        # The argument that bears this parameter's name went to another.
        namesakes = [item for item in call.args if key_path(item)[-1:] == [name]]
        if len(namesakes) == 1 and namesakes[0] is not given.site.node:
            meant = given.site.to(namesakes[0])
            message = (
                f"`{function.name}` gets {given.site.quoted('another argument')} as `{name}`, "
                f"which leads to {failure.error}: {headline(failure)}"
            )
            fix = edits.fix("rewrite", "swap the arguments", edits.swap(given.site, meant))
            yield Fault(given.site.to(call).span, message, "in another order", fixes=[fix], failure=failure)
