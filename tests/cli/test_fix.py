import json

from tests.cli.running import STATIC_FAULT, copy_sample, tensorsight

STALE = "x = 1  # tensorsight: ignore[zzz]\n"


def test_the_report_is_of_the_fixed_text(tmp_path):
    (tmp_path / "main.py").write_text(f"x = 1\n# tensorsight: ignore[zzz]\n{STATIC_FAULT}")
    result = tensorsight("check", "--fix", "--format", "json", cwd=tmp_path)
    assert (tmp_path / "main.py").read_text() == f"x = 1\n{STATIC_FAULT}"
    assert [(item["rule"], item["line"]) for item in json.loads(result.stdout)["findings"]] == [
        ("misspelled-requires-grad", 5)
    ]
    assert (result.returncode, result.stderr) == (1, "main.py: fixed 1 finding\n")


def test_a_read_only_file_is_refused_and_still_reported(tmp_path):
    for name in ("locked.py", "open.py"):
        (tmp_path / name).write_text(STALE)
    (tmp_path / "locked.py").chmod(0o444)
    result = tensorsight("check", "--fix", "--format", "concise", cwd=tmp_path)
    assert [(tmp_path / name).read_text() for name in ("locked.py", "open.py")] == [STALE, "x = 1\n"]
    assert "locked.py: not fixed: it is read-only" in result.stderr
    assert (result.returncode, result.stdout.count("unused-ignore")) == (2, 1)


def test_trace_fixes_the_sample(tmp_path):
    copy_sample("overwritten_activation", tmp_path)
    before = (tmp_path / "encoder.py").read_text()
    shown = tensorsight("trace", "train.py", "--diff", cwd=tmp_path)
    assert (shown.returncode, (tmp_path / "encoder.py").read_text()) == (1, before)
    (added,) = [line[1:] for line in shown.stdout.split("\n") if line.startswith("+ ")]
    fixed = tensorsight("trace", "train.py", "--fix", cwd=tmp_path)
    assert (fixed.returncode, "no findings" in fixed.stdout) == (0, True)
    assert added in (tmp_path / "encoder.py").read_text()
    assert added not in before


def test_trace_fixes_only_the_files_that_ran_and_are_not_excluded(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tensorsight]\nexclude = ["excluded.py"]\n')
    (tmp_path / "main.py").write_text("import ran, excluded\nif len(__name__) > 99:\n    import idle\n")
    names, old = ("ran.py", "excluded.py", "idle.py"), "import torch\ntorch.ones(1)\n" + STALE
    for name in names:
        (tmp_path / name).write_text(old)
    tensorsight("trace", "main.py", "--fix", cwd=tmp_path)
    assert [name for name in names if (tmp_path / name).read_text() != old] == ["ran.py"]
