"""Runs PyTorch's own OpInfo and ModuleInfo samples with `device="cuda"` under the simulation.

An entry passes if each of its samples gives the CPU's values on a tensor tagged as CUDA. It is comparable
if the CPU can run at least one sample. The dtypes that CUDA lacks or adds are compared with `dtypesIfCUDA`.
"""

import argparse
import copy
import random
import sys
import warnings
from functools import cache, partial
from itertools import islice

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tensorsight.worker.simulation import BeyondSimulation
from tests.parity.simulating import simulate

PASSED, NOT_COMPARABLE = "passed", "not comparable"
REQUIRED_SHARE = 0.99
# Only the dtypes that models use.
DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
DTYPES += (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


@cache
def databases():
    """torch's tables of ops and modules, as they are on a recent GPU."""
    from torch.testing._internal import common_cuda

    for name in vars(common_cuda):
        if name.startswith("SM") and name.endswith("OrLater"):
            setattr(common_cuda, name, True)
    from torch.testing._internal.common_methods_invocations import op_db
    from torch.testing._internal.common_modules import module_db

    return op_db, module_db


def seed():
    torch.manual_seed(0)
    random.seed(0)


def for_cpu(arguments):
    """A copy of some arguments, to be used outside the simulation."""

    def convert(value):
        if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
            return "cpu"
        if not isinstance(value, torch.Tensor):
            return value
        if value.layout != torch.strided:
            return value.detach().clone()
        return copy.deepcopy(value.detach()).requires_grad_(value.requires_grad)

    return tree_map(convert, arguments)


def tensors_of(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def compare(function, args, kwargs, check_values=True):
    """The verdict on one call."""
    try:
        cpu_args, cpu_kwargs = for_cpu((args, kwargs))
        seed()
        expected = function(*cpu_args, **cpu_kwargs)
    except Exception:
        return NOT_COMPARABLE
    try:
        with simulate():
            given = tree_leaves((args, kwargs))
            asks_for_gpu = any(item.is_cuda for item in tensors_of(given)) or any(
                isinstance(item, str | torch.device) and "cuda" in str(item) for item in given
            )
            seed()
            result = function(*args, **kwargs)
            devices = {tensor.device.type for tensor in tensors_of(result)}
        if asks_for_gpu and devices - {"cuda"} and "cpu" not in map(str, given):
            return f"a result is on {sorted(devices)}"
        for got, wanted in zip(tree_leaves(result), tree_leaves(expected), strict=True):
            if check_values and isinstance(got, torch.Tensor | int | float):
                torch.testing.assert_close(got, wanted, equal_nan=True)
            elif isinstance(got, torch.Tensor):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    except (Exception, BeyondSimulation) as error:
        return headline(error)
    return PASSED


def headline(error):
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:150]}"


def overall(verdicts):
    verdicts = [verdict for verdict in verdicts if verdict != NOT_COMPARABLE]
    return (
        next((verdict for verdict in verdicts if verdict != PASSED), PASSED) if verdicts else NOT_COMPARABLE
    )


def samples_of(op, device, dtype, limit):
    seed()
    samples = islice(op.sample_inputs(device, dtype), limit)
    return [((sample.input, *sample.args), sample.kwargs) for sample in samples]


def check_op(op, limit=None):
    shared = op.supported_dtypes("cpu") & op.supported_dtypes("cuda")
    dtype = next((dtype for dtype in (*DTYPES, torch.complex64) if dtype in shared), None)
    if dtype is None:
        return NOT_COMPARABLE
    try:
        with simulate():
            samples = samples_of(op, "cuda", dtype, limit)
    except (Exception, BeyondSimulation) as error:
        return f"making samples: {headline(error)}"
    return overall(compare(op, *sample, not op.has_nondeterministic_output) for sample in samples)


def check_module(info, limit=None):
    def run(device, built, given):
        module = info.module_cls(*built[0], **built[1]).to(device[0], torch.float32)
        return module(*given[0], **given[1])

    def parts(call):
        return call.args, call.kwargs

    try:
        with simulate():
            seed()
            made = info.module_inputs_func(
                info, device="cuda", dtype=torch.float32, requires_grad=False, training=True
            )
            samples = [sample for sample in made if sample.forward_input][:limit]
    except (Exception, BeyondSimulation) as error:
        return f"making samples: {headline(error)}"
    return overall(
        compare(
            _without_batch_sizes(run),
            (["cuda"], parts(item.constructor_input), parts(item.forward_input)),
            {},
        )
        for item in samples
    )


def _without_batch_sizes(function):
    """A packed sequence keeps its batch sizes on the CPU."""
    packed = torch.nn.utils.rnn.PackedSequence

    def data_only(*args):
        return tree_map(
            lambda item: item.data if isinstance(item, packed) else item,
            function(*args),
            is_leaf=lambda item: isinstance(item, packed),
        )

    return data_only


def dtype_verdicts(op, limit=6):
    """For each dtype that only one device has, whether the simulation agrees. Also any other false error."""
    on_cpu, on_cuda = op.supported_dtypes("cpu"), op.supported_dtypes("cuda")
    for dtype in DTYPES if on_cpu else ():
        if dtype not in on_cpu | on_cuda:
            continue
        errors = []
        try:
            with simulate():
                for args, kwargs in samples_of(op, "cuda", dtype, limit if dtype in on_cpu ^ on_cuda else 1):
                    try:
                        op(*args, **kwargs)
                    except Exception as error:
                        errors.append(headline(error))
        except (Exception, BeyondSimulation):
            continue
        unsupported = [error for error in errors if dtype not in on_cpu or "NotOnCuda" in error]
        if dtype not in on_cuda:
            yield dtype, "lacks: agrees" if errors else "lacks: quiet", ""
        elif unsupported:
            yield dtype, "false error", unsupported[0]
        elif dtype not in on_cpu:
            yield dtype, "adds: agrees", ""


def report(title, verdicts):
    compared = {name: verdict for name, verdict in verdicts.items() if verdict != NOT_COMPARABLE}
    passed = list(compared.values()).count(PASSED)
    for name, verdict in verdicts.items():
        if verdict != PASSED:
            print(f"  {name}: {verdict}")
    print(f"{title}: {passed} of {len(compared)} comparable pass ({len(verdicts)} in all)", flush=True)
    return passed / max(len(compared), 1)


def report_dtypes(ops):
    found = {}
    for op in ops:
        for dtype, verdict, detail in dtype_verdicts(op):
            found.setdefault(verdict, []).append(f"{op.full_name} {dtype} {detail}")
    for verdict, pairs in sorted(found.items()):
        print(f"dtypes, {verdict}: {len(pairs)} pairs of op and dtype")
        for pair in pairs if "agrees" not in verdict else ():
            print(f"  {pair}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="the most samples of each entry (default: all)")
    parser.add_argument("--only", choices=["ops", "modules", "dtypes"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    ops, modules = databases()
    print(f"torch {torch.__version__}")
    holds = True
    if options.only in (None, "ops"):
        check = partial(check_op, limit=options.samples)
        holds &= report("ops", {op.full_name: check(op) for op in ops}) >= REQUIRED_SHARE
    if options.only in (None, "modules"):
        holds &= report("modules", {info.name: check_module(info, options.samples) for info in modules}) == 1
    if options.only in (None, "dtypes"):
        report_dtypes(ops)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
