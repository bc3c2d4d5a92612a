"""The Lua values that Python holds by reference."""

import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._errors import ArgumentError

DLPACK_CPU, DLPACK_CUDA = 1, 2
DLPACK_LEGACY_STREAM, DLPACK_NO_STREAM = 1, -1

GET = "local t, key = ... return t[key]"
SET = "local t, key, value = ... t[key] = value"
KEYS = "local keys = {} for key in pairs(...) do keys[#keys + 1] = key end return keys"


class Function(_core.Handle):
    """A Lua function. Keyword arguments go to it as one table, after the others."""

    __slots__ = ()

    def __deepcopy__(self, memo: object) -> "Function":
        """As with Python's functions, so that a module which has one can be copied."""
        return self


class Object(_core.Handle, Mapping[Any, Any]):
    """A table with a metatable, a coroutine or a userdata. Its fields are items and attributes."""

    __slots__ = ()
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, key: object) -> Any:
        value = self._runtime.eval(GET, self, key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: object, value: object) -> None:
        self._runtime.eval(SET, self, key, value)

    def __getattr__(self, name: str) -> Any:
        value = None if name.startswith("__") else self.get(name)
        if value is None:
            raise AttributeError(f"the Lua object has no field '{name}'")
        return value

    def __iter__(self) -> Iterator[Any]:
        return iter(self._runtime.eval(KEYS, self))

    def __len__(self) -> int:
        return len(self._runtime.eval(KEYS, self))

    def __bool__(self) -> bool:
        return True


class Tensor(_core.Handle):
    """A tensor of no framework. Any from_dlpack function takes it, with no copy."""

    __slots__ = ()

    @property
    def device(self) -> str:
        return self._describe()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._describe()[1]

    @property
    def dtype(self) -> str:
        return str(self._call("dtype"))

    def tolist(self) -> Any:
        """The elements as nested lists, or as a number if there are no dimensions."""
        return empty_tables_as_lists(self._call("totable"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy calls it, and so has been imported."""
        numpy = sys.modules["numpy"]
        array = numpy.asarray(numpy.from_dlpack(self), dtype)
        return array.copy() if copy else array

    def __repr__(self) -> str:
        return str(self._call("tostring"))

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, number = self.device.partition(":")
        return (DLPACK_CPU, 0) if kind == "cpu" else (DLPACK_CUDA, int(number))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"the tensor is on {self.device}; move it in Lua, with t:to(device)")
        cuda_stream = 0 if stream in (None, DLPACK_LEGACY_STREAM) else stream
        return (self._copy() if copy else self)._export(
            None if stream == DLPACK_NO_STREAM else cuda_stream,
            max_version is not None and max_version[0] >= 1,
        )

    def _call(self, method: str) -> Any:
        return self._runtime.eval("local t, method = ... return t[method](t)", self, method)

    def _copy(self, method: str = "clone") -> "Tensor":
        tensor: Tensor = self._call(method)
        return tensor


def empty_tables_as_lists(value: Any) -> Any:
    if isinstance(value, list) and isinstance(value[0], list | dict):
        return [empty_tables_as_lists(member) for member in value]
    return [] if value == {} else value


def plain_value(value: object) -> object:
    """A stand-in that Lua can take, for a value of a type that the extension does not know."""
    if isinstance(value, os.PathLike):
        return os.fsencode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    item = getattr(value, "item", None)  # NumPy's scalars
    if callable(item) and isinstance(number := item(), bool | int | float):
        return number
    raise ArgumentError(
        f"Lua cannot take a {type(value).__name__}; it takes None, booleans, numbers, strings, "
        "lists, tuples, dicts, callables and arrays"
    )
