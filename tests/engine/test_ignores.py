import ast

import pytest

from tensorsight.core.comments import directives
from tensorsight.core.findings import Finding
from tensorsight.core.source import Source, Span
from tensorsight.engine import ignores
from tensorsight.static.syntax.tree import ParsedFile

PATH = "/project/main.py"
EPS, SHAPE = "batchnorm-eps", "shape-mismatch"


def finding(line=1, end_line=None, rule=EPS, path=PATH):
    return Finding(rule, "warning", "wrong", Span(path, line, 1, end_line or line, 2))


def left(text, *findings, is_conclusive=lambda _: True):
    source = text if isinstance(text, Source) else Source(PATH, text)
    return ignores.apply(ParsedFile(source), list(findings), is_conclusive=is_conclusive)


@pytest.mark.parametrize(
    "comment",
    [
        "# tensorsight: ignore",
        "#tensorsight:ignore",
        "# tensorsight: ignore -- on purpose",
        f"# tensorsight: ignore[{EPS}]",
        f"# tensorsight: ignore [ {EPS}, ]",
        f"# tensorsight: ignore[{EPS}] as in the paper",
        f"# type: ignore[misc]  # tensorsight: ignore[{EPS}]  # noqa: E501",
        "# tensorsight: ignore  # noqa",
        f"# tensorsight: ignore[{SHAPE}, {EPS}, unused-ignore]",
    ],
)
def test_a_comment_hides_the_finding(comment):
    assert left(f"x = 'é😀#'  {comment}\n", finding()) == []


@pytest.mark.parametrize(
    "text",
    [
        'x = "# tensorsight: ignore"\n',
        'x = """\n# tensorsight: ignore\n"""\n',
        "x = 1  # see `# tensorsight: ignore`\n",
        "x = 1  # tensorsight: args --colour '#fff'\n",
    ],
)
def test_other_text_hides_nothing(text):
    assert left(text, finding(1, 3)) == [finding(1, 3)]


def test_a_comment_speaks_for_its_own_rule_line_and_file():
    others = [finding(rule=SHAPE), finding(2), finding(path="/project/other.py")]
    assert left(f"x = 1  # tensorsight: ignore[{EPS}]\ny = 2\n", finding(), *others) == others


def test_any_line_of_the_finding_will_do():
    assert left("x = f(\n    1,  # tensorsight: ignore\n)\n", finding(1, 3)) == []


def test_comments_in_a_notebook():
    source = Source.from_cells(PATH, [(1, "!echo it's"), (3, f"x = 1  # tensorsight: ignore[{EPS}]")])
    assert left(source, finding(2)) == []


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (f"ignore[{EPS}", "ignores nothing"),
        (f"ignore {EPS}", "ignores nothing"),
        (f"ignore={EPS}", "ignores nothing"),
        ("ignore[]", "ignores nothing"),
        ("ignroe", "did you mean `ignore`?"),
        ("ignore-next-line", "must be followed by"),
        ("", "must be followed by"),
        ("ignore[batchnorm_eps]", f"did you mean `{EPS}`?"),
    ],
)
def test_a_mistyped_comment_hides_nothing_and_gets_a_hint(words, said):
    kept, hint = left(f"x = 1  # tensorsight: {words}\n", finding())
    assert (kept, hint.rule, hint.severity) == (finding(), "unused-ignore", "hint")
    assert said in hint.message
    assert all(fix.safety == "review" for fix in hint.fixes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = 2  # tensorsight: ignore\r\n", "y = 2\r\n"),
        (f"y = 2  # tensorsight: ignore[{EPS}, {SHAPE}] why", "y = 2"),
        ("y = 2  # noqa  # tensorsight: ignore[zzz]\n", "y = 2  # noqa\n"),
        ("y = 2  # tensorsight: ignore  # noqa\n", "y = 2  # noqa\n"),
        ("    # tensorsight: ignore\ny = 2\n", "y = 2\n"),
    ],
)
def test_an_unused_comment_is_removed(before, after):
    source = Source(PATH, f"x = 1\n{before}")
    (fix,) = {hint.fixes[0] for hint in left(source)}
    assert (source.edited(fix.edits).text, fix.safety) == (f"x = 1\n{after}", "safe")


@pytest.mark.parametrize("names", [f"{EPS}, zzz, {SHAPE}", f"zzz, {SHAPE}, {EPS}", f"zzz,{EPS},{SHAPE}"])
def test_unused_names_are_removed(names):
    source = Source(PATH, f"x = 1  # tensorsight: ignore[{names}]\n")
    edits = [edit for hint in left(source, finding()) for edit in hint.fixes[0].edits]
    assert source.edited(edits).text == f"x = 1  # tensorsight: ignore[{EPS}]\n"


@pytest.mark.parametrize("words", ["ignore", f"ignore[{SHAPE}]"])
def test_silence_that_is_not_final_gives_no_hint(words):
    text = f"x = 1  # tensorsight: {words}\n"
    assert left(text, is_conclusive=lambda name: name != SHAPE) == []
    assert left(text, is_conclusive=lambda name: name != "unused-ignore") == []
    assert left(text + "y = (\n") == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = 1 \r\n", "x = 1  @\r\n"),
        ("x = '😀'  # type: ignore", "x = '😀'  # type: ignore  @"),
        ("x = 1 + \\\n    2\n", "x = 1 + \\\n    2  @\n"),
        ('x = """a\nb"""\n', 'x = """a\nb"""  @\n'),
        (
            f"x = 1  # tensorsight: ignore[{SHAPE}] why\n",
            f"x = 1  # tensorsight: ignore[{SHAPE}, {EPS}] why\n",
        ),
    ],
)
def test_the_quick_fix_hides_the_finding_and_keeps_the_code(before, after):
    source = Source(PATH, before)
    edited = source.edited(ignores.ignore_fix(source, finding()).edits)
    assert edited.text == after.replace("@", f"# tensorsight: ignore[{EPS}]")
    assert left(edited, finding(), is_conclusive=lambda _: False) == []
    assert ast.dump(ast.parse(edited.text)) == ast.dump(ast.parse(before))


def test_trace_and_args_keep_their_whole_argument():
    source = Source(PATH, "# tensorsight: args --colour '#fff' \n# tensorsight: trace Net(8)\n")
    assert [item[:2] for item in directives(source)] == [("args", "--colour '#fff'"), ("trace", "Net(8)")]
