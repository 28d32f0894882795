"""Faults that only the identity of axes shows, and the idioms that look like them."""

import pytest

from tests.rules.faults import TRACED, Fault, each

ATTENTION = """
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads, self.qkv, self.out = 4, nn.Linear(16, 48), nn.Linear(16, 16)
    def forward(self, x):
        B, T, C = x.shape
        q, k, v = ({split} for part in self.qkv(x).chunk(3, dim=-1)){on_split}
        weights = (q @ k.transpose(-2, -1) / 2).softmax(dim={dim}){on_softmax}
        y = F.dropout(weights, 0.1, self.training) @ v
        return self.out({merge}){on_merge}
Attention()(torch.randn(2, {length}, 16)).sum().backward()
"""
RIGHT = {
    "split": "part.reshape(B, T, self.heads, 4).transpose(1, 2)",
    "dim": "-1",
    "merge": "y.transpose(1, 2).reshape(B, T, C)",
}


def attention(length, part, wrong):
    """With 4 tokens, they are as many as the heads and as a head's features."""
    marks = {"on_split": "", "on_softmax": "", "on_merge": ""}
    if part == "dim":
        marks["on_softmax"] = "  # <- softmax-wrong-axis"
    else:
        marks[f"on_{part}"] = "  # <- reshape-for-permute"
    code = ATTENTION.format(length=length, **RIGHT | {part: wrong}, **marks)
    if part == "dim":
        return Fault(code, "softmax(dim=-1)", (f"softmax(dim={wrong})", "softmax(dim=3)"), TRACED)
    return Fault(code, RIGHT[part], (wrong, RIGHT[part]), TRACED)


FAULTS = [
    *(attention(length, "split", "part.reshape(B, self.heads, T, 4)") for length in (4, 7)),
    *(attention(length, "merge", "y.view(B, T, C)") for length in (4, 8)),
    attention(4, "dim", "2"),
    Fault(
        """
        offsets = torch.stack([torch.rand(4), torch.rand(4), torch.rand(4)])
        tint = offsets.view(-1, 3, 1, 1)  # <- reshape-for-permute
        tinted = torch.rand(4, 3, 2, 2) + tint
        """,
        "offsets.transpose(0, 1).reshape(-1, 3, 1, 1)",
        ("torch.rand(4)])", "torch.rand(4)], 1)"),
        TRACED,
    ),
    Fault(
        """
        model = nn.Linear(3, 1)
        state = torch.randn(8, 3)
        cost = state.square().sum(1, keepdim=True)
        (cost * model(state).view(-1)).mean().backward()  # <- silent-broadcast
        """,
        "(cost * model(state)).mean()",
        (".view(-1)", ""),
        TRACED,
    ),
]

SCRAMBLES = """
    def folded_in_one_order_and_unfolded_in_another(x):
        B, H, T, D = x.shape
        folded = x.transpose(0, 1).reshape(H * B, T, D)
        return folded.softmax(-1).view(B, H, T, D)  # <- reshape-for-permute
    folded_in_one_order_and_unfolded_in_another(torch.randn(2, 4, 5, 3))

    def heads_folded_with_no_transpose(x):
        y = nn.Linear(16, 16)(x)
        return y.view(x.size(0) * 4, x.size(1), -1)  # <- reshape-for-permute
    heads_folded_with_no_transpose(torch.randn(2, 8, 16))

    def both_directions_of_a_hidden_state(x):
        _, hidden = nn.GRU(3, 5, batch_first=True, bidirectional=True)(x)
        return hidden.view(len(x), -1)  # <- reshape-for-permute
    both_directions_of_a_hidden_state(torch.randn(4, 6, 3))

    def copies_that_are_not_neighbours(x):
        batch = x.shape[0]
        return torch.reshape(x.repeat(4, 1), (batch, 4, -1))  # <- reshape-for-permute
    copies_that_are_not_neighbours(torch.randn(2, 5))

    def tokens_to_an_image(images):
        b, c = images.shape[:2]
        tokens = images.flatten(2).transpose(1, 2).contiguous()
        return tokens.view(b, c, 4, 4)  # <- reshape-for-permute
    tokens_to_an_image(torch.randn(2, 8, 4, 4))

    def as_many_steps_as_features(x):
        x = nn.Linear(3, 8)(x)
        b, t, c = x.size()
        x = x.relu()
        return x.view(b, c, t)  # <- reshape-for-permute
    as_many_steps_as_features(torch.randn(2, 8, 3))

    class PixelClasses(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.classes, self.head = classes, nn.Conv2d(3, classes, 1)
        def forward(self, images):
            return self.head(images).view(-1, self.classes)  # <- reshape-for-permute
    PixelClasses(4)(torch.randn(2, 3, 8, 8))

    def shown_only_by_the_residual(x):
        heads = x.view(2, 8, 4, 4).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads).contiguous()
        merged = mixed.view(2, 8, 16)  # <- reshape-for-permute
        return x + nn.Linear(16, 16)(merged)
    shown_only_by_the_residual(torch.randn(2, 8, 16))

    def shaped_like_another(x):
        return x.transpose(1, 2).contiguous().view_as(x)  # <- reshape-for-permute
    shaped_like_another(torch.randn(2, 8, 4))

    def there_and_back_is_one_fault(x):
        y = x.view(2, 5, 7)  # <- reshape-for-permute
        return nn.BatchNorm1d(5)(y).view(2, 7, 5)
    there_and_back_is_one_fault(torch.randn(2, 7, 5))
"""

RESHAPES_THAT_ARE_RIGHT = """
    def windows(x, size=4):
        B, H, W, C = x.shape
        x = x.view(B, H // size, size, W // size, size, C).permute(0, 1, 3, 2, 4, 5)
        x = x.reshape(-1, size * size, C).softmax(1).view(B, H // size, W // size, size, size, C)
        return x.permute(0, 1, 3, 2, 4, 5).reshape(B, H, W, C)
    windows(torch.randn(4, 16, 16, 16))

    def shuffles(x):
        n, c, h, w = x.shape
        x = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)
        x = x.view(n, c // 4, 2, 2, h, w).permute(0, 1, 4, 2, 5, 3).reshape(n, c // 4, h * 2, w * 2)
        return x.view(n, c // 4, h, 2, w, 2).permute(0, 1, 3, 5, 2, 4).reshape(n, c, h, w)
    shuffles(torch.randn(4, 4, 4, 4))

    def branches_shuffled(x):
        n, c, h, w = x.shape
        return torch.stack([x, x], 1).view(n, c, 2, h, w).transpose(1, 2).reshape(n, -1, h, w)
    branches_shuffled(torch.randn(2, 3, 4, 4))

    def time_first_heads(x, heads=2):
        T, B, C = x.shape
        q = x.view(T, B * heads, -1).transpose(0, 1)
        return x + (q @ q.mT @ q).transpose(0, 1).reshape(T, B, C), x.view(T, B * heads, C // heads).sum()
    time_first_heads(torch.randn(5, 4, 8))

    def sequence_cut_in_halves(x):
        return x.view(-1, 2, 5).sum(1)
    sequence_cut_in_halves(torch.randn(2, 8, 5))

    def code(maps):
        flat = maps.flatten(1).relu()
        decoded = nn.Linear(64, 64)(flat)
        return maps + flat.view(-1, 4, 4, 4) + decoded.view_as(maps), flat.view(-1, 1, 8, 8)
    code(torch.randn(4, 4, 4, 4))

    def flat_pixels_cut_twice(rows):
        return rows.view(2, 10, 12).view(2, 12, 10)
    flat_pixels_cut_twice(torch.randn(2, 120))

    def group_norm(x, groups=8):
        n, c, h, w = x.shape
        grouped = x.view(n, groups, -1)
        return x + (grouped - grouped.mean(-1, keepdim=True)).view(n, c, h, w)
    group_norm(torch.randn(2, 16, 8, 8))

    def relative_shift(scores):
        b, queries, keys = scores.shape
        padded = F.pad(scores, (1, 0)).view(b, keys + 1, queries)
        return scores + padded[:, 1:].view_as(scores)
    relative_shift(torch.randn(2, 4, 6))

    def shift_by_two(scores):
        b, queries, keys = scores.shape
        scores = scores.reshape(b, keys, queries)
        return scores[:, 2:].reshape(b, queries, keys - 2)
    shift_by_two(torch.randn(2, 4, 9))

    def diagonals_to_columns(scores):
        padded = F.pad(scores, (0, 0, 0, 1)).view(2, 4, 5)
        return padded.new_zeros(2), padded[:, :2, :3], padded[0, 2:, :3]
    diagonals_to_columns(torch.randn(2, 4, 4))

    def off_diagonal(x):
        n = len(x)
        return x.flatten()[:-1].view(n - 1, n + 1)[:, 1:].reshape(n, n - 1)
    off_diagonal(torch.randn(5, 5))

    def square(x):
        side = x.size(-1)
        rows = x.view(-1, side, side), x.view(2, -1, side), x.view(2, 3, side, -1)
        return rows, x.transpose(2, 3).reshape(-1, side)
    square(torch.randn(2, 3, 6, 6))

    def all_pairs(x):
        n = len(x)
        return (x.repeat(n, 1) - x.repeat_interleave(n, 0)).view(n, n, -1)
    all_pairs(torch.randn(4, 4))

    def a_row_for_each_head(x):
        n = x.size(1)
        return nn.Linear(3, 2 * n)(x).view(-1, n), nn.Linear(3, 2 * n)(x).view(2, n, 2, n).view(-1, n)
    a_row_for_each_head(torch.randn(2, 6, 3))

    def along_rows_then_columns(x):
        b, h, w, c = x.shape
        return x.reshape(b * h, w, c).cumsum(1).view(b, h, w, c)
    along_rows_then_columns(along_rows_then_columns(torch.randn(2, 4, 4, 4)).transpose(1, 2))

    def quantised(weight):
        groups = weight.view(-1, 4)
        return (groups / groups.abs().amax(1, keepdim=True)).view(weight.shape) + weight
    quantised(torch.randn(4, 16))

    nn.MultiheadAttention(8, 2)(*[torch.randn(4, 4, 8)] * 3)
    print(torch.randn(2, 3).view(-1, 2))
    odd = torch.ones(3, 4).view(torch.uint8).view(-1, 2), torch.ones(0, 4).view(4, 0)
"""

SOFTMAXES = """
    x, memory = torch.randn(2, 6, 8), torch.randn(2, 9, 8)
    q, k, v = nn.Linear(8, 24)(x).view(2, 6, 3, 2, 4).permute(2, 0, 3, 1, 4)
    scores = (q @ k.mT).masked_fill(torch.ones(6, 6).triu(1) > 0, -1e9)

    over_heads = nn.Softmax(dim=1)  # <- softmax-wrong-axis
    over_heads(scores) @ v
    shown = scores.softmax(2)  # <- softmax-wrong-axis
    (shown.unsqueeze(-1) * v.unsqueeze(2)).sum(3), shown.mean(1), shown[0].detach().numpy()
    single = F.softmax(nn.Linear(8, 1)(x), dim=-1)  # <- softmax-wrong-axis
    (single * x).sum(1)
    for (steps,) in DataLoader(TensorDataset(torch.randn(4, 6, 8)), 4):
        across = nn.Linear(8, 1)(steps).softmax(0)  # <- softmax-wrong-axis
        torch.bmm(across.mT, steps)

    # Slots, with a weighted mean and with a sum.
    slots = torch.randn(2, 6, 8)
    claims = (slots @ x.mT).softmax(1) + 1e-8
    (claims / claims.sum(-1, keepdim=True)) @ x
    (nn.Parameter(torch.randn(6, 8)) @ x.mT).softmax(1) @ x
    # Clusters, and capsules.
    nn.Linear(8, 6)(x).softmax(-1).mT @ x
    votes = torch.randn(2, 6, 6, 4)
    ((votes * votes.mean(1, keepdim=True)).sum(-1, keepdim=True).softmax(2) * votes).sum(1)
    agreement = torch.zeros(2, 6, 6) + torch.einsum("bijd,bjd->bij", votes, votes.sum(1))
    torch.einsum("bij,bijd->bjd", agreement.softmax(2), votes)
    # Keys first, both directions, and both at once.
    v.mT @ (k @ q.mT).softmax(-2)
    both = scores.softmax(-1)
    both @ v, both.mT @ v
    (scores.softmax(-1) * scores.softmax(-2)) @ v
    # Linear attention, a learned graph, and one key.
    q.softmax(-1) @ (k.softmax(-2).mT @ v)
    nodes = nn.Parameter(torch.randn(6, 3))
    x.mT @ (nodes @ nodes.T).softmax(1)
    (q @ k[:, :, :1].mT).softmax(-1) @ v[:, :, :1]
"""

BROADCASTS = """
    x, rewards, actions = torch.randn(8, 3), torch.randn(8), torch.randint(2, (8, 1))
    net, head = nn.Linear(3, 2), nn.Linear(3, 1)

    target = rewards.unsqueeze(1) + 0.9 * net(x).amax(1).detach()  # <- silent-broadcast
    F.smooth_l1_loss(net(x).gather(1, actions), target).backward()
    (-net(x).log_softmax(1).gather(1, actions) * rewards).mean().backward()  # <- silent-broadcast
    maps = nn.Conv2d(3, 1, 1)(images := torch.randn(4, 3, 5, 5))
    (maps * images.mean(1)).sum((2, 3)).mean().backward()  # <- silent-broadcast

    # Pairwise distances.
    y, z = net(x), net(x + 1)
    (y.square().sum(1, keepdim=True) + z.square().sum(1) - 2 * y @ z.T).mean().backward()
    # Rankings.
    scores = head(x)
    (scores - scores.view(-1)).relu().mean().backward()
    ((head(x) - net(x).sum(1)) * (rewards[:, None] > rewards)).mean().backward()
    column = net(x).sum(1).unsqueeze(1)
    (column - net(x).amax(1)).relu().mean().backward()
    F.mse_loss(net(x).sum(1)[:, None] - net(x).amax(1), rewards[:, None] - x.sum(1)).backward()
    # The nearest of the others.
    (head(x) - net(x).sum(1)).abs().amin(1).mean().backward()
"""


@each(FAULTS)
def test_found_and_fixed(bench, fault):
    fault.assert_found_and_fixed(bench)


@each(FAULTS)
def test_near_miss_is_quiet(bench, fault):
    fault.assert_near_miss_is_quiet(bench)


@pytest.mark.parametrize(
    "code",
    [SCRAMBLES, RESHAPES_THAT_ARE_RIGHT, SOFTMAXES, BROADCASTS],
    ids=["scrambles", "right reshapes", "softmaxes", "broadcasts"],
)
def test_only_the_marked_lines_are_reported(bench, code):
    report = bench.trace(code, verify=False)
    assert report.trace.status == "complete", report.reason
    assert len(bench.expect(report.findings)) == len(bench.marks())


def test_softmax_over_the_queries_of_another_sequence_is_a_hint(bench):
    (finding,) = bench.traced("""
        queries, memory = torch.randn(2, 6, 8), torch.randn(2, 9, 8)
        (queries @ memory.mT).softmax(1) @ memory  # <- softmax-wrong-axis
    """)
    assert finding.severity == "hint"


def test_a_softmax_over_the_batch_is_one_finding(bench):
    bench.traced("""
        for (x,) in DataLoader(TensorDataset(torch.randn(4, 5)), 4):
            chances = nn.Linear(5, 3)(x).softmax(0)  # <- softmax-wrong-axis
            mixed = chances.contiguous() @ torch.randn(3, 2)
    """)


def test_a_scramble_that_changes_the_batch_is_one_finding(bench):
    bench.traced("""
        maps = torch.randn(4, 8, 2, 2)
        rows = maps.view(-1, maps.size(1))  # <- reshape-changes-batch
        F.cross_entropy(nn.Linear(8, 3)(rows), torch.zeros(4).long())
    """)


def test_a_class_with_guessed_inputs_is_judged_by_names_alone(bench):
    code = ATTENTION.format(
        length=4,
        **RIGHT | {"merge": "y.view(B, T, C)"},
        on_split="",
        on_softmax="",
        on_merge="  # <- reshape-for-permute",
    )
    bench.traced(code.rpartition("Attention()")[0], "Attention", verify=False)
