"""Fixes that move a softmax or a sigmoid between a model and its loss."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node, Stack
from tensorsight.core.findings import Fix
from tensorsight.core.ops import LIKE_FACTORIES, QUERIES, family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.places import definition_of
from tensorsight.rules.queries.provenance import KEEPING_VALUES
from tensorsight.static.syntax.tree import called_name

_TAKING_LOGITS = {
    "NLLLoss": "CrossEntropyLoss",
    "nll_loss": "cross_entropy",
    "BCELoss": "BCEWithLogitsLoss",
    "binary_cross_entropy": "binary_cross_entropy_with_logits",
}

_PASSING = KEEPING_VALUES | family("cat stack")
# Logits give the same answer here.
_INDIFFERENT = QUERIES | LIKE_FACTORIES | family("argmax argmin argsort")
_RANKING = family("max min topk sort")


def use_logits_loss(site: Site) -> Fix | None:
    loss = _TAKING_LOGITS.get(called_name(site.node) or "")
    if loss is None or not isinstance(site.node, ast.Call):
        return None
    name, imports = spell(site, f"torch.nn.{loss}" if loss[0].isupper() else f"torch.nn.functional.{loss}")
    change = edits.replace(site.to(site.node.func), name)
    return edits.fix("replace_call", f"use `{loss}`, which takes logits", change, imports, subject=loss)


def remove_activation(context: Context, activation: Node, site: Site, taker: Node) -> Fix | None:
    """`taker` wants logits. Whatever else reads the probabilities, as a threshold does, keeps them."""
    readers = dict(_other_readers(context, activation, site, taker))
    dim = activation.option("dim", "1")
    again = ".sigmoid()" if activation.op == "sigmoid" else f".{activation.op}({-1 if dim is None else dim})"
    restored = (edits.append(reader, again) if reader else None for reader in readers.values())
    title = f"remove the {activation.op}" + ", and apply it where probabilities are read" * bool(readers)
    return edits.fix("remove", title, *_removal(context, activation, site), *restored)


def has_other_readers(context: Context, activation: Node, site: Site, taker: Node) -> bool:
    return any(_other_readers(context, activation, site, taker))


def _removal(context: Context, activation: Node, site: Site) -> list[edits.Edits | None]:
    parent = site.file.parent(site.node)
    if activation.layer and activation.layer.from_torch:
        if isinstance(parent, ast.Call) and parent.args[1:] and parent.args[-1] is site.node:
            return [edits.remove_argument(site.to(parent), parent.args[-1])]
        name, imports = spell(site, "torch.nn.Identity")
        return [edits.replace(site, f"{name}()"), imports]
    logits = context.expression_for(activation.inputs[0], activation.stack) if activation.inputs else None
    if logits and isinstance(parent, ast.Assign) and ast.unparse(parent.targets[0]) == logits.text:
        return [edits.delete_statement(site)]
    return [logits and edits.replace(site, edits.atom(logits))]


def _other_readers(
    context: Context, activation: Node, site: Site, taker: Node
) -> Iterator[tuple[Stack, Site | None]]:
    """Each such call, with the operand that the activation can be applied to, if there is one."""
    results = [node for node in context.ops([activation.op]) if definition_of(context, node) == site]
    reached = [(node, node) for node in results]
    for result, given in reached:
        for user in context.users(given):
            if user.op in _PASSING and user.inputs[0] is given:
                reached.append((result, user))
            elif user.op != taker.op and not _is_indifferent(context, user):
                # A softmax is over an axis of the whole result.
                is_whole = activation.op == "sigmoid" or given.facts.shape == result.facts.shape
                yield user.stack[:1], context.expression_for(given, user.stack) if is_whole else None


def _is_indifferent(context: Context, user: Node) -> bool:
    return user.op in _INDIFFERENT or (user.op in _RANKING and (user.output == 1 or not context.users(user)))
