from dataclasses import replace

from tensorsight.core.findings import Finding, Fix
from tensorsight.core.source import Edit, Source, Span
from tensorsight.engine.engine import Engine
from tensorsight.engine.fixing import MOST_PASSES, apply_fixes, fix_all, safe_fixes

PATH = "/project/main.py"


def edit(start, end, text, line=1, path=PATH):
    return Edit(Span(path, line, start, line, end), text)


def safe(*edits):
    return Fix("rewrite", "fix", edits, "safe")


def finding(*fixes):
    return Finding("rule", "warning", "wrong", fixes[0].edits[0].span, fixes=fixes)


def applied(text, *fixes):
    source, count = apply_fixes(Source(PATH, text), list(fixes))
    return source.text, count


def test_the_best_fix_that_is_safe_and_in_one_file_is_chosen():
    own = edit(1, 2, "y")
    two_files = safe(own, edit(1, 2, "y", path="/project/other.py"))
    fixes = [Fix("rewrite", "guess", (own,)), two_files, safe(own), safe(edit(1, 2, "z"))]
    assert safe_fixes([finding(*fixes)]) == {PATH: [safe(own)]}


def test_a_fix_that_would_not_parse_is_left_out():
    assert applied("a = b\n", safe(edit(1, 2, "(")), safe(edit(5, 6, "c"))) == ("a = c\n", 1)


def test_a_file_that_does_not_parse_is_left_alone():
    assert applied("a = (\n", safe(edit(5, 6, "1"))) == ("a = (\n", 0)


def test_an_import_is_added_once():
    needed = edit(1, 1, "import m\n")
    fixes = [safe(needed, edit(1, 1, "m.", line=line)) for line in (2, 3)]
    assert applied("a\nb\nc\n", *fixes) == ("import m\na\nm.b\nm.c\n", 2)


def run(text, analyse):
    engine, source = Engine(), Source(PATH, text)
    return fix_all(engine, [source], analyse(text), lambda: analyse(engine.source(PATH).text))


def test_overlapping_fixes_take_several_passes():
    def unwrap(text):
        calls = [(at, len(text) - at // 2) for at in range(len(text)) if text[at] == "f"]
        return [finding(safe(edit(start + 1, end + 1, text[start + 2 : end - 1]))) for start, end in calls]

    (change,) = run("f(f(f(x)))", unwrap)
    assert (change.after.text, change.fixes) == ("x", 3)


def test_a_fix_that_does_not_end_its_finding_is_undone():
    assert run("x", lambda _: [finding(safe(edit(1, 1, "-")))]) == []


def test_fixes_that_never_settle_come_to_an_end():
    (change,) = run("x", lambda text: [replace(finding(safe(edit(1, 1, "-"))), message=text)])
    assert change.fixes == MOST_PASSES


def test_files_that_were_not_asked_about_are_not_changed():
    assert run("x", lambda _: [finding(safe(edit(1, 1, "-", path="/project/other.py")))]) == []
