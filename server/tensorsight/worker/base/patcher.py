"""Applies the patches of one feature, and takes them back."""

from __future__ import annotations

import functools
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pkgutil import resolve_name
from types import ClassMethodDescriptorType, FunctionType
from typing import Any, NamedTuple

from tensorsight.worker.base import log
from tensorsight.worker.base.containment import Boundary, Watched
from tensorsight.worker.base.import_hooks import ImportWatcher
from tensorsight.worker.base.patches import REMOVED, Patch

_LOADED_ONCE = sys.stdlib_module_names | {"torch"}


class _Slot(NamedTuple):
    """An attribute, or an item. `read` gives REMOVED where there is none."""

    holder: Any
    name: Any
    is_item: bool

    def read(self, inherited: bool = True) -> Any:
        if self.is_item:
            return self.holder.get(self.name, REMOVED)
        if not isinstance(self.holder, type):
            return getattr(self.holder, self.name, REMOVED)
        # Past the descriptors, so that a class method stays one.
        kinds = self.holder.__mro__ if inherited else [self.holder]
        return next((vars(kind)[self.name] for kind in kinds if self.name in vars(kind)), REMOVED)

    def write(self, value: Any) -> None:
        if not self.is_item:
            delattr(self.holder, self.name) if value is REMOVED else setattr(self.holder, self.name, value)
        elif value is REMOVED:
            self.holder.pop(self.name, None)
        else:
            self.holder[self.name] = value


@dataclass
class _Applied:
    slot: _Slot
    below: Any = None
    value: Any = None
    is_active: bool = True


# The patches on each target, the outermost last. Several features may share a target.
_stacks: dict[tuple[int, Any], list[_Applied]] = defaultdict(list)


class Patcher:
    """`missing` has the targets that were not found, though their patch says that they exist here.

    `on_import` has the patches that are applied when, and whenever, their module is imported.
    """

    def __init__(self, owner: str, boundary: Boundary) -> None:
        self.missing: list[str] = []
        self.on_import: dict[str, list[Patch]] = {}
        self._owner, self._boundary = owner, boundary
        self._applied: list[_Applied] = []
        # By the id of the original, which is kept beside it so that the id is never reused.
        self._replacements: dict[int, tuple[Any, Any]] = {}
        self._imports = ImportWatcher(self.on_import, self._imported)

    def apply(self, patches: Iterable[Patch]) -> None:
        for patch in patches:
            module = patch.target.partition(":")[0]
            is_ready = patch.holder is not None or module in sys.modules
            if is_ready:
                self._apply_now(patch)
            # A project may be a checkout of a library that is loaded here, and then imports its own.
            if not is_ready or (patch.holder is None and module.partition(".")[0] not in _LOADED_ONCE):
                self.on_import.setdefault(module, []).append(patch)
                self._imports.attach()

    def undo(self) -> None:
        """A wrapper that lies below another, or that the program has kept, now calls straight through."""
        self._imports.detach()
        self.on_import.clear()
        while self._applied:
            applied = self._applied.pop()
            applied.is_active = False
            stack = _stacks[id(applied.slot.holder), applied.slot.name]
            while stack and not stack[-1].is_active:
                top = stack.pop()
                # What the program has put there since is its own.
                now = top.slot.read(inherited=False)
                if now is top.value or (type(now) is str and now == top.value):
                    top.slot.write(top.below)

    def _imported(self, module: str) -> None:
        try:
            for patch in self.on_import.get(module, ()):
                self._apply_now(patch)
        except Exception as error:
            self._boundary.end_trace(error)

    def _apply_now(self, patch: Patch) -> None:
        if patch.how == "rebind":
            self._rebind(patch)
        else:
            for target in _targets(patch.target):
                self._apply(patch, target)

    def _apply(self, patch: Patch, target: str) -> None:
        is_item = target.endswith("]")
        path, _, name = target.removesuffix("]").rpartition("[" if is_item else _last_separator(target))
        holder = _look_up(path) if patch.holder is None else patch.holder
        slot = _Slot(holder, name, is_item)
        original = REMOVED if holder is REMOVED else slot.read()
        if holder is REMOVED or (original is REMOVED and not (is_item and patch.how == "replace")):
            self._note_missing(patch, target)
            return
        applied = _Applied(slot)
        if patch.how == "wrap":
            value = _wrapped(target, original, patch.value, applied, self._boundary)
        else:
            value = patch.value(original) if patch.how == "derive" else patch.value
        self._put(applied, value, target, patch.reason)
        if callable(original):
            self._replacements.setdefault(id(original), (value, original))

    def _put(self, applied: _Applied, value: Any, target: str, reason: str) -> None:
        slot = applied.slot
        applied.below, applied.value = slot.read(inherited=False), value
        slot.write(value)
        self._applied.append(applied)
        _stacks[id(slot.holder), slot.name].append(applied)
        log.note("patched", f"{target} ({self._owner}): {reason}")

    def _rebind(self, patch: Patch) -> None:
        holder, known = _look_up(patch.target), self._replacements
        if holder is REMOVED:
            self._note_missing(patch, patch.target)
            return
        is_table = isinstance(holder, dict)
        for name, value in list((holder if is_table else vars(holder)).items()):
            function = value.__func__ if isinstance(value, staticmethod) else value
            defaults = (function.__defaults__ or ()) if isinstance(function, FunctionType) else ()
            if id(function) in known:
                slot, new = _Slot(holder, name, is_table), known[id(function)][0]
            elif any(id(item) in known for item in defaults):
                slot = _Slot(function, "__defaults__", False)
                new = tuple(known.get(id(item), (item,))[0] for item in defaults)
            else:
                continue
            target = f"{patch.target}[{name}]" if is_table else f"{patch.target}.{name}".replace(":.", ":")
            self._put(_Applied(slot), new, target, patch.reason)

    def _note_missing(self, patch: Patch, target: str) -> None:
        if not patch.may_be_absent():
            self.missing.append(target)
            log.note("missing", f"{target} ({self._owner}): {patch.reason}")


def _targets(text: str) -> Iterator[str]:
    first, *others = text.split()
    prefix = "".join(first.rpartition(_last_separator(first))[:2])
    yield from (first, *(prefix + name for name in others))


def _last_separator(target: str) -> str:
    return "." if "." in target.partition(":")[2] else ":"


def _look_up(path: str) -> Any:
    """It imports nothing."""
    module, _, attributes = path.partition(":")
    value: Any = sys.modules[module]
    for name in filter(None, attributes.split(".")):
        value = getattr(value, name, REMOVED)
    return value


def _wrapped(
    target: str, original: Any, handler: Callable[..., Any], applied: _Applied, boundary: Boundary
) -> Any:
    if isinstance(original, ClassMethodDescriptorType):  # a class method that is written in C
        descriptor = original
        original = classmethod(
            lambda kind, /, *args, **kwargs: descriptor.__get__(None, kind)(*args, **kwargs)
        )
    if isinstance(original, classmethod | staticmethod):
        return type(original)(_wrapped(target, original.__func__, handler, applied, boundary))

    def patched(*args: Any, **kwargs: Any) -> Any:
        if not applied.is_active:
            return original(*args, **kwargs)
        given: Any = Watched(original) if boundary.only_watches else original
        try:
            return handler(given, *args, **kwargs)
        except Exception as error:
            if boundary.can_recover(error, given, args):
                return boundary.recover(error, given, args, kwargs)
            boundary.check(error)
            raise
        finally:
            # An error that it holds would keep its frames, and their tensors, until the next collection.
            if given is not original:
                given.error = None

    if hasattr(type(original), "__get__"):
        return functools.update_wrapper(patched, original)
    return _Builtin(target, original, patched)


class _Builtin:
    """Like the builtin that it wraps, it does not become a method when a class holds it."""

    def __init__(self, target: str, original: Any, patched: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._target, self._original, self._patched = target, original, patched

    # A property adds no frame, so a handler finds its caller as far up as that of a function does.
    __call__ = property(operator.attrgetter("_patched"))

    # `shutil` looks functions up in `os.supports_dir_fd` and its like.
    def __eq__(self, other: object) -> bool:
        return other is self or bool(self._original == other)

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        # A dataset that holds `open` must still be copied and pickled.
        return resolve_name, (self._target,)
