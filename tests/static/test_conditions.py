"""A failure is not inferred from a fact that a condition rules out, nor from another failure."""

import pytest

# How `x` is made, an op that fails on it, and conditions under which that op is safe.
FAULTS = {
    "dtype": (
        "torch.ones(5, dtype=torch.float64)",
        "torch.ones(5)[x]",
        [
            "x.dtype == torch.bool",
            "x.dtype is torch.long",
            "x.dtype in (torch.bool, torch.int64)",
            "x.dtype == other.dtype",
            "x[0].dtype == other.dtype",
            "not x.is_floating_point()",
            "not torch.is_floating_point(x)",
            "not x.dtype.is_floating_point",
            "x.type() == 'torch.LongTensor'",
            "isinstance(x, torch.LongTensor)",
            "isinstance(x, (list, np.ndarray))",
            "not torch.is_tensor(x)",
            "all(each.dtype == other.dtype for each in [x])",
        ],
    ),
    "shape": (
        "torch.ones(2, 3)",
        "x @ torch.ones(4, 4)",
        [
            "x.shape[1] == 4",
            "x.size(-1) == other",
            "x.size()[1] == other",
            "x.shape == (2, 4)",
            "x.shape[1:] == other.shape",
            "x.dim() == other",
            "x.ndim in (3, 4)",
            "3 < len(x.shape) < 6",
            "x.numel() == other",
            "width == other",
        ],
    ),
    "device": (
        "torch.ones(2, device='cuda')",
        "x.numpy()",
        [
            "not x.is_cuda",
            "x.is_cpu",
            "x.device.type == 'cpu'",
            "x.device == torch.device('cpu')",
            "x.device == other.device",
            "str(x.device) == 'cpu'",
        ],
    ),
    "gradient": (
        "torch.ones(2, requires_grad=True)",
        "x.numpy()",
        ["not x.requires_grad", "x.grad_fn is other"],
    ),
}
GUARDS = [
    "if {test}:\n        {op}",
    "if other and {test}:\n        {op}",
    "if other or {test}:\n        {op}",
    "if not ({test}):\n        pass\n    else:\n        {op}",
    "if not ({test}) or other:\n        return\n    {op}",
    "if not ({test}):\n        raise ValueError\n    {op}",
    "assert {test}, 'unfit'\n    {op}",
    "return {op} if {test} else None",
    "return {test} and {op}",
    "fits = {test}\n    if fits:\n        {op}",
    "while {test}:\n        {op}",
    "for _ in other:\n        if not ({test}):\n            continue\n        {op}",
]


def errors(bench, made, body):
    path = bench.write(f"def run(other):\n    x = {made}\n    *_, width = x.shape\n    {body}\nrun(input())")
    return [item.message for item in bench.engine.check(path) if item.severity == "error"]


@pytest.mark.parametrize("fact", FAULTS)
def test_a_guarded_op_is_quiet(bench, fact):
    made, op, tests = FAULTS[fact]
    assert errors(bench, made, op)
    bodies = [guard.format(test=test, op=op) for test in tests for guard in GUARDS]
    assert [body for body in bodies if errors(bench, made, body)] == []


@pytest.mark.parametrize(
    ("fact", "body"),
    [
        ("dtype", "if other:\n        {op}"),
        ("dtype", "if x.shape[0] == other:\n        {op}"),
        ("dtype", "if x.dtype == other.dtype:\n        print('same')\n    {op}"),
        ("dtype", "if x.dtype == torch.bool:\n        return\n    {op}"),
        ("dtype", "if isinstance(x, torch.Tensor):\n        {op}"),
        ("shape", "if x.size(0) != other:\n        return\n    {op}"),
        ("shape", "if len(x) != other:\n        return\n    {op}"),
        ("shape", "batch, _ = x.shape\n    assert batch == other\n    {op}"),
        ("shape", "assert x.dim() == 2\n    {op}"),
        ("device", "if x.is_cuda:\n        {op}"),
        ("gradient", "assert x.device == other.device\n    {op}"),
    ],
)
def test_a_condition_on_something_else_hides_nothing(bench, fact, body):
    made, op, _ = FAULTS[fact]
    assert errors(bench, made, body.format(op=op))


def test_a_known_fact_also_rules_out_what_was_derived_before_the_test(bench):
    bench.checked("""
        def is_mask(tensor):
            return tensor.dtype == torch.bool
        mask = torch.ones(2, 5)
        row = mask[0]
        if is_mask(mask):
            torch.ones(5)[row]
    """)


@pytest.mark.parametrize(
    "made",
    [
        "rate = torch.tensor(4, requires_grad=True)",
        "rate = torch.ones((), dtype=torch.long, requires_grad=True)",
        "rate = torch.tensor(4).requires_grad_()",
        "rate = torch.tensor(4); rate.requires_grad = True",
        "rate = nn.Parameter(torch.tensor(4))",
    ],
)
def test_an_integer_that_requires_grad_is_one_fault(bench, made):
    code = f"{made}  # <- dtype-mismatch\ncost = rate * rate\ncost.backward()\n"
    bench.checked(code)
    (finding,) = bench.traced(code)
    assert finding.fixes[0].verified


def test_nothing_fails_on_the_result_of_an_op_that_must_fail(bench):
    bench.checked("""
        weight = torch.ones(2, requires_grad=True)
        weight.mul_(2).numpy()  # <- inplace-on-leaf
        torch.ones(2, requires_grad=True).numpy()  # <- numpy-needs-detach
    """)


def test_nothing_is_inferred_from_the_result_of_an_op_that_failed_in_a_trace(bench):
    code = """
        scores = torch.ones(3).clamp()  # <- torch-error
        scores @ torch.ones(4, 2)
        torch.ones(2, requires_grad=True).numpy()  # <- numpy-needs-detach
    """
    path = bench.write(code)
    assert len(bench.engine.check(path)) == 2
    bench.traced(code)
    bench.expect(bench.engine.check(path))


@pytest.mark.parametrize(
    ("made", "use"),
    [
        ("torch.ones(3)", "x + torch.ones(4)"),
        ("torch.ones(3).double()", "nn.Linear(3, 1)(x)"),
        ("torch.ones(3)", "x + torch.ones(3).cuda()"),
        ("torch.ones(3, requires_grad=True)", "x.numpy()"),
    ],
)
def test_an_unknown_fact_fires_no_rule(bench, made, use):
    def faults(value):
        findings = bench.engine.check(bench.write(f"import library\nx = {value}\ny = {use}"))
        return [item.rule for item in findings if item.severity != "hint"]

    assert faults(made)
    assert not faults(f"torch.relu(library.prepare({made}))")
