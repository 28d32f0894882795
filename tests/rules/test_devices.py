"""Device and index faults under simulated CUDA: each is blamed on its cause, and its fix works."""

import pytest

FAULTS = {
    "bare cuda() beside another GPU": """
        device = torch.device("cuda:1")
        model = nn.Linear(4, 2).to(device)
        x = torch.randn(3, 4).cuda()  # <- device-mismatch
        model(x)
    """,
    "CPU table read with CUDA indices": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.table = torch.randn(5, 2)  # <- device-mismatch
            def forward(self, ids):
                return self.table[ids]
        Net().cuda()(torch.tensor([1, 2]).cuda())
    """,
    "legacy type that moves back": """
        model = nn.Linear(4, 2).cuda()
        x = torch.ones(3, 4).cuda()
        x = x.type(torch.FloatTensor)  # <- device-mismatch
        model(x)
    """,
    "legacy constructor in forward": """
        class Net(nn.Module):
            def forward(self, x):
                noise = torch.FloatTensor(x.size()).normal_()  # <- device-mismatch
                return x + noise
        Net()(torch.ones(3, device="cuda"))
    """,
    "discarded move": """
        model, x = nn.Linear(4, 2).to("cuda"), torch.ones(3, 4)
        x.to("cuda")  # <- discarded-result
        model(x)
    """,
    "lengths of a packed sequence": """
        x, lengths = torch.ones(3, 2, 1).cuda(), torch.tensor([2, 3]).cuda()
        nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)  # <- needs-cpu
    """,
    "integer product": """
        edges = torch.eye(3).long().cuda()
        edges @ edges  # <- unsupported-on-cuda
    """,
    "tensors on the GPU in a worker": """
        data = torch.randn(8, 2).cuda()
        class Rows(Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, at):
                return data[at] * 2  # <- cuda-in-forked-worker
        for batch in DataLoader(Rows(), num_workers=1):
            pass
    """,
    "table too small": """
        table = nn.Embedding(10, 4).cuda()  # <- index-out-of-range
        table(torch.tensor([0, 12]).cuda())
    """,
    "labels from one": """
        labels = torch.arange(1, 4)  # <- index-out-of-range
        F.cross_entropy(torch.randn(3, 3).cuda(), labels.cuda())
    """,
    "more classes than outputs": """
        head = nn.Linear(4, 3)  # <- index-out-of-range
        F.cross_entropy(head(torch.randn(5, 4)), torch.arange(5))
    """,
    "padding label": """
        rows = [torch.tensor([0, 2]), torch.tensor([1])]
        labels = nn.utils.rnn.pad_sequence(rows, True, -1)  # <- index-out-of-range
        nn.CrossEntropyLoss()(torch.randn(4, 3), labels.flatten())
    """,
    "subscript with an offset": """
        rows = torch.arange(4, device="cuda")
        later = rows + 1  # <- index-out-of-range
        torch.ones(2, 4, device="cuda")[..., later]
    """,
    "one_hot": """
        F.one_hot(torch.arange(5).cuda(), 3)  # <- index-out-of-range
    """,
    "binary target of pixels": """
        mask = torch.tensor([0.0, 255.0])  # <- index-out-of-range
        F.binary_cross_entropy(torch.rand(2), mask)
    """,
}
CORRECT = {
    "ignored label": "F.cross_entropy(torch.randn(2, 3).cuda(), torch.tensor([-100, 2]).cuda())",
    "negative subscript": "torch.ones(2, 3).cuda()[:, torch.tensor([-3, 2])]",
    "mask before an index": "torch.ones(2, 2, 9)[torch.eye(2).bool(), torch.tensor([8])]",
    "spawned workers": """
        data = TensorDataset(torch.ones(4).cuda())
        list(DataLoader(data, num_workers=1, multiprocessing_context="spawn"))
    """,
    "overflow in the first scaled steps": """
        model = nn.Linear(4, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        scaler = torch.amp.GradScaler()
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = model(torch.ones(8, 4).cuda()).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
    """,
}


@pytest.fixture(autouse=True)
def simulated(bench):
    bench.configure(device="simulated")


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.simulation] * ("cuda:1" in FAULTS[case])) for case in FAULTS],
)
def test_a_fault_is_placed_on_its_cause_and_fixed(bench, case):
    (finding,) = bench.traced(FAULTS[case])
    assert finding.origin == "trace"
    assert finding.fixes[0].verified


@pytest.mark.parametrize("case", CORRECT)
def test_correct_code_is_quiet(bench, case):
    assert bench.traced(CORRECT[case]) == []


def test_an_index_fault_gives_the_value_the_bound_and_both_lines(bench):
    (finding,) = bench.traced("""
        table = nn.Embedding(10, 4).cuda()  # <- index-out-of-range
        ids = torch.tensor([0, 12])
        table(ids.cuda())
    """)
    assert "holds 12" in finding.message
    assert "0 to 9" in finding.message
    assert {item.span.line - finding.span.line for item in finding.related} == {1, 2}
