from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.loops import calls_of, is_inside, is_unconditional, training_loops
from tensorsight.rules.queries.syntax import is_constant, member_of, members
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import called_name


@rule("unscaled-accumulation", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """Gradients are accumulated over several batches, and the loss is not divided by their number.

    Backward adds up, so the step is taken on a gradient that many times larger than that of one big batch.
    That changes the effective learning rate of SGD, and what a clipping threshold means.

    Bad:

    ```python
    def train(batches, loss_of, optimizer):
        for step, batch in enumerate(batches, start=1):
            loss_of(batch).backward()
            if step % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
    ```

    Good:

    ```python
    def train(batches, loss_of, optimizer):
        for step, batch in enumerate(batches, start=1):
            (loss_of(batch) / 4).backward()
            if step % 4 == 0:
                optimizer.step()
                optimizer.zero_grad()
    ```
    """
    for loop, backwards in training_loops(context).items():
        site = backwards[0]
        match site.node:
            case ast.Call(func=ast.Attribute(value=loss), args=[]) if len(backwards) == 1:
                count = _accumulated_steps(context, loop) if is_unconditional(site, loop.node) else None
                if count is None or _is_scaled(loop, loss, count):
                    continue
                divisor = count.text if isinstance(count.node, ast.Constant) else edits.atom(count)
                change = edits.operate(site.to(loss), f" / {divisor}")
                yield Fault(
                    site.span,
                    f"gradients add up over `{count.text}` batches, and the loss is not divided by that",
                    "not scaled",
                    [Related(count.span, "the optimizer steps this rarely")],
                    [edits.fix("scale_values", f"divide the loss by `{count.text}`", change)],
                )


def _accumulated_steps(context: Context, loop: Site) -> Site | None:
    """The `n` of an `if i % n == 0` in the loop that holds its step and all of its `zero_grad` calls."""
    clears = [site for site, _ in calls_of(context, ".zero_grad") if is_inside(site, loop.node)]
    for branch in loop.file.ancestors(clears[0].node) if clears else ():
        if branch is loop.node:
            break
        if isinstance(branch, ast.If) and all(is_inside(site, branch) for site in clears):
            steps = any(is_inside(site, branch) for site, _ in calls_of(context, ".step"))
            for node in ast.walk(branch.test):
                if steps and isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
                    return None if ast.unparse(node.right) == "1" else loop.to(node.right)
    return None


def _makes_up_for(node: ast.AST, count: ast.AST) -> bool:
    """It asks for a sum, scales the gradients themselves, or divides by the count."""
    match node:
        case ast.keyword(arg="reduction" | "size_average", value=value):
            return is_constant(value, "sum", False)
        case ast.Call(func=ast.Attribute(value=scaled, attr="div_" | "mul_")):
            return "grad" in members(scaled)
        case ast.AugAssign(op=ast.Div() | ast.Mult(), target=scaled) if "grad" in members(scaled):
            return True
        case ast.BinOp(op=ast.Div(), right=divisor) | ast.AugAssign(op=ast.Div(), value=divisor):
            return _last_name(count) in map(_last_name, ast.walk(divisor))
    return False


def _last_name(node: ast.AST) -> str:
    """`args.steps` and `self.steps` are taken for one number."""
    return member_of(node) or ast.unparse(node)


def _is_scaled(loop: Site, loss: ast.expr, count: Site) -> bool:
    """Any factor on the way to the loss counts, and so does a division by the count anywhere in the file."""
    if any(_makes_up_for(node, count.node) for node in ast.walk(loop.file.tree)):
        return True
    names = {node.id for node in ast.walk(loss) if isinstance(node, ast.Name)}
    parts: list[ast.AST] = [loss]
    for node in ast.walk(loop.node):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)) if (
                name in names
            ):
                parts.append(node)
    return any(
        isinstance(node, ast.Div | ast.Mult) or called_name(node) in ("div", "div_", "mul", "mul_", "sum")
        for part in parts
        for node in ast.walk(part)
    )
