from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.core.ops import family
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.hints.loops import (
    calls_of,
    header,
    is_unconditional,
    loop_of,
    scope_of,
    training_loops,
)
from tensorsight.rules.queries.names import counts_epochs, has_word, identifiers
from tensorsight.rules.queries.syntax import members
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument

_SAMPLERS = ("torch.utils.data.DistributedSampler", "torch.utils.data.distributed.DistributedSampler")
_FOR_EVALUATION = family(
    "val eval valid validation evaluation test dev valset validset evalset testset devset"
)


@rule("missing-set-epoch", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """A `DistributedSampler` is never told the epoch.

    It seeds its shuffle with the epoch, so without `set_epoch` every epoch has the same batches in the
    same order.

    Bad:

    ```python
    def train(dataset, loss_of):
        sampler = torch.utils.data.DistributedSampler(dataset)
        for epoch in range(10):
            for batch in DataLoader(dataset, sampler=sampler):
                loss_of(batch).backward()
    ```

    Good:

    ```python
    def train(dataset, loss_of):
        sampler = torch.utils.data.DistributedSampler(dataset)
        for epoch in range(10):
            sampler.set_epoch(epoch)
            for batch in DataLoader(dataset, sampler=sampler):
                loss_of(batch).backward()
    ```
    """
    for site, call in calls_of(context, *_SAMPLERS):
        shuffle, named = argument(call, 3, "shuffle"), _target(site)
        if (shuffle and ast.unparse(shuffle) != "True") or (loop_of(site) and argument(call, 4, "seed")):
            continue
        if has_word([named, *identifiers(call)], _FOR_EVALUATION) or "set_epoch" in members(site.file.tree):
            continue
        # Where the steps are taken in another file, that file may set the epoch.
        loops = _epoch_loops(site) if training_loops(context) else []
        if not loops:
            continue
        own = [
            loop for loop in loops if loop.lineno > call.lineno and scope_of(site.to(loop)) is scope_of(site)
        ]
        loop = (own or loops)[0]
        line = f"{named}.set_epoch({ast.unparse(loop.target)})"
        can_fix = own and named and is_unconditional(site, scope_of(site))
        change = edits.insert_before(site.to(loop.body[0]), line) if can_fix else None
        yield Fault(
            site.span,
            "`set_epoch` is never called on this sampler, so every epoch is shuffled the same way",
            "one order for all epochs",
            [Related(header(site.to(loop)), "the epochs run here")],
            [edits.fix("insert_statement", f"call `{line}`", change, subject=line)],
        )


def _target(site: Site) -> str:
    match site.file.parent(site.node):
        case ast.Assign(targets=[target]):
            return ast.unparse(target)
    return ""


def _epoch_loops(site: Site) -> list[ast.For]:
    """The whole tree is searched, but only in a file that has all but the loop of this fault."""
    loops = (node for node in ast.walk(site.file.tree) if isinstance(node, ast.For))
    return [loop for loop in loops if isinstance(loop.target, ast.Name) and counts_epochs(loop)]
