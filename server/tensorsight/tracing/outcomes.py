"""Builds a Trace from how the child ended, also when it could hand in nothing."""

from __future__ import annotations

import json
import logging
import re
import traceback
from contextlib import suppress
from typing import Any

from tensorsight.core import codec
from tensorsight.core.endings import (
    Cancelled,
    Ending,
    InternalError,
    OutOfMemory,
    ProcessEnded,
    Raised,
    TimeLimit,
)
from tensorsight.core.evidence import Value
from tensorsight.core.facts import TensorFacts
from tensorsight.core.source import Span
from tensorsight.core.trace import Trace, TraceRequest

_FAULT_FRAME = re.compile(r'File "(.*)", line (\d+)')
_log = logging.getLogger(__name__)


def trace_from(request: TraceRequest, process: dict[str, Any], payload: bytes) -> Trace:
    """`process` is the warm parent's account of the child."""
    try:
        trace = codec.decode(Trace, json.loads(payload))
    except (ValueError, KeyError, TypeError) as error:
        trace = _salvage(request, process)
        if payload:
            raised = Raised(type(error).__name__, f"the worker's trace cannot be read: {error}")
            trace.ending = InternalError(raised, traceback.format_exc())
    # A child that is told to stop is not told why. One that had ended by then keeps its own ending.
    if isinstance(trace.ending, Cancelled | ProcessEnded) and process["stopped"]:
        limits: dict[str, Ending] = {
            "time": TimeLimit(request.timeout),
            "memory": OutOfMemory(None, request.memory_limit),
            "cancelled": Cancelled(),
        }
        trace.ending = limits[process["stopped"]]
    trace.seconds = process["seconds"]
    target = request.call or request.name or request.path
    summary = f"{target}: {type(trace.ending).__name__} after {trace.seconds:.2f} s"
    _log.debug("%s", f"{summary}\n{process['log']}".rstrip())
    for failed in (*trace.internal_errors, trace.ending):
        if isinstance(failed, InternalError):
            where = f" ({failed.feature})" if failed.feature else ""
            _log.error("internal error in Tensorsight's worker%s:\n%s", where, failed.traceback.rstrip())
    return trace


def _salvage(request: TraceRequest, process: dict[str, Any]) -> Trace:
    """Keep the facts that were journalled, and the line that the fault handler names."""
    trace = Trace(ProcessEnded(process["status"]))
    with suppress(ValueError):
        trace.ending = codec.decode(InternalError, json.loads(process.get("crash", "")))
    for line in process.get("journal", "").splitlines():
        with suppress(ValueError):
            entry = json.loads(line)
            if isinstance(entry, dict):
                trace.device = entry["device"]
                continue
            span, (shape, *rest), assigned, digest = entry
            trace.sources[span[0]] = digest
            facts = TensorFacts(None if shape is None else tuple(shape), *rest)
            trace.evidence.values.append(Value(Span(*span), facts, None, assigned))
    for path, number in _FAULT_FRAME.findall(process.get("fault", "")):
        if path in trace.sources or path == request.path:
            trace.stopped_at = Span(path, int(number), 1, int(number), 1)
            break
    return trace
