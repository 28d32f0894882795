"""A size assigned to a layer that is already built, wherever the layer comes from."""

import pytest

MARK = "  # <- layer-size-assigned"
LIBRARY = """
    def build():
        parts = {
            "a": nn.Linear(4, 4, bias=False, dtype=torch.float64),
            "b": nn.Conv2d(4, 8, 1, groups=2),
            "c": nn.ConvTranspose2d(4, 8, 1),
            "d": nn.Embedding(9, 4),
            "e": nn.BatchNorm1d(4),
            "lazy": nn.LazyLinear(4),
            "block": nn.Sequential(nn.Linear(4, 4)),
        }
        return nn.ModuleDict(parts)
"""
BUILT = "import sys\nsys.path.append('site-packages')\nimport zoo\nthing = zoo.build()\n"


def traced(bench, code):
    bench.write(LIBRARY, "site-packages/zoo.py")
    return bench.traced(BUILT + code)


@pytest.mark.parametrize(
    "size",
    [
        "a.in_features",
        "b.in_channels",
        "b.out_channels",
        "c.in_channels",
        "d.num_embeddings",
        "e.num_features",
    ],
)
def test_a_trace_sees_it_on_a_library_s_layer(bench, size):
    (finding,) = traced(bench, f"thing.{size} = 6{MARK}\nprint(thing.a.weight.shape)")
    assert finding.origin == "trace"


def test_the_new_layer_keeps_the_other_settings(bench):
    (finding,) = traced(bench, f"thing.cuda()\nthing.a.out_features = 3{MARK}\n")
    checks = "assert thing.a.bias is None and thing.a.weight.shape == (3, 4)\n"
    checks += "assert thing.a.weight.is_cuda and thing.a.weight.dtype == torch.float64\n"
    report = bench.engine.trace(bench.write(bench.fixed(finding) + checks, prelude=""))
    assert (finding.fixes[0].verified, report.reason, report.findings) == (True, None, ())


@pytest.mark.parametrize(
    "code",
    [
        "thing.a.weight = nn.Parameter(thing.a.weight[:3])\nthing.a.out_features = 3",
        "def prune():\n    thing.a.weight.data = thing.a.weight.data[:3]\nthing.a.out_features = 3\nprune()",
        "thing.a.out_features = 4",
        "thing.a.out_features = 3\nthing.a.out_features = 4",
        "thing.a.out_features = 3\nthing.a = nn.Linear(4, thing.a.out_features)",
        "thing.lazy.out_features = 3\nthing.lazy(torch.ones(2))",
        "thing.block.out_channels = 4\nthing.block.out_channels = 8",
    ],
)
def test_a_trace_is_quiet_where_the_weight_follows(bench, code):
    assert traced(bench, code) == []


def test_a_layer_that_gives_the_size_a_meaning_is_quiet(bench):
    code = """
        class Slimmable(nn.Linear):
            def forward(self, x):
                return F.linear(x, self.weight[: self.out_features])
        class Doubled(nn.Linear):
            def __init__(self, width):
                super().__init__(width, 2 * width)
                self.out_features = width
        layer, other = Slimmable(4, 8), Doubled(4)
        layer.out_features = 3
        layer(torch.ones(4))
    """
    assert bench.checked(code) == bench.traced(code) == []


IMPORTS = "import timm, torchvision, types, transformers\n"


@pytest.mark.parametrize(
    "code",
    [
        "m = torchvision.models.detection.fasterrcnn_resnet50_fpn()\nm.roi_heads.a.b.out_features = 3",
        "m = timm.create_model('resnet18').to('cuda')\nm.conv1.in_channels = 1",
        "m = torchvision.models.vgg16()\nlast = m.classifier[6]\nlast.out_features = 3",
        "m = torchvision.models.segmentation.fcn_resnet50()\nm.classifier[4].out_channels = 3",
        "m = transformers.AutoModel.from_pretrained('a')\nm.embeddings.word_embeddings.num_embeddings = 9",
        "def adapt(m):\n    m.eval()\n    m.top.out_features = 3",
        "def adapt(model):\n    model.top.out_features = 3",
        "def adapt(layer=nn.Linear(4, 4)):\n    layer = nn.Linear(4, 4)\n    layer.in_features = 3",
    ],
)
def test_it_is_found_in_the_source(bench, code):
    assert bench.checked(IMPORTS + code + MARK)


@pytest.mark.parametrize(
    "code",
    [
        "def adapt(config):\n    config.model.head.out_features = 3",
        "def adapt(plan):\n    plan.head.out_features = 3",
        "model = types.SimpleNamespace(head=types.SimpleNamespace())\nmodel.head.out_features = 3",
        "class Sizes:\n    pass\nmodel = Sizes()\nmodel.fc = Sizes()\nmodel.fc.out_features = 3",
        "m = transformers.AutoModel.from_pretrained('a')\nm.config.in_channels = 4",
        "m = transformers.AutoConfig.from_pretrained('a')\nm.vision.in_channels = 4",
        "backbone = torchvision.models.mobilenet_v2().features\nbackbone.out_channels = 1280",
        "m = torchvision.models.resnet18()\nm.out_features = 512",
        "m = torchvision.models.resnet18()\nm.fc = nn.Identity()\nm.fc.in_features = 512",
        "m = torchvision.models.resnet18()\nm.fc.out_features = 3\nm.fc.weight = nn.Parameter(rows)",
    ],
)
def test_settings_and_labels_are_quiet_in_the_source(bench, code):
    assert bench.checked(IMPORTS + code) == []
