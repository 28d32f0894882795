"""Explains a wrong number of channels by a picture that was opened in the mode of its file."""

from __future__ import annotations

from collections.abc import Iterator

from tensorsight.core.evidence import Failure, Node, Stack
from tensorsight.core.ops import CONVERSIONS
from tensorsight.core.suspects import WrongSize
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.queries.provenance import is_weight, size_path
from tensorsight.rules.queries.syntax import calls
from tensorsight.rules.queries.witnesses import Witnesses
from tensorsight.rules.rule import Fault
from tensorsight.rules.shapes.shape_mismatch.reasons import Explanation, Reason
from tensorsight.rules.wording import op_title
from tensorsight.static.syntax.tree import ParsedFile

_MODES = {1: "L", 3: "RGB"}
_KINDS = {1: "one channel", 2: "an alpha channel", 3: "three channels", 4: "a fourth channel"}


def by_picture_mode(
    context: Context, failure: Failure, call: Node, suspect: WrongSize, operand: Node
) -> Iterator[Explanation]:
    size = (operand.facts.shape or ())[suspect.dim]
    if size not in _KINDS or suspect.size not in _MODES or is_weight(operand):
        return
    # Grey pictures for a layer that has never run may as well be the layer's fault.
    if size in _MODES and not context.once(Witnesses).of_layer(call):
        return
    origin = size_path(operand, suspect.dim)[-1][0]
    made = next((node for node in origin.ancestry() if node.op in CONVERSIONS), None)
    if made and made.facts.rank in (2, 3) and (opened := _opening(context, made.stack)):
        mode = _MODES[suspect.size]
        fix = edits.fix("add_op", f"convert it to {mode}", edits.append(opened, f'.convert("{mode}")'))
        message = f"a picture is opened with {_KINDS[size or 0]}, but {op_title(call)} needs {suspect.size}"
        yield Explanation(Reason.MODE_OF_PICTURE, Fault(opened.span, message, "any mode", fixes=[fix]))


def _opening(context: Context, stack: Stack) -> Site | None:
    """The one `Image.open` of the nearest function on the stack, or else of its file, or else of the run."""
    for site in map(context.site, stack):
        opened, function = context.once(_openings, site.file), site.file.function_of(site.node)
        own = [item for item in opened if site.file.function_of(item.node) is function] or opened
        if own:
            return own[0] if len(own) == 1 else None
    files = map(context.workspace.file, context.trace.files_that_ran if context.trace else ())
    ran = [
        item for file in files for item in context.once(_openings, file) if context.sightings_at(item.span)
    ]
    return ran[0] if len(ran) == 1 else None


def _openings(_: Context, file: ParsedFile) -> list[Site]:
    found = (
        call for call in calls(file.tree, "open") if file.scopes.qualified(call.func) == "PIL.Image.open"
    )
    return [Site(file, call) for call in found if getattr(file.parent(call), "attr", None) != "convert"]
