"""Streams and events. Ops run one after another here, so there is nothing to wait for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, ClassVar

import torch

from tensorsight.worker.base.patches import Patch, ignore, replace
from tensorsight.worker.simulation import graphs
from tensorsight.worker.simulation.machine import Machine
from tensorsight.worker.simulation.tags import on_gpu


class _Streams:
    """The default and the current stream of each GPU."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._defaults: dict[torch.device, Stream] = {}
        self._selected: dict[torch.device, Stream] = {}

    def default_stream(self, device: Any = None) -> Stream:
        new = Stream(device)
        return self._defaults.setdefault(new.device, new)

    def current_stream(self, device: Any = None) -> Stream:
        default = self.default_stream(device)
        return self._selected.get(default.device, default)

    def set_stream(self, stream: Stream | None) -> None:
        if stream is not None:
            self.machine.select(stream.device)
            self._selected[stream.device] = stream


class _OnDevice:
    """For any device but a GPU, torch's `real` class is used."""

    streams: ClassVar[_Streams] = _Streams(Machine(lambda: 1))  # a run puts in that of its own machine
    real: ClassVar[Any]
    device: torch.device
    synchronize = ignore

    def __new__(cls, device: Any = None, *args: Any, **kwargs: Any) -> Any:
        tag = cls.streams.machine.tag_for("cuda" if device is None else device)
        if not on_gpu(tag):
            return cls.real(device, *args, **kwargs)
        made = super().__new__(cls)
        made.device = torch.device(f"cuda:{tag}")
        return made

    def query(self) -> bool:
        return True


class Event(_OnDevice):
    real, cuda_event, event_id = torch.Event, 0, 0
    record = wait = ignore

    def elapsed_time(self, _end: Any) -> float:
        return 1.0


class CudaEvent(Event):
    def __new__(cls, *_flags: Any, **_named: Any) -> Any:
        return super().__new__(cls)


class Stream(_OnDevice):
    real, cuda_stream, stream_id = torch.Stream, 0, 0
    wait_stream = wait_event = ignore

    def __init__(self, device: Any = None, priority: int = 0, **_identity: Any) -> None:
        self.priority, self.device_index = priority, self.device.index
        self._context = StreamContext(self)

    def __enter__(self) -> Stream:
        self._context.__enter__()
        return self

    def __exit__(self, *_error: Any) -> None:
        self._context.__exit__()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def record_event(self, event: Any = None) -> Any:
        return event or CudaEvent()

    def is_capturing(self) -> bool:
        return graphs.is_capturing()


class StreamContext:
    def __init__(self, stream: Stream | None) -> None:
        self.stream = stream
        self._before: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        streams = Stream.streams
        self._before.append(
            (streams.current_stream(self.stream and self.stream.device), streams.current_stream())
        )
        streams.set_stream(self.stream)

    def __exit__(self, *_error: Any) -> None:
        for stream in self._before.pop():
            Stream.streams.set_stream(stream)


def patches(machine: Machine) -> Iterator[Patch]:
    reason, streams = "streams and events of the simulated GPU", _Streams(machine)
    yield replace(f"{__name__}:_OnDevice.streams", streams, reason)
    answers = {
        "torch:Stream": Stream,
        "torch:Event": Event,
        "torch:Tensor.record_stream": ignore,
        "torch.cuda:Stream": Stream,
        "torch.cuda:Event": CudaEvent,
        "torch.cuda:stream StreamContext": StreamContext,
        "torch.cuda:default_stream": streams.default_stream,
    }
    yield from (replace(target, answer, reason) for target, answer in answers.items())
    in_both = {
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "synchronize": ignore,
    }
    for name, function in in_both.items():
        yield replace(f"torch.cuda:{name}", function, reason)
        yield replace(f"torch:accelerator.{name}", function, reason, "torch<2.6")
