"""A config file as the Python literal that means the same, with each node where its text is.

A YAML anchor is a `NamedExpr`, an alias is a `Name`, and `<<` is `**`. Each document is an `Expr`.
"""

from __future__ import annotations

import ast

from tensorsight.core.files import config_language
from tensorsight.core.findings import Related
from tensorsight.core.source import Source
from tensorsight.static.syntax.configs.nodes import Nodes


def parse_config(source: Source) -> tuple[ast.Module, list[Related]]:
    """A file that does not parse is an empty mapping, with a problem."""
    # The parsers are imported on first use, since most runs need none.
    match config_language(source.path):
        case "yaml":
            from tensorsight.static.syntax.configs.from_yaml import documents
        case "toml":
            from tensorsight.static.syntax.configs.from_toml import documents
        case _:
            from tensorsight.static.syntax.configs.from_json import documents
    nodes, problems = Nodes(source), []
    try:
        values = documents(source.text, nodes)
    except (ValueError, RecursionError) as error:
        values, problems = (
            [],
            [Related(source.span_of(0, 0), f"syntax error: {' '.join(str(error).split())}")],
        )
    body = (ast.copy_location(ast.Expr(value), value) for value in values or [nodes.mapping([], 0, 0)])
    return ast.Module(list(body), []), problems
