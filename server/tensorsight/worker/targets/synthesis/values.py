"""Proposes values for an argument that is no input tensor, from its type, its uses and its name."""

from __future__ import annotations

import ast
import collections.abc
import enum
import inspect
import keyword
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Any

import torch
from torch import nn

from tensorsight.worker.base.rendering import Renderer, Unwritable
from tensorsight.worker.targets.synthesis import source_hints, vocabulary
from tensorsight.worker.targets.synthesis.sites import Sites

_MOST_CHOICES = 4
_MOST_CLASSES = 2
_LAYERS = [
    f"torch.nn.{name}" for name in ("Identity", "ReLU", "BatchNorm2d", "LayerNorm", "Conv2d", "Linear")
]
_CONFIG_CLASS = re.compile(r"^class (\w*(?:Config|Args|Params|Options|Settings))\b", re.MULTILINE)
_CONTAINERS = ("builtins", "collections.abc", "typing")
_PLAIN_TYPES = (nn.Module, torch.Tensor, str, list, dict)
_TENSOR_MEMBERS = set(dir(torch.Tensor)).difference(*map(dir, (nn.Module, str, list, dict, int)))
_ITERATING = ("len", "zip", "enumerate", "sum", "list", "tuple", "reversed", "sorted")
_PLAIN_NODES = (
    *(ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Set),
    *(ast.UnaryOp, ast.USub, ast.Load),
)


class Values:
    """Each value is Python's text for it. `instances` gives texts that build a class."""

    def __init__(self, sites: Sites, renderer: Renderer, instances: Callable[[type], list[str]]) -> None:
        self._sites, self._renderer, self._instances = sites, renderer, instances

    def of(self, owner: Any, parameter: inspect.Parameter) -> list[str]:
        """The likeliest first. `owner` is the class or function that takes it."""
        name, uses = parameter.name, _Uses(owner, parameter.name)
        kind = uses.type_of(parameter)
        is_plain = (typing.get_origin(kind) or kind) in (
            int,
            float,
            bool,
            str,
            list,
            tuple,
            collections.abc.Sequence,
        )
        if vocabulary.CONFIG.match(name) and not is_plain:
            return self._configs(owner, name, kind)
        named = vocabulary.values_for(name)
        typed, used = self._typed(name, kind), list(self._by_use(name, uses, kind))
        guesses = [*used, *typed] if kind is nn.Module else [*typed, *used, *(named if kind is None else ())]
        choices = self._written(uses.choices())
        # A number that the code compares with is as often a special case as one of a few choices.
        words = [text for text in choices if not re.match(r"[-\d]", text)][:_MOST_CHOICES]
        numbers = [text for text in choices if text not in (*words, "0")][:_MOST_CHOICES]
        default = filter(None, [self._sites.option_default(name)])
        return list(dict.fromkeys([*default, *words, *guesses[:1], *numbers, *guesses[1:]])) or named

    def takes_tensors(self, owner: Any, parameter: inspect.Parameter) -> bool | None:
        """By its annotation, or None if that does not tell."""
        kind = _Uses(owner, parameter.name).type_of(parameter, documented=False)
        text = str(parameter.annotation if kind is None else kind)
        if re.search(r"Tensor|Float\[|Int\[|Bool\[", text):
            return True
        return None if kind in (None, list, tuple, dict) or "Any" in text else False

    def _typed(self, name: str, kind: Any) -> list[str]:
        origin, members = typing.get_origin(kind) or kind, typing.get_args(kind)
        if origin in (typing.Union, types.UnionType):
            each = [self._typed(name, member) for member in members]
            return [own[rank] for rank in range(4) for own in each if rank < len(own)]
        if origin is typing.Literal:
            return self._written(members)[:_MOST_CHOICES]
        if origin is typing.Annotated:
            return self._typed(name, members[0])
        if not isinstance(origin, type) or origin is type(None):
            return []
        if issubclass(origin, enum.Enum):
            return self._written(origin)[:_MOST_CHOICES]
        if origin in (int, float, bool, str):
            return vocabulary.values_for(name, origin.__name__)
        if origin in (type, collections.abc.Callable):
            named = [text for text in vocabulary.values_for(name) if text.startswith("torch.nn.")]
            kinds = (typing.get_args(members[0]) or members[:1]) if members and origin is type else ()
            classes = self._written(
                kind for kind in kinds if isinstance(kind, type) and kind is not nn.Module
            )
            return [*classes, *named, "torch.nn.Identity()", *_LAYERS]
        if issubclass(origin, torch.Tensor):
            return vocabulary.TENSORS
        if origin in (torch.device, torch.dtype):
            return vocabulary.values_for(origin.__name__)
        if origin is nn.Module:
            return ["torch.nn.Identity()", "torch.nn.Linear(32, 32)", "torch.nn.Conv2d(3, 3, 1)"]
        if issubclass(origin, collections.abc.Mapping):
            return ["{}"]
        if origin is torch.Size or (issubclass(origin, Iterable) and origin.__module__ in _CONTAINERS):
            return self._sequences(name, origin, members)
        family = [origin, *type.__subclasses__(origin)[:_MOST_CLASSES]]
        return [
            *(text for own in family for text in self._instances(own)),
            *["torch.nn.Identity()"] * issubclass(origin, nn.Module),
        ]

    def _sequences(self, name: str, origin: type, members: tuple[Any, ...]) -> list[str]:
        if origin is tuple and len(members) > 1 and Ellipsis not in members:
            items = [(self._typed(name, member) or ["None"])[0] for member in members]
            return [vocabulary.listed(items, is_list=False), *vocabulary.shapes_for(name, len(members))]
        singles = (self._typed(name, members[0]) if members else []) or self._typed(name, int)
        return vocabulary.sequences_of(name, singles[:2], is_list=origin is not tuple)

    def _by_use(self, name: str, uses: _Uses, kind: Any) -> Iterator[str]:
        members = [item for item in uses.members() if not any(hasattr(own, item) for own in _PLAIN_TYPES)]
        is_module = kind in (None, nn.Module)
        is_class = uses.is_called(name, in_constructor=True) and kind is not nn.Module
        if is_module and members and not is_class:
            kinds = chain(uses.namesakes(), self._sites.classes_with(members))
            others = (own for own in kinds if own is not uses.owner)
            yield from (text for own in islice(others, _MOST_CLASSES) for text in self._instances(own))
        if is_class:
            yield from (
                text
                for text in vocabulary.values_for(name)
                if text.startswith("torch.nn.") and "(" not in text
            )
            yield from self._written(uses.namesakes()[:_MOST_CLASSES])
            yield from ("torch.nn.Identity()", *_LAYERS) if uses.is_function else _LAYERS
        elif is_module and uses.is_called(f"self.{name}"):
            yield "torch.nn.Identity()"
            yield from (text for own in uses.namesakes()[:_MOST_CLASSES] for text in self._instances(own))
        if kind is None and not members and _TENSOR_MEMBERS.intersection(uses.members()):
            yield from vocabulary.TENSORS
        if (length := uses.length()) is not None:
            singles = vocabulary.values_for(name)[:1]
            yield from vocabulary.sequences_of(name, singles, is_list=True, length=length)

    def _configs(self, owner: Any, name: str, annotated: Any) -> list[str]:
        module = inspect.getmodule(owner)
        whole = source_hints.source_of(module)
        kinds = [annotated, *(getattr(module, found, None) for found in _CONFIG_CLASS.findall(whole))]
        own = [
            text
            for kind in kinds
            if isinstance(kind, type) and kind.__module__ != "builtins"
            for text in self._instances(kind)
        ]
        attributes, keys = source_hints.members_read(whole, name) if whole else ([], [])
        members = (
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY)
            for key in attributes or keys
            if _is_name(key)
        )
        guesses = {item.name: self._member(module, name, item) for item in members}
        if keys and not attributes:
            return [*own, f"{{{', '.join(f'{key!r}: {text}' for key, text in guesses.items())}}}"]
        return [*own, f"types.SimpleNamespace({', '.join(f'{key}={text}' for key, text in guesses.items())})"]

    def _member(self, module: Any, holder: str, member: inspect.Parameter) -> str:
        uses = _Uses(module, f"{holder}.{member.name}")
        words = self._written(item for item in uses.choices() if isinstance(item, str))
        named, length = vocabulary.values_for(member.name), uses.length()
        lists = [] if length is None else vocabulary.sequences_of(member.name, named[:1], True, length)
        return self._sites.option_default(member.name) or [*words, *lists, *named][0]

    def _written(self, values: Iterable[Any]) -> list[str]:
        texts = (self._renderer.arguments((value,), {}) for value in values if value is not None)
        with suppress(Unwritable):
            return list(dict.fromkeys(filter(None, texts)))
        return []


class _Uses:
    """What the code of a class, a function or a file does with a name."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self._name = owner, name
        self._spellings = (name, f"self.{name}", f"{name}.lower()", f"{name}.upper()", f"str({name})")
        self._nodes = _nodes_of(owner)
        self.is_function = not isinstance(owner, type)

    def type_of(self, parameter: inspect.Parameter, documented: bool = True) -> Any:
        """From its annotation, an `isinstance` that is asserted, or a docstring. Otherwise None."""
        kind = parameter.annotation
        if kind is parameter.empty and documented:
            docs = "".join(node.value for node in self._nodes if _is_text(node))
            said = re.search(rf"^\s*{self._name} \(`*([\w.\[\], |]+?)`*(?:, \W?optional\W?)?\):", docs, re.M)
            kind = next(self._asserted_types(), said[1] if said else None)
        if isinstance(kind, str):
            kind = self._evaluated(kind)
        if isinstance(kind, tuple):
            kind = kind[0]
        return None if kind in (parameter.empty, Any, object) else kind

    def choices(self) -> Iterator[Any]:
        """The values that it is compared with or looked up among, first those in an assert."""
        asserted = [
            inner for node in self._nodes if isinstance(node, ast.Assert) for inner in ast.walk(node.test)
        ]
        for node in [*asserted, *self._nodes]:
            match node:
                case ast.Compare(left, [ast.In() | ast.NotIn()], [among]) if self._is_it(left):
                    yield from self._items(among)
                case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.Is()], [right]) if self._is_it(left):
                    yield self._constant(right)
                case ast.Subscript(among, key) if self._is_it(key):
                    yield from (
                        self._items(among) if isinstance(self._constant(among), dict | enum.EnumMeta) else ()
                    )
                case ast.Match(subject, cases) if self._is_it(subject):
                    patterns = (inner for case in cases for inner in ast.walk(case.pattern))
                    yield from (
                        self._constant(item.value) for item in patterns if isinstance(item, ast.MatchValue)
                    )
                case ast.Call(callee, args) if any(map(self._is_it, args)):
                    for kind in map(self._constant, [callee, *args]):
                        yield from kind.__members__.values() if isinstance(kind, enum.EnumMeta) else ()

    def length(self) -> int | None:
        """How many items it must have, 0 if it is a sequence of any length, or None if it need be none."""
        found = []
        for node in self._nodes:
            match node:
                case ast.Compare(
                    ast.Call(ast.Name("len"), [held]), [ast.Eq() | ast.NotEq()], [ast.Constant(int(count))]
                ) if self._is_it(held):
                    return count
                case ast.Assign([ast.Tuple(parts)], held) if self._is_it(held):
                    return len(parts)
                case ast.Subscript(held, ast.Constant(int(at))) if self._is_it(held):
                    found.append(at + 1 if at > 1 else 0)
                case (
                    ast.Subscript(held)
                    | ast.Starred(held)
                    | ast.For(iter=held)
                    | ast.comprehension(iter=held)
                ) if self._is_it(held):
                    found.append(0)
                case ast.Call(ast.Name(function), args) if function in _ITERATING and any(
                    map(self._is_it, args)
                ):
                    found.append(0)
        return max(found, default=None)

    def is_called(self, spelling: str, in_constructor: bool = False) -> bool:
        nodes = _nodes_of(self.owner.__init__) if in_constructor and not self.is_function else self._nodes
        return any(isinstance(node, ast.Call) and _dotted(node.func) == spelling for node in nodes)

    def members(self) -> list[str]:
        """The attributes that are read from it."""
        nodes = (node for node in self._nodes if isinstance(node, ast.Attribute) and self._is_it(node.value))
        return list(dict.fromkeys(node.attr for node in nodes if isinstance(node.ctx, ast.Load)))

    def namesakes(self) -> list[type]:
        """The classes near it or its base that it may be named after, as `block` after `BasicBlock`."""
        word = self._name.rpartition("_")[2].lower()
        sources = (source_hints.source_of(inspect.getmodule(kind)) for kind in _lineage(self.owner))
        names = re.findall(r"^class (\w+)", "".join(sources), re.MULTILINE)
        kinds = (self._evaluated(name) for name in names if len(word) > 2 and name.lower().endswith(word))
        return [kind for kind in kinds if isinstance(kind, type) and kind is not self.owner]

    def _asserted_types(self) -> Iterator[str]:
        for node in self._nodes:
            match node:
                case ast.Assert(ast.Call(ast.Name("isinstance"), [held, kind])) if self._is_it(held):
                    yield ast.unparse(kind)

    def _is_it(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name | ast.Attribute | ast.Call) and _dotted(node) in self._spellings

    def _items(self, node: ast.expr) -> list[Any]:
        is_keys = (
            isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "keys"
        )
        held = self._constant(node.func.value if is_keys else node)  # type: ignore[attr-defined]
        if isinstance(held, set | frozenset):
            return sorted(held, key=repr)
        return list(held) if isinstance(held, tuple | list | dict | enum.EnumMeta) else []

    def _constant(self, node: ast.expr) -> Any:
        """None unless it is made of literals, globals and the class's own attributes."""
        if isinstance(node, ast.Dict):
            return dict.fromkeys(self._constant(key) for key in node.keys if key)
        is_plain = all(isinstance(inner, _PLAIN_NODES) for inner in ast.walk(node))
        return self._evaluated(ast.unparse(node)) if is_plain and not self._is_it(node) else None

    def _evaluated(self, text: str) -> Any:
        for owner in _lineage(self.owner):
            with suppress(Exception, SystemExit):
                return eval(text, vars(inspect.getmodule(owner)), {"self": self.owner})
        return None


def _lineage(owner: Any) -> list[Any]:
    return [kind for kind in getattr(owner, "__mro__", [owner]) if kind not in (nn.Module, object)]


@cache
def _nodes_of(owner: Any) -> list[Any]:
    nodes: list[ast.AST] = []
    for kind in _lineage(owner):
        with suppress(SyntaxError):
            nodes += ast.walk(ast.parse(source_hints.source_of(kind)))
    return nodes


@cache
def _dotted(node: ast.AST) -> str:
    return ast.unparse(node)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_name(key: str) -> bool:
    return key.isidentifier() and not keyword.iskeyword(key)
