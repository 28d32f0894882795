"""After `check --fix`, a program prints what it printed before, however it imports and reuses its names."""

import ast
import importlib.util
import inspect
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tensorsight.cli.main import main
from tensorsight.rules.api.changes import CHANGES, MADE_PUBLIC
from tensorsight.rules.registry import rules_by_name
from tests.reliability.support import seeded
from tests.rules.variants import Example, variant

VARIANTS = 20
TABLE = CHANGES | MADE_PUBLIC
INSTALLED = tuple(map(int, torch.__version__.split(".")[:2]))

SCALER = ["{f}(seen(4.0), enabled=seen(False))", "{f}(growth_factor=seen(3.0), init_scale=seen(2.0))"]
RESIZING = ["{f}(seen(IMAGE), None, seen(2))", "{f}(scale_factor=seen(2), input=seen(IMAGE))"]
ARGUMENTS = {
    "torch.qr": ["tuple({f}(seen(TALL)))", "{f}(TALL, some=True).R", "{f}(TALL, False).Q"],
    "torch.cholesky": ["{f}(seen(SQUARE))"],
    "torch.ger": ["{f}(seen(ROW), vec2=seen(ROW + 1))"],
    **{
        f"torch.nn.init.{name}": ["{f}(TALL.clone())"]
        for name in (
            "eye",
            "orthogonal",
            "xavier_uniform",
            "xavier_normal",
            "kaiming_uniform",
            "kaiming_normal",
        )
    },
    "torch.nn.init.uniform": ["{f}(TALL.clone(), b=3)"],
    "torch.nn.init.normal": ["{f}(TALL.clone(), 1, std=2)"],
    "torch.nn.init.constant": ["{f}(TALL.clone(), val=3)"],
    "torch.nn.init.dirac": ["{f}(IMAGE.clone())"],
    "torch.nn.init.sparse": ["{f}(TALL.clone(), 0.5)"],
    "torch.nn.utils.clip_grad_norm": ["{f}(trained(), 0.1, norm_type=1)"],
    "torch.nn.functional.upsample": ["{f}(IMAGE, 3, None, 'bilinear', True)"],
    "torch.nn.functional.upsample_nearest": RESIZING,
    "torch.nn.functional.upsample_bilinear": RESIZING,
    "torch.cuda.amp.GradScaler": SCALER,
    "torch.cpu.amp.GradScaler": SCALER,
    "torch.cuda.amp.custom_fwd": ["{f}(cast_inputs=seen(ROW.dtype))(lambda ctx, x: x * 2)(ROW.clone(), ROW)"],
    "torch.cuda.amp.custom_bwd": ["{f}(bwd=cube).__name__"],
    **{
        f"functorch.{name}": ["{f}(cube)(ROW)"]
        for name in ("vmap", "grad", "grad_and_value", "functionalize")
    },
    **{f"functorch.{name}": ["{f}(cube, 0)(ROW)"] for name in ("jacrev", "jacfwd", "hessian")},
    "functorch.vjp": ["{f}(cube, ROW)[1](ROW[1])"],
    "functorch.jvp": ["{f}(cube, (ROW,), (ROW,))"],
    "torch.set_deterministic": ["{f}(False)"],
    "torch.cuda.memory_cached": ["{f}()"],
    "torch.cuda.max_memory_cached": ["{f}(device=None)"],
    "torch.distributed.reduce_op": ["{f}.SUM"],
    "torch._six.inf": ["{f}"],
    "torch._six.nan": ["{f}"],
    "torch._six.container_abcs": ["isinstance([], {f}.Sequence)"],
    "torch._utils._accumulate": ["list({f}([1, 2]))"],
    "torch.utils.data._utils.collate.default_collate": ["{f}([1, 2])"],
    "torch.utils.data._utils.collate.default_convert": ["{f}([1, 2])"],
    "torch.utils.data._utils.worker.get_worker_info": ["{f}()"],
    "torchvision.transforms.Scale": ["{f}(4)(IMAGE)"],
    "torchvision.transforms.RandomSizedCrop": ["{f}(4)(IMAGE)"],
    "torchvision._internally_replaced_utils.load_state_dict_from_url": ["{f}.__name__"],
}
EXAMPLES = [
    *(
        Example("private-api" if name in MADE_PUBLIC else "deprecated-api", name, value)
        for name, values in ARGUMENTS.items()
        for value in values
    ),
    Example("implicit-use-reentrant", "torch.utils.checkpoint.checkpoint", "{f}(cube, seen(trained()))"),
    Example("implicit-use-reentrant", "torch.utils.checkpoint.checkpoint_sequential", "{f}([cube], 1, ROW)"),
    Example("legacy-pretrained", "torchvision.models.squeezenet1_1", "{f}(pretrained=False).num_classes"),
    Example("redundant-import-alias", "torchvision.transforms.Resize", "list({f}(4)(IMAGE))"),
    Example("unused-ignore", "torch.nn.ReLU", "{f}()(x)", "x = ROW  # tensorsight: ignore[removed-api]"),
    Example("unused-ignore", "torch.nn.ReLU", "{f}()(x)", "x = ROW \\\n# tensorsight: ignore[none]\n(x)"),
    *(
        Example(
            "inference-tensor",
            "torch.inference_mode",
            "{nn}.Linear(3, 1)(x).sum().backward()",
            f"with {{f}}({switch}):\n    x = {{nn}}.Linear(3, 3).weight * 2",
            ("(x)", "(x.clone())"),
        )
        for switch in ("", "True")
    ),
    Example(
        "numpy-needs-detach",
        "torch.ones",
        "{f}(2, requires_grad=True).numpy()",
        "",
        (".numpy", ".detach().numpy"),
    ),
    Example(
        "inplace-on-saved-tensor",
        "torch.ones",
        "y.sum().backward(), x.grad",
        "x = {f}(2, requires_grad=True)\ny = x.exp()\ny += 1",
        ("y += 1", "y = y + 1"),
    ),
]
# Its programs need a GPU. tests/rules/test_devices.py runs its fixes on simulated CUDA.
ELSEWHERE = {"needs-cpu"}


def trained():
    weight = torch.ones(3, requires_grad=True)
    weight.grad = torch.ones(3)
    return weight


def output(code, **names):
    """What a program shows, and the arguments that it evaluates, in order."""
    shown = []

    def show(*values):
        shown.append(described(values))

    names |= {
        "show": show,
        "seen": lambda value: show(value) or value,
        "spy": lambda function: lambda *given, **named: show("spied") or function(*given, **named),
        "cube": lambda x: (x**3).sum(),
        "trained": trained,
        "ROW": torch.arange(3.0),
        "TALL": torch.arange(6.0).view(3, 2) ** 2,
        "SQUARE": torch.eye(2) + 1,
        "IMAGE": torch.arange(4.0).view(1, 1, 2, 2),
    }
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(code, names)
    return shown


def described(value):
    if isinstance(value, torch.amp.GradScaler):
        return repr(vars(value))
    if isinstance(value, torch.Tensor):
        return value.dtype, value.requires_grad, value.tolist()
    return list(map(described, value)) if isinstance(value, list | tuple) else repr(value)


def expected_output(example, code, monkeypatch):
    """A removed name is lent its replacement for this run. Other programs that raise are mended."""
    change = TABLE.get(example.name)
    if not is_removed(change):
        return output(code.replace(*example.mended) if example.mended else code)
    module, _, last = change.name.rpartition(".")
    home, _, new = change.replacement.rpartition(".")
    replacement = getattr(importlib.import_module(home), new)
    with monkeypatch.context() as patch:
        if importlib.util.find_spec(module) is None:
            patch.setitem(sys.modules, module, type(sys)(module))
            patch.setitem(vars(torch), module.rpartition(".")[2], sys.modules[module])
        if last == "qr":
            patch.setattr(torch, last, lambda A, some=True: replacement(A, "reduced" if some else "complete"))
        else:
            patch.setitem(vars(importlib.import_module(module)), last, replacement)
        return output(code)


def is_removed(change):
    return bool(change and change.removed and (change.removed <= INSTALLED or "vision" in change.name))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_fixed_program_prints_the_same(example, tmp_path, monkeypatch):
    pytest.importorskip(example.name.partition(".")[0])
    random = seeded("safe fixes", *example)
    works = not example.mended and not is_removed(TABLE.get(example.name))
    programs = {
        tmp_path / str(number) / "main.py": variant(example, random, works) for number in range(VARIANTS)
    }
    for path, code in programs.items():
        path.parent.mkdir()
        (path.parent / "setup.cfg").touch()
        path.write_text(code)
    rules = f"{example.rule},removed-api"
    assert main(["check", "--fix", "--select", rules, "--python", sys.executable, str(tmp_path)]) in (0, 1)
    changed = {code: path.read_text() for path, code in programs.items() if path.read_text() != code}
    for before, after in changed.items():
        print(f"{before}--- became\n{after}")
        assert output(after) == expected_output(example, before, monkeypatch)
    # Arguments that would change places are never safe to rewrite.
    assert not changed if ", input=" in example.value else len(changed) >= VARIANTS // 4


def test_every_safe_entry_of_the_tables_has_an_example():
    safe = {
        name: sum(safety == "safe" for safety in (change.drop_in, *(form.safety for form in change.forms)))
        for name, change in TABLE.items()
        if not name.startswith("torch.Tensor.")
    }
    assert [name for name, ways in safe.items() if len(ARGUMENTS.get(name, ())) < ways] == []


def test_every_static_rule_with_a_safe_fix_has_an_example():
    def can_be_safe(module):
        nodes = list(ast.walk(ast.parse(Path(inspect.getfile(module)).read_text("utf-8"))))
        helpers = {node.module for node in nodes if isinstance(node, ast.ImportFrom)} - {module.__name__}
        return any(isinstance(node, ast.Constant) and node.value == "safe" for node in nodes) or any(
            can_be_safe(sys.modules[name]) for name in helpers if name.startswith("tensorsight.rules.")
        )

    rules = [rule for rule in rules_by_name().values() if rule.reads != "trace"]
    with_safe_fixes = {rule.name for rule in rules if can_be_safe(inspect.getmodule(rule.check))}
    covered = {"removed-api" if is_removed(TABLE.get(item.name)) else item.rule for item in EXAMPLES}
    assert with_safe_fixes - ELSEWHERE == covered
