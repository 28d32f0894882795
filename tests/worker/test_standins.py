"""Programs trace without their loggers, optional packages, data sets and pretrained weights."""

import subprocess
from functools import cache

import pytest

from tests.conftest import WORKER_PYTHON


@cache
def is_installed(package):
    code = f"import importlib.util as u, sys; sys.exit(u.find_spec({package!r}) is None)"
    return subprocess.run([WORKER_PYTHON, "-c", code], check=False).returncode == 0


def needs(*packages):
    return pytest.mark.skipif(not all(map(is_installed, packages)), reason=f"needs {packages}")


def install(bench, name, code):
    """Put a module where it counts as a library. Gives the line that makes it importable."""
    bench.write(code, f"site-packages/{name}", prelude="")
    return "import sys; sys.path.insert(0, 'site-packages')\n"


def completes(bench, code, assumption=""):
    report = bench.trace(code)
    assert (report.reason, [item.message for item in report.findings if item.severity != "hint"]) == (
        None,
        [],
    )
    assert assumption in "\n".join(report.trace.assumptions)


UNUSED = """\
import absent_a, absent_b.part as part
from absent_c.deep import Base, decorate
class Child(Base): ...
@decorate(option=1)
def helper(x: absent_a.Table | None, y: part.List[int]): ...
"""


def test_an_unused_missing_import_does_not_stop_the_trace(bench):
    completes(
        bench, UNUSED + "import importlib.util\nassert not importlib.util.find_spec('absent_a')", "absent_c"
    )


@pytest.mark.parametrize(
    ("use", "package"),
    [
        ("absent_a.load()", "absent_a"),
        ("Child()", "absent_c"),
        ("helper(1, 2)", "absent_c"),
        ("torch.ones(part.N)", "absent_b"),
        ("torch.ones(2) * part.N", "absent_b"),
    ],
)
def test_using_a_missing_import_names_the_package(bench, use, package):
    report = bench.trace(UNUSED + use)
    assert report.findings == ()
    assert "main.py:11" in report.reason
    assert package in report.reason


@pytest.mark.parametrize("module", ["absent_a", "plugin"])
@pytest.mark.parametrize("clause", ["except ImportError", "except (OSError, Exception)", "except"])
def test_a_guarded_import_still_fails(bench, module, clause):
    bench.write("import absent_a", "plugin.py")
    completes(bench, f"import absent_a\ntry:\n  import {module}\n{clause}:\n  failed = True\nfailed")


def test_loggers_and_plots_are_inert(bench):
    code = """
        import wandb, mlflow.pytorch, matplotlib.pyplot as plt
        from tensorboardX import SummaryWriter
        from torch.utils.tensorboard import SummaryWriter as Writer
        with wandb.init(config={"width": 3}) as run, mlflow.start_run():
            model = torch.compile(nn.Linear(wandb.config.width, run.config["width"]))
            wandb.log({"loss": model(torch.ones(3))})
        SummaryWriter().add_scalar("a", 1)
        Writer(f"runs/{run.name}").add_graph(model)
        figure, (left, right) = plt.subplots(1, 2)
        plt.show()
        """
    completes(bench, code, "`wandb` does nothing")


def test_an_installed_logger_is_inert_for_libraries_too(bench):
    install(bench, "wandb/__init__.py", "raise SystemExit('the real one ran')")
    path = install(bench, "reporter.py", "from wandb.sdk.lib import log\nlog(1)")
    completes(bench, path + "import reporter, wandb\nwandb.init()")


def test_the_projects_own_module_is_no_logger(bench):
    bench.write("SIZE = 3", "mlflow.py")
    completes(bench, "import mlflow\nassert mlflow.SIZE == 3")


def test_an_installed_plotter_opens_no_window(bench):
    install(bench, "matplotlib/__init__.py", "")
    path = install(bench, "matplotlib/pyplot.py", "def show(): input()\ndef gca(): return 7")
    completes(bench, path + "import matplotlib.pyplot as plt\nplt.show()\nassert plt.gca() == 7")


def test_missing_data_is_named_with_a_way_on(bench):
    reason = bench.trace("class Net(nn.Module): ...\nnp.load('train.npy')").reason
    assert "train.npy" in reason
    assert "main.py::Net" in reason


def test_missing_weights_leave_the_initial_ones(bench):
    code = """
        state = torch.hub.load_state_dict_from_url("https://weights.invalid/net-0a1b.pth", check_hash=True)
        nn.Linear(2, 2).load_state_dict({key.upper(): value for key, value in state.items()})
        """
    completes(bench, code, "net-0a1b.pth")


SMALL_TORCHVISION = """
class MNIST:
    def __init__(self, root, train=True, transform=None, download=False):
        self.root, self.train, self.transform = root, train, transform
        assert not download
        raise RuntimeError("Dataset not found.")
    def __len__(self): return len(self.data)
    def __getitem__(self, at): return self.transform(self.data[at]), int(self.targets[at])
"""
DIGITS = """\
for name in [name for name in sys.modules if name.startswith("torchvision")]: del sys.modules[name]
from torchvision.datasets import MNIST
data = MNIST("data", download=True, transform=lambda image: image.flatten() / 255)
x, y = next(iter(DataLoader(data, 64)))
"""


@pytest.mark.parametrize(
    ("code", "is_finding"),
    [
        ("nn.Linear(780, 10)(x)", True),
        ("nn.Linear(784, 10)(x.double())", True),
        ("F.cross_entropy(nn.Linear(784, 9)(x), y)", True),
        ("x[y == 3].view(61, 784)", False),
        ("torch.linalg.cholesky(x[:5, :5] - 1)", False),
    ],
)
def test_only_a_stand_ins_shapes_are_judged(bench, code, is_finding):
    install(bench, "torchvision/__init__.py", "")
    report = bench.trace(install(bench, "torchvision/datasets.py", SMALL_TORCHVISION) + DIGITS + code)
    assert "MNIST is not in data" in report.trace.assumptions[0]
    assert any(finding.severity == "error" for finding in report.findings) == is_finding
    assert ("may come from a stand-in" in report.reason) != is_finding


@needs("torchvision")
@pytest.mark.parametrize(
    ("call", "length", "shape"),
    [
        ("FashionMNIST('d', False, download=True", 10_000, (1, 28, 28)),
        ("EMNIST('d', 'letters', download=True", 124_800, (1, 28, 28)),
        ("QMNIST('d', 'test50k', download=True", 50_000, (1, 28, 28)),
        ("USPS('d', download=True", 7291, (1, 16, 16)),
        ("CIFAR100('d', download=True", 50_000, (3, 32, 32)),
        ("SVHN('d', 'test'", 26_032, (3, 32, 32)),
        ("STL10('d', 'train+unlabeled'", 105_000, (3, 96, 96)),
        ("CelebA('d', 'valid'", 19_867, (3, 218, 178)),
        ("ImageFolder('d'", 38_400, (3, 251, 251)),
        ("ImageNet('d', 'val'", 50_000, (3, 251, 251)),
    ],
)
def test_torchvision_data_sets(bench, call, length, shape):
    code = f"""
        from torchvision import datasets, transforms
        data = datasets.{call}, transform=transforms.ToTensor())
        x, y = next(iter(DataLoader(data, 30)))
        assert (len(data), x.shape[1:], len(y), y.dtype) == ({length}, {shape}, 30, torch.int64)
        """
    completes(bench, code, "stood in for")


@needs("torchvision")
@pytest.mark.parametrize(("resize", "is_finding"), [("", False), ("T.Resize(8), ", True)])
def test_the_size_of_a_missing_folders_images_is_not_judged(bench, resize, is_finding):
    code = f"""
        from torchvision import datasets, transforms as T
        x, y = next(iter(DataLoader(datasets.ImageFolder("d", T.Compose([{resize}T.ToTensor()])), 4)))
        nn.Linear(300, 5)(x.flatten(1))
        """
    assert bool(bench.trace(code).findings) == is_finding


IMAGE = "(torch.rand(2, 3, 64, 64))"
PRETRAINED = [
    ("torchvision", f"torchvision.models.resnet18(weights='DEFAULT'){IMAGE}"),
    ("torchvision", f"torch.hub.load('pytorch/vision:v0.10.0', 'squeezenet1_0', pretrained=True){IMAGE}"),
    ("timm", f"timm.create_model('resnet10t', pretrained=True, num_classes=3){IMAGE}"),
    (
        "transformers",
        "m = transformers.AutoModelForSequenceClassification.from_pretrained("
        "'bert-base-uncased', num_labels=3, num_hidden_layers=1)\n"
        "assert m(torch.ones(2, 5).long()).logits.shape == (2, 3)",
    ),
]


@pytest.mark.parametrize(
    ("package", "code"), [pytest.param(*case, marks=needs(case[0])) for case in PRETRAINED]
)
def test_pretrained_models(bench, package, code):
    caches = "import os; os.environ.update(TORCH_HOME='cache', HF_HOME='cache')"
    completes(bench, f"{caches}\nimport {package}\n{code}", "pretrained weights")


@needs("lightning")
def test_lightning(bench):
    code = """
        import lightning as L
        from lightning.pytorch.loggers import WandbLogger
        sizes = set()
        class Model(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = nn.Linear(4, 1)
            def training_step(self, x):
                sizes.add(len(x))
                return self.net(x).mean()
            def validation_step(self, x):
                self.log("loss", self.net(x).mean())
                sizes.add(-len(x))
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)
        trainer = L.Trainer(max_epochs=500, logger=WandbLogger(project="p"))
        trainer.fit(Model(), DataLoader(torch.ones(80_003, 4), 8), DataLoader(torch.ones(80_005, 4), 8))
        assert sizes == {8, 3, -8, -5}, sizes
        """
    completes(bench, code, "the trainer stops")


@needs("transformers", "accelerate")
def test_transformers_trainer(bench):
    code = """
        from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
        config = BertConfig(hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
        data = [{"input_ids": torch.ones(5).long(), "labels": 1}] * 80_003
        options = TrainingArguments("out", num_train_epochs=50, report_to="wandb", eval_strategy="epoch")
        model = BertForSequenceClassification(config)
        trainer = Trainer(model, options, train_dataset=data, eval_dataset=data)
        trainer.train()
        trainer.save_model()
        model.from_pretrained("out")
        """
    completes(bench, code, "the trainer stops")


LIBRARIES = {
    "accelerate": """
        from accelerate import Accelerator
        accelerator, model = Accelerator(), nn.Linear(4, 1)
        optimizer, loader = torch.optim.SGD(model.parameters(), 0.1), DataLoader(torch.ones(8, 4), 4)
        model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
        for x in loader:
            optimizer.zero_grad()
            accelerator.backward(model(x).mean())
            optimizer.step()
        assert x.is_cuda
        """,
    "datasets": """
        import datasets
        rows = datasets.Dataset.from_dict({"x": [[1.0, 2.0]] * 4}).map(lambda row: {"y": 1})
        batch = next(iter(DataLoader(rows.with_format("torch"), 2)))
        assert nn.Linear(2, 3)(batch["x"]).shape == (2, 3) and batch["y"].tolist() == [1, 1]
        """,
    "hydra": """
        import hydra
        layer = hydra.utils.instantiate({"_target_": "torch.nn.Linear", "in_features": 2, "out_features": 3})
        assert layer(torch.ones(2)).shape == (3,)
        """,
    "peft": """
        import peft
        model = peft.get_peft_model(nn.Sequential(nn.Linear(4, 2)), peft.LoraConfig(target_modules=["0"]))
        model(torch.ones(3, 4)).sum().backward()
        assert sum(parameter.grad is not None for parameter in model.parameters()) == 2
        """,
}


@pytest.mark.parametrize("package", [pytest.param(name, marks=needs(name)) for name in LIBRARIES])
def test_a_library_that_needs_no_stand_in(bench, package):
    completes(bench, LIBRARIES[package])


def test_a_class_traces_without_the_packages_that_it_only_names(bench):
    code = """
        import absent_a
        class Net(nn.Linear):
            def __init__(self): super().__init__(3, 2)
            def forward(self, x: absent_a.Table): return super().forward(x)
            def plot(self): absent_a.plot()
        """
    assert bench.trace(code, "Net").reason is None


def test_an_inert_writer_still_makes_its_folder(bench):
    bench.traced("""
        import os
        from torch.utils.tensorboard import SummaryWriter
        SummaryWriter(log_dir="runs/first").add_scalar("loss", torch.ones(()))
        assert os.listdir("runs") == ["first"]
    """)
    assert not (bench.folder / "runs").exists()
