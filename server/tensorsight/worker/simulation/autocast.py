"""CUDA's autocast. The CPU's has other lists, and would also touch the tensors that are on the CPU."""

from __future__ import annotations

from typing import Any

import torch

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.ops import CONVOLUTIONS, RECURRENT, REGRESSION_LOSSES, family
from tensorsight.worker.base import compat
from tensorsight.worker.base.calls import Call
from tensorsight.worker.simulation import kernels

LOWER_PRECISION = (
    CONVOLUTIONS
    | RECURRENT
    | family(
        """convolution conv_tbc prelu addmm addmv addr matmul linalg_matmul einsum mm mv linalg_vecdot linear
        addbmm baddbmm bmm chain_matmul linalg_multi_dot thnn_fused_lstm_cell thnn_fused_gru_cell lstm_cell
        gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_flash_attention
        scaled_dot_product_attention"""
    )
)
FLOAT32 = REGRESSION_LOSSES | family(
    """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow square softplus
    layer_norm native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity
    poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d nll_loss_nd cross_entropy_loss
    hinge_embedding_loss kl_div margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest_exact1d upsample_nearest_exact2d
    upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_bilinear2d_aa upsample_trilinear3d
    upsample_bicubic2d upsample_bicubic2d_aa prod softmax log_softmax cumprod cumsum sum norm linalg_norm
    linalg_vector_norm linalg_matrix_norm"""
)
WIDEST = family("addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add")
_ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)
_BANNED = (
    "torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast. "
    "Use binary_cross_entropy_with_logits or BCEWithLogitsLoss on the logits before the sigmoid."
)


def run(op: str, call: Call, tensors: dict[str, torch.Tensor], on_cpu: set[str]) -> Any:
    """Run an op on a GPU under autocast. `on_cpu` holds the roles of the operands that are not there."""
    if op == "binary_cross_entropy":
        raise RuntimeError(_BANNED)
    eligible = {role: t for role, t in tensors.items() if t.dtype in _ELIGIBLE and role not in on_cpu}

    def run_in(dtype: torch.dtype) -> Any:
        changed = {role: tensor.to(dtype) for role, tensor in eligible.items() if tensor.dtype != dtype}
        return kernels.run(op, call.changed(changed) if changed else call, tensors | changed)

    is_reciprocal = getattr(call.function, "__name__", "") in ("__rdiv__", "__rtruediv__")
    if wanted := _listed_dtype("reciprocal" if is_reciprocal else op, eligible):
        return run_in(wanted)
    try:
        return kernels.run(op, call, tensors)
    except RuntimeError as error:
        # Autocast also reaches the ops inside a native one, and a library's ops have lists of their own.
        if compat.is_own_kernel(op) or not ErrorText.MIXED_PRECISIONS.found_in(error):
            raise
    return run_in(torch.float32)


def _listed_dtype(op: str, eligible: dict[str, torch.Tensor]) -> torch.dtype | None:
    lower = torch.get_autocast_dtype("cuda")
    if op in LOWER_PRECISION:
        return lower
    if op in WIDEST:
        return torch.float32 if any(item.dtype == torch.float32 for item in eligible.values()) else lower
    return torch.float32 if op in FLOAT32 else None
