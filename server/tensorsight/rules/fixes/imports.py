"""Writes a qualified name as the code at some place can, and adds the import that it needs."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator
from itertools import pairwise

from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Site
from tensorsight.static.syntax.scopes import imported_by, names_bound_by, start_of
from tensorsight.static.syntax.tree import Function

# Modules that an import of their package does not load, in some release.
_IMPORTED_APART = (
    "collections.abc",
    "torch.nn.attention",
    "torch.onnx",
    "torch.utils.benchmark",
    "torch.utils.checkpoint",
    "torch.utils.cpp_extension",
    "torch.utils.tensorboard",
    "torchvision.transforms.v2",
    "torchvision.tv_tensors",
)
_LOADED_WITH = {"torch": ("torch", "torchvision", "functorch")}
# What a program changes before it imports a library.
_SETTINGS = ("os.environ", "os.putenv", "sys.path", "sys.modules")


def spell(site: Site, name: str) -> tuple[str, list[Edit] | None]:
    """How to write a qualified name at this place, and the import to add. None if it cannot be written."""
    scopes, package = site.file.scopes, name.partition(".")[0]
    module = next((module for module in _IMPORTED_APART if is_under(name, module)), package)
    earlier = [item for item in scopes.imports if scopes.precedes(item, site.node)]
    is_loaded = module == package or any(_loads(item, module) for item in earlier)
    fitting = {
        (len(full), alias)
        for item in scopes.imports
        for alias, full in names_bound_by(item)
        if is_under(name, full)
        and (is_loaded or is_under(full, module))
        and scopes.target(alias, site.node) == full
        and scopes.is_bound(alias, site.node)
    }
    if fitting:
        length, alias = max(fitting)
        return alias + name[length:], []
    home, _, last = name.rpartition(".")
    ways = [(name, package, package, f"import {module}")]
    if home:
        ways.append((last, last, name, f"from {home} import {last}"))
    for text, bound, target, line in ways:
        if all(item.target == target for item in scopes.bindings(bound, site.node)):
            for place in _places(site, earlier, package):
                if scopes.is_free(bound, place, target) and (edit := _insert(site.to(place), line)):
                    return text, [edit]
    return name, None


def is_under(name: str, module: str) -> bool:
    return f"{name}.".startswith(f"{module}.")


def added_name(edit: Edit) -> str | None:
    """The name that an edit binds, if it is one of the imports that `spell` adds."""
    words = edit.text.split()
    is_import = edit.span == edit.span.start and words[-2:-1] == ["import"] and edit.text[-1] in "\r\n"
    return words[-1].partition(".")[0] if is_import else None


def _loads(statement: ast.Import | ast.ImportFrom, *modules: str) -> bool:
    return any(is_under(name, module) for name in imported_by(statement) for module in modules)


def _places(site: Site, earlier: list[ast.Import | ast.ImportFrom], package: str) -> Iterator[ast.stmt]:
    """Statements before which an import of the package changes nothing else, the best first."""
    file, loaders = site.file, _LOADED_WITH.get(package, (package,))
    # Where the package is imported anyway, whatever had to come first has run.
    yield from (item for item in earlier if _loads(item, *loaders))
    top = [item for item in earlier if item in file.tree.body and not _loads(item, "__future__")]
    holders = [item for item in (site.node, *file.ancestors(site.node)) if isinstance(item, ast.stmt)]
    if package in sys.stdlib_module_names:
        yield from top or holders[-1:]
    elif _has_plain_imports(site, loaders):
        yield file.tree.body[file.tree.body.index(earlier[-1]) + 1] if earlier else holders[-1]
    # Otherwise it is imported no sooner than it is needed.
    for holder in holders:
        yield holder
        if isinstance(above := file.parent(holder), Function) and holder in above.body:
            return


def _has_plain_imports(site: Site, loaders: tuple[str, ...]) -> bool:
    """Whether the file imports all that it needs at its top, and prepares for no library."""
    file, scopes = site.file, site.file.scopes
    body = file.tree.body[int(ast.get_docstring(file.tree) is not None) :]
    if file.source.cells or body[: len(scopes.imports)] != scopes.imports:
        return False
    named = (node for name in _SETTINGS for node in scopes.attributes.get(name.partition(".")[2], ()))
    return not any(_loads(item, *loaders, *_SETTINGS) for item in scopes.imports) and not any(
        scopes.qualified(node) in _SETTINGS for node in named
    )


def _insert(statement: Site, text: str) -> Edit | None:
    source, (line, column) = statement.file.source, start_of(statement.node)
    written = source.line(line)
    code = written.lstrip()
    indent = written[: len(written) - len(code)]
    starts_line = (
        code.startswith("@") if getattr(statement.node, "decorator_list", None) else column == len(indent)
    )
    # A notebook's magic is a number in the tree, and may have to stay first in its cell.
    if not starts_line or code.startswith("%") or source.line(line - 1).endswith("\\"):
        return None
    if isinstance(statement.node, ast.If) and code.startswith("elif"):
        return None
    block = statement.file.block_of(statement.file.statement_of(statement.node))
    above = next((item for item, below in pairwise(block) if below is statement.node), None)
    imports = statement.file.scopes.imports
    if above in imports and statement.node not in imports and not source.cells:
        line = statement.to(above).span.end_line + 1
    return Edit(Span(source.path, line, 1, line, 1), f"{indent}{text}{source.newline}")
