import pytest

from tensorsight.core.source import Source

NET = """
    class Net(nn.Module):
        def __init__(self, width=6):
            super().__init__()
            self.layer = nn.Linear(4, width)
        def forward(self, x):
            hidden = self.layer(x)
            return hidden.relu()
"""


@pytest.fixture(autouse=True)
def on_cpu(bench):
    bench.configure(device="cpu")


def shown(bench, text, name="main.py"):
    return bench.facts(str(bench.folder / name), text)


def test_every_kind_of_expression_has_its_facts(bench):
    bench.trace("""
        def scale(given):
            return given * 2
        left, right = torch.zeros(4, 6, dtype=torch.int32).chunk(2)
        for row in torch.ones(2, 3, requires_grad=True):
            total = scale(row).sum()
        total += 1
    """)
    assert shown(bench, "right") == ["int32[2, 6] · cpu · no grad"]
    assert shown(bench, "given):") == shown(bench, "row in") == ["float32[3] · cpu · requires grad"]
    assert shown(bench, "total +=") == ["float32[] · cpu · requires grad"]


def test_a_line_keeps_each_shape_that_it_ran_with(bench):
    bench.trace("for part in torch.ones(5).split(2):\n    doubled = part * 2")
    assert [facts.split(" ")[0] for facts in shown(bench, "doubled")] == ["float32[2]", "float32[1]"]


def test_an_expression_keeps_its_first_eight_states(bench):
    report = bench.trace("for size in range(1, 13):\n    grown = torch.ones(size)")
    shapes = [value.facts.shape for value in report.trace.evidence.values if value.assigned]
    assert shapes == [(size,) for size in range(1, 9)]


def test_only_the_projects_files_get_facts(bench, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "far.py").write_text("import torch\nmade = torch.ones(2)\n")
    near = bench.write("made = torch.ones(3)", "near.py")
    report = bench.trace(f"import sys\nsys.path.append({str(outside)!r})\nimport far, near")
    assert report.reason is None
    assert {value.span.path for value in report.trace.evidence.values} == {near}


def test_loader_workers_run_in_the_main_process(bench):
    bench.traced("""
        import os
        loader = DataLoader(range(4), num_workers=2, collate_fn=lambda _: os.getpid())
        assert set(loader) == {os.getpid()}
    """)


def test_custom_backward_code_is_recorded(bench):
    bench.trace("""
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x * 2
            @staticmethod
            def backward(ctx, grad):
                passed = grad * 2
                return passed
        Twice.apply(torch.ones(7, requires_grad=True)).sum().backward()
    """)
    assert shown(bench, "passed =") == ["float32[7] · cpu · no grad"]


def test_facts_survive_a_crash(bench):
    report = bench.trace("kept = torch.ones(2, 3)\n{}['missing']")
    assert report.trace.status == "partial"
    assert "main.py:7: KeyError" in report.reason
    assert shown(bench, "kept") == ["float32[2, 3] · cpu · no grad"]


@pytest.mark.parametrize(
    ("comment", "call", "shape"),
    [
        ("", "Net(9)(torch.randn(3, 4))", "[3, 9]"),
        ("    # tensorsight: trace Net(width=5)(torch.randn(7, 4))", None, "[7, 5]"),
        ("", None, "[2, 6]"),
    ],
)
def test_a_module_is_traced_through_backward(bench, comment, call, shape):
    trace = bench.trace(comment + NET, "Net", call=call).trace
    assert trace.status == "complete"
    assert shown(bench, "hidden =") == [f"float32{shape} · cpu · requires grad"]
    assert [event.kind for event in trace.evidence.events] == ["forward", "backward", "eval"]
    assert bool(trace.assumptions) == (not comment and not call)


def test_a_function_is_traced(bench):
    bench.trace(
        "def area(box):\n    size = box[2:] - box[:2]\n    return size", "area", call="area(torch.ones(4))"
    )
    assert shown(bench, "size =") == ["float32[2] · cpu · no grad"]


def test_a_guessed_input_that_fails_is_no_finding(bench):
    report = bench.trace(NET.replace("hidden.relu()", "hidden.view(11, 13)"), "Net")
    assert (report.trace.status, report.findings) == ("partial", ())
    assert "guessed" in report.reason


def test_unsaved_buffers_are_what_runs(bench):
    helper = bench.write("made = torch.ones(1)", "helper.py")
    bench.engine.open(Source(helper, "import torch\nmade = torch.ones(8)\n"))
    try:
        bench.trace("from helper import made\nused = made + 1")
        assert shown(bench, "used") == shown(bench, "made =", "helper.py") == ["float32[8] · cpu · no grad"]
    finally:
        bench.engine.close(helper)


def test_a_file_in_a_package_keeps_its_relative_imports(bench):
    bench.write("", "pkg/__init__.py")
    bench.write("WIDTH = 3", "pkg/sizes.py")
    path = bench.write("from .sizes import WIDTH\ndef make():\n    made = torch.ones(WIDTH)", "pkg/model.py")
    assert bench.engine.trace(path, "make").trace.status == "complete"
    assert bench.facts(path, "made") == ["float32[3] · cpu · no grad"]


def test_a_project_file_may_shadow_a_library(bench):
    bench.write("OWN = True", "profile.py")
    assert bench.trace("import profile\nassert profile.OWN").trace.status == "complete"


def test_training_is_recorded_with_its_modules_and_optimizers(bench):
    evidence = bench.trace("""
        model = nn.Sequential(nn.Linear(2, 2))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        optimizer.zero_grad()
        model(torch.ones(1, 2)).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    """).trace.evidence
    assert [event.kind for event in evidence.events] == ["zero_grad", "forward", "backward", "clip", "step"]
    held = [(node.layer.path, node.option("name")) for node in evidence.optimizers[0].parameters]
    assert held == [("Sequential[0]", "weight"), ("Sequential[0]", "bias")]


def test_a_long_loop_does_not_grow_the_graph(bench):
    loop = "state = torch.ones(2)\nfor _ in range({}):\n    state = (state * 0.5).tanh()"
    short, long = (len(bench.trace(loop.format(steps)).trace.evidence.nodes) for steps in (50, 2000))
    assert short == long


def test_probes_leave_python_as_it_is(bench):
    report = bench.trace('''
        import dataclasses, inspect, pickle
        @dataclasses.dataclass
        class Point:
            """Doc."""
            x: int = 1
            def __scaled(self, by):
                """Also doc."""
                return self.x * by
            def twice(self):
                return self.__scaled(2)
        match Point(3):
            case Point(x=value) if value > 2:
                label = f"{value=}"
        assert (label, Point.__doc__, Point._Point__scaled.__doc__) == ("value=3", "Doc.", "Also doc.")
        assert pickle.loads(pickle.dumps(Point(4))).twice() == 8
        assert "tensorsight" not in inspect.getsource(Point)
        assert torch.jit.script(lambda x: x)(1) == torch.compile(lambda x: x)(1)
    ''')
    assert report.trace.status == "complete", report.reason


def test_a_module_may_build_its_parts_before_it_initialises_itself(bench):
    assert not bench.traced("""
        class Block(nn.Sequential):
            def __init__(self):
                super().__init__(nn.Linear(2, 2), nn.ReLU())
        Block()(torch.ones(2))
    """)
