"""What is kept of a value that is not a tensor, so that it can be followed back through the source."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorsight.core.source import Span

PLAIN_KINDS = frozenset({"NoneType", "bool", "int", "float", "str", "dtype"})
_LONGEST_TEXT = 40
_KEYS_SHOWN = 4


class Glimpse(NamedTuple):
    """Equal glimpses count as one value. `kind` is the name of its class.

    `plain` is a number, a short string or None itself, a dtype's name, or a mapping's first keys.
    Anything else has only its `identity`.
    """

    kind: str
    plain: Any = None
    identity: int = 0

    @classmethod
    def of_literal(cls, value: object) -> Glimpse:
        return cls(type(value).__name__, value)

    @property
    def is_plain(self) -> bool:
        return self.kind in PLAIN_KINDS and not self.identity

    @property
    def keys(self) -> tuple[str, ...] | None:
        return self.plain if isinstance(self.plain, tuple) else None

    def describe(self) -> str:
        """As in "`lr` is the string '1e-3'"."""
        if self.is_plain and self.kind == "str":
            return f"the string {self.plain!r}" if len(self.plain) <= _LONGEST_TEXT else "a string"
        if self.is_plain:
            return str(self.plain)
        if self.keys:
            more = ", …" if self.keys[_KEYS_SHOWN:] else ""
            return f"a dict of {', '.join(self.keys[:_KEYS_SHOWN])}{more}"
        kind = "array" if self.kind == "ndarray" else self.kind
        return f"{'an' if kind[:1].lower() in 'aeio' and kind[:3] != 'One' else 'a'} {kind}"


class Sighting(NamedTuple):
    """An expression gave this value. `time` only orders the sightings of one process."""

    span: Span
    value: Glimpse
    time: int
