"""Writes one use of a library name into programs that import, hide and reuse names in different ways."""

import importlib.util
import textwrap
from typing import NamedTuple


class Example(NamedTuple):
    """`{f}` stands for `name` in `value` and `setup`, and `{nn}` for `torch.nn`.

    Where the example raises, `mended` gives the program whose output the fixed one must have.
    """

    rule: str
    name: str
    value: str
    setup: str = ""
    mended: tuple[str, str] | None = None


# What a fix would like to write, and so what a program must hide to lead it astray.
ALIASES = {
    "torch": "import torch",
    "th": "import torch as th",
    "F": "import torch.nn.functional as F",
    "amp": "from torch import amp",
    "linalg": "from torch import linalg",
    "func": "from torch import func",
    "itertools": "import itertools",
    "collections": "import collections",
}
# `{other}` is one of those imports, and `{alias}` the name that it binds.
IMPORTS = (
    "{own}\n{body}",
    "{other}\n{own}\n{body}",
    '"""Text."""\nfrom __future__ import annotations\n{own}\n{other}\n{body}\nshow(__doc__)',
    "{own}\n{body}\n{other}",
    "from typing import TYPE_CHECKING\n{own}\nif TYPE_CHECKING:\n    {other}\n{body}",
    "{own}\nif seen(False):\n    {other}\n{body}",
    "{own}\ntry:\n    seen(1 / 0)\n    {other}\nexcept ZeroDivisionError:\n    pass\n{body}",
    "{own}\ndef elsewhere():\n    {other}\n{body}",
    "{own}\n{other}\n{alias} = 7\n{body}\nshow({alias})",
    "{own}\n{other}\ndel {alias}\n{body}",
    "{own}\n{other}\ndef hide():\n    global {alias}\n    {alias} = 7\nhide()\n{body}",
    "{own}\n{other}\ntry:\n    1 / 0\nexcept ZeroDivisionError as {alias}:\n    pass\n{body}",
    "{alias} = 7\n{own}\n{body}\nshow({alias})",
    "{other}; {own}\n{body}",
    "def main():\n{own_}\n{body_}\nmain()",
    "{other}\ndef main():\n    show({alias}.__name__)\n"
    "{own_}\n    def inner():\n{body__}\n    inner()\nmain()",
)
# `{setup}` comes first in the scope that computes `{value}`.
STATEMENT_PLACES = (
    "{setup}\nshow({value})",
    "def run():\n{setup_}\n    return {value}\nshow(run())",
    "def run({alias}=7):\n{setup_}\n    return {value}, {alias}\nshow(run())",
    "def run():\n{setup_}\n    result = {value}\n    {alias} = 7\n    return result, {alias}\nshow(run())",
    "class Job:\n    {alias} = 7\n    def run(self):\n{setup__}\n        return {value}\nshow(Job().run())",
    "def make({alias}):\n    def run():\n{setup__}\n        return {value}\n    return run\nshow(make(7)())",
    "def run():\n{setup_}\n    match 7:\n        case {alias}:\n            return {value}\nshow(run())",
)
EXPRESSION_PLACES = (
    "class Job:\n    {alias} = 7\n    result = {value}\nshow(Job.result, sorted(vars(Job)))",
    "show((lambda {alias}: {value})(7))",
    "show([{value} for {alias} in range(2)])",
    "show([({alias} := 7) for _ in range(1)], {value})",
    "def run({alias}=7, result={value}):\n    return result\nshow(run())",
    "@(lambda given: lambda _: given)({value})\ndef result():\n    pass\nshow(result)",
    "if seen(False):\n    pass\nelif show({value}):\n    pass",
)
# Uses that depend on which object a name is.
REUSES = (
    "from unittest import mock\nwith mock.patch({name!r}, spy({f})):\n    show({value})",
    "def through(given):\n    return {indirect}\nshow(through({f}), through(spy({f})))",
    "show({f}.__name__)",
)
CLASS_REUSES = (
    "show(isinstance({value}, {f}))",
    "show(type({value}) is {f})",
    "class Mine({f}):\n    pass\nshow(issubclass(Mine, type({value})), Mine.__mro__[1] is type({value}))",
    "{f}.extra = 7\nshow({value}.extra)\ndel {f}.extra",
    "match {value}:\n    case {f}():\n        show(7)",
)


def variant(example, random, works):
    """Only an example that `works` before the fix can depend on which object its name is."""
    module, _, last = example.name.rpartition(".")
    package, _, inner = module.rpartition(".")
    spellings = [(f"from {module} import {last}", last), (f"from {module} import {last} as old", "old")]
    # An import of a whole module that is gone has no fix.
    if importlib.util.find_spec(module):
        spellings += [
            (f"from {module} import __name__ as home, {last}\nshow(home)", last),
            (f"import {module}", example.name),
            (f"import {module} as old", f"old.{last}"),
            *([(f"from {package} import {inner}", f"{inner}.{last}")] if package else []),
            (f"import {module} as {inner}", f"{inner}.{last}"),
        ]
    own, f = random.choice(spellings[-1:] if example.rule == "redundant-import-alias" else spellings)
    alias = random.choice(
        [name for name in ALIASES for _ in range(1 + 4 * (name == "torch")) if name != f.split(".")[0]]
    )
    setup, value = (text.format(f=f, nn="layers") for text in (example.setup, example.value))
    if "layers." in setup + value:
        own += "\nfrom torch import nn as layers"
    body = fill(
        random.choice(STATEMENT_PLACES + EXPRESSION_PLACES * (not setup)),
        alias=alias,
        setup=setup,
        value=value,
    )
    if works and example.value.startswith("{f}(") and not setup and random.random() < 0.35:
        reuse = random.choice(CLASS_REUSES if last[0].isupper() else REUSES)
        body += "\n" + fill(
            reuse, f=f, value=value, name=example.name, indirect=example.value.format(f="given")
        )
    return fill(random.choice(IMPORTS), own=own, other=ALIASES[alias], alias=alias, body=body) + "\n"


def fill(template, **parts):
    """Each underscore after a field's name indents it one level."""
    return template.format_map(
        {
            name + "_" * depth: textwrap.indent(text, "    " * depth)
            for name, text in parts.items()
            for depth in range(3)
        }
    )
