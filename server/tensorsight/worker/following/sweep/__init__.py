"""Reads the samples that shortened loops skipped."""

from tensorsight.worker.base.features import Feature


class DataSweep(Feature):
    pass
