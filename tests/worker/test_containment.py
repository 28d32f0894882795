"""Tensorsight's own errors are never the program's, and cost no more of a trace than they must."""

import pytest

from tensorsight.core.endings import InternalError, Raised
from tensorsight.core.trace import TraceRequest
from tensorsight.tracing.client import WorkerClient
from tests.conftest import WORKER_PYTHON
from tests.programs import PRELUDE

TRAINING = """
model = nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
try:
    for (batch,) in DataLoader(TensorDataset(torch.ones(4, 2)), batch_size=2):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
except Exception:
    raise SystemExit("the program saw it")
model(torch.ones(3))
"""
# Statements that spoil the worker from within, by the name that its error then gets.
SURVIVED = [
    ("LayerWatcher", "del recording.watchers.layers.Layer"),
    ("LayerWatcher", "del recording.watchers.layers.Event"),
    ("OptimizerWatcher", "del recording.watchers.optimizers.version_of"),
    ("BackwardWatcher", "del recording.watchers.backward._HOOKED_PASSES"),
    ("LoaderWatcher", "del recording.watchers.loaders.tensors_in"),
    ("Journal", "del recording.journal.json"),
    ("Probes", "del recording.probes.Value"),
    ("Coverage", "del recording.coverage.ModuleType"),
    ("replay", "del diagnosis.replay._Replay"),
    ("MissingImports", "del standins.imports.ErrorText"),
]
FATAL = [
    ("simulation.mode", "del simulation.mode.FACTORIES"),
    ("standins.loader_workers", "del standins.loader_workers.nullcontext"),
    ("recording.graph", "recording.graph.Node = None"),
]
TRANSFORMS = [
    "torch.vmap(f)(rows)",
    "torch.vmap(torch.vmap(f), in_dims=1)(rows.expand(2, 6, 4))",
    "torch.func.grad(f)(rows[0])",
    "torch.func.jacrev(f)(rows[0])",
    "torch.func.jacfwd(f)(rows[0])",
    "torch.func.hessian(lambda row: f(row.log_softmax(0)))(rows[0])",
    "torch.vmap(torch.func.grad(f))(rows)",
    "torch.func.functionalize(f)(rows[0])",
]


@pytest.fixture(scope="module")
def worker():
    """Not the engine, whose fixture fails a test on any internal error."""
    client = WorkerClient(WORKER_PYTHON)
    yield client
    client.shut_down()


@pytest.fixture
def spoiled(worker, tmp_path):
    def trace(spoil, program=TRAINING):
        imports = "from tensorsight.worker import diagnosis, process, recording, simulation, standins\n"
        (path := tmp_path / "main.py").write_text(
            f"{PRELUDE}{imports}kept = torch.ones(7)\n{spoil}\n{program}"
        )
        return worker.trace(TraceRequest(str(path), str(tmp_path), str(tmp_path), device="simulated"))

    return trace


def has_kept_facts(trace):
    return (7,) in [value.facts.shape for value in trace.evidence.values]


@pytest.mark.parametrize(("feature", "spoil"), SURVIVED)
def test_the_trace_goes_on_without_what_failed(spoiled, caplog, feature, spoil):
    trace = spoiled(spoil)
    assert isinstance(trace.ending, Raised) and "mat1 and mat2" in trace.ending.message
    assert trace.evidence.failures and has_kept_facts(trace)
    assert [(error.feature, error.raised.error) for error in trace.internal_errors] == [
        (feature, "NameError")
    ]
    assert feature in caplog.text and "Traceback" in caplog.text


def test_rules_get_no_half_of_the_training_steps(spoiled):
    assert spoiled("").evidence.events
    assert not spoiled("del recording.watchers.optimizers.version_of").evidence.events


@pytest.mark.parametrize(("module", "spoil"), FATAL)
def test_an_error_in_what_the_program_needs_ends_the_trace(spoiled, module, spoil):
    program = "model = nn.Identity()\nlist(DataLoader([1]))\nmodel(torch.ones(1) + 1)"
    trace = spoiled(spoil, program)
    assert isinstance(trace.ending, InternalError) and trace.ending.feature == module
    assert not trace.evidence.failures and not trace.internal_errors and has_kept_facts(trace)


def test_the_program_cannot_catch_an_error_of_ours(spoiled):
    program = "try:\n    torch.ones(1) + 1\nexcept {}:\n    pass"
    assert isinstance(spoiled(FATAL[0][1], program.format("Exception")).ending, InternalError)
    assert spoiled(FATAL[0][1], program.format("BaseException")).internal_errors


@pytest.mark.parametrize(
    "spoil",
    [
        "del diagnosis.exceptions.describe",
        "del process.handing_in.log",
        "process.child._Job._hand_in = lambda *_: sys.exit(70)",
        "process.child._Job._hand_in = lambda job, _: (job._run.scratch / 'trace').write_text('{}')",
    ],
)
def test_an_error_after_the_program_keeps_the_facts(spoiled, caplog, spoil):
    trace = spoiled(f"import sys\n{spoil}")
    assert isinstance(trace.ending, InternalError) and has_kept_facts(trace)
    assert "Traceback" in caplog.text


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("for item in 5: print(item)", "TypeError"),
        ("for item in map(int, 'x'): print(item)", "ValueError"),
        ("nn.Linear(1, 1).train(1, 2)", "TypeError"),
        ("nn.utils.clip_grad_norm_(None, 1)", "TypeError"),
        ("nn.utils.clip_grad_norm_((item.weight for item in [1]), 1)", "AttributeError"),
        ("torch.from_numpy([1])", "TypeError"),
        ("torch.ones(1).cuda().numpy()", "TypeError"),
        ("list(DataLoader([1], collate_fn=int))", "TypeError"),
        ("import os; os.environ['ABSENT']", "KeyError"),
        ("import os; os.listdir(1, 2)", "TypeError"),
        ("def down(x): return down(nn.Identity()(x) + 1)\ndown(torch.ones(1))", "RecursionError"),
    ],
)
def test_an_error_that_passes_through_our_frames_is_the_programs(spoiled, code, error):
    trace = spoiled("", code)
    assert isinstance(trace.ending, Raised) and trace.ending.error == error
    assert not trace.internal_errors


@pytest.mark.parametrize("call", TRANSFORMS)
def test_a_fault_inside_a_transform_is_found(bench, call):
    bench.configure(device="simulated")
    bench.traced(f"""
        rows = torch.randn(6, 4).cuda()
        basis = torch.eye(4)  # <- device-mismatch
        def f(row):
            return (basis @ row).sum()
        {call}
    """)


def test_a_custom_function_runs_under_transforms(bench):
    bench.traced("""
        class Twice(torch.autograd.Function):
            generate_vmap_rule = True

            @staticmethod
            def forward(x):
                return 2 * x

            @staticmethod
            def setup_context(ctx, inputs, output):
                pass

            @staticmethod
            def backward(ctx, gradient):
                return 2 * gradient

        torch.func.jacrev(Twice.apply)(torch.ones(3))
        torch.vmap(torch.func.grad(lambda x: Twice.apply(x).sum()))(torch.ones(2, 3))
        x = torch.ones(3, requires_grad=True)
        torch.autograd.grad(Twice.apply(x), x, torch.eye(3), is_grads_batched=True)
    """)
