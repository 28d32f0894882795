from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Severity
from tensorsight.core.ops import CASTS, DROPOUTS, MOVES, PERMUTES, RESHAPES, family
from tensorsight.core.source import Edit, Span
from tensorsight.core.suspects import WrongDevice, WrongDtype
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.failures import suspects
from tensorsight.rules.queries.places import enclosing, receiver
from tensorsight.rules.queries.provenance import device_path, dtype_path
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument, called_name

_TRANSFORMS = (RESHAPES | PERMUTES | CASTS | MOVES | DROPOUTS) | family(
    """add sub mul div pow clamp clamp_min clamp_max masked_fill scatter scatter_add index_add index_copy
    detach contiguous clone expand repeat relu sigmoid tanh softmax log_softmax normalize abs neg tril triu
    flip cat stack"""
)
_UNMISTAKABLE = family("masked_fill unsqueeze permute contiguous softmax log_softmax sigmoid")
_OWNERS = ("torch.Tensor", "torch", "torch.nn.functional")


@rule("discarded-result", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """The result of an op that makes a new tensor is thrown away.

    `x.to(device)`, `x.masked_fill(...)` and their like leave `x` as it is. Only modules move in
    place. If the tensor that was not moved then fails an op, this is an error.

    Bad:

    ```python
    scores = torch.randn(4, 4)
    scores.masked_fill(scores < 0, 0.0)
    ```

    Good:

    ```python
    scores = torch.randn(4, 4)
    scores = scores.masked_fill(scores < 0, 0.0)
    ```
    """
    found = {
        site.span: site
        for file, node, name in context.usage.discarded
        if _is_transform(*name.rpartition(".")[::2]) and isinstance((site := Site(file, node)).node, ast.Call)
    }
    unused: dict[Span, Node] = {}
    for node in context.ops(_TRANSFORMS):
        span = node.stack[0]
        if (
            node.inputs
            and not node.in_place
            and (span in found or (context.trace and _starts_line(context, span)))
        ):
            unused[span] = node
    for span, node in unused.items():
        site, called = context.site(span), called_name(context.site(span).node)
        if (
            called == node.op
            and isinstance(site.file.parent(site.node), ast.Expr)
            and context.values_at(span)
        ):
            found[span] = site
    for span, site in found.items():
        failure = _failure_after(context, unused[span]) if span in unused else None
        if failure or not _is_deliberate(site):
            yield _fault(site, failure)


def _is_transform(owner: str, name: str) -> bool:
    return (owner in _OWNERS and name in _TRANSFORMS) or (owner == "?" and name in _UNMISTAKABLE)


def _starts_line(context: Context, span: Span) -> bool:
    return context.workspace.source(span.path).line_span(span.line).column == span.column


def _is_deliberate(site: Site) -> bool:
    """It writes elsewhere, waits for the GPU, probes for an error, or is a notebook cell's output."""
    call = site.node
    assert isinstance(call, ast.Call)
    writes = any(keyword.arg in ("out", "inplace", None) for keyword in call.keywords) or site.text.endswith(
        "True)"
    )
    probes = enclosing(site, ast.Try) or (
        (block := enclosing(site, ast.With)) and "no_grad" not in block.text.partition("\n")[0]
    )
    source, span = site.file.source, site.span
    next_cell = next(
        (cell.first_line for cell in source.cells if cell.first_line > span.end_line), len(source.lines) + 1
    )
    shown = (
        source.cells and span.column == 1 and not "".join(source.lines[span.end_line : next_cell - 1]).strip()
    )
    return bool(writes or probes or shown) or called_name(call) == "cpu"


def _failure_after(context: Context, unused: Node) -> Failure | None:
    """A failure that the op's result would not have met."""
    for failure in context.evidence.failures:
        paths = [
            device_path(node)
            for item, node in suspects(failure, WrongDevice)
            if item.device == unused.facts.device
        ]
        paths += [
            dtype_path(node)
            for item, node in suspects(failure, WrongDtype)
            if item.dtype == unused.facts.dtype
        ]
        if any(unused.inputs[0] in path for path in paths):
            return failure
    return None


def _fault(site: Site, failure: Failure | None) -> Fault:
    subject = receiver(site)
    if subject is None or site.file.qualified(subject.node):
        first = argument(site.node, 0) if isinstance(site.node, ast.Call) else None
        subject = site.to(first) if first else None
    while subject and isinstance(subject.node, ast.Call):
        subject = receiver(subject)
    message, fix = f"`{called_name(site.node)}` returns a new tensor, which is thrown away", None
    if subject and isinstance(subject.node, ast.Name | ast.Attribute | ast.Subscript):
        name = subject.text
        message += f"; `{name}` stays as it was"
        fix = edits.fix("rewrite", f"assign the result to `{name}`", [Edit(site.span.start, f"{name} = ")])
    severity: Severity | None = "error" if failure else None
    return Fault(site.span, message, "has no effect", fixes=[fix], severity=severity, failure=failure)
