"""How values and references are written in config files and on command lines."""

from __future__ import annotations

import json
import math
import re

# OmegaConf's `${..model.width}`, Hydra's `# @package` header, and its `+group=option`.
INTERPOLATION = re.compile(r"\$\{\s*(\.*)([\w.\[\]-]+)\s*\}")
PACKAGE_HEADER = re.compile(r"(?:\s*#.*\n)*?\s*#\s*@package[ \t:]+(\S+)")
APPENDED_GROUP = re.compile(r"\+([\w/]+(?:@[\w.]+)?)=\[?([\w./,-]+)\]?")

OPTION = re.compile(r"--?[A-Za-z_][\w.+-]*(?:=|$)")
SHORT_OPTION_WITH_NUMBER = re.compile(r"-[A-Za-z]\d[\d.]*")
OVERRIDE = re.compile(r"\+{0,2}[A-Za-z_][\w.\[\]-]*=")
# As yacs takes them: `MODEL.DIM 32`.
BARE_KEY = re.compile(r"[A-Za-z_]\w*(?:\.\w+)+|[A-Z][A-Z\d_]+")
BETWEEN_ITEMS = re.compile(r"[\s,\[\]()]+")

_PLAIN_IN_YAML = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_][\w./-]*", re.IGNORECASE)


def written_in(language: str, value: object, in_place_of: str) -> str:
    """A scalar as a config file must have it."""
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value) and language != "json":
        text = re.sub("(?=[in][na])", "." * (language == "yaml"), repr(value), count=1)
    elif isinstance(value, float) and language == "yaml" and "." not in text:
        text = text.replace("e", ".0e")  # PyYAML takes `1e-05` for a string
    elif isinstance(value, str) and language == "yaml" and _PLAIN_IN_YAML.fullmatch(value):
        text = text if in_place_of.startswith(("'", '"')) else value
    return text if in_place_of else f" {text}"
