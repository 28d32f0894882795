"""Keeps each open notebook in the engine as one text: its Python cells, joined."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from lsprotocol import types

from tensorsight.core.source import Source
from tensorsight.lsp.documents import after, close
from tensorsight.lsp.refresh import refresh_soon
from tensorsight.lsp.session import Document, Session, path_of
from tensorsight.lsp.trace_command import trace_on_save


def register(session: Session) -> None:
    # pygls logs an error for each ranged change to a cell, about a copy of the text that nothing reads.
    logging.getLogger("pygls.workspace.text_document").setLevel(logging.CRITICAL)

    def update(uri: str, changed: Iterable[Document]) -> None:
        """pygls keeps the order of the cells. Their text is kept here, since it splits lines wrongly."""
        path, notebook = path_of(uri), session.workspace.get_notebook_document(notebook_uri=uri)
        if path is None or notebook is None:
            return
        known = {cell.uri: cell for cell in (*session.documents.get(path, ()), *changed)}
        code = [
            (number, known[cell.document])
            for number, cell in enumerate(notebook.cells, start=1)
            if cell.kind == types.NotebookCellKind.Code and cell.document in known
        ]
        session.documents[path] = [cell for _, cell in code]
        summaries = (notebook.cells[number - 1].execution_summary for number, _ in code)
        counts = [summary.execution_order if summary else None for summary in summaries]
        session.engine.open(Source.from_cells(path, [(number, cell.text) for number, cell in code], counts))
        refresh_soon(session)

    @session.feature(types.NOTEBOOK_DOCUMENT_DID_OPEN)
    def opened(params: types.DidOpenNotebookDocumentParams) -> None:
        update(params.notebook_document.uri, _python_cells(params.cell_text_documents))

    @session.feature(types.NOTEBOOK_DOCUMENT_DID_CHANGE)
    def changed(params: types.DidChangeNotebookDocumentParams) -> None:
        uri, change = params.notebook_document.uri, params.change.cells
        if change is None:
            return
        added = _python_cells(change.structure.did_open or () if change.structure else ())
        cells = {cell.uri: cell for cell in (*session.documents.get(path_of(uri) or "", ()), *added)}
        for edit in change.text_content or ():
            if old := cells.get(edit.document.uri):
                cells[old.uri] = Document(
                    old.uri, edit.document.version, after(session, old.text, edit.changes)
                )
        update(uri, cells.values())

    @session.feature(types.NOTEBOOK_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveNotebookDocumentParams) -> None:
        trace_on_save(session, path_of(params.notebook_document.uri))

    @session.feature(types.NOTEBOOK_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseNotebookDocumentParams) -> None:
        close(session, path_of(params.notebook_document.uri))


def _python_cells(items: Iterable[types.TextDocumentItem]) -> list[Document]:
    return [Document(item.uri, item.version, item.text) for item in items if item.language_id == "python"]
