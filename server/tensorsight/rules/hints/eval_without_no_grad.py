from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.source import Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.hints.loops import calls_of, code_of, is_inside, loop_of, scope_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import Function, called_name

# Any talk of gradients means that they are switched off already, or wanted.
_MINDS_GRADIENTS = re.compile(
    r"grad|backward|inference_mode|volatile|optim\w*\.step\(|jacobian|\bjit\.|export"
)
_OFF_EVERYWHERE = re.compile(r"set_grad_enabled|requires_grad(_\(| *=) *False|freeze|__enter__")
_READS_RESULT = re.compile(r"\.(item|numpy|tolist|argmax|topk|detach)\(|\.data\b")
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
        if forward and _records(forward) and not _OFF_EVERYWHERE.search(code_of(switch)):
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
    back = next(
        (at for at, item in enumerate(later) if switch.to(item).text.startswith(f"{model}.train(")), None
    )
    loop = loop_of(switch)
    last = (
        getattr(loop.node if loop else scope_of(switch), "end_lineno", None)
        if back is None
        else later[back].lineno - 1
    )
    code = code_of(switch, statement.lineno, last)
    if _MINDS_GRADIENTS.search(code) or f"{model}.train(" in code or not _READS_RESULT.search(code):
        return None
    steps = (item for item in later[:back] if not isinstance(item, Function | ast.ClassDef))
    calls = (node for item in steps for node in ast.walk(item) if isinstance(node, ast.Call))
    return next((switch.to(call) for call in calls if ast.unparse(call.func) == model), None)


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
    file, callers = site.file, []
    pattern = re.compile(rf"(?<![\w.])(?<!def )(?:self\.|\w+\.(?!eval\b|train\b))?{function.name}(?=\()")
    for number, line in enumerate(file.source.lines, start=1):
        for found in pattern.finditer(line) if function.name in line else ():
            node = file.at(Span(file.path, number, found.start() + 1, number, found.end() + 1))
            if isinstance(node, ast.Name | ast.Attribute):
                callers.append(site.to(node))
    return callers
