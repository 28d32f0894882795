"""Relates findings in the files as a fix leaves them to the files as the user has them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tensorsight.core.findings import Finding, Fix, Related
from tensorsight.core.source import Edit, Span
from tensorsight.core.text_diff import TextDiff
from tensorsight.engine.results import place
from tensorsight.static.workspace import Workspace


class Revision:
    """`sources` holds the files that the edits change. Spans called new are in those."""

    def __init__(self, workspace: Workspace, edits: Sequence[Edit]) -> None:
        self._workspace = workspace
        paths = dict.fromkeys(edit.span.path for edit in edits)
        self.sources = {path: workspace.source(path).edited(edits) for path in paths}
        self._back = {path: TextDiff(new, workspace.source(path)) for path, new in self.sources.items()}
        self._forth = {path: TextDiff(workspace.source(path), new) for path, new in self.sources.items()}

    def old_span(self, new: Span) -> Span:
        return self._back[new.path].nearest(new) if new.path in self._back else new

    def new_span(self, old: Span) -> Span | None:
        """None if the edits changed its text."""
        return self._forth[old.path].intact(old) if old.path in self._forth else old

    def wrote(self, new: Span) -> bool:
        return new.path in self._back and self._back[new.path].intact(new) is None

    def same_line(self, old: Span | None, new: Span | None) -> bool:
        return old is not None and new is not None and old[:2] == self.old_span(new)[:2]

    def is_same(self, old: Finding, new: Finding) -> bool:
        return old.rule == new.rule and (
            self.same_line(old.span, new.span) or self.same_line(old.symptom, new.symptom)
        )

    def is_touched(self, later: Iterable[Edit]) -> bool:
        """Whether edits to the new files lie in text that this revision wrote."""
        return any(self.wrote(edit.span) for edit in later)

    def explains(self, new: Finding) -> bool:
        """A fault that leads back to the edited text is more likely the fix's than the user's."""
        spans = [new.span, *(item.span for item in new.related if item.role != "failure")]
        return any(map(self.wrote, spans))

    def followed_by(self, later: Sequence[Edit]) -> tuple[Edit, ...]:
        """One set of edits to the old files that does what both do."""
        combined: list[Edit] = []
        for path in dict.fromkeys([*self.sources, *(edit.span.path for edit in later)]):
            old = self._workspace.source(path)
            combined += TextDiff(old, self.sources.get(path, old).edited(later)).edits()
        return tuple(combined)

    def as_following(self, new: Finding, first: Finding) -> Finding:
        """A finding in the new files, placed in the old and marked as showing only after the fix."""
        related = [item._replace(span=self.old_span(item.span)) for item in new.related]
        if not new.follows:
            related.append(Related(first.span, "this shows once the fault here is fixed"))
        return replace(
            new,
            span=self.old_span(new.span),
            message=new.message if new.follows else f"{new.message} (after the fix at {place(first.span)})",
            related=tuple(related),
            fixes=tuple(self._old_fix(fix) for fix in new.fixes if not self.is_touched(fix.edits)),
            symptom=new.symptom and self.old_span(new.symptom),
            follows=self.old_span(new.follows) if new.follows else first.span,
        )

    def _old_fix(self, fix: Fix) -> Fix:
        return replace(fix, edits=tuple(edit._replace(span=self.old_span(edit.span)) for edit in fix.edits))
