"""Verification joins fixes by their fields, whatever their titles say."""

import pytest

from tensorsight.core.findings import Fix, Resize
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
