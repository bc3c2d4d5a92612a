#!/usr/bin/env python3
"""Checks and times the 200 tasks of KernelBench's levels 1 and 2 beside their own PyTorch models.

The ports, their sizes and their inputs are in scripts/experiments/kernelbench/. PyTorch runs eager,
and on level 2 also compiled, with TF32 in cuDNN and cudnn.benchmark on. Times are medians, on a GPU
with its L2 cache flushed. Scratch is the most memory in use besides the inputs and the result.
"""

import argparse
import json
import math
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import lunafuse
import workers

EXPERIMENTS = Path(__file__).resolve().parents[1] / "experiments"
DEFAULT_TASKS = ["1", "2", "2.matmul:bf16"]
SIDES = ["eager", "compiled", "lunafuse"]
SELECT = """local problems = require("kernelbench.suite").select { ... }
for _, problem in ipairs(problems) do problem.model = nil end
return problems"""


@dataclass
class Task:
    """A job of workers.py. Its methods import PyTorch, which the first process does without."""

    options: argparse.Namespace
    problem: dict[str, Any]

    def load(self) -> float:
        from beside_pytorch import open_runtime, share_of_memory
        from kernelbench_model import TaskModel

        options, problem = self.options, self.problem
        level, number = problem["name"].split(".")
        self.runtime = runtime = open_runtime(options.device)
        runtime.eval("suite = require 'kernelbench.suite'")
        words = problem["name"], problem["dtype"], options.size
        runtime.eval("problem = suite.select({ ... })[1]", *words)
        self.fused = runtime.eval("lf.fuse(problem.model)")
        (path,) = (options.kernelbench / f"level{level}").glob(f"{number}_*.py")
        self.model = TaskModel(path)
        shapes = [described["shape"] for described in problem["inputs"]]
        if options.size == "full":
            self.model.check_shapes(shapes)
        if options.compile and level == "2":
            self.model.compile(runtime.eval("{ suite.blanks(problem) }"))
            runtime.trim()
        return share_of_memory(runtime, 4 * (sum(map(math.prod, shapes)) + self.model.largest))

    def prepare(self) -> None:
        from beside_pytorch import compile_fused

        compile_fused(self.runtime, self.fused, self.runtime.eval("{ suite.blanks(problem) }"))
        self.runtime.eval("local _ = lf.capture(suite.draw, problem)")
        self.runtime.trim()

    def reference(self, *tensors: Any) -> Any:
        """With the port's random numbers, and its indices from 1."""
        lf = self.runtime["lf"]
        lf.seed(1)
        with mock.patch("torch.nn.functional.dropout", lambda t, p, *_: lf.dropout(t, p)):
            result = self.model.module(*self.model.bind(tensors))
        return result if result.is_floating_point() else result + 1

    def measure(self) -> Any:
        from beside_pytorch import CALL_ONCE, Measurement, check, free_memory, time_side

        runtime, model, found = self.runtime, self.model, Measurement()
        with found.stage("first call"):
            tensors = runtime.eval("{ suite.draw(problem) }")
            runtime.eval("lf.seed(1)")
            actual, found.scratch = runtime.eval(CALL_ONCE, self.fused, tensors)
            runtime.sync()
        with found.stage("check"):
            if self.options.check:
                found.verdict = check(runtime, actual, self.reference, tensors)
        del actual
        inputs = model.bind(tensors)
        sides = {"lunafuse": self.fused, "eager": model.module, "compiled": model.compiled}
        for name, side in sides.items():
            if side is not None:
                with found.stage(name):
                    arguments = tensors if side is self.fused else inputs
                    found.seconds[name] = time_side(runtime, side, arguments)
        with found.stage("free"):
            model.unbind()
            del tensors, inputs, arguments
            free_memory(runtime)
        return asdict(found)


def print_row(task: str, size: str, numbers: list[str], note: str = "") -> None:
    print(
        f"{task:<11}{size:<23}{''.join(f'{n:>12}' for n in numbers)}  {note}".rstrip(), flush=True
    )


class Table:
    def __init__(self, options: argparse.Namespace) -> None:
        self.log, self.start = options.log, time.monotonic()
        self.ratios: dict[tuple[str, str], dict[str, tuple[float, float]]] = {}
        self.wrong: list[str] = []
        headings = [f"{side} ms" for side in SIDES] + ["vs eager", "vs best", "scratch MiB"]
        print_row("task", "size", headings, "check")

    def add(self, outcome: workers.Outcome) -> None:
        problem, found = outcome.job.problem, outcome.result
        name, label = problem["name"], f"{problem['name']} {problem['dtype']}"
        if self.log:
            row = {key: problem[key] for key in ("name", "group", "dtype", "size")}
            row |= found or {"verdict": f"error: {outcome.error}"}
            row |= {"job": outcome.seconds, "ended": time.monotonic() - self.start}
            print(json.dumps(row), file=self.log, flush=True)
        if not found or found["verdict"].startswith("fail"):
            self.wrong.append(label)
        if not found:
            return print_row(label, problem["size"], [], f"error: {outcome.error}")
        seconds = found["seconds"]
        best = min(seconds["eager"], seconds.get("compiled", math.inf))
        ratios = seconds["eager"] / seconds["lunafuse"], best / seconds["lunafuse"]
        numbers = [f"{seconds[side] * 1000:.4f}" if side in seconds else "" for side in SIDES]
        numbers += [f"{ratio:.2f}" for ratio in ratios] + [f"{found['scratch'] / 2**20:.0f}"]
        print_row(label, problem["size"], numbers, found["verdict"])
        if label not in self.wrong:
            self.ratios.setdefault((problem["dtype"], problem["group"]), {})[name] = ratios

    def summarize(self) -> None:
        print(f"\nGeometric means, after {time.monotonic() - self.start:.0f} s")
        for (dtype, group), tasks in sorted(self.ratios.items()):
            eager, best = map(statistics.geometric_mean, zip(*tasks.values(), strict=True))
            worst = sorted((ratios[1], name) for name, ratios in tasks.items())[:5]
            note = "worst: " + ", ".join(f"{name} at {ratio:.2f}" for ratio, name in worst)
            numbers = [""] * len(SIDES) + [f"{eager:.2f}", f"{best:.2f}"]
            print_row(group, f"{len(tasks)} tasks in {dtype}", numbers, note)
        if self.wrong:
            print("Wrong or not run, and left out:", ", ".join(self.wrong))


def select(options: argparse.Namespace) -> list[Task]:
    """Also settles the options that depend on the device."""
    with lunafuse.Runtime(options.device, readable_folders=[EXPERIMENTS]) as runtime:
        options.device = runtime.device
        options.size = options.size or ("small" if runtime.device == "cpu" else "full")
        problems = {}
        for word in options.tasks or DEFAULT_TASKS:
            name, _, dtype = word.partition(":")
            for problem in runtime.eval(SELECT, name, dtype or options.dtype, options.size):
                level, number = problem["name"].split(".")
                # The levels alternate, so that the GPU has work while level 2 compiles.
                place = problem["dtype"] != "f32", "matmul" in problem["group"], int(number), level
                problems[place] = problem
    sent = argparse.Namespace(**{**vars(options), "log": None})
    return [Task(sent, problems[key]) for key in sorted(problems)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("kernelbench", type=Path, help="KernelBench's folder that holds level1 and level2")
    add("tasks", nargs="*", help=f"such as 2, 2.conv, 2.9 or 2.9:bf16; by default {DEFAULT_TASKS}")
    add("--dtype", choices=["f32", "bf16"], default="f32", help="of the tasks that name none")
    add("--size", choices=["small", "full"], help="by default full on a GPU, and small on the CPU")
    add("--device", default="auto", help="auto, cpu or cuda[:N]")
    add("--check", action=switch, default=True, help="check lunafuse's results")
    add("--compile", action=switch, default=True, help="time torch.compile too")
    add("--jobs", type=int, default=workers.DEFAULT_COUNT, help="processes that compile")
    add("--log", type=argparse.FileType("w"), help="a file for each row, as a line of JSON")
    options = parser.parse_intermixed_args()
    if not (options.kernelbench / "level2").is_dir():
        parser.error(
            f"{options.kernelbench} has no level2. Name the folder KernelBench in a clone of"
            " https://github.com/ScalingIntelligence/KernelBench"
        )
    try:
        tasks = select(options)
    except lunafuse.Error as problem:
        parser.error(str(problem).splitlines()[0])

    table = Table(options)
    try:
        workers.run_jobs(tasks, options.jobs, table.add)
    except KeyboardInterrupt:
        table.wrong.append("those that were interrupted")
    table.summarize()
    return 1 if table.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
