"""Times ops on a few elements, where a trace's own work shows most. A plain run stays on the CPU."""

import time

import torch

torch.set_num_threads(1)
device = "cuda" if torch.cuda.is_available() else "cpu"
x, weight = torch.ones(4, 8, device=device), torch.eye(8, device=device)


def arithmetic():
    y = x
    for _ in range(1000):
        y = (y * 0.5 + x).tanh()


def products():
    y = x
    for _ in range(1000):
        y = torch.relu(y @ weight)


def views():
    for _ in range(1000):
        x.view(2, 16).t()[0].sum()


for part in (arithmetic, products, views):
    times = []
    for _ in range(25):
        began = time.thread_time()
        part()
        times.append(time.thread_time() - began)
    print(f"{part.__name__}: {min(times)}")
