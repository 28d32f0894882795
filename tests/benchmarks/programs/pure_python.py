"""Times the kinds of plain Python that prepare data."""

import random
import time
from collections import Counter

import torch

random.seed(0)
WORDS = ["".join(random.choices("abcdefgh", k=random.randint(2, 9))) for _ in range(30_000)]


def arithmetic():
    total = 0
    for number in range(300_000):
        total += number * number % 7
    return total


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def calls():
    return fibonacci(26)


def pairs():
    counts = Counter()
    for word in WORDS:
        for at in range(len(word) - 1):
            counts[word[at], word[at + 1]] += 1
    return counts.most_common(1)


def comprehensions():
    index = {word: at for at, word in enumerate(sorted(set(WORDS)))}
    return [[ord(letter) - 97 for letter in word] + [index[word]] for word in WORDS if len(word) > 2]


def scanning():
    text, at, found = " ".join(WORDS), 0, []
    while at < len(text):
        if text[at] == " ":
            found.append(at)
        at += 1
    return found


for part in (arithmetic, calls, pairs, comprehensions, scanning):
    times = []
    for _ in range(14):
        began = time.thread_time()
        part()
        times.append(time.thread_time() - began)
    print(f"{part.__name__}: {min(times)}")
torch.ones(1)
