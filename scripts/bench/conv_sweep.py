#!/usr/bin/env python3
"""Draws convolutions from a seed, checks each, times it beside PyTorch, and lists the worst first.

Each layer has a bias and ReLU, and one to three dimensions. Sizes are log-uniform, and half of the
layers have channels in multiples of 8. PyTorch runs eager, with TF32 and cudnn.benchmark on.
"""

import argparse
import math
import random
import statistics
import sys
from dataclasses import dataclass

import torch
import workers
from beside_pytorch import CALL_ONCE, check, compile_fused, free_memory, open_runtime, time_side
from torch import Tensor

KINDS = ["plain", "strided", "dilated", "pointwise", "narrow", "grouped", "depthwise", "transposed"]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SIDES = {1: (500, 100_000), 2: (7, 400), 3: (6, 80)}
WINDOWS = {1: [3, 3, 5, 7, 9, 15], 2: [3, 3, 3, 5, 7], 3: [3, 3, 3, 5]}
ELEMENTS = {"cpu": (100_000, 1_000_000), "gpu": (4_000_000, 200_000_000)}  # in and out together
MOST_OPERATIONS = 4e11
FUSED = """local name, options = ...
return lf.fuse(function(x, w, b) return lf[name](x, w, b, options):relu() end)"""


@dataclass
class Layer:
    kind: str
    x: list[int]
    w: list[int]
    outputs: int
    options: dict[str, int]
    channels_last: bool

    def __str__(self) -> str:
        x, window = ("x".join(map(str, sizes)) for sizes in (self.x, self.w[2:]))
        named = [f"{key} {n}" for key, n in self.options.items() if n != int(key != "padding")]
        last = ["channels last"] * self.channels_last
        return ", ".join([f"{self.kind} {x} to {self.outputs} by {window}", *named, *last])


def draw_layer(chance: random.Random, number: int, elements: tuple[int, int]) -> Layer:
    """The kinds and the ranks take turns."""
    kind, rank = KINDS[number % len(KINDS)], 1 + number % 3

    def log_uniform(low: int, high: int, unit: int = 1) -> int:
        return max(int(low * ((high + 1) / low) ** chance.random()) // unit, 1) * unit

    unit, channels_last = chance.choice([1, 8]), chance.random() < 0.25
    while True:
        inputs, outputs, groups = log_uniform(8, 512, unit), log_uniform(8, 512, unit), 1
        if kind == "narrow":
            inputs = log_uniform(1, 7)
        elif kind == "depthwise":
            groups = outputs = inputs
        elif kind == "grouped":
            groups = chance.choice([2, 4, 8, 32])
            inputs, outputs = (groups * log_uniform(2, 64, unit) for _ in range(2))
        stride = 2 if kind == "strided" or (kind != "plain" and chance.random() < 0.2) else 1
        taps = 1 if kind == "pointwise" else chance.choice(WINDOWS[rank])
        if kind == "transposed":
            stride, taps = chance.choice([(1, 3), (2, 2), (2, 3), (2, 4), (2, 5), (3, 3)])
        dilation = chance.choice([2, 3, 4]) if kind == "dilated" else 1
        reach = (taps - 1) * dilation + 1
        padding = chance.choice([0, (reach - 1) // 2])
        sides = [log_uniform(*SIDES[rank]) for _ in range(rank)]
        if kind == "transposed":
            w, results = [inputs, outputs], [(n - 1) * stride + reach - 2 * padding for n in sides]
        else:
            w = [outputs, inputs // groups]
            results = [max((n + 2 * padding - reach) // stride + 1, 0) for n in sides]
        w, batch = w + [taps] * rank, log_uniform(1, 128)
        moved = batch * (inputs * math.prod(sides) + outputs * math.prod(results))
        operations = 2 * batch * math.prod(w) * min(math.prod(sides), math.prod(results))
        if elements[0] <= moved <= elements[1] and 0 < operations <= MOST_OPERATIONS:
            options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
            return Layer(kind, [batch, inputs, *sides], w, outputs, options, channels_last)


@dataclass
class Row:
    ours: float
    theirs: float
    scratch_share: float  # of the input's size, the weights' and 32 MiB
    verdict: str
    kernel: str


@dataclass
class Trial:
    layer: Layer
    device: str
    dtype: str

    def blanks(self) -> list[Tensor]:
        layer = self.layer
        order = [0, *range(2, len(layer.x)), 1] if layer.channels_last else [*range(len(layer.x))]
        place = {"device": self.runtime.device, "dtype": DTYPES[self.dtype]}
        x, w = (torch.empty_permuted(shape, order, **place) for shape in (layer.x, layer.w))
        return [x, w, torch.empty(layer.outputs, **place)]

    def peer(self, *tensors: Tensor) -> Tensor:
        convolve = getattr(torch, f"{self.name}{len(self.layer.x) - 2}d")
        return convolve(*tensors, **self.layer.options).relu_()

    def load(self) -> float:
        self.runtime = open_runtime(self.device)
        self.name = "conv_transpose" if self.layer.kind == "transposed" else "conv"
        self.fused = self.runtime.eval(FUSED, self.name, self.layer.options)
        return 0

    def prepare(self) -> None:
        compile_fused(self.runtime, self.fused, self.blanks())

    def measure(self) -> Row:
        runtime = self.runtime
        torch.manual_seed(1)
        x, w, b = tensors = [t.normal_() for t in self.blanks()]
        w *= (w.numel() / len(b)) ** -0.5
        actual, scratch = runtime.eval(CALL_ONCE, self.fused, tensors)
        row = Row(
            ours=time_side(runtime, self.fused, tensors),
            theirs=time_side(runtime, self.peer, tensors),
            scratch_share=scratch / (x.nbytes + w.nbytes + 2**25),
            verdict=check(runtime, actual, self.peer, tensors),
            kernel=runtime.eval("lf.explain(...)[1].kernel", self.fused, *tensors),
        )
        del x, w, b, tensors, actual
        free_memory(runtime)
        return row


def describe(outcome: workers.Outcome) -> str:
    row, layer = outcome.result, outcome.job.layer
    if not row:
        return f"{layer}: {outcome.error}"
    times = f"{row.theirs / row.ours:5.2f}{row.ours * 1e6:10.1f}{row.theirs * 1e6:10.1f}"
    return f"{times}{row.scratch_share:9.2f}  {row.verdict}  {layer}\n{'':36}{row.kernel}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("seed", type=int)
    add("--count", type=int, default=48, help="each 24 have every kind in every rank")
    add("--dtype", choices=DTYPES, default="f32")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--jobs", type=int, default=min(workers.DEFAULT_COUNT, 8), help="processes that compile")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    elements = ELEMENTS["cpu" if options.device == "cpu" else "gpu"]
    layers = [draw_layer(chance, number, elements) for number in range(options.count)]

    right: list[workers.Outcome] = []
    wrong: list[workers.Outcome] = []

    def report(outcome: workers.Outcome) -> None:
        print(describe(outcome), file=sys.stderr, flush=True)  # for a run that is cut short
        (right if outcome.result and outcome.result.verdict == "pass" else wrong).append(outcome)

    def ratio(outcome: workers.Outcome) -> float:
        return float(outcome.result.theirs / outcome.result.ours)

    trials = [Trial(layer, options.device, options.dtype) for layer in layers]
    workers.run_jobs(trials, options.jobs, report)
    print(f"{'ratio':>5}{'ours, us':>10}{'PyTorch':>10}{'scratch':>9}, of input + weights + 32 MiB")
    for outcome in wrong + sorted(right, key=ratio):
        print(describe(outcome))
    for kind in [*KINDS, "all"]:
        if ratios := [ratio(found) for found in right if kind in ("all", found.job.layer.kind)]:
            mean, worst = statistics.geometric_mean(ratios), min(ratios)
            print(
                f"{kind:11} geometric mean {mean:.2f}, worst {worst:.2f}, of {len(ratios)} layers"
            )
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
