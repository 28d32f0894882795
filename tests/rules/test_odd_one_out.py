"""What works elsewhere in a run is cleared, and a fix says a size or a dtype in the program's own words."""

import textwrap

import pytest

from tests.rules.faults import MARK


def net(built, forward, data="torch.ones(5, 6)", parameters="", arguments=""):
    built, forward = (
        textwrap.indent(textwrap.dedent(part).strip("\n"), " " * 8) for part in (built, forward)
    )
    return (
        f"class Net(nn.Module):\n    def __init__(self, {parameters}):\n        super().__init__()\n{built}\n"
        f"    def forward(self, x):\n{forward}\nNet({arguments})({data})\n"
    )


# Each has the text that its first fix writes, or None if it has no fix.
SHAPES = {
    "one use of an argument": (
        net(
            """
            self.body = nn.Linear(6, wide)
            self.neck = nn.Linear(wide, narrow)
            self.head = nn.Linear(wide, 3)  # <- shape-mismatch
            """,
            "return self.head(self.neck(self.body(x)))",
            parameters="wide, narrow",
            arguments="24, 10",
        ),
        "nn.Linear(narrow, 3)",
    ),
    "one use of a config value, as an output": (
        """
        cfg = {"model": 8, "inner": 20}
        up = nn.Linear(cfg["model"], cfg["inner"])
        down = nn.Linear(cfg["inner"], cfg["inner"])  # <- shape-mismatch
        x = nn.Linear(3, cfg["model"])(torch.ones(5, 3))
        x = x + down(up(x))
        """,
        'nn.Linear(cfg["inner"], cfg["model"])',
    ),
    "a width that has no name": (
        """
        wide = 24
        body, x = nn.Linear(wide, wide), torch.ones(5, wide)
        neck = nn.Linear(wide, 10)
        head = nn.Linear(wide, 3)  # <- shape-mismatch
        head(neck(body(x)))
        """,
        "nn.Linear(neck.out_features, 3)",
    ),
    "a definition that no layer has proven": (
        """
        def build(features):
            return nn.Sequential(nn.Linear(features, 4), nn.Linear(4, features))
        model = build(10)  # <- shape-mismatch
        model(torch.ones(5, 12))
        """,
        "build(12)",
    ),
    "data for a layer that has worked": (
        """
        latent, pixels = 4, 9
        maker = nn.Linear(latent, pixels)
        maker(torch.randn(5, latent))
        noise = torch.randn(5, pixels)  # <- shape-mismatch
        maker(noise)
        """,
        "noise = torch.randn(5, latent)",
    ),
    "a layer that has only seen its own number": (
        """
        def build(channels):
            return nn.Conv2d(2, channels, 1), nn.Conv2d(channels, 2, 1)
        maker, judge = build(3)  # <- shape-mismatch
        judge(maker(torch.ones(5, 2, 7, 7)))
        judge(torch.tensor([[[[0.0] * 7] * 7]] * 5))
        """,
        "build(1)",
    ),
    "two that each work elsewhere": (
        """
        first, second = nn.Linear(6, 4), nn.Linear(4, 2)
        x = torch.ones(5, 6)
        print(second(first(x)))
        print(second(x))  # <- shape-mismatch
        """,
        None,
    ),
    "the argument that differs between two calls": (
        """
        critic, actor = nn.Linear(8, 1), nn.Linear(6, 2)
        def value(state, action):
            return critic(torch.cat([state, action], 1))
        state = torch.ones(5, 6)
        value(state, actor(state))
        value(state, state)  # <- shape-mismatch
        """,
        None,
    ),
    "a picture of another size, far before the layer": (
        """
        model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 2))
        model(torch.ones(5, 1, 8, 8))
        photo = F.interpolate(torch.ones(1, 1, 30, 30), size=(12, 12))  # <- shape-mismatch
        model(photo)
        """,
        None,
    ),
    "a split that differs from the product": (
        """
        widen, up = nn.Linear(3, 8 * 2 * 2), nn.ConvTranspose2d(8, 1, 2)
        maps = widen(torch.ones(5, 3)).view(-1, 2, 4, 4)  # <- shape-mismatch
        up(maps)
        """,
        "view(-1, 8, 2, 2)",
    ),
    "a state with the size of the input": (
        net(
            """
            self.features, self.hidden = features, hidden
            self.rnn = nn.GRU(features, hidden)
            """,
            """
            start = torch.zeros(1, x.size(1), self.features)  # <- shape-mismatch
            return self.rnn(x, start)
            """,
            data="torch.ones(7, 5, 6)",
            parameters="features, hidden",
            arguments="6, 9",
        ),
        "x.size(1), self.hidden)",
    ),
    "a helper that builds many layers": (
        """
        def block(width, out):
            return nn.Sequential(nn.Linear(width, out), nn.ReLU())
        model = nn.Sequential(block(2, 3), block(3, 4), block(4, 6), block(6, 7), block(7, 8), block(8, 9))
        last = block(12, 2)  # <- shape-mismatch
        last(model(torch.ones(5, 2)))
        """,
        "block(9, 2)",
    ),
    "a result that is dropped": (
        net(
            "self.first, self.second = nn.Linear(6, 8), nn.Linear(8, 2)",
            """
            out = self.first(x).relu()
            out = self.second(x)  # <- shape-mismatch
            return out
            """,
        ),
        "self.second(out)",
    ),
    "a result that is kept for later": (
        net(
            """
            self.skip = nn.Linear(6, 8)
            self.main = nn.Linear(8, 8)  # <- shape-mismatch
            """,
            """
            skip = self.skip(x)
            out = self.main(x)
            return out + skip
            """,
        ),
        "self.main = nn.Linear(6, 8)",
    ),
    "a layer that is called twice, for its neighbour": (
        net(
            """
            self.fc1 = nn.Linear(6, 8)
            self.bn1 = nn.BatchNorm1d(8)
            self.fc2 = nn.Linear(8, 4)
            self.bn2 = nn.BatchNorm1d(4)
            """,
            """
            x = self.bn1(self.fc1(x))
            return self.bn1(self.fc2(x))  # <- shape-mismatch
            """,
        ),
        "self.bn2(self.fc2(x))",
    ),
    "a block that is skipped": (
        net(
            """
            self.stem = nn.Linear(6, 8)
            self.block = nn.Sequential(nn.Linear(8, 12), nn.ReLU())
            self.head = nn.Linear(12, 2)
            """,
            "return self.head(self.stem(x))  # <- shape-mismatch",
        ),
        "self.head(self.block(self.stem(x)))",
    ),
    "features that are pooled away": (
        """
        steps = nn.Linear(3, 12)(torch.ones(5, 7, 3))
        pooled = torch.amax(steps, -1)  # <- shape-mismatch
        nn.Linear(12, 2)(pooled)
        """,
        "torch.amax(steps, 1)",
    ),
    "steps that happen to be as many as a layer takes": (
        """
        pooled = nn.Linear(3, 12)(torch.ones(5, 7, 3)).mean(1)
        head = nn.Linear(7, 2)  # <- shape-mismatch
        head(pooled)
        """,
        "nn.Linear(12, 2)",
    ),
    "features that are indexed away": (
        """
        steps = nn.Linear(3, 12)(torch.ones(5, 7, 3))
        first = steps[..., 0]  # <- shape-mismatch
        nn.Linear(12, 2)(first)
        """,
        "steps[:, 0]",
    ),
    "a join along the batch": (
        """
        left, right = torch.ones(5, 6), torch.ones(5, 6)
        both = torch.cat([left, right])  # <- shape-mismatch
        nn.Linear(12, 2)(both)
        """,
        "torch.cat([left, right], dim=1)",
    ),
    "a join of two widths along the batch": (
        """
        x = torch.ones(5, 6)
        text, image = nn.Linear(6, 8)(x), nn.Linear(6, 3)(x)
        both = torch.cat([text, image], 0)  # <- shape-mismatch
        """,
        "torch.cat([text, image], 1)",
    ),
    "a layer that is too narrow for a join": (
        """
        def join(x, hidden):
            left = nn.Linear(6, hidden)(x)
            return nn.Linear(hidden, 2)(torch.cat([left, left], 1))  # <- shape-mismatch
        join(torch.ones(5, 6), 8)
        """,
        "nn.Linear(hidden * 2, 2)",
    ),
    "a reshape that breaks up the samples": (
        """
        rows = torch.ones(5, 4, 6).reshape(-1, 6)  # <- shape-mismatch
        nn.Linear(24, 2)(rows)
        """,
        "torch.ones(5, 4, 6).flatten(1)",
    ),
    "a permute that a layer needed": (
        """
        x = torch.ones(5, 7, 3).permute(0, 2, 1)
        x = nn.Conv1d(3, 12, 1)(x)
        nn.Linear(12, 2)(x)  # <- shape-mismatch
        """,
        "(x.transpose(1, 2))",
    ),
    "a height that equals the channels": (
        """
        first = nn.Conv2d(3, 6, 1)
        second = nn.Conv2d(8, 4, 1)  # <- shape-mismatch
        second(first(torch.ones(2, 3, 8, 8)))
        """,
        "nn.Conv2d(6, 4, 1)",
    ),
    "a term of a sum": (
        """
        def build(state, extra):
            return nn.Linear(state + extra, 1)  # <- shape-mismatch
        build(8, 3)(torch.cat([torch.ones(5, 16), torch.ones(5, 3)], 1))
        """,
        "nn.Linear(state * 2 + extra, 1)",
    ),
    "a product with a name in it": (
        """
        channels = 6
        head = nn.Linear(channels * 5 * 5, 2)  # <- shape-mismatch
        head(nn.Conv2d(1, channels, 3)(torch.ones(2, 1, 9, 9)).flatten(1))
        """,
        "nn.Linear(channels * 7 * 7, 2)",
    ),
    "a literal where the other side has a name": (
        """
        depth = 3
        start = torch.zeros(1, 5, 4)  # <- shape-mismatch
        nn.GRU(2, 4, depth)(torch.ones(7, 5, 2), start)
        """,
        "torch.zeros(depth, 5, 4)",
    ),
    "a size that only a tensor has": (
        """
        def centred(x, names):
            offsets = torch.ones(len(names))  # <- shape-mismatch
            return x * offsets
        centred(nn.Linear(2, 6)(torch.ones(5, 2)).softmax(1) @ torch.tensor([[1.0] * 7] * 6), "abc")
        """,
        "torch.ones(x.size(1))",
    ),
}


@pytest.mark.parametrize("case", SHAPES)
def test_the_odd_one_out_is_blamed(bench, case):
    code, written = SHAPES[case]
    (finding,) = bench.traced(code)
    if written is None:
        assert finding.fixes == ()
    else:
        assert written in bench.fixed(finding) and finding.fixes[0].verified


@pytest.mark.parametrize(
    "case", ["one use of an argument", "a result that is dropped", "a join along the batch"]
)
def test_check_blames_it_too(bench, case):
    code, written = SHAPES[case]
    (finding,) = bench.checked(code)
    assert written in bench.fixed(finding)


def test_a_definition_that_works_elsewhere_is_never_changed(bench):
    (finding,) = bench.traced(SHAPES["one use of an argument"][0])
    assert {edit.span.line for fix in finding.fixes for edit in fix.edits} == {finding.span.line}
    assert not any(edit.text.isdigit() or "Lazy" in edit.text for fix in finding.fixes for edit in fix.edits)


PICTURES = """
    import io
    from PIL import Image
    def load(mode):
        Image.new(mode, (6, 5)).save(file := io.BytesIO(), format="PNG")
        picture = Image.open(file)  # <- shape-mismatch
        return torch.from_numpy(np.atleast_3d(np.array(picture))).permute(2, 0, 1)[None] / 255
    conv = nn.Conv2d(3, 2, 1)
    for mode in {modes}:
        conv(load(mode))
"""


@pytest.mark.parametrize("modes", [["RGBA"], ["RGB", "L"]])
def test_a_picture_is_converted_where_it_is_opened(bench, modes):
    (finding,) = bench.traced(PICTURES.format(modes=modes))
    assert 'Image.open(file).convert("RGB")' in bench.fixed(finding) and finding.fixes[0].verified


OTHERS = {
    "a second pass after the weights were moved by hand": (
        """
        model, x = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.ones(5, 3)
        out = model(x)
        out.sum().backward()
        with torch.no_grad():
            for weight in model.parameters():
                weight.add_(weight.grad)
        second = out.square().sum()  # <- freed-graph
        second.backward()
        """,
        "second = model(x).square().sum()",
    ),
    "lists that are never cleared": (
        """
        policy = nn.Linear(4, 2)
        optimizer, scores, rewards, totals = torch.optim.SGD(policy.parameters(), lr=0.1), [], [], []
        for episode in range(3):
            for step in range(2):
                scores.append(policy(torch.randn(4)).log_softmax(0)[0])  # <- freed-graph
                rewards.append(1.0)
            optimizer.zero_grad()
            (torch.stack(scores) * torch.tensor(rewards)).sum().backward()
            optimizer.step()
            totals.append(sum(rewards))
        """,
        "totals.append(sum(rewards))\n    scores.clear()\n    rewards.clear()\n",
    ),
    "an agent's list of pairs": (
        """
        class Agent:
            def __init__(self):
                self.net, self.saved = nn.Linear(4, 2), []
                self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)
            def act(self):
                score = self.net(torch.randn(4)).log_softmax(0)[0]
                self.saved.append((score, 1.0))  # <- freed-graph
        def learn(agent):
            agent.optimizer.zero_grad()
            sum(score * reward for score, reward in agent.saved).backward()
            agent.optimizer.step()
        agent = Agent()
        for episode in range(3):
            agent.act()
            learn(agent)
        """,
        "agent.saved.clear()",
    ),
    "a loss from the other model": (
        """
        left = nn.Sequential(nn.Linear(4, 1))
        right = nn.Sequential(nn.Linear(4, 1))
        first, second = (torch.optim.SGD(model.parameters(), lr=0.1) for model in (left, right))
        for x in torch.randn(3, 5, 4):
            first.zero_grad()
            left(x).square().mean().backward()
            first.step()
            second.zero_grad()
            left(x).abs().mean().backward()  # <- training-order
            second.step()
        """,
        "right(x).abs()",
    ),
    "a list in a module": (
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.masks = []
                self.masks.append(torch.ones(4))  # <- device-mismatch
            def forward(self, x):
                return x * self.masks[0]
        Net().cuda()(torch.ones(4, device="cuda"))
        """,
        "self.masks[0].to(x.device)",
    ),
    "items of a batch that are left behind": (
        """
        class Rows(Dataset):
            def __init__(self):
                self.rows = torch.ones(4, 3)
            def __len__(self):
                return 4
            def __getitem__(self, at):
                return {"left": self.rows[at], "right": self.rows[at]}
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(3, 2)
            def forward(self, data):
                return self.fc(data["left"]) + self.fc(data["right"])
        device = torch.device("cuda")
        net = Net().to(device)
        for batch in DataLoader(Rows(), batch_size=2):
            net(batch)  # <- device-mismatch
        """,
        'batch["right"] = batch["right"].to(device)',
    ),
    "a mask for a model in half precision": (
        """
        def mixed(x):
            weights = torch.eye(3)  # <- dtype-mismatch
            return x @ weights
        mixed(torch.ones(2, 3, dtype=torch.bfloat16))
        """,
        "torch.eye(3, dtype=x.dtype)",
    ),
}


@pytest.mark.parametrize("case", OTHERS)
def test_other_faults_are_blamed_where_they_differ(bench, case):
    code, written = OTHERS[case]
    bench.configure(device="simulated")
    (finding,) = bench.traced(code)
    assert written in MARK.sub("", bench.fixed(finding)) and finding.fixes[0].verified


def test_an_optimizer_may_idle_while_the_loss_trains_another_model(bench):
    assert not bench.traced("""
        models = [nn.Linear(4, 1), nn.Linear(4, 1)]
        optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
        for x in torch.randn(3, 5, 4):
            for optimizer in optimizers:
                optimizer.zero_grad()
            models[1](x).square().mean().backward()
            for optimizer in optimizers:
                optimizer.step()
    """)
