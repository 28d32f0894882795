"""Which file or flag a value came from. The traces are written out, so no parser need be installed."""

import ast
import os
import shlex

import pytest

from tensorsight.core.endings import Completed
from tensorsight.core.source import Source
from tensorsight.core.trace import Trace
from tensorsight.rules.context import Context
from tensorsight.rules.queries.settings import setting_for, spelled
from tensorsight.static.usage import Usage
from tensorsight.static.workspace import Workspace

ROOT = os.path.abspath("/project")


def context_of(files, words=""):
    workspace, trace = Workspace(), Trace(Completed(), command_lines=[tuple(shlex.split(words))])
    for name, text in files.items():
        source = Source(os.path.normpath(os.path.join(ROOT, name)), text)
        workspace.buffers[source.path] = source
        (trace.sources if name.endswith(".py") else trace.configs)[source.path] = source.digest
    return Context(workspace, trace.evidence, Usage(), "python", trace)


def found(files, names, value, words=""):
    """For example "a.yaml:2 32", with any flag after it."""
    setting = setting_for(context_of(files, words), names.split(), value)
    if setting is None:
        return None
    span = setting.site.span
    place = f"{os.path.relpath(span.path, ROOT).replace(os.sep, '/')}:{span.line}"
    return f"{place} by {setting.flag}" if setting.flag else f"{place} {setting.site.text}"


NESTED = "lr: 1e-3\nencoder:\n  dim: 8\n  sizes: [4, 6, 6]\ndecoder:\n  dim: 8\n  bias: yes\n  act:\n"


@pytest.mark.parametrize(
    ("names", "value", "expected"),
    [
        ("lr", "1e-3", "a.yaml:1 1e-3"),
        ("cfg lr", 0.001, "a.yaml:1 1e-3"),
        ("lr", 0.01, None),
        ("dim", 8, None),
        ("cfg decoder dim", 8, "a.yaml:6 8"),
        ("Encoder dim", 8, "a.yaml:3 8"),
        ("sizes", 4, "a.yaml:4 4"),
        ("sizes", 6, None),
        ("sizes 2", 6, "a.yaml:4 6"),
        ("bias", True, "a.yaml:7 yes"),
        ("bias", 1, None),
        ("act", None, "a.yaml:8 "),
        ("width", 8, None),
        ("", 8, None),
    ],
)
def test_a_key_is_chosen_by_name_and_value(names, value, expected):
    assert found({"a.yaml": NESTED}, names, value) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"base.yaml": "dim: 8", "run.json": '{"dim": 8}'}, "run.json:1 8"),
        ({"run.yaml": "_base_: base.yaml\ndim: 8", "base.yaml": "dim: 8"}, "run.yaml:2 8"),
        ({"base.yaml": "a: {dim: 8}\nb: {dim: 8}", "run.toml": "a.dim = 4"}, "base.yaml:2 8"),
        ({"teacher.yaml": "dim: 8", "student.yaml": "dim: 4"}, "teacher.yaml:1 8"),
        ({"a.toml": "[a.b]\nx = 1\n[c]\nx = 2\n[a.d]\ndim = 8\n[a.e]\nx = 1"}, "a.toml:6 8"),
        ({"a.toml": "a.x = 1\na.dim = 8\na.y = 2"}, "a.toml:2 8"),
        ({"a.yaml": "dim: 8\ndim: 8"}, "a.yaml:2 8"),
        ({"a.yaml": "width: &w 8\na: {dim: *w}\nb: {dim: *w}"}, "a.yaml:1 8"),
        ({"a.yaml": "base: &b {dim: 8}\na:\n  <<: *b\nb:\n  <<: [*b]\n  dim: 4"}, "a.yaml:1 8"),
        ({"a.yaml": "w: 8\nx: ${w}\na: {dim: '${x}'}\nb: {dim: '${..w}'}"}, "a.yaml:1 8"),
        ({"a.yaml": "w: [2, 8]\ndim: ${w[1]}"}, "a.yaml:1 8"),
        ({"a.yaml": "w: 8\ndim: ${w}", "b.yaml": "w: 8"}, "b.yaml:1 8"),
        ({"a.yaml": "dim: ${w}\nw: ${dim}"}, None),
        ({"a.yaml": "dim: ${oc.env:DIM,8}"}, None),
        ({"a.yaml": "a: &a [*a, *missing]\n? [1]\n: 2\ndim: 8"}, "a.yaml:4 8"),
        ({"a.yaml": "dim: [8", "b.json": "8", "c.yaml": ""}, None),
    ],
)
def test_the_value_in_effect(files, expected):
    assert found(files, "dim", 8) == expected


def test_aliases_of_aliases_are_followed_only_so_far():
    lines = [f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]" for n in range(20)]
    assert found({"a.yaml": "\n".join(["dim: 8", "k0: &k0 []", *lines])}, "dim", 8) == "a.yaml:1 8"


HYDRA = {
    "conf/main.yaml": "defaults:\n- _self_\n- model: small\n- data: toy\nmodel: {dim: 8}\nseed: 1",
    "conf/data/toy.yaml": "dim: 8\nclasses: 3",
    "conf/model/wide.yaml": "defaults: [base]\n_target_: nets.Wide\ndim: 8\nout: ${data.classes}",
    "conf/model/base.yaml": "dim: 8\ndepth: 2",
}
EXPERIMENT = {"conf/experiment/deep.yaml": "# @package _global_\ndata: {classes: 3}"}


@pytest.mark.parametrize(
    ("more", "words", "names", "value", "expected"),
    [
        ({}, "model=wide", "cfg model dim", 8, "conf/model/wide.yaml:3 8"),
        ({}, "model=wide", "Wide dim", 8, "conf/model/wide.yaml:3 8"),
        ({}, "model=wide", "data dim", 8, "conf/data/toy.yaml:1 8"),
        ({}, "model=wide", "depth", 2, "conf/model/base.yaml:2 2"),
        ({}, "model=wide", "out", 3, "conf/data/toy.yaml:2 3"),
        (EXPERIMENT, "+experiment=deep", "out", 3, "conf/experiment/deep.yaml:2 3"),
        ({}, "model.dim=3", "dim", 3, "conf/model/wide.yaml:3 by model.dim=3"),
        ({}, "model.dim=3", "dim", 8, "conf/data/toy.yaml:1 8"),
        ({}, "++data.classes=5", "out", 5, "conf/data/toy.yaml:2 by ++data.classes=5"),
        ({}, "'model.dim=${seed}'", "dim", 1, "conf/main.yaml:6 1"),
    ],
)
def test_hydras_composition(more, words, names, value, expected):
    assert found(HYDRA | more, names, value, words) == expected


ARGPARSE = """\
parser.add_argument("-w", "--hidden-size", type=int, default=16)
parser.add_argument("--lr", dest="rate", default=1e-3)
parser.add_argument("--sizes", nargs="+", default=[2, -3])
parser.add_argument("--no-bias", dest="bias", action="store_false")
parser.add_argument("--amp", action=argparse.BooleanOptionalAction)
parser.add_argument("depth", type=int)
args = parser.parse_args()
"""


@pytest.mark.parametrize(
    ("words", "name", "value", "expected"),
    [
        ("", "hidden_size", 16, "a.py:1 16"),
        ("--hidden-size 16", "hidden_size", 16, "a.py:1 by --hidden-size 16"),
        ("--hidden-size 32", "hidden_size", 16, None),
        ("--hidden-size 16 --hid=32", "hidden_size", 32, "a.py:1 by --hid=32"),
        ("-w 32 --lr 1", "hidden_size", 32, "a.py:1 by -w 32"),
        ("-w32", "hidden_size", 32, "a.py:1 by -w32"),
        ("--lr 1e-2", "rate", 0.01, "a.py:2 by --lr 1e-2"),
        ("", "sizes", -3, "a.py:3 -3"),
        ("--sizes 4 -5", "sizes", -5, "a.py:3 by --sizes 4 -5"),
        ("--no-bias", "bias", False, "a.py:4 by --no-bias"),
        ("--amp", "amp", True, "a.py:5 by --amp"),
        ("--no-amp", "amp", False, "a.py:5 by --no-amp"),
        ("--lr 1 --no-bias 3", "depth", 3, "a.py:6 by 3"),
        ("--other 'a b'", "other", "a b", "a.py:7 by --other 'a b'"),
    ],
)
def test_argparse(words, name, value, expected):
    assert found({"a.py": ARGPARSE}, f"args {name}", value, words) == expected


def test_a_flag_wins_over_a_file_and_a_file_over_a_default():
    files = {"a.py": ARGPARSE, "a.yaml": "hidden_size: 16\nmodel: {rate: 0.5}"}
    assert found(files, "args hidden_size", 16) == "a.yaml:1 16"
    assert found(files, "model rate", 0.5, "--lr .5") == "a.py:2 by --lr .5"


FIELDS = "from transformers import HfArgumentParser\nclass Args:\n    dim: int = field(default=4)\n"


@pytest.mark.parametrize(
    ("files", "words", "value", "expected"),
    [
        ({"a.py": FIELDS}, "--dim 8", 8, "a.py:3 by --dim 8"),
        ({"a.py": FIELDS}, "", 4, "a.py:3 4"),
        ({"a.py": FIELDS.partition("\n")[2]}, "", 4, None),
        ({"a.py": "import tyro\nclass Net:\n    dim: int"}, "--net.dim 8", 8, "a.py:3 by --net.dim 8"),
        ({"a.py": "import fire\ndef f(dim): ...\ndef main(dim): ..."}, "--dim=8", 8, "a.py:3 by --dim=8"),
        ({"a.py": "@click.option('-d', 'dim', default=4)\ndef f(dim): ..."}, "-d 8", 8, "a.py:1 by -d 8"),
        ({"a.py": "flags.DEFINE_integer('dim', 4, 'help')"}, "", 4, "a.py:1 4"),
        ({"a.yaml": "model:\n  init_args:\n    dim: 4"}, "fit --model.dim 8", 8, "a.yaml:3 by --model.dim 8"),
        ({"a.yaml": "MODEL:\n  DIM: 4"}, "--opts MODEL.DIM 8", 8, "a.yaml:2 by MODEL.DIM 8"),
    ],
)
def test_other_parsers(files, words, value, expected):
    assert found(files, "dim", value, words) == expected


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("a.yaml", "x: 1", {1e-05: "1.0e-05", 1e20: "1.0e+20", 0.001: "0.001", -float("inf"): "-.inf"}),
        ("a.yaml", "x: 1", {True: "true", None: "null", "relu": "relu", "no": '"no"', "1e3": '"1e3"'}),
        ("a.json", '{"x": 1}', {1e-05: "1e-05", False: "false", None: "null", "é": '"é"'}),
        ("a.toml", "x = 1", {float("inf"): "inf", True: "true", "relu": '"relu"'}),
        ("a.py", "p.add_argument('--x', default=1)", {True: "True", None: "None", "relu": '"relu"'}),
    ],
)
def test_a_value_is_spelled_in_its_files_language(name, text, values):
    site = setting_for(context_of({name: text}), ["x"], 1).site
    assert isinstance(site.node, ast.Constant)
    assert {value: spelled(site, value) for value in values} == values


def test_a_value_that_fills_an_empty_key_gets_a_space():
    assert spelled(setting_for(context_of({"a.yaml": "x:\ny: 1"}), ["x"], None).site, 3) == " 3"
