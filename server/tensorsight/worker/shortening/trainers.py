"""Ends the epochs of Lightning's and transformers' trainers early.

Their loops over batches need little here, since a DataLoader that a library drives shortens itself.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensorsight.worker.base import LIGHTNING_PACKAGES
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.shortening.loops import Loop, ShortLoops


class ShortTrainers(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._loops = run.require(ShortLoops)
        self._epochs = Loop(self._loops)

    def patches(self) -> Iterator[Patch]:
        reason = "counts the epochs, and ends them early"
        handler = "transformers.trainer_callback:CallbackHandler"
        yield wrap(f"{handler}.on_train_begin", self._begin, reason)
        yield wrap(f"{handler}.on_epoch_end", self._end_transformers_epoch, reason)
        for loops in (f"{package}.loops.fit_loop" for package in LIGHTNING_PACKAGES):
            yield wrap(f"{loops}:_FitLoop.on_run_start", self._begin, reason)
            yield wrap(f"{loops}:_FitLoop.on_advance_end", self._end_lightning_epoch, reason)
            yield wrap(
                f"{loops}:_TrainingEpochLoop.advance", self._advance_lightning, "counts skipped batches"
            )

    def _begin(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._epochs = Loop(self._loops)
        return original(*args, **kwargs)

    def _is_last_epoch(self, left: int | None) -> bool:
        if due := self._loops.is_due(self._epochs, lambda: None if left is None else left + 1):
            self._loops.note_cut(self._epochs, "the trainer stops after its first epochs")
        return due

    def _end_transformers_epoch(
        self, original: Callable[..., Any], handler: Any, args: Any, state: Any, /, *more: Any, **kwargs: Any
    ) -> Any:
        control = original(handler, args, state, *more, **kwargs)
        if not control.should_training_stop and self._is_last_epoch(
            state.num_train_epochs - self._epochs.iterations - 1
        ):
            control.should_training_stop = True
        return control

    def _end_lightning_epoch(self, original: Callable[..., None], loop: Any) -> None:
        original(loop)
        bounded = loop.max_epochs not in (None, -1)
        if self._is_last_epoch(loop.max_epochs - loop.trainer.current_epoch if bounded else None):
            loop.min_epochs = loop.epoch_loop.min_steps = None
            loop.trainer.should_stop = True

    def _advance_lightning(self, original: Callable[..., None], loop: Any, /, *args: Any) -> None:
        """Lightning validates when its count of batches is full, so the skipped ones must count."""
        before = self._loops.batches_skipped
        original(loop, *args)
        if skipped := self._loops.batches_skipped - before:
            progress = loop.batch_progress
            progress.is_last_batch = True
            for stage in ("ready", "started", "processed", "completed"):
                setattr(progress.current, stage, getattr(progress.current, stage) + skipped)
