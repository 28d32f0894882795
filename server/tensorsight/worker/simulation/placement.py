"""CUDA's rules on mixing devices, by family of op."""

from __future__ import annotations

import re
from functools import cache
from typing import Any, NoReturn

import torch

from tensorsight.core.ops import BROADCASTING, CONVOLUTIONS, LOSSES, NORMS, RECURRENT, family, op_name
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call
from tensorsight.worker.simulation.tags import CPU, Tag, on_gpu, tag_name

# These copy between devices, read only a shape, or take some arguments on the CPU.
_LENIENT = family(
    """copy foreach_copy set set_data resize_as expand_as view_as reshape_as is_same_size is_set_to
    pad_sequence ctc_loss pad_packed_sequence tensor_split broadcast_tensors searchsorted"""
)
# torch's table lists no kernel for these, but each ends in ops that check.
_COMPOSITE = (
    BROADCASTING
    | CONVOLUTIONS
    | LOSSES
    | NORMS
    | RECURRENT
    | family(
        """linear bilinear matmul linalg_matmul linalg_multi_dot linalg_solve linalg_vecdot einsum tensordot
        inner outer kron cross embedding embedding_bag cross_entropy_loss nll_loss_nd prelu rms_norm
        scaled_dot_product_attention stack hstack vstack dstack column_stack cosine_similarity cdist
        pairwise_distance dist grid_sampler repeat_interleave take_along_dim masked_scatter index_fill
        lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell stft istft isclose allclose equal meshgrid
        margin_ranking_loss triplet_margin_loss cosine_embedding_loss hinge_embedding_loss poisson_nll_loss
        max min scatter scatter_add"""
    )
)
_JOINING = family("cat stack hstack vstack dstack column_stack")
# A 0-dim tensor elsewhere is allowed on the CPU, or may stand for a number.
_NO_CPU_SCALARS = _JOINING | family("clamp")
_DECLARATION = re.compile(r"^- func: (\w+)[.\w]*\((.*)\) -> .*\n((?:  .*\n)*)", re.MULTILINE)


@cache
def checked_ops() -> frozenset[str]:
    """The ops that are known to want one device: by torch's own table, those with a CUDA kernel."""
    names = set(_COMPOSITE)
    for name, arguments, details in _DECLARATION.findall(compat.native_functions()):
        has_kernel = "structured_delegate" in details or re.search(r"\bCUDA\b.*:", details)
        checks = "TensorIterator" in details or (has_kernel and "NoCheck" not in details)
        inputs = arguments.partition("*")[0]
        if checks and (inputs.count("Tensor") > 1 or "Tensor[]" in inputs):
            names.add(op_name(name))
    return frozenset(names - _LENIENT)


def place(op: str, call: Call, tensors: dict[str, torch.Tensor], tags: dict[str, Tag]) -> Tag:
    """The device of the result of an op whose operands differ. Raises where CUDA would."""
    if op in ("getitem", "setitem", "index_put"):
        _check_indexing(op, call, tensors, tags)
        return tags.get("0")
    # Sizes may be given as tensors, and a packed sequence keeps its batch sizes on the CPU.
    counted = {
        role: tag
        for role, tag in tags.items()
        if not _is_size(op, role, tensors[role]) and not (op in RECURRENT and _is_integer(tensors[role]))
    }
    sized = [tag for role, tag in counted.items() if tensors[role].dim()]
    if op in checked_ops():
        written = "out" if "out" in tags else "0" if call.writes_in_place() else None
        strict = op in _NO_CPU_SCALARS and not _has_number(op, call)
        binding = {
            tag
            for role, tag in counted.items()
            if tensors[role].dim() or strict or role == written or _is_gpu_operand(op, role, tag)
        } - {None}
        if len(binding) > 1 and op in CONVOLUTIONS and {tags.get("0"), tags.get("1")} == binding >= {CPU}:
            _mixed_convolution(tensors, tags)
        if len(binding) > 1:
            mixed(*binding)
    elif op in _LENIENT:
        return next(iter(tags.values()))
    candidates = sized or list(counted.values())
    return next(filter(on_gpu, candidates), CPU if None not in candidates else None)


def mixed(*tags: Tag) -> NoReturn:
    first, second, *_ = sorted(set(map(tag_name, tags)), reverse=True)
    raise RuntimeError(
        f"Expected all tensors to be on the same device, "
        f"but found at least two devices, {first} and {second}!"
    )


def _mixed_convolution(tensors: dict[str, torch.Tensor], tags: dict[str, Tag]) -> NoReturn:
    data, weight = (
        tensors[role].type().replace("torch.", "torch.cuda." if on_gpu(tags[role]) else "torch.")
        for role in "01"
    )
    raise RuntimeError(f"Input type ({data}) and weight type ({weight}) should be the same")


def _is_gpu_operand(op: str, role: str, tag: Tag) -> bool:
    """Only the CPU's 0-dim tensors may join in elsewhere. A fill value is read as a number."""
    return on_gpu(tag) and op in BROADCASTING and role != "alpha" and (op != "masked_fill" or role in "01")


def _has_number(op: str, call: Call) -> bool:
    """With one bound a number, `clamp` reads the other as a number too."""
    return op == "clamp" and any(type(value) in (int, float) for value in (*call.args, *call.kwargs.values()))


def _is_integer(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int64, torch.int32)


def _is_size(op: str, role: str, tensor: torch.Tensor) -> bool:
    return "." in role and op not in _JOINING and _is_integer(tensor) and tensor.numel() == 1


def _check_indexing(op: str, call: Call, tensors: dict[str, torch.Tensor], tags: dict[str, Tag]) -> None:
    own = tags.get("0")
    # A 0-dim index is read as a number.
    indices = [role for role in tags if role.partition(".")[0] in ("1", "indices") and tensors[role].dim()]
    if own is None:
        return
    if op == "getitem":
        if any(on_gpu(tags[role]) and tags[role] != own for role in indices):
            raise RuntimeError(
                f"indices should be either on cpu or on the same device "
                f"as the indexed tensor ({tag_name(own)})"
            )
        return
    # A write to a slice is a copy, which may cross devices.
    index: Any = call.args[1] if len(call.args) > 1 else ()
    by_list = any(type(part) is list for part in (index if type(index) is tuple else (index,)))
    role = "2" if "2" in tags else "values"
    if (indices or by_list) and tags.get(role) not in (None, own) and tensors[role].numel() > 1:
        mixed(own, tags[role])
