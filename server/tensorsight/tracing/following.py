"""Keeps the worker's answers to one request: a trace, and perhaps more while it follows the run up."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorsight.core import codec
from tensorsight.core.sweeps import Sweep
from tensorsight.core.trace import Trace, TraceRequest
from tensorsight.tracing.outcomes import trace_from

_log = logging.getLogger(__name__)


class Following(NamedTuple):
    """`on_early` gets the trace as the worker begins to follow it up. With no news, that is the result."""

    on_early: Callable[[Trace], None] | None = None
    on_sweep: Callable[[Sweep], None] | None = None


class Answers:
    def __init__(self, request: TraceRequest, following: Following) -> None:
        self._request, self._following = request, following
        self._account: dict[str, Any] = {}
        self._payload = b""
        self._decoded: Trace | None = None
        self._sweep: Sweep | None = None

    @property
    def has_trace(self) -> bool:
        return bool(self._account)

    def take(self, account: dict[str, Any], payload: bytes) -> None:
        if self.has_trace and payload in (self._payload, b""):
            # The end of the follow-up, which may have been a kill, says nothing about the run.
            told = len(self._account["log"]) if self._decoded else 0
            self._account = self._account | {"log": account["log"]}
            if told and account["log"][told:]:
                _log.debug("%s", account["log"][told:].rstrip())
        else:
            self._account, self._payload, self._decoded = account, payload, None

    def take_early(self, account: dict[str, Any], payload: bytes) -> None:
        self.take(account, payload)
        if self._following.on_early:
            self._following.on_early(self.trace())

    def take_sweep(self, text: str) -> None:
        before, self._sweep = self._sweep, codec.decode(Sweep, json.loads(text))
        if self._following.on_sweep and self._sweep.total and self._sweep != before:
            self._following.on_sweep(self._sweep)

    def trace(self) -> Trace:
        self._decoded = self._decoded or trace_from(self._request, self._account, self._payload)
        self._decoded.sweep = self._sweep
        return self._decoded
