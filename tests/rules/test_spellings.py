"""Old, private and imprecise ways to write a call or a comment. test_api.py varies the releases."""

from tests.rules.faults import STATIC, Fault, each

FAULTS = [
    Fault(
        """
        from torch.nn import init
        def reset(layer):
            init.kaiming_normal(layer.weight, mode="fan_out")  # <- deprecated-api
        """,
        'kaiming_normal_(layer.weight, mode="fan_out")',
        ("from torch.nn import init", "from initialisers import init"),
        STATIC,
    ),
    Fault(
        """
        import torch.utils.checkpoint as memory
        def run(blocks, x):
            return memory.checkpoint_sequential(blocks, 2, x)  # <- implicit-use-reentrant
        """,
        "(blocks, 2, x, use_reentrant=",
        ("2, x)", "2, x, True)"),
        STATIC,
    ),
    Fault(
        """
        def restore(path):
            network = torch.load(path, map_location="cpu")  # <- implicit-weights-only
            network.eval()
            return network
        """,
        "weights_only=False",
        ("network.eval()", "network.pop('optimizer')"),
        STATIC,
    ),
    Fault(
        """
        def elu(x):
            return torch.where(x > 0, x, torch.exp(x) - 1)  # <- imprecise-near-zero
        """,
        "x, torch.expm1(x))",
        ("exp(x) - 1", "exp(x - 1)"),
        STATIC,
    ),
    Fault(
        """
        from torchvision.models import densenet121
        features = densenet121(pretrained=False, num_classes=5).features  # <- legacy-pretrained
        """,
        "densenet121(weights=None, num_classes=5)",
        ("torchvision.models", "timm.models"),
        STATIC,
    ),
    Fault(
        """
        def collate(samples):
            return torch.utils.data._utils.collate.default_collate(samples[:8])  # <- private-api
        """,
        "torch.utils.data.default_collate(samples[:8])",
        # This one has no public name.
        ("default_collate", "collate_tensor_fn"),
        STATIC,
    ),
    Fault(
        """
        import torchvision.transforms as transforms  # <- redundant-import-alias
        """,
        "from torchvision import transforms",
        ("as transforms", "as T"),
        STATIC,
    ),
    Fault(
        """
        def whiten(covariance):
            values, vectors = torch.symeig(covariance, eigenvectors=True)  # <- removed-api
            return vectors / values.sqrt()
        """,
        "torch.linalg.eigh(covariance",
        ("    values,", "    assert hasattr(torch, 'symeig')\n    values,"),
        STATIC,
    ),
    Fault(
        """
        norm = nn.BatchNorm1d(64, momentum=0.8)  # tensorsight: ignore[batchnorm-eps]  # <- unused-ignore
        """,
        "momentum=0.8)\n",
        ("momentum=", ""),
        STATIC,
    ),
]


@each(FAULTS)
def test_found_and_fixed(bench, fault):
    fault.assert_found_and_fixed(bench)


@each(FAULTS)
def test_a_near_miss_is_quiet(bench, fault):
    fault.assert_near_miss_is_quiet(bench)
