"""The parts of an experiment that are PyTorch's alone: f64 modules, free memory, streams."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import dropout
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ._errors import CandidateError

FACTORIES = {
    getattr(torch, name)
    for name in [
        "arange",
        "empty",
        "eye",
        "full",
        "linspace",
        "ones",
        "rand",
        "randn",
        "tensor",
        "zeros",
    ]
}
# About 10 ms, in which a candidate queues all of its work.
HOLD_CYCLES = 20_000_000


def is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_floating_point())


class Widening(TorchFunctionMode):  # type: ignore[misc]
    """Widens the tensors that a module makes. Its random numbers stay as they would be."""

    def __init__(self, narrow: torch.dtype) -> None:
        super().__init__()
        self.narrow = narrow

    def drop(
        self, x: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        """On a GPU, the elements that a seed drops depend on the dtype."""
        kept = dropout(torch.ones_like(x, dtype=self.narrow), p, training, inplace).ne(0)
        factor = kept.to(x.dtype) / (1 - p if training and p < 1 else 1)
        return x.mul_(factor) if inplace else x * factor

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = (self.drop if function is dropout else function)(*arguments, **(keywords or {}))
        return result.double() if function in FACTORIES and is_float(result) else result


def widened(module: torch.nn.Module) -> Callable[..., Any]:
    """Calls an f64 copy of the module, or the module itself on inputs that are not widened."""
    wide = copy.deepcopy(module).double()
    for part in wide.modules():
        vars(part).update({key: t.double() for key, t in vars(part).items() if is_float(t)})
    narrow = next((t.dtype for t in module.state_dict().values() if is_float(t)), torch.float32)

    def call(*inputs: Any) -> Any:
        dtypes = {t.dtype for t in pytree.tree_leaves(inputs) if is_float(t)}
        if dtypes and torch.float64 not in dtypes:
            return module(*inputs)
        with Widening(narrow):
            results = wide(*inputs)
        if dtypes:
            return results
        # With no float input, only the results can tell the checker which dtype to expect.
        return pytree.tree_map(lambda t: t.to(narrow) if is_float(t) else t, results)

    return call


def fill_free_blocks(gpu: int, byte: int) -> None:
    """Asked for a stream's free blocks, the largest first, the allocator gives just those."""
    free = [
        (block["size"], segment["stream"])
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == gpu and not any(segment.get("segment_pool_id", ()))
        for block in segment["blocks"]
        if block["state"] == "inactive"
    ]
    held = []
    for size, stream in sorted(free, reverse=True):
        owner = torch.cuda.ExternalStream(stream, gpu) if stream else torch.cuda.default_stream(gpu)
        with torch.cuda.stream(owner):
            held.append(torch.full((size,), byte, dtype=torch.uint8, device=f"cuda:{gpu}"))


def gpu_floats(values: Any) -> list[torch.Tensor]:
    return [t for t in pytree.tree_leaves(values) if is_float(t) and t.is_cuda]


def check_streams(
    candidate: Callable[..., Any], inputs: tuple[Any, ...], poison: Callable[[], None]
) -> None:
    """Calls the candidate while the stream is held back, with NaN in its inputs until it goes on.

    Work that does not wait for the stream reads NaN, and work that the stream does not wait for has
    yet to replace the NaN in its output.
    """
    originals = gpu_floats(inputs)
    if not originals:
        return

    def copy_inputs() -> Any:
        return pytree.tree_map_only(torch.Tensor, torch.clone, inputs)

    def count_nans(results: Any) -> list[torch.Tensor]:
        return [t.isnan().sum() for t in gpu_floats(results)]

    def count_last_nans(results: Any) -> list[torch.Tensor]:
        """A kernel may queue behind the late work for its SMs, where a copy engine does not."""
        return [t.reshape(-1)[-16:].cpu().isnan().sum() for t in gpu_floats(results)]

    for count in (count_nans, count_last_nans):
        results = candidate(*copy_inputs())
        torch.cuda.synchronize()
        usual = count(results)
        del results
        copies = copy_inputs()
        for t in gpu_floats(copies):
            t.fill_(math.nan)
        poison()
        torch.cuda.synchronize()
        torch.cuda._sleep(HOLD_CYCLES)
        for t, original in zip(gpu_floats(copies), originals, strict=True):
            t.copy_(original)
        held = count(candidate(*copies))
        torch.cuda.synchronize()
        if any(after > before for before, after in zip(usual, held, strict=False)):
            raise CandidateError("it does work on another stream or thread, which is not timed")
