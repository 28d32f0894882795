"""The public surface as it was released. These tests may gain lines, and must not lose or change any."""

# One error with related places and a safe fix, which `check` and a trace both find.
FAULTY = "import torch\nweight = torch.ones(2, requires_grad=True)\nweight.numpy()\n"
FIXED = FAULTY.replace("weight.numpy", "weight.detach().numpy")
ERROR = "numpy-needs-detach"
MODEL = """\
import torch
class Net(torch.nn.Module):
    def __init__(self, width=3):
        super().__init__()
        self.head = torch.nn.Linear(4, width)
    def forward(self, x):
        logits = self.head(x)
        return logits
"""


def assert_has(actual, expected, where="$"):
    """Keys and items may be added. A type stands for any value of it; a listed item must match some item."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{where} is {actual!r}"
        for key, value in expected.items():
            assert key in actual, f"{where} has lost `{key}`"
            assert_has(actual[key], value, f"{where}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{where} is {actual!r}"
        for item in expected:
            misses = [_miss(candidate, item, f"{where}[{at}]") for at, candidate in enumerate(actual)]
            assert None in misses, misses or f"{where} is empty"
    elif isinstance(expected, type):
        assert type(actual) is expected, f"{where} is {actual!r}, and no {expected.__name__}"
    else:
        assert (type(actual), actual) == (type(expected), expected), (
            f"{where} is {actual!r}, not {expected!r}"
        )


def _miss(actual, expected, where):
    try:
        assert_has(actual, expected, where)
    except AssertionError as error:
        return str(error)
    return None
