"""What values the usual names of arguments take. The sizes are small, and divide each other."""

from __future__ import annotations

import re
from typing import Any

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
    (r"^device$", ["'cuda' if torch.cuda.is_available() else 'cpu'"]),
    (r"^dtype$", ["torch.float32"]),
    (
        r"^(is|use|has|with|no|do)_|^(bias|bidirectional|pretrained|training|causal|affine|\w*able)$",
        ["False", "True"],
    ),
    (r"(rnn|cell)_?type", ["'LSTM'", "'lstm'"]),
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
    (r"kernel|^k$|ksize|filter_size", ["3"]),
    (r"window|partition", ["4", "2"]),
    (r"stride|groups|dilation|^pad", ["1"]),
    (
        r"depth|layers?$|blocks?$|repeats|stages?$|levels?$|hierarch|mult|factor|ratio|scale|expan|reduction|streams",
        ["2", "1"],
    ),
    (r"vocab|n_?tokens?$|num_embeddings|words|chars", ["100"]),
    (r"class|labels|actions|categor", ["10"]),
    (r"^(in|input|img|image|n|num)_?(ch|chans|channels)$|^(nc|channels)$", ["3", "32"]),
    (r"seq|len$|length|context|block_size|positions|steps", ["32"]),
    (r"mlp|_ff|ffn|feedforward", ["64"]),
]
_BY_TYPE = {"bool": ["False", "True"], "float": ["0.5"], "str": ["''"]}
_SEQUENCE = re.compile(r"(?i)^(typing\.)?(list|tuple|sequence)\b")
CONFIG = re.compile(r"(?i)^(\w+_)?(config|cfg|conf|args|opts?|options|h?params|hps?|settings)$")
SIDE = re.compile(r"(?i)(image|img|input|crop|in|x|hr)_?(size|shape|res\w*|height|width)|resolution")


def values_for(name: str, annotation: Any = None, choices: list[str] | None = None) -> list[str]:
    """Source texts, the likeliest first. `choices` are the strings that the code compares it with."""
    kind = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    found = next((values for pattern, values in _VALUES if re.search(pattern, name.lower())), None)
    if choices:
        return [repr(choice) for choice in choices[:2]]
    values = list(found or _BY_TYPE.get(kind) or ["32", "3"])
    if kind in _BY_TYPE and not _fits(values[0], kind):
        return list(_BY_TYPE[kind])
    if not values[0].isdigit() or kind == "int":
        return values
    tuples = [f"({', '.join([values[0]] * length)})" for length in (4, 3, 2)]
    return tuples if _SEQUENCE.match(kind) else values + tuples


def _fits(text: str, kind: str) -> bool:
    return {"bool": text == "False", "float": text[0].isdigit(), "str": text[0] == "'"}[kind]
