from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.error_texts import ErrorText
from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix, Related
from tensorsight.core.ops import Marker
from tensorsight.core.source import Edit, Span
from tensorsight.core.suspects import UnevenSample
from tensorsight.rules.context import Context, Site
from tensorsight.rules.errors.causes import explained
from tensorsight.rules.errors.trails import trails_of
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.rules.queries.names import identifiers
from tensorsight.rules.queries.provenance import last_placed, layout_path
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import headline, note, shape_text

_PADDING = """def pad_batch(samples):
    columns = [[{torch}.as_tensor(item) for item in column] for column in zip(*samples)]
    pad = {torch}.nn.utils.rnn.pad_sequence
    return [pad(column, batch_first=True) if column[0].dim() else {torch}.stack(column) for column in columns]
"""


@rule("uneven-samples", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A DataLoader cannot join its samples into one batch.

    By default it stacks them, so all must be tensors, arrays or numbers of one shape. Sequences of
    several lengths need a `collate_fn` that pads; images need one size and one number of channels.

    Bad:

    ```python
    samples = [(torch.ones(length), 0) for length in (2, 3)]
    batches = list(DataLoader(samples, batch_size=2))
    ```

    Good:

    ```python
    samples = [(F.pad(torch.ones(length), (0, 3 - length)), 0) for length in (2, 3)]
    batches = list(DataLoader(samples, batch_size=2))
    ```
    """
    if any(node.option("has_failed") for node in context.ops([Marker.SWEPT])):
        return  # `bad-sample` knows which one is odd
    for failure in context.evidence.failures:
        if failure.call and failure.call.op == Marker.COLLATE and failure.call.stack:
            fault = _fault(context, failure, failure.call)
            is_about_class = failure.error == "TypeError"
            yield (
                explained(context, failure, list(trails_of(context, failure)), fault)
                if is_about_class
                else fault
            )


def _fault(context: Context, failure: Failure, call: Node) -> Fault:
    loader = context.site(call.stack[0])
    returned = next((item.returned_at for item in failure.suspects if isinstance(item, UnevenSample)), None)
    handed_out = returned and Related(returned, "the sample is handed out here")
    related = [Related(loader.span, "the batches are made here"), handed_out]
    shapes = [node.facts.shape or () for node in call.inputs]
    odd = min(call.inputs, key=lambda node: shapes.count(node.facts.shape or ()), default=None)
    usual = next((shape for shape in shapes if odd and shape != odd.facts.shape), None)
    if odd is None or usual is None:
        fixes = [_padded(loader)] if ErrorText.UNEQUAL_SAMPLES.found_in(failure.message) else []
        message = f"the samples cannot be joined into a batch: {headline(failure)}"
        span = loader.span if fixes else returned or loader.span
        return Fault(span, message, "", related, fixes, failure=failure)
    own = odd.facts.shape or ()
    message = f"one sample is {shape_text(own)} and another {shape_text(usual)}, so they cannot be stacked"
    # Images differ in their first dimension by their channels, which padding does not fix.
    if len(own) == len(usual) and own[1:] == usual[1:] and len(own) < 3:
        related.append(note(last_placed(layout_path(odd)).stack, f"{shape_text(own)} is made here"))
        return Fault(loader.span, message, "stacks them", related, [_padded(loader)], failure=failure)
    differing = [at for at, pair in enumerate(zip(own, usual, strict=False)) if pair[0] != pair[1]]
    origin = size_origin(context, odd, differing[0]).span if differing else None
    span = next((item for item in (returned, origin) if item and item not in failure.stack), loader.span)
    related.append(origin and Related(origin, f"{shape_text(own)} gets its size here"))
    return Fault(span, message, "not of one shape", related, failure=failure)


def _padded(loader: Site) -> Fix | None:
    file = loader.file
    if "pad_batch" in identifiers(file.tree):
        return None
    top = [loader.node, *file.ancestors(loader.node)]
    statement = next(node for node in reversed(top) if hasattr(node, "lineno"))
    module, imports = spell(loader.to(statement), "torch")
    line = min(item.lineno for item in (statement, *getattr(statement, "decorator_list", ())))
    text = (_PADDING.format(torch=module) + "\n\n").replace("\n", file.source.newline)
    definition = [Edit(Span(file.path, line, 1, line, 1), text)]
    change = edits.set_keyword(loader, "collate_fn", "pad_batch")
    return edits.fix("set_keyword", "pad each batch with zeros", imports, definition, change)
