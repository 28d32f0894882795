"""Simulated CUDA: real CPU tensors that carry a device tag, held to CUDA's own rules.

It needs only torch, and records nothing. Where it does not know a rule or a device, it stays quiet.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tensorsight.worker.base import compat
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch
from tensorsight.worker.simulation import cuda_api, integration, legacy_types
from tensorsight.worker.simulation.machine import BeyondSimulation, Machine
from tensorsight.worker.simulation.mode import Simulation
from tensorsight.worker.simulation.tags import device_name

__all__ = ["BeyondSimulation", "SimulatedCuda", "device_name"]

_NAMED_GPU = re.compile(r"""["']cuda:(\d)["']|["']cuda["'], *(\d)\)|\.cuda\((\d)\)""")


class SimulatedCuda(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        compat.preload()  # torch's compiler checks the real CUDA classes as it is imported
        self.machine = Machine(self._gpus_named)
        self._mode = Simulation(self.machine, run.containment.check)

    @staticmethod
    def applies(run: Run) -> bool:
        return run.trace.device == "simulated"

    def patches(self) -> Iterator[Patch]:
        yield from cuda_api.patches(self.machine)
        yield from legacy_types.patches(self.machine)
        yield from integration.patches(self._mode)

    def modes(self) -> list[Simulation]:
        return [self._mode]

    def _gpus_named(self) -> int:
        """One, unless the code names more. With several, trainers would start a process for each."""
        texts = (source.text for source in self.run.code.sources.values())
        return 1 + max(
            (int("".join(groups)) for text in texts for groups in _NAMED_GPU.findall(text)), default=0
        )
