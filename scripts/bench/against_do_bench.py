#!/usr/bin/env python3
"""Compares an experiment's cold times for Python candidates with Triton's do_bench."""

from functools import partial

import lunafuse
import torch
import triton
import triton.language as tl
import triton.testing
from leaderboard import model

BLOCK = 1024


def triple_kernel(x: tl.tensor, y: tl.tensor, count: tl.tensor, block: tl.constexpr) -> None:
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + i, tl.load(x + i, mask=i < count) * 3, mask=i < count)


TRIPLE = triton.jit(triple_kernel)


def in_triton(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    TRIPLE[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
    return y


def draw(shapes: list[list[int]]) -> list[torch.Tensor]:
    return [torch.randn(shape, device="cuda") for shape in shapes]


def main() -> None:
    runtime = lunafuse.Runtime("cuda")
    triples = {"eager": lambda x: x * 3, "two kernels": lambda x: x + x * 2, "Triton": in_triton}
    cases = [(triples, [[count << 20]]) for count in (26, 128)] + [
        ({"eager": model}, [[m, k], [n, k], [n]])
        for m, k, n in [(1024, 1024, 1024), (1024, 8192, 8192)]
    ]
    lines = []
    for candidates, shapes in cases:
        result = runtime.experiment(
            name=str(shapes[0]),
            inputs=partial(draw, shapes),
            reference=candidates["eager"],
            candidates=candidates,
            cold=True,
        )
        for row in result.rows:
            call = partial(candidates[row["candidate"]], *draw(shapes))
            theirs = triton.testing.do_bench(call, warmup=5, rep=30, return_mode="median") * 1e3
            ours, name = row["seconds"] * 1e6, f"{row['candidate']} on {shapes[0]}"
            lines.append(f"{name:30} {ours:9.1f} us {theirs:9.1f} us {ours / theirs - 1:+7.1%}")
    print(f"{'':30} {'lunafuse':>12} {'do_bench':>12}", *lines, sep="\n")


if __name__ == "__main__":
    main()
