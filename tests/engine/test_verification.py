"""Verification joins fixes by their fields, whatever their titles say."""

import pytest

from tensorsight.core.findings import Fix, Resize
from tensorsight.engine.verification import verifier
from tensorsight.engine.verification.verifier import _is_alike, _overwritten


@pytest.mark.parametrize(
    ("kind", "subject", "is_alike"),
    [("detach", "`h`", True), ("detach", "`c`", False), ("copy", "`h`", False)],
)
def test_fixes_are_alike_by_kind_and_subject(kind, subject, is_alike):
    first = Fix("detach", "some words", (), subject="`h`")
    for title in (first.title, "other wording"):
        assert _is_alike(first, Fix(kind, title, (), subject=subject)) is is_alike


def test_two_resizes_of_one_place_are_one():
    first = Fix("resize", "change 64 to 72", (), subject="64", resize=Resize(64, 72, "change 64 to"))
    second = Fix("resize", "change 72 to 96", (), subject="72", resize=Resize(72, 96, "change 72 to"))
    both = _overwritten(first, second)
    assert (both.title, both.subject, both.resize[:2]) == ("change 64 to 96", "64", (64, 96))


def test_another_fix_of_one_place_takes_over_but_is_no_safer():
    both = _overwritten(Fix("cast", "cast it", ()), Fix("copy", "copy it", (), "safe"))
    assert (both.kind, both.title, both.safety) == ("copy", "copy it", "review")


FIVE_FAULTS = """
    a = nn.Linear(2, 2)(torch.from_numpy(eval("np.ones((1, 2))")))
    b = torch.ones(eval("(2, 3)")).t().view(6)
    c = eval("torch.ones(2, requires_grad=True)").numpy()
    d = F.cross_entropy(nn.Linear(2, 2)(torch.ones(3, 2)), torch.tensor(eval("[1, 2, 2]")))
    e = nn.Embedding(3, 2)(torch.ones(2, dtype=eval("torch.float32")))
"""


def test_at_most_three_faults_ahead_are_reported(bench):
    findings = bench.trace(FIVE_FAULTS).findings
    assert [item.span.line for item in findings] in ([6, 7, 8], [6, 7, 8, 9])
    assert all(item.follows for item in findings[1:])


def test_fixes_past_the_most_tries_are_not_verified(bench, monkeypatch):
    monkeypatch.setattr(verifier, "MOST_TRIES", 2)
    findings = bench.trace("nn.BatchNorm1d(4, 0.8)\n" * 3).findings
    assert [item.fixes[0].verified for item in findings] == [True, True, False]
