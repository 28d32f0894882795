"""Finds suspects for a failing op by calling it again with one thing changed."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from tensorsight.core import suspects
from tensorsight.core.error_texts import ErrorText
from tensorsight.core.ops import BROADCASTING, NORMS
from tensorsight.core.shapes import other_orders, other_ranks
from tensorsight.core.suspects import Suspect
from tensorsight.worker.base.calls import Call
from tensorsight.worker.base.errors import Attempt, mixes_devices
from tensorsight.worker.hollow import is_hollow
from tensorsight.worker.recording import indices

_BUDGET_SECONDS = 5
_LARGEST_TRIAL = 2**26
_MOST_OPERANDS = 12
_COMMON_DTYPES = (torch.float32, torch.int64, torch.bool)


class _Change(NamedTuple):
    """`suspect` makes the suspect for a role, if the op passes after `apply`."""

    suspect: Callable[[str], Suspect]
    apply: Callable[[torch.Tensor], torch.Tensor]


def find_suspects(attempt: Attempt, error: Exception) -> tuple[Suspect, ...]:
    with ExitStack() as contexts:
        contexts.enter_context(torch.no_grad())
        contexts.enter_context(_leaving_no_trace(attempt))
        for kind, dtype in attempt.autocast:
            contexts.enter_context(torch.autocast(kind, dtype))
        return tuple(_Replay(attempt, error).find())


@contextmanager
def _leaving_no_trace(attempt: Attempt) -> Iterator[None]:
    """A replay that passes draws random numbers and writes tensors, which a program that goes on needs."""
    call, module = attempt.call, getattr(attempt.call.function, "__self__", None)
    written = [tensor for role, tensor in call.tensors().items() if _is_written(attempt, role)]
    written += module.buffers() if isinstance(module, torch.nn.Module) else ()
    saved = [(tensor.data, tensor.clone()) for tensor in written if not is_hollow(tensor)]
    with torch.random.fork_rng(range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)):
        yield
    for data, before in saved:
        with suppress(RuntimeError):  # what cannot be written has not been
            data.copy_(before)


def _is_written(attempt: Attempt, role: str) -> bool:
    is_running_statistic = attempt.node.op in NORMS and role != "0"
    return is_running_statistic or role == "out" or (role == "0" and attempt.call.writes_in_place())


class _Replay:
    def __init__(self, attempt: Attempt, error: Exception) -> None:
        self._unimplemented = isinstance(error, NotImplementedError) or ErrorText.NOT_IMPLEMENTED.found_in(
            error
        )
        self._mixes_devices = mixes_devices(error)
        self._op = attempt.node.op
        tensors, self._options = attempt.call.split()
        # Unlike `detach()`, `data` has a count of versions of its own.
        self._all = {
            role: t.data if _is_written(attempt, role) else t.detach() for role, t in tensors.items()
        }
        self._identities = {role: id(tensor) for role, tensor in tensors.items()}
        self._call = attempt.call.changed(self._all)
        # A long list to concatenate is represented by one tensor of each kind.
        kinds = {(t.shape, t.dtype, t.device): role for role, t in reversed(self._all.items())}
        few = len(self._all) <= _MOST_OPERANDS
        self._roles = list(self._all) if few else list(kinds.values())[-_MOST_OPERANDS:]
        self._module = getattr(attempt.call.function, "__self__", None)
        self._deadline = time.monotonic() + _BUDGET_SECONDS

    def find(self) -> list[Suspect]:
        # What passes on detached tensors failed because of autograd, which no change here fixes.
        if self._passes({}):
            return []
        if self._lacks_kernel():
            return [suspects.NoCudaKernel("0")]
        found = self._try(self._device_changes, lambda tensor: tensor.device)
        if not found and self._mixes_devices:  # and has a second fault besides
            return [suspects.WrongDevice(role, "cuda") for role in self._roles if self._all[role].is_cpu]
        found = found or self._try(self._stride_changes, id)
        if found:
            return found
        found = self._order_changes() + self._try(self._dtype_changes, lambda tensor: tensor.dtype)
        found += self._try(self._shape_changes, lambda tensor: tensor.shape)
        return found + self._option_changes() + self._value_changes()

    def _lacks_kernel(self) -> bool:
        on_one_gpu = len({t.device for t in self._all.values()}) == 1 and self._neighbours()[0].is_cuda
        if not on_one_gpu or not self._unimplemented:
            return False
        return self._passes({role: tensor.cpu() for role, tensor in self._all.items()})

    def _try(
        self, changes: Callable[[torch.Tensor], Iterator[_Change]], kind: Callable[[torch.Tensor], object]
    ) -> list[Suspect]:
        """Change each operand alone, or else together with its like, as the halves of an LSTM's state."""
        found = []
        for role in self._roles:
            tensor = self._all[role]
            alike = [other for other, candidate in self._all.items() if kind(candidate) == kind(tensor)]
            siblings = [other for other in alike if other.partition(".")[0] == role.partition(".")[0]]
            same = [other for other in alike if self._identities[other] == self._identities[role]]
            # The first operand is the data, and does not change along with the weights.
            weights = [other for other in alike if other != "0"] if role != "0" else same
            groups = dict.fromkeys(map(tuple, ([role], same, siblings, weights)))
            for change in changes(tensor):
                if any(self._passes_with(change, group) for group in groups):
                    found.append(change.suspect(role))
        return list(dict.fromkeys(found))

    def _passes_with(self, change: _Change, roles: tuple[str, ...]) -> bool:
        if time.monotonic() > self._deadline:
            return False
        try:
            values = {role: change.apply(self._all[role]) for role in roles}
        except (RuntimeError, TypeError, IndexError):
            return False
        return self._passes(values)

    def _passes(self, values: dict[str, Any]) -> bool:
        call: Call = self._call.changed(values)
        try:
            with warnings.catch_warnings(record=True) as warned:
                warnings.simplefilter("always")
                if self._op in indices.CHECKED:
                    indices.check(self._op, call)
                result = call.run()
        except Exception:
            return False
        if any(ErrorText.BROADCAST_WARNING.found_in(warning.message) for warning in warned):
            return False
        if self._op in BROADCASTING and isinstance(result, torch.Tensor):
            return any(result.shape == tensor.shape for tensor in call.split()[0].values())
        return True

    def _neighbours(self) -> list[torch.Tensor]:
        weights = self._module.parameters() if isinstance(self._module, torch.nn.Module) else ()
        return [*self._all.values(), *weights]

    def _device_changes(self, tensor: torch.Tensor) -> Iterator[_Change]:
        devices = dict.fromkeys([*(other.device for other in self._neighbours()), torch.device("cpu")])
        for device in devices:
            if device != tensor.device:
                yield _Change(partial(suspects.WrongDevice, device=str(device)), partial(_converted, device))

    def _stride_changes(self, tensor: torch.Tensor) -> Iterator[_Change]:
        if tensor.layout == torch.strided and not tensor.is_contiguous():
            yield _Change(suspects.NotContiguous, lambda operand: operand.contiguous())

    def _dtype_changes(self, tensor: torch.Tensor) -> Iterator[_Change]:
        for dtype in dict.fromkeys([*(other.dtype for other in self._neighbours()), *_COMMON_DTYPES]):
            if dtype != tensor.dtype:
                yield _Change(
                    partial(suspects.WrongDtype, dtype=str(dtype).removeprefix("torch.")),
                    partial(_converted, dtype),
                )

    def _shape_changes(self, tensor: torch.Tensor) -> Iterator[_Change]:
        shape, largest = tuple(tensor.shape), math.inf if is_hollow(tensor) else _LARGEST_TRIAL
        for new_shape in other_ranks(shape):
            yield _Change(partial(suspects.WrongRank, shape=new_shape), partial(_reshaped, new_shape))
        for order in other_orders(shape):
            yield _Change(partial(suspects.WrongAxes, order=order), partial(torch.permute, dims=order))
        for dim, size in enumerate(shape):
            for wanted in self._sizes(tensor, dim):
                if wanted != size and size and tensor.numel() // size * wanted <= largest:
                    suspect = partial(suspects.WrongSize, dim=dim, size=wanted)
                    yield _Change(suspect, partial(_resized, [dim], wanted))
                    # A square image or mask is wrong along both of its sides.
                    if (
                        shape[dim + 1 : dim + 2] == (size,)
                        and tensor.numel() * (wanted / size) ** 2 <= _LARGEST_TRIAL
                    ):
                        yield _Change(suspect, partial(_resized, [dim, dim + 1], wanted))

    def _sizes(self, tensor: torch.Tensor, dim: int) -> list[int]:
        """Sizes worth trying for one dimension: those that the call mentions, and their simple relatives."""
        others = [other for other in self._neighbours() if other is not tensor]
        numbers = [number for _, number in self._integer_options()]
        if isinstance(self._module, torch.nn.Module):
            settings = [value for value in vars(self._module).values() if type(value) is int]
            numbers += [*settings, *(2 * value for value in settings)]
        sizes = [size for other in others for size in other.shape]
        groups = [number for number in numbers if 1 < number <= tensor.shape[dim]][-1:]
        scaled = [size * count for size in sizes for count in groups]
        found = [*sizes, *numbers, *scaled, 2 * tensor.shape[dim]]
        # A size of one passes wherever tensors broadcast, which says nothing.
        smallest = 2 if self._op in BROADCASTING else 1
        return [size for size in dict.fromkeys(found) if size >= smallest]

    def _integer_options(self) -> Iterator[tuple[str, int]]:
        for role, value in self._options.items():
            if type(value) is int:
                yield role, value
            elif isinstance(value, tuple):
                yield from ((f"{role}.{at}", item) for at, item in enumerate(value) if type(item) is int)

    def _option_changes(self) -> list[Suspect]:
        if not self._all:
            return []
        shape = next(iter(self._all.values())).shape
        options, found = list(self._integer_options()), list[Suspect]()
        product = math.prod(abs(value) for _, value in options)
        for role, value in options[:_MOST_OPERANDS]:
            fitting = [math.prod(shape) * abs(value) // product] if product else []
            tails = [math.prod(shape[start:]) for start in range(1, len(shape))]
            for wanted in dict.fromkeys([*fitting, *shape, *tails]):
                if wanted != value and 0 < wanted <= _LARGEST_TRIAL and self._passes({role: wanted}):
                    found.append(suspects.WrongOption(role, wanted))
        return found

    def _order_changes(self) -> list[Suspect]:
        if {"0", "1"} <= set(self._all) and self._passes({"0": self._all["1"], "1": self._all["0"]}):
            return [suspects.Swapped("0")]
        return []

    def _value_changes(self) -> list[Suspect]:
        found: list[Suspect] = []
        for role in self._roles:
            tensor = self._all[role]
            if not tensor.numel() or tensor.dtype == torch.bool or tensor.is_complex() or tensor.is_sparse:
                continue
            if is_hollow(tensor):
                continue
            if tensor.is_floating_point():
                if not tensor.isnan().any() and self._passes({role: tensor.clamp(0, 1)}):
                    found.append(suspects.OutOfRange(role, tensor.min().item(), tensor.max().item(), 1.0))
            elif self._passes({role: torch.zeros_like(tensor)}):
                low, high = int(tensor.min()), int(tensor.max())
                found.append(suspects.OutOfRange(role, low, high, self._highest_allowed(role)))
        return found

    def _highest_allowed(self, role: str) -> int:
        tensor = self._all[role]
        good, bad = 0, min(2**31, torch.iinfo(tensor.dtype).max)
        # Doubling first, since an op may allocate as much as its largest value.
        probe = 1
        while bad - good > 1:
            if self._passes({role: torch.full_like(tensor, probe)}):
                good = probe
            else:
                bad = probe
            probe = min(2 * good + 1, (good + bad) // 2)
            if good > 2**22:
                break
        return good


def _converted(target: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(target)


def _resized(dims: list[int], size: int, tensor: torch.Tensor) -> torch.Tensor:
    for dim in dims:
        tensor = tensor.index_select(dim, torch.arange(size, device=tensor.device) % tensor.shape[dim])
    return tensor


def _reshaped(shape: Any, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten()[: math.prod(shape)].reshape(shape)
