"""Hands Python's callables to the one checker and timer, which are Lua's."""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _core, _frameworks
from ._errors import ArgumentError, CandidateError
from ._values import Function

if TYPE_CHECKING:
    from ._runtime import Runtime

AnyFunction = Callable[..., Any]

# As in lua/experiment/entrant.lua.
DEFAULT_TIMEOUT, COMPILE_ALLOWANCE = 60, 10
WATCH_SECONDS = 0.25
# Errors leave out the lines of a chunk with such a name.
CHUNK = "lunafuse/python"

BENCH = """local f, options = ...
options.args = table.pack(select(3, ...))
return require("lunafuse").bench(f, options)"""

# Python's functions of a case get its number, so that they can have the case as it was given.
EXPERIMENT = """local spec, numbered = ...
local numbers = {}
for number, case in ipairs(spec.cases) do numbers[case] = number end
for key, f in pairs(numbered) do
  spec[key] = function(case) return f(numbers[case]) end
end
return require("lunafuse").experiment(spec)"""


@dataclass(frozen=True)
class Result:
    """`rows` has a dict for each candidate on each case, with the fields of a report's rows."""

    ok: bool
    rows: list[dict[str, Any]]


def bench(
    runtime: "Runtime", function: AnyFunction, arguments: Sequence[Any], options: dict[str, Any]
) -> dict[str, Any]:
    """A Python callable's arguments and results stay in Python. Lua only notes their device."""

    def call() -> None:
        function(*arguments)

    timed, passed = function, arguments
    if is_python(function):
        timed = runtime.eval("local call = ... return function() call() end", call)
        passed = [value for value in arguments if _frameworks.adapter_for(type(value))]
    timing: dict[str, Any] = runtime._compile(BENCH, CHUNK)(timed, options, *passed)
    return timing


def as_values(returned: Any) -> tuple[Any, ...]:
    if returned is None:
        return ()
    return tuple(returned) if isinstance(returned, list | tuple) else (returned,)


def as_arrays(returned: Any) -> tuple[Any, ...]:
    """NumPy gives a sum of everything as a scalar, where the checker needs an array."""
    values, numpy = as_values(returned), sys.modules.get("numpy")
    if not numpy:
        return values
    return tuple([numpy.asarray(x) if isinstance(x, numpy.generic) else x for x in values])


def printable(value: Any) -> Any:
    """A case as Lua and the reports get it."""
    if isinstance(value, Mapping):
        return {str(key): printable(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [printable(member) for member in value]
    return value if isinstance(value, bool | int | float | str) else str(value)


def takes_a_case(function: AnyFunction) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:  # a builtin with no signature
        pass
    return True


class Host:
    """What the checker cannot do to Python's code: seed it, poison its memory and stop it."""

    def __init__(self, runtime: "Runtime", timeout: object) -> None:
        self.runtime = runtime
        self.adapters = _frameworks.imported()
        self.limit = timeout if isinstance(timeout, int | float) else DEFAULT_TIMEOUT
        self.limit += 0 if runtime.device == "cpu" else COMPILE_ALLOWANCE
        self.call_started: float | None = None
        self.seed, self.is_checking = 0, False
        self.output_sizes: set[int] = set()

    def prepare(self, seed: int, candidate: str | None = None) -> None:
        self.seed, self.call_started, self.is_checking = seed % 2**64, None, candidate is not None
        self.reset(poison=self.is_checking)

    def reset(self, poison: bool) -> None:
        for adapter in self.adapters:
            adapter.seed(self.seed)
            if poison:
                adapter.poison(self.output_sizes)

    def of_case(self, function: AnyFunction, cases: Sequence[Any]) -> AnyFunction:
        if not takes_a_case(function):
            return lambda number: as_values(function())
        return lambda number: as_values(function(cases[number - 1]))

    def reference(self, function: AnyFunction) -> AnyFunction:
        for adapter in self.adapters:
            function = adapter.widened(function)

        def call(*inputs: Any) -> Any:
            before = [adapter.random_state() for adapter in self.adapters]
            try:
                results = function(*inputs)
            except (RuntimeError, TypeError) as problem:
                if "double" not in str(problem).lower():
                    raise
                raise ArgumentError(
                    f"{problem}\nThe reference gets its float inputs widened to f64: return every "
                    "tensor that it uses from inputs, or make it a torch.nn.Module."
                ) from problem
            if before != [adapter.random_state() for adapter in self.adapters]:
                self.runtime.eval("require('lunafuse').rand { 1 }:free()")  # for the checker to see
            return as_arrays(results)

        return call

    def check_streams(self, function: AnyFunction, inputs: tuple[Any, ...]) -> None:
        """The checked call that follows starts afresh."""
        for adapter in self.adapters:
            adapter.check_streams(function, inputs)
        self.reset(poison=True)

    def candidate(self, function: AnyFunction) -> AnyFunction:
        shapes_seen = set()

        def call(*inputs: Any) -> Any:
            is_checked, self.is_checking = self.is_checking, False
            self.call_started = time.monotonic()
            try:
                # The first call on a case is never a timed one.
                if is_checked and self.runtime.device != "cpu":
                    shapes = str([getattr(value, "shape", None) for value in inputs])
                    if shapes not in shapes_seen:
                        shapes_seen.add(shapes)
                        self.check_streams(function, inputs)
                results = as_arrays(function(*inputs))
            except SystemExit as request:
                raise CandidateError(f"it calls exit({request.code!r})") from request
            finally:
                self.call_started = None
            if is_checked:
                self.output_sizes = {getattr(array, "nbytes", 0) for array in results}
            return results

        return call

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises TimeoutError in a candidate that runs too long."""
        caller, done = threading.get_ident(), threading.Event()

        def watch() -> None:
            while not done.wait(WATCH_SECONDS):
                started = self.call_started
                if started is not None and time.monotonic() - started > self.limit:
                    _core.raise_in_thread(caller, TimeoutError)

        thread = threading.Thread(target=watch, name="lunafuse timeout", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def is_python(function: object) -> bool:
    """What cannot be called at all is left for Lua to refuse."""
    return callable(function) and not isinstance(function, Function)


def run(
    runtime: "Runtime",
    reference: AnyFunction,
    candidates: Mapping[str, AnyFunction],
    cases: Sequence[Mapping[str, Any]] | None,
    keys: dict[str, Any],
) -> Result:
    if not isinstance(candidates, Mapping):
        raise ArgumentError("candidates must be a dict of names and functions")
    cases = [{}] if cases is None else list(cases)
    host = Host(runtime, keys.get("timeout"))
    numbered = {
        key: host.of_case(keys.pop(key), cases)
        for key in ("inputs", "flops")
        if is_python(keys.get(key))
    }
    spec = {
        "prepare": host.prepare,
        "cases": printable(cases),
        "reference": host.reference(reference) if is_python(reference) else reference,
        "candidates": {
            name: host.candidate(function) if is_python(function) else function
            for name, function in candidates.items()
        },
    }
    with ExitStack() as stack:
        for adapter in host.adapters:
            stack.enter_context(adapter.experiment())
        stack.enter_context(host.watching())
        result = runtime._compile(EXPERIMENT, CHUNK)(keys | spec, numbered)
    rows = list(result["rows"])
    for row in rows:
        row["case"] = cases[row["case_index"] - 1]
    return Result(result["ok"], rows)
