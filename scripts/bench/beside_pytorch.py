"""What a worker does to check and time a fused function beside PyTorch, on the same tensors."""

import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import lunafuse
import torch
from torch import Tensor

EXPERIMENTS = Path(__file__).resolve().parents[1] / "experiments"
BUDGET_SECONDS = 0.01

# Gives the result, and the most bytes that the call held besides that.
CALL_ONCE = """local fused, inputs = ...
lf.reset_peak_memory()
local result = fused(table.unpack(inputs))
return result, lf.memory().peak - lf.memory().live"""


@dataclass
class Measurement:
    seconds: dict[str, float] = field(default_factory=dict)  # by side
    scratch: int = 0
    verdict: str = "unchecked"
    spent: dict[str, float] = field(default_factory=dict)  # what each stage took

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.spent[name] = time.monotonic() - start


@cache
def open_runtime(device: str) -> lunafuse.Runtime:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers already fill the cores
    warnings.filterwarnings("ignore", "TensorFloat32")  # advice to give up f32 in matmuls
    warnings.filterwarnings("ignore", "input's size at dim=1")  # a small run's instance norms
    torch.set_grad_enabled(False)
    runtime = lunafuse.Runtime(device, arrays=torch.Tensor, readable_folders=[EXPERIMENTS])
    if runtime.device != "cpu":
        torch.cuda.set_device(runtime.device)
        # cuDNN and cuBLAS take seconds to load, which should not hold up the other workers.
        x = torch.ones(8, 8, 8, 8, device=runtime.device)
        torch.conv2d(x, x).flatten(1) @ x[0, 0]
    # PyTorch at its best: cuDNN may use TF32, as it does by default, and tries its algorithms.
    torch.backends.cudnn.benchmark = True
    return runtime


def share_of_memory(runtime: lunafuse.Runtime, size: int) -> float:
    if runtime.device == "cpu":
        return 1.0
    return float(size / torch.cuda.get_device_properties(runtime.device).total_memory)


def compile_fused(runtime: lunafuse.Runtime, fused: Any, inputs: Sequence[Tensor]) -> None:
    """A capture compiles the kernels and runs none."""
    runtime.eval("local _ = lf.capture(...)", fused, *inputs)


def free_memory(runtime: lunafuse.Runtime) -> None:
    runtime.trim()
    torch.cuda.empty_cache()


def check(
    runtime: lunafuse.Runtime,
    actual: Tensor,
    reference: Callable[..., Tensor],
    inputs: Sequence[Tensor],
) -> str:
    """Against PyTorch in full f32, or where they differ in f64, which is slow for convolutions."""
    for dtype in (torch.float32, torch.float64):
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            expected = reference(*(t.to(dtype) if t.is_floating_point() else t for t in inputs))
        if actual.squeeze().shape != expected.squeeze().shape:
            return f"fail: the shape is {list(actual.shape)}, not {list(expected.shape)}"
        # Flat, so that few kernels are compiled while the other workers wait.
        right, found = runtime.eval("lf.compare(...)", actual.flatten(), expected.flatten())
        del expected
        if right:
            return "pass"
    return f"fail: {found['reason']}".replace("\n", " ")


def time_side(runtime: lunafuse.Runtime, side: Any, inputs: Sequence[Any]) -> float:
    return runtime.bench(side, *inputs, budget=BUDGET_SECONDS).seconds
