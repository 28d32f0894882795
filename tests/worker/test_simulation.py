"""Simulated CUDA as a trace shows it. Its rules are in tests/parity."""

import pytest

from tensorsight.core.endings import NeedsGpu
from tests.cli.running import tensorsight

ON_ANY_DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"\nx = torch.ones(2, device=device)\n'
NATIVE_CODE = {
    "driver": "torch.cuda.current_blas_handle()",
    "memory handed over": "x.__dlpack__()",
    "copies between GPUs": "torch.nn.parallel.scatter(x, [0, 1])",
    "kernel for CUDA only": (
        'library = torch.library.Library("kernels", "DEF"); library.define("twice(Tensor x) -> Tensor"); '
        'library.impl("twice", lambda x: x * 2, "CUDA"); torch.ops.kernels.twice(x)'
    ),
}


@pytest.fixture
def bench(bench):
    bench.configure(device="simulated")
    return bench


def test_reports_and_hovers_say_that_it_is_simulated(bench):
    report = bench.trace("x = torch.ones(2).cuda()\n")
    view = bench.engine.view_at(report.path, 6, 1)
    assert report.summary() == "traced on simulated CUDA: no findings"
    assert "simulated" in view.basis and view.facts[0].device == "cuda:0"


@pytest.mark.parametrize("kind", NATIVE_CODE)
def test_native_cuda_code_falls_back_to_the_cpu(bench, kind):
    trace = bench.trace(f"{ON_ANY_DEVICE}if x.is_cuda:\n    {NATIVE_CODE[kind]}\n").trace
    assert (trace.status, trace.device) == ("complete", "cpu"), trace.ending
    assert any("cannot be simulated at main.py:9" in assumption for assumption in trace.assumptions)


def test_a_program_that_insists_on_native_code_stops_with_no_finding(bench):
    report = bench.trace("x = torch.ones(2).cuda()\ntorch.cuda.cudart().cudaMemGetInfo(0)\n")
    assert (report.trace.status, report.trace.device, type(report.trace.ending)) == (
        "partial",
        "simulated",
        NeedsGpu,
    )
    assert not report.findings


def test_the_classes_that_are_stood_in_for_work_in_annotations(bench):
    bench.traced("""
        for kind in (torch.cuda.CUDAGraph, torch.cuda.Stream, torch.cuda.FloatTensor, torch.Generator):
            assert isinstance(None, kind | None)
    """)


def test_there_are_as_many_gpus_as_the_code_names(bench):
    bench.traced("assert torch.cuda.device_count() == 1")
    bench.traced("assert torch.ones(1).to('cuda:2').get_device() + 1 == torch.cuda.device_count() == 3")


def test_offloaded_tensors_come_back_to_their_device(bench):
    bench.traced("""
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, gradient):
                return 2 * ctx.saved_tensors[0] * gradient

        x = torch.ones(2, device="cuda", requires_grad=True)
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            y = Square.apply(x.exp())
        y.sum().backward()
        assert x.grad.is_cuda
    """)


def test_without_a_gpu_cuda_is_refused_and_auto_simulates(tmp_path):
    (tmp_path / "run.py").write_text("import torch\n\nx = torch.ones(1).cuda()\n")
    refused = tensorsight("trace", "run.py", "--device", "cuda", cwd=tmp_path)
    assert refused.returncode == 2 and "no GPU" in refused.stdout + refused.stderr
    chosen = tensorsight("trace", "run.py", cwd=tmp_path)
    assert chosen.returncode == 0 and "simulated CUDA" in chosen.stdout


def test_the_kernels_of_a_tensor_subclass_are_not_held_to_the_rules(bench):
    report = bench.trace("""
        class Boxed(torch.Tensor):
            def __new__(cls, inner):
                boxed = torch.Tensor._make_wrapper_subclass(cls, inner.shape)
                boxed.inner = inner
                return boxed
            __torch_function__ = torch._C._disabled_torch_function_impl
            @classmethod
            def __torch_dispatch__(cls, op, types, args, kwargs):
                return args[0].inner + torch.zeros(2)
        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, gradient: boxed)
        boxed, x = Boxed(torch.ones(2).cuda()), torch.ones(2, device="cuda", requires_grad=True)
        Twice.apply(x * 3).sum().backward()
    """)
    assert (report.trace.status, report.findings) == ("complete", ())


SETS_GPUS = "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = {!r}\n"


@pytest.mark.parametrize("value", ["", "-1"])
def test_a_program_that_hides_the_gpus_runs_on_the_cpu(bench, value):
    report = bench.trace(SETS_GPUS.format(value) + ON_ANY_DEVICE + "x.numpy()")
    assert (report.trace.status, report.trace.device, report.findings) == ("complete", "cpu", ())
    assert "the program's own CUDA_VISIBLE_DEVICES leaves it no GPU" in report.trace.assumptions


def test_a_program_has_the_gpus_that_it_lists(bench):
    bench.traced(SETS_GPUS.format("2, 3,5,-1,0") + "assert torch.cuda.device_count() == torch.ones(3).sum()")
    report = bench.trace(SETS_GPUS.format("1") + "torch.ones(1).cuda()\ntorch.ones(1).to('cuda:1')")
    assert report.reason == "stopped at main.py:9: this machine has no GPU of that number"


def test_hiding_the_gpus_comes_too_late_once_cuda_has_started(bench):
    bench.traced(ON_ANY_DEVICE + SETS_GPUS.format("-1") + ON_ANY_DEVICE + "assert x.is_cuda")


def test_only_the_programs_own_code_is_told_a_cuda_release(bench):
    bench.write("import torch\ncuda = torch.version.cuda", "site-packages/extension.py", prelude="")
    bench.traced("""
        import sys
        sys.path.append("site-packages")
        import extension
        assert torch.ones(1) < float(torch.version.cuda)
        assert bool(extension.cuda) == torch.backends.cuda.is_built()
    """)


def test_a_graphed_training_step_is_quiet(bench):
    bench.traced("""
        model, x = nn.Linear(3, 1).cuda(), torch.zeros(4, 3, device="cuda")
        optimizer, graph = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
        losses = []
        for batch in torch.ones(2, 4, 3):
            x.copy_(batch)
            graph.replay()
            losses.append(loss.item())
        assert losses[1] < losses[0]
    """)


def test_a_container_with_its_own_torch_function_keeps_its_devices(bench):
    bench.configure(device="simulated")
    bench.traced("""
        class Pair:
            def __init__(self, *parts):
                self.parts = parts

            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return cls(*(func(part).to(part.device) for part in args[0].parts))

        made = torch.zeros_like(Pair(torch.ones(2).cuda(), torch.ones(2)))
        assert [part.device.type for part in made.parts] == ["cuda", "cpu"]
        if "out_dtype" in torch.mm.__doc__:
            half = torch.ones(2, 2).cuda().bfloat16()
            assert torch.mm(half, half, out_dtype=torch.float32).dtype == torch.float32
    """)
