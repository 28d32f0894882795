"""Ends the epochs of Lightning's and transformers' trainers early, but not before they evaluate and save.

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
        self._cuts_before = 0
        self._has_evaluated = False

    def patches(self) -> Iterator[Patch]:
        reason = "counts the epochs, and ends them early"
        owed = "makes up for an interval that a cut passed over"
        handler = "transformers.trainer_callback:CallbackHandler"
        yield wrap(f"{handler}.on_train_begin", self._begin, reason)
        yield wrap(f"{handler}.on_epoch_end", self._end_transformers_epoch, reason)
        for loops in (f"{package}.loops.fit_loop" for package in LIGHTNING_PACKAGES):
            yield wrap(f"{loops}:_FitLoop.on_run_start", self._begin, reason)
            yield wrap(f"{loops}:_FitLoop.on_advance_end", self._end_lightning_epoch, reason)
            yield wrap(
                f"{loops}:_TrainingEpochLoop.advance", self._advance_lightning, "counts skipped batches"
            )
            yield wrap(f"{loops}:_TrainingEpochLoop._should_check_val_fx", self._should_validate, owed)
            yield wrap(f"{loops}:_FitLoop.on_run_end", self._end_lightning, owed)

    def _begin(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._epochs, self._cuts_before, self._has_evaluated = Loop(self._loops), self._loops.cuts, False
        return original(*args, **kwargs)

    def _was_cut(self) -> bool:
        return self._loops.cuts != self._cuts_before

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
        if self._was_cut() and not self._has_evaluated and 0 < state.global_step < state.max_steps:
            self._has_evaluated = True
            evaluation = getattr(args, "eval_strategy", None) or getattr(args, "evaluation_strategy", None)
            control.should_log |= args.logging_strategy == "steps" and state.logging_steps <= state.max_steps
            control.should_evaluate |= evaluation == "steps" and state.eval_steps <= state.max_steps
            control.should_save |= args.save_strategy == "steps"
        return control

    def _end_lightning_epoch(self, original: Callable[..., None], loop: Any) -> None:
        original(loop)
        bounded = loop.max_epochs not in (None, -1)
        left = loop.max_epochs - loop.trainer.current_epoch if bounded else None
        self._epochs.is_ending = self._epochs.is_ending or self._is_last_epoch(left)
        if self._epochs.is_ending and not self._owes_validation(loop.trainer):
            loop.min_epochs = loop.epoch_loop.min_steps = None
            loop.trainer.should_stop = True

    def _owes_validation(self, trainer: Any) -> bool:
        if self._has_evaluated or not self._was_cut() or not trainer.enable_validation:
            return False
        return (
            trainer.max_epochs in (None, -1) or (trainer.check_val_every_n_epoch or 1) <= trainer.max_epochs
        )

    def _should_validate(self, original: Callable[..., bool], loop: Any, /, *args: Any) -> bool:
        is_last = loop.batch_progress.is_last_batch or loop._num_ready_batches_reached()
        due = original(loop, *args) or (is_last and self._owes_validation(loop.trainer))
        self._has_evaluated |= due
        return bool(due)

    def _end_lightning(self, original: Callable[..., None], loop: Any) -> None:
        trainer = loop.trainer
        for saver in trainer.checkpoint_callbacks if self._was_cut() else ():
            if getattr(saver, "_last_global_step_saved", None) == 0 and not trainer.fast_dev_run:
                metrics = saver._monitor_candidates(trainer)
                if saver.monitor is None or saver.monitor in metrics:
                    saver._save_topk_checkpoint(trainer, metrics)
                saver._save_last_checkpoint(trainer, metrics)
        original(loop)

    def _advance_lightning(self, original: Callable[..., None], loop: Any, /, *args: Any) -> None:
        """Lightning validates when its count of batches is full, so the skipped ones must count."""
        before = self._loops.batches_skipped
        original(loop, *args)
        if skipped := self._loops.batches_skipped - before:
            progress = loop.batch_progress
            progress.is_last_batch = True
            for stage in ("ready", "started", "processed", "completed"):
                setattr(progress.current, stage, getattr(progress.current, stage) + skipped)
