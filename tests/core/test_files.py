import json
import os

import pytest

from tensorsight.core.files import UnreadableSource, UnwritableSource, read_source, write_source
from tensorsight.core.source import Edit, Span


def rewrite(path, text="y", meanwhile=lambda: None):
    """Replace the last `x` of a file."""
    source = read_source(str(path))
    line = max(number for number, code in enumerate(source.lines, start=1) if "x" in code)
    column = source.line(line).rindex("x") + 1
    meanwhile()
    write_source(source, source.edited([Edit(Span(str(path), line, column, line, column + 1), text)]))


def test_the_mode_and_a_link_are_kept(tmp_path):
    real, link = tmp_path / "real.py", tmp_path / "link.py"
    real.write_text("x = 1\n")
    real.chmod(0o750)
    link.symlink_to("real.py")
    rewrite(link)
    assert (real.read_text(), real.stat().st_mode & 0o777, link.is_symlink()) == ("y = 1\n", 0o750, True)
    assert sorted(os.listdir(tmp_path)) == ["link.py", "real.py"]


def test_another_hard_link_keeps_the_old_text(tmp_path):
    path, other = tmp_path / "main.py", tmp_path / "other.py"
    path.write_text("x = 1\n")
    other.hardlink_to(path)
    rewrite(path)
    assert (path.read_text(), other.read_text()) == ("y = 1\n", "x = 1\n")


def test_a_file_that_changed_is_refused(tmp_path):
    path = tmp_path / "main.py"
    path.write_text("x = 1\n")
    with pytest.raises(UnwritableSource, match="changed since"):
        rewrite(path, meanwhile=lambda: path.write_text("x = 2\n"))
    assert path.read_text() == "x = 2\n"


def test_text_that_the_encoding_lacks_is_refused(tmp_path):
    path = tmp_path / "main.py"
    path.write_text("# coding: latin-1\nx = 1\n")
    with pytest.raises(UnwritableSource, match="encoding"):
        rewrite(path, "λ")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "main.py"
    path.write_text("x = 1\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnwritableSource, match="No space"):
        rewrite(path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("x = 1\n", ["main.py"])


@pytest.mark.parametrize(
    "layout", [{"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"separators": (",", ":")}, {}]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(["a < 'é'\n", "x"], ["a < 'é'\n", "y\n", "z"]), ("a\nx", "a\ny\nz")],
)
def test_a_notebook_keeps_its_layout(tmp_path, layout, newline, old, new):
    def saved(code):
        cells = [
            {"cell_type": "markdown", "source": ["x"]},
            {"cell_type": "code", "metadata": {"source": "x", "rate": 1e-05}, "source": code, "outputs": []},
        ]
        # Numbers and escapes as other editors write them.
        text = json.dumps({"cells": cells}, **layout).replace("1e-05", "0.00001").replace("<", "\\u003c")
        return f"{text}\n".replace("\n", newline).encode()

    path = tmp_path / "notes.ipynb"
    path.write_bytes(saved(old))
    rewrite(path, "y\nz")
    assert path.read_bytes() == saved(new)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"worksheets": []}', '{"cells": [], "metadata": {"kernelspec": {"language": "R"}}}']
)
def test_notebooks_that_cannot_be_used(tmp_path, text):
    (tmp_path / "notes.ipynb").write_text(text)
    with pytest.raises(UnreadableSource, match="notebook"):
        read_source(str(tmp_path / "notes.ipynb"))
