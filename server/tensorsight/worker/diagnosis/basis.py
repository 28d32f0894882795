"""What it takes to raise an error outside torch, which tells whether a cut or a guess may have caused it."""

from __future__ import annotations

import ast
import difflib
import inspect
import re

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Basis, Clue, Lookup
from tensorsight.worker.base.usercode import UserCode
from tensorsight.worker.diagnosis.clues.frames import Frame, frames_of
from tensorsight.worker.diagnosis.clues.lookups import missed_by
from tensorsight.worker.diagnosis.clues.reading import definitions_of

_LIKENESS = 0.85


def basis_of(
    error: BaseException, frame: Frame, lookup: Lookup | None, clues: tuple[Clue, ...], code: UserCode
) -> Basis:
    nearest = [clue for clue in clues if clue.distance == 0]
    if lookup and lookup.kind in ("argument", "keyword", "arguments"):
        # The frame of a guessed call has no source, and a guessed dict may be spread.
        is_spread = any(clue.keys or clue.length is not None for clue in clues if clue.span)
        is_guessable = any(clue.name in frame.parameters for clue in nearest if not clue.node)
        return "source" if frame.source and not is_spread and not is_guessable else "kinds"
    if any(_may_be_unset(clue, frame) for clue in nearest):
        return "values"
    if lookup:
        return _of_name(error, frame, lookup, [source.code for source in code.sources.values()])
    if ErrorText.WRONG_COUNT_TO_UNPACK.found_in(error):
        return "values" if any(clue.value.kind == "list" for clue in nearest) else "kinds"
    is_about_kinds = isinstance(error, TypeError) or (nearest and all(map(_is_about_kind, nearest)))
    return "kinds" if is_about_kinds else "values"


def is_slip(error: BaseException, code: UserCode) -> bool:
    """Whether the user's source raises it over a name, whatever the arguments."""
    frames = frames_of(error, code) if isinstance(error, NameError | AttributeError) else []
    missed = missed_by(error, frames) if frames else None
    if missed is None or not frames[missed.frame].source:
        return False
    return basis_of(error, frames[missed.frame], missed.lookup, (), code) == "source"


def _is_about_kind(clue: Clue) -> bool:
    is_option = clue.value.kind in ("bool", "dtype") or (clue.value.kind == "str" and bool(clue.rivals))
    return clue.aspect in ("dtype", "device", "kind") or is_option


def _may_be_unset(clue: Clue, frame: Frame) -> bool:
    """A cut loop leaves a None, a zero or an empty list where the whole one leaves something else."""
    is_blank = clue.value.kind == "NoneType" or clue.value.plain == 0 or clue.length == 0
    if not is_blank or clue.value.kind == "bool":
        return False
    is_passed = clue.name in frame.parameters and not (
        frame.function and any(definitions_of(clue.name, frame.function, frame.entry.tb_lineno))
    )
    return not is_passed and not clue.name.endswith(")")


def _of_name(error: BaseException, frame: Frame, lookup: Lookup, texts: list[str]) -> Basis:
    name = re.escape(lookup.name)
    trees = (
        frame.path[:1]
        if lookup.kind == "variable"
        else [ast.parse(text) for text in texts if lookup.name in text]
    )
    nodes = [node for tree in trees for node in ast.walk(tree)]
    # A line that was skipped, such as one under `if loss < best:`, might have set it.
    repeated = (
        node for node in nodes if isinstance(node, ast.For | ast.While) or _is_later_method(node, lookup)
    )
    if any(_binds(inner, lookup) for block in repeated for inner in ast.walk(block)):
        return "values"
    is_quoted = any(re.search(rf"['\"]{name}['\"]", text) for text in texts)
    if lookup.kind == "key":
        return "kinds" if is_quoted else "values"
    if is_quoted or any(_binds(node, lookup) for node in nodes):
        return "kinds"
    if lookup.kind == "variable":
        has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in nodes)
        return "kinds" if has_star else "source"
    owner = frame.locals.get("self")
    return "source" if owner is getattr(error, "obj", ()) and _was_meant(owner, lookup) else "kinds"


def _binds(node: ast.AST, lookup: Lookup) -> bool:
    match lookup.kind, node:
        case (
            (
                "variable",
                ast.Name(id=name, ctx=ast.Store()) | ast.FunctionDef(name=name) | ast.ClassDef(name=name),
            )
            | ("attribute", ast.Attribute(attr=name, ctx=ast.Store()))
            | ("key", ast.Subscript(slice=ast.Constant(value=name), ctx=ast.Store()))
        ):
            return bool(name == lookup.name)
        case "variable", ast.alias():
            return lookup.name == (node.asname or node.name.partition(".")[0])
    return False


def _is_later_method(node: ast.AST, lookup: Lookup) -> bool:
    if isinstance(node, ast.FunctionDef) and lookup.kind == "variable":
        return any(isinstance(item, ast.Global) and lookup.name in item.names for item in node.body)
    return isinstance(node, ast.FunctionDef) and node.name != "__init__"


def _was_meant(owner: object, lookup: Lookup) -> bool:
    """A misspelling, or an argument that is never stored. A subclass might supply any other attribute."""
    parameters = inspect.getfullargspec(type(owner).__init__)
    is_parameter = lookup.name in (*parameters.args, *parameters.kwonlyargs)
    return is_parameter or bool(difflib.get_close_matches(lookup.name, lookup.known, 1, _LIKENESS))
