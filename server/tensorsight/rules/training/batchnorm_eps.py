from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.source import Edit
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule

_NORMS = ("torch.nn.BatchNorm", "torch.nn.SyncBatchNorm", "torch.nn.InstanceNorm")
_LARGEST_SENSIBLE_EPS = 0.01


@rule("batchnorm-eps", "warning", "source")
def check(context: Context) -> Iterator[Fault]:
    """A momentum is passed to BatchNorm in the place of `eps`.

    The second argument is `eps`, which is added to the variance. A value such as 0.8 all but turns
    the normalisation off. Keras's momentum is the weight of the old average and torch's is that of
    the new batch, so Keras's 0.8 is 0.2 here.

    Bad:

    ```python
    norm = nn.BatchNorm1d(64, 0.8)
    ```

    Good:

    ```python
    norm = nn.BatchNorm1d(64, momentum=0.8)
    ```
    """
    for file, call, name in context.usage.calls:
        match call:
            case ast.Call(args=[_, ast.Constant(value=float(eps)) as given, *rest]) if name.startswith(
                _NORMS
            ):
                if eps <= _LARGEST_SENSIBLE_EPS:
                    continue
                site = Site(file, given)
                free = not rest and all(keyword.arg != "momentum" for keyword in call.keywords)
                fix = (
                    edits.fix("set_keyword", "pass it as `momentum`", [Edit(site.span.start, "momentum=")])
                    if free
                    else None
                )
                message = (
                    f"{site.text} sets `eps` of {name.rpartition('.')[2]} (normally 1e-05), not its momentum"
                )
                yield Fault(site.span, message, "this is eps", fixes=[fix])
