"""Config files as syntax trees."""

import ast

import pytest

from tensorsight.core.files import read_source, write_source
from tensorsight.core.source import Edit, Source
from tensorsight.static.syntax.tree import ParsedFile

MEANING = {"name": "né 🙂", "model": {"sizes": [8, -16], "drop": 0.5, "bias": False}, "steps": [{"at": 3}]}
TEXTS = {
    "block.yaml": (
        "# é\nname: né 🙂\nmodel:\n  sizes:\n  - 8\n  - -16  # last\n\n"
        "  drop: .5\n  bias: no\nsteps:\n  - at: 3\n"
    ),
    "flow.yml": (
        "---\n{name: 'né 🙂', model: {sizes: [8, -16], drop: 5e-1, bias: false}, steps: [{at: 3}]}\n...\n"
    ),
    "tabs.json": (
        '{\n\t"name": "né 🙂",\n\t"model": {"sizes": [8, -16], "drop": 0.5, "bias": false},\n'
        '\t"steps":[{"at":3}]\n}'
    ),
    "tables.toml": (
        'name = "né 🙂"\n[model]  # é\nsizes = [\n  8,  # first\n  -16,\n]\n'
        "drop = 0.5\nbias = false\n[[steps]]\nat = 3\n"
    ),
    "inline.toml": (
        'name = "né 🙂"\nmodel = {sizes = [8, -16], drop = 5e-1, bias = false}\nsteps = [{"at" = 3}]'
    ),
}


def parsed(name, text):
    return ParsedFile(Source(f"/project/{name}", text))


def constants(file):
    return [node for node in ast.walk(file.tree) if isinstance(node, ast.Constant)]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", TEXTS)
def test_a_saved_file_is_read_and_edited_in_place(tmp_path, name, encoding, newline):
    path, text = tmp_path / name, TEXTS[name].replace("\n", newline)
    path.write_bytes(text.encode(encoding))
    file = ParsedFile(read_source(str(path)))
    assert ast.literal_eval(file.tree.body[0].value) == MEANING
    for node in constants(file):
        assert file.at(file.span(node)) is node
        if type(node.value) in (int, str):
            assert file.text(node).strip("'\"") == str(node.value)
    (size,) = [node for node in constants(file) if node.value == -16]
    write_source(file.source, file.source.edited([Edit(file.span(size), "4")]))
    assert path.read_bytes() == text.replace("-16", "4").encode(encoding)


@pytest.mark.parametrize(
    ("text", "value", "written"),
    [
        ("&width 32", 32, "32"),
        ("!!float 1e-3  # rate", 0.001, "1e-3"),
        ("&a !!str 32", "32", "32"),
        ("1_000", 1000, "1_000"),
        ("0x10", 16, "0x10"),
        ("'32'", "32", "'32'"),
        ("n", "n", "n"),
        ("~", None, "~"),
        ("", None, ""),
        ("2024-01-02", "2024-01-02", "2024-01-02"),
        ("!!python/name:os.system ''", "", "''"),
        ("|\n  text\n", "text\n", "|\n  text"),
    ],
)
def test_a_yaml_scalar_is_placed_without_its_anchor_and_tag(text, value, written):
    file = parsed("a.yaml", f"key: {text}\nnext: x\n")
    (node,) = [node for node in constants(file) if node.value not in ("key", "next", "x")]
    assert (node.value, file.text(node)) == (value, written)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "a: [1\nb: 2"),
        ("a.yaml", "a:\n\tb: 1"),
        ("a.yaml", "a: \0"),
        ("a.yaml", "%YAML 1.9\n---\na: 1"),
        ("a.yaml", "- " * 5000),
        ("a.json", '{"a": 1,}'),
        ("a.json", ""),
        ("a.json", "[" * 5000),
        ("a.toml", "a = "),
        ("a.toml", "a = 1\na = 2"),
        ("a.toml", "a = " + "[" * 5000),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_a_file_that_does_not_parse_is_empty(name, text):
    file = parsed(name, text)
    assert len(file.problems) == 1
    assert ast.literal_eval(file.tree.body[0].value) == {}
