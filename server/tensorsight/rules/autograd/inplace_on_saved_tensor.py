from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Node, Overwrite
from tensorsight.core.findings import Fix, Safety, Severity
from tensorsight.core.ops import Marker
from tensorsight.core.source import Edit, Span
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.places import common_level, same_block
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note
from tensorsight.static.syntax.tree import argument, called_name

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.MatMult: "@"}
_ONLY_IN_PLACE = frozenset({"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_"})


@rule("inplace-on-saved-tensor", "error", "both")
def check(context: Context) -> Iterator[Fault]:
    """A tensor that backward needs is overwritten in place.

    Many ops keep their input or their output to compute gradients from. If that tensor is then
    changed by `+=`, item assignment, a method like `add_`, `inplace=True` or an optimizer's step,
    backward fails with "modified by an inplace operation", and its traceback shows neither line.
    Where no backward is seen, this is a warning.

    Bad:

    ```python
    state = torch.relu(nn.Linear(4, 4)(torch.randn(2, 4)))
    state[0] = 0
    state.sum().backward()
    ```

    Good:

    ```python
    state = torch.relu(nn.Linear(4, 4)(torch.randn(2, 4)))
    state = state.clone()
    state[0] = 0
    state.sum().backward()
    ```
    """
    by_line: dict[Span, Overwrite] = {}
    first_writers: dict[tuple[Span, ...], Overwrite] = {}
    for overwrite in context.evidence.overwrites:
        if overwrite.writer.stack:
            by_line.setdefault(_blamed(overwrite.writer), overwrite)
            first_writers.setdefault(overwrite.saver.stack[:1], overwrite)
    for span, overwrite in by_line.items():
        saver, saved, writer, backward = overwrite
        kept = "output" if saved is saver or saved.stack == saver.stack else "input"
        related = [
            note(saver.stack, f"{saver.op} saves its {kept} here"),
            note(backward, "backward() fails here"),
        ]
        severity: Severity = "warning" if backward is None else "error"
        if writer.op == Marker.STEP:
            message = (
                f"this step changes {context.name_of(saved)}, but a later backward still needs the old values"
            )
            fixes = list(_step_fixes(context, overwrite))
        else:
            message = f"{_written_name(context, overwrite)} is overwritten, but backward needs it"
            fixes = list(_write_fixes(context, overwrite, first_writers[saver.stack[:1]]))
            related.append(note(writer.stack, "it runs here"))
        yield Fault(span, message, "written in place", related, fixes, severity=severity)


def _blamed(writer: Node) -> Span:
    """For `nn.ReLU(inplace=True)`, the place to change is where it is built."""
    layer = writer.layer
    return layer.stack[0] if layer and layer.from_torch and layer.stack else writer.stack[0]


def _written(site: Site) -> ast.expr | None:
    """The variable that a statement or a call writes to."""
    match site.node:
        case ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target):
            pass
        case ast.Call(func=ast.Attribute(value=target, attr=name)) if name.endswith("_"):
            if site.file.qualified(target) and site.node.args:
                target = site.node.args[0]
        case ast.Call(args=[target, *_]):
            target = argument(site.node, None, "out") or target
        case _:
            return None
    while isinstance(target, ast.Subscript):
        target = target.value
    return target


def _written_name(context: Context, overwrite: Overwrite) -> str:
    site = context.site(overwrite.writer.stack[0])
    target = None if _blamed(overwrite.writer) != site.span else _written(site)
    return (
        site.to(target).quoted()
        if target
        else context.name_of(overwrite.saved, (), f"the result of {overwrite.saved.op}")
    )


def _write_fixes(context: Context, overwrite: Overwrite, first: Overwrite) -> Iterator[Fix | None]:
    site = context.site(_blamed(overwrite.writer))
    written = overwrite.writer.inputs[0] if overwrite.writer.inputs else overwrite.saved
    yield _out_of_place(site)
    # One copy before the first write fixes all that follow it.
    start = context.site(first.writer.stack[0])
    target = _written(start)
    if isinstance(target, ast.Name | ast.Attribute) and not _is_view_of(written, overwrite.saved):
        name = start.to(target).text
        if not _is_rewritten_in_loop(overwrite):
            change = edits.insert_before(start, f"{name} = {name}.clone()")
            yield edits.fix("copy", f"clone `{name}` before the write", change, subject=f"`{name}`")
    saver, saved = overwrite.saver, overwrite.saved
    # A copy takes the place of a tensor that other names, or the op itself, may write through.
    safety: Safety = "review" if saver.in_place or saver.view else "safe"
    if saved.stack != saver.stack and (operand := context.expression_for(saved, saver.stack)):
        title = f"give {saver.op} a copy of {operand.quoted()}"
        yield edits.fix("copy", title, edits.append(operand, ".clone()"), safety=safety, subject=saver.op)
    elif saver.stack and isinstance((result := context.site(saver.stack[0])).node, ast.expr):
        change = edits.append(result, ".clone()")
        yield edits.fix("copy", f"clone the result of {saver.op}", change, safety=safety)


def _is_view_of(written: Node, saved: Node) -> bool:
    """Cloning a named view would cut it off from the tensor that it is meant to change."""
    return (
        written.view
        and written is not saved
        and written.stack[:1] != saved.stack[:1]
        and written.op != "getitem"
    )


def _is_rewritten_in_loop(overwrite: Overwrite) -> bool:
    """As in `h[t] = f(h[t - 1])`, where the statement itself saves what it then overwrites."""
    saving, writing = overwrite.saver.stack[:1], overwrite.writer.stack[0]
    return bool(saving) and writing.contains(saving[0])


def _out_of_place(site: Site) -> Fix | None:
    match site.node:
        case ast.AugAssign(target=ast.Name() | ast.Attribute() as target, op=op) if type(op) in _OPERATORS:
            name, value, symbol = site.to(target).text, site.to(site.node.value), _OPERATORS[type(op)]
            gap = Span(*site.to(target).span.end[:3], *value.span[1:3])
            operator = site.file.source.text_of(gap).replace(f"{symbol}=", f"= {name} {symbol}", 1)
            is_tight = edits.atom(value) == value.text or isinstance(value.node, ast.Constant)
            is_term = isinstance(getattr(value.node, "op", None), ast.Mult | ast.Div | ast.MatMult | ast.Pow)
            grouped = [] if is_tight or (is_term and symbol in "+-") else edits.wrap(value, "(", ")")
            title = f"write `{name} = {name} {symbol} ...` instead"
            return edits.fix("out_of_place", title, [Edit(gap, operator), *grouped], subject=name)
        case ast.Call() if flag := _inplace_flag(site.node):
            change = edits.replace(site.to(flag), "False")
            return edits.fix("out_of_place", "turn `inplace` off", change, subject="inplace=")
        case ast.Call(func=ast.Attribute(value=target, attr=name)) if name.endswith("_"):
            if name in _ONLY_IN_PLACE:
                return None
            rebind = []
            if isinstance(site.file.parent(site.node), ast.Expr):
                if not isinstance(target, ast.Name | ast.Attribute) or site.file.qualified(target):
                    return None
                rebind = [Edit(site.span.start, f"{site.to(target).text} = ")]
            title = f"use `{name[:-1]}`, which makes a new tensor"
            return edits.fix("out_of_place", title, rebind, edits.rename(site, name[:-1]), subject=f".{name}")
    return None


def _inplace_flag(call: ast.Call) -> ast.expr | None:
    last = call.args[-1] if call.args else None
    positional = last if isinstance(last, ast.Constant) and last.value is True else None
    return argument(call, None, "inplace") or positional


def _step_fixes(context: Context, overwrite: Overwrite) -> Iterator[Fix | None]:
    """Detach what carries the old graph into the later loss, compute that loss later, or step later."""
    step = context.site(overwrite.writer.stack[0])
    roots = [
        event
        for event in context.evidence.events
        if event.kind == "backward" and event.stack == overwrite.backward
    ]
    for node in roots[-1].nodes[0].ancestry() if roots and roots[-1].nodes else ():
        level = next((span for span in node.stack if span.path == step.span.path and span > step.span), None)
        for source in node.inputs if level else ():
            made_before = any(span.path == step.span.path and span < step.span for span in source.stack[:1])
            if made_before and overwrite.saver in source.ancestry() and level:
                if carrier := context.expression_for(source, (level,)):
                    title = f"detach {carrier.quoted()} for the later loss"
                    change = edits.append(carrier, ".detach()")
                    yield edits.fix("detach", title, change, subject=carrier.quoted(""))
    if overwrite.backward and called_name(step.node) == "step":
        later = context.site(overwrite.backward[0])
        if later.file is step.file and later.file.parent(later.statement.node) is step.file.parent(
            step.statement.node
        ):
            yield _computed_after(context, overwrite, step)
            moved = edits.move_statement(step, later, after=True)
            yield edits.fix("move_statement", "step after the later backward", moved)


def _computed_after(context: Context, overwrite: Overwrite, step: Site) -> Fix | None:
    """Move the statement that uses the old weights behind the step, if nothing before that reads it."""
    level = common_level(context, overwrite.saver.stack, (step.span,))
    if level is None or not same_block(level[0], step):
        return None
    statement = level[0].statement
    if not isinstance(statement.node, ast.Assign) or not isinstance(statement.node.targets[0], ast.Name):
        return None
    block = step.file.block_of(statement.node)
    moving, names, reads = [statement.node], {statement.node.targets[0].id}, _names(statement.node, ast.Load)
    for other in block[block.index(statement.node) + 1 : block.index(step.file.statement_of(step.node))]:
        if _names(other, ast.Load) & names and isinstance(other, ast.Assign):
            moving.append(other)
            names |= _names(other, ast.Store)
            reads |= _names(other, ast.Load)
        elif _names(other, ast.Load) & names or _names(other, ast.Store) & (reads | names):
            return None
    texts = [step.to(node).text for node in moving]
    removals = (edits.delete_statement(step.to(node)) for node in moving)
    title = f"compute {step.to(moving[-1].targets[0]).quoted('it')} after the step, from the new weights"
    return edits.fix("move_statement", title, *removals, edits.insert_after(step, *texts), subject="loss")


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {item.id for item in ast.walk(node) if isinstance(item, ast.Name) and isinstance(item.ctx, use)}
