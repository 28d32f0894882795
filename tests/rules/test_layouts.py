"""Faults in how a tensor's elements are laid out, and in what it claims to hold."""

import pytest

from tests.rules.faults import TRACED, Fault, each

FAULTS = [
    Fault(
        """
        def lookup(table, ids: "jaxtyping.Int[torch.Tensor, 'batch']"):  # <- annotation-mismatch
            return table[ids]
        lookup(torch.randn(9, 4), torch.randint(9, (2, 5)))
        """,
        None,
        ("'batch'", "'*batch'"),
        TRACED,
    ),
    Fault(
        """
        def confident(batches, threshold):
            kept = []
            for probabilities in batches:
                if probabilities.max() > threshold:
                    kept.append(probabilities)
            return torch.cat(kept, dim=0)  # <- empty-stack
        for threshold in (0, 1.5):
            confident(torch.rand(3, 2, 5), threshold)
        """,
        "if kept else torch.empty(0, 5)",
        ("kept = []", "kept = [torch.empty(0, 5)]"),
        TRACED,
    ),
    Fault(
        """
        layer = nn.TransformerEncoderLayer(d_model=30, nhead=4, dim_feedforward=16)  # <- heads-do-not-divide
        """,
        "nhead=",
        ("d_model=30, nhead=4, dim_feedforward=16", "d_model=16, nhead=4, dim_feedforward=30"),
    ),
    Fault(
        """
        class Padded(torch.Tensor):
            @property
            def shape(self):
                return torch.Size([2, 8])  # <- inconsistent-wrapper
        rows = torch.randn(2, 6).as_subclass(Padded)
        nn.Linear(rows.shape[1], 3)(rows)
        """,
        None,
        ("torch.Size([2, 8])", "self.size()"),
        TRACED,
    ),
    Fault(
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.fc = nn.Conv2d(1, 4, 3), nn.Linear(4 * 3 * 3, 5)
            def forward(self, images):
                return self.fc(self.conv(images).reshape(-1, 4 * 3 * 3))  # <- reshape-changes-batch
        F.cross_entropy(Net()(torch.randn(2, 1, 8, 8)), torch.tensor([0, 4]))
        """,
        "reshape(-1, 4 * 6 * 6)",
        # One label for each row, as when tokens are flattened on purpose.
        ("torch.tensor([0, 4])", "torch.randint(5, (8,))"),
    ),
    Fault(
        """
        photos = torch.rand(2, 10, 12, 3)
        batch, height, width, channels = photos.shape
        images = photos.reshape(batch, channels, height, width)  # <- reshape-for-permute
        nn.Conv2d(3, 4, 3)(images)
        """,
        "photos.permute(0, 3, 1, 2)",
        ("photos.reshape", "photos.movedim(3, 1).reshape"),
    ),
    Fault(
        """
        model = nn.Sequential(nn.Linear(4, 3), nn.LogSoftmax(dim=0))  # <- softmax-over-batch
        for x, y in DataLoader(TensorDataset(torch.randn(10, 4), torch.randint(3, (10,))), 5):
            loss = nn.NLLLoss()(model(x), y)
        """,
        "nn.LogSoftmax(dim=",
        # Without a batch, the classes are on axis 0.
        (", 5):", ", None):"),
    ),
    Fault(
        """
        heads = torch.randn(2, 4, 5, 8)
        merged = heads.permute(0, 2, 1, 3).view(2, 5, 32)  # <- view-needs-contiguous
        """,
        ".reshape(2, 5, 32)",
        # Splitting one axis needs no copy.
        ("view(2, 5, 32)", "view(2, 5, 4, 2, 4)"),
        TRACED,
    ),
]


@each(FAULTS)
def test_found_and_fixed(bench, fault):
    fault.assert_found_and_fixed(bench)


@each(FAULTS)
def test_a_near_miss_is_quiet(bench, fault):
    fault.assert_near_miss_is_quiet(bench)


VIEW = "grid = torch.zeros(3, 4)\nflat = grid.t().view(-1)  # <- view-needs-contiguous\n"


@pytest.mark.parametrize(
    ("then", "safeties"),
    [
        ("print(flat.sum())", ["safe", "review"]),
        ("def fill(values):\n    values.fill_(1)\nfill(flat)", ["review", "review"]),
        ("grid += 1", ["review", "review"]),
        ("flat[0] = 1", []),
        ("flat.data.add_(1)", []),
        ("nn.init.ones_(flat)", []),
        ("torch.ones(12, out=flat)", []),
    ],
)
def test_a_copy_does_not_stand_in_for_a_view_that_is_written(bench, then, safeties):
    (finding,) = bench.traced(VIEW + then)
    assert [fix.safety for fix in finding.fixes] == safeties
