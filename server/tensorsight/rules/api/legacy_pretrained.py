from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Fix
from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.releases import reached, surely_has
from tensorsight.rules.api.safety import calls_only
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument

_MODELS = "torchvision.models."
_KEYWORDS = {"pretrained": "weights", "pretrained_backbone": "weights_backbone"}
# The weights that `True` stands for, by the start of the builder's name. The first match counts.
_WEIGHTS = {
    "pretrained": (
        ("quantization.", None),
        ("detection.backbone_utils.", "IMAGENET1K_V1"),
        ("detection.", "COCO_V1"),
        ("segmentation.", "COCO_WITH_VOC_LABELS_V1"),
        ("video.", "KINETICS400_V1"),
        ("optical_flow.raft_large", "C_T_SKHT_V2"),
        ("optical_flow.raft_small", "C_T_V2"),
        ("optical_flow.", None),
        ("get_model", None),
        ("regnet_y_128gf", None),
        ("vit_h_14", None),
        ("", "IMAGENET1K_V1"),
    ),
    "pretrained_backbone": (("detection.ssd300", "IMAGENET1K_FEATURES"), ("", "IMAGENET1K_V1")),
}


@rule("legacy-pretrained", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """A torchvision model is built with `pretrained=`, which `weights=` replaced in torchvision 0.13.

    The fix names the weights that `pretrained=True` loads. `weights="DEFAULT"` may be better ones, which
    give other results.

    Bad:

    ```python
    from torchvision import models

    backbone = models.resnet50(pretrained=True)
    ```

    Good:

    ```python
    from torchvision import models

    backbone = models.resnet50(weights="IMAGENET1K_V1")
    ```
    """
    for file, call, name in context.usage.calls:
        if not name.startswith(_MODELS) or not isinstance(call, ast.Call):
            continue
        for keyword in call.keywords:
            site = Site(file, keyword)
            if keyword.arg in _KEYWORDS and reached(context, "torchvision", (0, 13)) and not is_guarded(site):
                message = (
                    f"`{keyword.arg}` is deprecated since torchvision 0.13: use `{_KEYWORDS[keyword.arg]}`"
                )
                fix = _fix(context, site, call, keyword, name.removeprefix(_MODELS))
                yield Fault(site.span, message, "deprecated", fixes=[fix])


def _fix(context: Context, site: Site, call: ast.Call, keyword: ast.keyword, builder: str) -> Fix | None:
    old = keyword.arg or ""
    last = builder.rpartition(".")[2]
    spellings = (builder, last, f"{builder.partition('.')[0]}.{last}")
    weights = next(name for start, name in _WEIGHTS[old] if any(item.startswith(start) for item in spellings))
    match keyword.value:
        case ast.Constant(value=False | None):
            value = "None"
        case ast.Constant(value=True) if weights:
            value = f'"{weights}"'
        case ast.Name() | ast.Attribute() if weights:
            value = f'"{weights}" if {site.to(keyword.value).text} else None'
        case _:
            return None
    if argument(call, None, _KEYWORDS[old]):
        return None
    text = f"{_KEYWORDS[old]}={value}"
    # A variable may hold a string or a set of weights, which is more than true or false.
    is_exact = (
        isinstance(keyword.value, ast.Constant)
        and all(item.arg for item in call.keywords)
        and surely_has(context, "torchvision", (0, 13))
        and calls_only(context, site.to(call.func), _MODELS + builder)
    )
    change = None if edits.has_comment(site) else edits.replace(site, text)
    return edits.fix("set_keyword", f"write `{text}`", change, safety="safe" if is_exact else "review")
