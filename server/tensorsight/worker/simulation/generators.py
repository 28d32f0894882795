"""Random numbers on the simulated GPU. Unless given a generator, all devices draw from the CPU's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tensorsight.worker.base.patches import Patch, ignore, replace
from tensorsight.worker.simulation.machine import Machine
from tensorsight.worker.simulation.tags import mark, on_gpu, tag_name, tag_of

_RealGenerator: Any = torch.Generator


def patches(machine: Machine) -> Iterator[Patch]:
    reason, kind = "a generator has a simulated device too", _generator_type(machine)
    yield replace("torch:Generator", kind, reason)
    yield replace("torch.cuda:default_generators", _DefaultGenerators(machine, kind), reason)
    reason = "all devices draw from the CPU's generator"
    readers = {
        "get_rng_state": lambda *_args, **_kwargs: torch.get_rng_state(),
        "get_rng_state_all": lambda: [torch.get_rng_state() for _ in range(machine.count_gpus())],
        "initial_seed": lambda *_args: torch.initial_seed(),
    }
    for name, answer in readers.items():
        yield replace(f"torch.cuda:{name}", answer, reason)
        yield replace(f"torch:accelerator.random.{name}", answer, reason, "torch<2.14")
    yield replace("torch.cuda:set_rng_state", _set_rng_state, reason)
    yield replace("torch.cuda:set_rng_state_all", ignore, reason)


class _DefaultGenerators(Sequence[torch.Generator]):
    def __init__(self, machine: Machine, kind: type) -> None:
        self._machine, self._kind = machine, kind
        self._made: dict[int, Any] = {}

    def __len__(self) -> int:
        return self._machine.count_gpus()

    def __getitem__(self, index: Any) -> Any:
        gpu = range(max(len(self), self._machine.current + 1))[index]
        return self._made.get(gpu) or self._made.setdefault(gpu, self._kind(gpu))


def _fits_cpu(state: torch.Tensor) -> bool:
    """A checkpoint may hold the state of a real GPU's generator, for which the CPU's has no use."""
    return len(state) == len(torch.get_rng_state())


def _set_rng_state(new_state: torch.Tensor, *_args: Any, **_kwargs: Any) -> None:
    if _fits_cpu(new_state):
        torch.set_rng_state(new_state)


def _generator_type(machine: Machine) -> type:
    class AnyGenerator(type(_RealGenerator)):  # type: ignore[misc]
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, _RealGenerator)

    class Generator(_RealGenerator, metaclass=AnyGenerator):
        __module__, __qualname__ = "torch", "Generator"  # where `pickle` finds it

        def __new__(cls, device: Any = "cpu") -> Any:
            tag = machine.tag_for(device)
            if not on_gpu(tag):
                return _RealGenerator(device)
            generator = super().__new__(cls)
            mark(generator, tag)
            return generator

        @property
        def device(self) -> torch.device:
            return torch.device(tag_name(tag_of(self)))

        def set_state(self, new_state: torch.Tensor) -> Any:
            return super().set_state(new_state) if _fits_cpu(new_state) else self

        def clone_state(self) -> Any:
            return Generator(self.device).set_state(self.get_state())

        def get_offset(self) -> int:
            return 0

        def set_offset(self, _offset: int) -> Any:
            return self

        def __reduce__(self) -> tuple[Any, ...]:
            return Generator, (self.device,), (self.initial_seed(), None, self.get_state())

    return Generator
