#!/usr/bin/env python3
"""Times the CPU back end beside NumPy, PyTorch and bare BLAS, and prints a Markdown table."""

import argparse
import ctypes
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import lunafuse
import numpy as np
import torch
from loop_timer import loop_seconds

# Each library works on copies in its own memory.
BIND = """local f, x, w, b = ...
x, w, b = x:clone(), w:clone(), b and b:clone()
return function() f(x, w, b) end"""
Operation = Callable[..., Any]

# The shape of `linear` is m x k x n.
SHAPES = {
    "chain f32": "100 1000x70 700x1500 4000x4100",
    "gated f32": "1000x70 4000x4100",
    **{
        f"{name} {dtype}": "300x500 1536x1536"
        for name in ["add", "scale", "divide", "clamp"]
        for dtype in ["f32", "f16", "bf16"]
    },
    "transpose f32": "60x50 500x700 4096x4096 3001x5003 2000000x3 3x2000000",
    "transpose f64": "2048x2048",
    "transpose f16": "3000x4000",
    "transpose u8": "4096x4096",
    "channels_last f32": "32x64x56x56",
    "sum f32": "1000 300000 16000000",
    "sum f64": "8000000",
    "row_sum f32": "300x500 1000000x10 100000x100 4000x4100 4x4000000",
    "column_sum f32": "300x500 1000000x10 100000x100 4000x4100",
    "row_max f32": "300x500 100000x100 4000x4100",
    "row_argmax f32": "300x500 100000x100 4000x4100",
    "row_var f32": "300x500 4000x4100",
    "softmax f32": "300x500 500000x10 4000x4100 64x131072",
    "layer_norm f32": "300x500 8192x768",
    "randn f32": "4000000",
    "linear f32": "128x10x5 64x64x64 1x4096x4096 256x512x300 1024x8192x8192",
}


def numpy_softmax(x: Any, _: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


GENERATOR = np.random.default_rng(0)
ARITHMETIC: dict[str, Operation] = {
    "add": lambda x, y: x + y,
    "scale": lambda x, _: x * 2.5,
    "divide": lambda x, y: x / y,
    "clamp": lambda x, _: x.clip(2, 6),
}
NUMPY: dict[str, Operation] = {
    **ARITHMETIC,
    "chain": lambda x, y: np.maximum((x * y + x - 2) * 1.5, 0),
    "gated": lambda x, y: y / (1 + np.exp(x * -2 - 1)) - x,
    "transpose": lambda x, _: np.ascontiguousarray(x.T),
    "channels_last": lambda x, _: np.ascontiguousarray(x.transpose(0, 2, 3, 1)),
    "sum": lambda x, _: x.sum(),
    "row_sum": lambda x, _: x.sum(-1),
    "column_sum": lambda x, _: x.sum(0),
    "row_max": lambda x, _: x.max(-1),
    "row_argmax": lambda x, _: x.argmax(-1),
    "row_var": lambda x, _: x.var(-1, ddof=1),
    "softmax": numpy_softmax,
    "layer_norm": lambda x, _: (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1)[:, None] + 1e-5),
    "randn": lambda x, _: GENERATOR.standard_normal(x.shape, np.float32),
    "linear": lambda x, w, b: np.maximum((x @ w.T + b - 2) * 1.5, 0),
}
TORCH: dict[str, Operation] = {
    **ARITHMETIC,
    "chain": lambda x, y: torch.relu((x * y + x - 2) * 1.5),
    "gated": lambda x, y: torch.sigmoid(x * 2 + 1) * y - x,
    "transpose": lambda x, _: x.t().contiguous(),
    "channels_last": lambda x, _: x.permute(0, 2, 3, 1).contiguous(),
    "sum": lambda x, _: x.sum(),
    "row_sum": lambda x, _: x.sum(-1),
    "column_sum": lambda x, _: x.sum(0),
    "row_max": lambda x, _: x.amax(-1),
    "row_argmax": lambda x, _: x.argmax(-1),
    "row_var": lambda x, _: x.var(-1),
    "softmax": lambda x, _: x.softmax(-1),
    "layer_norm": lambda x, _: torch.layer_norm(x, x.shape[-1:]),
    "randn": lambda x, _: torch.randn(x.shape),
    "linear": lambda x, w, b: torch.relu((torch.nn.functional.linear(x, w, b) - 2) * 1.5),
}


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    shape: str

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} {self.shape}"

    def inputs(self) -> list[Any]:
        sizes = [int(size) for size in self.shape.split("x")]
        shapes = [sizes, sizes]
        if self.name == "linear":
            shapes = [sizes[:2], [sizes[2], sizes[1]], sizes[2:]]
        dtype = "f4" if self.dtype == "bf16" else f"{self.dtype[0]}{int(self.dtype[1:]) // 8}"
        return [(GENERATOR.random(shape, np.float32) * 8 + 0.5).astype(dtype) for shape in shapes]


def sgemm(x: Any, w: Any) -> Callable[[], object]:
    (m, k), n = x.shape, len(w)
    out = np.empty((m, n), np.float32)
    a, b, c = (matrix.ctypes.data_as(ctypes.c_void_p) for matrix in (x, w, out))
    row_major, as_stored, transposed = 101, 111, 112
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    arguments = [row_major, as_stored, transposed, m, n, k, one, a, k, b, k, zero, c, n]
    return partial(ctypes.CDLL("libopenblas.so.0").cblas_sgemm, *arguments)


def time_round(runtime: lunafuse.Runtime, case: Case, budget: float) -> list[float]:
    arrays = case.inputs()
    is_product, is_bf16 = case.name == "linear", case.dtype == "bf16"  # which NumPy lacks
    tensors = [torch.tensor(array, dtype=torch.bfloat16 if is_bf16 else None) for array in arrays]
    contenders = [
        runtime.eval(BIND, runtime["OPERATIONS"][case.name], *tensors),
        None if is_bf16 else partial(NUMPY[case.name], *arrays),
        partial(TORCH[case.name], *tensors),
        *([sgemm(arrays[0], arrays[1])] if is_product else []),
    ]
    times = [np.inf] * 4
    for i, contender in enumerate(contenders):
        if i == 0 or is_product:
            time.sleep(0.25)  # for the last one's threads to stop spinning
        times[i] = loop_seconds(runtime, contender, budget) if contender else np.inf
    return times


def microseconds(seconds: float) -> str:
    return "" if seconds == float("inf") else f"{float(f'{seconds * 1e6:.3g}'):,.10g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="times only the cases that match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case in each round")
    options = parser.parse_args()
    every = [
        Case(kind.split()[0], kind.split()[1], shape)
        for kind, shapes in SHAPES.items()
        for shape in shapes.split()
    ]
    cases = [case for case in every if re.search(options.pattern, str(case))]

    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # as the lunafuse command does
    runtime = lunafuse.Runtime("cpu")
    runtime.eval("OPERATIONS = dofile(...)", Path(__file__).with_suffix(".lua"))
    rounds = [
        [time_round(runtime, case, options.seconds) for case in cases]
        for _ in range(options.rounds)
    ]

    print(f"NumPy {np.__version__}, PyTorch {torch.__version__}; microseconds in the best round\n")
    print("| Case | lunafuse | NumPy | PyTorch | cblas_sgemm | vs NumPy | vs PyTorch |")
    print("|---|---|---|---|---|---|---|")
    for case, times in zip(cases, np.min(rounds, axis=0), strict=True):
        ratios = [f"{peer / times[0]:.2f}" if peer < np.inf else "" for peer in times[1:3]]
        print("|", " | ".join([str(case), *map(microseconds, times), *ratios]), "|")


if __name__ == "__main__":
    main()
