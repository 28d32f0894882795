"""What values the usual names of arguments take. The sizes are small, and divide each other."""

from __future__ import annotations

import ast
import re

# The first pattern that matches wins. A name in the plural, or typed as a sequence, also gets tuples.
_VALUES = [
    (r"norm_?(layer|cls|fn|class)|^norm$", ["torch.nn.BatchNorm2d", "torch.nn.LayerNorm"]),
    (r"^(act|activation|nonlin\w*)(_?(layer|cls|class))?$", ["torch.nn.ReLU", "torch.nn.ReLU()", "'relu'"]),
    (
        r"^(fn|func|module|layer|sublayer|block|net|model|encoder|decoder|backbone|features|body)$"
        r"|^(?!(n|nb|num|d|dim|size|is|use|has|with|no|do)_)"
        r"\w+_(head|pool|predictor|extractor|encoder|decoder|block|net|module|model)$",
        ["torch.nn.Identity()"],
    ),
    (r"^(criterion|loss|loss_?(fn|func\w*))$", ["torch.nn.MSELoss()", "torch.nn.CrossEntropyLoss()"]),
    (r"spatial_?dims?$|^(n|num)_?dims?$|^dimensions$|^rank$", ["2", "3"]),
    (r"^device$", ["'cuda' if torch.cuda.is_available() else 'cpu'"]),
    (r"^dtype$", ["torch.float32"]),
    (
        r"^(is|use|has|with|no|do)_|^(bias|bidirectional|pretrained|training|causal|affine|\w*able)$",
        ["False", "True"],
    ),
    (r"(rnn|cell)_?type", ["'LSTM'", "'lstm'"]),
    (r"sampl\w*_rate|^sr$", ["16000"]),
    (r"(growth|dilation|atrous)_?rate", ["2"]),
    (r"drop|^dp_|prob\b|^p$|rate$|thresh|fraction|momentum|smoothing", ["0.1"]),
    (r"^eps", ["1e-05"]),
    (r"mask\w*ratio|alpha|beta|gamma|decay|temperature", ["0.5"]),
    (r"gpu", ["1"]),
    (r"batch", ["2"]),
    (r"(image|img|input|in|x|obs)_?(shape|dims)$", ["(3, 32, 32)", "(3, 64, 64)", "32"]),
    (r"frame_patch|tubelet|temporal_patch", ["2"]),
    (r"patch_?(size|height|width|len)", ["8", "4"]),
    (r"(image|img|crop)_?(size|res\w*|height|width)|resolution|^(height|h|w)$", ["32", "64", "224"]),
    (r"frames", ["4"]),
    (r"(head_?(dim|size)|dim_?head|^d_[kv]$)", ["8"]),
    (r"heads?$|^nh$", ["2"]),
    (r"kernel|^(top_?)?k$|ksize|filter_size", ["3"]),
    (r"window|partition", ["4", "2"]),
    (r"stride|groups|dilation|pad", ["1", "2"]),
    (r"^(axis|start|offset)$|_(idx|index|id)$", ["1", "0"]),
    (
        r"depth|layers?($|_)|blocks?$|repeats|stages?$|levels?$|hierarch|mult|factor|ratio|scale|expan|reduction|streams",
        ["2", "1"],
    ),
    (r"vocab|n_?tokens?$|num_embeddings|words|chars", ["100"]),
    (r"class|labels|actions|categor", ["10"]),
    (r"^(in|input|img|image|n|num)_?(ch|chans|channels)$|^(nc|channels)$", ["3", "32"]),
    (r"seq|len$|length|context|block_size|positions|steps", ["32"]),
    (r"mlp|_ff|ffn|feedforward", ["64"]),
]
_BY_TYPE = {"bool": ["False", "True"], "float": ["0.5", "2.0"], "str": ["''"], "int": ["32", "3", "2", "1"]}
_SHAPE = re.compile(r"(?i)(size|shape|resolution)$")
TENSORS = ["torch.randn(32, 32)", "torch.randn(32)", "torch.randn(3, 3)", "torch.randn(2, 3, 32, 32)"]
MASK = re.compile(r"(?i)mask")
CONFIG = re.compile(r"(?i)^(\w+_)?(config|cfg|conf|args|opts?|options|h?params|hps?|settings)$")
SIDE = re.compile(r"(?i)(image|img|input|crop|in|x|hr)_?(size|shape|res\w*|height|width)|resolution")


def values_for(name: str, kind: str = "") -> list[str]:
    """Source texts, the likeliest first. `kind` is "int", "float", "bool" or "str", if that is known."""
    found = next((values for pattern, values in _VALUES if re.search(pattern, name.lower())), None)
    if kind:
        fitting = [text for text in found or () if _fits(text, kind)]
        return list(dict.fromkeys([*fitting, *_BY_TYPE[kind][2 * (kind == "int" and bool(fitting)) :]]))
    values = list(found or ["32", "3"])
    return values + sequences_of(name, values[:1], is_list=False) if values[0].isdigit() else values


def sequences_of(name: str, items: list[str], is_list: bool, length: int = 0) -> list[str]:
    """A size has a value for each side, and anything else one for each stage."""
    lengths = [length] * bool(length) + ([2, 3, 4] if _SHAPE.search(name) else [4, 3, 2])
    repeated = [listed([item] * count, is_list) for item in items for count in lengths]
    return [*shapes_for(name, length), *repeated]


def shapes_for(name: str, length: int) -> list[str]:
    """The usual values that are sequences already. A `length` of 0 is any."""
    found = next((values for pattern, values in _VALUES if re.search(pattern, name.lower())), [])
    return [text for text in found if (items := items_of(text)) and length in (0, len(items))]


def listed(items: list[str], is_list: bool) -> str:
    return f"[{', '.join(items)}]" if is_list else f"({', '.join(items)}{',' * (len(items) == 1)})"


def items_of(text: str) -> list[str] | None:
    """None unless it is a list or a tuple."""
    node = ast.parse(text, mode="eval").body if text.startswith(("(", "[")) else None
    return list(map(ast.unparse, node.elts)) if isinstance(node, ast.List | ast.Tuple) else None


def resized(text: str, length: int) -> str:
    """A list or tuple, cut or with its last item repeated. Anything else stays."""
    items = items_of(text)
    return listed((items + items[-1:] * length)[:length], text[0] == "[") if items else text


def _fits(text: str, kind: str) -> bool:
    fits = {"bool": text in _BY_TYPE["bool"], "int": text.isdigit(), "float": text[0].isdigit()}
    return fits.get(kind, text[0] == "'")
