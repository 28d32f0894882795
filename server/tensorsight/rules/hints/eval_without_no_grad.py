from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.hints.loops import calls_of, is_inside, loop_of, scope_of
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.syntax import calls, is_constant, is_name, member_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import Function, called_name

# Any use of gradients means that they are switched off already, or wanted.
_GRADIENTS = family("grad gradient autograd gradcam backward volatile jacobian hessian jit export")
_OPTIMIZER = family("opt optim optimizer optimiser")
_READS = family("item numpy tolist argmax topk detach data")
_HARMLESS_CONTEXTS = ("open", "autocast", "tqdm")


@rule("eval-without-no-grad", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """A model is evaluated with autograd still recording.

    `eval()` switches dropout and batch norm, and nothing else. Without `torch.no_grad()` every activation
    is kept for a backward pass that never comes, which costs memory and time. A function is reported only
    if this file calls it, since a caller elsewhere may have switched gradients off.

    Bad:

    ```python
    model = nn.Linear(4, 3)
    model.eval()
    for batch in torch.randn(5, 2, 4):
        print(model(batch).argmax(1))
    ```

    Good:

    ```python
    model = nn.Linear(4, 3)
    model.eval()
    with torch.no_grad():
        for batch in torch.randn(5, 2, 4):
            print(model(batch).argmax(1))
    ```
    """
    for switch, call in calls_of(context, ".eval"):
        if call.args or not isinstance(call.func, ast.Attribute):
            continue
        model = ast.unparse(call.func.value)
        forward = _evaluation(switch, model)
        if forward and _records(forward) and not any(map(_switches_off, ast.walk(switch.file.tree))):
            block = switch.file.block_of(switch.file.statement_of(call))
            step = switch.to(next(item for item in block if is_inside(forward, item)))
            no_grad, imports = spell(switch, "torch.no_grad")
            change = edits.enclose(step, step, f"with {no_grad}():")
            yield Fault(
                forward.span,
                f"`{model}` is evaluated outside `torch.no_grad()`, so autograd keeps its activations",
                "records a graph",
                [Related(switch.span, "`eval()` does not switch autograd off")],
                [edits.fix("set_mode", "run it under `no_grad`", change, imports)],
            )


def _evaluation(switch: Site, model: str) -> Site | None:
    """The first call of the model after `eval()`, if what follows only reads its results."""
    statement = switch.file.statement_of(switch.node)
    block = switch.file.block_of(statement)
    later = block[block.index(statement) + 1 :]
    back = next((item for item in later if _resumes(getattr(item, "value", None), model)), None)
    loop = loop_of(switch)
    rest = [
        node
        for node in ast.walk(loop.node if loop else scope_of(switch))
        if statement.lineno <= getattr(node, "lineno", 0) < (back.lineno if back else math.inf)
    ]
    if any(_minds_gradients(node) or _resumes(node, model) for node in rest):
        return None
    if not any(isinstance(node, ast.Attribute) and node.attr in _READS for node in rest):
        return None
    steps = later[: later.index(back)] if back else later
    made = (call for item in steps if not isinstance(item, Function | ast.ClassDef) for call in calls(item))
    return next((switch.to(call) for call in made if ast.unparse(call.func) == model), None)


def _resumes(node: ast.AST | None, model: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == f"{model}.train"


def _minds_gradients(node: ast.AST) -> bool:
    name = node.arg if isinstance(node, ast.keyword) else member_of(node)
    steps = name == "step" and has_word(identifiers(node), _OPTIMIZER)
    return steps or name == "inference_mode" or has_word([name], _GRADIENTS)


def _switches_off(node: ast.AST) -> bool:
    """Whether it may turn gradients off for code elsewhere."""
    match node:
        case ast.Assign(targets=[ast.Attribute(attr="requires_grad")]) | ast.keyword(arg="requires_grad"):
            return is_constant(node.value, False)
        case ast.keyword(arg=name):
            return has_word([name], {"freeze"})
        case ast.Call(func=ast.Attribute(attr="requires_grad_"), args=[given]):
            return is_constant(given, False)
    name = called_name(node)
    return name in ("set_grad_enabled", "__enter__") or has_word([name], {"freeze"})


def _records(site: Site, seen: tuple[Function, ...] = ()) -> bool:
    """Whether every way to this site in its file leaves autograd on."""
    for outer in site.file.ancestors(site.node):
        if isinstance(outer, ast.With):
            if any(called_name(item.context_expr) not in _HARMLESS_CONTEXTS for item in outer.items):
                return False
        elif isinstance(outer, Function):
            if outer.decorator_list or outer in seen:
                return False
            callers = _callers(site, outer)
            return bool(callers) and all(_records(caller, (*seen, outer)) for caller in callers)
    return True


def _callers(site: Site, function: Function) -> list[Site]:
    callers = []
    for call in calls(site.file.tree, function.name):
        owner = getattr(call.func, "value", None)
        # `model.eval()` is no call of the file's own `eval`.
        may_own = isinstance(owner, ast.Name) and function.name not in ("eval", "train")
        if owner is None or may_own or is_name(owner, "self"):
            callers.append(site.to(call))
    return callers
