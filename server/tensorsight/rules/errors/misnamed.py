"""Explains a name that is not there: a variable, an attribute, a key, or a parameter in a call."""

from __future__ import annotations

import ast
import difflib
import sys
from collections.abc import Iterable, Iterator

from tensorsight.core.evidence import Failure, Lookup
from tensorsight.core.findings import Fix, Related
from tensorsight.core.source import Edit
from tensorsight.rules.context import Context, Site
from tensorsight.rules.errors.trails import Trail
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import bindings, origins
from tensorsight.rules.queries.names import words
from tensorsight.rules.queries.syntax import calls, is_name, member_of
from tensorsight.rules.rule import Fault
from tensorsight.rules.wording import headline
from tensorsight.static.syntax.tree import Function

_LIKENESS = 0.75
_USUAL_IMPORTS = {
    "torch": "import torch",
    "nn": "from torch import nn",
    "F": "import torch.nn.functional as F",
    "np": "import numpy as np",
}


def misnamed(context: Context, failure: Failure, trails: list[Trail]) -> Iterator[Fault]:
    lookup = failure.lookup
    is_of_none = any(clue.value.kind == "NoneType" for clue in failure.clues if not clue.distance)
    if lookup is None or (lookup.kind == "attribute" and is_of_none):
        return
    site, message = context.site(failure.stack[0]), f"{failure.error}: {headline(failure)}"
    meant = closest(lookup.name, lookup.known)
    if lookup.kind == "argument" and (fault := _under_another_key(context, failure, lookup)):
        yield fault
    if lookup.kind in ("argument", "arguments"):
        fixes = list(passed_by_name(site, lookup.name)) if lookup.kind == "argument" else []
        yield Fault(site.span, message, "called here", (), fixes, failure=failure)
        return
    use = next((site.to(node) for node in ast.walk(site.node) if _name_at(node) == lookup.name), None)
    in_file = _in_settings(context, failure, lookup, meant, use)
    if in_file:
        yield in_file
    if use:
        holders = [trail for trail in trails[:1] if not use.span.contains(trail.span)]
        made = [Related(trail.span, f"{trail.clue.value.describe()} is made here") for trail in holders]
        yield Fault(
            use.span, message, "no such name", made, list(_corrections(use, lookup, meant)), failure=failure
        )
    elif lookup.kind == "keyword":
        yield from _in_spread(context, failure, site, lookup, meant)


def closest(name: str, known: Iterable[str]) -> str | None:
    """Names that differ only in a number, as `fc2` and `fc3` do, are two things and no slip."""
    by_letters = {_letters(item): item for item in known if _digits(item) == _digits(name) and item != name}
    found = difflib.get_close_matches(_letters(name), by_letters, 1, _LIKENESS)
    return by_letters[found[0]] if found else None


def passed_by_name(call: Site, name: str) -> Iterator[Fix | None]:
    """Where the caller has a variable, or an attribute, of the parameter's own name."""
    scopes = [item for item in call.file.ancestors(call.node) if isinstance(item, Function)]
    cls, found = call.file.class_of(call.node), []
    for scope in (*scopes, call.file.tree):
        is_parameter = isinstance(scope, Function) and bindings.parameter_of(scope, name)
        bound = bindings.variable_bindings(call, name, scope)
        if is_parameter or any(item.target.span < call.statement.span for item in bound):
            found.append(name)
    for node in bindings.mentions_in(call.file, name):
        if (
            isinstance(node, ast.Attribute)
            and is_name(node.value, "self")
            and call.file.class_of(node) is cls
        ):
            found.append(f"self.{name}")
    for text in found[:1]:
        yield edits.fix(
            "set_keyword", f"pass `{text}`", edits.set_keyword(call, name, text), subject=f"{name}="
        )


def _in_settings(
    context: Context, failure: Failure, lookup: Lookup, meant: str | None, use: Site | None
) -> Fault | None:
    """Of the code's spelling and the config file's, the file's is wrong unless the code uses that one too."""
    if lookup.kind == "keyword" and use is None:
        wrong, right = lookup.name, meant
    elif lookup.kind in ("key", "attribute") and meant and use and not _is_read(context, use, meant):
        wrong, right = meant, lookup.name
    else:
        return None
    return _at_key(context, failure, wrong, right)


def _under_another_key(context: Context, failure: Failure, lookup: Lookup) -> Fault | None:
    """A mapping that is spread into the call has the missing argument, under a name that no parameter has."""
    spare = [key for clue in failure.clues for key in clue.keys or () if key not in lookup.known]
    words = lookup.name.split("_")
    parts = (key for key in spare if key[2:] and any(word.startswith(key.rstrip("s")) for word in words))
    wrong = closest(lookup.name, spare) or next(parts, None)
    return _at_key(context, failure, wrong, lookup.name) if wrong else None


def _at_key(context: Context, failure: Failure, wrong: str, right: str | None) -> Fault | None:
    files = map(context.workspace.file, context.trace.configs if context.trace else ())
    tables = ((file, node) for file in files for node in bindings.mentions_in(file, wrong))
    keys = [
        Site(file, key)
        for file, node in tables
        for key in getattr(node, "keys", ())
        if _name_at(key) == wrong
    ]
    if len(keys) != 1:
        return None
    key = keys[0]
    message = (
        f"the program has no use for the key `{wrong}`, which leads to {failure.error}: {headline(failure)}"
    )
    return Fault(
        key.span, message, "", (), [_respelled(key, wrong, right) if right else None], failure=failure
    )


def _in_spread(
    context: Context, failure: Failure, call: Site, lookup: Lookup, meant: str | None
) -> Iterator[Fault]:
    """The keyword came in a dict, as in `Net(**options)`."""
    spread = (call.to(item.value) for item in getattr(call.node, "keywords", ()) if not item.arg)
    hops = (hop for item in spread for hop in origins.chain(context, item, failure.stack[1:]))
    keys = (
        hop.site.to(node) for hop in hops for node in ast.walk(hop.site.node) if _name_at(node) == lookup.name
    )
    key = next(keys, None)
    fixes = list(_corrections(key, lookup, meant)) if key else []
    message = f"{failure.error}: {headline(failure)}"
    yield Fault((key or call).span, message, "no such parameter", (), fixes, failure=failure)


def _is_read(context: Context, near: Site, name: str) -> bool:
    paths = context.trace.sources if context.trace else [near.file.path]
    trees = (
        context.workspace.file(path).tree for path in paths if context.workspace.source(path).may_name(name)
    )
    return any(member_of(node) == name for tree in trees for node in ast.walk(tree))


def _corrections(use: Site, lookup: Lookup, meant: str | None) -> Iterator[Fix | None]:
    if lookup.kind == "variable":
        yield from _definitions(use, lookup.name)
    if isinstance(use.node, ast.Attribute) and is_name(use.node.value, "self"):
        yield from _stored(use, lookup.name)
    if lookup.is_item and isinstance(use.node, ast.Attribute):
        owner = use.to(use.node.value)
        change = [
            Edit(
                use.span._replace(line=owner.span.end_line, column=owner.span.end_column),
                f'["{lookup.name}"]',
            )
        ]
        yield edits.fix("index", f"look `{lookup.name}` up as a key", change, subject=lookup.name)
    elif meant:
        yield _respelled(use, lookup.name, meant)
    elif isinstance(use.node, ast.keyword):
        removal = edits.remove_argument(use.to(next(use.file.ancestors(use.node))), use.node)
        yield edits.fix("remove", f"leave out `{lookup.name}`", removal, subject=lookup.name)


def _stored(use: Site, name: str) -> Iterator[Fix | None]:
    """A constructor's parameter that it never keeps."""
    for method in getattr(use.file.class_of(use.node), "body", ()):
        if isinstance(method, Function) and method.name == "__init__" and bindings.parameter_of(method, name):
            first = next((item for item in method.body if calls(item, "__init__")), method.body[0])
            added = edits.insert_after(use.to(first), f"self.{name} = {name}")
            yield edits.fix("insert_statement", f"keep `{name}` in `__init__`", added, subject=name)


def _definitions(use: Site, name: str) -> Iterator[Fix | None]:
    cls = use.file.class_of(use.node)
    stores = (
        node for node in bindings.mentions_in(use.file, name) if isinstance(node, ast.Attribute | Function)
    )
    if cls and any(use.file.class_of(node) is cls for node in stores):
        yield edits.fix("rewrite", f"use `self.{name}`", edits.replace(use, f"self.{name}"), subject=name)
    line = f"import {name}" if name in sys.stdlib_module_names else _USUAL_IMPORTS.get(name)
    imports = [item for item in use.file.scopes.imports if item in use.file.tree.body]
    for earlier in [item for item in imports if getattr(item, "module", "") != "__future__"][:1]:
        added = line and edits.insert_after(use.to(earlier), line)
        yield edits.fix("insert_statement", f"add `{line}`", added or None, subject=name)


def _respelled(site: Site, wrong: str, right: str) -> Fix | None:
    change = edits.respell(site, wrong, right)
    return edits.fix("rewrite", f"write `{right}` for `{wrong}`", change, subject="spelling")


def _name_at(node: ast.AST) -> object:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.keyword(arg=name) | ast.Constant(value=name):
            return name
    return None


def _letters(name: str) -> str:
    return "".join(words(name))


def _digits(name: str) -> list[str]:
    return list(filter(str.isdigit, words(name)))
