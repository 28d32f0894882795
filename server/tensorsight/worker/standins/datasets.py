"""Fills a torchvision data set whose files are missing with noise.

It has the real length, shapes, dtypes and labels, and torchvision's own `__getitem__` serves it.
"""

from __future__ import annotations

import importlib
import inspect
import math
import os
import random
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch
from torch.utils.data import DataLoader, Subset, default_collate

from tensorsight.worker.base import compat
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Feature, Run
from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.standins import made_up_values

# Set on a data set that holds only noise.
_STAND_IN = "tensorsight_stand_in"
_DISTINCT_SAMPLES = 24
# Beyond this, images stay black, and their pages of memory untouched.
_NOISY_BYTES = 2**26
_NOISE_BYTES = 100_003
# Nothing tells what a missing folder held. The side is a prime, so that it is known again in a
# shape, and common batch sizes divide the length.
_FOLDER_SIDE, _FOLDER_CLASSES, _FOLDER_LENGTH = 251, 2, 38_400
# Training length, test length, classes.
_EMNIST = {
    "byclass": (697_932, 116_323, 62),
    "bymerge": (697_932, 116_323, 47),
    "balanced": (112_800, 18_800, 47),
    "letters": (124_800, 20_800, 26),
    "digits": (240_000, 40_000, 10),
}
_QMNIST = {"train": 60_000, "test": 60_000, "test10k": 10_000, "test50k": 50_000, "nist": 402_953}
_SVHN = {"train": 73_257, "test": 26_032, "extra": 531_131}
_CELEBA = {"train": 162_770, "valid": 19_867, "test": 19_962, "all": 202_599}
_IMAGENET = {"train": 1_281_167, "val": 50_000}
_CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
_STL10_CLASSES = ["airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"]

Attributes = dict[str, Any]


class MissingDatasets(Feature):
    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._used = False
        self._guessed_sides: set[int] = set()
        self._guessed_class_counts: set[int] = set()

    def patches(self) -> Iterator[Patch]:
        for kind in _CONTENTS:
            yield wrap(
                f"torchvision.datasets:{kind}.__init__",
                partial(self._build, kind),
                "its files may be missing",
            )
        yield wrap(compat.LOADER_ITERATOR, _repeat_noise, "transforming more noise would show nothing new")

    def reconsider(self, error: BaseException, diagnosis: Diagnosis) -> Diagnosis | None:
        if not self._used:
            return None
        return made_up_values.reconsider(error, diagnosis, self._guessed_sides, self._guessed_class_counts)

    def _build(
        self, kind: str, original: Callable[..., None], data: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        call = inspect.signature(original).bind(data, *args, **kwargs)
        if "download" in call.arguments and not self.run.request.allow_network:
            call.arguments["download"] = False
        try:
            original(*call.args, **call.kwargs)
            return
        except ImportError:
            if kind != "ImageNet":  # it needs SciPy only to unpack what is missing
                raise
        except (RuntimeError, FileNotFoundError):
            if kind == "ImageFolder" and os.path.isdir(data.root) and any(os.scandir(data.root)):
                raise  # the folder is there, and something is wrong with it
        call.apply_defaults()
        vars(data).update(_CONTENTS[kind](data, call.arguments), **{_STAND_IN: True})
        self._used = True
        what = "noise of its real shape and length"
        if kind in ("ImageFolder", "ImageNet"):
            self._guessed_sides.add(_FOLDER_SIDE)
            what = f"{_FOLDER_SIDE}x{_FOLDER_SIDE} images of noise in {len(data.classes)} classes"
        if kind == "ImageFolder":
            self._guessed_class_counts.add(_FOLDER_CLASSES)
        self.run.assume(f"{type(data).__name__} is not in {data.root}, and is stood in for by {what}")
        self.run.trace.note_made_up("data")
        self.run.leave_unchecked(f"the real data of {type(data).__name__}")


class _Repeating:
    """Fills a batch with a few samples over again."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, indices: Any) -> list[Any]:
        samples = [self._dataset[index] for index in islice(indices, _DISTINCT_SAMPLES)]
        return list(islice(cycle(samples), len(indices)))


def _repeat_noise(original: Callable[..., Any], loader: DataLoader) -> Any:
    iterator, dataset = original(loader), loader.dataset
    while type(dataset) is Subset:
        dataset = dataset.dataset
    is_noise = loader.collate_fn is default_collate and _STAND_IN in getattr(dataset, "__dict__", ())
    if is_noise and (fetcher := compat.fetcher_of(iterator)):
        fetcher.dataset = _Repeating(loader.dataset)
    return iterator


def _numpy() -> Any:
    return importlib.import_module("numpy")


def _images(*shape: int) -> Any:
    numpy = _numpy()
    pixels = numpy.zeros(math.prod(shape), numpy.uint8)
    noise = numpy.frombuffer(random.Random(0).randbytes(_NOISE_BYTES), numpy.uint8)
    pixels[:_NOISY_BYTES] = numpy.resize(noise, min(pixels.size, _NOISY_BYTES))
    return pixels.reshape(shape)


def _labels(length: int, classes: int) -> Any:
    """From the highest down, so that a head with too few outputs fails in the first batch."""
    return classes - 1 - _numpy().arange(length, dtype="int64") % classes


def _image_file(height: int, width: int) -> str:
    path = os.path.join(tempfile.gettempdir(), f"stand-in-{height}x{width}.jpg")
    importlib.import_module("PIL.Image").fromarray(_images(height, width, 3)).save(path)
    return path


def _named(classes: list[str] | int) -> Attributes:
    names = [f"class_{number}" for number in range(classes)] if isinstance(classes, int) else list(classes)
    return {"classes": names, "class_to_idx": {name: number for number, name in enumerate(names)}}


def _mnist(data: Any, _arguments: Attributes) -> Attributes:
    split, part = getattr(data, "split", ""), getattr(data, "what", None)
    train, test, classes = _EMNIST.get(split, (60_000, 10_000, 10))
    length = _QMNIST[part] if part else train if data.train else test
    labels = _labels(length, classes) + (split == "letters")
    if part:  # QMNIST has seven more columns about the writer
        labels = labels[:, None].repeat(8, 1)
    return {"data": torch.from_numpy(_images(length, 28, 28)), "targets": torch.from_numpy(labels)}


def _cifar(data: Any, _arguments: Attributes) -> Attributes:
    length = 50_000 if data.train else 10_000
    names = _named(100 if "100" in data.base_folder else _CIFAR10_CLASSES)
    labels = _labels(length, len(names["classes"])).tolist()
    return {"data": _images(length, 32, 32, 3), "targets": labels, **names}


def _usps(_data: Any, arguments: Attributes) -> Attributes:
    length = 7291 if arguments["train"] else 2007
    return {"data": _images(length, 16, 16), "targets": _labels(length, 10).tolist()}


def _svhn(data: Any, _arguments: Attributes) -> Attributes:
    return {"data": _images(_SVHN[data.split], 3, 32, 32), "labels": _labels(_SVHN[data.split], 10)}


def _stl10(data: Any, _arguments: Attributes) -> Attributes:
    labelled = {"test": 8000, "unlabeled": 0}.get(data.split, 5000 if data.folds is None else 1000)
    labels = _labels(labelled + 100_000 * ("unlabeled" in data.split), 10).astype("int64")
    labels[labelled:] = -1
    labels = labels if "unlabeled" in data.split else labels.astype("uint8")
    return {"data": _images(len(labels), 3, 96, 96), "labels": labels, "classes": list(_STL10_CLASSES)}


def _celeba(data: Any, _arguments: Attributes) -> Attributes:
    length = _CELEBA[data.split.lower()]
    columns = {"attr": (40, 2), "identity": (1, 10_177), "bbox": (4, 178), "landmarks_align": (10, 178)}
    tables = {
        name: torch.from_numpy(_labels(length * width, values).reshape(length, width) + (name == "identity"))
        for name, (width, values) in columns.items()
    }
    return {**tables, "filename": [_image_file(218, 178)] * length, "attr_names": _named(40)["classes"]}


def _folder(length: int, classes: int, loader: Any) -> Attributes:
    path, labels = _image_file(_FOLDER_SIDE, _FOLDER_SIDE), _labels(length, classes).tolist()
    kinds = [(path, label) for label in range(classes)]
    samples = [kinds[label] for label in labels]
    return {"samples": samples, "imgs": samples, "targets": labels, "loader": loader, **_named(classes)}


def _image_folder(_data: Any, arguments: Attributes) -> Attributes:
    return _folder(_FOLDER_LENGTH, _FOLDER_CLASSES, arguments["loader"])


def _imagenet(data: Any, arguments: Attributes) -> Attributes:
    # Its constructor gives up before it has stored the transforms.
    datasets, options = importlib.import_module("torchvision.datasets"), arguments["kwargs"]
    transforms = {name: options.get(name) for name in ("transform", "target_transform")}
    datasets.VisionDataset.__init__(data, data.root, **transforms)
    contents = _folder(_IMAGENET[data.split], 1000, options.get("loader", datasets.folder.default_loader))
    names = contents["classes"]
    extras = {"wnids": names, "wnid_to_idx": contents["class_to_idx"], "classes": [(name,) for name in names]}
    return contents | extras


# Subclasses, such as FashionMNIST and CIFAR100, come through their parent's constructor.
_CONTENTS: dict[str, Callable[[Any, Attributes], Attributes]] = {
    "MNIST": _mnist,
    "CIFAR10": _cifar,
    "USPS": _usps,
    "SVHN": _svhn,
    "STL10": _stl10,
    "CelebA": _celeba,
    "ImageFolder": _image_folder,
    "ImageNet": _imagenet,
}
