from __future__ import annotations

from collections.abc import Iterator

from tensorsight.rules.context import Context
from tensorsight.rules.errors.causes import comes_from_outside, explained, values_read
from tensorsight.rules.errors.trails import trails_of
from tensorsight.rules.queries.failures import symptom
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import headline


@rule("uncaught-error", "error", "trace", generality=2)
def check(context: Context) -> Iterator[Fault]:
    """An exception that is not torch's ends the program: a library's check, or a plain Python error.

    The values that the raising line and its condition read are followed back, through arguments,
    attributes, containers, config files and flags. The finding is placed on the line that made the
    wrong one. Where that fails, it is placed on the last line of yours, lists what that line passed,
    and says that the cause is not known. There is no finding for an error about the machine, a file
    or an argument that was not given, nor for one that the trace's guesses or cuts may have caused.

    Bad:

    ```python
    options = {"width": "8"}
    head = nn.Linear(options["width"] // 2, 2)
    ```

    Good:

    ```python
    options = {"width": 8}
    head = nn.Linear(options["width"] // 2, 2)
    ```
    """
    for failure in context.evidence.failures:
        if failure.from_torch or not failure.stack:
            continue
        trails = list(trails_of(context, failure))
        if any(comes_from_outside(context, failure, trail) for trail in trails):
            continue
        message = f"{failure.error}: {headline(failure)}" if failure.message else failure.error
        values = f" ({read})" if (read := values_read(failure)) else ""
        message = f"{message.rstrip('.')}{values}. The cause is not known"
        yield explained(
            context, failure, trails, Fault(failure.stack[0], message, "fails here", symptom=symptom(failure))
        )
