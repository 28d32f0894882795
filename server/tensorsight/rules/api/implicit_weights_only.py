from __future__ import annotations

import ast
from collections.abc import Iterator

from tensorsight.core.findings import Related
from tensorsight.rules.api.guards import is_guarded
from tensorsight.rules.api.releases import reached
from tensorsight.rules.context import Context, Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.rule import Fault, rule
from tensorsight.static.syntax.tree import argument, called_name

_MODULE_METHODS = frozenset({"eval", "train", "parameters", "named_parameters", "state_dict", "children"})
_MOVES = frozenset({"to", "cuda", "cpu", "float", "half"})
_ALLOWING = frozenset({"torch.serialization.add_safe_globals", "torch.serialization.safe_globals"})
_SWITCH = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


@rule("implicit-weights-only", "hint", "source")
def check(context: Context) -> Iterator[Fault]:
    """`torch.load` is left to a default of `weights_only` that is unsafe, or that cannot load the file.

    Before torch 2.6 it unpickles anything, so a file from someone else can run code. Since 2.6 it loads
    only tensors and plain containers, and a whole pickled model fails with "Weights only load failed":
    that is reported as an error.

    Bad:

    ```python
    model = torch.load("model.pt")
    model.eval()
    ```

    Good:

    ```python
    model = nn.Linear(4, 4)
    model.load_state_dict(torch.load("weights.pt", weights_only=True))
    model.eval()
    ```
    """
    for file, call, name in context.usage.calls:
        if name != "torch.load" or not isinstance(call, ast.Call) or not reached(context, "torch", (1, 13)):
            continue
        if argument(call, 2, "pickle_module", "weights_only") or any(not item.arg for item in call.keywords):
            continue
        site = Site(file, call)
        use = _use_as_module(site)
        trust = edits.fix("set_keyword", "trust the file", edits.set_keyword(site, "weights_only", "False"))
        if not reached(context, "torch", (2, 6)):
            change = edits.set_keyword(site, "weights_only", "True")
            restrict = edits.fix("set_keyword", "load tensors only", change)
            message = "before torch 2.6, `torch.load` runs any code in the file unless `weights_only=True`"
            if not is_guarded(site):
                yield Fault(
                    site.span, message, "unpickles anything", fixes=[None if use else restrict, trust]
                )
        elif use and not _allows_classes(context, site) and not is_guarded(site):
            message = "since torch 2.6, `torch.load` refuses a pickled model unless `weights_only=False`"
            related = [Related(use.span, "the result is used as a model here")]
            yield Fault(site.span, message, "loads tensors only", related, [trust], site.span, "error")


def _allows_classes(context: Context, load: Site) -> bool:
    """Whether the program lists classes to trust, turns the default back, or replaces `torch.load`."""
    if any(name in _ALLOWING for _, _, name in context.usage.calls):
        return True
    for node in ast.walk(load.file.tree):
        match node:
            case ast.Attribute(ctx=ast.Store()) if load.file.scopes.qualified(node) == "torch.load":
                return True
            case ast.Subscript(slice=key, ctx=ast.Store()):
                keys: list[ast.expr | None] = [key]
            case ast.Call(args=[key, _]) if called_name(node) in ("setdefault", "putenv", "setenv"):
                keys = [key]
            case ast.Dict(keys=keys):
                pass
            case ast.keyword(arg=name) if name == _SWITCH:
                return True
            case _:
                continue
        if any(isinstance(key, ast.Constant) and key.value == _SWITCH for key in keys):
            return True
    return False


def _use_as_module(load: Site) -> Site | None:
    """A call of a method that modules have and tensors and dicts lack, on the loaded object itself."""
    file, value = load
    while isinstance(above := file.parent(value), ast.Attribute):
        if above.attr in _MODULE_METHODS:
            return load.to(above)
        if above.attr not in _MOVES or not isinstance(moved := file.parent(above), ast.Call):
            return None
        value = moved
    if not isinstance(above, ast.Assign) or not isinstance(above.targets[0], ast.Name | ast.Attribute):
        return None
    target, block = ast.unparse(above.targets[0]), file.block_of(above)
    for statement in block[block.index(above) + 1 :]:
        nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Name | ast.Attribute)]
        # A branch may have tested what was loaded, and an assignment may have replaced it.
        if hasattr(statement, "body") and any(ast.unparse(node) == target for node in nodes):
            return None
        methods = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr in _MODULE_METHODS]
        if found := next((node for node in methods if ast.unparse(node.value) == target), None):
            return (
                None if any(isinstance(node, ast.IfExp) for node in ast.walk(statement)) else load.to(found)
            )
        if any(isinstance(node.ctx, ast.Store) and ast.unparse(node) == target for node in nodes):
            if called_name(getattr(statement, "value", None)) not in _MOVES:
                return None
    return None
