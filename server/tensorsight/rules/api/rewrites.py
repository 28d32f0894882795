"""Fixes that put a replacement in the place of an old name, import or call."""

from __future__ import annotations

import ast

from tensorsight.core.findings import Fix
from tensorsight.rules.api.changes import Form
from tensorsight.rules.api.uses import ApiUse
from tensorsight.rules.context import Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.edits import Edits
from tensorsight.rules.fixes.imports import spell


def replacement_fix(use: ApiUse) -> Fix | None:
    site, name, change, call = use
    title = f"use `{change.replacement}`"
    if change.drop_in and isinstance(site.node, ast.alias):
        moved = move_import(site, change.replacement + name.removeprefix(change.name))
        return edits.fix("replace_call", title, moved, safety=change.drop_in)
    if change.drop_in:
        text, imports = _spell(use)
        return edits.fix("replace_call", title, edits.replace(site, text), imports, safety=change.drop_in)
    given = _arguments(use)
    if call is None or given is None or "#" in site.to(call).text:
        return None
    form = next((form for form in change.forms if _fits(form, given)), None)
    return form and edits.fix(
        "replace_call", title, _rewrite(use, site.to(call), form, given), safety=form.safety
    )


def move_import(site: Site, new_name: str) -> Edits | None:
    """Bind the same local name to something else, and leave the rest of the statement as it is."""
    alias, statement = site.node, site.statement
    assert isinstance(alias, ast.alias) and isinstance(statement.node, ast.Import | ast.ImportFrom)
    local = alias.asname or alias.name
    module, _, last = new_name.rpartition(".")
    if "." in local or "#" in statement.text:
        return None
    moved = ast.ImportFrom(module, [ast.alias(last, None if local in (last, "*") else local)], 0)
    others = [item for item in statement.node.names if item is not alias]
    if not others:
        return edits.replace(statement, ast.unparse(moved))
    if (indent := edits.indentation(site)) is None:
        return None
    old = statement.node
    kept = (
        ast.Import(others) if isinstance(old, ast.Import) else ast.ImportFrom(old.module, others, old.level)
    )
    return edits.replace(
        statement, f"{ast.unparse(kept)}{site.file.source.newline}{indent}{ast.unparse(moved)}"
    )


def _spell(use: ApiUse) -> tuple[str, Edits | None]:
    site, _, change, _ = use
    module, _, last = change.replacement.rpartition(".")
    if isinstance(site.node, ast.Attribute) and module == change.name.rpartition(".")[0]:
        return f"{site.to(site.node.value).text}.{last}", []
    return spell(site, change.replacement)


def _arguments(use: ApiUse) -> dict[str, ast.expr] | None:
    """A call's arguments by the names of their parameters, or None if they cannot be told apart."""
    site, name, change, call = use
    if call is None or any(keyword.arg is None for keyword in call.keywords):
        return None
    positional, parameters = call.args, change.parameters.split()
    if name.startswith("torch.Tensor.") and site.file.qualified(call.func) != name:
        if not isinstance(call.func, ast.Attribute):
            return None
        positional = [call.func.value, *positional]
    given = dict(zip(parameters, positional, strict=False))
    if len(given) < len(positional):
        return None
    given.update((keyword.arg or "", keyword.value) for keyword in call.keywords)
    is_plain = not any(isinstance(item, ast.Starred | ast.NamedExpr) for item in given.values())
    return given if is_plain else None


def _wanted(form: Form) -> dict[str, str]:
    return {name: literal for name, _, literal in (item.partition("=") for item in form.given.split())}


def _fits(form: Form, given: dict[str, ast.expr]) -> bool:
    wanted = _wanted(form)
    if wanted.pop("**", None) is None and given.keys() - wanted.keys():
        return False
    return all(
        name in given and literal in ("", ast.unparse(given[name])) for name, literal in wanted.items()
    )


def _rewrite(use: ApiUse, call: Site, form: Form, given: dict[str, ast.expr]) -> Edits | None:
    new, imports = _spell(use)
    module, more = spell(call, use.change.replacement.rpartition(".")[0])
    torch, torch_import = spell(call, "torch")
    sites = {name: call.to(node) for name, node in given.items()}
    texts = {name: site.text for name, site in sites.items()}
    rest = "".join(f", {name}={text}" for name, text in texts.items() if name not in _wanted(form))
    for name, site in sites.items():
        texts[f"{name}_"] = site.text if isinstance(site.node, ast.Constant) else edits.atom(site)
    text = form.template.format_map(texts | {"rest": rest, "new": new, "home": module, "torch": torch})
    more = more if "{home}" in form.template else []
    torch_import = torch_import if "{torch}" in form.template else []
    if imports is None or more is None or torch_import is None:
        return None
    return [*edits.replace(call, text), *imports, *more, *torch_import]
