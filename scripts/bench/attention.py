#!/usr/bin/env python3
"""Times attention on the GPU, in lunafuse and in PyTorch, with one timer and the L2 cache flushed.

PyTorch's time is the best of its kernels that take the dtype, or with a score function that of
FlexAttention. The error is the largest difference from the plain formula in f64 on one head, over
the largest value. Scratch memory is lunafuse's, beside the size of k and v.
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

CAP = 30


class Case(NamedTuple):
    batches: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    capped: bool = False  # by a tanh
    window: int = 0  # of a mask: how far a query sees, each way


GROUPS = {
    "common": [
        *(Case(4, 16, 16, 4096, 4096, 128, causal) for causal in (False, True)),
        *(Case(4, 32, 32, 4096, 4096, 64, causal) for causal in (False, True)),
        *(Case(32, 12, 12, 512, 512, 64, causal) for causal in (False, True)),
        Case(4, 16, 16, 8192, 8192, 128, True),
    ],
    "untuned": [
        Case(3, 20, 20, 1500, 1500, 80),
        Case(1, 32, 32, 2048, 2048, 96, True),
        Case(8, 16, 16, 1024, 1024, 128),
        Case(16, 8, 8, 777, 777, 64, True),
        Case(4, 10, 10, 4096, 1024, 64),
        Case(2, 16, 16, 2500, 2500, 192),
        Case(2, 8, 8, 3000, 3000, 256, True),
    ],
    "decoding": [
        Case(1, 32, 8, 1, 2000, 64),
        Case(1, 32, 8, 1, 32768, 128),
        Case(16, 32, 8, 1, 8192, 128),
        Case(50, 28, 4, 1, 3000, 128),
    ],
    "masked": [Case(4, 16, 16, 4096, 4096, 128, window=256)],
    "capped": [Case(4, 16, 16, 4096, 4096, 128, True, capped=True)],
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}

ATTEND = """local options, cap = ...
options.score = cap and function(s) return (s / cap):tanh() * cap end or nil
return function(q, k, v) return require("lunafuse").attention(q, k, v, options) end"""
SCRATCH = """local lf, attend = require "lunafuse", ...
collectgarbage()
lf.reset_peak_memory()
local result = attend(select(2, ...))
return lf.memory().peak - lf.memory().live, result"""


def mask_of(case: Case) -> Tensor | None:
    if not case.window:
        return None
    seen = torch.ones(case.queries, case.keys, dtype=torch.bool, device="cuda")
    return seen.tril(case.window).triu(-case.window)


def exact_head(case: Case, tokens: list[Tensor]) -> Tensor:
    q, k, v = (t[0, 0].double() for t in tokens)
    scores = q @ k.T * case.width**-0.5
    scores = (scores / CAP).tanh() * CAP if case.capped else scores
    seen = torch.ones_like(scores, dtype=torch.bool).tril() if case.causal else mask_of(case)
    return (scores if seen is None else scores.where(seen, -torch.inf)).softmax(1) @ v


def sdpa(backend: SDPBackend, case: Case, mask: Tensor | None, *tokens: Tensor) -> Tensor:
    with sdpa_kernel(backend):
        grouped = case.heads != case.key_heads
        return scaled_dot_product_attention(
            *tokens, attn_mask=mask, is_causal=case.causal, enable_gqa=grouped
        )


def capped_flex(case: Case, tokens: list[Tensor]) -> Callable[[], Tensor]:
    from torch.nn.attention import flex_attention as flex  # slow to load

    def cap(score: Tensor, *_: Tensor) -> Tensor:
        return (score / CAP).tanh() * CAP

    def is_earlier(_batch: Tensor, _head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return j <= i

    blocks = flex.create_block_mask(is_earlier, None, None, case.queries, case.keys)
    compiled = torch.compile(flex.flex_attention, dynamic=False)
    return partial(compiled, *tokens, cap, blocks if case.causal else None)


def peers_for(case: Case, tokens: list[Tensor]) -> list[Callable[[], Tensor]]:
    if case.capped:
        return [capped_flex(case, tokens)]
    if tokens[0].dtype == torch.float32:  # the fused kernel takes no groups, and the other is slow
        grouped = case.heads != case.key_heads
        backends = [SDPBackend.MATH if grouped else SDPBackend.EFFICIENT_ATTENTION]
    else:  # FlashAttention takes no mask
        other = SDPBackend.EFFICIENT_ATTENTION if case.window else SDPBackend.FLASH_ATTENTION
        backends = [SDPBackend.CUDNN_ATTENTION, other]
    return [partial(sdpa, backend, case, mask_of(case), *tokens) for backend in backends]


def compare(runtime: lunafuse.Runtime, case: Case, dtype: torch.dtype, budget: float) -> float:
    q, k, v = tokens = [
        torch.randn(case.batches, heads, count, case.width, dtype=dtype, device="cuda")
        for heads, count in [(case.heads, case.queries), *2 * [(case.key_heads, case.keys)]]
    ]
    options = {"causal": case.causal} | ({"mask": mask_of(case)} if case.window else {})
    ours = runtime.eval(ATTEND, options, case.capped and CAP)
    peers, exact = peers_for(case, tokens), exact_head(case, tokens)
    errors = [
        float((result[0, 0] - exact).abs().max() / exact.abs().max())
        for result in (ours(q, k, v), peers[0]())
    ]
    scratch, _ = runtime.eval(SCRATCH, ours, q, k, v)
    seconds = runtime.bench(ours, q, k, v, budget=budget).seconds
    best = min(runtime.bench(call, budget=budget).seconds for call in peers)
    shape = " x ".join(map(str, case[:6])) + (", causal" if case.causal else "")
    print(
        f"{shape:42} {seconds * 1e3:8.4f} {best * 1e3:8.4f} {best / seconds:6.2f}x"
        f" {errors[0]:9.1e} {errors[1]:9.1e} {scratch / 2**20:8.1f} {2 * k.nbytes / 2**20:7.1f}",
        flush=True,
    )
    return best / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=[*GROUPS], help=", ".join(GROUPS))
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=[*DTYPES])
    parser.add_argument("--budget", type=float, default=0.1, help="seconds for each timing")
    options = parser.parse_args()
    print(f"{'':42} ms: ours, PyTorch's    errors: ours, PyTorch's   MiB: scratch, k and v")
    with lunafuse.Runtime(device="cuda") as runtime:
        for dtype in options.dtypes:
            for group in options.groups:
                print(f"{dtype}, {group}")
                ratios = [compare(runtime, c, DTYPES[dtype], options.budget) for c in GROUPS[group]]
                print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x\n")


if __name__ == "__main__":
    main()
