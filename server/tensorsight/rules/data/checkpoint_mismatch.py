from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node
from tensorsight.core.findings import Fix
from tensorsight.core.ops import Marker
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.sizes import resize_fixes
from tensorsight.rules.queries.failures import suspects, symptom
from tensorsight.rules.queries.sizes import size_origin
from tensorsight.rules.rule import Fault, rule
from tensorsight.rules.wording import note, shape_text
from tensorsight.static.syntax.tree import argument


@rule("checkpoint-mismatch", "error", "trace")
def check(context: Context) -> Iterator[Fault]:
    """A `state_dict` does not fit the model that it is loaded into.

    A size that differs is followed to the argument that built the layer. Keys that differ by a
    wrapper's prefix, such as DataParallel's `module.`, and weights that lie one level down in the
    checkpoint, get a fix at the load.

    Bad:

    ```python
    saved = nn.Linear(4, 3).state_dict()
    nn.Linear(4, 10).load_state_dict(saved)
    ```

    Good:

    ```python
    saved = nn.Linear(4, 3).state_dict()
    nn.Linear(4, 3).load_state_dict(saved)
    ```
    """
    for failure in context.evidence.failures:
        if (call := failure.call) and call.op == Marker.LOAD_STATE_DICT and failure.stack:
            yield _wrong_size(context, failure, call) or _wrong_keys(context, failure, call)


def _wrong_size(context: Context, failure: Failure, call: Node) -> Fault | None:
    for suspect, weight in suspects(failure, WrongSize):
        origin, saved = size_origin(context, weight, suspect.dim), call.inputs[1]
        message = (
            f"`{call.option('key')}` is built as {shape_text(weight.facts.shape)}, "
            f"but the checkpoint holds {shape_text(saved.facts.shape)}"
        )
        span, related = origin.span or failure.stack[0], [note(origin.stack, "the layer is built here")]
        fixes = list(resize_fixes(context, origin, suspect.size))
        return Fault(span, message, f"{origin.size} from here", related, fixes, failure=failure)
    return None


def _wrong_keys(context: Context, failure: Failure, call: Node) -> Fault:
    site = context.site(failure.stack[0])
    given = argument(site.node, 0, "state_dict") if isinstance(site.node, ast.Call) else None
    state, fix = site.to(given) if given else None, None
    if inner := call.option("under"):
        message = f"the weights lie under the key `{inner}` of this checkpoint"
        title = f"load `{inner}`"
        fix = state and edits.fix("index", title, edits.append(state, f'["{inner}"]'), subject=inner)
    elif prefix := call.option("extra_prefix"):
        message = f"the checkpoint's keys start with `{prefix}`, and the model's do not"
        fix = state and _rekeyed(state, f"remove `{prefix}` from the keys", f'key.removeprefix("{prefix}")')
    elif prefix := call.option("missing_prefix"):
        message = f"the model's keys start with `{prefix}`, and the checkpoint's do not"
        fix = state and _rekeyed(state, f"add `{prefix}` to the keys", f'"{prefix}" + key')
    else:
        lists = (
            ("lacks", call.option("missing")),
            ("has no place in the model for", call.option("unexpected")),
        )
        parts = [f"{words} {', '.join(f'`{key}`' for key in keys)}" for words, keys in lists if keys]
        message = f"the checkpoint {', and '.join(parts) or 'does not fit the model'}"
    built = note(call.layer.stack if call.layer else None, "the model is built here")
    return Fault(site.span, message, "fails here", [built], [fix or None], symptom(failure))


def _rekeyed(state: Site, title: str, key: str) -> Fix | None:
    change = edits.replace(state, f"{{{key}: value for key, value in {edits.atom(state)}.items()}}")
    return edits.fix("rewrite", title, change, subject=key)
