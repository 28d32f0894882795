"""Fixes that move a softmax or a sigmoid between a model and its loss."""

from __future__ import annotations

import ast

from tensorsight.core.evidence import Node
from tensorsight.core.findings import Fix
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.static.syntax.tree import called_name

_TAKING_LOGITS = {
    "NLLLoss": "CrossEntropyLoss",
    "nll_loss": "cross_entropy",
    "BCELoss": "BCEWithLogitsLoss",
    "binary_cross_entropy": "binary_cross_entropy_with_logits",
}


def use_logits_loss(site: Site) -> Fix | None:
    loss = _TAKING_LOGITS.get(called_name(site.node) or "")
    if loss is None or not isinstance(site.node, ast.Call):
        return None
    name, imports = spell(site, f"torch.nn.{loss}" if loss[0].isupper() else f"torch.nn.functional.{loss}")
    change = edits.replace(site.to(site.node.func), name)
    return edits.fix("replace_call", f"use `{loss}`, which takes logits", change, imports, subject=loss)


def remove_activation(context: Context, activation: Node, site: Site) -> Fix | None:
    title, parent = f"remove the {activation.op}", site.file.parent(site.node)
    if activation.layer and activation.layer.from_torch:
        if isinstance(parent, ast.Call) and parent.args[1:] and parent.args[-1] is site.node:
            return edits.fix("remove", title, edits.remove_argument(site.to(parent), parent.args[-1]))
        name, imports = spell(site, "torch.nn.Identity")
        return edits.fix("remove", title, edits.replace(site, f"{name}()"), imports)
    logits = context.expression_for(activation.inputs[0], activation.stack) if activation.inputs else None
    if logits and isinstance(parent, ast.Assign) and ast.unparse(parent.targets[0]) == logits.text:
        return edits.fix("remove", title, edits.delete_statement(site))
    return logits and edits.fix("remove", title, edits.replace(site, edits.atom(logits)))
