"""Fixes that make the user's data what a library takes, at the place where the data is made."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Clue, Failure
from tensorsight.core.findings import Fix
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.errors.trails import Trail, built_at, is_named_kind
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries import bindings, origins
from tensorsight.static.syntax.tree import called_name

_CAUSAL_MODELS = ("ForCausalLM", "LMHeadModel")


def to_tensor(context: Context, failure: Failure, trail: Trail) -> Iterator[tuple[Span, Fix | None]]:
    value, last = trail.clue.value, trail.hops[-1]
    wants_tensor = failure.lookup.of_tensors if failure.lookup else "tensor" in failure.message.lower()
    site = last.site
    if not wants_tensor or not is_named_kind(failure, value) or not _is_read(site):
        return
    if value.kind.endswith(("Image", "ImageFile")):
        yield _image_to_tensor(context, site, last.callers)
    elif value.kind in ("list", "tuple") and any(
        context.values_at(part.span) for part in bindings.parts_of(site)
    ):
        # It is still filled after this line, so it is joined where it is used.
        used = trail.hops[0].site
        yield used.span, wrapped(used, "torch.stack")
    elif value.kind in ("int", "float", "ndarray") or (value.kind == "list" and trail.clue.length):
        is_filled_later = isinstance(site.node, ast.List) and not site.node.elts
        site = trail.hops[0].site if is_filled_later else site
        yield site.span, wrapped(site, "torch.as_tensor")
        yield site.span, wrapped(site, "torch.stack") if is_filled_later else None


def wrapped(site: Site, function: str) -> Fix | None:
    name, imports = spell(site, function)
    title = f"wrap {site.quoted('it')} in `{name}`"
    return edits.fix("cast", title, edits.wrap(site, f"{name}(", ")"), imports, subject=site.quoted(""))


def _is_read(site: Site) -> bool:
    is_python = site.file.path.endswith((".py", ".ipynb"))
    return (
        is_python
        and isinstance(site.node, ast.expr)
        and type(getattr(site.node, "ctx", None)) is not ast.Store
    )


def _image_to_tensor(context: Context, made: Site, callers: tuple[Span, ...]) -> tuple[Span, Fix | None]:
    """At the end of the pipeline that gave the image, if one did."""
    callee = made.to(getattr(made.node, "func", made.node))
    for hop in origins.chain(context, callee, callers)[-1:]:
        match hop.site.node:
            case ast.Call(func=ast.Attribute(value=module, attr="Compose"), args=[ast.List(elts=[*_, step])]):
                last = hop.site.to(step)
                own_line = last.file.source.line(last.span.line)[: last.span.column - 1]
                gap = " " if own_line.strip() else f"{last.file.source.newline}{own_line}"
                added = [Edit(last.span.end, f",{gap}{hop.site.to(module).text}.ToTensor()")]
                return hop.site.span, edits.fix("add_op", "end the pipeline with `ToTensor()`", added)
    return made.span, wrapped(made, "torchvision.transforms.functional.to_tensor")


def without_second_conversion(
    context: Context, failure: Failure, clue: Clue
) -> Iterator[tuple[Span, Fix | None]]:
    """A step of a pipeline that converts to a tensor, and was given one."""
    steps = (built_at(context, owner.value) for owner in clue.owners if owner.value.kind.endswith("ToTensor"))
    for step in filter(None, steps) if failure.error == "TypeError" else ():
        siblings = getattr(step.file.parent(step.node), "elts", [])
        if siblings[1:]:
            at = siblings.index(step.node)
            before, after = step.to(siblings[max(at - 1, 0)]).span, step.to(siblings[max(at, 1)]).span
            gap = Span(*before.end[:3], *after[3:]) if at else Span(*before[:3], *after[1:3])
            if "#" not in step.file.source.text_of(gap):
                yield step.span, edits.fix("remove", f"remove `{called_name(step.node)}()`", [Edit(gap, "")])


def with_labels(context: Context, failure: Failure, trail: Trail) -> Iterator[tuple[Span, Fix | None]]:
    """A causal language model gives a loss only if it is given labels, which are its tokens."""
    batch = trail.hops[-1].site
    is_causal = any(layer.kind.endswith(_CAUSAL_MODELS) for layer in context.evidence.layers)
    tokens, mask = (bindings.named_part(batch, key) for key in ("input_ids", "attention_mask"))
    if not (is_causal and ErrorText.NO_LOSS.found_in(failure.message) and isinstance(batch.node, ast.Dict)):
        return
    if tokens and isinstance(tokens.node, ast.Name) and context.values_at(tokens.span):
        labels = f"{tokens.text}.masked_fill({edits.atom(mask)} == 0, -100)" if mask else tokens.text
        added = [Edit(batch.to(batch.node.values[-1]).span.end, f', "labels": {labels}')]
        yield batch.span, edits.fix("set_keyword", "add the tokens as labels", added, subject="labels")
