"""The experiment loggers that a trace makes inert."""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

from tensorsight.worker.base import LIGHTNING_PACKAGES
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, derive, wrap
from tensorsight.worker.standins.placeholders import InertValue


class _Config(dict[str, Any]):
    """Programs read their hyperparameters back from `wandb.config`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"wandb.config has no `{name}`, since wandb is inert in a trace")
        return self[name]

    __setattr__ = dict.__setitem__

    def update(self, values: Any = None, /, **_options: Any) -> None:
        super().update(values if isinstance(values, Mapping) else getattr(values, "__dict__", {}))

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


def _wandb(name: str) -> InertValue:
    module, run, config, swept = InertValue(name), InertValue(f"{name}.run"), _Config(), _Config()

    def init(*_args: Any, **options: Any) -> InertValue:
        config.update(options.get("config"))
        config.update(swept)
        vars(module).update(run=run, config=config)
        return run

    def sweep(sweep: Mapping[str, Any], *_args: Any, **_options: Any) -> str:
        for key, space in sweep.get("parameters", {}).items():
            swept[key] = space["values"][0] if "values" in space else space.get("value", space.get("min"))
        return "sweep"

    def agent(
        sweep_id: str, function: Callable[[], Any] = lambda: None, *_args: Any, **_options: Any
    ) -> None:
        function()

    vars(run).update(
        config=config, name="trace", id="trace", dir=tempfile.gettempdir(), step=0, resumed=False
    )
    vars(module).update(init=init, sweep=sweep, agent=agent, config=config, run=None)
    return module


class _Writer(InertValue):
    """Programs go on to use the folder that a `SummaryWriter` makes."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        folder = next(iter(args), None) or kwargs.get("log_dir") or kwargs.get("logdir")
        if isinstance(folder, str | PurePath):
            os.makedirs(folder, exist_ok=True)
        return self


def _tensorboard(name: str) -> InertValue:
    module = InertValue(name)
    vars(module).update(SummaryWriter=_Writer(f"{name}.SummaryWriter"))
    return module


LOGGERS: dict[str, Callable[[str], InertValue]] = {
    "wandb": _wandb,
    "mlflow": InertValue,
    "tensorboardX": _tensorboard,
    "torch.utils.tensorboard": _tensorboard,
}
# These run for real where they are installed, because they reject tensors that a plain run would.
PLOTTERS = frozenset({"matplotlib", "seaborn", "pylab", "mpl_toolkits"})
_LIGHTNING_LOGGERS = ("wandb:WandbLogger", "mlflow:MLFlowLogger", "tensorboard:TensorBoardLogger")


class InertTrainerLoggers(Feature):
    def patches(self) -> Iterator[Patch]:
        reason = "a trace reports to no service"
        yield wrap("transformers.trainer:get_reporting_integration_callbacks", lambda *_, **__: [], reason)
        for package in LIGHTNING_PACKAGES:
            for logger in _LIGHTNING_LOGGERS:
                yield derive(f"{package}.loggers.{logger}", partial(self._inert_class, package), reason)

    def _inert_class(self, package: str, original: type) -> type:
        def build(logger: Any, *_args: Any, **_kwargs: Any) -> None:
            base.__init__(logger)
            self.run.assume(f"`{kind}` does nothing")

        kind, base = original.__name__, importlib.import_module(f"{package}.loggers.logger").DummyLogger
        folder = property(lambda _: tempfile.gettempdir())
        members = {"__init__": build, "experiment": InertValue(kind), "log_dir": folder, "save_dir": folder}
        return type(kind, (base,), members)
