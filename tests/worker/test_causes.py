"""Any exception is followed back to the line that made the wrong value, and gets a fix that works."""

from textwrap import dedent

import pytest

from tests.worker.test_standins import needs

# Each has the program, words of its finding, and what its verified fix writes.
FOLLOWED = {
    "a string through a dataclass": (
        """
        from dataclasses import dataclass
        @dataclass
        class Options:
            width: int = 4
            rate: float = "0.01"  # <- torch-error
        def optimizer_for(model, options):
            return torch.optim.SGD(model.parameters(), lr=options.rate)
        optimizer_for(nn.Linear(2, 2), Options(width=2))
        """,
        "`options.rate` is the string '0.01'",
        "rate: float = 0.01",
    ),
    "a string through arguments and an attribute": (
        """
        class Scale(nn.Module):
            def __init__(self, name, factor):
                super().__init__()
                self.factor = factor
            def forward(self, x):
                return x * (1 / self.factor)
        def build(**options):
            return nn.Sequential(Scale("first", 2), Scale("second", options["factor"]))
        model = build(factor="4")  # <- uncaught-error
        model(torch.ones(2))
        """,
        "`self.factor` is the string '4'",
        "factor=4)",
    ),
    "a number among tensors": (
        """
        def penalty(x, is_on):
            total = 0.0  # <- torch-error
            if is_on:
                total = x.abs().sum()
            return total
        terms = []
        for is_on in (True, False):
            terms.append(penalty(torch.ones(2), is_on))
        loss = torch.stack(terms)
        """,
        "`total` is 0.0",
        "torch.as_tensor(0.0)",
    ),
    "a float for a size": (
        """
        width = 16 / 4  # <- torch-error
        sizes = {"hidden": width}
        nn.Linear(sizes["hidden"], 2)
        """,
        "is 4.0",
        "16 // 4",
    ),
    "a forward with no return": (
        """
        class Block(nn.Module):
            def forward(self, x):
                x = x.relu()  # <- uncaught-error
        block = Block()
        features = block(torch.ones(2))
        features.sum()
        """,
        "`forward` ends without a `return`",
        "return x",
    ),
    "an optional argument that the caller has": (
        """
        def pool(x, mask=None):
            return (x * mask.unsqueeze(-1)).sum(1)
        mask = torch.ones(2, 3)
        pooled = pool(torch.ones(2, 3, 4))  # <- uncaught-error
        """,
        "`mask` is not passed, so it is None",
        "mask=mask",
    ),
    "a required argument that the caller has": (
        """
        class Pool(nn.Module):
            def forward(self, x, lengths):
                return x.sum(1) / lengths
        lengths = torch.ones(2)
        Pool()(torch.ones(2, 3))  # <- torch-error
        """,
        "missing 1 required positional argument",
        "lengths=lengths",
    ),
    "an array for a tensor": (
        """
        def load():
            return np.ones((2, 3), "float32"), 0  # <- uncaught-error
        features, label = load()
        batch = features.unsqueeze(0)
        """,
        "`features` is an array",
        "torch.as_tensor(np.ones",
    ),
    "a key": (
        """
        batch = {"image": torch.ones(2), "labels": torch.ones(2)}
        batch["label"].sum()  # <- uncaught-error
        """,
        "KeyError: 'label'",
        'batch["labels"].sum()',
    ),
    "a key that is passed in": (
        """
        ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}
        def block(activation):
            return ACTIVATIONS[activation]()
        block("GELU")(torch.ones(2))  # <- uncaught-error
        """,
        "`activation` is the string 'GELU'",
        'block("gelu")',
    ),
    "a word that the program's own check refuses": (
        """
        class Pool(nn.Module):
            def __init__(self, kind):
                super().__init__()
                if kind not in ("mean", "first"):
                    raise ValueError("unknown pooling")
        settings = dict(kind="means")  # <- uncaught-error
        Pool(**settings).eval()
        torch.ones(1)
        """,
        "`kind` is the string 'means'",
        'kind="mean"',
    ),
    "an attribute": (
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.drop_out = nn.Dropout()
            def forward(self, x):
                return self.dropout(x)  # <- torch-error
        Net()(torch.ones(2))
        """,
        "no attribute 'dropout'",
        "self.drop_out(x)",
    ),
    "a keyword": (
        """
        options = {"weightdecay": 0.1}  # <- uncaught-error
        torch.optim.SGD(nn.Linear(2, 2).parameters(), lr=0.1, **options)
        """,
        "unexpected keyword",
        '"weight_decay": 0.1',
    ),
    "a variable that is an attribute": (
        """
        class Net(nn.Module):
            def __init__(self, heads):
                super().__init__()
                self.heads = heads
            def forward(self, x):
                return x.view(heads, -1)  # <- uncaught-error
        Net(2)(torch.ones(4))
        """,
        "NameError",
        "x.view(self.heads",
    ),
    "a key read as an attribute": (
        """
        options = {"width": 4}
        nn.Linear(options.width, 2)  # <- uncaught-error
        """,
        "no attribute 'width'",
        'options["width"], 2',
    ),
    "one name too few": (
        """
        def load():
            return torch.ones(2), torch.ones(2), "name"
        features, labels = load()  # <- uncaught-error
        """,
        "too many values",
        "features, labels, *_ =",
    ),
    "a dtype that the program's own check refuses": (
        """
        def normalise(images):
            assert images.is_floating_point(), "needs float images"
            return images - 0.5
        images = torch.zeros(2, 3, dtype=torch.int64)  # <- uncaught-error
        normalise(images.flatten())
        """,
        "is int64[6]",
        "dtype=torch.float32",
    ),
}

LIBRARY = """
import torch
class Meter:
    def __init__(self, name, classes=10, reduce="mean"):
        self._classes, self.reduce = classes, reduce
    def update(self, scores, *, strict=True):
        return self._check(scores.float(), self._classes)
    def _check(self, scores, count):
        width = scores.shape[1]
        if width != count:
            raise ValueError(f"got {width} scores for {count} classes")
        if self.reduce not in ("mean", "total"):
            raise ValueError("cannot reduce so")
def solve(matrix, steps):
    raise RuntimeError("it did not converge")
def start():
    if torch.cuda.device_count() < 8:
        raise RuntimeError("too few")
"""
THROUGH_A_LIBRARY = {
    "an argument of its constructor": (
        """
        CLASSES = 5  # <- uncaught-error
        meter = meters.Meter("top", CLASSES)
        meter.update(torch.ones(2, 3))
        """,
        "`CLASSES` is 5",
        "CLASSES = 3",
    ),
    "a default that was never passed": (
        """
        meter = meters.Meter("top")  # <- uncaught-error
        meter.update(torch.ones(2, 3))
        """,
        "`classes` is not passed, so it is 10",
        "classes=3",
    ),
    "a word": (
        """
        meter = meters.Meter("top", 3, reduce="totals")  # <- uncaught-error
        meter.update(torch.ones(2, 3))
        """,
        "the string 'totals'",
        'reduce="total"',
    ),
}

NOT_THE_PROGRAMS_FAULT = {
    "a variable of the environment": "import os; int(os.environ['NO_SUCH_RANK'])",
    "one that is read softly": "import os; rank = os.getenv('NO_SUCH_RANK')\nint(rank)",
    "an argument": "import sys; print(sys.argv[1])",
    "an option": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--name")
        parser.parse_args().name.upper()
    """,
    "an option that is checked": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--train", action="store_true")
        args = parser.parse_args()
        assert args.train, "nothing to do"
    """,
    "a file": "import os; assert os.path.exists('weights.pt')",
    "the number of GPUs": "meters.start()",
    "a None that a skipped iteration would replace": """
        model, best = nn.Linear(2, 2), None
        for step in range(10**7):
            model(torch.ones(2)).sum().backward()
            if step > 10**6 and step < 10**6 + 9:
                best = model.state_dict()
        best.keys()
    """,
}


@pytest.fixture
def library(bench):
    bench.write(LIBRARY, "site-packages/meters.py", prelude="")
    return lambda code: f"import sys; sys.path.append('site-packages'); import meters\n{dedent(code)}"


def assert_followed(bench, code, words, written):
    (finding,) = bench.traced(code)
    assert words in finding.message
    assert "not known" not in finding.message
    assert finding.fixes[0].verified
    assert written in bench.fixed(finding)
    return finding


@pytest.mark.parametrize("name", FOLLOWED)
def test_value_is_followed(bench, name):
    assert_followed(bench, *FOLLOWED[name])


@pytest.mark.parametrize("name", THROUGH_A_LIBRARY)
def test_value_is_followed_out_of_a_library(bench, library, name):
    code, *expected = THROUGH_A_LIBRARY[name]
    finding = assert_followed(bench, library(code), *expected)
    assert finding.related[0].role == "failure"


def test_unknown_cause_is_called_so(bench, library):
    code = """
        matrix, steps = torch.ones(2, 2), 30
        meters.solve(matrix, steps)  # <- uncaught-error
    """
    (finding,) = bench.traced(library(code))
    assert "`matrix` is float32[2, 2] · cpu" in finding.message
    assert "`steps` is 30" in finding.message
    assert finding.message.endswith("The cause is not known")
    assert not finding.fixes


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (
            """
            def encode(x, with_state):
                if not with_state:
                    return [x]  # <- uncaught-error
                return x, x
            output, state = encode(torch.ones(2), False)
            """,
            "`encode` returns 2 values elsewhere",
        ),
        (
            """
            images = torch.ones(2, 1, 4, 4)
            images = images.squeeze()  # <- uncaught-error
            batch, channels, height, width = images.shape
            """,
            "is [2, 4, 4], but its shape is unpacked as 4 sizes",
        ),
    ],
)
def test_unpacking_is_blamed_on_what_it_is_given(bench, code, words):
    (finding,) = bench.traced(code)
    assert words in finding.message


def test_optional_none_is_blamed_where_it_is_used(bench):
    code = """
        def pool(x, mask=None):
            return x * mask.float()  # <- uncaught-error
        pool(torch.ones(2))
    """
    (finding,) = bench.traced(code)
    assert any("`mask`, None, comes from here" in item.message for item in finding.related)


def test_another_layer_is_no_spelling_of_a_missing_one(bench):
    code = """
        model = nn.Module()
        model.layer1 = nn.ReLU()
        model.layer2(torch.ones(2))  # <- torch-error
    """
    (finding,) = bench.traced(code)
    assert not finding.fixes


@pytest.mark.parametrize("name", NOT_THE_PROGRAMS_FAULT)
def test_no_finding_for_what_the_trace_lacks(bench, library, name):
    report = bench.trace(library("torch.ones(2)\n" + dedent(NOT_THE_PROGRAMS_FAULT[name])))
    assert report.trace.status == "partial"
    assert [item.message for item in report.findings if item.severity == "error"] == []


def test_slip_after_a_loop_that_was_cut(bench):
    code = """
        model = nn.Linear(2, 2)
        for step in range(10**7):
            model(torch.ones(2)).sum().backward()
        modell.eval()  # <- uncaught-error
    """
    assert_followed(bench, code, "NameError", "model.eval()")


def test_slip_in_a_class_with_guessed_inputs(bench):
    code = """
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.head = nn.Linear(width, 2)
            def forward(self, x):
                return self.head(x) * math.pi  # <- uncaught-error
    """
    (finding,) = bench.traced(code, "Net")
    assert "import math" in bench.fixed(finding)


@pytest.mark.parametrize(
    ("built", "called", "is_found"),
    [
        ("self.head = nn.Linear(widht, 2)  # <- uncaught-error", "self.head(x)", True),
        ("self.head = nn.Linear(width, 2)", "self.head(x) * self.width  # <- torch-error", True),
        ("self.head = nn.Linear(width, 2)", "self.head(self.encoder(x))", False),
        ("if kind == 'wide': self.head = nn.Linear(width, 2)", "self.head(x)", False),
    ],
)
def test_missing_name_that_no_guess_explains(bench, built, called, is_found):
    code = f"""
        class Net(nn.Module):
            def __init__(self, width, kind=None):
                super().__init__()
                {built}
            def forward(self, x):
                return {called}
    """
    assert bool(bench.expect(bench.trace(code, "Net").findings)) == is_found


def test_string_from_a_flag(bench):
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", default=0.1)  # <- torch-error
        torch.optim.SGD(nn.Linear(2, 2).parameters(), lr=parser.parse_args().lr)
    """
    (finding,) = bench.traced(code, arguments=["--lr", "0.5"])
    assert "`--lr 0.5` on the command line" in finding.message
    assert finding.fixes[0].verified
    assert "type=float" in bench.fixed(finding)


@pytest.mark.parametrize(
    ("text", "fixed"), [('{"rate": "0.5"}', '{"rate": 0.5}'), ('{"rates": 0.5}', '{"rate": 0.5}')]
)
def test_key_of_a_config_file(bench, text, fixed):
    bench.write(text, "run.json", prelude="")
    code = """
        import json
        options = json.load(open("run.json"))
        torch.optim.SGD(nn.Linear(2, 2).parameters(), lr=options["rate"])
    """
    (finding,) = (item for item in bench.trace(code).findings if item.severity == "error")
    assert finding.span.path.endswith("run.json")
    assert finding.fixes[0].verified
    assert bench.fixed(finding) == fixed


@needs("torchvision")
@pytest.mark.parametrize(
    ("steps", "sample", "rule", "written"),
    [
        ("T.CenterCrop(2)", "Image.new('L', (4, 4))", "uneven-samples", "[T.CenterCrop(2), T.ToTensor()]"),
        ("T.ToTensor(), T.CenterCrop(2)", "torch.ones(1, 4, 4)", "uncaught-error", "[T.CenterCrop(2)]"),
    ],
)
def test_pipeline_converts_once(bench, steps, sample, rule, written):
    code = f"""
        import torchvision.transforms as T
        from PIL import Image
        class Pictures(Dataset):
            def __init__(self, prepare):
                self.prepare = prepare
            def __len__(self):
                return 12
            def __getitem__(self, at):
                return self.prepare({sample}), at
        prepare = T.Compose([{steps}])  # <- {rule}
        list(DataLoader(Pictures(prepare), batch_size=12))
    """
    assert_followed(bench, code, "TypeError", written)


def test_argument_that_the_constructor_never_keeps(bench):
    code = """
        class Scale(nn.Module):
            def __init__(self, factor):
                super().__init__()
            def forward(self, x):
                return x * self.factor  # <- torch-error
        Scale(2)(torch.ones(2))
    """
    (finding,) = bench.traced(code)
    assert finding.fixes[0].verified
    assert "super().__init__()\n        self.factor = factor\n" in bench.fixed(finding)


def test_keyword_that_is_like_no_parameter(bench):
    code = """
        def build(width):
            return nn.Linear(width, 2)
        build(4, verbose=True)  # <- uncaught-error
    """
    (finding,) = bench.traced(code)
    assert "build(4)" in bench.fixed(finding)


@needs("timm", "transformers")
@pytest.mark.parametrize(
    ("built", "used", "written"),
    [
        ('timm.create_model("resnet10t")', "model(torch.ones(2, 1, 32, 32))", "in_chans=1"),
        (
            'timm.create_model("resnet10t")',
            "F.mse_loss(model(torch.ones(2, 3, 32, 32)), torch.ones(2, 7))",
            "num_classes=7",
        ),
        (
            "GPT2Model(GPT2Config(n_embd=16, n_layer=1, n_head=2, vocab_size=50))",
            "model(torch.tensor([[3, 59]]))",
            "vocab_size=60",
        ),
    ],
)
def test_size_of_a_layer_that_a_library_built(bench, built, used, written):
    rule = "index-out-of-range" if "GPT2" in built else "shape-mismatch"
    code = f"""
        import timm
        from transformers import GPT2Config, GPT2Model
        model = {built}  # <- {rule}
        {used}
    """
    (finding,) = bench.traced(code)
    assert finding.fixes[0].verified
    assert written in bench.fixed(finding)


@needs("torchvision")
@pytest.mark.parametrize(
    ("mean", "written"), [("(0.5, 0.5, 0.5)", "MEAN = (0.5,)"), ("[0.4, 0.5, 0.6]", None)]
)
def test_list_that_a_library_was_built_with(bench, mean, written):
    code = f"""
        from torchvision import transforms
        MEAN = {mean}
        normalize = transforms.Normalize(MEAN, std=[0.2] * 3)  # <- shape-mismatch
        for picture in np.ones((2, 4, 4, 1), dtype="float32"):
            normalize(transforms.ToTensor()(picture))
    """
    (finding,) = bench.traced(code)
    assert written in bench.fixed(finding) if written else not finding.fixes


# Each has the program, and words of its finding.
PLACED = {
    "a device that is copied from a stray tensor": (
        """
        def mask_for(lengths):
            return torch.arange(4, device=lengths.device) < lengths
        scores = torch.randn(2, 4).cuda()
        lengths = torch.ones(2, 1)  # <- device-mismatch
        torch.where(mask_for(lengths), scores, 0.0)
        """,
        "`lengths` is made on the CPU",
    ),
    "a slice that falls short, behind a join and a padded convolution": (
        """
        smooth = nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular")
        history, horizon = torch.randn(1, 2, 5), 8
        future = torch.zeros_like(history[:, :, -horizon:])  # <- shape-mismatch
        out = smooth(torch.cat([history, future], 2)) + torch.randn(1, 2, 13)
        """,
        "asks for 8 and gets 5",
    ),
    "a subclass of a layer, sized by the wrong attribute": (
        """
        class Dense(nn.Linear):
            def forward(self, x):
                return F.linear(x, self.weight, self.bias)
        class Net(nn.Module):
            def __init__(self, sizes, hidden=12):
                super().__init__()
                self.width, self.hidden = sum(sizes), hidden
                self.neck = nn.Linear(self.width, self.hidden)
                self.head = Dense(self.width, 2)  # <- shape-mismatch
            def forward(self, x):
                return self.head(self.neck(x))
        Net([3, 5])(torch.ones(2, 8))
        """,
        "is built for size 8, but gets 12",
    ),
    "groups that do not fit the input": (
        """
        norm = nn.GroupNorm(4, 8)  # <- shape-mismatch
        for (x,) in DataLoader(TensorDataset(torch.eye(4).diag_embed().unsqueeze(1)), batch_size=2):
            norm(x)
        """,
        "is built for size 8, but gets 1",
    ),
    "a number as text beside a tensor": (
        """
        options = {"discount": "0.9"}  # <- torch-error
        target = torch.ones(3) * options["discount"]
        """,
        "is the string '0.9'",
    ),
    "a mask passed for one that is never read": (
        """
        def attend(x, memory, mask):
            return (x @ memory.mT).masked_fill(mask[:, None], -1e4).softmax(-1) @ memory
        def decode(x, memory, own_mask, memory_mask):
            x = attend(x, x, own_mask)
            return attend(x, memory, own_mask)  # <- shape-mismatch
        decode(torch.ones(2, 5, 4), torch.ones(2, 7, 4), torch.rand(2, 5) > 0.5, torch.rand(2, 7) > 0.5)
        """,
        "`memory_mask` has that, and is never used",
    ),
    "a size in a list that a helper loops over": (
        """
        def mlp(sizes):
            return nn.Sequential(*[nn.Linear(a, b) for a, b in zip(sizes[:-1], sizes[1:])])
        width = 6
        encoder = mlp([4, 8, 5])
        head = mlp([width + 1, 8, 1])  # <- shape-mismatch
        head(encoder(torch.ones(2, 4)))
        """,
        "is built for size 7, but gets 5",
    ),
    "a length behind the same slice and flatten on both sides": (
        """
        class Net(nn.Module):
            def forward(self, x):
                x = torch.cat([x[:, :3], x], 1)
                return x[:, 2:]  # <- shape-mismatch
        labels = torch.zeros(3, 10).long()
        logits = Net()(torch.randn(3, 10, 4))
        F.cross_entropy(logits[:, :-1].reshape(-1, 4), labels[:, 1:].reshape(-1))
        """,
        "gets 30 and needs 27",
    ),
    "a convolution with no padding after upsampling": (
        """
        smooth = nn.Conv2d(2, 2, 3)  # <- shape-mismatch
        skip = torch.ones(1, 2, 8, 8)
        out = torch.cat([smooth(F.interpolate(F.max_pool2d(skip, 2), scale_factor=2)), skip], 1)
        """,
        "has no padding, so 8 becomes 6",
    ),
    "float labels, which are not swapped with the logits": (
        """
        def loss_of(logits):
            labels = torch.full((len(logits),), -100.0)  # <- dtype-mismatch
            return F.cross_entropy(logits.view(-1, 4), labels.view(-1))
        loss_of(nn.Linear(2, 4)(torch.ones(int(torch.tensor(3)), 2)))
        """,
        "needs int64",
    ),
    "a stray comma": ("width = 4 * 2,  # <- torch-error\nnn.Linear(2, width)", "a tuple of 1"),
    "a size that the other side is computed from": (
        """
        class Head(nn.Module):
            def __init__(self, given, out):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(given, out))
            def forward(self, x):
                return x @ self.weight
        def build(width, count):
            heads = [Head(3, width) for _ in range(count)]
            return heads, Head(width, 2)  # <- shape-mismatch
        heads, last = build(8, 5)
        last(torch.cat([head(torch.ones(4, 3)) for head in heads], 1))
        """,
        "needs 40",
    ),
    "a device that is left at its default": (
        """
        def causal(length, device="cpu"):
            return torch.ones(length, length).triu(1).bool().to(device)
        scores = torch.ones(3, 3).cuda()
        mask = causal(3)  # <- device-mismatch
        scores = scores.masked_fill(mask, 0)
        """,
        "`device` is not passed",
    ),
    "a module that returns a tensor in one branch": (
        """
        class Attend(nn.Module):
            def forward(self, x, with_weights=False):
                if with_weights:
                    return x, x
                return x * 2  # <- uncaught-error
        out, weights = Attend()(torch.ones(3, 4))
        """,
        "returns 2 values elsewhere",
    ),
    "a float behind a product": (
        """
        each = 16 / 4  # <- torch-error
        nn.Linear(16, each * 4)
        """,
        "is 16.0",
    ),
    "arguments in another order than their names": (
        """
        def save(epoch, path):
            return path + ".%d" % epoch
        folder = "runs"
        for epoch in range(2):
            save(folder, epoch)  # <- uncaught-error
        """,
        "`save` gets `folder` as `epoch`",
    ),
    "an item of what a module returns": (
        """
        class Quantize(nn.Module):
            def forward(self, x):
                penalty = 0.0  # <- torch-error
                return x, penalty
        class Stack(nn.ModuleList):
            def forward(self, x):
                penalties = []
                for layer in self:
                    x, penalty = layer(x)
                    penalties.append(penalty)
                return x, torch.stack(penalties)
        Stack([Quantize(), Quantize()])(torch.ones(2))
        """,
        "is 0.0",
    ),
    "the target of an update": (
        """
        total = None  # <- uncaught-error
        for loss in (1.0, 2.0):
            total += loss
        """,
        "`total` is None",
    ),
    "an array whose size a tensor's slice set": (
        """
        def restore(rows):
            rows *= np.ones((6, 3))
        out = torch.randn(1, 6, 3)
        out = out[:, :, -1:]  # <- uncaught-error
        out = out.detach().numpy()
        restore(out.squeeze(0))
        """,
        "[1, 6, 1]",
    ),
}


@pytest.mark.parametrize(("code", "said"), PLACED.values(), ids=PLACED)
def test_placed(bench, code, said):
    (finding,) = bench.traced(code)
    assert said in finding.message


@pytest.mark.parametrize(
    "code",
    [
        "import os\nroot = os.getenv('NO_SUCH_ROOT')\nos.path.join(root, 'stats.pt')",
        "major, _ = torch.cuda.get_device_capability()\nif major < 99:\n    raise RuntimeError('too old')",
    ],
)
def test_surroundings_that_a_variable_holds(bench, code):
    report = bench.trace(code)
    assert (report.trace.status, report.findings) == ("partial", ())


def test_size_that_only_moves_the_clash_is_no_fix(bench):
    (finding,) = bench.traced("""
        table = torch.zeros(5, 4)  # <- shape-mismatch
        out = torch.ones(3, 3, 4).flatten(0, 1) + table
        loss = F.mse_loss(out, torch.ones(20).view(-1, 4))
    """)
    assert not any(fix.verified for fix in finding.fixes)


def test_wrong_keyword_beside_an_unset_variable(bench):
    bench.traced("""
        import os
        def connect(token): ...
        connect(token=os.getenv("NO_SUCH_TOKEN"), retries=2)  # <- uncaught-error
    """)
