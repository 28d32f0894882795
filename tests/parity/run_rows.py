"""Reads rows as JSON, runs them on `cuda` or `simulated`, and prints a line of JSON for each outcome."""

import copy
import io
import json
import os
import pickle
import sys
import traceback
import warnings
from contextlib import nullcontext, suppress

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

# A row that raises one of these is miswritten, whatever its expected outcome.
_MISTAKES = (NameError, AttributeError, SyntaxError, ImportError, KeyError, AssertionError)


def gpu(*shape, **options):
    return torch.ones(*shape, device="cuda", **options)


def reloaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def stepped(kind, **options):
    """A layer on the GPU and its optimizer, after one step."""
    layer = nn.Linear(3, 2).cuda()
    optimizer = kind(layer.parameters(), lr=0.1, **options)
    layer(gpu(2, 3)).sum().backward()
    optimizer.step()
    return layer, optimizer


def in_worker(function, start):
    return next(iter(DataLoader([0], num_workers=1, multiprocessing_context=start, collate_fn=function)))


def function_with(backward):
    """A custom Function that doubles its input."""
    methods = {"forward": lambda _, x: x * 2, "backward": lambda _, gradient: backward(gradient)}
    return type("Double", (torch.autograd.Function,), {name: staticmethod(f) for name, f in methods.items()})


def outcome_of(code):
    names = {"torch": torch, "F": F, "nn": nn, "copy": copy, "pickle": pickle, "DataLoader": DataLoader}
    names |= {item.__name__: item for item in (gpu, reloaded, stepped, in_worker, function_with, checkpoint)}
    with suppress(ImportError):
        names["np"] = __import__("numpy")
    try:
        exec(code.replace("\\n", "\n"), names)
        result = names["r"]
    except BaseException as error:
        is_raised = isinstance(error, Exception) and not isinstance(error, _MISTAKES)
        return "raises" if is_raised else "broken", traceback.format_exc(-4)
    facts = f" {result.device} {str(result.dtype).removeprefix('torch.')}" if torch.is_tensor(result) else ""
    return f"ok{facts}", "no error"


def main(device):
    warnings.simplefilter("ignore")
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    if device == "simulated":
        from simulating import simulate
    for row in json.load(sys.stdin):
        print(json.dumps([row["id"], "crashes", ""]), file=results)  # stands unless the row ends
        with simulate(2) if device == "simulated" else nullcontext():
            print(json.dumps([row["id"], *outcome_of(row["code"])]), file=results)
            torch.set_default_device(None)
            torch.set_default_tensor_type(torch.FloatTensor)
            torch.cuda.set_device(0)
            # After a device-side assert this raises, and a new process runs the other rows.
            gpu(1).item()


if __name__ == "__main__":
    main(sys.argv[1])
