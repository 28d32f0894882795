"""A traced program prints what it prints in plain Python, given the same seeds."""

import re
import shutil
import subprocess
import textwrap

import pytest

from tests.cli.running import ENVIRONMENT
from tests.conftest import WORKER_PYTHON
from tests.reliability.support import WORKING, label, seeded, wait_for

END = "the program has ended"
PLAIN_PYTHON = """
import os, random, runpy, sys, traceback
import numpy, torch, torch._dynamo
for line in sys.stdin:
    if os.fork() == 0:
        folder = line.rstrip("\\n")
        os.chdir(folder); sys.path.insert(0, folder); sys.argv = ["main.py"]
        sys.stdout = open("printed", "w", encoding="utf-8", buffering=1)
        random.seed(0); numpy.random.seed(0); torch.manual_seed(0)
        try:
            runpy.run_path(os.path.abspath("main.py"), run_name="__main__")
        except BaseException:
            traceback.print_exc(file=sys.stdout)
        os._exit(0)
    print(os.wait()[1], flush=True)
"""

# `note` and `Loud` print, so the order and the number of evaluations show.
PRELUDE = '''"""The module's own words."""
import copy, dataclasses, enum, random, warnings, weakref
import numpy as np, torch
from torch import nn
warnings.simplefilter("ignore")
def note(value, tag="note"):
    print(tag)
    return value
class Loud:
    def __init__(self, truth): self.truth = truth
    def __bool__(self): return note(self.truth, "bool")
    def __getattr__(self, name): raise AttributeError(note(name, name))
def show(t):
    print(t.tolist(), t.dtype, t.stride(), t.requires_grad, t.is_leaf, t._version)
layer = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.3))
optimizer = torch.optim.Adam(layer.parameters(), lr=0.1)
x, y = torch.randn(3, 3), torch.randn(3, 3)
'''
# E stands for a 3 x 3 tensor, and C for a condition.
TENSORS = (
    *("(E + E)", "(E * 0.5 - E)", "(E @ E).tanh()", "(-E)", "E.t()", "E[[2, 0, 1]]", "E[:, None][..., 0, :]"),
    *("note(E)", "(E if C else E)", "(z := E)", "(lambda a, b=E: a - b)(E)", "torch.where(E > E, x, y)"),
    *(
        "torch.stack([row * 2 for row in [x, y][0]])",
        "sum(t for t in (x, y))",
        "torch.add(*[E], **{'other': E})",
    ),
    *("torch.randn(3, 3)", "torch.from_numpy(np.random.rand(3, 3)).float()", "(E * random.random())"),
    *("layer(E).detach()", "nn.functional.dropout(E)", "E.clone().relu_()", "copy.deepcopy(E)"),
)
CONDITIONS = (
    *("(E.sum() > 0)", "(not C)", "(C and C)", "(C or C)", "(C if C else C)", "Loud(True)", "Loud(False)"),
    "(-1 < note(random.random()) < note(0.5))",
)
STATEMENTS = (
    "x = E.tanh()",
    "x, y = y, E.sin()",
    "x = y = E.cos()",
    "first, *rest = E; show(first); print(len(rest))",
    "x += E.clone()",
    "note(y)[note(1)] *= note(0.5)",
    "view = x[0]; view.zero_()",
    "w: torch.Tensor = E; show(w); print(f'{w.shape=} {w.sum():{6}.{2}f}', __doc__)",
    "if C:\n    x = E.sin()\nelif C:\n    y = E.sin()",
    "print([at for at in range(2) if note(at) or Loud(True)])",
    "assert C or True",
    "for at, row in enumerate(note(E)):\n    if C: break\n    show(row)\nelse:\n    print('whole', at)",
    "n = 0\nwhile note(n := n + 1) < 4 and C:\n    if C: continue\n    show(E)\nelse:\n    print('else', n)",
    "items = iter(range(5))\nfor item in items:\n    if note(item) == 1: break\nprint(list(items))",
    "items = [1]\nfor item in items:\n    if len(items) < 4: items.append(item + 1)\nprint(items)",
    "def made(a, /, *b, c=1):\n    'Words.'\n    try: yield a; yield (yield c)\n"
    "    finally: print(sorted(locals()))\n"
    "for item in made(E): print(type(item), made.__doc__)",
    "try:\n    E @ torch.ones(2)\nexcept RuntimeError as error:\n    print(type(error))\n"
    "finally:\n    show(E)",
    "match E.shape, C:\n    case (3, size), _ if C: print(size)\n    case _: print('other')",
    "class Kind(enum.Enum):\n    A, B = 1, 2\n    D = A + B\nprint(list(Kind))",
    "@dataclasses.dataclass\nclass Box:\n    size: int = note(2)\n"
    "    def get(self, __a): return super().__eq__(__a)\n"
    "print(Box(), Box().get(E), sorted(vars(Box)))",
    "made = E.clone(); gone = weakref.ref(made); del made; print(gone() is None)",
    "with torch.no_grad():\n    show(layer(E))",
    "optimizer.zero_grad(); layer(E).square().mean().backward(); optimizer.step(); show(layer[0].weight)",
    "leaf = E.clone().requires_grad_(); leaf.register_hook(show); (leaf * leaf).sum().backward()",
    "for (batch,) in torch.utils.data.DataLoader(torch.utils.data.TensorDataset(E), 2, True): show(batch)",
)


def generated(random):
    def expand(template, depth):
        def fill(hole):
            grown, plain = (
                (TENSORS, ("x", "y")) if hole[0] == "E" else (CONDITIONS, ("Loud(False)", "Loud(True)"))
            )
            return expand(random.choice(grown if depth else plain), depth - 1)

        return re.sub(r"\b[EC]\b", fill, template)

    blocks = [expand(statement, 2) for statement in random.sample(STATEMENTS, len(STATEMENTS))]
    body = "".join(f"{block}\nshow(x); show(y)\n" for block in blocks)
    if random.random() < 0.5:
        body = f"def main():\n    global x, y\n{textwrap.indent(body, '    ')}main()\n"
    return PRELUDE + body


@pytest.fixture(scope="module")
def plain_python():
    pipe = subprocess.PIPE
    command = [WORKER_PYTHON, "-c", PLAIN_PYTHON]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=ENVIRONMENT) as process:
        yield process


@pytest.fixture
def assert_same_output(bench, plain_python, tmp_path_factory):
    def compare(code):
        (bench.folder / "main.py").write_text(f"{code}\nprint({END!r})\n", encoding="utf-8")
        copy = shutil.copytree(bench.folder, tmp_path_factory.mktemp("plain"), dirs_exist_ok=True)
        print(copy, file=plain_python.stdin, flush=True)
        assert plain_python.stdout.readline() == "0\n"
        expected = (copy / "printed").read_text(encoding="utf-8")
        assert expected.endswith(f"{END}\n"), expected[-2000:]

        output = []
        bench.configure(device="cpu")
        trace = bench.engine.trace(str(bench.folder / "main.py"), on_output=output.append, verify=False).trace
        assert trace.status == "complete", trace.ending
        assert trace.evidence.values
        if any(loop.cut for loop in trace.loops):
            pytest.skip("this machine is so slow that a loop was shortened")
        wait_for(lambda: f"{END}\n" in "".join(output))
        # Line by line, since a diff of the whole takes minutes.
        for number, pair in enumerate(zip("".join(output).split("\n"), expected.split("\n"), strict=True)):
            assert pair[0] == pair[1], f"line {number + 1} of {copy / 'printed'}"

    return compare


@pytest.mark.parametrize("number", range(12))
def test_a_generated_program(assert_same_output, number):
    assert_same_output(generated(seeded("program", number)))


def is_repeatable(program):
    """It runs without a GPU, and prints no times, temporary paths or progress bars."""
    code = "".join(path.read_text(encoding="utf-8") for path in program.parent.rglob("*.py"))
    needs_gpu = "cuda" in code and "is_available" not in code
    return not needs_gpu and not re.search(r"import (time|tempfile)|tqdm|default_rng\(\)", code)


@pytest.mark.parametrize("program", seeded("probes").sample([*filter(is_repeatable, WORKING)], 5), ids=label)
def test_a_corpus_program(bench, assert_same_output, program):
    shutil.copytree(program.parent, bench.folder, dirs_exist_ok=True)
    # A trace gives warnings and printed text on one stream.
    quiet = "import warnings; warnings.showwarning = lambda *_: None\n"
    assert_same_output(quiet + program.read_text(encoding="utf-8"))
