from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.experiments import AddedMask, results
from tensorsight.rules.context import Context
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.provenance import KEEPING_VALUES, follow
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, op_title


@rule("zero-one-mask", "warning", "trace")
def check(context: Context) -> Iterator[Fault]:
    """Attention is given a float mask of zeros and ones, which it adds to the scores.

    Only a boolean mask selects positions. A float mask needs minus infinity where nothing may be read.

    Bad:

    ```python
    x = torch.randn(2, 5, 4)
    mixed = F.scaled_dot_product_attention(x, x, x, attn_mask=torch.ones(5, 5).tril())
    ```

    Good:

    ```python
    x = torch.randn(2, 5, 4)
    mixed = F.scaled_dot_product_attention(x, x, x, attn_mask=torch.ones(5, 5).tril().bool())
    ```
    """
    for found, added in results(context.evidence.nodes, AddedMask):
        op, mask = found.inputs
        path = follow(mask, lambda at: at.inputs[0] if at.op in KEEPING_VALUES and at.inputs else None)
        # A library that makes such a tensor by itself may mean it as a bias.
        if not op.stack or not (
            given := next(filter(None, (context.expression_for(at, op.stack) for at in path)), None)
        ):
            continue
        # The first position may see itself, so its value is the one that keeps.
        keeps_true = op.op == "scaled_dot_product_attention"
        suffix = ".bool()" if added.first == keeps_true else ".eq(0)"
        yield Fault(
            op.stack[0],
            f"{given.quoted('the mask')} holds only 0 and 1 as {mask.facts.dtype}, so {op_title(op)} "
            "adds it to the scores, and it masks nothing",
            "masks nothing",
            [note(path[-1].stack, "the mask is made here")],
            [edits.fix("rewrite", f"add `{suffix}`", edits.append(given, suffix), subject=suffix)],
        )
