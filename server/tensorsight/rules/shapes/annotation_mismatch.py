from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Value
from tensorsight.core.facts import FLOAT_DTYPES, INTEGER_DTYPES
from tensorsight.core.findings import Related
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.queries.functions import returns_of
from tensorsight.rules.queries.numbers import own_statements
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import Function

# By jaxtyping's name in lower case.
_DTYPES = {"float": FLOAT_DTYPES, "int": INTEGER_DTYPES - {"uint8"}, "integer": INTEGER_DTYPES}
_DTYPES |= {name: frozenset({name}) for name in FLOAT_DTYPES | INTEGER_DTYPES | {"bool"}}


@rule("annotation-mismatch", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A tensor is not what its jaxtyping annotation says.

    The dtype, the rank and each numbered size are checked. In a function that runs with one set of
    shapes, a name must also stand for one size throughout.

    Bad:

    ```python
    def pool(x: "jaxtyping.Float[Tensor, 'batch steps']") -> "jaxtyping.Float[Tensor, 'batch']":
        return x.mean(0)


    pool(torch.randn(2, 3))
    ```

    Good:

    ```python
    def pool(x: "jaxtyping.Float[Tensor, 'batch steps']") -> "jaxtyping.Float[Tensor, 'batch']":
        return x.mean(1)


    pool(torch.randn(2, 3))
    ```
    """
    for file in map(context.workspace.file, context.trace.files_that_ran if context.trace else ()):
        for function in (node for node in ast.walk(file.tree) if isinstance(node, Function)):
            sizes: dict[str, int | None] = {}
            places = list(_annotated(Site(file, function), function))
            is_uniform = all(
                len({value.facts.shape for value in context.values_at(span)}) <= 1 for span, _ in places
            )
            for span, annotation in places:
                for value in context.values_at(span)[:1]:
                    if problem := _problem(value, annotation, sizes if is_uniform else {}):
                        name = f"`{file.source.text_of(span)}`" if span.line == span.end_line else "this"
                        message = f"{name} is {value.facts.brief()}, but {problem}"
                        yield Fault(span, message, related=[Related(annotation.span, "the annotation")])


def _annotated(site: Site, function: Function) -> Iterator[tuple[Span, Site]]:
    for item in (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs):
        if item.annotation:
            span = site.to(item).span
            yield (
                span._replace(end_line=span.line, end_column=span.column + len(item.arg)),
                site.to(item.annotation),
            )
    for statement in own_statements(function):
        if isinstance(statement, ast.AnnAssign):
            yield site.to(statement.target).span, site.to(statement.annotation)
    if function.returns:
        yield from ((site.to(returned).span, site.to(function.returns)) for returned in returns_of(function))


def _declared(annotation: Site) -> tuple[str, list[str]] | None:
    node = annotation.node
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        try:
            node = ast.parse(node.value, mode="eval").body
        except SyntaxError:
            return None
    match node:
        case ast.Subscript(value=kind, slice=ast.Tuple(elts=[_, ast.Constant(value=str(axes))])):
            module, _, name = (annotation.file.qualified(kind) or ast.unparse(kind)).partition(".")
            return (
                (name, [axis.rpartition("=")[2] for axis in axes.split()]) if module == "jaxtyping" else None
            )
    return None


def _problem(value: Value, annotation: Site, sizes: dict[str, int | None]) -> str | None:
    declared, shape = _declared(annotation), value.facts.shape
    if declared is None or shape is None:
        return None
    kind, axes = declared
    is_guess = value.node is not None and value.node.guessed and value.node.layer is None
    variadic = next((at for at, axis in enumerate(axes) if axis == "..." or "*" in axis[:2]), None)
    before, after = (axes, []) if variadic is None else (axes[:variadic], axes[variadic + 1 :])
    pairs = [*zip(before, shape, strict=False), *zip(after[::-1], shape[::-1], strict=False)]
    fits_rank = len(shape) == len(axes) if variadic is None else len(shape) >= len(axes) - 1
    if not is_guess and value.facts.dtype not in _DTYPES.get(kind.lower(), {value.facts.dtype}):
        return f"it is annotated as `{kind}`"
    if not fits_rank or any(axis.isdigit() and int(axis) != size for axis, size in pairs):
        return None if is_guess else f'it is annotated as "{" ".join(axes)}"'
    for axis, size in pairs:
        if axis.isidentifier() and axis[0] != "_" and sizes.setdefault(axis, size) != size and not is_guess:
            return f"`{axis}` is {sizes[axis]} elsewhere in this function"
    return None
