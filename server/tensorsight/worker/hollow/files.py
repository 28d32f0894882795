"""Saves hollow tensors without their bytes, and loads them as hollow again."""

from __future__ import annotations

import json
import struct
import sys
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch

from tensorsight.worker.base import compat
from tensorsight.worker.base.features import Feature
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.base.storage import notes_on
from tensorsight.worker.hollow.storage import Layout, allocate, is_hollow, mark

# What a file holds in place of a storage: a signature, and the storage's size in bytes.
_TOKEN, _SIGNATURE = struct.Struct("<24sQ"), b"tensorsight:hollow-bytes"
_TWIN = "_tensorsight_twin"
_HEADER_LENGTH = struct.Struct("<Q")


class HollowFiles(Feature):
    """Apart from HollowTensors, since libraries take their own references to these as they are imported."""

    def patches(self) -> Iterator[Patch]:
        reason = "a checkpoint of hollow tensors takes no time and no room"
        yield wrap(compat.REDUCE_TENSOR, _reduce, reason)
        yield wrap(compat.REBUILD_TENSOR, _rebuild, reason)
        yield wrap("safetensors.torch:save_file", _save_safetensors, reason)


def _reduce(original: Callable[..., Any], tensor: torch.Tensor, /, *args: Any) -> Any:
    reduced = original(tensor, *args)
    if not is_hollow(tensor) or not compat.rebuilds_from_storage(reduced[0]):
        return reduced
    storage, *layout = reduced[1]
    notes = notes_on(memory := compat.untyped(storage))
    # Tied weights get one token, and are tied again when they are loaded.
    if _TWIN not in notes:
        with compat.raw_torch(), compat.without_dispatch_modes():
            data = list(_TOKEN.pack(_SIGNATURE, memory.nbytes()))
            notes[_TWIN] = torch.tensor(data, dtype=torch.uint8).untyped_storage()
    token = _with_notes(notes[_TWIN], notes)
    return reduced[0], (compat.typed(token, storage.dtype), *layout)


def _rebuild(original: Callable[..., torch.Tensor], storage: Any, /, *layout: Any) -> torch.Tensor:
    token = compat.untyped(storage)
    if token.nbytes() != _TOKEN.size or token.device.type != "cpu":
        return original(storage, *layout)
    with compat.raw_torch(), compat.without_dispatch_modes():
        signature, size = _TOKEN.unpack(bytes(token.tolist()))
        notes = notes_on(token)
        if signature == _SIGNATURE and _TWIN not in notes:
            mark(memory := allocate(Layout((size,), (1,), torch.uint8)))
            notes[_TWIN] = _with_notes(memory.untyped_storage(), notes)
    return original(
        compat.typed(notes[_TWIN], storage.dtype) if signature == _SIGNATURE else storage, *layout
    )


def _with_notes(storage: Any, notes: dict[str, Any]) -> Any:
    """The notes hold the simulated device."""
    notes_on(storage).update({key: note for key, note in notes.items() if key != _TWIN})
    return storage


def _save_safetensors(
    original: Callable[..., None], tensors: Any, filename: Any, metadata: Any = None, **options: Any
) -> None:
    """The file is valid, with a hole where the hollow tensors' zeros go."""
    if not _is_accepted(tensors) or not any(map(is_hollow, tensors.values())):
        return original(tensors, filename, metadata, **options)
    hollow = {name: tensor for name, tensor in tensors.items() if is_hollow(tensor)}
    stubs = {name: torch.zeros(0, dtype=tensor.dtype) for name, tensor in hollow.items()}
    saved = sys.modules["safetensors.torch"].save({**tensors, **stubs}, metadata)
    start = _HEADER_LENGTH.size + _HEADER_LENGTH.unpack_from(saved)[0]
    header, end = json.loads(saved[_HEADER_LENGTH.size : start]), len(saved) - start
    for name, tensor in sorted(hollow.items(), key=lambda item: -item[1].element_size()):
        header[name] |= {"shape": list(tensor.shape), "data_offsets": [end, end := end + tensor.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(filename, "wb") as file:
        file.write(_HEADER_LENGTH.pack(len(text)) + text + saved[start:])
        file.truncate(_HEADER_LENGTH.size + len(text) + end)
    return None


def _is_accepted(tensors: Any) -> bool:
    """What safetensors would refuse is left to it, so that the program gets its error."""
    if not isinstance(tensors, dict) or not all(
        torch.is_tensor(item) and item.layout == torch.strided and item.is_contiguous()
        for item in tensors.values()
    ):
        return False
    extents = sorted((item.data_ptr(), item.nbytes) for item in tensors.values() if item.numel())
    return all(start + size <= after for (start, size), (after, _) in pairwise(extents))
