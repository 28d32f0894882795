"""`spell` and `rename` write a name that means the right thing in its place, or decline."""

import ast

import pytest

from tensorsight.core.source import Source
from tensorsight.engine.fixing import apply_fixes
from tensorsight.rules.context import Site
from tensorsight.rules.fixes import edits
from tensorsight.rules.fixes.imports import spell
from tensorsight.static.syntax.tree import ParsedFile

PATH = "/project/main.py"
RELU = "torch.nn.functional.relu"
AS_F = "import torch\nimport torch.nn.functional as F\n"


def sites(source, name="HERE"):
    file = ParsedFile(source)
    return [Site(file, node) for node in file.scopes.reads[name]]


def fix_for(site, name):
    text, imports = spell(site, name)
    return edits.fix("rewrite", "write it", edits.replace(site, text), imports)


def written(source, name=RELU):
    fix = fix_for(*sites(source), name)
    return fix and source.edited(fix.edits)


@pytest.mark.parametrize(
    "code",
    [
        "HERE",
        "def f(x=HERE, F=1): pass",
        "def f(F: HERE): pass",
        "@HERE\ndef f(F): pass",
        "class A:\n    F = 1\n    def f(self): HERE",
        "class A:\n    F = 1\n    x = [HERE for _ in y]",
        "[F for F in HERE]",
        "[F for F in y]\nHERE",
        "def f(F):\n    def g():\n        global F\n        HERE",
        "def f():\n    F = 1\n    def g():\n        nonlocal F\n        F = 2\nHERE",
    ],
)
def test_an_alias_is_used_where_it_is_seen(code):
    assert written(Source(PATH, AS_F + code)).text == AS_F + code.replace("HERE", "F.relu")


@pytest.mark.parametrize(
    "code",
    [
        "def f(*F): HERE",
        "lambda F: HERE",
        "def f():\n    HERE\n    F += 1",
        "def f():\n    with g() as (_, F): HERE",
        "def f():\n    [(F := 1) for _ in y]\n    HERE",
        "def f():\n    try: pass\n    except E as F: HERE",
        "def f():\n    match x:\n        case [*F]: HERE",
        "def f():\n    match x:\n        case {**F}: HERE",
        "def f(F):\n    def g():\n        nonlocal F\n        HERE",
        "def f():\n    global F\n    F = 1\nHERE",
        "def f(): HERE\nclass F: pass",
        "class A:\n    F = 1\n    x = [_ for _ in HERE]",
        "{k: HERE for k, F in y}",
        "del F\nHERE",
        "F = None\nif F is None: HERE",
        "import torchvision.transforms.functional as F\nHERE",
        "from helpers import *\nHERE",
    ],
)
def test_a_hidden_alias_is_not_used(code):
    assert written(Source(PATH, AS_F + code)).text == AS_F + code.replace("HERE", RELU)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        (RELU, "+import torch\nfrom torch import ones\nHERE\nimport torch"),
        (RELU, "if TYPE_CHECKING:\n    import torch\ndef f(x: torch.Tensor):\n+    import torch\n    HERE"),
        (RELU, "def f():\n    import torch\ndef g():\n+    import torch\n    HERE"),
        (RELU, "def f():\n+    import torch\n    HERE\nf()\nimport torch"),
        (
            RELU,
            "try:\n    import torch\nexcept E:\n    torch = None\ndef f():\n    torch.ones(1)\n    HERE",
        ),
        (RELU, "import os\nos.environ['A'] = '1'\n+import torch\nfrom torch import ones\nHERE"),
        (RELU, "import sys\nsys.path.insert(0, 'a')\nimport net\ndef f():\n+    import torch\n    HERE"),
        (RELU, "import os\ndef f():\n    os.environ['A'] = '1'\n+    import torch\n    HERE"),
        (RELU, "import prepare\n+import torch\n\n\ndef f():\n    HERE"),
        (
            RELU,
            "#!/bin/python\n# coding: utf-8\n'text'\nfrom __future__ import annotations\n+import torch\nHERE",
        ),
        (RELU, "#!/bin/python\n# coding: utf-8\n+import torch\n@wrap\nclass A:\n    x = HERE"),
        (RELU, "x = 1\nimport net\n+import torch\nif x:\n    pass\nelif HERE:\n    pass"),
        ("copy.deepcopy", "+import copy\nimport torch\ndef f():\n    HERE"),
        ("collections.abc.Sequence", "+import collections.abc\nimport collections\nHERE"),
        ("torch.utils.checkpoint.checkpoint", "+import torch.utils.checkpoint\nimport torch\nHERE"),
        ("torch.utils.checkpoint.checkpoint", "import torch.utils.checkpoint\nHERE"),
    ],
)
def test_an_import_goes_where_it_changes_nothing_else(name, code):
    """The line that starts with `+` is added."""
    before = "\n".join(line for line in code.split("\n") if not line.startswith("+"))
    assert written(Source(PATH, before), name).text == code.replace("+", "").replace("HERE", name)


@pytest.mark.parametrize("code", ["def f(copy): HERE", "copy = 1\nHERE", "from numpy import *\ncopy(HERE)"])
def test_a_function_is_imported_by_itself_if_its_package_is_hidden(code):
    lines = written(Source(PATH, code), "copy.deepcopy").text.split("\n")
    lines.remove("from copy import deepcopy")
    assert lines == code.replace("HERE", "deepcopy").split("\n")


@pytest.mark.parametrize(
    "code",
    [
        "import torch\ndef f(torch, relu): HERE",
        "import torch\ntorch = 1\nHERE\nprint(relu)",
        "import os\nos.environ['A'] = '1'; HERE",
    ],
)
def test_a_name_that_cannot_be_written_is_declined(code):
    assert written(Source(PATH, code)) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["import torch", "HERE"], ["import torch", RELU]),
        (
            ["%env A=1", "%%time\nHERE", "import torch"],
            ["%env A=1", f"%%time\nimport torch\n{RELU}", "import torch"],
        ),
        (["%%timeit\nimport torch", "HERE"], ["%%timeit\nimport torch", f"import torch\n{RELU}"]),
    ],
)
def test_notebook_cells(before, after):
    assert written(Source.from_cells("/a.ipynb", enumerate(before))).cell_texts() == list(enumerate(after))


def test_fixes_that_need_one_import_in_two_places_take_turns():
    source = Source(PATH, "x = 1\nimport net\nHERE\nHERE\n")
    fixes = sorted((fix_for(site, RELU) for site in sites(source)), key=lambda fix: fix.edits)
    fixed, count = apply_fixes(source, fixes)
    assert (written(fixed).text, count) == (f"x = 1\nimport net\nimport torch\n{RELU}\n{RELU}\n", 1)


def test_an_import_goes_above_a_new_block():
    source = Source(PATH, "HERE\n")
    [site] = sites(source)
    name, imports = spell(site, "torch.no_grad")
    fix = edits.fix("set_mode", "", edits.enclose(site, site, f"with {name}():"), imports)
    assert source.edited(fix.edits).text == "import torch\nwith torch.no_grad():\n    HERE\n"


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("from torch import old", "import torch\nfrom torch import old\ntorch.new()"),
        ("from torch import old, new as other", "from torch import old, new as other\nother()"),
        ("from torch import *", "from torch import *\nnew()"),
        ("from helpers import old", None),
        ("def old(): pass", None),
    ],
)
def test_renaming_a_bare_name(head, expected):
    source = Source(PATH, f"{head}\nold()")
    changes = edits.rename(*sites(source, "old"), "new")
    assert (source.edited(changes).text if changes else None) == expected


def test_comments_and_strings_assign_nothing():
    code = "class A:\n    def f(self):\n        global a\n        self.b = 'global c'  # self.d = 1\n"
    file = ParsedFile(Source(PATH, code + "        self.register_buffer('e', 1)\n"))
    [cls] = (node for node in file.tree.body if isinstance(node, ast.ClassDef))
    assert (file.declared_global, file.reassigned_attributes(cls)) == ({"a"}, {"b", "e"})
