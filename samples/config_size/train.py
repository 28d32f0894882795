import json
from pathlib import Path

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, hidden, head_in):
        super().__init__()
        self.body = nn.Linear(8, hidden)
        self.head = nn.Linear(head_in, 2)

    def forward(self, x):
        return self.head(self.body(x).relu())


config = json.loads(Path(__file__).with_name("sizes.json").read_text())
model = Net(**config["model"])
print(model(torch.randn(4, 8)).shape)
