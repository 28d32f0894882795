from __future__ import annotations

import ast
import difflib
from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Layer
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import Function, called_name


@rule("missing-forward", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A module that has no `forward` is called.

    The method is misspelled or indented into `__init__`, or the module is a `ModuleList`, which
    only holds layers. torch raises `NotImplementedError` at the call.

    Bad:

    ```python
    class Net(nn.Module):
        def foward(self, x):
            return x


    Net()(torch.ones(2))
    ```

    Good:

    ```python
    class Net(nn.Module):
        def forward(self, x):
            return x


    Net()(torch.ones(2))
    ```
    """
    for failure in context.evidence.failures:
        for missing in ErrorText.MISSING_FORWARD.findall(failure.message)[:1]:
            layer = failure.call.layer if failure.call else None
            fault = _container(context, failure, layer) if layer else _own_class(context, failure, missing[1])
            yield from filter(None, [fault])


def _container(context: Context, failure: Failure, layer: Layer) -> Fault | None:
    if not layer.stack or not isinstance((site := context.site(layer.stack[0])).node, ast.Call):
        return None
    name, imports = spell(site, "torch.nn.Sequential")
    spread = [Edit(site.to(item).span.start, "*") for item in site.node.args]
    change = edits.replace(site.to(site.node.func), name)
    fix = edits.fix("replace_call", "use `Sequential`", change, spread, imports)
    message = f"a `{layer.kind}` only holds layers, and cannot be called"
    fixes = [fix] if called_name(site.node) == "ModuleList" else []
    return Fault(site.span, message, "has no forward", fixes=fixes, failure=failure)


def _own_class(context: Context, failure: Failure, kind: str) -> Fault | None:
    files = map(context.workspace.file, context.trace.sources if context.trace else ())
    classes = (
        Site(file, node)
        for file in files
        for node in ast.walk(file.tree)
        if isinstance(node, ast.ClassDef) and node.name == kind
    )
    if (cls := next(classes, None)) is None:
        return None
    functions = {node.name: node for node in ast.walk(cls.node) if isinstance(node, Function)}
    close = difflib.get_close_matches("forward", functions, n=1, cutoff=0.7)
    span, fix = cls.file.source.line_span(functions[close[0]].lineno if close else cls.span.line), None
    message = f"`{kind}` has no `forward`, so it cannot be called"
    if close == ["forward"]:
        message = f"`forward` is indented into another method, so `{kind}` has none"
        fix = edits.fix("rewrite", "make it a method", _dedented(cls, functions["forward"]))
    elif close:
        column = span.column + cls.file.source.text_of(span).index(close[0], len("def"))
        name = Span(span.path, span.line, column, span.line, column + len(close[0]))
        change = [Edit(name, "forward")]
        fix = edits.fix("rewrite", f"rename `{close[0]}` to `forward`", change, subject=close[0])
    return Fault(span, message, "", fixes=[fix], failure=failure)


def _dedented(cls: Site, function: Function) -> list[Edit]:
    assert isinstance(cls.node, ast.ClassDef)
    excess, source = function.col_offset - cls.node.body[0].col_offset, cls.file.source
    lines = range(function.lineno, (function.end_lineno or 0) + 1)
    return [
        Edit(Span(source.path, at, 1, at, 1 + excess), "")
        for at in lines
        if source.line(at)[:excess].isspace() and source.line(at).strip()
    ]
