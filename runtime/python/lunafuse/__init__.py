"""Runs Lua scripts that compute on a GPU or the CPU, on the arrays of any framework.

runtime = lunafuse.Runtime()
layer = runtime.eval("lf.fuse(function(x, w, b) return lf.relu(lf.linear(x, w, b)) end)")
y = layer(x, w, b)  # PyTorch, CuPy, JAX or NumPy in, and the same kind out
"""

from . import _core, _errors, _frameworks, _values
from ._errors import (
    ArgumentError,
    DeviceError,
    Error,
    InterruptError,
    OutOfMemoryError,
    ScriptError,
    TimeLimitError,
)
from ._experiment import Result
from ._runtime import Runtime, Timing
from ._values import Function, Object, Tensor

__version__ = _core.VERSION
__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "Function",
    "InterruptError",
    "Object",
    "OutOfMemoryError",
    "Result",
    "Runtime",
    "ScriptError",
    "Tensor",
    "TimeLimitError",
    "Timing",
]

_core.set_up(
    Tensor,
    Function,
    Object,
    _frameworks.adapter_for,
    _values.plain_value,
    _errors.make_error,
    _errors.describe_exception,
)
