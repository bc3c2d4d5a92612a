#!/usr/bin/env python3
"""Calls lunafuse's matmul on PyTorch's tensors, or NumPy's arrays, through ctypes and DLPack.

Nothing is copied, and on a GPU the work is queued on PyTorch's current stream.
"""

import ctypes
import sys
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

LF_TYPE_TENSOR = 5
FRESH, USED = b"dltensor_versioned", b"used_dltensor_versioned"


class Value(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("integer", c_int64),
        ("number", c_double),
        ("string", c_char_p),
        ("length", c_size_t),
        ("tensor", c_uint64),
    )


class Managed(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", c_uint64),
        ("context", c_void_p),
        ("deleter", ctypes.CFUNCTYPE(None, c_void_p)),
        ("flags", c_uint64),
        ("data", c_void_p),
        ("device", c_int * 2),
    )


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


capsule_new = python_api("PyCapsule_New", ctypes.py_object, c_void_p, c_char_p, c_void_p)
capsule_pointer = python_api("PyCapsule_GetPointer", c_void_p, ctypes.py_object, c_char_p)
capsule_rename = python_api("PyCapsule_SetName", c_int, ctypes.py_object, c_char_p)


class Export:
    """A result, for one call of a from_dlpack function."""

    def __init__(self, managed: c_void_p) -> None:
        self.managed = managed

    def __dlpack_device__(self) -> tuple[int, ...]:
        return tuple(ctypes.cast(self.managed, POINTER(Managed)).contents.device)

    def __dlpack__(self, **_: object) -> object:
        return capsule_new(self.managed, FRESH, None)


class Runtime:
    """Runs a script whose global functions take tensors and give one."""

    def __init__(self, script: str, stream: int | None = None) -> None:
        self.library = ctypes.CDLL("liblunafuse.so.0")
        self.library.lf_error.restype = c_char_p
        self.handle, self.stream = c_void_p(), stream
        self.check(self.library.lf_open(None, byref(self.handle)))
        if stream is not None:
            self.invoke("lf_set_stream", c_void_p(stream))
        self.invoke("lf_run_string", script.encode(), b"script")

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.lf_error(self.handle).decode())

    def invoke(self, name: str, *arguments: object) -> None:
        self.check(getattr(self.library, name)(self.handle, *arguments))

    def borrow(self, array: Any) -> Value:
        # -1 asks for no ordering: the array's work and ours are on one stream.
        capsule = array.__dlpack__(max_version=(1, 1), stream=None if self.stream is None else -1)
        managed, tensor = c_void_p(capsule_pointer(capsule, FRESH)), c_uint64()
        capsule_rename(capsule, USED)
        self.invoke("lf_from_dlpack", managed, byref(tensor))
        return Value(type=LF_TYPE_TENSOR, tensor=tensor)

    def call(self, function: str, from_dlpack: Callable[[Any], Any], *arrays: Any) -> Any:
        values, result, managed = (Value * len(arrays))(), Value(), c_void_p()
        try:
            for i, array in enumerate(arrays):
                values[i] = self.borrow(array)
            self.invoke("lf_call", function.encode(), values, len(values), byref(result), 1)
            self.invoke(
                "lf_to_dlpack", c_uint64(result.tensor), c_void_p(self.stream), byref(managed)
            )
            return from_dlpack(Export(managed))
        finally:
            for value in [*values, result]:
                if value.tensor:
                    self.invoke("lf_release", c_uint64(value.tensor))

    def close(self) -> None:
        self.invoke("lf_close")


def main() -> None:
    import torch  # here, so that the class above can be used with NumPy alone

    on_gpu = torch.cuda.is_available()
    stream = torch.cuda.current_stream().cuda_stream if on_gpu else None
    runtime = Runtime("matmul = require('lunafuse').matmul", stream)
    a, b = (torch.randn(2048, 2048, device="cuda" if on_gpu else "cpu") for _ in range(2))
    product = runtime.call("matmul", torch.from_dlpack, a, b.T)
    runtime.close()  # the product outlives it

    exact = a.double() @ b.T.double()
    ours, theirs = (float((c - exact).norm() / exact.norm()) for c in (product, a @ b.T))
    print(f"error on {product.device}: lunafuse {ours:.1e}, PyTorch {theirs:.1e}")
    sys.exit(not ours < 1e-5)


if __name__ == "__main__":
    main()
