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
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

HERE = Path(__file__).resolve().parent
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
FLUSH_BYTES = 256 << 20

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

SHAPERS: dict[str, Model] = {
    "symmetric": lambda t: (t + t.T) / 2,
    "upper": torch.triu,
    "lower": torch.tril,
}


@dataclass(frozen=True)
class Task:
    name: str
    size: str
    device: str
    inputs: list[str]  # each "draw scale shift sizes..."


@dataclass(frozen=True)
class Result:
    seconds: float
    verdict: str
    reason: str


def lunafuse_command(options: argparse.Namespace, action: str, names: list[str]) -> list[str]:
    script = [options.lunafuse, "--device", options.device, str(HERE / "kernelbench.lua")]
    return [*script, action, options.dtype, *([options.size] if options.size else []), *names]


def ask_lunafuse(options: argparse.Namespace, action: str, names: list[str]) -> Iterator[list[str]]:
    command = lunafuse_command(options, action, names)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            if line.startswith("@"):
                yield line[1:].rstrip("\n").split("\t")


def time_lunafuse(options: argparse.Namespace, tasks: list[Task]) -> Iterator[Result]:
    """A task that ends the process costs only its own row: a new one takes on the rest."""
    pending = [task.name for task in tasks]
    while pending:
        action = "check" if options.check else "time"
        for name, seconds, verdict, reason in ask_lunafuse(options, action, pending):
            pending.remove(name)
            yield Result(float(seconds), verdict, reason)
        if pending:
            del pending[0]
            yield Result(math.nan, "error", "lunafuse stopped")


def draw(description: str, device: str, dtype: str) -> Tensor:
    kind, scale, shift, *shape = description.split()
    generate = torch.randn if kind == "normal" else torch.rand
    t = generate([int(size) for size in shape], device=device)
    t = SHAPERS[kind](t) if kind in SHAPERS else t
    return t.mul_(float(scale)).add_(float(shift)).to(DTYPES[dtype]).contiguous()


def time_on_cpu(call: Callable[[], Tensor], samples: int) -> list[float]:
    times = []
    for _ in range(samples):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def time_on_gpu(call: Callable[[], Tensor], samples: int) -> list[float]:
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(samples)]
    # The host runs ahead of the flushes, which keeps Python's overhead out of the times.
    for start, end in events:
        for _ in range(3):
            flush.zero_()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in events]


@cache
def compiled(name: str) -> Model:
    model: Model = torch.compile(MODELS[name], fullgraph=True, dynamic=False)
    return model


def time_pytorch(options: argparse.Namespace, task: Task, samples: int) -> list[float]:
    """In a worker: seconds for eager mode, and for compiled mode if that is wanted."""
    on_gpu = task.device != "cpu"
    if on_gpu:
        torch.cuda.set_device(torch.device(task.device).index or 0)
    inputs = [draw(description, task.device, options.dtype) for description in task.inputs]
    models = [MODELS[task.name], *([compiled(task.name)] if options.compile else [])]
    timer = time_on_gpu if on_gpu else time_on_cpu
    # The first two calls warm the allocator and the clocks.
    times = [timer(partial(model, *inputs), samples + 2)[2:] for model in models]
    inputs.clear()
    torch.cuda.empty_cache()
    return [statistics.median(each) for each in times]


def prepare(options: argparse.Namespace, tasks: list[Task]) -> None:
    """In a worker: compiles these tasks, for both sides."""
    warnings.filterwarnings("ignore", "TensorFloat32")  # advice to give up f32 accuracy
    # A failure here is left to be reported in its task's row.
    subprocess.run(lunafuse_command(options, "warm", [task.name for task in tasks]), check=False)
    for task in tasks:
        time_pytorch(options, task, samples=1)


def time_all_pytorch(options: argparse.Namespace, tasks: list[Task]) -> list[list[float]]:
    """Each task is timed by the worker that compiled it, which saves tracing it again."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the workers already fill the cores
    context = multiprocessing.get_context("spawn")
    count = max(1, min(options.jobs, len(tasks)))
    workers = [ProcessPoolExecutor(1, context) for _ in range(count)]
    progress(f"compiling {len(tasks)} tasks in {count} processes")
    for job in [w.submit(prepare, options, tasks[i::count]) for i, w in enumerate(workers)]:
        job.result()
    progress("timing PyTorch")
    times = [
        workers[i % count].submit(time_pytorch, options, task, options.samples).result()
        for i, task in enumerate(tasks)
    ]
    with ThreadPoolExecutor(count) as closer:  # each takes a second or so to leave the GPU
        closer.map(ProcessPoolExecutor.shutdown, workers)
    return times


def progress(message: str) -> None:
    print(f"{time.strftime('%X')} {message}", file=sys.stderr, flush=True)


def print_row(task: str, size: str, numbers: list[str], note: str = "") -> None:
    print(f"{task:<6}{size:<22}{''.join(f'{n:>13}' for n in numbers)}  {note}".rstrip(), flush=True)


def compare(options: argparse.Namespace, tasks: list[Task]) -> bool:
    """Prints the table, and tells whether lunafuse ran, and matched, on every task."""
    pytorch = time_all_pytorch(options, tasks)
    progress("timing lunafuse")
    modes = ["eager", "compiled"] if options.compile else ["eager"]
    print(f"PyTorch {torch.__version__}, {tasks[0].device}, {options.dtype}")
    headings = [f"{mode} ms" for mode in [*modes, "lunafuse"]]
    print_row("task", "size", headings + [f"vs {mode}" for mode in [*modes, "best"]], "check")

    levels: dict[str, list[list[float]]] = {}
    for task, theirs, ours in zip(tasks, pytorch, time_lunafuse(options, tasks), strict=True):
        ratios = [seconds / ours.seconds for seconds in [*theirs, min(theirs)]]
        numbers = [f"{s * 1000:.4f}" for s in [*theirs, ours.seconds]] + [
            f"{r:.2f}" for r in ratios
        ]
        print_row(task.name, task.size, numbers, f"{ours.verdict} {ours.reason}")
        if ours.verdict not in ("fail", "error"):
            levels.setdefault(task.name.split(".")[0], []).append(ratios)

    for level, rows in levels.items():
        means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows, strict=True)]
        print_row(level, f"geometric mean of {len(rows)}", [""] * len(headings) + means)
    return sum(map(len, levels.values())) == len(tasks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("tasks", nargs="*", help="levels (2) or tasks (2.9); by default all")
    add("--dtype", choices=DTYPES, default="f32")
    add("--size", choices=["small", "full"], help="by default full on a GPU, and small on the CPU")
    add("--device", default="auto", help="auto, cpu or cuda[:N]")
    add("--check", action=switch, default=True, help="check lunafuse's results against f64")
    add("--compile", action=switch, default=True, help="time torch.compile too")
    add("--samples", type=int, default=11, help="for each of PyTorch's times")
    add("--jobs", type=int, default=min(16, len(os.sched_getaffinity(0))), help="for compiling")
    add("--lunafuse", default=str(HERE.parent / "run"), help="the program; by default scripts/run")
    options = parser.parse_args()

    replies = ask_lunafuse(options, "describe", options.tasks)
    tasks = [Task(name, size, device, inputs) for name, size, device, *inputs in replies]
    # Without tasks, lunafuse has said what was wrong.
    return 0 if tasks and compare(options, tasks) else 1


if __name__ == "__main__":
    sys.exit(main())
