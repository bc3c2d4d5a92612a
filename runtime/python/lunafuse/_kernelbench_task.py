"""A KernelBench task and its solutions as an experiment. kernelbench.py supervises the process."""

import importlib.machinery
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any
from unittest import mock

import torch
from torch.utils.flop_counter import FlopCounterMode

from ._errors import ArgumentError, CandidateError, describe_exception
from ._pytorch import is_float, widened
from ._runtime import Runtime

if TYPE_CHECKING:
    from .kernelbench import Attempt

AnyFunction = Callable[..., Any]
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# KernelBench gives a solution the task's weights by making both from one seed.
WEIGHT_SEED = 42
# The checker's own timeout comes first, and can go on in the same process.
GRACE_SECONDS = 15
CUDNN_LAYERS = (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)
# A solution that changes one of these changes it only for itself.
SWITCHES = [
    (torch.backends.cuda.matmul, "allow_tf32"),
    (torch.backends.cudnn, "allow_tf32"),
    (torch.backends.cudnn, "benchmark"),
]


def read_switches() -> list[bool]:
    values = []
    for owner, name in SWITCHES:
        values.append(True)
        with suppress(RuntimeError):  # TF32 has been turned on by its newer name
            values[-1] = getattr(owner, name)
    return values


def set_switches(values: list[bool]) -> None:
    for (owner, name), value in zip(SWITCHES, values, strict=True):
        setattr(owner, name, value)


def load(path: Path, name: str, known: dict[str, Any]) -> ModuleType:
    """As a module with a file, since Triton reads a kernel's source."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update({key: value for key, value in known.items() if not key.startswith("__")})
    module.__file__ = str(path.resolve())
    loader = importlib.machinery.SourceFileLoader(name, module.__file__)
    exec(loader.source_to_code(path.read_bytes(), module.__file__), vars(module))
    return module


def need(module: ModuleType, name: str) -> Any:
    if not hasattr(module, name):
        raise ArgumentError(f"{module.__file__} defines no {name}")
    return getattr(module, name)


def failing(reason: str) -> AnyFunction:
    def fail(*inputs: Any) -> None:
        raise CandidateError(reason)

    return fail


class HeldRuntime(Runtime):
    """Holds the leaderboard back, as the run may yet be started again."""

    printed = b""

    def _print(self, text: bytes) -> None:
        self.printed += text


class Task:
    def __init__(self, attempt: "Attempt") -> None:
        self.attempt, self.options = attempt, attempt.options
        self.runtime = HeldRuntime(self.options.device, reports=self.options.report)
        self.device = torch.device(self.runtime.device)
        if self.device.type == "cuda":
            if not torch.cuda.is_available():
                raise ArgumentError("this PyTorch cannot use the GPU; pass --device cpu")
            torch.cuda.set_device(self.device)
        torch.set_grad_enabled(False)
        warnings.filterwarnings("ignore", "TensorFloat32")  # advice to give up f32's accuracy
        if self.options.precision == "full":
            torch.backends.cudnn.allow_tf32 = False
        self.module = load(self.options.task, "kernelbench_task", {})
        for name, value in self.options.set:
            need(self.module, name)
            setattr(self.module, name, value)
        self.switches = read_switches()
        self.model = self.build(need(self.module, "Model"))

    def place(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self.device, DTYPES[self.options.dtype] if is_float(value) else value.dtype)

    def build(self, kind: type) -> torch.nn.Module:
        torch.manual_seed(WEIGHT_SEED)
        arguments = [self.place(value) for value in need(self.module, "get_init_inputs")()]
        torch.manual_seed(WEIGHT_SEED)
        return kind(*arguments).to(self.device, DTYPES[self.options.dtype])

    def inputs(self) -> list[Any]:
        self.attempt.last_called.value = -1
        rand = torch.randn if self.options.randn else torch.rand
        with self.device, mock.patch.object(torch, "rand", rand):
            return [self.place(value) for value in need(self.module, "get_inputs")()]

    def make(self, name: str) -> AnyFunction:
        if name in self.attempt.solutions:
            module_name = f"kernelbench_solution_{self.attempt.names.index(name)}"
            solution = load(self.attempt.solutions[name], module_name, vars(self.module))
            model = self.build(need(solution, "ModelNew"))
        elif name == "compiled":  # with eager's random numbers, so that they can be checked
            model = torch.compile(self.model, dynamic=False, options={"fallback_random": True})
        else:
            model = self.model
        function: AnyFunction = model
        return function

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def candidate(self, name: str) -> AnyFunction:
        """Loads it and calls it once, as either may compile for minutes."""
        attempt, number = self.attempt, self.attempt.names.index(name)
        if name in attempt.problems:
            return failing(attempt.problems[name])
        inputs = self.inputs()
        set_switches(self.switches)
        attempt.last_called.value = number
        attempt.deadline.value = time.monotonic() + self.options.build_timeout
        try:
            function = self.make(name)
            attempt.deadline.value = time.monotonic() + self.options.build_timeout
            function(*inputs)
            self.synchronize()
        except Exception as problem:
            reason = describe_exception(problem).decode()
            try:
                self.synchronize()
            except RuntimeError:
                raise CandidateError(reason) from None
            return failing(reason)
        finally:
            attempt.deadline.value = 0
        return self.supervised(function, number, read_switches())

    def supervised(self, function: AnyFunction, number: int, switches: list[bool]) -> AnyFunction:
        last_called, deadline = self.attempt.last_called, self.attempt.deadline
        limit = self.options.timeout + GRACE_SECONDS

        def call(*inputs: Any) -> Any:
            if last_called.value != number or number < 0:
                last_called.value = number
                set_switches(switches)
            deadline.value = 0 if number < 0 else time.monotonic() + limit
            try:
                return function(*inputs)
            finally:
                deadline.value = 0

        return call

    def precisions(self) -> dict[str, str]:
        uses_cudnn = self.device.type == "cuda" and any(
            isinstance(part, CUDNN_LAYERS) for part in self.model.modules()
        )
        precision = self.options.precision or ("tf32" if uses_cudnn else "full")
        is_full = precision == "full" or self.options.dtype != "f32"
        return {} if is_full else dict.fromkeys(self.attempt.names, precision)

    def count_flops(self) -> int:
        inputs = self.inputs()
        with FlopCounterMode(display=False) as counter:
            self.model(*inputs)
        return int(counter.get_total_flops())

    def run(self) -> bool | str:
        """Whether the experiment is ok, or else how the last candidate called lost the GPU."""
        flops, names = self.count_flops(), self.attempt.names
        reference = self.supervised(widened(self.model), -1, self.switches)
        try:
            candidates = {name: self.candidate(name) for name in names}
        except CandidateError as problem:
            return str(problem)
        result = self.runtime.experiment(
            name=self.options.task.stem,
            cases=[{"dtype": self.options.dtype, **dict(self.options.set)}],
            inputs=self.inputs,
            reference=reference,
            candidates=candidates,
            baseline=[name for name in names if name not in self.attempt.solutions],
            precision=self.precisions(),
            flops=lambda: flops,
            timeout=self.options.timeout,
        )
        reasons = {row["candidate"]: row.get("reason", "") for row in result.rows}
        if any(reason.startswith("not run") for reason in reasons.values()):
            return str(reasons[names[self.attempt.last_called.value]])
        Runtime._print(self.runtime, self.runtime.printed)
        return result.ok
