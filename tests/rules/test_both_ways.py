"""Variants of each fault, and their correct look-alikes, through `check` and through a trace."""

import textwrap

import pytest

SETUP = """\
model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.2), nn.Linear(8, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(6, 4), torch.randint(3, (6,))
"""
STEP = "loss = F.cross_entropy(model(x), y)"


def loop(*lines, before=""):
    return f"{before}\nfor step in range(4):\n" + textwrap.indent("\n".join(lines), "    ")


CLEAR, BACKWARD, UPDATE = "optimizer.zero_grad()", "loss.backward()", "optimizer.step()"
TRAIN = (CLEAR, STEP, BACKWARD, UPDATE)
CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 1)"
SCHEDULER = "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)"
SCALER = "scaler = torch.amp.GradScaler('cpu')"
SCALED = (CLEAR, STEP, "scaler.scale(loss).backward()")
EVALUATE = "with torch.no_grad():\n    error = F.cross_entropy(model(x), y)"

FAULTS = {
    "step before backward": loop(CLEAR, STEP, f"{UPDATE}  # <- training-order", BACKWARD),
    "clip after the step": loop(*TRAIN, f"{CLIP}  # <- training-order"),
    "scheduler first": loop("scheduler.step()  # <- training-order", *TRAIN, before=SCHEDULER),
    "clip while scaled": loop(
        *SCALED, f"{CLIP}  # <- training-order", "scaler.step(optimizer)", "scaler.update()", before=SCALER
    ),
    "clipped and never stepped": loop(CLEAR, STEP, f"{BACKWARD}  # <- missing-step", CLIP),
    "step commented out": loop(CLEAR, STEP, f"{BACKWARD}  # <- missing-step", f"# {UPDATE}"),
    "backward commented out": loop(CLEAR, STEP, f"# {BACKWARD}", f"{UPDATE}  # <- missing-backward"),
    "result dropped by a conditional": "y.unsqueeze(1) if y.dim() == 1 else y  # <- discarded-result",
    "result dropped with a flag": "x.to(torch.half, non_blocking=True)  # <- discarded-result",
    "cleared only once": loop(STEP, f"{BACKWARD}  # <- missing-zero-grad", UPDATE, before=CLEAR),
    "left in eval mode": loop(*TRAIN, "model.eval()  # <- wrong-mode", EVALUATE),
    "list of losses": loop(*TRAIN, "history.append(loss)  # <- graph-kept", before="history = []"),
    "detached term": loop(
        CLEAR,
        STEP,
        "extra = model(x).square().mean()",
        "loss = loss + 0.1 * extra.detach()  # <- graph-cut",
        BACKWARD,
        UPDATE,
    ),
    "term as a number": loop(
        CLEAR,
        STEP,
        "extra = model(x).square().mean()",
        "loss = loss + extra.item()  # <- graph-cut",
        BACKWARD,
        UPDATE,
    ),
    "rewrapped loss": loop(
        CLEAR, STEP, "loss = torch.tensor(loss.item(), requires_grad=True)  # <- graph-cut", BACKWARD, UPDATE
    ),
    "computed before the loop": loop(
        CLEAR,
        "loss = F.cross_entropy(scores, y)",
        BACKWARD,
        UPDATE,
        before="scores = model(x).tanh()  # <- freed-graph",
    ),
    "carried pair of states": loop(
        "out, state = rnn(x[None], state)  # <- freed-graph",
        "out.sum().backward()",
        before="rnn, state = nn.LSTM(4, 4), None",
    ),
    "sigmoid layer before logits loss": (
        "head = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())  # <- double-activation\n"
        "loss = nn.BCEWithLogitsLoss()(head(x).squeeze(1), torch.ones(6))"
    ),
    "probabilities into nll": "loss = F.nll_loss(model(x).softmax(1), y)  # <- raw-scores-into-loss",
    "broadcast metric": "hits = (model(x).argmax(1, keepdim=True) == y).sum()  # <- silent-broadcast",
}
CORRECT = {
    "accumulation": loop(STEP, BACKWARD, "if step % 2:", f"    {UPDATE}", f"    {CLEAR}"),
    "cleared on the model": loop(STEP, BACKWARD, CLIP, UPDATE, "model.zero_grad()"),
    "cleared by hand": loop("for p in model.parameters():", "    p.grad = None", STEP, BACKWARD, UPDATE),
    "cleared in a helper": loop(
        "reset(optimizer)", STEP, BACKWARD, UPDATE, before="def reset(o):\n    o.zero_grad()"
    ),
    "scaler": loop(
        *SCALED,
        "scaler.unscale_(optimizer)",
        CLIP,
        "scaler.step(optimizer)",
        "scaler.update()",
        before=SCALER,
    ),
    "closure": (
        "optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)\n"
        f"def closure():\n    {CLEAR}\n    {STEP}\n    {BACKWARD}\n    return loss"
        + loop("optimizer.step(closure)")
    ),
    "modes switched": loop(
        "model.train()", *TRAIN, "scheduler.step()", "model.eval()", EVALUATE, before=SCHEDULER
    ),
    "losses summed for one backward": loop(STEP, "total = total + loss", before="total = 0")
    + "\ntotal.backward()",
    "straight-through": loop(CLEAR, STEP, "loss = loss - loss.detach() + 1", BACKWARD, UPDATE),
    "zeroed in place": loop(STEP, BACKWARD, UPDATE, "for p in model.parameters():\n    p.grad.data.zero_()"),
    "updated by hand": loop(
        CLEAR, STEP, BACKWARD, CLIP, "for p in model.parameters():\n    p.data.sub_(0.1 * p.grad)"
    ),
    "activated in place": "F.relu(x, True)\nF.dropout(x, 0.5, inplace=True)",
    "result tested": "x[0, 0].abs() and print('not zero')",
    "modules moved in a comprehension": "[layer.to('cpu') for layer in model]",
    "pairwise": "gaps = (model(x)[:, 0][:, None] - y).abs().mean()",
    "module moved in place": "model.to('cpu')\nmodel.float()",
    "caught failure": "try:\n    model(torch.ones(2, 9))\nexcept RuntimeError:\n    pass",
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_found_both_ways_and_its_fix_works(bench, case):
    bench.checked(SETUP + FAULTS[case])
    (finding,) = bench.traced(SETUP + FAULTS[case])
    assert finding.origin == "trace"
    assert "broadcast" in case or finding.fixes[0].verified


@pytest.mark.parametrize("case", CORRECT)
def test_correct_code_is_quiet_both_ways(bench, case):
    assert bench.checked(SETUP + CORRECT[case]) == bench.traced(SETUP + CORRECT[case]) == []


@pytest.mark.parametrize(
    "statement",
    [
        "x.dim() == 2 and x.unsqueeze(0)",
        "x.dim() == 3 or x.unsqueeze(0)",
        "print(x.shape), x.unsqueeze(0)",
        "[row.unsqueeze(0) for row in (x, x)]",
        "{name: x.unsqueeze(0) for name in 'ab'}",
        "None if x.dim() == 3 else (x.unsqueeze(0), 1)",
    ],
)
def test_a_result_is_thrown_away_inside_an_expression(bench, statement):
    code = f"{SETUP}{statement}  # <- discarded-result"
    (inferred,), (observed,) = bench.checked(code), bench.traced(code)
    assert (observed.origin, inferred.fixes, observed.fixes) == ("trace", (), ())


LOOK_ALIKES = {
    "comment after the header": """
        class Net(nn.Module):
            def __init__(self):  # no arguments
                super().__init__()
                self.layer = nn.Linear(4, 1)
    """,
    "size assigned along with the weight": """
        layer = nn.Linear(4, 2)
        layer.weight, layer.bias = nn.Parameter(torch.ones(3, 4)), None
        layer.out_features = 3
    """,
    "a list that is annotated as int": """
        def scaled(x, sizes: int):
            return torch.tensor(sizes)[None, :] * x
    """,
}


@pytest.mark.parametrize("case", LOOK_ALIKES)
def test_look_alikes_are_quiet_in_the_source(bench, case):
    assert bench.checked(LOOK_ALIKES[case]) == []
