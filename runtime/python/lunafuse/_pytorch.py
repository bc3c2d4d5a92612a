"""A PyTorch module as an experiment's reference, which has to compute in f64."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree


def is_float(value: object) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_floating_point())


def drop_as_in(dtype: torch.dtype, dropout: torch.nn.Dropout, x: torch.Tensor) -> torch.Tensor:
    """On a GPU, the elements that a seed drops depend on the dtype."""
    kept = torch.nn.functional.dropout(torch.ones_like(x, dtype=dtype), dropout.p).ne(0)
    return x * kept / (1 - dropout.p)


def widened(module: torch.nn.Module) -> Callable[..., Any]:
    """Calls an f64 copy of the module, or the module itself on inputs that are not widened."""
    wide = copy.deepcopy(module).double()
    narrow = next((t.dtype for t in module.state_dict().values() if is_float(t)), torch.float32)
    for part in wide.modules():
        if type(part) is torch.nn.Dropout and part.training and part.p < 1:
            part.forward = partial(drop_as_in, narrow, part)

    def call(*inputs: Any) -> Any:
        dtypes = {t.dtype for t in pytree.tree_leaves(inputs) if is_float(t)}
        if dtypes:
            return (wide if torch.float64 in dtypes else module)(*inputs)
        # With no float input, only the results can tell the checker which dtype to expect.
        return pytree.tree_map(lambda t: t.to(narrow) if is_float(t) else t, wide(*inputs))

    return call
