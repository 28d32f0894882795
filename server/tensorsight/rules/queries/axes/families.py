"""Ops, by what they do with the axes of their operands. One that is not here has axes of its own."""

from __future__ import annotations

from tensorsight.core.ops import (
    BINARY_LOSSES,
    BROADCASTING,
    CASTS,
    COPIES,
    DROPOUTS,
    LIKE_FACTORIES,
    MOVES,
    NORMS,
    REGRESSION_LOSSES,
    Marker,
    family,
)

# Each value stays as it is, or is dropped.
PASSING = CASTS | MOVES | COPIES | DROPOUTS | {Marker.ALIAS} | family("detach data requires_grad nan_to_num")
# Each value of the result comes from those in the same place, after broadcasting.
ELEMENTWISE = BROADCASTING | family(
    """abs neg sign square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tanh erf sigmoid
    logsigmoid log_sigmoid relu relu6 leaky_relu elu selu gelu silu mish softplus hardtanh hardswish
    hardsigmoid clamp clamp_min clamp_max round floor ceil logical_not bitwise_not addcmul addcdiv xlogy"""
)
# They broadcast their operands, and then reduce all of the result or none of it.
ELEMENTWISE_LOSSES = REGRESSION_LOSSES | BINARY_LOSSES | {"kl_div"}
# The result has the axes of the first operand, counted from the end, wherever the size is unchanged.
KEEPING_AXES = (
    PASSING
    | NORMS
    | LIKE_FACTORIES
    | family(
        """softmax log_softmax normalize rms_norm prelu glu cumsum flip roll tril triu setitem copy fill
        expand expand_as broadcast_to repeat tile repeat_interleave narrow split chunk pad
        interpolate pixel_shuffle pixel_unshuffle"""
    )
    | {f"{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_max", "adaptive_avg") for rank in (1, 2, 3)}
)
SUMS = family("sum mean nansum nanmean")
NORM_REDUCTIONS = family("norm linalg_norm linalg_vector_norm")
REDUCTIONS = SUMS | NORM_REDUCTIONS | family("max min amax amin argmax argmin logsumexp prod std var any all")
PRODUCTS = family("matmul mm bmm mv addmm baddbmm einsum")
