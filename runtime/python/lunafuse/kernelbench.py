"""Checks and ranks solutions of a KernelBench task, beside eager and compiled PyTorch.

A task's file defines Model, get_inputs and get_init_inputs, and a solution's defines ModelNew.
The reference is Model in f64. The exit status is 1 unless every row passes.
"""

import argparse
import ast
import importlib.util
import multiprocessing
import signal
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ._errors import Error

POLL_SECONDS = 0.25
BASELINES = ("eager", "compiled")


def setting(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE, as in dim=64") from None


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file")
    return Path(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lunafuse.kernelbench", description=__doc__)
    add = parser.add_argument
    add("task", metavar="TASK.py", type=existing_file)
    add("solutions", metavar="SOLUTION.py", type=existing_file, nargs="*")
    add("--report", metavar="FILE", action="append", default=[], help=".json, .csv or .html")
    add("--device", help="auto, cpu, cuda or cuda:N")
    add("--dtype", choices=["f32", "f16", "bf16"], default="f32", help="of inputs and weights")
    add(
        "--precision",
        choices=["full", "tf32", "f16", "bf16"],
        help="what rows may compute in; by default full, but tf32 where PyTorch lets cuDNN use it",
    )
    add(
        "--set",
        metavar="NAME=VALUE",
        type=setting,
        action="append",
        default=[],
        help="changes one of the task's globals, such as batch_size=16",
    )
    add("--randn", action="store_true", help="draw inputs by randn where the task calls rand")
    add("--no-compile", action="store_true", help="leave torch.compile out")
    add("--timeout", type=float, default=60, help="seconds for a call (default 60)")
    add("--build-timeout", type=float, default=900, help="for loading and the first call (900)")
    return parser.parse_intermixed_args()


def name_solutions(paths: list[Path]) -> dict[str, Path]:
    stems = [*BASELINES, *(path.stem for path in paths)]
    return {path.stem if stems.count(path.stem) == 1 else str(path): path for path in paths}


class Attempt:
    """One run of the experiment, in a process of its own that a solution may crash or hang."""

    def __init__(self, options: argparse.Namespace, problems: dict[str, str]) -> None:
        self.options, self.problems = options, problems
        self.solutions = name_solutions(options.solutions)
        self.names = [*BASELINES[: 1 if options.no_compile else 2], *self.solutions]
        # This process has not loaded PyTorch or used a GPU, so it can fork.
        self.context = multiprocessing.get_context("fork")
        self.last_called = self.context.RawValue("i", -1)  # among the names
        self.deadline = self.context.RawValue("d", 0)  # on the monotonic clock, or 0

    def work(self, sender: Connection) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        from ._kernelbench_task import Task  # which loads PyTorch

        try:
            sender.send(Task(self).run())
        except Error as problem:
            sys.exit(f"lunafuse.kernelbench: {problem}")
        except KeyboardInterrupt:
            sys.exit(1)

    def outcome(self) -> bool | str:
        """Whether the experiment is ok, or else how the last candidate that was called ended it."""
        receiver, sender = self.context.Pipe(duplex=False)
        process = self.context.Process(target=self.work, args=[sender])
        process.start()
        try:
            while not receiver.poll(POLL_SECONDS):
                if process.exitcode is not None and not receiver.poll():
                    if process.exitcode < 0:
                        return f"it crashes: {signal.strsignal(-process.exitcode)}"
                    return f"it exits with status {process.exitcode}"
                if 0 < self.deadline.value < time.monotonic():
                    return "it ran past the timeout"
            result: bool | str = receiver.recv()
            return result
        finally:
            process.kill()
            process.join()


def main() -> int:
    options = parse_options()
    if not importlib.util.find_spec("torch"):
        sys.exit("lunafuse.kernelbench: KernelBench's files need PyTorch: pip install torch")
    # So that the child is ended too.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    problems: dict[str, str] = {}
    while True:
        attempt = Attempt(options, problems)
        outcome = attempt.outcome()
        if isinstance(outcome, bool):
            return int(not outcome)
        if attempt.last_called.value < 0:
            sys.exit(f"lunafuse.kernelbench: cannot run {options.task}: {outcome}")
        name = attempt.names[attempt.last_called.value]
        problems[name] = outcome
        print(f"lunafuse.kernelbench: starting again without {name}: {outcome}", file=sys.stderr)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
