"""Leaves a model with its initial weights where the pretrained ones would have to be downloaded."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.standins import made_up_values

# The only entry of a stand-in checkpoint. It is known by its value, since programs rename keys.
_MARK = "tensorsight stand-in"
_FOR_DOWNLOAD = re.compile(r"_|.*download|cache_dir|local_files|proxies|revision|subfolder|token$|trust_")


class MissingWeights(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._used = False

    def patches(self) -> Iterator[Patch]:
        reason = "the files may not be on this machine"
        if not self.run.request.allow_network:
            yield wrap("torch.hub:download_url_to_file", self._download, reason)
            yield wrap("torch.hub:load", self._load_from_hub, reason)
            yield wrap("torch.nn:Module.load_state_dict", self._load_state, "a stand-in checkpoint is empty")
        yield wrap("timm.models._builder:load_pretrained", self._load_timm, reason)
        yield wrap(
            "transformers.modeling_utils:PreTrainedModel.from_pretrained", self._load_transformer, reason
        )
        # Release 5 has this name too, as an alias.
        yield wrap(
            "transformers.configuration_utils:PretrainedConfig.get_config_dict", self._read_config, reason
        )
        yield wrap(
            "transformers.tokenization_utils_base:PreTrainedTokenizerBase._from_pretrained",
            _load_tokenizer,
            reason,
        )

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        return made_up_values.reconsider(error, diagnosis) if self._used else None

    def _note(self, name: object) -> None:
        self._used = True
        self.run.assume(f"the pretrained weights of {name} are not on this machine, so the initial ones stay")
        self.run.trace.note_made_up("weights")
        self.run.leave_unchecked("the pretrained weights, which were random")

    def _download(self, original: Callable[..., Any], url: str, dst: str, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(2).f_code.co_name != "load_state_dict_from_url":
            return original(url, dst, *args, **kwargs)
        self._note(os.path.basename(dst))
        return torch.save({"stand_in": _MARK}, dst)

    def _load_state(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        state = args[0] if args else kwargs.get("state_dict")
        if self._used and isinstance(state, Mapping):
            marked = any(type(value) is str and value == _MARK for value in state.values())
            if marked or not state:
                return compat.nothing_incompatible()
        return original(module, *args, **kwargs)

    def _load_from_hub(
        self, original: Callable[..., Any], repo_or_dir: Any, model: str, *args: Any, **kwargs: Any
    ) -> Any:
        """torchvision's entry on the hub only hands out its own models."""
        if str(repo_or_dir).partition(":")[0] == "pytorch/vision" and importlib.util.find_spec("torchvision"):
            models = importlib.import_module("torchvision.models")
            if model in models.list_models():
                self.run.assume(f"{model} is built by the installed torchvision, not by {repo_or_dir}")
                hub_options = inspect.signature(original).parameters
                options = {key: value for key, value in kwargs.items() if key not in hub_options}
                return models.get_model_builder(model)(*args, **options)
        return original(repo_or_dir, model, *args, **kwargs)

    def _load_timm(self, original: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(model, *args, **kwargs)
        except OSError:
            self._note(getattr(model, "pretrained_cfg", {}).get("architecture", type(model).__name__))

    def _read_config(self, original: Callable[..., Any], kind: Any, name: Any, **kwargs: Any) -> Any:
        try:
            return original(kind, name, **kwargs)
        except OSError:
            if (config := _documented_config(str(name))) is None:
                raise
            self.run.assume(f"{name} has the default sizes of {type(config).__name__}")
            return config.to_dict(), {key: kwargs[key] for key in kwargs if not _FOR_DOWNLOAD.match(key)}

    def _load_transformer(self, original: Callable[..., Any], kind: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(kind, *args, **kwargs)
        except OSError:
            name = args[0] if args else kwargs.get("pretrained_model_name_or_path")
            config = kwargs.get("config")
            if not hasattr(config, "to_dict"):
                options = {**kwargs, "return_unused_kwargs": True}
                config, _ = kind.config_class.from_pretrained(config or name, **options)
        model = kind(config, *args[1:]).eval()
        dtype = kwargs.get("dtype") or kwargs.get("torch_dtype")
        if isinstance(dtype := getattr(torch, str(dtype).removeprefix("torch."), None), torch.dtype):
            model.to(dtype)
        if (place := kwargs.get("device_map")) is not None:
            named = isinstance(place, torch.device) or str(place).startswith(("cpu", "cuda"))
            model.to(place if named else "cuda" if torch.cuda.is_available() else "cpu")
        self._note(name)
        return model


def _load_tokenizer(
    original: Callable[..., Any], kind: Any, files: dict[str, Any], name: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """With none of its files, release 5 builds a tokenizer that knows no words."""
    sources = (*kind.vocab_files_names, "tokenizer_file", "vocab_file", "tokenizer_object", "vocab")
    if kind.vocab_files_names and not any(files.get(key) or kwargs.get(key) for key in sources):
        raise FileNotFoundError(f"the tokenizer of {name} is not on this machine")
    return original(kind, files, name, *args, **kwargs)


def _documented_config(checkpoint: str) -> Any:
    """The default configuration whose documentation says that it is this checkpoint's."""
    table = importlib.import_module("transformers.models.auto.configuration_auto").CONFIG_MAPPING
    letters = _letters(checkpoint.rpartition("/")[2])
    link = re.compile(rf"huggingface\.co/([\w.-]+/)?{re.escape(checkpoint)}\)")
    kinds = (table[name] for name in table.keys() if _letters(name) in letters)  # noqa: SIM118
    return next((kind() for kind in kinds if link.search(kind.__doc__ or "")), None)


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
