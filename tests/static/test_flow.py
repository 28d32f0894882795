"""What hovers show with nothing executed."""

import pytest

from tensorsight.static.flow import names

FACTS = {
    "alias": ("from torch import zeros as z\nout = z(2, 3)", "float32[2, 3] · cpu · no grad"),
    "shadowed": ("torch = object()\nout = torch.zeros(2)", None),
    "not a tensor": ("out = [1, 2]", None),
    "numpy": ("out = torch.from_numpy(np.zeros((4, 2)))", "float64[4, 2] · cpu · no grad"),
    "promotion": ("out = torch.arange(3) / 2 + torch.ones(1).double()", "float64[3] · cpu · no grad"),
    "device": ("out = torch.ones(2).to('cuda').half()", "float16[2] · cuda:0 · no grad"),
    "branch": ("out = torch.ones(2, 3) if input() else torch.ones(5, 3).long()", "[?, 3] · cpu · no grad"),
    "growing loop": (
        "out = torch.ones(1, 4)\nwhile input():\n    out = torch.cat([out, out])\nout",
        "float32[?, 4] · cpu · no grad",
    ),
    "sequential": (
        "net = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.Flatten())\n"
        "out = net(torch.rand(2, 3, 9, 9))",
        "float32[2, 128] · cpu · requires grad",
    ),
    "layer replaced by name": (
        "from collections import OrderedDict\n"
        "net = nn.Sequential(OrderedDict(body=nn.Linear(4, 8), head=nn.Linear(8, 6)))\n"
        "net.head = nn.Linear(8, 3)\nout = net(torch.rand(2, 4))",
        "float32[2, 3] · cpu · requires grad",
    ),
    "no_grad": (
        "with torch.no_grad():\n    out = nn.Linear(2, 3)(torch.ones(2))",
        "float32[3] · cpu · no grad",
    ),
    "layer as an argument": (
        "def run(layer, x):\n    return layer(x).t()\nout = run(nn.Linear(4, 6), torch.ones(2, 4))",
        "float32[6, 2] · cpu · requires grad",
    ),
    "module without a caller": (
        "class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.head = nn.Linear(4, 10)\n    def forward(self, x):\n        out = self.head(x)",
        "[..., 10]",
    ),
    "module given to unknown code": (
        "from tools import prepare\nnet = nn.Embedding(5, 2)\nprepare(net)\nout = net(torch.tensor([1]))",
        "[1, 2]",
    ),
    "autocast": (
        "with torch.autocast('cpu'):\n    out = torch.ones(2, 2) @ torch.ones(2, 2)",
        "[2, 2] · cpu · no grad",
    ),
    "jaxtyping": (
        "from jaxtyping import Float32\ndef f(x: Float32[torch.Tensor, 'batch 3 8']):\n    out = x.sum(1)",
        "float32[?, 8]",
    ),
    "loader": (
        "for out, _ in DataLoader(TensorDataset(torch.ones(9, 4), torch.ones(9)), batch_size=2): pass",
        "float32[?, 4] · cpu · no grad",
    ),
    "half-typed": ("a = torch.ones(2)\nb = a.view(\nout = a.long()", "int64[2] · cpu · no grad"),
}


@pytest.mark.parametrize("case", FACTS)
def test_inferred_facts(bench, case):
    code, expected = FACTS[case]
    assert bench.facts(bench.write(code), "out") == (expected and [expected])


def test_names_are_followed_through_packages_and_reexports(bench):
    bench.write("from .layers import *", "pkg/__init__.py", prelude="")
    bench.write("from torch.nn import Linear as Dense\nWIDTH = 7", "pkg/layers.py", prelude="")
    path = bench.write("import pkg\nout = pkg.Dense(2, pkg.WIDTH)(torch.ones(2))")
    assert bench.facts(path, "out") == ["float32[7] · cpu · requires grad"]


def test_a_fault_is_placed_in_the_file_that_causes_it(bench):
    bench.write(
        """
        class Base(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(16, 2)  # <- shape-mismatch
        """,
        "base.py",
    )
    bench.checked("""
        from base import Base
        class Net(Base):
            def forward(self, x):
                return self.head(x.flatten(1))
        Net()(torch.ones(3, 2, 4))
    """)


def test_checking_runs_nothing(bench):
    bench.write("open('ran', 'w')\nSIZE = 3", "config.py", prelude="")
    assert bench.facts(bench.write("from config import SIZE\nout = torch.ones(SIZE)"), "out")
    assert not (bench.folder / "ran").exists()


def test_arithmetic_on_a_slice_is_unknown(bench):
    bench.checked("""
        class Rows:
            def __getitem__(self, where):
                return where + 1 if input() else 2.5 * where
        Rows()[2:5]
    """)


def test_files_that_star_import_each_other_are_each_asked_once(bench, monkeypatch):
    stars = "".join(f"from part{number} import *\n" for number in range(8))
    for number in range(8):
        bench.write(stars + "WIDTH = 7" * (number == 7), f"part{number}.py", prelude="")
    asked, member = [], names.member
    monkeypatch.setattr(names, "member", lambda *given: asked.append(given) or member(*given))
    path = bench.write("from part0 import *\nunbound\nout = torch.ones(WIDTH, WIDTH)")
    assert bench.facts(path, "out") == ["float32[7, 7] · cpu · no grad"]
    assert len(asked) < 500


def test_a_metaclass_may_call_the_constructor_of_the_base(bench):
    bench.checked("""
        import abc
        from tools import CallsSuper
        class Base(nn.Module, metaclass=CallsSuper):
            pass
        class Head(Base):
            def __init__(self):
                self.layer = nn.Linear(4, 1)
        class Tail(nn.Module, metaclass=abc.ABCMeta):
            def __init__(self):  # <- missing-super-init
                self.layer = nn.Linear(4, 1)
    """)


def test_what_only_acts_like_a_tensor_may_have_methods_that_tensors_have_lost(bench):
    bench.checked("""
        def predict(covariance, targets):
            covariance.detach().solve(targets)
            return torch.ones(2, 2).solve(targets)  # <- removed-api
    """)


@pytest.mark.parametrize(
    "statement", ["import precision", "from precision import SCALE", "import setup.precision"]
)
@pytest.mark.parametrize(("indent", "found"), [("", []), ("def unused():\n    ", ["dtype-mismatch"])])
def test_an_imported_file_may_set_the_default_dtype(bench, statement, indent, found):
    for name in ("precision.py", "setup/precision.py"):
        bench.write(f"SCALE = 2\n{indent}torch.set_default_dtype(torch.float64)", name)
    path = bench.write(f"{statement}\ny = nn.Linear(2, 2)(torch.ones(2).double())")
    assert [item.rule for item in bench.engine.check(path)] == found


@pytest.mark.parametrize(("clear", "found"), [("zero_grads", []), ("plot_grads", ["missing-zero-grad"])])
def test_a_library_may_clear_the_gradients(bench, clear, found):
    path = bench.write(f"""
        import toolbox
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            toolbox.{clear}()
            model(torch.randn(8, 4)).sum().backward()
            optimizer.step()
    """)
    assert [item.rule for item in bench.engine.check(path)] == found


def test_a_module_that_only_holds_values_does_not_fail_without_its_base(bench):
    path = bench.write("class Schedule(nn.Module):\n    def __init__(self):\n        self.steps = 3")
    assert [(item.rule, item.severity) for item in bench.engine.check(path)] == [
        ("missing-super-init", "warning")
    ]


@pytest.mark.parametrize(
    "statement", ["torch.ones(3).to('cpu')", "torch.cat(parts)", "torch.relu(torch.cat(parts))"]
)
def test_a_discarded_result_is_only_assigned_to_a_tensor(bench, statement):
    (finding,) = bench.engine.check(bench.write(f"parts = [torch.ones(1)]\n{statement}"))
    assert (finding.rule, finding.fixes) == ("discarded-result", ())
