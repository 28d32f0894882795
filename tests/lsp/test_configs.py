"""Findings in a config file, as an editor sees them."""

from tests.cli.running import copy_sample
from tests.lsp.editor import applied, until

# TOML, since Python reads it with no library, and it has comments.
SIZES = "[model]  # it's small\nhidden = 32\nhead_in = 16\n"


async def traced(editor):
    copy_sample("config_size", editor.folder)
    script = editor.folder / "train.py"
    script.write_text(script.read_text().replace("import json", "import tomli").replace("json.l", "tomli.l"))
    script.write_text(script.read_text().replace("sizes.json", "sizes.toml"))
    (editor.folder / "sizes.toml").write_text(SIZES)
    await editor.start(options={"device": "cpu"})
    await editor.trace("train.py")


async def test_a_finding_is_shown_ignored_and_fixed_in_its_config_file(editor):
    await traced(editor)
    (diagnostic,) = editor.shown("sizes.toml")
    assert (diagnostic.range.start.line, diagnostic.range.start.character) == (2, 10)

    editor.write("sizes.toml", SIZES)
    assert await editor.lenses("sizes.toml") == await editor.hints("sizes.toml") == []
    assert await editor.hover("sizes.toml", 2, 10) is None
    fix, *_, ignore = await editor.fixes("sizes.toml")
    assert fix.title == "Change 16 to 32 (verified)"

    editor.write("sizes.toml", applied(SIZES, ignore.edit.document_changes[0].edits))
    assert await editor.diagnostics("sizes.toml") == []
    editor.write("sizes.toml", applied(SIZES, fix.edit.document_changes[0].edits))
    assert await editor.diagnostics("sizes.toml") == []
    assert (await editor.trace("train.py"))["status"] == "complete"
    assert (editor.folder / "sizes.toml").read_text() == SIZES


async def test_an_edit_to_a_config_file_makes_the_trace_stale(editor):
    await traced(editor)
    editor.change_on_disk("sizes.toml", f"# sizes\n{SIZES}")
    await until(lambda: editor.shown("sizes.toml")[0].range.start.line == 3)
    assert "stale" not in editor.shown("sizes.toml")[0].message
    for text in (f"seed = 1\n\n{SIZES}", f"seed = \n\n{SIZES}"):
        editor.write("sizes.toml", text)
        (diagnostic,) = await editor.diagnostics("sizes.toml")
        assert diagnostic.message.endswith("(stale: trace again)")


async def test_a_config_file_is_never_taken_for_python(editor):
    await editor.start()
    editor.write("a.yaml", "import torch\ntorch.nn.BatchNorm1d(4, 0.8)  # tensorsight: ignore[nothing]\n")
    editor.write("a.py", "import torch\ntorch.nn.BatchNorm1d(4, 0.8)\n")
    assert await editor.diagnostics("a.py")
    assert await editor.diagnostics("a.yaml") == await editor.fixes("a.yaml") == []
    assert "it is a config file" in (await editor.trace("a.yaml"))["reason"]
