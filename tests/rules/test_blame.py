"""Faults whose cause is far from the crash: each is blamed there, and its first fix works."""

import pytest

LOADER = "loader = DataLoader(TensorDataset(torch.randn(9, 4), torch.randn(9, 1)), batch_size=4)"
FAULTS = {
    "labels made for a full batch": """
        size, data, model = 4, torch.randn(10, 3), nn.Linear(3, 1)
        for start in range(0, 10, size):
            x = data[start : start + size]
            real = torch.ones(size, 1)  # <- fixed-batch-size
            F.binary_cross_entropy_with_logits(model(x), real)
    """,
    "both halves of a state": """
        class Net(nn.Module):
            def __init__(self, batch_size):
                super().__init__()
                self.batch_size, self.rnn = batch_size, nn.LSTM(2, 3, batch_first=True)
            def forward(self, x):
                hidden = torch.zeros(1, self.batch_size, 3)  # <- fixed-batch-size
                cell = torch.zeros(1, self.batch_size, 3)
                return self.rnn(x, (hidden, cell))
        net = Net(4)
        for (x,) in DataLoader(TensorDataset(torch.randn(6, 5, 2)), batch_size=4):
            net(x)
    """,
    "view that passes, before a layer that fails": """
        BATCH, head = 4, nn.Linear(8, 1)
        for (x,) in DataLoader(TensorDataset(torch.randn(6, 2, 4)), batch_size=BATCH):
            flat = x.view(BATCH, -1)  # <- fixed-batch-size
            head(flat)
    """,
    "batch norm on the last batch": f"""
        {LOADER}  # <- batch-of-one
        norm = nn.BatchNorm1d(4)
        for x, _ in loader:
            norm(x)
    """,
    "batch norm on one sample": """
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        model(torch.ones(1, 4))  # <- batch-of-one
    """,
    "size in a config dict": """
        config = {"features": 12, "classes": 2}
        head = nn.Linear(config["features"], config["classes"])  # <- shape-mismatch
        head(torch.ones(3, 16))
    """,
    "table that is short twice": """
        class Positions(nn.Module):
            def __init__(self, longest=4):  # <- shape-mismatch
                super().__init__()
                self.table = torch.zeros(longest, 2)
            def forward(self, x):
                return x + self.table[: len(x)]
        positions = Positions()
        for length in (3, 5, 7):
            positions(torch.ones(length, 2))
    """,
    "one-hot targets": """
        F.nll_loss(torch.randn(3, 4).log_softmax(1), torch.eye(4)[:3].long())  # <- shape-mismatch
    """,
    "keys from DataParallel": """
        saved = nn.DataParallel(nn.Linear(2, 2)).state_dict()
        nn.Linear(2, 2).load_state_dict(saved)  # <- checkpoint-mismatch
    """,
    "weights inside a checkpoint": """
        saved = {"epoch": 3, "model": nn.Linear(2, 2).state_dict()}
        nn.Linear(2, 2).load_state_dict(saved)  # <- checkpoint-mismatch
    """,
    "sentences of several lengths": """
        class Sentences(Dataset):
            def __len__(self):
                return 4
            def __getitem__(self, at):
                return torch.arange(at + 1), at % 2
        def main():
            for ids, labels in DataLoader(Sentences(), batch_size=2):  # <- uneven-samples
                nn.Embedding(9, 2)(ids)
        main()
    """,
    "tuple that is indexed": """
        outputs = nn.GRU(2, 3)(torch.ones(4, 1, 2))  # <- tuple-for-tensor
        last = outputs[:, -1]
    """,
    "forward inside the constructor": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                def forward(self, x):  # <- missing-forward
                    return x
        Net()(torch.ones(1))
    """,
    "module list that is called": """
        layers = nn.ModuleList([nn.Linear(2, 2), nn.ReLU()])  # <- missing-forward
        layers(torch.ones(2))
    """,
    "column looked up by label": """
        import pandas as pd
        class Rows(Dataset):
            labels = pd.Series([1, 0], index=[7, 3])
            def __len__(self):
                return 2
            def __getitem__(self, at):
                return self.labels[at]  # <- sample-not-found
        list(DataLoader(Rows()))
    """,
    "a value for each channel": """
        images = torch.rand(2, 3, 8, 8)
        mean = torch.tensor([0.5, 0.4, 0.3])
        centred = images - mean  # <- shape-mismatch
    """,
    "derivative under no_grad": """
        x = torch.ones(2, requires_grad=True)
        with torch.no_grad():  # <- graph-cut
            torch.autograd.grad(x.square().sum(), x)
    """,
    "returns against a column of values": """
        value, returns = nn.Linear(3, 1)(torch.ones(4, 3)), torch.ones(4)
        advantage = returns - value  # <- silent-broadcast
        (advantage.pow(2).mean() + (advantage.detach() * value).mean()).backward()
    """,
    "flipped array": "torch.from_numpy(np.ones((2, 2))[::-1])  # <- torch-error",
    "list of rows": "rows = torch.tensor([torch.ones(2), torch.ones(2)])  # <- torch-error",
    "unsorted lengths": """
        nn.utils.rnn.pack_padded_sequence(torch.ones(3, 2, 1), [2, 3])  # <- torch-error
    """,
    "optimizer state from before the move": """
        model = nn.Linear(2, 1)
        optimizer = torch.optim.Adagrad(model.parameters())
        model.to("cuda")  # <- device-mismatch
        model(torch.ones(2, device="cuda")).backward()
        optimizer.step()
    """,
    "encoder that attends across the batch": """
        block = nn.TransformerEncoderLayer(4, 2, 8)  # <- batch-read-as-time
        encoder = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
        last = encoder(torch.randn(3, 5, 4))[:, -1]
    """,
    "model built again after its optimizer": f"""
        {LOADER}
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        model = nn.Linear(4, 1)  # <- untrained-module
        for x, y in loader:
            optimizer.zero_grad()
            F.mse_loss(model(x), y).backward()
            optimizer.step()
    """,
}


@pytest.mark.parametrize("case", FAULTS)
def test_the_cause_is_blamed_and_the_fix_is_verified(bench, case):
    (finding,) = bench.traced(FAULTS[case])
    assert finding.fixes[0].verified
    after = bench.engine.trace(bench.write(bench.fixed(finding), prelude=""))
    assert after.trace.status == "complete", after.reason


def test_the_fault_behind_a_fixed_one_is_reported_as_following_it(bench):
    first, second = bench.traced("""
        rows = eval("np.ones((3, 4))")
        x = torch.from_numpy(rows)  # <- dtype-mismatch
        scores = nn.Linear(4, 2)(x)
        labels = torch.tensor(eval("[1, 2, 2]"))  # <- index-out-of-range
        F.cross_entropy(scores, labels)
    """)
    assert (first.follows, second.follows) == (None, first.span)
    assert "after the fix at main.py" in second.message
    both = bench.engine.source(first.span.path).edited([*first.fixes[0].edits, *second.fixes[0].edits])
    assert bench.engine.trace(bench.write(both.text, prelude="")).trace.status == "complete"


def test_the_number_of_samples_is_never_changed_to_fit(bench):
    (finding,) = bench.traced("""
        x = torch.randn(8, 3)
        maps = torch.randn(8, 2, 5, 3)  # <- shape-mismatch
        gaps = maps - x
    """)
    assert all("change 8" not in fix.title for fix in finding.fixes)


TRAINING = """
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 5, 4):
        optimizer.zero_grad()
        other(model(x)).square().mean().backward()
        optimizer.step()
"""
CORRECT = {
    "time first from a collate_fn": """
        rnn, rows = nn.GRU(2, 3), [torch.ones(length, 2) for length in (5, 7, 6, 9)]
        for x in DataLoader(rows, batch_size=2, collate_fn=nn.utils.rnn.pad_sequence):
            last = rnn(x)[0][-1]
    """,
    "batch moved for the layer": """
        rnn = nn.GRU(2, 3)
        for x in DataLoader(torch.ones(6, 5, 2), batch_size=3):
            last = rnn(x.transpose(0, 1))[0].transpose(0, 1)[:, -1]
    """,
    "ranking of all pairs": """
        scores = nn.Linear(3, 4)(torch.ones(5, 3))
        gaps = scores.gather(1, torch.zeros(5, 1).long()) - scores.amax(1)
        gaps.relu().mean().backward()
    """,
    "copy that stays fixed": "    import copy\n    model = nn.Linear(4, 4)\n    other = copy.deepcopy(model)"
    + TRAINING,
    "module in eval mode": "    model = nn.Linear(4, 4)\n    other = nn.Linear(4, 4).eval()" + TRAINING,
    "only the head trained": """
        whole = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(whole[1].parameters(), lr=0.1)
        for x in torch.randn(3, 5, 4):
            optimizer.zero_grad()
            whole(x).mean().backward()
            optimizer.step()
    """,
}


@pytest.mark.parametrize("case", CORRECT)
def test_correct_code_is_quiet(bench, case):
    assert bench.traced(CORRECT[case]) == []
