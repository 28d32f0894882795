"""`tensorsight.model`: the tree of modules that the latest trace ran."""

from __future__ import annotations

import os
from typing import Any

from tensorsight.engine.module_tree import Module, module_trees
from tensorsight.engine.stale_reports import TrackedReport
from tensorsight.lsp.session import Session


def register(session: Session) -> None:
    @session.command("tensorsight.model")
    async def model(*_: Any) -> dict[str, Any] | None:
        for tracked in session.engine.reports.latest_first()[:1]:
            report = tracked.report
            # The class that was traced is built by no line of the user's.
            targets = session.attempt(session.engine.targets, report.path) or ()
            home = next((session.location(item.span) for item in targets if item.name == report.name), None)
            modules = [_described(session, tracked, module) for module in module_trees(report.trace.evidence)]
            modules = [module | {"location": module["location"] or home} for module in modules]
            return {
                "title": report.name or os.path.basename(report.path),
                "stale": tracked.is_stale,
                "modules": modules,
            }
        return None


def _described(session: Session, tracked: TrackedReport, module: Module) -> dict[str, Any]:
    inputs, outputs = (
        [facts._replace(requires_grad=None).describe() for facts in side]
        for side in (module.inputs, module.outputs)
    )
    return {
        "name": module.name,
        "kind": module.kind,
        "inputs": inputs,
        "outputs": outputs,
        "parameters": module.parameters,
        "location": module.span and session.location(tracked.now(module.span)),
        "children": [_described(session, tracked, child) for child in module.children],
    }
