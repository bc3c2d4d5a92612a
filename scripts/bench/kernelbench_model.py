"""A KernelBench task's own PyTorch model, as a function of the tensors that its Lua port takes."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class Uses(TorchFunctionMode):  # type: ignore[misc]
    """Notes the tensors that are read, in order, and the most elements of any that is made."""

    def __init__(self) -> None:
        super().__init__()
        self.read: dict[Tensor, None] = {}
        self.largest = 0
        self.transposed: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        if function == Tensor.T.__get__:  # in a @ b.T, b is not read before a
            self.transposed[result] = arguments[0]
            return result
        for t in tree_leaves((arguments, keywords)):
            if isinstance(t, Tensor):
                self.read[self.transposed.get(t, t)] = None
        if isinstance(result, Tensor):
            self.largest = max(self.largest, result.numel())
        return result


class NotRunError(Exception):
    """Ends a call that was made only to compile."""


class TaskModel:
    """The port takes the model's inputs and weights in the order in which the model uses them."""

    def __init__(self, path: Path) -> None:
        spec = importlib.util.spec_from_file_location(f"task_{len(sys.modules)}", path)
        assert spec and spec.loader
        task = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(task)
        with torch.device("meta"):
            self.module = task.Model(*task.get_init_inputs())
            self.inputs = list(task.get_inputs())
        with Uses() as uses:
            self.module(*self.inputs)
        places: dict[Tensor, int | str] = {t: i for i, t in enumerate(self.inputs)}
        places |= {t: name for name, t in self.module.named_parameters()}
        self.slots = [(places[t], t.shape) for t in uses.read if t in places]
        self.largest = uses.largest
        self.compiled: Callable[..., Tensor] | None = None
        self.may_run = False

    def check_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        theirs = [[n for n in shape if n > 1] for _, shape in self.slots]
        if theirs != [[n for n in shape if n > 1] for shape in shapes]:
            raise ValueError(f"the task takes {theirs}, but its port takes {shapes}")

    def bind(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Gives the model its weights, and returns its inputs. They may be a small run's."""
        inputs = list(self.inputs)
        for (place, shape), t in zip(self.slots, tensors, strict=True):
            if t.dim() != len(shape):
                t = t.reshape([1 if n == 1 else -1 for n in shape])
            if isinstance(place, int):
                inputs[place] = t - 1 if t.dtype == torch.int64 else t  # Lua counts from 1
            else:
                owner, _, name = place.rpartition(".")
                setattr(self.module.get_submodule(owner), name, nn.Parameter(t, False))
        for layer in self.module.modules():
            if isinstance(layer, nn.LayerNorm):
                layer.normalized_shape = tuple(layer.weight.shape)
            elif isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.running_mean = torch.empty_like(layer.weight)
                layer.running_var = torch.empty_like(layer.weight)
                layer.num_batches_tracked = layer.weight.new_empty((), dtype=torch.int64)
            elif isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels:
                layer.groups = layer.in_channels = len(layer.weight)
        return inputs

    def unbind(self) -> None:
        self.module.to_empty(device="meta")

    def compile(self, tensors: Sequence[Tensor]) -> None:
        """Does all of torch.compile's work but the tuning, which needs the GPU to itself."""

        def backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
            run = torch._dynamo.lookup_backend("inductor")(graph, examples)

            def run_if_allowed(*arguments: Any) -> Any:
                if not self.may_run:
                    raise NotRunError
                return run(*arguments)

            return run_if_allowed

        self.compiled = torch.compile(self.module, backend=backend, dynamic=False)
        with suppress(NotRunError):
            self.compiled(*self.bind(tensors))
        self.may_run = True
        self.unbind()
