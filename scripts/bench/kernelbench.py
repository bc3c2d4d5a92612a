#!/usr/bin/env python3
"""Times KernelBench's matmul tasks in PyTorch, eager and compiled, and in lunafuse.

Sizes and inputs come from scripts/experiments/kernelbench/. Everything is compiled first, in
parallel; then one task is timed at a time. Times are medians, on a GPU with its L2 cache flushed.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import lunafuse
import torch
from torch import Tensor
from torch.nn import functional as F

EXPERIMENTS = Path(__file__).resolve().parents[1] / "experiments"

Model = Callable[..., Tensor]
linear = F.linear


def lse(t: Tensor) -> Tensor:
    return t.logsumexp(1, keepdim=True)


def batch_norm(t: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.batch_norm(t, None, None, scale, shift, training=True)


# Each task is a function of its own, as torch.compile keeps its work by code object.
MODELS: dict[str, Model] = {
    "1.1": lambda a, b: a @ b,
    "1.2": lambda a, b: a @ b,
    "1.3": lambda a, b: a @ b,
    "1.4": lambda a, b: a @ b,
    "1.5": lambda a: a * 3.14,
    "1.6": lambda a, b: a @ b,
    "1.7": lambda a, b: a @ b,
    "1.8": lambda a, b: a @ b,
    "1.9": lambda a, b: a @ b,
    "1.10": lambda a, b: a @ b,
    "1.11": lambda a, b: a @ b,
    "1.12": lambda diagonal, b: diagonal * b,
    "1.13": lambda a, b: a @ b,
    "1.14": lambda a, b: (a @ b).triu(),
    "1.15": lambda a, b: (a @ b).tril(),
    "1.16": lambda a, b: a.T @ b,
    "1.17": lambda a, b: a @ b.T,
    "1.18": lambda a, b: a.T @ b.T,
    "2.9": lambda x, w, b: F.relu((linear(x, w, b) - 2) * 1.5),
    "2.12": lambda x, w, b: F.leaky_relu(linear(x, w, b) * 2, 0.1),
    "2.14": lambda x, w: (linear(x, w) / 2).sum(1, True) * 1.5,
    "2.18": lambda x, w, b: lse(lse(linear(x, w, b).sum(1, True).amax(1, True).mean(1, True))),
    "2.22": lambda x, w, b: (r := lse(((v := linear(x, w, b) * 2) + v).clamp(-10, 10))) * F.mish(r),
    "2.28": lambda x, w, b, y: (F.layer_norm(linear(x, w, b), b.shape) + y) * y,
    "2.29": lambda x, w, b: F.mish(F.mish(linear(x, w, b))),
    "2.30": lambda x, w, b, g, h: F.group_norm(linear(x, w, b), 16, g, h).clamp(-2, 2),
    "2.33": lambda x, w, b, p, g, h: batch_norm(linear(x, w, b) * p, g, h),
    "2.37": lambda x, w, b, p, g, h: F.group_norm(F.silu(linear(x, w, b)) + p, 64, g, h),
    "2.39": lambda x, w, b, p, g, h: batch_norm(linear(x, w, b) * p, g, h),
    "2.40": lambda x, w, b: (v := linear(x, w, b)) * 0.5 + v,
    "2.41": lambda x, w, b, g, h: F.relu(F.gelu(batch_norm(linear(x, w, b), g, h))),
    "2.45": lambda x, w, b, w2, b2: lse(linear(linear(x, w, b).sigmoid(), w2, b2)),
    "2.51": lambda x, w, b, p: F.gelu(lse((linear(x, w, b) - p).mean(1, True))) + x,
    "2.53": lambda x, w, b: F.gelu((linear(x, w, b) * 0.5).clamp(-2, 2)),
    "2.55": lambda x, w, b: F.max_pool1d(linear(x, w, b), 2).sum(1, True) * 0.5,
    "2.56": lambda x, w, b: linear(x, w, b).sigmoid().sum(1, True),
    "2.59": lambda x, w, b: F.silu(linear(x, w, b)) * 2,
    "2.62": lambda x, w, b, g, h: (r := F.leaky_relu(F.group_norm(linear(x, w, b), 512, g, h))) + r,
    "2.63": lambda x, w, b: F.relu(linear(x, w, b)) / 2,
    "2.64": lambda x, w, b: F.gelu(F.gelu(F.leaky_relu(F.leaky_relu(lse(linear(x, w, b)))))),
    "2.66": lambda x, w, b: F.dropout(linear(x, w, b), 0.2).softmax(1),
    "2.68": lambda x, w, b: linear(x, w, b).clamp(max=2) - 2,
    "2.70": lambda x, w, b: (v := linear(x, w, b)).sigmoid() * 2 + v,
    "2.75": lambda x, w, b, g, h, q: F.group_norm(linear(x, w, b), 512, g, h).amin(1, True) + q,
    "2.76": lambda x, w, p: F.relu(linear(x, w) + p),
    "2.80": lambda x, w, b: F.gelu((r := linear(x, w, b).amax(1, True)) - r.mean(1, True)),
    "2.81": lambda x, w, b: (F.silu(linear(x, w, b)) / 2).clamp(-1, 1).tanh().clamp(-1, 1),
    "2.84": lambda x, w, b, g, h, s: (s * batch_norm(linear(x, w, b), g, h)).softmax(1),
    "2.86": lambda x, w, b: F.gelu(linear(x, w, b) / 10),
    "2.88": lambda x, w, b, g, h, p: F.silu(F.silu(F.group_norm(linear(x, w, b), 256, g, h)) * p),
    "2.94": lambda x, w, b, p, g, h: F.group_norm(
        F.mish((linear(x, w, b) + p).clamp(-1, 1)), 256, g, h
    ),
    "2.95": lambda x, w, b, p: F.gelu(F.silu(linear(x, w, b) + p).tanh()).clamp(-1, 1),
    "2.97": lambda x, w, b, g, h, s: F.silu((batch_norm(linear(x, w, b), g, h) + s) / 1),
    "2.98": lambda x, w, b: (F.gelu(F.avg_pool1d(linear(x, w, b), 16)) * 2).amax(1, True),
    "2.99": lambda x, w, b: F.gelu(linear(x, w, b)).softmax(1),
}

SELECT = """local problems = {}
for i, problem in ipairs(suite.select { ... }) do problems[i] = { problem.name, problem.size } end
return problems"""
CHECK = """local row = suite.experiment(problem, { fused = fused }).rows[1]
return row.verdict .. " " .. (row.reason or ""):gsub("\\n", " ")"""


@dataclass(frozen=True)
class Result:
    seconds: list[float]  # PyTorch's modes, then lunafuse
    verdict: str


@cache
def open_runtime(device: str) -> lunafuse.Runtime:
    runtime = lunafuse.Runtime(device, arrays=torch.Tensor, readable_folders=[EXPERIMENTS])
    runtime.eval("suite, print = require 'kernelbench.suite', function() end")
    return runtime


@cache
def compiled(name: str) -> Model:
    model: Model = torch.compile(MODELS[name], fullgraph=True, dynamic=False)
    return model


def measure(options: argparse.Namespace, name: str, for_real: bool) -> Result:
    """In a worker. All sides get the same tensors."""
    warnings.filterwarnings("ignore", "TensorFloat32")  # advice to give up f32 accuracy
    runtime = open_runtime(options.device)
    runtime.eval("problem = suite.select({ ... })[1]", name, options.dtype, options.size)
    runtime.eval("fused = lf.fuse(problem.model)")
    inputs = runtime.eval("{ suite.draw(problem) }")
    sides = [MODELS[name], *([compiled(name)] if options.compile else []), runtime["fused"]]
    for side in sides:
        side(*inputs)
    seconds = [runtime.bench(side, *inputs).seconds for side in sides if for_real]
    # Other processes share the GPU's memory.
    inputs.clear()
    torch.cuda.empty_cache()
    verdict = runtime.eval(CHECK) if for_real and options.check else "unchecked"
    runtime.trim()
    return Result(seconds, verdict)


def measure_all(options: argparse.Namespace, names: list[str]) -> Iterator[Result]:
    """Each task is timed by the worker that compiled it, which saves tracing it again."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers already fill the cores
    context = multiprocessing.get_context("spawn")
    count = max(1, min(options.jobs, len(names)))
    workers = [ProcessPoolExecutor(1, context) for _ in range(count)]
    progress(f"compiling {len(names)} tasks in {count} processes")
    # A failure here is left to be reported in its task's row.
    wait([workers[i % count].submit(measure, options, name, False) for i, name in enumerate(names)])
    for i, name in enumerate(names):
        try:
            yield workers[i % count].submit(measure, options, name, True).result()
        except RuntimeError as problem:  # it may have lost its process or its GPU
            workers[i % count].shutdown()
            workers[i % count] = ProcessPoolExecutor(1, context)
            yield Result([math.nan] * (2 + options.compile), f"error {problem}".splitlines()[0])
    with ThreadPoolExecutor(count) as closer:  # each takes a second or so to leave the GPU
        closer.map(ProcessPoolExecutor.shutdown, workers)


def progress(message: str) -> None:
    print(f"{time.strftime('%X')} {message}", file=sys.stderr, flush=True)


def print_row(task: str, size: str, numbers: list[str], note: str = "") -> None:
    print(f"{task:<6}{size:<22}{''.join(f'{n:>13}' for n in numbers)}  {note}".rstrip(), flush=True)


def compare(options: argparse.Namespace, sizes: dict[str, str]) -> bool:
    """Prints the table, and tells whether lunafuse ran, and matched, on every task."""
    modes = ["eager", "compiled"] if options.compile else ["eager"]
    print(f"PyTorch {torch.__version__}, {options.device}, {options.dtype}")
    headings = [f"{mode} ms" for mode in [*modes, "lunafuse"]]
    print_row("task", "size", headings + [f"vs {mode}" for mode in [*modes, "best"]], "check")

    levels: dict[str, list[list[float]]] = {}
    for name, result in zip(sizes, measure_all(options, list(sizes)), strict=True):
        *theirs, ours = result.seconds
        ratios = [seconds / ours for seconds in [*theirs, min(theirs)]]
        numbers = [f"{s * 1000:.4f}" for s in result.seconds] + [f"{r:.2f}" for r in ratios]
        print_row(name, sizes[name], numbers, result.verdict)
        if not result.verdict.startswith(("fail", "error")):
            levels.setdefault(name.split(".")[0], []).append(ratios)

    for level, rows in levels.items():
        means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows, strict=True)]
        print_row(level, f"geometric mean of {len(rows)}", [""] * len(headings) + means)
    return sum(map(len, levels.values())) == len(sizes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("tasks", nargs="*", help="levels (2) or tasks (2.9); by default all")
    add("--dtype", choices=["f32", "bf16"], default="f32")
    add("--size", choices=["small", "full"], help="by default full on a GPU, and small on the CPU")
    add("--device", default="auto", help="auto, cpu or cuda[:N]")
    add("--check", action=switch, default=True, help="check lunafuse's results against f64")
    add("--compile", action=switch, default=True, help="time torch.compile too")
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="for compiling")
    options = parser.parse_args()

    runtime = open_runtime(options.device)
    options.device = runtime.device
    try:
        sizes = dict(runtime.eval(SELECT, *options.tasks, options.dtype, options.size))
    except lunafuse.ScriptError as problem:
        parser.error(str(problem).splitlines()[0])
    return 0 if compare(options, sizes) else 1


if __name__ == "__main__":
    sys.exit(main())
