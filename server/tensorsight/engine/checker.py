"""The findings of files: static ones, and those merged with a trace's."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tensorsight.core.evidence import Evidence
from tensorsight.core.files import UnreadableSource
from tensorsight.core.findings import Finding
from tensorsight.core.settings import Settings
from tensorsight.core.source import Source
from tensorsight.core.trace import Trace
from tensorsight.engine import ignores, rule_runner
from tensorsight.engine.projects import Projects
from tensorsight.rules.context import Context
from tensorsight.rules.registry import rules_by_name
from tensorsight.static.analysis import analyse
from tensorsight.static.domain.machine import Project
from tensorsight.static.lookups.answers import Lookups
from tensorsight.static.usage import Usage
from tensorsight.static.workspace import Workspace
from tensorsight.tracing.interpreters import find_interpreter


@contextmanager
def collector_paused() -> Iterator[None]:
    """Nearly all that an analysis allocates lives to its end, so collecting meanwhile only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Checked(NamedTuple):
    """The analysis that starts from one file. Its findings and values may lie in the files it read."""

    findings: list[Finding]
    values: Evidence
    sources: dict[str, Source]
    generation: int


@dataclass
class Checker:
    workspace: Workspace
    projects: Projects
    lookups: Lookups
    notify: Callable[[str], None]
    cache: dict[str, Checked] = field(default_factory=dict)

    def over(self, workspace: Workspace) -> Checker:
        return replace(self, workspace=workspace, cache=dict(self.cache))

    def python_for(self, path: str) -> str:
        project = self.projects.of(path)
        return find_interpreter(project.settings.python, project.root)

    def checked(self, path: str) -> Checked:
        known = self.cache.get(path)
        if known is None or known.generation != self.lookups.generation or not self.is_current(known.sources):
            known = self.cache[path] = self.analysed(path)
        return known

    @collector_paused()
    def analysed(self, path: str) -> Checked:
        root, python, generation = self.projects.of(path).root, self.python_for(path), self.lookups.generation
        project = Project(root, self.workspace.file, lambda name: self.lookups.torch_base(name, root, python))
        analysis = analyse(self.workspace.file(path), project)
        findings = rule_runner.run_rules(
            Context(self.workspace, analysis.evidence, analysis.usage, python), self.notify
        )
        sources = {file.path: file.source for file in (analysis.file, *analysis.read)}
        return Checked(findings, Evidence(values=analysis.evidence.values), sources, generation)

    def is_current(self, sources: dict[str, Source]) -> bool:
        try:
            return all(self.workspace.source(path) == source for path, source in sources.items())
        except UnreadableSource:
            return False

    def with_trace(self, paths: list[str], trace: Trace) -> list[Finding]:
        context = Context(self.workspace, trace.evidence, Usage(), self.python_for(paths[0]), trace)
        static: list[Finding] = []
        for path in paths:
            with suppress(UnreadableSource):
                static += self.checked(path).findings
        return self.reported(
            paths, rule_runner.merge(rule_runner.run_rules(context, self.notify), static, [trace]), [trace]
        )

    def reported(
        self, paths: Iterable[str], findings: list[Finding], traces: Sequence[Trace] = ()
    ) -> list[Finding]:
        """What the comments and the settings of each file leave of the findings."""
        by_file: dict[str, list[Finding]] = {path: [] for path in paths}
        own = set(by_file)
        for finding in findings:
            by_file.setdefault(finding.span.path, []).append(finding)
        kept = []
        for path, found in by_file.items():
            settings = self.projects.of(path).settings
            traced = any(trace.status == "complete" and trace.call is None for trace in traces)

            def is_conclusive(
                name: str, settings: Settings = settings, final: bool = traced, asked: bool = path in own
            ) -> bool:
                return (
                    asked
                    and rule_runner.is_selected(name, settings)
                    and (final or rules_by_name()[name].reads == "source")
                )

            with suppress(UnreadableSource):
                if "tensorsight:" in self.workspace.source(path).text:
                    found = ignores.apply(self.workspace.file(path), found, is_conclusive=is_conclusive)
                kept += rule_runner.selected(found, settings)
        return sorted(kept, key=lambda finding: finding.span)
