"""Notices a script that reached its end without running its tests, or any of its torch code."""

from __future__ import annotations

import ast
import os
import re

from tensorsight.core.endings import NothingRan
from tensorsight.core.functions import Function, functions_in, imports_in
from tensorsight.worker.base.features import Run
from tensorsight.worker.diagnosis.exceptions import model_class
from tensorsight.worker.recording.coverage import Coverage
from tensorsight.worker.recording.recorder import Recorder
from tensorsight.worker.targets.statements import IMPORTS, is_main_guard

_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_RUNNERS = ("pytest", "unittest")


def nothing_ran(run: Run) -> NothingRan | None:
    entered, path, sources = run.require(Coverage).entered(), run.request.path, run.code.sources
    if entered is None:
        return None
    tree = ast.parse(sources[path].code)
    own, has_run_ops = list(functions_in(sources[path], tree)), _has_run_ops(run, tree)
    tests = _tests(path, tree, own)
    is_also_script = has_run_ops and any(map(is_main_guard, tree.body))
    if tests and not is_also_script and not any(test.span in entered for test in tests):
        return NothingRan("tests", _callable_as_it_is(tests) or model_class(run.code))
    if has_run_ops:
        return None
    others = (
        functions_in(source, ast.parse(source.code)) for source in sources.values() if source.path != path
    )
    torch_code = [function for found in (own, *others) for function in found if function.uses_torch]
    if torch_code and not any(function.span in entered for function in torch_code):
        return NothingRan("torch code", model_class(run.code) or _callable_as_it_is(torch_code))
    return None


def _has_run_ops(run: Run, tree: ast.Module) -> bool:
    """Those that a module runs as it is imported do not count, unless that is all the file does."""
    source, nodes = run.code.sources[run.request.path], run.require(Recorder).graph.nodes
    imports = [source.span(node) for node in ast.walk(tree) if isinstance(node, IMPORTS)]
    if all(isinstance(statement, IMPORTS) for statement in tree.body):
        return bool(nodes)
    return any(node.stack and node.stack[-1] not in imports for node in nodes)


def _tests(path: str, tree: ast.Module, functions: list[Function]) -> list[Function]:
    has_runner = any(module in _TEST_RUNNERS for _, module in imports_in(tree))
    is_test_file = has_runner or _TEST_FILE.fullmatch(os.path.basename(path))
    return [function for function in functions if is_test_file and function.names[-1].startswith("test")]


def _callable_as_it_is(functions: list[Function]) -> str | None:
    """The first that `FILE::NAME` runs with no `--call`."""
    for names, span, node, _ in functions:
        given = node.args
        if len(names) == 1 and len(given.posonlyargs + given.args) == len(given.defaults):
            if all(given.kw_defaults):
                return f"{os.path.relpath(span.path)}::{names[0]}"
    return None
