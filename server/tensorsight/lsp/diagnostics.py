"""Publishes each finding in the file that holds its cause, open or not."""

from __future__ import annotations

from collections import defaultdict

from lsprotocol import types

from tensorsight.core.findings import Finding
from tensorsight.lsp.session import Session

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "hint": types.DiagnosticSeverity.Hint,
}
# Editors fade what is unnecessary, and strike through what is deprecated.
_TAGS = {
    "unused-ignore": types.DiagnosticTag.Unnecessary,
    "deprecated-api": types.DiagnosticTag.Deprecated,
    "legacy-pretrained": types.DiagnosticTag.Deprecated,
}


def current_findings(session: Session) -> dict[str, list[Finding]]:
    """By file: what the open documents hold or reveal in other files, and what traces found."""
    traced = (
        item.span.path for tracked in session.engine.reports.latest_first() for item in tracked.findings
    )
    found: dict[str, list[Finding]] = defaultdict(list)
    revealed: list[Finding] = []
    for path in dict.fromkeys([*session.documents, *traced]):
        for finding in session.attempt(session.engine.check, path) or ():
            (found[path] if finding.span.path == path else revealed).append(finding)
    # A fault that shows from several files is one diagnostic, and its own file's account wins.
    for finding in revealed:
        known = found[finding.span.path]
        if not any((item.rule, item.span.line) == (finding.rule, finding.span.line) for item in known):
            known.append(finding)
    return found


def publish(session: Session) -> None:
    found = current_findings(session)
    previous, session.published = session.published, {}
    pages = [page for path in dict.fromkeys([*session.documents, *found]) for page in session.pages(path)]
    for page in pages:
        items = [diagnostic(session, item) for item in found.get(page.path, ()) if page.shows(item.span)]
        is_open = page.version is not None
        if items or is_open:
            session.published[page.uri] = items
        # Editors move an open file's diagnostics as the user types, so equal ones are sent again.
        if is_open or items != previous.get(page.uri, []):
            _send(session, page.uri, items, page.version)
    for uri in sorted(previous.keys() - {page.uri for page in pages}):
        _send(session, uri, [], None)


def _send(session: Session, uri: str, items: list[types.Diagnostic], version: int | None) -> None:
    params = types.PublishDiagnosticsParams(uri=uri, diagnostics=items, version=version)
    session.text_document_publish_diagnostics(params)


def diagnostic(session: Session, finding: Finding) -> types.Diagnostic:
    related = [
        types.DiagnosticRelatedInformation(location=session.location(span), message=message)
        for span, message, _ in finding.related
    ]
    tag = _TAGS.get(finding.rule)
    accepted = session.client_has("text_document.publish_diagnostics.tag_support.value_set") or ()
    return types.Diagnostic(
        range=session.location(finding.span).range,
        message=finding.message,
        severity=_SEVERITIES[finding.severity],
        code=finding.rule,
        source="tensorsight",
        related_information=related or None,
        tags=[tag] if tag and tag in accepted else None,
    )
