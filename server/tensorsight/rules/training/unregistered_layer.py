from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Stack
from tensorsight.core.findings import Fix
from tensorsight.core.ops import MOVES
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.failures import symptom, weights_in_use
from tensorsight.rules.queries.places import receiver
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import fails_here, note
from tensorsight.static.syntax.tree import called_name


@rule("unregistered-layer", "warning", "both")
def check(context: Context) -> Iterator[Fault]:
    """A module keeps layers or parameters where it does not see them, such as in a plain list.

    They are missing from `parameters()` and `state_dict()`, and `.to()` does not move them. They are
    never trained or saved, and on a GPU the forward fails, which makes this an error.

    Bad:

    ```python
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(4, 4), nn.Linear(4, 1)]

        def forward(self, x):
            return self.layers[1](self.layers[0](x))

    Net()(torch.randn(8, 4))
    ```

    Good:

    ```python
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 1)])

        def forward(self, x):
            return self.layers[1](self.layers[0](x))

    Net()(torch.randn(8, 4))
    ```
    """
    for weight, use, failure in weights_in_use(context):
        holder = weight.layer.lineage()[-1] if weight.layer else None
        if holder and (holder.built_in is None or holder.built_in_forward):
            continue
        if weight.parameter_id in context.training.optimized and not failure:
            continue
        site = _in_constructor(context, holder.stack if holder else weight.stack)
        kept = site and _attribute(site, is_layer=holder is not None)
        if kept:
            statement, problem, fix = kept
            effect = (
                "stays on the CPU when the module moves" if failure else "is never trained, saved or moved"
            )
            yield Fault(
                statement.span,
                f"{problem}, so {'each layer in it' if holder else 'the parameter'} {effect}",
                "not registered",
                [fails_here(failure) if failure else note(use.stack, "used here")],
                [fix],
                symptom(failure) if failure else None,
                "error" if failure else None,
            )


def _in_constructor(context: Context, stack: Stack) -> Site | None:
    for site in map(context.site, stack):
        if (function := site.file.function_of(site.node)) and function.name == "__init__":
            return site
    return None


def _attribute(site: Site, is_layer: bool) -> tuple[Site, str, Fix | None] | None:
    """The assignment to `self` that hides what is built at a site."""
    function, statement = site.file.function_of(site.node), site.statement
    assert function
    holders = [*_filled(statement.node)]
    # A local list or layer is followed one step, to where it is stored.
    for item in numbers.own_statements(function):
        reads = {
            node.id
            for node in ast.walk(getattr(item, "value", None) or ast.Pass())
            if isinstance(node, ast.Name)
        }
        if item.lineno > statement.span.line and reads.intersection(holders):
            holders += _filled(item)
    for name in (holder for holder in holders if holder.startswith("self.")):
        for value in map(site.to, numbers.assigned_values(site, name, function)[:1]):
            moved_parameter = receiver(value) if called_name(value.node) in MOVES and not is_layer else None
            if moved_parameter:
                edit = edits.replace(value, moved_parameter.text)
                fix = edits.fix("register", "let the module move it", edit)
                return value.statement, f"`{name}` is a moved copy of a parameter", fix
            is_dict = isinstance(value.node, ast.Dict | ast.DictComp) or called_name(value.node) in (
                "dict",
                "OrderedDict",
            )
            if (
                is_dict
                or not isinstance(value.node, ast.Call)
                or called_name(value.node) in ("list", "tuple")
            ):
                kind = f"{'Module' if is_layer else 'Parameter'}{'Dict' if is_dict else 'List'}"
                spelled, imports = spell(site, f"torch.nn.{kind}")
                is_empty = ast.unparse(value.node) in ("[]", "{}", "list()", "dict()")
                change = (
                    edits.replace(value, f"{spelled}()")
                    if is_empty
                    else edits.wrap(value, f"{spelled}(", ")")
                )
                problem = f"`{name}` is a plain {'dict' if is_dict else 'list'}"
                return (
                    value.statement,
                    problem,
                    edits.fix("register", f"use `{kind}`", change, imports, subject=kind),
                )
    return None


def _filled(statement: ast.AST) -> Iterator[str]:
    match statement:
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) | ast.AugAssign(target=target):
            yield ast.unparse(target.value if isinstance(target, ast.Subscript) else target)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=target, attr="append" | "extend" | "insert"))):
            yield ast.unparse(target)
