from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix, Severity
from tensorsight.core.ops import FACTORIES, NEW_FACTORIES, family
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.sizes import drop_last_batch
from tensorsight.rules.queries import numbers
from tensorsight.rules.queries.batches import Batch, current_batch, recent_ancestry
from tensorsight.rules.queries.failures import kind_of, suspects
from tensorsight.rules.queries.names import has_word, identifiers
from tensorsight.rules.queries.origins import Hop, chain, chosen_at
from tensorsight.rules.queries.places import tensors_in_scope
from tensorsight.rules.queries.provenance import is_weight, size_path
from tensorsight.rules.queries.syntax import calls, owners
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note

_RESHAPING = family("view reshape unflatten")
_SIZING = FACTORIES | NEW_FACTORIES | _RESHAPING | family("expand repeat unseen")
_BATCH = family("batch batchsize minibatch microbatch nbatch bs bsz")


@rule("fixed-batch-size", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A configured batch size is used where the size of the batch at hand is needed.

    It works until a batch of another size comes: the last of an epoch, or one for evaluation.

    Bad:

    ```python
    for (x,) in DataLoader(TensorDataset(torch.randn(10, 2, 3)), batch_size=4):
        flat = x.view(4, 6)
    ```

    Good:

    ```python
    for (x,) in DataLoader(TensorDataset(torch.randn(10, 2, 3)), batch_size=4):
        flat = x.view(x.size(0), 6)
    ```
    """
    for failure in (*context.evidence.failures, *context.evidence.trials):
        if (call := failure.call) and kind_of(failure) in ("shape", "other"):
            batch = current_batch(context, call)
            candidates = (_fault(context, failure, node, batch) for node in _sizing_nodes(failure, call))
            # A module may be meant for one batch size, if no run has given it another.
            severity: Severity | None = "hint" if failure in context.evidence.trials else None
            yield from [replace(fault, severity=severity) for fault in candidates if fault][:1]


def _sizing_nodes(failure: Failure, call: Node) -> list[Node]:
    """Those that set a suspect size, and the reshapes, which also change the sizes beside theirs."""
    setters = [size_path(node, suspect.dim)[-1][0] for suspect, node in suspects(failure, WrongSize)]
    reshapes = [node for node in recent_ancestry(call) if node.op in _RESHAPING]
    return [node for node in dict.fromkeys([*setters, *reshapes]) if node.op in _SIZING and node.stack]


def _fault(context: Context, failure: Failure, node: Node, batch: Batch | None) -> Fault | None:
    for site in numbers.size_arguments(context.site(node.stack[0])):
        hops = chain(context, site, node.stack[1:], node.layer)
        values = context.numbers_at(site.span) or [numbers.constant_value(site.node) or 0]
        if len(values) != 1 or (fixed := values[0]) < 2:
            continue
        written = [hop.site.node for hop in hops]
        is_named = has_word(identifiers(*written), _BATCH)
        actual = batch.size if batch else _size_needed(failure, node, fixed)
        if actual in (None, fixed) or not (
            is_named or (batch and batch.usual == fixed and _leads(node, site))
        ):
            continue
        if any(owners(item, "shape") or calls(item, "size", "len") for item in written) and not (
            batch and batch.is_short
        ):
            continue
        assert actual
        chosen = chosen_at(hops).site
        kind = "the last batch" if batch and batch.is_short and batch.node.stack else "another batch"
        return Fault(
            chosen.span,
            f"{chosen.quoted('this')} fixes the batch size at {fixed}, but {kind} has {actual}",
            f"always {fixed}",
            [note(batch.node.stack if batch else None, f"a batch of {actual} is made here")],
            [*_following_fixes(context, hops, actual), drop_last_batch(context, batch)],
            failure=failure,
        )
    return None


def _leads(node: Node, site: Site) -> bool:
    """A number with no telling name counts in a reshape only as its first size."""
    call = site.file.parent(site.node)
    return node.op not in _RESHAPING or getattr(call, "args", [None])[:1] == [site.node]


def _size_needed(failure: Failure, node: Node, fixed: int) -> int | None:
    if node.op in _RESHAPING:
        shape = node.inputs[0].facts.shape or (None,)
        return None if fixed in shape or len(shape) < 2 or (shape[0] or 1) % fixed == 0 else shape[0]
    sized = suspects(failure, WrongSize)
    wanted = (item.size for item, at in sized if (at.facts.shape or ())[item.dim] == fixed)
    # A batch is the first dimension of the other side, or in a sequence the second.
    leading = {
        size
        for item in (failure.call.inputs if failure.call else ())
        if not is_weight(item)
        for size in (item.facts.shape or ())[: 1 + (item.facts.rank == 3)]
    }
    return next((size for size in wanted if size in leading), None)


def _following_fixes(context: Context, hops: list[Hop], actual: int) -> Iterator[Fix | None]:
    """Read the size off a tensor, at the first place on the number's way that has one."""
    for hop in hops[: hops.index(chosen_at(hops)) + 1]:
        site = hop.site
        holders = [
            (shape.index(actual), name)
            for name, node in tensors_in_scope(context, site)
            if actual in (shape := node.facts.shape or ())[:2]
        ]
        for dim, name in sorted(dict.fromkeys(holders), key=lambda holder: holder[0])[:2]:
            change = edits.replace(site, f"{name}.size({dim})")
            yield edits.fix("resize", f"use `{name}.size({dim})`", change, subject=f"{name}.size({dim})")
