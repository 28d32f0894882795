"""Runs only those top-level statements of a file that something asks for.

A file that trains, downloads or parses `argv` when it is imported is then safe to take a class from.
A missing global falls through to the builtins, and that is where it is noticed and provided.
"""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import CodeType
from typing import Any

from tensorsight.worker.base.instrument import PROBE
from tensorsight.worker.targets.statements import (
    IMPORTS,
    constants_in,
    flattened,
    is_inert,
    is_main_guard,
    names_bound,
    names_changed,
    names_read,
    registers,
)

# These change how everything after them runs.
_SETS_THE_STAGE = re.compile(r"sys\.path\b|torch\.set_default_")
Compile = Callable[[ast.Module], CodeType]


class Definitions:
    """`names` is filled from `body` on demand. What it does not define is looked up with `outer`."""

    def __init__(
        self,
        body: list[ast.stmt],
        names: dict[str, Any],
        compile_part: Compile,
        outer: Callable[[str], Any] | None = None,
    ) -> None:
        self.names = names
        self._compile = compile_part
        self._outer = outer
        self._future = [item for item in body if getattr(item, "module", None) == "__future__"]
        self._statements = list(flattened([item for item in body if item not in self._future]))
        self._binders: dict[str, list[ast.stmt]] = defaultdict(list)
        self._changers: dict[str, list[ast.stmt]] = defaultdict(list)
        self._constants: dict[str, ast.stmt] = {}
        self._stars: list[str] = []
        self._done: set[ast.stmt] = set()
        self._errors: dict[str, BaseException] = {}
        self._asking: set[str] = set()
        self._index(body)
        names["__builtins__"] = _Builtins(self)
        # Every expression reads it, and a read through `__missing__` is slow.
        names[PROBE] = getattr(builtins, PROBE)

    def defines(self, name: str) -> bool:
        return name in self._binders

    def get(self, name: str) -> Any:
        """Raises KeyError for a name that nothing defines, or else what its definition raised."""
        if name not in self.names and name in self._binders:
            self._run(self._needed_for([name]))
        if name not in self.names and name in self._constants:
            # Its branch was not taken, or failed first, as when each data set has its number of channels.
            self._run([self._constants[name]])
        if name in self.names:
            return self.names[name]
        if name in self._errors:
            raise self._errors[name]
        if not name.startswith("_") and name not in self._asking and not hasattr(builtins, name):
            self._asking.add(name)
            try:
                for star in reversed(self._stars):
                    with suppress(AttributeError, ImportError):
                        return getattr(import_module(star, self.names.get("__package__")), name)
            finally:
                self._asking.discard(name)
        if self._outer is None:
            raise KeyError(name)
        return self._outer(name)

    def begin(self, eagerly: bool) -> None:
        """Run what sets the stage, and if `eagerly`, all imports, definitions and registrations too."""
        chosen = [item for item in self._statements if eagerly and (is_inert(item) or registers(item))]
        staging = [
            item
            for item in self._statements
            if isinstance(item, ast.Expr) and _SETS_THE_STAGE.search(ast.unparse(item))
        ]
        self._run(
            self._needed_for([name for item in chosen for name in names_bound(item)], [*staging, *chosen])
        )

    def _index(self, body: list[ast.stmt]) -> None:
        for statement in self._statements:
            for name in names_bound(statement):
                self._binders[name].append(statement)
            if isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
                self._stars.append("." * statement.level + (statement.module or ""))
        # What a script sets up under its `__main__` guard is the last resort for a global.
        guarded = list(
            flattened([item for guard in body if is_main_guard(guard) for item in getattr(guard, "body", ())])
        )
        own = set(self._binders)
        for statement in guarded:
            for name in set(names_bound(statement)) - own:
                self._binders[name].append(statement)
        imported = {
            name
            for item in self._statements + guarded
            if isinstance(item, IMPORTS)
            for name in names_bound(item)
        }
        helpers = {item.name: item for item in self._statements if isinstance(item, ast.FunctionDef)}
        for statement in self._statements + guarded:
            # Now, since compiling a statement puts probes into it.
            for name, constant in constants_in(statement):
                if statement in self._binders.get(name, ()):
                    self._constants.setdefault(name, constant)
            for name in (
                set(names_changed(statement, helpers)) - imported - (own if statement in guarded else set())
            ):
                self._changers[name].append(statement)

    def _needed_for(self, names: list[str], statements: list[ast.stmt] | None = None) -> list[ast.stmt]:
        needed, seen = dict.fromkeys(statements or ()), set()
        pending = [*names, *(name for statement in needed for name in names_read(statement))]
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                fresh = [
                    item
                    for item in (*self._binders.get(name, ()), *self._changers.get(name, ()))
                    if item not in self._done
                ]
                needed.update(dict.fromkeys(fresh))
                pending += [name for statement in fresh for name in names_read(statement)]
        return sorted(needed, key=lambda statement: (statement.lineno, statement.col_offset))

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if statement in self._done:
                continue
            self._done.add(statement)
            bound = names_bound(statement)
            try:
                exec(self._compile(ast.Module([*self._future, statement], [])), self.names)
            except (Exception, SystemExit) as error:
                # It counts only if one of these names is used.
                self._errors.update(dict.fromkeys(bound, error))


class _Builtins(dict[str, Any]):
    def __init__(self, definitions: Definitions) -> None:
        # The interpreter reads a few of these past `__missing__`.
        super().__init__(
            {
                name: vars(builtins)[name]
                for name in ("__import__", "__build_class__", "getattr", "iter", "reversed")
            }
        )
        self._definitions = definitions

    def __missing__(self, name: str) -> Any:
        if name in vars(builtins) and not self._definitions.defines(name):
            return vars(builtins)[name]
        try:
            return self._definitions.get(name)
        except KeyError:
            return vars(builtins)[name]
