"""Faults that autograd refuses."""

import pytest

from tests.rules.faults import STATIC, Fault, each

FAULTS = [
    Fault(
        """
        class Clip(torch.autograd.Function):
            @staticmethod
            def forward(ctx, values, low, high):
                ctx.save_for_backward((values > low) & (values < high))
                return values.clamp(low, high)
            @staticmethod
            def backward(ctx, incoming):
                (inside,) = ctx.saved_tensors
                return incoming * inside, None  # <- function-gradients
        hidden = nn.Linear(4, 4)(torch.randn(2, 4))
        Clip.apply(hidden, -1.0, 1.0).mean().backward()
        """,
        "return incoming * inside, None, None",
        # torch drops any surplus None.
        ("inside, None", "inside, None, None, None"),
    ),
    Fault(
        """
        backbone, probe = nn.Linear(6, 4), nn.Linear(4, 2)
        @torch.inference_mode()  # <- inference-tensor
        def embed(images):
            return backbone(images)
        features = embed(torch.randn(8, 6))
        F.cross_entropy(probe(features), torch.randint(2, (8,))).backward()
        """,
        "@torch.no_grad()",
        ("probe(features)", "probe(features.clone())"),
    ),
    Fault(
        """
        weights = torch.zeros(3, requires_grad=True)
        loss = (torch.randn(5, 3) @ weights - 1).square().mean()
        loss.backward()
        weights -= 0.1 * weights.grad  # <- inplace-on-leaf
        """,
        "with torch.no_grad():\n    weights -= 0.1",
        ("weights -=", "weights.data -="),
    ),
    Fault(
        """
        noise = torch.zeros(1, 3, 8, 8, requires_grad=True).to("cuda")  # <- non-leaf-parameter
        optimizer = torch.optim.Adam([noise], lr=0.01)
        """,
        "requires_grad_(",
        ('"cuda"', '"cpu"'),
    ),
    Fault(
        """
        policy = nn.Linear(4, 2)
        log_probs = policy(torch.randn(5, 4)).log_softmax(1)[:, 0]
        loss = -log_probs * torch.rand(5)
        loss.backward()  # <- non-scalar-backward
        """,
        ".mean()",
        ("loss.backward()", "loss.backward(torch.ones(5))"),
    ),
    Fault(
        """
        conv = nn.Conv2d(1, 4, 3)
        filters = conv.weight.flatten(1)
        print(filters.cpu().numpy().std())  # <- numpy-needs-detach
        """,
        ".detach()",
        ("filters =", "conv.requires_grad_(False)\nfilters ="),
    ),
    Fault(
        """
        class Sort(torch.autograd.Function):
            @staticmethod
            def forward(context, values):
                order = torch.argsort(values)
                return values[order], order  # <- unmarked-integer-output
            @staticmethod
            def backward(context, incoming, _):
                return incoming
        """,
        "context.mark_non_differentiable(order)",
        ("values[order], order", "values[order], values.mean()"),
        STATIC,
    ),
]


@each(FAULTS)
def test_found_and_fixed(bench, fault):
    fault.assert_found_and_fixed(bench)


@each(FAULTS)
def test_a_near_miss_is_quiet(bench, fault):
    fault.assert_near_miss_is_quiet(bench)


@pytest.mark.parametrize("freeze", ["weight.requires_grad = False", "weight.requires_grad_(False)"])
def test_an_optimizer_may_hold_frozen_parameters(bench, freeze):
    bench.traced(f"""
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        for weight in model[0].parameters():
            {freeze}
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.ones(3, 2)).sum().backward()
        optimizer.step()
    """)
