"""Functions of libraries that take a path and open it from native code, which no audit hook sees."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tensorsight.worker.base.patches import Patch, derive, wrap
from tensorsight.worker.guard.python import calls
from tensorsight.worker.guard.python.calls import Call, PathArgument
from tensorsight.worker.guard.python.overlay import Overlay


@dataclass(frozen=True)
class _Path:
    """With "mode", the argument after the path says how the file is used, as that of `open` does."""

    use: Literal["read", "overwrite", "mode"]
    position: int = 0
    keyword: str = "path"

    def __call__(self, overlay: Overlay, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        path = args[self.position] if len(args) > self.position else kwargs.get(self.keyword)
        if not isinstance(path, str | bytes | os.PathLike) or "://" in os.fsdecode(path) or not path:
            return original(*args, **kwargs)
        use: Any = self.use
        if use == "mode":
            mode = next(iter(args[self.position + 1 :]), kwargs.get("mode")) or "r"
            use = "read" if mode in ("r", "rb") else "overwrite" if mode in ("w", "wb") else "change"
        view = overlay.view
        # A link in the Hugging Face cache has the file's extension, and its target has none.
        if use == "read" and view.location(view.find(path)) == view.find_real(path).path:
            return original(*args, **kwargs)
        return PathArgument(use, self.position, self.keyword)(overlay, original, *args, **kwargs)


# In a method, position 1 follows `self`.
_FUNCTIONS: dict[str, Call] = {
    "torch._C:PyTorchFileWriter.__init__": _Path("overwrite", 1),
    "torch._C:PyTorchFileReader.__init__": _Path("read", 1),
    "torch._C:ScriptModule.save _save_for_mobile": _Path("overwrite", 1, "filename"),
    "torch._C:ScriptFunction.save": _Path("overwrite", 1, "filename"),
    "torch._C:import_ir_module": _Path("read", 1),
    "torch:from_file": calls.map_file,
    "torch:UntypedStorage.from_file": calls.map_file,
    "sqlite3:connect": calls.connect_database,
    "sqlite3.dbapi2:connect": calls.connect_database,
    "safetensors:serialize_file": _Path("overwrite", 1, "filename"),
    "safetensors:safe_open": _Path("read", 0, "filename"),
    "tokenizers:Tokenizer.save": _Path("overwrite", 1),
    "tokenizers:Tokenizer.from_file": _Path("read"),
    "sentencepiece:SentencePieceProcessor.LoadFromFile": _Path("read", 1, "arg"),
    "pyarrow:memory_map": _Path("mode"),
    "pyarrow:input_stream": _Path("read", 0, "source"),
    "pyarrow:output_stream": _Path("overwrite", 0, "source"),
    "pyarrow.csv:read_csv open_csv": _Path("read", 0, "input_file"),
    "pyarrow.csv:write_csv": _Path("overwrite", 1, "output_file"),
    "pyarrow.json:read_json": _Path("read", 0, "input_file"),
    "pyarrow.feather:read_table": _Path("read", 0, "source"),
    "pyarrow.feather:write_feather": _Path("overwrite", 1, "dest"),
    "pyarrow.parquet:ParquetWriter.__init__": _Path("overwrite", 1, "where"),
    "pyarrow.parquet:ParquetFile.__init__": _Path("read", 1, "source"),
    "pyarrow.parquet:ParquetDataset.__init__": _Path("read", 1, "path_or_paths"),
    "h5py:File.__init__": _Path("mode", 1, "name"),
    "cv2:imread imreadmulti": _Path("read", 0, "filename"),
    "cv2:imwrite": _Path("overwrite", 0, "filename"),
    "soundfile:SoundFile.__init__": _Path("mode", 1, "file"),
    "torchvision.io.image:read_file": _Path("read"),
    "torchvision.io.image:write_file": _Path("overwrite", 0, "filename"),
    "torchvision.io:read_file": _Path("read"),
    "torchvision.io:write_file": _Path("overwrite", 0, "filename"),
}


def patches(overlay: Overlay) -> Iterator[Patch]:
    reason = "it opens files from native code"
    yield from (wrap(target, partial(call, overlay), reason) for target, call in _FUNCTIONS.items())
    yield derive("pyarrow:OSFile", partial(_arrow_file, overlay), reason)


def _arrow_file(overlay: Overlay, original: Any) -> type:
    """The class cannot be changed, and opens its file in `__new__`."""

    class OSFile(original):
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            return _Path("mode", 1)(overlay, original.__new__, cls, *args, **kwargs)

    return OSFile
