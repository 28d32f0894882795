"""The commands that start, repeat, cancel and clear traces."""

from __future__ import annotations

import asyncio
import os
import threading
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from tensorsight.core.unchecked import not_checked
from tensorsight.engine.results import TraceReport
from tensorsight.lsp.progress import progress
from tensorsight.lsp.refresh import refresh
from tensorsight.lsp.session import Session

TRACE_COMMAND = "tensorsight.trace"
MAX_LOGGED_OUTPUT = 20_000

_UNFINISHED = {"partial": types.MessageType.Warning, "failed": types.MessageType.Error}


def register(session: Session) -> None:
    @session.command(TRACE_COMMAND)
    async def trace(*arguments: Any) -> dict[str, Any]:
        return await _run(session, *_target(session, arguments))

    @session.command("tensorsight.retrace")
    async def retrace(*_: Any) -> dict[str, Any]:
        if session.last_target is None:
            raise JsonRpcInvalidParams("nothing has been traced yet")
        return await _run(session, *session.last_target)

    @session.command("tensorsight.cancel")
    async def cancel(*_: Any) -> int:
        return sum(task.cancel() for task in list(session.running.values()))

    @session.command("tensorsight.clear")
    async def clear(*_: Any) -> None:
        await cancel()
        session.engine.reports.clear()
        refresh(session)
        session.tell_status("idle")


def trace_on_save(session: Session, path: str | None) -> None:
    """Only a target that the user has traced is ever run again."""
    if path and session.trusted and session.engine.settings_for(path).trace_on_save:
        for tracked in session.engine.reports.latest_first(path)[:1]:
            report = tracked.report
            task = asyncio.ensure_future(_run(session, report.path, report.name, report.command))
            session.running.setdefault(report.key, task)


async def _run(session: Session, path: str, name: str | None, command: str | None = None) -> dict[str, Any]:
    """Answers when the trace's findings are published."""
    if not session.trusted:
        raise JsonRpcInvalidParams("tracing runs the workspace's code, so trust the workspace first")
    target, task, label, report = (
        (path, name or command),
        asyncio.current_task(),
        _label(path, name or command),
        None,
    )
    assert task
    if session.running.get(target, task) is not task:
        session.running[target].cancel()  # The newer request sees newer text.
    session.running[target], session.last_target = task, (path, name, command)
    session.tell_status("running", label)
    try:
        report = await _trace(session, path, name, command)
    finally:
        if session.running.get(target) is task:
            del session.running[target]
            session.tell_status("done" if report else "idle", label, report)
        refresh(session)
    trace, summary = report.trace, f"{label}: {report.summary()}"
    # A run that ended at a fault needs no message: its diagnostic says more.
    faults = [finding for finding in report.findings if finding.severity == "error"]
    announced = trace.status == "failed" or (trace.status == "partial" and not faults)
    if announced:
        session.show(summary, _UNFINISHED[trace.status])
    call = [f"call: {trace.call}"] if trace.call else []
    assumed = [f"assumed: {item}" for item in trace.assumptions]
    unchecked = not_checked([item.what for item in report.unchecked])
    session.log("\n".join([summary, *call, *assumed, unchecked]).rstrip())
    return {
        "status": trace.status,
        "summary": report.summary(brief=True),
        "announced": announced,
        "findings": report.count,
        "reason": report.reason,
        "device": trace.device,
        "guard": trace.machine.get("guard"),
        "call": trace.call,
        "assumptions": trace.assumptions,
        "unchecked": [
            {"what": item.what, "location": item.span and session.location(item.span)}
            for item in report.unchecked
        ],
    }


def _target(session: Session, arguments: tuple[Any, ...]) -> tuple[str, str | None, str | None]:
    match arguments:
        case [{"uri": str(uri)} as target] if isinstance(target.get("name"), str | None):
            path, page = session.path_for(uri), session.page(uri)
            if path is None:
                raise JsonRpcInvalidParams(
                    f"only a Python file that has been saved once can be traced, not {uri}"
                )
            match target:
                case {"command": str(command)} if command:
                    return path, None, command
                case {"name": str(name)} if _names_command(session, path, name):
                    return path, None, name
                case {"position": {"line": int(line)}} if page and not target.get("name"):
                    return path, session.engine.target_at(path, page.first_line + line), None
            return path, target.get("name") or None, None
    raise JsonRpcInvalidParams(f'{TRACE_COMMAND} takes one argument: {{"uri": ..., "name": "Net" or null}}')


def _names_command(session: Session, path: str, name: str) -> bool:
    if name not in session.engine.settings_for(path).commands:
        return False
    return all(target.kind == "command" for target in session.engine.targets(path) if target.name == name)


def _label(path: str, name: str | None) -> str:
    return name or os.path.basename(path)


async def _trace(session: Session, path: str, name: str | None, command: str | None) -> TraceReport:
    cancel = threading.Event()
    room = MAX_LOGGED_OUTPUT

    def log_output(text: str) -> None:
        nonlocal room
        if room > 0 and text.strip():
            session.call_soon(session.log, text[:room].rstrip("\n"))
        room -= len(text)

    async with progress(session, f"Tracing {_label(path, name or command)}") as tell:

        def publish_early(report: TraceReport) -> None:
            refresh(session)
            if any(finding.fixes for finding in report.findings):
                tell("trying fixes")

        refresh(session)
        try:
            report = await asyncio.to_thread(
                session.engine.trace,
                path,
                name,
                command=command,
                on_output=log_output,
                on_early=lambda _: session.call_soon(refresh, session),
                on_progress=lambda message: session.call_soon(tell, message),
                on_findings=lambda early: session.call_soon(publish_early, early),
                cancel=cancel,
            )
        except asyncio.CancelledError:
            cancel.set()
            raise
    return report
