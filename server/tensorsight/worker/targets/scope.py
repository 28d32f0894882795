"""Evaluates the text of a call in a file's globals."""

from __future__ import annotations

import ast
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tensorsight.core.endings import CannotStart
from tensorsight.worker.base.errors import CannotTrace
from tensorsight.worker.targets.definitions import Definitions


class Scope:
    """A name that the file does not define may be that of any module, such as `torch`."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions

    def find(self, name: str) -> Any:
        """None if the file cannot provide it."""
        try:
            return self.definitions.get(name)
        except Exception:
            return None

    def evaluate(self, expression: ast.expr | str, **more: Any) -> Any:
        tree = ast.parse(expression, mode="eval").body if isinstance(expression, str) else expression
        names = {**self.definitions.names, **self._modules_in(tree), **more}
        return eval(compile(ast.fix_missing_locations(ast.Expression(tree)), "<call>", "eval"), names)

    def evaluate_given(self, expression: ast.expr, **more: Any) -> Any:
        """With no frame below the call's own, an error is in its text and not in the program."""
        try:
            return self.evaluate(expression, **more)
        except Exception as error:
            trace = error.__traceback__
            while trace and trace.tb_next:
                trace = trace.tb_next
            if trace and trace.tb_frame.f_code.co_filename == "<call>":
                raise CannotTrace(
                    CannotStart("fails", ast.unparse(expression), f"{type(error).__name__}: {error}")
                ) from None
            raise

    def _modules_in(self, tree: ast.expr) -> dict[str, ModuleType]:
        modules = {}
        for node in ast.walk(tree):
            first, *rest = ast.unparse(node).split(".") if isinstance(node, ast.Attribute) else [""]
            if not all(part.isidentifier() for part in (first, *rest)):
                continue
            if (
                self.definitions.defines(first) and not isinstance(self.find(first), ModuleType)
            ) or not find_spec(first):
                continue
            owner = self.find(first) or import_module(first)
            modules[first] = owner
            for part in rest:
                if not isinstance(owner, ModuleType):
                    break
                is_submodule = not hasattr(owner, part) and hasattr(owner, "__path__")
                owner = (
                    import_module(f"{owner.__name__}.{part}") if is_submodule else getattr(owner, part, None)
                )
        return modules
