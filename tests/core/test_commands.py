import pytest

from tensorsight.core.commands import command_from, files_named, python_call, split_variables


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train.py -m 1", ((), "script", "train.py", ("-m", "1"))),
        (
            "-u -W ignore -Xdev -m pkg.train -c x",
            (("-u", "-W", "ignore", "-Xdev"), "module", "pkg.train", ("-c", "x")),
        ),
        ("-umpkg a", (("-u",), "module", "pkg", ("a",))),
        ("-Wignore::DeprecationWarning -c pass", (("-Wignore::DeprecationWarning",), "code", "pass", ())),
        ("--version", None),
        ("-u -", None),
        ("-m", None),
        ("", None),
    ],
)
def test_what_python_runs(line, expected):
    assert python_call(line.split()) == expected


def test_only_what_needs_a_shell_gets_one():
    assert command_from("python a.py --name 'a|b' \"c;d\"") == ("python", "a.py", "--name", "a|b", "c;d")
    for text in ("cd src && python a.py", 'python a.py "$HOME"', "python a.py > log"):
        assert command_from(text) == ("sh", "-c", text)


def test_variables_stand_before_the_program():
    assert split_variables(["A=1=2", "B=", "python", "c=3"]) == ({"A": "1=2", "B": ""}, ("python", "c=3"))


def test_the_files_that_a_command_names(tmp_path):
    paths = [tmp_path / name for name in ("a.py", "src/pkg/train.py", "tool/__main__.py")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert files_named(["./a.py", "pkg.train", "tool", "b.py"], str(tmp_path)) == list(map(str, paths))
