"""The choice of a device, with mocks in the place of a GPU. None of this shows what a real one does."""

import pytest

from tensorsight.core.endings import CannotStart
from tensorsight.core.trace import Trace
from tensorsight.tracing.client import WorkerClient

INSTALL = """
import ctypes, dataclasses
from tensorsight.worker.base.errors import EndsTrace

def installed(**settings):
    run = Run(dataclasses.replace(request, **{"device": "auto", **settings}), scratch)
    run.install(profiles.TRACE[:3])
    return run

def native(name):
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return getenv(name.encode())

def ending_of(action):
    try:
        action()
    except EndsTrace as error:
        return error.ending
"""
# Two GPUs of 8 GB. The driver notes the variable as it starts, and a cap selects its GPU.
MOCK_GPUS = """
from types import SimpleNamespace
cuda, gpus = torch.cuda, SimpleNamespace(started_with=[], current=0, free=2**33, caps={}, launch=None)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)

def cap(share, index):
    gpus.caps[index], gpus.current = share, index

def launch(*args, **kwargs):
    if gpus.launch:
        raise RuntimeError(gpus.launch)
    return torch.zeros(1)

torch.ones = launch
cuda.is_available = lambda: os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
cuda._lazy_init = lambda: gpus.started_with.append(native("CUDA_VISIBLE_DEVICES"))
cuda.device_count, cuda.current_device, cuda.memory_reserved = lambda: 2, lambda: gpus.current, lambda: 0
cuda.set_device = lambda index: setattr(gpus, "current", index)
cuda.get_device_name = lambda index: cuda._lazy_init() or f"Mock {index}"
cuda.get_device_properties = lambda index: SimpleNamespace(total_memory=2**33)
cuda.mem_get_info = lambda: (gpus.free, 2**33)
cuda.set_per_process_memory_fraction = cap
"""


def test_the_program_starts_cuda_and_so_may_choose_its_gpus(in_worker):
    in_worker(
        INSTALL,
        MOCK_GPUS,
        """
        run = installed(gpu_memory_limit=1024)
        assert run.trace.device == "cuda" and not gpus.started_with
        os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
        cuda._lazy_init()
        assert gpus.started_with[0] == b"1,0" and run.trace.machine["gpus"] == "Mock 0, Mock 1"
        assert (gpus.caps, gpus.current) == ({0: 1 / 8, 1: 1 / 8}, 0)
        """,
    )


def test_the_gpu_setting_outranks_the_program_unless_that_wants_no_gpu(in_worker):
    in_worker(
        INSTALL,
        MOCK_GPUS,
        """
        from tensorsight.worker.base.errors import Diagnosis
        run = installed(gpu="1")
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        assert native("CUDA_VISIBLE_DEVICES") == b"1"
        assert run.result(Diagnosis(run.trace.ending)).device == "cuda"
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
        assert run.result(Diagnosis(run.trace.ending)).device == "cpu"
        """,
    )


@pytest.mark.parametrize(
    ("state", "problem"),
    [
        ("gpus.free = 100 * 2**20", "only 100 MB of its memory are free"),
        ("gpus.launch = 'CUDA error: no kernel image\\nMore'", "CUDA error: no kernel image"),
    ],
)
def test_a_gpu_that_fails_its_probe_ends_the_trace(in_worker, state, problem):
    output = in_worker(INSTALL, MOCK_GPUS, state, "installed()\nprint(ending_of(cuda._lazy_init))")
    assert output.strip() == repr(CannotStart("unusable gpu", "cuda", problem))


def test_torchs_own_start_of_cuda_is_probed(in_worker):
    in_worker(
        INSTALL,
        """
        os.environ["CUDA_VISIBLE_DEVICES"], torch.cuda.is_available = "-1", lambda: True
        installed()
        assert ending_of(lambda: torch.zeros(1, device="cuda")).problem == "unusable gpu"
        """,
    )


def test_later_errors_are_the_gpus_only_if_it_is_taken(in_worker):
    in_worker(
        INSTALL,
        MOCK_GPUS,
        """
        gpu = installed().require(profiles.RealGpu)
        assert gpu.reconsider(RuntimeError("CUDA error: device(s) is/are busy or unavailable"), None)
        assert not gpu.reconsider(RuntimeError("CUDA error: device-side assert triggered"), None)
        assert not gpu.reconsider(cuda.OutOfMemoryError(), None)
        gpus.free = 2**30
        assert "hold 7,168 MB" in gpu.reconsider(cuda.OutOfMemoryError(), None).ending.detail
        """,
    )


def test_an_unusable_gpu_gives_way_to_the_simulation_unless_cuda_was_asked_for(bench, monkeypatch):
    trace = WorkerClient.trace

    def on_a_busy_gpu(worker, request, *others):
        if request.device == "simulated":
            return trace(worker, request, *others)
        return Trace(CannotStart("unusable gpu", "cuda", "it is busy"), "cuda")

    monkeypatch.setattr(WorkerClient, "trace", on_a_busy_gpu)
    code = "torch.ones(2).cuda() + torch.ones(2)"
    bench.engine.configure({"python": bench.python, "device": "auto"})
    report = bench.trace(code)
    assert report.trace.device == "simulated" and report.findings[0].fixes[0].verified
    assert "CUDA is simulated, since the GPU cannot be used: it is busy" in report.trace.assumptions
    bench.configure(device="cuda")
    assert bench.trace(code).reason == "`cuda` was asked for, but the GPU cannot be used: it is busy"


@pytest.mark.parametrize("device", ["cpu", "simulated"])
def test_no_program_brings_a_hidden_accelerator_back(in_worker, device):
    in_worker(
        INSTALL,
        f"""
        os.environ["CUDA_VISIBLE_DEVICES"] = "2"
        torch.backends.mps.is_available = torch.xpu.is_available = lambda: True
        with installed(device={device!r}):
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "2" and native("CUDA_VISIBLE_DEVICES") == b"-1"
            del os.environ["CUDA_VISIBLE_DEVICES"]
            os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["OTHER"] = "0"
            assert (native("CUDA_VISIBLE_DEVICES"), native("OTHER")) == (b"-1", b"0")
            assert not (torch.backends.mps.is_available() or torch.xpu.is_available())
        assert native("CUDA_VISIBLE_DEVICES") == b"0"
        """,
    )


def test_rocm_gets_its_own_variables(in_worker):
    in_worker(
        INSTALL,
        MOCK_GPUS,
        """
        import runpy
        from tensorsight.worker.base import visible_gpus
        from tensorsight.worker.devices import choice
        torch.version.hip = "6.4"
        choice.VARIABLES = runpy.run_path(visible_gpus.__file__)["VARIABLES"]
        with installed(gpu="1"):
            assert native("HIP_VISIBLE_DEVICES") == b"1"
            for name in ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR"):
                assert Path(os.environ[name]).parent == scratch
        with installed(device="cpu"):
            assert native("HIP_VISIBLE_DEVICES") == b"-1"
        """,
    )


def test_torch_builds_no_kernel_of_its_own(in_worker):
    in_worker("""
        if not (torch.version.cuda and hasattr(torch, "_native")):
            skip("needs a build for a GPU, from torch 2.13")
        assert not torch._native.registry.get_dsl_operations("triton")
    """)


def test_threads_can_be_named_under_landlock(in_worker):
    """The driver does so as it starts."""
    in_worker("""
        from concurrent.futures import ThreadPoolExecutor
        from threading import get_native_id
        Run(request, scratch).require(profiles.Landlock).enforced or skip("needs Landlock")
        with ThreadPoolExecutor() as pool:
            name = Path(f"/proc/self/task/{pool.submit(get_native_id).result()}/comm")
            name.write_text("cuda")
            assert name.read_text() == "cuda\\n"
    """)


def test_mixed_devices_are_told_by_the_operands(in_worker):
    in_worker("""
        from tensorsight.worker.base.errors import mixes_devices
        with Run(request) as run:
            run.require(profiles.SimulatedCuda), run.require(profiles.Recorder)
            table, layer = torch.ones(2, 2).cuda(), nn.Conv1d(1, 1, 1).cuda()
            verdicts = []
            for code in ("layer(torch.ones(1, 1, 2))", "layer(table)", "table[torch.tensor([5])]"):
                try:
                    eval(code, locals())
                except (IndexError, RuntimeError) as error:
                    error.args = ("in other words",)
                    verdicts.append(mixes_devices(error))
        assert verdicts == [True, False, False], verdicts
    """)


def test_what_a_kernel_would_assert_is_checked_before_the_launch(in_worker):
    in_worker("""
        import importlib.util
        from tensorsight.worker.base.calls import Call
        from tensorsight.worker.recording import indices
        table, get = torch.ones(3, 4), torch.Tensor.__getitem__

        def is_stopped(op, function, *args):
            try:
                indices.check(op, Call(function, args, {}))
            except (IndexError, RuntimeError):
                return True
            return False

        bad = [[0, 3], [-4], (slice(None), [4]), (..., [[0], [4]]), ([0], (9,)), range(4), (None, [3])]
        good = [[0, 2], [-3], (slice(None), [3]), [True, False, True], [], (0, range(4)), ([0, 1], [3, 3])]
        if importlib.util.find_spec("numpy"):
            from numpy import array
            bad += [array([3]), (0, array([4], "int16"))]
            good += [array([2, 0])[::-1], array([True, False, True])]
        assert [index for index in bad + good if is_stopped("getitem", get, table, index)] == bad
        for weights in ([1.0, -1.0], [1.0, float("nan")], [1.0, float("inf")], [[1.0, 1.0], [0.0, 0.0]]):
            assert is_stopped("multinomial", torch.multinomial, torch.tensor(weights), 1), weights
        assert not is_stopped("multinomial", torch.multinomial, torch.tensor([0.0, 7.0]), 1)
        assert is_stopped("bernoulli", torch.bernoulli, table * 2)
    """)


LIGHTNING = """
    import lightning as L
    class Model(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 1)
        def training_step(self, batch, index):
            return self.layer(batch).mean()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    assert torch.ones(1, device="cuda:1").is_cuda and torch.cuda.device_count() == 2
    trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), DataLoader(torch.randn(8, 3), batch_size=4))
    assert trainer.world_size == 1
"""
TRAINER = """
    import os, transformers
    assert torch.ones(1, device="cuda:1").is_cuda and torch.cuda.device_count() == 2
    arguments = transformers.TrainingArguments("out", per_device_train_batch_size=8)
    assert (arguments.n_gpu, arguments.train_batch_size) == (1, 8)
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,0"
    assert arguments.n_gpu == 2
"""


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("library", "code"), [("lightning", LIGHTNING), ("transformers", TRAINER)], ids=["Lightning", "Trainer"]
)
def test_a_trainer_takes_one_gpu_unless_the_program_lists_more(bench, library, code):
    bench.configure(device="simulated")
    report = bench.trace(code)
    if f"No module named '{library}'" in (report.reason or ""):
        pytest.skip(f"needs {library}")
    assert report.trace.status == "complete", report.reason
    assert not [finding for finding in report.findings if finding.severity != "hint"]
    assert "the trainer uses 1 of 2 GPUs, since the program does not ask for more" in report.trace.assumptions
