"""A Lua state with the lunafuse module in it."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from . import _core, _experiment, _frameworks
from ._errors import ArgumentError, ScriptError
from ._values import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

Grant = Literal["files", "cuda_source", "os", "native", "debug"]
AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Timing:
    """Seconds a call: the median of the samples, and their quartiles."""

    seconds: float
    low: float
    high: float
    samples: int
    cold: bool


def is_terminal(file: Any) -> bool:
    return hasattr(file, "isatty") and bool(file.isatty())


def listed(given: Any) -> list[Any]:
    """One path or name may stand for a list of one."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


class Runtime(_core.Runtime):
    """Runs Lua code, in which `lf` is the lunafuse module. Its globals are this object's items.

    device: "cpu", "cuda", "cuda:N" or "auto"; by default LUNAFUSE_DEVICE, or else auto.
    arrays: the type, such as torch.Tensor, that tensors come out as when none went in.
    reports: .json, .csv and .html files, written after each experiment.
    grants: what scripts may do besides computing; by default everything.
    readable_folders: whose files scripts may require, and read even with no grant for files.
    memory_limit: bytes of tensors and Lua's heap. time_limit: seconds for each call.

    One thread uses it at a time; others wait. The GIL is released while Lua code runs.
    """

    def __init__(
        self,
        device: str | None = None,
        *,
        arrays: type | None = None,
        reports: Iterable[AnyPath] = (),
        grants: Iterable[Grant] | None = None,
        readable_folders: Iterable[AnyPath] = (),
        memory_limit: int | None = None,
        time_limit: float | None = None,
    ) -> None:
        granted = set(_core.GRANTS if grants is None else listed(grants))
        if unknown := granted - set(_core.GRANTS):
            raise ArgumentError(f"unknown grants {unknown}; they are {', '.join(_core.GRANTS)}")
        if arrays is not None and not (
            isinstance(arrays, type) and _frameworks.adapter_for(arrays)
        ):
            raise ArgumentError(f"arrays must be a type such as torch.Tensor, not {arrays!r}")
        if any(limit is not None and not limit > 0 for limit in (memory_limit, time_limit)):
            raise ArgumentError("memory_limit and time_limit must be positive, or None")
        name = None if device is None else str(device)
        self.device: str = self._open(name, sum(_core.GRANTS[grant] for grant in granted))
        self._set_arrays(None if arrays is Tensor else arrays)
        for folder in listed(readable_folders):
            self._grant_folder(os.fsencode(folder))
        colour = is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")
        self._configure_experiments(tuple(map(os.fsencode, listed(reports))), colour)
        self._compile("lf = require 'lunafuse'", "lunafuse")()
        self._set_limits(int(memory_limit or 0), time_limit or 0)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def eval(self, code: str, /, *arguments: Any) -> Any:
        """Gives an expression's values, or runs statements. The arguments are its `...`."""
        try:
            function = self._compile("return " + code, "eval")
        except ScriptError:
            function = None
        return (function or self._compile(code, "eval"))(*arguments)

    def run(self, path: AnyPath, *arguments: str) -> None:
        """Runs a file as the lunafuse command does, with `arg` set."""
        self["arg"] = dict(enumerate([os.fsencode(path), *arguments]))
        self._run_file(os.fsencode(path))

    def reload(self, path: AnyPath) -> None:
        """Runs a file with its modules loaded afresh. If it fails, Lua's state is as it was."""
        self._reload(os.fsencode(path))

    def __getitem__(self, name: str) -> Any:
        value = self.eval("_ENV[...]", name)
        if value is None:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: object) -> None:
        self.eval("local name, value = ... _ENV[name] = value", name, value)

    def __contains__(self, name: str) -> bool:
        return bool(self.eval("_ENV[...] ~= nil", name))

    def bench(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        cold: bool | None = None,
        host: bool = False,
        budget: float | None = None,
    ) -> Timing:
        """Times a Lua function or a Python callable with lf.bench, whose options these are."""
        self._join_current_stream()
        options = {"cold": cold, "host": host, "budget": budget}
        timing = _experiment.bench(self, function, arguments, options)
        return Timing(*(timing[name] for name in Timing.__dataclass_fields__))

    def experiment(
        self,
        *,
        name: str,
        inputs: Callable[..., Any],
        reference: Callable[..., Any],
        candidates: Mapping[str, Callable[..., Any]],
        cases: Sequence[Mapping[str, Any]] | None = None,
        **keys: Any,
    ) -> _experiment.Result:
        """Checks, times and ranks the candidates with lf.experiment, which takes the other keys.

        Each function may be Lua's or Python's.
        """
        self._join_current_stream()
        return _experiment.run(
            self, reference, candidates, cases, keys | {"name": name, "inputs": inputs}
        )

    def _join_current_stream(self) -> None:
        """For a callable that gets no arrays, from which to tell its stream."""
        kind, _, gpu = self.device.partition(":")
        for adapter in _frameworks.imported() if kind == "cuda" else []:
            if stream := adapter.current_stream(int(gpu)):
                return self._set_stream(stream)
        return self._set_stream(0)

    def _print(self, text: bytes) -> None:
        print(text.decode(errors="replace"), end="", flush=True)

    def _show_progress(self, text: bytes) -> None:
        if is_terminal(sys.stderr):
            line = text.decode(errors="replace")[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)
