"""Explains a token id past the end of a library's embedding by the tokens that the program added."""

from __future__ import annotations

import ast

from tensorsight.core.findings import Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries import bindings
from tensorsight.rules.queries.sizes import SizeOrigin
from tensorsight.rules.rule import Fault


def unresized_embedding(context: Context, table: SizeOrigin, message: str) -> Fault | None:
    if table.hops or not table.stack:
        return None
    built = context.site(table.stack[0])
    calls = (
        item
        for name in ("add_tokens", "add_special_tokens")
        for item in bindings.mentions(context, built, name)
    )
    added = next(
        (item for item in calls if isinstance(item.node, ast.Call) and context.numbers_at(item.span)), None
    )
    if added is None or not any(context.numbers_at(added.span)):
        return None
    related = [Related(added.span, "tokens are added here")]
    fix = edits.fix("insert_statement", "resize the embedding to the tokenizer", _resize(built, added))
    message = f"the embedding is not resized for the tokens that are added: {message}"
    return Fault(built.span, message, f"{table.size} rows from here", related, [fix])


def _resize(built: Site, added: Site) -> edits.Edits | None:
    match built.statement.node, added.node:
        case ast.Assign(targets=[model]), ast.Call(func=ast.Attribute(value=tokenizer)):
            line = f"{built.to(model).text}.resize_token_embeddings(len({added.to(tokenizer).text}))"
            if bindings.scope_of(built) is not bindings.scope_of(added) or added.span < built.span:
                return edits.insert_after(built, line)
            return edits.insert_after(added, line)
    return None
