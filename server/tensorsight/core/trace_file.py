"""A trace on disk, with the source that ran. Paths are relative to the project, so it opens anywhere."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PureWindowsPath

from tensorsight.core import codec
from tensorsight.core.files import replace_file
from tensorsight.core.source import FilePath, Source
from tensorsight.core.trace import Trace

FORMAT = 1
MAX_BYTES = 256 * 2**20
_FORMAT_KEY = "tensorsight_trace"


class BadTraceFile(Exception):
    """The message says why it cannot be written or read."""


@dataclass(frozen=True)
class StoredTrace:
    """`path` and `name` are the target's."""

    path: FilePath
    name: str | None
    trace: Trace
    sources: tuple[Source, ...]


def write(file: str, stored: StoredTrace, root: str) -> None:
    document = {_FORMAT_KEY: FORMAT, **codec.encode(stored, partial(_relative, root))}
    replace_file(Path(file), json.dumps(document, separators=(",", ":")).encode())


def read(file: str, root: str) -> StoredTrace:
    try:
        if os.path.getsize(file) > MAX_BYTES:
            raise BadTraceFile(f"{file} is over the limit of {MAX_BYTES >> 20} MB")
        document = json.loads(Path(file).read_bytes())
        if (version := document[_FORMAT_KEY]) != FORMAT:
            raise BadTraceFile(f"{file} has format {version!r}, and this release reads format {FORMAT}")
        return codec.decode(StoredTrace, document, partial(_absolute, root))
    except OSError as error:
        raise BadTraceFile(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BadTraceFile(f"{file} is damaged, or is not a trace") from error


def _relative(root: str, path: str) -> str:
    if not PurePath(path).is_relative_to(root):
        raise BadTraceFile(f"{path} lies outside the project, {root}")
    return PurePath(path).relative_to(root).as_posix()


def _absolute(root: str, path: str) -> str:
    # Windows has all the ways out of a folder that other systems have, and more.
    if (spelled := PureWindowsPath(path)).anchor or ".." in spelled.parts:
        raise BadTraceFile(f"the trace names {path}, which lies outside the project")
    return str(PurePath(root, path))
