#!/usr/bin/env python3
"""Times attention on the GPU, in lunafuse and in PyTorch, with one timer and the L2 cache flushed.

PyTorch's time is the best of its kernels that take the dtype. The error is the largest difference
from the plain formula in f64 on one head, over the largest value.
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import lunafuse
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention


class Case(NamedTuple):
    batches: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool


CASES = [
    *(Case(4, 16, 16, 4096, 4096, 128, causal) for causal in (False, True)),
    *(Case(4, 32, 32, 4096, 4096, 64, causal) for causal in (False, True)),
    *(Case(32, 12, 12, 512, 512, 64, causal) for causal in (False, True)),
    Case(4, 16, 16, 8192, 8192, 128, True),
    Case(3, 20, 20, 1500, 1500, 80, False),
    Case(2, 8, 8, 3000, 3000, 256, True),
    Case(1, 32, 8, 1, 2000, 64, False),
    Case(16, 32, 8, 1, 8192, 128, False),
]
PEERS = {
    torch.float32: [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH],
    torch.bfloat16: [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION],
}


def peer(backend: SDPBackend, causal: bool, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        grouped = q.size(1) != k.size(1)
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=grouped)


def error_of(result: Tensor, causal: bool, tokens: list[Tensor]) -> float:
    exact = peer(SDPBackend.MATH, causal, *(t[:1, :1].double() for t in tokens))
    return float((result[:1, :1] - exact).abs().max() / exact.abs().max())


def peers_for(case: Case, tokens: list[Tensor]) -> list[Callable[[], Tensor]]:
    backends = PEERS[tokens[0].dtype]
    if tokens[0].dtype == torch.float32:  # the fused kernel takes no groups, and the other is slow
        backends = [backends[case.heads != case.key_heads]]
    return [partial(peer, backend, case.causal, *tokens) for backend in backends]


def compare(runtime: lunafuse.Runtime, case: Case, dtype: torch.dtype, budget: float) -> float:
    q, k, v = tokens = [
        torch.randn(case.batches, heads, count, case.width, dtype=dtype, device="cuda")
        for heads, count in [(case.heads, case.queries), *2 * [(case.key_heads, case.keys)]]
    ]
    ours = runtime.eval(
        "local options = {causal = ...}\n"
        "return function(q, k, v) return require('lunafuse').attention(q, k, v, options) end",
        case.causal,
    )
    peers = peers_for(case, tokens)
    errors = [error_of(result, case.causal, tokens) for result in (ours(q, k, v), peers[0]())]
    seconds = runtime.bench(ours, q, k, v, budget=budget).seconds
    best = min(runtime.bench(call, budget=budget).seconds for call in peers)
    shape = " x ".join(map(str, case[:-1])) + (", causal" if case.causal else "")
    print(
        f"{shape:42} {seconds * 1e3:8.4f} {best * 1e3:8.4f} {best / seconds:6.2f}x"
        f" {errors[0]:9.1e} {errors[1]:9.1e}",
        flush=True,
    )
    return best / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each timing")
    budget = parser.parse_args().budget
    with lunafuse.Runtime(device="cuda") as runtime:
        for dtype in PEERS:
            print(f"{dtype!s:42} lunafuse  PyTorch (ms)   errors: ours, PyTorch's")
            ratios = [compare(runtime, case, dtype, budget) for case in CASES]
            print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x\n")


if __name__ == "__main__":
    main()
