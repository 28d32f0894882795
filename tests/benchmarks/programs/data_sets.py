"""Trains on a data set that says how long it took to read, and how much memory the process then had.

Its arguments are the kind of data set and its length. With none, it reads such pairs from stdin, and only
iterates over each DataLoader.
"""

import json
import os
import resource
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 32
# A sweep sends the standard streams nowhere.
OUTPUT = os.dup(1)


class Timed(Dataset):
    """The two samples that it times lie between the batches that a shortened loop loads."""

    def __init__(self, length):
        self.length, self.marks = length, (8 * BATCH, length - 8 * BATCH)

    def __len__(self):
        return self.length

    def mark(self, at):
        if at == self.marks[0]:
            self.began = time.process_time()
            return
        with open("/proc/self/statm") as status:
            memory = int(status.read().split()[1]) * resource.getpagesize()
        measures = {"seconds": time.process_time() - self.began, "memory": memory}
        os.write(OUTPUT, json.dumps(measures).encode() + b"\n")


class Table(Timed):
    rows, width = torch.randn(1000, 16), 16

    def __getitem__(self, at):
        if at in self.marks:
            self.mark(at)
        return self.rows[at % 1000], at % 10


class Texts(Timed):
    words, width = {str(number): number for number in range(500)}, 64
    text = " ".join(list(words)[:64])

    def __getitem__(self, at):
        if at in self.marks:
            self.mark(at)
        return torch.tensor([self.words[word] for word in self.text.split()]), at % 10


class Images(Timed):
    pixels, width = np.ones((100, 32, 32, 3), np.uint8), 3 * 32 * 32

    def __getitem__(self, at):
        if at in self.marks:
            self.mark(at)
        image = torch.from_numpy(self.pixels[at % 100]).permute(2, 0, 1).float()
        return (image / 255 - 0.5) / 0.25, at % 10


class Files(Timed):
    width = 3 * 32 * 32

    def __init__(self, length):
        super().__init__(length)
        self.folder = tempfile.TemporaryDirectory()
        for at in range(100):
            np.save(f"{self.folder.name}/{at}.npy", np.ones(self.width, np.float32))

    def __getitem__(self, at):
        if at in self.marks:
            self.mark(at)
        return np.load(f"{self.folder.name}/{at % 100}.npy"), at % 10


def main(kind, length, trains):
    dataset = {"table": Table, "texts": Texts, "images": Images, "files": Files}[kind](int(length))
    loader = DataLoader(dataset, batch_size=BATCH)
    if not trains:
        for _ in loader:
            pass
        return
    first = nn.Embedding(500, 1) if kind == "texts" else nn.Identity()
    model = nn.Sequential(first, nn.Flatten(), nn.Linear(dataset.width, 10)).cuda()
    for x, y in loader:
        model.zero_grad()
        nn.functional.cross_entropy(model(x.cuda()), y.cuda()).backward()


if __name__ == "__main__":
    if sys.argv[1:]:
        main(*sys.argv[1:], trains=True)
    else:
        for line in sys.stdin:
            main(*line.split(), trains=False)
