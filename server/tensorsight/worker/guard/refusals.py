"""The error for what the guard cannot allow, and the record of it."""

from __future__ import annotations

import errno

from tensorsight.worker.base import log

_MOST_REFUSALS = 20
_LONGEST_DESCRIPTION = 200


class Refused(PermissionError):
    """The program asked for something that a trace must not do."""

    action = why = ""
    of_network = False


class NobodyListens(Refused, ConnectionRefusedError):
    """A program that waits for its own server is ready for this."""


class Refusals:
    def __init__(self) -> None:
        self.descriptions: list[str] = []

    def refuse(
        self, action: str, reason: str, of_network: bool = False, kind: type[Refused] = Refused
    ) -> Refused:
        """Record the action, since the program may swallow the error, and return the error to raise."""
        if len(action) > _LONGEST_DESCRIPTION:
            action = action[: _LONGEST_DESCRIPTION - 3] + "..."
        if action not in self.descriptions and len(self.descriptions) < _MOST_REFUSALS:
            self.descriptions.append(action)
            log.note("refused", f"{action}: {reason}")
        error = kind(f"Tensorsight refused {action}: {reason}")
        error.errno, error.action, error.why, error.of_network = errno.EACCES, action, reason, of_network
        return error
