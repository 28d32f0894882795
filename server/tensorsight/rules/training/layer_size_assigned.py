from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.rule import Fault, rule

_SIZES = family("in_features out_features in_channels out_channels num_embeddings embedding_dim")


@rule("layer-size-assigned", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """A size such as `out_features` is assigned on a layer that is already built.

    The layer prints the new size, but its weight keeps the old one. Replace the layer. Code that
    also handles the weight is left alone.

    Bad:

    ```python
    model = nn.Sequential(nn.Linear(8, 1000))
    model[0].out_features = 3
    ```

    Good:

    ```python
    model = nn.Sequential(nn.Linear(8, 1000))
    model[0] = nn.Linear(model[0].in_features, 3)
    ```
    """
    for file, target, member in context.usage.stores:
        owner, _, name = member.rpartition(".")
        if (
            name not in _SIZES
            or not isinstance(target, ast.Attribute)
            or (isinstance(target.value, ast.Name) and target.value.id == "self")
        ):
            continue
        # `in_channels` and the like are also the names of settings.
        is_layer = owner.startswith(("torch.nn.Linear", "torch.nn.Conv", "torch.nn.Embedding"))
        if not is_layer and not (
            owner == "?"
            and name == "out_features"
            and re.search(r"(fc|classifier|head)\b", file.text(target.value))
        ):
            continue
        site, layer, function = Site(file, target), file.text(target.value), file.function_of(target)
        if re.search(r"\.weight\b|[\"']weight[\"']", file.text(function) if function else file.source.text):
            continue
        fix, statement = None, site.statement
        if (
            name.endswith("features")
            and isinstance(statement.node, ast.Assign)
            and not isinstance(target.value, ast.Name)
        ):
            linear, imports = spell(site, "torch.nn.Linear")
            sizes = {
                "in_features": f"{layer}.in_features",
                "out_features": f"{layer}.out_features",
                name: file.text(statement.node.value),
            }
            change = edits.replace(statement, f"{layer} = {linear}({', '.join(sizes.values())})")
            fix = edits.fix("resize", "replace the layer", change, imports)
        yield Fault(
            site.span,
            f"assigning `{name}` does not resize `{layer}`: its weight keeps its shape",
            "only a label",
            fixes=[fix],
        )
