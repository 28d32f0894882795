"""Declares patches. `patcher` applies them, and nothing else changes Python, torch or a library.

A target reads `module:Class.name`, or `module:table[key]`. More names after it, as in `os:stat lstat`,
get the same patch. It is applied when its module is imported, if that has not happened yet.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# As a value, this deletes the target.
REMOVED: Any = object()


@dataclass(frozen=True)
class Patch:
    """`absent` lists where the target does not exist: `torch<2.6`, `python>=3.11` or a `sys.platform`.

    `holder` is the object that has the target, where no module leads to it.
    """

    how: Literal["wrap", "replace", "derive", "rebind"]
    target: str
    value: Any
    reason: str
    absent: str = ""
    holder: Any = None

    def may_be_absent(self) -> bool:
        return any(map(_holds_here, self.absent.split()))


def wrap(
    target: str, handler: Callable[..., Any], reason: str, absent: str = "", holder: Any = None
) -> Patch:
    """`handler` is called with the original function, and then the caller's arguments."""
    return Patch("wrap", target, handler, reason, absent, holder)


def replace(target: str, value: Any, reason: str, absent: str = "", holder: Any = None) -> Patch:
    return Patch("replace", target, value, reason, absent, holder)


def derive(target: str, build: Callable[[Any], Any], reason: str) -> Patch:
    """`build` makes the new value from the original."""
    return Patch("derive", target, build, reason)


def rebind(target: str, reason: str, absent: str = "") -> Patch:
    """Give the patches above to a module, class or dict that holds its own references to the originals."""
    return Patch("rebind", target, None, reason, absent)


def set_variable(name: str, value: str, reason: str) -> Patch:
    return replace(f"os:environ[{name}]", value, reason)


def ignore(*_args: Any, **_kwargs: Any) -> None:
    """A handler that does nothing."""


def answering(answer: Any) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: answer


def _holds_here(condition: str) -> bool:
    package, comparison, release = re.split("(<|>=|$)", condition, maxsplit=1)
    if not comparison:
        return sys.platform == package
    installed = sys.version if package == "python" else getattr(sys.modules.get(package), "__version__", "0")
    return (_numbers(installed) < _numbers(release)) == (comparison == "<")


def _numbers(release: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", release)[:2]]
