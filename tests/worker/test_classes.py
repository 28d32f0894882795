"""A module class traces with no hints, and nothing else in its file runs."""

import pytest

NET = """
    class Net(nn.Module):
        def __init__(self{parameters}):
            super().__init__()
            self.layer = {layer}
        def forward(self, {inputs}):
            {body}
"""


def net(layer, body="return self.layer(x)", parameters="", inputs="x"):
    return NET.format(layer=layer, body=body, parameters=parameters, inputs=inputs)


def call_of(bench, code, name="Net"):
    report = bench.trace(code, name)
    assert report.trace.status == "complete", report.reason
    assert not [finding.message for finding in report.findings if finding.severity != "hint"]
    return report.trace.call


SEARCHED = {
    "ids": (net("nn.Embedding(50, 4)"), "torch.randint(50, "),
    "side from the flattened width": (
        net("nn.Sequential(nn.Conv2d(1, 2, 1), nn.Flatten(), nn.Linear(2 * 20 * 20, 3))"),
        "(2, 1, 20, 20)",
    ),
    "code for a decoder": (net("nn.ConvTranspose2d(100, 8, 4)"), "(2, 100, 1, 1)"),
    "joined inputs": (
        net("nn.Linear(14, 1)", "return self.layer(torch.cat([a, b], 1))", inputs="a, b"),
        "torch.randn(2, ",
    ),
    "mask": (
        net(
            "nn.Linear(6, 6)",
            "return self.layer(x).masked_fill(mask[..., None], 0)[:, :, 5]",
            inputs="x, mask",
        ),
        "dtype=torch.bool",
    ),
    "unpacked shape": (net("nn.Linear(6, 6)", "b, t, d = x.shape; return self.layer(x)"), "(2, 8, 6)"),
    "shape comment": (net("nn.Identity()", "return x * 2  # x: (batch, 7, 5)"), "(2, 7, 5)"),
    "jaxtyping": (net("nn.Identity()", inputs="x: \"Int[Tensor, 'batch 9']\""), "(2, 9))"),
    "state of an LSTM": (
        net("nn.LSTM(3, 5)", "return self.layer(x, hidden)", inputs="x, hidden"),
        "torch.zeros(1, ",
    ),
    "batch as a dict": (
        net("nn.Linear(6, 1)", "return self.layer(batch['rows'])", inputs="batch"),
        "dict(rows=",
    ),
    "arguments by name": (
        net("nn.MultiheadAttention(dim, heads)", "return self.layer(x, x, x)", ", dim, heads"),
        "dim=32, heads=2",
    ),
    "sizes that are named after a part": (
        net("nn.MultiheadAttention(d_model, n_head)", "return self.layer(x, x, x)", ", d_model, n_head"),
        "d_model=32, n_head=2",
    ),
    "an argument that is handed on": (
        net("nn.Linear(4, **options)", parameters=", **options"),
        "out_features=32",
    ),
    "a default that cannot run": (
        net("nn.Dropout(); self.p = smoothing", "return x * self.p", ", smoothing=None"),
        "smoothing=0.1",
    ),
    "a small map for a costly decoder": (
        net("nn.Conv2d(3, 4, 1)", "return F.interpolate(self.layer(x), scale_factor=64)"),
        "(2, 3, 4, 4)",
    ),
    "a tensor as an argument": (
        net("nn.Linear(table.shape[1], 1)", parameters=", table"),
        "table=torch.randn(",
    ),
    "a tensor where the default is none": (
        net("nn.Embedding.from_pretrained(table.float())", parameters=", table=None"),
        "table=torch.randn(",
    ),
    "config object": (
        net("nn.Linear(config.width, config.n_classes)", parameters=", config"),
        "n_classes=10",
    ),
}


@pytest.mark.parametrize("case", SEARCHED)
def test_a_call_is_found(bench, case):
    code, expected = SEARCHED[case]
    assert expected in call_of(bench, code)


def test_a_script_gives_its_defaults_and_does_not_run(bench):
    script = """
    import argparse, not_installed
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", required=True)
    parser.add_argument("--width", type=int, default=11)
    options = parser.parse_args()
    rows = np.load(options.data)
    """
    rest = """
    model = Net()
    for row in rows:
        model(row).backward()
    raise SystemExit("the script ran")
    """
    assert call_of(bench, script + net("nn.Linear(options.width, 1)") + rest) == "Net()(torch.randn(2, 11))"


def test_an_imported_file_runs_only_what_the_class_needs(bench):
    helper = """
        def measure():
            print("needed")
            return 11
        print("not needed")
        WIDTH = measure()
        for _ in range(2):
            print("not needed")
            WIDTH = nn.Linear(1, 1)(torch.ones(1)).backward()
    """
    bench.write(helper, "helper.py")
    printed = []
    code = "    from helper import WIDTH" + net("nn.Linear(WIDTH, 1)")
    report = bench.trace(code, "Net", on_output=printed.append)
    assert (report.trace.call, "".join(printed)) == ("Net()(torch.randn(2, 11))", "needed\n")


def test_a_global_that_only_a_branch_sets_takes_its_first_constant(bench):
    script = """
    kind = None
    if kind == "colour":
        channels = 3
    elif kind == "grey":
        channels = 1
    """
    assert call_of(bench, script + net("nn.Linear(channels, 1)")) == "Net()(torch.randn(2, 3))"


def test_an_attribute_of_a_class_in_a_branch_is_no_global(bench):
    bench.write("width = 5", "sizes.py", prelude="")
    script = """
    from sizes import *
    if True:
        class Options:
            width = 9
    """
    assert call_of(bench, script + net("nn.Linear(width, 1)")) == "Net()(torch.randn(2, 5))"


def test_the_members_of_a_batch_move_with_the_module(bench):
    bench.configure(device="simulated")
    code = net("nn.Linear(6, 1)", "return self.layer(batch.rows)", inputs="batch")
    assert "SimpleNamespace(rows=" in call_of(bench, code)


def test_arguments_come_from_a_call_site_in_a_src_layout(bench):
    bench.write("", "src/kit/__init__.py", prelude="")
    bench.write("SCALE = 3\nprint(open('missing').read())", "src/kit/sizes.py", prelude="")
    path = bench.write(
        "    from .sizes import SCALE" + net("nn.Linear(a * SCALE, 1)", parameters=", a"), "src/kit/net.py"
    )
    bench.write("from kit.net import Net\ndef main():\n    count = 7\n    Net(count).train()", "train.py")
    trace = bench.engine.trace(path, "Net").trace
    assert (trace.status, trace.call) == ("complete", "Net(a=7)(torch.randn(2, 21))")
    assert "train.py:9" in trace.assumptions[0]


def test_arguments_come_from_a_readme_with_blocks_of_several_languages(bench):
    path = bench.write(net("nn.Linear(a, 1)", parameters=", a"), "net.py")
    for number in range(15):
        bench.write("import net  # Net", f"a{number}.py")
    blocks = ["bash\npip install net", "python\nfrom net import Net\nNet(7)(None)", "bibtex\n@misc{}"]
    (bench.folder / "readme.md").write_text("".join(f"Text\n\n```{block}\n```\n" for block in blocks))
    assert bench.engine.trace(path, "Net").trace.call == "Net(a=7)(torch.randn(2, 7))"


def test_a_call_site_that_takes_too_long_to_build_gives_way_to_a_guess(bench):
    code = net("nn.Linear(len([sum(at for at in range(width))]), 1)", parameters=", width")
    assert call_of(bench, code + "    def main():\n        Net(10**12)").startswith("Net(width=32)")


PARENT = (
    net("nn.Conv1d(a, a, 1)", parameters=", a")
    + """
    class Whole(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.part = nn.Linear(4, 6), Net(13)
        def forward(self, x):
            return self.part(self.first(x)[:, None].expand(-1, 13, -1))
"""
)


def test_a_part_is_called_as_its_parent_calls_it(bench):
    assert call_of(bench, PARENT) == "Net(a=13)(torch.randn(2, 13, 6))"


def test_an_earlier_trace_comes_before_a_search(bench):
    path = bench.write(PARENT + "    Whole()(torch.ones(5, 4))")
    bench.engine.trace(path)
    assert bench.engine.trace(path, "Net").trace.call == "Net(a=13)(torch.randn(5, 13, 6))"


def test_the_call_can_be_pinned(bench):
    path = bench.write(PARENT)
    call = bench.engine.trace(path, "Net").trace.call
    pinned = bench.engine.source(path).edited(bench.engine.pin_fix(path, "Net").edits)
    trace = bench.engine.trace(bench.write(pinned.text, prelude=""), "Net").trace
    assert (trace.call, trace.assumptions, bench.engine.pin_fix(path, "Net")) == (call, [], None)


def test_a_guess_that_fails_is_no_finding(bench):
    report = bench.trace(
        net("nn.Linear(4, 4)", "return torch.linalg.cholesky(-torch.eye(3).to(x) * x.abs().sum())"), "Net"
    )
    assert (report.trace.status, report.findings) == ("partial", ())
    assert "guessed" in report.reason


def test_a_tensor_left_on_the_cpu_is_found_with_a_guess(bench):
    bench.configure(device="simulated")
    bench.traced(net("nn.Linear(4, 4)", "return self.layer(x) + torch.ones(4)  # <- device-mismatch"), "Net")


def test_a_batch_of_one_is_tried(bench):
    body = "return self.layer(x).squeeze().softmax(1)  # <- batch-of-one"
    (finding,) = bench.traced(net("nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1))", body), "Net")
    assert finding.severity == "warning"


def test_eval_mode_is_tried(bench):
    body = "return x if self.training else torch.linalg.cholesky(-x)  # <- torch-error"
    bench.traced(net("nn.Identity()", body), "Net", call="Net()(torch.eye(2))")


def names_at(bench, path, text):
    source = bench.engine.source(path)
    line = max(number for number, code in enumerate(source.lines, start=1) if text in code)
    view = bench.engine.view_at(path, line, source.line(line).index(text) + 1)
    return [facts.shape_text(dims) for facts, dims in view.states()]


def test_dimensions_follow_the_input_and_take_the_names_in_the_code(bench):
    body = "n, c, height, w = x.shape; maps = self.layer(x); rows = maps.flatten(2); cut = x[:, :, 2:]"
    path = bench.write(net("nn.Conv2d(3, 8, 3, 2, 1)", body))
    bench.engine.trace(path, "Net")
    assert names_at(bench, path, "maps =") == ["[n, 8, height/2, w/2]"]
    assert names_at(bench, path, "cut =") == ["[n, 3, height-2, w]"]


def test_a_script_names_its_batch(bench):
    path = bench.write("""
        for (x,) in DataLoader(TensorDataset(torch.ones(5, 7, 3)), batch_size=3):
            steps = x.size(1)
            y = nn.Linear(3, 4)(x).transpose(0, 1)
    """)
    bench.engine.trace(path)
    assert names_at(bench, path, "y =") == ["[steps, B, 4]"]


def test_a_registry_is_filled_by_files_that_are_never_named(bench):
    bench.write("from . import heads\nfrom .table import REGISTRY", "kit/__init__.py", prelude="")
    bench.write("REGISTRY = {}\ndef register(kind):\n    REGISTRY[kind.__name__] = kind", "kit/table.py")
    bench.write("from .table import register\n@register\nclass Head(nn.Linear):\n    pass", "kit/heads.py")
    assert (
        call_of(bench, "    from kit import REGISTRY" + net("REGISTRY['Head'](5, 1)"))
        == "Net()(torch.randn(2, 5))"
    )
