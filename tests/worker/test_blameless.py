"""What the machine lacks is a reason to stop. The program's own errors are never put down to the machine."""

import pytest

from tensorsight.core.endings import NeedsGpu, NoDevice, NoFiles, Raised

OWN_ERRORS = {
    "attribute": "[torch.ones(1)].cuda()",
    "key": "{}['gpu']",
    "name": "print(use_cuda)",
    "assert": "assert False, 'Torch not compiled with CUDA enabled'",
    "raise": "raise RuntimeError('x must be a CUDA tensor, found no NVIDIA driver')",
    "other backend": "raise RuntimeError('PyTorch is not linked with support for mps devices')",
    "value": "int('gpu')",
    "library": "import json; json.loads('{}', gpus=2)",
    "path": "open('runs/cuda/gpu.pt')",
    "misspelled": "torch.cuda.is_availble()",
    "bad argument": "torch.cuda.device('cpu')",
}
NEEDS_A_GPU = {
    "property": "torch.cuda.get_device_properties(0).tensor_cores",
    "binding": "torch._C._cuda_notInThisBuild()",
    "package": "import cupy; cupy.ones(1)",
    "inside a package": "import pycuda; pycuda.launch()",
    "extension": "extension()",
}
EMPTY_SEARCHES = {
    "glob": "paths = sorted(glob.glob('photos/*.png'))",
    "iglob": "paths = list(glob.iglob(pathname='*.png', root_dir='photos'))",
    "listdir": "paths = [name for name in os.listdir('photos') if name.endswith('.png')]",
    "scandir": "with os.scandir('photos') as entries:\n  paths = [e for e in entries if e.name[-1] == 'g']",
    "walk": "paths = []\nfor top, _, names in os.walk('absent'):\n    paths.extend(names)",
    "rglob": "def find(root):\n    return list(Path(root).rglob('*.png'))\npaths = find('photos')",
    "iterdir": "paths = [path for path in Path('photos').iterdir() if path.suffix == '.png']",
}
USES_OF_NOTHING = {
    "sampler": "DataLoader(paths, shuffle=True)",
    "stack": "x = torch.stack([torch.ones(2) for path in paths])",
    "cat": "parts = []\nfor batch in DataLoader(paths):\n    parts.append(batch)\nx = torch.cat(parts)",
    "index": "paths[0]",
    "mean": "def mean(total, items):\n    return total / len(items)\nmean(0, paths)",
    "first batch": "next(iter(DataLoader(paths)))",
    "reduction": "torch.tensor([len(path) for path in paths]).max()",
    "data set": (
        "class Photos(Dataset):\n    def __init__(self, found): self.files = found\n"
        "    def __len__(self): return len(self.files)\n"
        "photos = Photos(paths)\ntorch.utils.data.random_split(photos, [8, 2])"
    ),
}
SEARCHING = "import glob, os\nfrom pathlib import Path\n"


@pytest.mark.parametrize("kind", OWN_ERRORS)
def test_a_word_in_the_programs_error_does_not_mean_a_missing_gpu(bench, kind):
    bench.configure(device="simulated")
    trace = bench.trace(f"if torch.cuda.is_available():\n    {OWN_ERRORS[kind]}").trace
    assert (trace.status, trace.device) == ("partial", "simulated")
    assert not isinstance(trace.ending, NeedsGpu | NoDevice)


@pytest.mark.parametrize("kind", NEEDS_A_GPU)
def test_what_needs_a_real_gpu_is_traced_on_the_cpu(bench, kind):
    bench.configure(device="simulated")
    bench.write("def launch():\n    raise OSError('no luck')", "site-packages/pycuda.py", prelude="")
    report = bench.trace(f"""
        import sys
        sys.path.append("site-packages")
        def extension():
            # Like native code, `throw` raises with no `raise` of Python's.
            (thrower := (item for item in ())).close()
            thrower.throw(RuntimeError("x must be a CUDA tensor"))
        torch.ones(1)
        if torch.cuda.is_available():
            {NEEDS_A_GPU[kind]}
    """)
    assert (report.trace.status, report.trace.device) == ("complete", "cpu"), report.reason
    assert "devices, since it ran on the CPU" in [item.what for item in report.unchecked]


@pytest.mark.parametrize(
    ("code", "device"),
    [
        ("x = torch.ones(3).to('mps')", "MPS"),
        ("torch.ones(3, device='mps')", "MPS"),
        ("nn.Linear(1, 1).to(torch.device('xla'))", "XLA"),
        ("torch.ones(3).xpu()", "XPU"),
        ("x = torch.ones(3).to('hpu')", "HPU"),
        ("x = torch.ones(3).to('npu')", "NPU"),
        ("torch.set_default_device('mps'); nn.Linear(1, 1)", "MPS"),
    ],
)
def test_an_accelerator_that_is_not_here_is_a_reason(bench, code, device):
    report = bench.trace(code)
    assert report.findings == ()
    assert report.reason == f"stopped at main.py:6: this machine has no {device} device"


def test_a_misspelled_device_is_a_finding_and_any_gpu_is_simulated(bench):
    bench.configure(device="simulated")
    bench.traced("x = torch.ones(3).to('cdua')  # <- torch-error")
    bench.traced("torch.ones(3).to(f'cuda:{3 + 4}').sum()")


@pytest.mark.parametrize(
    ("search", "use"),
    [(search, "sampler") for search in EMPTY_SEARCHES] + [("glob", use) for use in USES_OF_NOTHING][1:],
)
def test_a_search_that_finds_no_files_is_a_reason(bench, search, use):
    bench.write("", "photos/.gitkeep", prelude="")
    bench.write("", "photos/README.md", prelude="")
    report = bench.trace(f"{SEARCHING}{EMPTY_SEARCHES[search]}\n{USES_OF_NOTHING[use]}")
    assert report.findings == ()
    assert isinstance(report.trace.ending, NoFiles), report.reason
    assert "no files were found at `photos" in report.reason or search == "walk"


@pytest.mark.parametrize(
    "code",
    [
        "resume = glob.glob('runs/*.pt')\nparts = []\nx = torch.cat(parts)",
        "paths = glob.glob('*.py')\nDataLoader(paths[5:], shuffle=True)",
        "paths = glob.glob('runs/*.pt')\ntorch.ones(len(paths) + 2) @ torch.ones(3)",
    ],
)
def test_the_programs_own_fault_beside_a_search_is_a_finding(bench, code):
    report = bench.trace(SEARCHING + code)
    assert isinstance(report.trace.ending, Raised)
    assert [finding.severity for finding in report.findings] == ["error"]


@pytest.mark.parametrize("loader", ["AutoTokenizer", "GPT2Tokenizer"])
def test_a_tokenizer_that_is_not_cached_is_a_reason(bench, loader):
    report = bench.trace(f"""
        import transformers
        tokenizer = transformers.{loader}.from_pretrained("openai-community/gpt2", cache_dir="empty")
        tokenizer("hello", return_tensors="pt")["input_ids"].max()
    """)
    if "No module named 'transformers'" in report.reason:
        pytest.skip("needs transformers")
    assert report.findings == ()
    assert "main.py:7" in report.reason and "tokenizer" in report.reason
