"""However a file was saved, it gives the same findings, and fixes change nothing else in it."""

import ast
import codecs
import json
import shutil
import subprocess

import pytest

from tensorsight.cli.main import main
from tensorsight.core.files import MAX_SOURCE_BYTES, read_source
from tensorsight.engine.engine import Engine
from tensorsight.rules.context import Site
from tensorsight.rules.fixes import edits
from tensorsight.static.syntax.tree import ParsedFile
from tests.cli.running import STATIC_FAULT, tensorsight

STALE = "  # tensorsight: ignore[batchnorm-eps]"
PROGRAM = f"""\
from torch import nn

def build():
    name = "cafe"; norm = nn.BatchNorm1d(8, 0.8)
    name = "cafe"; norm.weight.require_grad = False
    name = "cafe"; other = nn.BatchNorm1d(8, 0.9){STALE.replace("  #", " #")}
    return name, norm, other{STALE}
"""
RULES = "batchnorm-eps,misspelled-requires-grad,unused-ignore"
EXPECTED = [("batchnorm-eps", "0.8"), ("misspelled-requires-grad", "norm.weight.require_grad")]
EXPECTED += [("unused-ignore", "batchnorm-eps")]


def notebook(text):
    cells = [("markdown", "# Notes"), ("code", "%matplotlib inline\n!echo it's ("), ("code", text)]
    listed = [{"cell_type": kind, "source": code.splitlines(keepends=True)} for kind, code in cells]
    return json.dumps({"cells": listed}, indent=1).encode()


def latin_1(head, text):
    return (head + text.replace("cafe", "café")).encode("latin-1")


WAYS = {
    "plain.py": str.encode,
    "crlf.py": lambda text: text.replace("\n", "\r\n").encode(),
    "cr.py": lambda text: text.replace("\n", "\r").encode(),
    "mixed.py": lambda text: text.replace("\n", "\r\n", 3).encode(),
    "bom.py": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin.py": lambda text: latin_1("# -*- coding: latin-1 -*-\n", text),
    "latin_crlf.py": lambda text: latin_1("# René\n# coding: cp1252\n", text).replace(b"\n", b"\r\n"),
    "tabs.py": lambda text: text.replace("    ", "\t").encode(),
    "form_feed.py": lambda text: text.replace("\n\n", "\n\f\n\f").replace("cafe", "a\f\u2028\x85").encode(),
    "emoji.py": lambda text: text.replace("cafe", "é😀日本").encode(),
    "no_newline.py": lambda text: text.rstrip("\n").encode(),
    "with space é.py": str.encode,
    'with"quote.py': str.encode,
    "notes.ipynb": notebook,
}


@pytest.fixture(params=WAYS)
def saved(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / request.param
    path.write_bytes(WAYS[path.name](PROGRAM))
    return path


def test_the_same_findings_and_fixes(saved):
    findings = Engine({"select": RULES.split(",")}).check(str(saved))
    source = read_source(str(saved))
    assert sorted((item.rule, source.text_of(item.span)) for item in findings) == EXPECTED
    fixed = PROGRAM.replace("0.8", "momentum=0.8").replace("require_", "requires_").replace(STALE, "")
    saved.write_bytes(WAYS[saved.name](fixed))
    changes = [edit for finding in findings for edit in finding.fixes[0].edits]
    assert source.edited(changes) == read_source(str(saved))


EDITABLE = """\
def step(x):
    name = "cafe"; y = layer(x, 2)
    log("cafe", y)
    finish("cafe", y)
"""
# The call to edit, the edit, and the replacement that must have the same result.
EDITS = [
    ("layer", lambda site: edits.append(site, ".t()"), "2)", "2).t()"),
    ("layer", lambda site: edits.rename(site, "other"), "layer", "other"),
    ("layer", lambda site: edits.set_keyword(site, "dim", "1"), "2)", "2, dim=1)"),
    ("layer", lambda site: edits.remove_argument(site, site.node.args[1]), ", 2", ""),
    ("log", lambda site: edits.insert_before(site, "start()"), "    log", "    start()\n    log"),
    (
        "finish",
        lambda site: edits.insert_after(site, "end()"),
        'finish("cafe", y)',
        'finish("cafe", y)\n    end()',
    ),
    ("finish", edits.delete_statement, '    finish("cafe", y)\n', ""),
    (
        "finish",
        lambda site: edits.enclose(site, site, "with a:"),
        "    finish",
        "    with a:\n        finish",
    ),
]


@pytest.mark.parametrize("way", [name for name in WAYS if name != "mixed.py"])
def test_edits_keep_to_the_way_a_file_was_saved(tmp_path, way):
    def stored(text):
        (tmp_path / way).write_bytes(WAYS[way](text))
        return read_source(str(tmp_path / way))

    file = ParsedFile(stored(EDITABLE))
    calls = {node.func.id: node for node in ast.walk(file.tree) if isinstance(node, ast.Call)}
    for name, edit, old, new in EDITS:
        assert file.source.edited(edit(Site(file, calls[name]))) == stored(EDITABLE.replace(old, new))


def test_fix_changes_nothing_else(saved):
    assert main(["check", "--select", RULES, "--fix"]) == 1
    assert saved.read_bytes() == WAYS[saved.name](PROGRAM.replace(STALE, ""))


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]], ids=["git", "patch"])
def test_diff_writes_nothing_and_applies(saved, capsysbinary, tool):
    if not shutil.which(tool[0]):
        pytest.skip(f"needs {tool[0]}")
    assert main(["check", "--select", RULES, "--diff", "--fix"]) == 1
    assert saved.read_bytes() == WAYS[saved.name](PROGRAM)
    subprocess.run(tool, input=capsysbinary.readouterr().out, check=True)
    assert saved.read_bytes() == WAYS[saved.name](PROGRAM.replace(STALE, ""))


def test_unusable_files_are_named_and_the_others_checked(tmp_path):
    unusable = {
        "binary.py": (bytes(range(256)), "a binary file"),
        "huge.py": (b"#" * (MAX_SOURCE_BYTES + 1), "larger than the limit of 2 MB"),
        "brackets.py": (b"x = " + b"[" * 5000 + b"]" * 5000, "nested too deeply"),
        "blocks.py": (b"".join(b" " * n + b"if x:\n" for n in range(200)), "nested too deeply"),
        "sum.py": (b"import torch\nx = torch.ones(1)" + b" + x" * 100_000, "nested too deeply"),
        "wide.py": ("x = 1".encode("utf-16"), "saved as UTF-16"),
        "unmarked.py": ("x = 'é'".encode("latin-1"), "not valid UTF-8"),
        "cut.ipynb": (b'{"cells": [', "not a version 4 notebook"),
    }
    for name, (data, _) in unusable.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "typing_now.py").write_text(f"x = (\n{STATIC_FAULT}")
    result = tensorsight("check", "--format", "concise", cwd=tmp_path)
    assert [name for name, (_, why) in unusable.items() if f"{name}: {why}" not in result.stderr] == []
    assert result.stdout.startswith("typing_now.py:5:1: warning[misspelled-requires-grad]")
    assert result.returncode == 1
