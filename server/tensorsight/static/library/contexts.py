"""The context managers and decorators that change how torch computes."""

from __future__ import annotations

from tensorsight.static.domain.values import Abstract, Arguments, Context

_GRADIENT_MODES = {
    "no_grad": Context(grad=False),
    "enable_grad": Context(grad=True),
    "inference_mode": Context(grad=False, inference=True),
}
BARE_DECORATORS = {
    f"{module}.{name}": context
    for name, context in _GRADIENT_MODES.items()
    for module in ("torch", "torch.autograd")
}
_AUTOCASTS = ("torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast", "torch.cpu.amp.autocast")
_NEUTRAL = (
    "contextlib.nullcontext",
    "torch.profiler.",
    "torch.autograd.profiler.",
    "torch.autograd.detect_anomaly",
)


def context_for(name: str, given: Arguments) -> Context | None:
    if name in BARE_DECORATORS:
        return BARE_DECORATORS[name] if given.get(0, "mode", default=True) is True else Context(grad=None)
    if name.endswith(".set_grad_enabled"):
        return Context(grad=_known(given.get(0, "mode")))
    if name in _AUTOCASTS:
        return Context(
            autocast=_known(given.get(None, "enabled", default=True if len(given.args) < 3 else None))
        )
    return Context() if name.startswith(_NEUTRAL) else None


def _known(flag: Abstract) -> bool | None:
    return flag if type(flag) is bool else None
