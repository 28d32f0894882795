"""Reads the operands of the first losses and attention ops: is the target in the input, is a mask added?"""

from __future__ import annotations

import torch

from tensorsight.core.evidence import Node
from tensorsight.core.experiments import FUSED_ATTENTION, AddedMask, TargetInInput, evidence
from tensorsight.core.facts import FLOAT_DTYPES
from tensorsight.core.ops import CLASS_LOSSES
from tensorsight.worker.following.experiments.subjects import Loss, Subject, Subjects
from tensorsight.worker.recording.numerics.reading import is_readable, unobserved
from tensorsight.worker.recording.recorder import Op, Recorder

# For each kind of op, since finding an operand takes a pass over all live tensors.
_MOST_LOOKS = 8
_LARGEST_TARGET = 2**21
_LARGEST_MASK = 2**24
# Fewer may be equal by chance.
_FEWEST_TOKENS, _FEWEST_KINDS_OF_TOKEN = 8, 4
_FEWEST_NUMBERS, _FEWEST_LABELS = 8, 32
_MASK_ROLES = {
    "scaled_dot_product_attention": ("attn_mask", "3"),
    "multi_head_attention_forward": ("attn_mask", "key_padding_mask"),
}


class Operands:
    def __init__(self, recorder: Recorder, subjects: Subjects) -> None:
        self._recorder, self._subjects = recorder, subjects
        self._seen: dict[str, set[object]] = {}
        # The ids that embeddings have been given in this step.
        self._ids: list[tuple[Node, torch.Tensor]] = []
        self.found: list[Node] = []

    def look_at(self, op: Op) -> None:
        node = op.node
        seen, place = self._seen.setdefault(node.op, set()), (id(node.stack), node.layer, node.grad_enabled)
        if place in seen or len(seen) >= _MOST_LOOKS:
            return
        seen.add(place)
        with unobserved():
            if node.op in FUSED_ATTENTION:
                self._check_masks(op)
            elif node.op != "embedding":
                self._check_target(op)
            elif node.grad_enabled and (ids := self._tensor(op, "0", "input")) is not None:
                self._ids.append((node, ids))

    def end_step(self) -> None:
        self._ids.clear()

    def _tensor(self, op: Op, *roles: str) -> torch.Tensor | None:
        """An operand of the op that has just run. None if another view of its memory has the same node."""
        pairs = zip(op.node.roles, op.operands, strict=False)
        memory, node = next((operand for role, operand in pairs if role in roles), (None, None))
        if node is None or node.guessed:
            return None
        live = list(self._recorder.graph.tracked.values())
        found = list(
            filter(is_readable, (item() for item in live if item.memory is memory and item.node is node))
        )
        is_one = len({(item.storage_offset(), item.stride()) for item in found}) == 1  # type: ignore[union-attr]
        return found[0].detach() if is_one else None  # type: ignore[union-attr]

    def _check_masks(self, op: Op) -> None:
        node = op.node
        for role in _MASK_ROLES[node.op] if node.option("is_causal") is not True else ():
            mask = node.operand(role)
            if mask is None or mask.facts.dtype not in FLOAT_DTYPES or mask.facts.requires_grad:
                continue
            values = self._tensor(op, role)
            if values is not None and values.numel() <= _LARGEST_MASK:
                if (values.min(), values.max()) == (0, 1) and (values == values.round()).all():
                    first = bool(values[(0,) * values.dim()])
                    self.found.append(evidence(AddedMask(first), ("op", node), ("mask", mask)))

    def _check_target(self, op: Op) -> None:
        loss, subject = op.node, self._subjects.latest
        target = self._tensor(op, "1", "target") if loss.facts.requires_grad else None
        if target is None or target.numel() > _LARGEST_TARGET:
            return
        if loss.op in CLASS_LOSSES and not target.is_floating_point():
            target = target.long().masked_fill(target == loss.option("ignore_index", default=-100), -100)
            for embedding, ids in self._ids:
                if compared := _same_tokens(ids, target):
                    self.found.append(evidence(TargetInInput(compared), ("loss", loss), ("input", embedding)))
        if subject and subject.loss is None:
            subject.loss = Loss(loss, target.clone())
            self.found += _columns(subject, loss, target)


def _same_tokens(ids: torch.Tensor, target: torch.Tensor) -> int:
    """How many targets count, if each is the id at its own position."""
    if ids.numel() != target.numel() or ids.device != target.device:
        return 0
    counted = target.flatten() >= 0
    given, wanted = ids.flatten()[counted], target.flatten()[counted]
    if len(wanted) < _FEWEST_TOKENS or not (given == wanted).all():
        return 0
    return len(wanted) if len(wanted.unique()) >= _FEWEST_KINDS_OF_TOKEN else 0


def _columns(subject: Subject, loss: Node, target: torch.Tensor) -> list[Node]:
    """The column of the model's first input that holds each sample's one target."""
    features, values = subject.tensors[0], target.flatten()
    if features.dim() not in (2, 3) or not features.is_floating_point() or features.device != values.device:
        return []
    if len(features) != len(values) or features.numel() == len(values):
        return []
    matches = (features.flatten(1) == values[:, None]).all(0).nonzero()
    if len(matches) != 1:
        return []
    counts = values.unique(return_counts=True)[1]
    is_balanced = len(values) >= _FEWEST_LABELS and len(values) - counts.max() >= _FEWEST_NUMBERS
    if len(counts) < _FEWEST_NUMBERS and not is_balanced:
        return []
    result = TargetInInput(len(values), int(matches[0]))
    found = evidence(result, ("loss", loss), ("input", subject.inputs[0]))
    found.layer, found.stack = subject.layer, subject.stack
    return [found]
