"""Rewrites a file so that each expression reports its value to a probe.

`x + y` becomes `probe(probe(x, M1) + probe(y, M2), M3)`. Each marker is a string constant that
holds its expression's position. It also follows the expression's last instruction directly, which
is how a frame's exact position is found on every Python, including those without `co_positions`.

Code that may be plain Python keeps a copy with no probes, which runs while its gate is in the set HOT.
"""

from __future__ import annotations

import ast
import builtins
import dis
import hashlib
import marshal
import operator
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from tensorsight.core import functions
from tensorsight.core.collector import collector_paused
from tensorsight.core.source import Source, Span
from tensorsight.worker.base import patterns

PROBE = "__tensorsight_probe__"
SAMPLE_PROBE = "__tensorsight_sample__"
FOR, WHILE, AGAIN = "__tensorsight_for__", "__tensorsight_while__", "__tensorsight_again__"
COLLECT, REMAINDER = "__tensorsight_collect__", "__tensorsight_remainder__"
HOT, HEAT = "__tensorsight_hot__", "__tensorsight_heat__"
# A gate is a marker that stands for no expression.
_MARK, _GATE = "\0", "\1"
_CACHE_ENTRIES = 20_000

_PROBED = (
    ast.Name,
    ast.Attribute,
    ast.Call,
    ast.Subscript,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.IfExp,
    ast.BoolOp,
    ast.NamedExpr,
)
# Annotations and patterns are not ordinary expressions, and decorators never hold tensors.
_UNTOUCHED_FIELDS = frozenset({"annotation", "returns", "pattern", "decorator_list", "type_params", "bases"})
_SAMPLE_METHODS = frozenset({"__getitem__", "__iter__", "__next__"})
_HEADER_FIELDS = ("iter", "test", "subject")
_CONDITION_FIELDS = frozenset({"test", "ifs", "guard"})
_LOAD = ast.Load()
_PASSED_OVER = {dis.opmap[name] for name in ("CACHE", "NOP") if name in dis.opmap}

# Probed code runs as plain code would, until a feature patches these, and again once that is removed.
IDLE: dict[str, object] = {
    **dict.fromkeys((PROBE, SAMPLE_PROBE, FOR, COLLECT), lambda value, _marker: value),
    **dict.fromkeys((WHILE, AGAIN), lambda _marker: True),
    HOT: frozenset(),
    HEAT: lambda _gate: False,
    REMAINDER: lambda count, period, *_: operator.mod(count, period),
}
vars(builtins).update(IDLE)


class Rewritten(NamedTuple):
    code: CodeType
    statements: dict[int, tuple[int, int, int, int]]


_cache: dict[str, tuple[Any, ...]] = {}
_fresh: dict[str, tuple[Any, ...]] = {}


def file_tag(path: str) -> str:
    return hashlib.sha256(path.encode("utf-8", "surrogatepass")).hexdigest()[:10]


@collector_paused()
def rewrite(source: Source, tree: ast.Module | None = None) -> Rewritten:
    """Compile a source with probes. `tree` is the part of it to run, if not all."""
    parts = tree and [
        (item.lineno, item.col_offset, item.end_lineno, item.end_col_offset) for item in tree.body
    ]
    key = f"{file_tag(source.path)} {source.digest} {parts}"
    if known := _cache.get(key) or _fresh.get(key):
        return Rewritten(*known)
    rewriter = _Rewriter(source)
    probed = rewriter.rewrite(tree or ast.parse(source.code, source.path))
    result = Rewritten(compile(probed, source.path, "exec", dont_inherit=True), rewriter.statements)
    _fresh[key] = tuple(result)
    return result


def export_fresh() -> bytes:
    return marshal.dumps(_fresh)


def adopt(exported: bytes) -> None:
    if len(_cache) > _CACHE_ENTRIES:
        _cache.clear()
    _cache.update(marshal.loads(exported))


def read_marker(marker: str) -> tuple[str, tuple[int, int, int, int], bool]:
    """The file's tag, the position, and whether it is the target of an assignment."""
    tag, line, column, end_line, end_column, assigned = marker[1:].split()
    return tag, (int(line), int(column), int(end_line), int(end_column)), assigned == "1"


def marker_after(code: CodeType, offset: int) -> str | None:
    """The marker of the expression whose last instruction is at `offset`."""
    data, argument = code.co_code, 0
    # Python 3.11 splits a call in two instructions, and may run it from the first.
    split_call = data[offset] == dis.opmap.get("PRECALL")
    for at in range(offset + 2, len(data), 2):
        opcode, argument = data[at], argument | data[at + 1]
        if opcode == dis.EXTENDED_ARG:
            argument <<= 8
        elif opcode in _PASSED_OVER or (split_call and opcode == dis.opmap["CALL"]):
            argument = 0
        else:
            constant = code.co_consts[argument] if opcode == dis.opmap["LOAD_CONST"] else None
            return constant if isinstance(constant, str) and constant.startswith(_MARK) else None
    return None


class _Rewriter:
    def __init__(self, source: Source) -> None:
        self.statements: dict[int, tuple[int, int, int, int]] = {}
        self._source = source
        self._tag = file_tag(source.path)
        self._in_sample_method = False
        self._jumps: set[ast.AST] = set()
        self._remainders: dict[ast.AST, int] = {}

    def rewrite(self, tree: ast.Module) -> ast.Module:
        tree.body = self._block(tree.body)
        return tree

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in body for new in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        self._note_extent(node)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            self._function(node)
            return [node]
        if type(node).__name__ == "TypeAlias":
            return [node]
        header = self._source.span(_header(node) or node) if _may_be_shortened(node) else None
        plain, whole = self._plain_iteration(node), self._source.span(node)
        if isinstance(node, ast.If):
            self._remainders.update(patterns.remainders(node.test))
        self._children(node)
        if isinstance(node, ast.For):
            node.body[:0] = self._report_names([node.target], node)
            node.body = self._gated(plain, node.body, whole, node.iter)
            if header:
                node.iter = self._call(FOR, [node.iter], header, node.iter)
        if isinstance(node, ast.While):
            return self._while(node, header, plain, whole)
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in targets:
                if isinstance(target, ast.Name | ast.Attribute):
                    node.value = self._probe(node.value, self._source.span(target), assigned=True)
            unpacked: list[ast.expr] = [item for item in targets if isinstance(item, ast.Tuple | ast.List)]
            return [node, *self._report_names(unpacked, node)]
        if isinstance(node, ast.AugAssign):
            return [node, *self._report_names([node.target], node)]
        if isinstance(node, ast.Return) and node.value and self._in_sample_method:
            node.value = self._sample(node.value)
        return [node]

    def _while(
        self, node: ast.While, header: Span | None, plain: list[ast.stmt] | None, whole: Span
    ) -> list[ast.stmt]:
        test, before = node.test, list[ast.stmt]()
        if header:
            node.test = ast.copy_location(
                ast.BoolOp(ast.And(), [test, self._call(AGAIN, [], header, test)]), test
            )
            before.append(ast.copy_location(ast.Expr(self._call(WHILE, [], header, test)), test))
        if plain:
            node.body = self._gated(plain, _as_iteration(node), whole, test)
            node.test = ast.copy_location(ast.Constant(True), test)
        return [*before, node]

    def _plain_iteration(self, node: ast.stmt) -> list[ast.stmt] | None:
        if isinstance(node, ast.While) and not node.orelse:
            return patterns.plain_copy(_as_iteration(node), self._in_sample_method)
        return patterns.plain_copy(node.body, self._in_sample_method) if isinstance(node, ast.For) else None

    def _gated(
        self, plain: list[ast.stmt] | None, probed: list[ast.stmt], span: Span, place: ast.AST
    ) -> list[ast.stmt]:
        return [ast.copy_location(ast.If(self._gate(span, place), plain, probed), place)] if plain else probed

    def _gate(self, span: Span, place: ast.AST) -> ast.expr:
        """`gate in HOT or HEAT(gate)`, where `span` is all the code that the gate stands for."""
        at = _position(place)
        gate = ast.Constant(self._marker(span, mark=_GATE), **at)
        is_hot = ast.Compare(gate, [ast.In()], [ast.Name(HOT, _LOAD, **at)], **at)
        return ast.BoolOp(ast.Or(), [is_hot, ast.Call(ast.Name(HEAT, _LOAD, **at), [gate], [], **at)], **at)

    def _repeated_expression(self, node: ast.expr) -> None:
        """A comprehension or a lambda."""
        span, parts = self._source.span(node), patterns.repeated_parts(node)
        copies = [patterns.plain_copy([part.get()], self._in_sample_method) for part in parts]
        source = node.generators[0] if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp) else None
        calls = any(isinstance(inner, ast.Call) for part in parts for inner in ast.walk(part.get()))
        header = self._source.span(source.iter) if source and calls and not source.is_async else None
        self._children(node)
        for part, plain in zip(parts, copies, strict=True):
            if plain:
                part.set(ast.copy_location(ast.IfExp(self._gate(span, node), plain[0], part.get()), plain[0]))
        if source and header:
            source.iter = self._call(COLLECT, [source.iter], header, source.iter)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        if functions.is_compiled_elsewhere(node):
            return
        outer, self._in_sample_method = self._in_sample_method, node.name in _SAMPLE_METHODS
        docstring = int(ast.get_docstring(node, clean=False) is not None)
        # A name is declared once, before both copies use it.
        first, rest = node.body[:docstring], node.body[docstring:]
        first += [item for item in rest if isinstance(item, ast.Global | ast.Nonlocal)]
        rest = [item for item in rest if item not in first]
        plain, place = patterns.plain_copy(rest, self._in_sample_method), node.body[0]
        whole, rest = self._source.span(node), self._block(rest)
        self._in_sample_method = outer
        parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        entry = self._probe(ast.copy_location(ast.Constant(...), place), functions.header(self._source, node))
        reports: list[ast.stmt] = [ast.copy_location(ast.Expr(entry), place)]
        for parameter in parameters:
            span = self._source.span(parameter)
            span = span._replace(end_line=span.line, end_column=span.column + len(parameter.arg))
            if parameter.arg not in ("self", "cls"):
                reports.append(self._report(parameter.arg, span, place, assigned=False))
        node.body = first + self._gated(plain, reports + rest, whole, place)

    def _children(self, node: ast.AST) -> None:
        for name, value in ast.iter_fields(node):
            if name in _UNTOUCHED_FIELDS:
                continue
            if name in _CONDITION_FIELDS or (name == "values" and isinstance(node, ast.BoolOp)):
                self._jumps.update(_jumps(value if isinstance(value, list) else [value]))
            if isinstance(value, list):
                if value and isinstance(value[0], ast.stmt):
                    setattr(node, name, self._block(value))
                else:
                    value[:] = [self._visit(item) if isinstance(item, ast.AST) else item for item in value]
            elif name == "func" and isinstance(value, ast.Name | ast.Attribute):
                self._children(value)
            elif isinstance(value, ast.AST):
                setattr(node, name, self._visit(value))

    def _visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, patterns.REPEATED):
            self._repeated_expression(node)
            return node
        self._children(node)
        if isinstance(node, ast.BinOp) and node in self._remainders:
            span, wanted = (
                self._source.span(node),
                ast.copy_location(ast.Constant(self._remainders[node]), node),
            )
            return self._probe(self._call(REMAINDER, [node.left, node.right, wanted], span, node), span)
        if isinstance(node, ast.Yield) and node.value and self._in_sample_method:
            node.value = self._sample(node.value)
        if not isinstance(node, _PROBED) or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        if node in self._jumps:
            return node
        if isinstance(node, ast.Name) and node.id in ("self", "torch", "nn", "F", "np"):
            return node
        return self._probe(node, self._source.span(node))

    def _sample(self, node: ast.expr) -> ast.expr:
        """Mark what a Dataset hands out, so that tensors collated from it can point back here."""
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [item if isinstance(item, ast.Starred) else self._sample(item) for item in node.elts]
            return node
        if isinstance(node, ast.Dict):
            node.values = [self._sample(item) for item in node.values]
            return node
        return self._probe(node, self._source.span(node), function=SAMPLE_PROBE)

    def _probe(self, node: ast.expr, span: Span, assigned: bool = False, function: str = PROBE) -> ast.expr:
        return self._call(function, [node], span, node, assigned)

    def _call(
        self, function: str, arguments: list[ast.expr], span: Span, node: ast.expr, assigned: bool = False
    ) -> ast.expr:
        marker = self._marker(span, assigned)
        at = _position(node)
        return ast.Call(ast.Name(function, _LOAD, **at), [*arguments, ast.Constant(marker, **at)], [], **at)

    def _marker(self, span: Span, assigned: bool = False, mark: str = _MARK) -> str:
        return f"{mark}{self._tag} {span[1]} {span[2]} {span[3]} {span[4]} {int(assigned)}"

    def _report_names(self, targets: list[ast.expr], place: ast.stmt) -> list[ast.stmt]:
        reports = []
        for target in targets:
            if isinstance(target, ast.Name):
                reports.append(self._report(target.id, self._source.span(target), place, assigned=True))
            elif isinstance(target, ast.Tuple | ast.List):
                reports += self._report_names(target.elts, place)
        return reports

    def _report(self, name: str, span: Span, place: ast.stmt, assigned: bool) -> ast.stmt:
        read = ast.copy_location(ast.Name(name, ast.Load()), place)
        return ast.copy_location(ast.Expr(self._probe(read, span, assigned)), place)

    def _note_extent(self, node: ast.stmt) -> None:
        """Remember what stands for each line where no expression does: a store, a loop's next item."""
        header = _header(node)
        if header is not None or not hasattr(node, "body"):
            span = self._source.span(header or node)
            self.statements.update(dict.fromkeys(range(node.lineno, span.end_line + 1), span[1:]))


def _position(node: Any) -> dict[str, Any]:
    """Quicker than `ast.copy_location`, for the nodes that every probe adds."""
    start = {"lineno": node.lineno, "col_offset": node.col_offset}
    return start | {"end_lineno": node.end_lineno, "end_col_offset": node.end_col_offset}


def _as_iteration(node: ast.While) -> list[ast.stmt]:
    """The body that it would have as `while True`."""
    leave = ast.copy_location(ast.Break(), node.test)
    return [ast.copy_location(ast.If(node.test, node.body, [leave]), node.test)]


def _header(node: ast.stmt) -> ast.expr | None:
    return next((getattr(node, name) for name in _HEADER_FIELDS if hasattr(node, name)), None)


def _jumps(conditions: list[ast.expr]) -> Iterator[ast.expr]:
    """The parts that compile to jumps. Under a probe they give a value, whose truth is then asked twice."""
    for node in conditions:
        match node:
            case ast.BoolOp(values=parts):
                yield from (node, *_jumps(parts))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                yield from (node, *_jumps([operand]))
            case ast.IfExp(body=body, orelse=orelse):
                yield from (node, *_jumps([body, orelse]))
            case ast.Compare(ops=[_, _, *_]):
                yield node


def _may_be_shortened(node: ast.stmt) -> bool:
    """A loop that calls nothing trains nothing, and a `while` that yields ends when its reader does."""
    if not isinstance(node, ast.For | ast.While):
        return False
    kinds = {type(inner) for statement in node.body for inner in ast.walk(statement)}
    if isinstance(node, ast.While):
        return ast.Call in kinds and kinds.isdisjoint({ast.Yield, ast.YieldFrom})
    return ast.Call in kinds or ast.Yield in kinds
