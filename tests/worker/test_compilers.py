"""Compiled and scripted code runs eagerly, and that makes no fault and hides none in silence."""

from tensorsight.core.endings import Inconclusive


def test_a_compiled_model_has_its_prefix(bench):
    bench.traced("""
        import copy
        plain = nn.Linear(2, 2)
        model = torch.compile(plain, mode="max-autotune")
        assert model._orig_mod is plain and torch.compile(plain, disable=True) is plain
        model.load_state_dict({f"_orig_mod.{key}": value for key, value in plain.state_dict().items()})
        copy.deepcopy(model)(torch.ones(2)).sum().backward()
    """)
    (finding,) = bench.traced("""
        saved = torch.compile(nn.Linear(2, 2)).state_dict()
        nn.Linear(2, 2).load_state_dict(saved)  # <- checkpoint-mismatch
    """)
    assert "_orig_mod." in finding.message and finding.fixes[0].verified


def test_a_scripted_model_is_saved_and_loaded(bench):
    report = bench.trace("""
        model, x = nn.Linear(2, 2).eval(), torch.ones(2)
        torch.jit.freeze(torch.jit.script(model)).save("a.pt")
        torch.jit.save(torch.jit.trace(model, x), "b.pt")
        assert torch.equal(torch.jit.load("a.pt")(x), torch.jit.load("b.pt", "cpu")(x))
    """)
    assert (report.trace.status, report.count) == ("complete", 0), report.reason
    assert [item.what for item in report.unchecked] == ["whether TorchScript compiles what it is given"]


def test_what_only_torchscript_has_is_a_reason(bench):
    report = bench.trace("print(torch.jit.script(nn.Linear(2, 2)).code)")
    assert isinstance(report.trace.ending, Inconclusive) and not report.count
    bench.traced("torch.jit.script(nn.Linear(2, 2)).weigth  # <- torch-error")
