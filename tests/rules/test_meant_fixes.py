"""Where several edits make an error go away, the one that the author meant is offered."""

import pytest

from tests.rules.faults import TRACED, Fault, each

FAULTS = [
    Fault(
        """
        loss = F.mse_loss(torch.randn(4), torch.randn(4))
        print(loss.data[0])  # <- shape-mismatch
        """,
        "print(loss.item())",
        (".data[0]", ".data"),
        TRACED,
    ),
    Fault(
        """
        images, level = torch.randn(2, 3, 8, 8), torch.rand(2)
        noisy = level * images  # <- shape-mismatch
        """,
        "level[..., None, None, None] * images",
        ("rand(2)", "rand(2, 1, 1, 1)"),
        TRACED,
    ),
    Fault(
        """
        mask = torch.tensor([0, 255, 255, 0])  # <- index-out-of-range
        F.cross_entropy(torch.randn(4, 2), mask)
        """,
        "mask.gt(0).long()",
        ("255, 255", "1, 1"),
        TRACED,
    ),
    Fault(
        """
        mask = torch.tensor([0, 255, 1, 0])  # <- index-out-of-range
        F.cross_entropy(torch.randn(4, 2), mask)
        """,
        "ignore_index=255",
        ("255", "1"),
        TRACED,
    ),
    Fault(
        """
        for total in nn.BatchNorm1d(2).state_dict().values():
            update = torch.full(total.shape, 0.5)  # <- dtype-mismatch
            total.add_(update)
        """,
        "update.to(total.dtype)",
        ("BatchNorm1d(2)", "Linear(2, 2)"),
        TRACED,
    ),
    Fault(
        """
        weights = torch.randn(3, 3).double()
        points = torch.randn(3, 3)  # <- dtype-mismatch
        weights @ points
        """,
        "dtype=weights.dtype",
        (".double()", ""),
        TRACED,
    ),
    Fault(
        """
        conv = nn.Conv1d(2, 2, 5)  # <- shape-mismatch
        for words in ("a sentence", "hi"):
            text = torch.tensor([[list(words.encode())] * 2]).float()
            conv(text)
        """,
        "conv(F.pad(text, (0, max(0, conv.kernel_size[0] - text.size(-1)))))",
        ('"hi"', '"hello"'),
        TRACED,
    ),
    Fault(
        """
        model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())  # <- double-activation
        F.binary_cross_entropy_with_logits(model(torch.randn(8, 4)), torch.ones(8, 1))
        with torch.no_grad():
            predicted = model(torch.randn(3, 4)).squeeze(1) > 0.5
        """,
        "model(torch.randn(3, 4)).squeeze(1).sigmoid() > 0.5",
        ("_with_logits", ""),
    ),
    Fault(
        """
        scores = nn.Linear(4, 3)(torch.randn(8, 4)).softmax(1)  # <- double-activation
        F.cross_entropy(scores, torch.zeros(8).long())
        _, best = scores.max(1)
        confidence = scores.max(1)[0].mean()
        """,
        "_, best = scores.max(1)\nconfidence = scores.softmax(1).max(1)[0].mean()",
        (".softmax(1)", ""),
        TRACED,
    ),
    Fault(
        """
        shares = nn.Linear(4, 3)(torch.randn(8, 4)).softmax(1)  # <- raw-scores-into-loss
        F.kl_div(shares, torch.rand(8, 3), reduction="batchmean")
        gap = (shares - 0.5).abs().mean()
        """,
        "F.kl_div(shares.log(), ",
        (".softmax(1)", ".log_softmax(1)"),
    ),
    Fault(
        """
        use_gpu = len(__name__) > 99
        model, batch = nn.Linear(4, 2), torch.randn(8, 4)
        if use_gpu:
            batch = batch.cuda()
        model.to("cuda")  # <- device-mismatch
        model(batch)
        """,
        "model.to(batch.device)",
        ("> 99", "< 99"),
        TRACED,
    ),
    Fault(
        """
        target = "cuda" if len(__name__) > 99 else "cpu"
        model = nn.Linear(4, 2).to(target)
        model(torch.randn(8, 4, device="cuda"))  # <- device-mismatch
        """,
        "device=target",
        ("> 99", "< 99"),
        TRACED,
    ),
    Fault(
        """
        config = {"place": "cuda" if torch.cuda.is_available() else "cpu"}
        def build():
            return nn.Linear(4, 2)  # <- device-mismatch
        build()(torch.randn(8, 4).to(config["place"]))
        """,
        'nn.Linear(4, 2).to(config["place"])',
        ('.to(config["place"])', ""),
        TRACED,
    ),
    Fault(
        """
        model = nn.Linear(4, 2)
        if torch.cuda.is_available():
            model.cuda()
        model(torch.randn(8, 4))  # <- device-mismatch
        """,
        ".to(next(model.parameters()).device)",
        ("model.cuda()", "pass"),
        TRACED,
    ),
]


@each(FAULTS)
def test_fault_is_found_and_fixed(bench, fault):
    fault.assert_found_and_fixed(bench)


@each(FAULTS)
def test_near_miss_is_quiet(bench, fault):
    fault.assert_near_miss_is_quiet(bench)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        (
            """
            def batch():
                return torch.ones(2, 4).cuda() if torch.cuda.is_available() else torch.ones(2, 4)
            nn.Linear(4, 2)(batch())
            """,
            '"cuda"',
        ),
        ("F.cross_entropy(torch.randn(4, 3, 5, 5), torch.zeros(4).long())", "flatten"),
        ("torch.ones(4)[:, 0]", "unsqueeze"),
        (
            """
            with torch.no_grad():
                for (rows,) in DataLoader(TensorDataset(torch.ones(10, 6)), batch_size=4):
                    rows.view(4, 6)
            """,
            "drop_last",
        ),
    ],
)
def test_an_edit_that_hides_the_fault_is_not_offered(bench, code, unwanted):
    (finding,) = [item for item in bench.trace(code, verify=False).findings if item.severity == "error"]
    fixes = [fix for item in (finding, *finding.alternatives) for fix in item.fixes]
    assert not [edit.text for fix in fixes for edit in fix.edits if unwanted in edit.text]


def test_a_lazy_layer_is_held_by_an_optimizer_that_is_built_before_its_first_call(bench):
    bench.traced("""
        model = nn.Sequential(nn.Linear(4, 4), nn.LazyLinear(1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).sum().backward()
            optimizer.step()
    """)
