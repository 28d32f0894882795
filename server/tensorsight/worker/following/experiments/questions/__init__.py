"""Decides which experiments a call allows."""

from __future__ import annotations

from itertools import islice

from tensorsight.worker.following.experiments.questions import future, padding, samples
from tensorsight.worker.following.experiments.questions.design import Experiment
from tensorsight.worker.following.experiments.subjects import Subject
from tensorsight.worker.recording.numerics.reading import unobserved

_MOST_MASKS = 2


def posed_by(subject: Subject) -> list[Experiment]:
    """Those that the recorded graph does not answer: it has an op that could be at fault."""
    with unobserved():
        masks = islice(padding.experiments(subject), _MOST_MASKS)
        posed = [samples.experiment(subject), future.experiment(subject), *masks]
    return [item for item in posed if item and any(map(item.can_blame, subject.nodes))]
