from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.hints.loaders import dataset_parts, shuffled_loaders
from tensorsight.rules.hints.loops import calls_of, is_unconditional, scope_of
from tensorsight.rules.queries.names import has_word, identifiers, words
from tensorsight.rules.queries.syntax import member_of
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument

_SPLITTING = family("shard sharded sharding partition partitioned partitioner")
_PER_PROCESS = _SPLITTING | family("rank world replica gpu ngpu")


@rule("ddp-without-sampler", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """A model is wrapped in DistributedDataParallel, and every process loads the whole data set.

    DDP averages gradients and does not divide the data. An epoch then takes as long as on one GPU, and with
    equal seeds all processes train on the very same batches.

    Bad:

    ```python
    def prepare(model, dataset):
        loader = DataLoader(dataset, batch_size=32, shuffle=True)
        return nn.parallel.DistributedDataParallel(model), loader
    ```

    Good:

    ```python
    def prepare(model, dataset):
        loader = DataLoader(dataset, batch_size=32, sampler=torch.utils.data.DistributedSampler(dataset))
        return nn.parallel.DistributedDataParallel(model), loader
    ```
    """
    wrapper = next((site for site, _ in calls_of(context, ".DistributedDataParallel")), None)
    if wrapper is None or any(map(_splits_data, ast.walk(wrapper.file.tree))):
        return
    for site, call in shuffled_loaders(context):
        is_own = has_word(identifiers(*dataset_parts(site, call)), _PER_PROCESS)
        if is_unconditional(site, scope_of(site)) and not is_own:
            yield Fault(
                site.to(call.func).span,
                "this DataLoader has no `DistributedSampler`, so every process trains on all of the data",
                "the same data in every process",
                [Related(wrapper.span, "the model is distributed here")],
                [_add_sampler(site, call)],
            )


def _splits_data(node: ast.AST) -> bool:
    """It names a distributed sampler, or calls something that shares out data, as Accelerate does."""
    said = words(node.name if isinstance(node, ast.alias) else member_of(node) or "")
    if {"distributed", "sampler"} <= set(said):
        return True
    if not isinstance(node, ast.Call):
        return False
    prepares = said[:1] == ["prepare"] and isinstance(node.func, ast.Attribute)
    return prepares or said[:2] == ["split", "dataset"] or has_word(said, _SPLITTING)


def _add_sampler(site: Site, call: ast.Call) -> Fix | None:
    dataset = argument(call, 0, "dataset")
    shuffle = next((keyword for keyword in call.keywords if keyword.arg == "shuffle"), None)
    if shuffle is None or not isinstance(dataset, ast.Name | ast.Attribute):
        return None
    sampler, imports = spell(site, "torch.utils.data.DistributedSampler")
    change = edits.replace(site.to(shuffle), f"sampler={sampler}({site.to(dataset).text})")
    return edits.fix("set_keyword", "shuffle with a `DistributedSampler`", change, imports)
