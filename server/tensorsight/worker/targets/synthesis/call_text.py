"""A call as text, and the same call with other sizes or numbers in it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Shape = tuple[int, ...]

_FLOATS = ("torch.randn", "torch.rand")
_SIZED_BY_ARGUMENTS = (*_FLOATS, "torch.ones", "torch.zeros")
# The position of the tuple that holds the sizes.
_SIZED_BY_TUPLE = {"torch.randint": 1, "torch.full": 0}
_EVAL = ".eval()"


class CallText(NamedTuple):
    """`callee` builds a module or names a function. `inputs` is what stands between the last brackets."""

    callee: str
    inputs: str

    def __str__(self) -> str:
        return f"{self.callee}({self.inputs})"

    @property
    def build(self) -> str:
        return self.callee.removesuffix(_EVAL)

    @property
    def is_eval(self) -> bool:
        return self.callee.endswith(_EVAL)

    @property
    def shapes(self) -> list[Shape]:
        """Of the tensors among the inputs."""
        return [tuple(map(ast.literal_eval, sizes)) for _, sizes in _tensors(self._tree())]

    def in_eval_mode(self) -> CallText:
        return self._replace(callee=self.build + _EVAL)

    def with_shapes(self, shapes: Sequence[Shape]) -> CallText:
        tree = self._tree()
        for (_, sizes), shape in zip(_tensors(tree), shapes, strict=True):
            sizes[:] = map(ast.Constant, shape)
        return _from_tree(tree)

    def with_keyword(self, name: str, value: str) -> CallText:
        return self._replace(inputs=", ".join(filter(None, [self.inputs, f"{name}={value}"])))

    def requiring_grad(self, names: Sequence[str]) -> CallText:
        """With the random floats in these of its `arguments` requiring grad."""
        tree = self._tree()
        for name, argument in _arguments(tree).items():
            for node, _ in _tensors_in(argument) if name in names else ():
                if ast.unparse(node.func) in _FLOATS:
                    node.keywords.append(ast.keyword("requires_grad", ast.Constant(True)))
        return _from_tree(tree)

    def arguments(self) -> list[str]:
        """The position or the keyword of each input."""
        return list(_arguments(self._tree()))

    def constants(self, of_build: bool) -> list[Any]:
        """Those among the inputs that are no part of a tensor, and with `of_build` those of the callee."""
        return [node.value for node in _constants(self._tree(), of_build)]

    def with_constant(self, at: int, value: Any) -> CallText:
        """`at` counts in `constants`, where those of the inputs come first."""
        tree = self._tree()
        _constants(tree, True)[at].value = value
        return _from_tree(tree)

    def _tree(self) -> ast.Call:
        tree = ast.parse(str(self), mode="eval").body
        assert isinstance(tree, ast.Call)
        return tree


def _from_tree(tree: ast.Call) -> CallText:
    return CallText(ast.unparse(tree.func), ", ".join(map(ast.unparse, [*tree.args, *tree.keywords])))


def _arguments(tree: ast.Call) -> dict[str, ast.expr]:
    positional = {str(at): node for at, node in enumerate(tree.args)}
    return positional | {item.arg: item.value for item in tree.keywords if item.arg}


def _tensors(tree: ast.Call) -> list[tuple[ast.Call, list[ast.expr]]]:
    return [found for argument in _arguments(tree).values() for found in _tensors_in(argument)]


def _tensors_in(node: ast.AST) -> Iterator[tuple[ast.Call, list[ast.expr]]]:
    """Each call that makes a tensor, with the list that holds its sizes."""
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("torch."):
        holder = node.args[_SIZED_BY_TUPLE[name]] if name in _SIZED_BY_TUPLE else None
        sizes = node.args if name in _SIZED_BY_ARGUMENTS else getattr(holder, "elts", [])
        if sizes and all(isinstance(size, ast.Constant) for size in sizes):
            yield node, sizes
        return
    for child in ast.iter_child_nodes(node):
        yield from _tensors_in(child)


def _constants(tree: ast.Call, of_build: bool) -> list[ast.Constant]:
    parts = [*_arguments(tree).values(), *[tree.func] * of_build]
    nodes = [node for part in parts for node in ast.walk(part)]
    keys = {key for node in nodes if isinstance(node, ast.Dict) for key in node.keys}
    in_tensors = {inner for node, _ in _tensors(tree) for inner in ast.walk(node)}
    return [node for node in nodes if isinstance(node, ast.Constant) and node not in keys | in_tensors]
