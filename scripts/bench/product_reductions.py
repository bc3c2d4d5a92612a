#!/usr/bin/env python3
"""Times products that only feed a reduction, on the GPU, in lunafuse and under torch.compile.

Both have one timer, with the L2 cache flushed, and PyTorch keeps its default of no TF32. The error
is against f64 on the last rows: the largest over the largest value, or the share of wrong indices.
"""

import argparse
import statistics
from collections.abc import Callable
from typing import NamedTuple

import lunafuse
import torch
from torch import Tensor

CHECKED_ROWS = 64


class Work(NamedTuple):
    """A function of x [m, k], w [n, k] and the squared lengths of w's rows."""

    lua: str
    torch: Callable[[Tensor, Tensor, Tensor], Tensor | tuple[Tensor, ...]]


WORK = {
    "nearest": Work(
        "(lengths - 2 * x:linear(w)):argmin(2)",
        lambda x, w, lengths: (lengths - 2 * (x @ w.T)).argmin(1),
    ),
    "logsumexp": Work("x:linear(w):logsumexp(2)", lambda x, w, _: (x @ w.T).logsumexp(1)),
    "sum_exp": Work("x:linear(w):exp():sum(2)", lambda x, w, _: (x @ w.T).exp().sum(1)),
    "top_10": Work("x:linear(w):topk(10, 2)", lambda x, w, _: (x @ w.T).topk(10, 1)),
}
SIZES = {
    "usual": {
        "nearest": (1048576, 128, 1024),
        "logsumexp": (8192, 768, 50257),
        "sum_exp": (32768, 64, 32768),
        "top_10": (4096, 384, 262144),
    },
    "other": {
        "nearest": (300000, 96, 3000),
        "logsumexp": (3000, 1024, 128256),
        "sum_exp": (50000, 40, 20000),
        "top_10": (1000, 768, 500000),
    },
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def first(results: Tensor | tuple[Tensor, ...]) -> Tensor:
    return results[0] if isinstance(results, tuple) else results


def error_of(result: Tensor, exact: Tensor) -> float:
    if exact.is_floating_point():
        return float((result - exact).abs().max() / exact.abs().max())
    return float((result != exact).float().mean())


def compare(
    runtime: lunafuse.Runtime, name: str, size: tuple[int, ...], dtype: torch.dtype, budget: float
) -> float:
    m, k, n = size
    x = torch.randn(m, k, dtype=dtype, device="cuda")
    w = torch.randn(n, k, dtype=dtype, device="cuda") / k**0.5
    inputs = x, w, (w * w).sum(1)
    work = WORK[name]
    ours = runtime.eval(f"lf.fuse(function(x, w, lengths) return {work.lua} end)")
    peer = torch.compile(work.torch, dynamic=False)

    exact = first(work.torch(x[-CHECKED_ROWS:].double(), w.double(), inputs[2].double()))
    result = first(ours(*inputs))
    from_zero = result if result.is_floating_point() else result - 1
    errors = [error_of(r[-CHECKED_ROWS:], exact) for r in (from_zero, first(peer(*inputs)))]
    seconds = runtime.bench(ours, *inputs, budget=budget).seconds
    peers = runtime.bench(lambda: peer(*inputs), budget=budget).seconds
    print(
        f"{name:10} {' x '.join(map(str, size)):22} {seconds * 1e3:8.3f} {peers * 1e3:8.3f}"
        f" {peers / seconds:6.2f}x {errors[0]:9.1e} {errors[1]:9.1e}",
        flush=True,
    )
    return peers / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=list(DTYPES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each timing")
    options = parser.parse_args()
    with lunafuse.Runtime(device="cuda") as runtime:
        for sizes in options.sizes:
            for dtype in options.dtypes:
                print(f"{dtype:10} {'m x k x n':22} lunafuse  PyTorch (ms)   errors: ours, its")
                ratios = [
                    compare(runtime, name, size, DTYPES[dtype], options.budget)
                    for name, size in SIZES[sizes].items()
                ]
                print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x\n")


if __name__ == "__main__":
    main()
