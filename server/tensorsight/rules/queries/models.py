"""Tells from the source whether an expression is a part of a model that the analysis cannot see into."""

from __future__ import annotations

import ast

from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.names import has_word, identifiers, words
from tensorsight.rules.queries.numbers import assigned_values
from tensorsight.rules.queries.syntax import owners, path_of, same
from tensorsight.static.syntax.tree import called_name

_BUILDERS = (
    "torchvision.models.",
    "timm.",
    "torch.hub.load",
    "transformers.",
    "segmentation_models_pytorch.",
    "monai.networks.",
)
_RETURNS_ITSELF = family("to cuda cpu eval train half float")
_MODULE_METHODS = family("parameters named_parameters modules named_modules children load_state_dict eval")
_MODELS = family("model net network")
_SETTINGS = family("config configuration cfg conf args hparam option opt setting param spec")
_LONGEST_CHAIN = 8


def is_part_of_model(context: Context, site: Site) -> bool:
    """As `model.layers[0]` is, and neither `model` nor `model.config`."""
    scope = site.file.function_of(site.node) or site.file.tree
    libraries = {node: name for _, node, name in context.usage.calls if not name.startswith("?.")}
    node, is_part, seems_module = site.node, False, False
    for _ in range(_LONGEST_CHAIN):
        if isinstance(node, ast.Call):
            if called_name(node) in _RETURNS_ITSELF and isinstance(node.func, ast.Attribute):
                node = node.func.value
                continue
            if has_word(identifiers(node.func) - {"from_config"}, _SETTINGS):
                return False
            if node in libraries and libraries[node] not in ("torch.load", "copy.deepcopy"):
                return is_part and libraries[node].startswith(_BUILDERS)
            break
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            break
        own = getattr(node, "id", None) or getattr(node, "attr", "")
        if has_word([own, *identifiers(getattr(node, "slice", None))], _SETTINGS):
            return False
        seems_module |= is_part and _seems_module(node, own, scope)
        if values := _earlier_values(site, node, scope):
            node = values[-1]
        elif len(path_of(node)) > 1:
            node, is_part = path_of(node)[1], True
        else:
            break
    return seems_module


def _seems_module(node: ast.expr, name: str, scope: ast.AST) -> bool:
    """It is used as one, or named as one."""
    is_named = not _MODELS.isdisjoint(words(name)[-1:])
    return is_named or any(same(node, owner) for owner in owners(scope, *_MODULE_METHODS))


def _earlier_values(site: Site, node: ast.expr, scope: ast.AST) -> list[ast.expr]:
    """What was assigned to it before, in its function or else at the top of its file."""
    for outer in (scope, site.file.tree):
        values = assigned_values(site, ast.unparse(node), outer)
        if found := [item for item in values if (item.end_lineno or 0) < node.lineno]:
            return found
    return []
