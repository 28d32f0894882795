"""A lens over each target, which traces it and shows how its last trace ended."""

from __future__ import annotations

from lsprotocol import types

from tensorsight.core.files import is_notebook
from tensorsight.engine.results import Target
from tensorsight.lsp.session import Session
from tensorsight.lsp.trace_command import TRACE_COMMAND

MAX_TITLE_LENGTH = 140


def register(session: Session) -> None:
    @session.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def code_lenses(params: types.CodeLensParams) -> list[types.CodeLens]:
        page = session.page(params.text_document.uri)
        if page is None or not session.trusted:
            return []
        return [
            types.CodeLens(
                range=page.range(target.span.start),
                command=types.Command(
                    title=_title(session, page.path, target),
                    command=TRACE_COMMAND,
                    arguments=[
                        {"uri": page.uri, "command" if target.kind == "command" else "name": target.name}
                    ],
                ),
            )
            for target in session.attempt(session.engine.targets, page.path) or ()
            if page.shows(target.span)
        ]


def _title(session: Session, path: str, target: Target) -> str:
    name = target.name or ("notebook" if is_notebook(path) else "script")
    if (path, target.name) in session.running:
        return f"Tracing {name} ..."
    title = f"Trace {name}"
    if tracked := session.engine.reports.get(path, target.name):
        title += f" · {'stale · ' * tracked.is_stale}{' '.join(tracked.report.summary(brief=True).split())}"
    return title if len(title) <= MAX_TITLE_LENGTH else f"{title[: MAX_TITLE_LENGTH - 3]}..."
