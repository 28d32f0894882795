"""How a file uses the libraries: what it names, calls, assigns and derives from."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorsight.static.syntax.tree import ParsedFile


class Use(NamedTuple):
    """A place in the source, and the qualified name that it resolves to.

    A member of an object is named after the library class that the object is or derives from:
    "torch.Tensor.item", "torch.nn.Module.eval", "torch.nn.Linear.out_features", "torch.optim.Adam.step".
    Where the object is unknown, it is "?.item".
    """

    file: ParsedFile
    node: ast.AST
    name: str


@dataclass
class Usage:
    """Each list holds a place once for each name that it resolves to, and covers unreachable code too."""

    # Each imported name, at its `ast.alias`. `from a import b` is "a.b".
    imports: list[Use] = field(default_factory=list)
    # Each whole dotted expression that names something in a library, called or not.
    references: list[Use] = field(default_factory=list)
    # Each `ast.Call` of a library function or class, or of a method that the project does not define.
    calls: list[Use] = field(default_factory=list)
    # Each `ast.Attribute` that is assigned to.
    stores: list[Use] = field(default_factory=list)
    # Each call or attribute that is a statement by itself, by what it calls or names.
    discarded: list[Use] = field(default_factory=list)
    # Each `ast.ClassDef`, by the library class that it derives from, also through other files.
    classes: list[Use] = field(default_factory=list)
