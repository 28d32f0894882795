"""How a rule is declared, and what it returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tensorsight.core.findings import Finding, Fix, Origin, Related, Severity
from tensorsight.core.source import Span
from tensorsight.rules.context import Context

Reads = Literal["source", "trace", "both"]


@dataclass(frozen=True)
class Fault:
    """A finding before it is given its rule's name. Parts that are None are dropped."""

    span: Span
    message: str
    label: str = ""
    related: Sequence[Related | None] = ()
    fixes: Sequence[Fix | None] = ()
    symptom: Span | None = None
    severity: Severity | None = None
    alternatives: Sequence[Fault] = ()


Check = Callable[[Context], Iterable[Fault]]


@dataclass(frozen=True)
class Rule:
    """Of the findings with one symptom, only those of the lowest `generality` are kept."""

    name: str
    severity: Severity
    reads: Reads
    check: Check
    optional: bool = False
    generality: int = 0

    @property
    def documentation(self) -> str:
        return inspect.cleandoc(self.check.__doc__ or "")

    @property
    def summary(self) -> str:
        return self.documentation.partition("\n")[0]

    def finding(self, fault: Fault, origin: Origin) -> Finding:
        related = {item.span: item for item in reversed(fault.related) if item and item.span != fault.span}
        fixes = {fix.edits: fix for fix in reversed(fault.fixes) if fix and fix.edits}
        return Finding(
            self.name,
            fault.severity or self.severity,
            fault.message,
            fault.span,
            origin,
            fault.label,
            tuple(
                dict.fromkeys(related[item.span] for item in fault.related if item and item.span in related)
            ),
            tuple(dict.fromkeys(fixes[fix.edits] for fix in fault.fixes if fix and fix.edits)),
            fault.symptom,
            tuple(self.finding(other, origin) for other in fault.alternatives),
        )


def rule(
    name: str, severity: Severity, reads: Reads, *, optional: bool = False, generality: int = 0
) -> Callable[[Check], Rule]:
    """Declare a rule. Its docstring says what it finds and why, with a bad and a good example."""
    return lambda check: Rule(name, severity, reads, check, optional, generality)
