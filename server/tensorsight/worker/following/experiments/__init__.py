"""Puts questions to the live model."""

from tensorsight.worker.base.features import Feature


class Experiments(Feature):
    pass
