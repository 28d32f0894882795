import pytest


def test_a_layer_size_is_blamed_where_the_number_is_picked(bench):
    (finding,) = bench.traced("""
        def block(size, out):
            return nn.Sequential(nn.Linear(size, out), nn.ReLU())
        first = block(4, 12)
        second = block(16, 2)  # <- shape-mismatch
        second(first(torch.randn(3, 4)))
    """)
    assert "block(12, 2)" in bench.fixed(finding)
    assert finding.fixes[0].safety == "review"


def test_a_product_stays_a_product(bench):
    (finding,) = bench.traced("""
        conv = nn.Conv2d(1, 6, 3)
        head = nn.Linear(6 * 5 * 5, 2)  # <- shape-mismatch
        head(conv(torch.randn(2, 1, 9, 9)).flatten(1))
    """)
    assert "nn.Linear(6 * 7 * 7, 2)" in bench.fixed(finding)


def test_an_image_is_permuted_before_the_convolution_is_resized(bench):
    (finding,) = bench.traced("""
        conv = nn.Conv2d(3, 8, 3)
        images = torch.rand(2, 10, 12, 3)
        conv(images)  # <- shape-mismatch
    """)
    assert "conv(images.permute(0, 3, 1, 2))" in bench.fixed(finding)


def test_a_computed_size_is_not_replaced_by_a_number(bench):
    (finding,) = bench.traced("""
        COLUMNS = ["a", "b", "c"]
        head = nn.Linear(len(COLUMNS), 1)  # <- shape-mismatch
        head(torch.randn(2, 5))
    """)
    assert all("5" not in edit.text for fix in finding.fixes for edit in fix.edits)


def test_an_unexplained_error_gives_its_operands(bench):
    (finding,) = bench.traced("""
        matrix = -torch.eye(3)
        torch.linalg.cholesky(matrix)  # <- torch-error
    """)
    assert "`matrix` is float32[3, 3]" in finding.message


def test_an_error_that_the_program_catches_is_no_finding(bench):
    bench.traced("""
        try:
            nn.Linear(3, 2)(torch.randn(2, 5))
        except RuntimeError:
            pass
    """)


@pytest.mark.parametrize("way", ["checked", "traced"])
def test_a_hidden_state_made_for_another_batch_size(bench, way):
    getattr(bench, way)("""
        rnn = nn.LSTM(4, 6, 2, batch_first=True)
        steps = torch.randn(3, 5, 4)
        state = torch.zeros(2, 7, 6)  # <- shape-mismatch
        rnn(steps, (state, state))
    """)
