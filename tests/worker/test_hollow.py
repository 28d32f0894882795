"""Models of many gigabytes, traced with hollow tensors."""

import textwrap

import pytest

# 25 GB of weights.
MODEL = """\
class Tower(nn.Module):
    def __init__(self, width=16384):
        super().__init__()
        self.embed = nn.Embedding(50_000, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(20))
        self.head = nn.Linear(width, 1000)

    def forward(self, tokens):
        x = self.norm(self.embed(tokens))
        for layer in self.layers:
            x = x + F.gelu(layer(x))
        heads = x.unflatten(-1, (16, -1)).transpose(1, 2)
        x = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)
        return self.head(x)


device = "cuda" if torch.cuda.is_available() else "cpu"
model = Tower().to(device)
tokens = torch.randint(0, 1000, (2, 32), device=device)
"""
WIDE = "wide = nn.Linear(50_000, 50_000)\n"


def errors(report):
    return [(item.rule, item.message) for item in report.findings if item.severity != "hint"]


@pytest.mark.parametrize("device", ["cpu", "simulated"])
@pytest.mark.parametrize("options", ["", "foreach=True", "fused=True"])
def test_training_steps(bench, device, options):
    bench.configure(device=device)
    steps = f"""
        optimizer = torch.optim.AdamW(model.parameters(), {options})
        for step in range(2):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                scores = model(tokens)
                loss = F.cross_entropy(scores.flatten(0, 1), tokens.flatten())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        model.eval()
        with torch.inference_mode():
            assert model(tokens).shape == (2, 32, 1000)
        assert scores.dtype == torch.bfloat16 and model.head.weight.grad.shape == (1000, 16384)
        """
    report = bench.trace(MODEL + textwrap.dedent(steps))
    trace = report.trace
    assert (trace.status, trace.device, errors(report)) == ("complete", device, []), trace.ending
    assert trace.approximate and any("hollow" in assumption for assumption in trace.assumptions)


def test_a_model_within_the_budget_keeps_its_values(bench):
    trace = bench.trace("assert nn.Linear(2048, 2048)(torch.ones(256, 2048)).std() > 0.1").trace
    assert (trace.status, trace.approximate, trace.assumptions) == ("complete", False, [])


@pytest.mark.parametrize(
    "program",
    ["[nn.Linear(2048, 2048) for _ in range(30)]", "held = [torch.ones(2**24) for _ in range(100)]"],
)
def test_many_small_allocations(bench, program):
    bench.configure(memory_limit=1200, timeout=600)
    trace = bench.trace(program).trace
    assert (trace.status, trace.approximate) == ("complete", True), trace.ending


def test_models_that_are_dropped_do_not_add_up(bench):
    bench.configure(memory_limit=1200)
    trace = bench.trace("for _ in range(25):\n    layer = nn.Linear(2048, 2048)").trace
    assert (trace.status, trace.approximate) == ("complete", False), trace.ending


FAULTS = {
    "float64 into Linear": "wide(torch.from_numpy(np.ones((4, 50_000))))  # <- dtype-mismatch",
    "float64 into a convolution": """
        nn.Conv2d(64, 64, 3, groups=2)(torch.ones(8, 64, 99, 99, dtype=torch.float64))  # <- dtype-mismatch
        """,
    "float64 into LayerNorm": "nn.LayerNorm(4096)(torch.ones(999, 4096).double())  # <- dtype-mismatch",
    "size": """
        head = nn.Linear(40_000, 50_000)  # <- shape-mismatch
        head(wide(torch.ones(4, 50_000)))
        """,
    "device": "wide.cuda()(torch.ones(4, 50_000))  # <- device-mismatch",
    "overwrite": """
        y = wide(torch.ones(8, 50_000)).sigmoid()
        y += 1  # <- inplace-on-saved-tensor
        y.sum().backward()
        """,
    "overwrite by foreach": """
        y = wide(torch.ones(8, 50_000)).sigmoid()
        with torch.no_grad():
            torch._foreach_add_([y], 1)  # <- inplace-on-saved-tensor
        y.sum().backward()
        """,
    "real index": "nn.Embedding(50_000, 8192)(torch.tensor([50_000]))  # <- index-out-of-range",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_still_found(bench, fault):
    bench.configure(device="simulated")
    report = bench.trace(WIDE + textwrap.dedent(FAULTS[fault]))
    assert report.trace.approximate
    assert bench.expect(report.findings)


def test_a_fix_is_verified_with_hollow_tensors(bench):
    (finding,) = bench.traced(WIDE + FAULTS["float64 into Linear"])
    assert finding.fixes[0].verified


@pytest.mark.parametrize(("clear", "found"), [("pass", True), ("p.grad.data.zero_()", False)])
def test_whether_gradients_are_cleared(bench, clear, found):
    program = f"""
        optimizer = torch.optim.SGD(wide.parameters(), lr=0.1)
        for _ in range(3):
            wide(torch.ones(4, 50_000)).sum().backward()
            eval("optimizer.step()")  # so that only the trace can tell
            for p in wide.parameters():
                {clear}
        """
    report = bench.trace(WIDE + textwrap.dedent(program))
    assert [rule for rule, _ in errors(report)] == ["missing-zero-grad"] * found


@pytest.mark.parametrize(
    "use",
    [
        "nn.Embedding(9, 2)(y[0, :3].long() - 1)",
        "torch.multinomial(y[0, :5].abs(), 1)",
        "y[y > 0].max()",
        "z = torch.ones(6).view(int(y.argmax()), -1)",
        "z = torch.ones(6).view(y.argmax(1).tolist()[0], -1)",
        "torch.distributions.Normal(0.0, y[0, :3].abs())",
        "1 / y.sum().item()",
        "if y.mean() > 0: torch.save(y, 'best.pt')\ntorch.load('best.pt')",
        "torch.multinomial(torch.tensor(y[0, :5].abs().tolist()), 1)",
    ],
)
def test_made_up_values_give_a_reason_and_no_finding(bench, use):
    report = bench.trace(f"{WIDE}y = wide(torch.ones(4, 50_000))\n{use}")
    assert (report.trace.status, errors(report)) == ("partial", [])
    assert "hollow" in report.reason
