"""Times scans, sorts and scatters beside PyTorch, on the same inputs.

python3 scripts/bench/scans_and_sorts.py cuda|cpu [REGEX] [--alone]
"""

import argparse
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import lunafuse
import torch
from loop_timer import loop_seconds


@dataclass
class Case:
    name: str
    lua: str  # an expression of the inputs x, ids and source
    peer: Callable[..., object] | None  # None where PyTorch takes seconds
    inputs: tuple[torch.Tensor, ...]


def label(x: torch.Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')} {' x '.join(map(str, x.shape))}"


class Cases:
    """Each has about `count` values."""

    def __init__(self, device: str, count: int) -> None:
        self.device, self.count = device, count
        self.noise = torch.randn(count, device=device)
        self.halves = self.noise.bfloat16()

    def shaped(self, *shape: int, halves: bool = False) -> torch.Tensor:
        """The size -1 takes what the others leave."""
        rest = self.count // -math.prod(shape) if -1 in shape else 0
        sizes = [rest if size == -1 else size for size in shape]
        return (self.halves if halves else self.noise)[: math.prod(sizes)].view(sizes)

    def scans(self) -> Iterator[Case]:
        along = [(-1,), (self.count - 3,), (-1, 16384), (-1, 50257), (-1, 1000), (-1, 17)]
        down = [(-1, 16384), (-1, 8191), (-1, 128), (-1, 3)]
        shapes = [(shape, len(shape)) for shape in along] + [(shape, 1) for shape in down]
        for halves in (False, True):
            for shape, d in [*shapes, ((-1, 1024, 256), 2)]:
                x = self.shaped(*shape, halves=halves)
                is_slow = self.device == "cuda" and d < x.dim() and x.shape[-1] <= 128
                peer = None if is_slow else lambda x, d=d: x.cumsum(d - 1)
                yield Case(f"cumsum({d}) {label(x)}", f"x:cumsum({d})", peer, (x,))
        x = 1 + self.shaped(-1, 16384) / 100
        for d in (1, 2):
            for name in ("cumprod", "prod"):
                peer = lambda x, d=d, name=name: getattr(x, name)(d - 1)  # noqa: E731
                yield Case(f"{name}({d}) {label(x)}", f"x:{name}({d})", peer, (x,))

    def sorts(self) -> Iterator[Case]:
        rows = [self.shaped(-1, length) for length in (16384, 50257, 5000, 1024, 100)]
        for x in [self.shaped(-1), *rows, self.shaped(-1, 16384, halves=True)]:
            yield Case(f"sort {label(x)}", "x:sort()", lambda x: x.sort(stable=True), (x,))
        for k, shape in [
            (50, (-1, 16384)),
            (10, (-1, 262144)),
            (100, (-1,)),
            (1000, (-1, 50257)),
            (5, (-1, 1000)),
            (8, (-1, 64)),
            (50, (1, 128256)),
        ]:
            x = self.shaped(*shape)
            yield Case(f"topk({k}) {label(x)}", f"x:topk({k})", lambda x, k=k: x.topk(k), (x,))

    def scatters(self) -> Iterator[Case]:
        def add(x: torch.Tensor, ids: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
            return x.index_add(0, ids, source)

        def write(x: torch.Tensor, ids: torch.Tensor, source: torch.Tensor) -> None:
            x[ids] = source

        for size, width, equal in [
            (1 << 16, (), 0),
            (self.count // 16, (), 0),
            (self.count // 640, (64,), 0),
            (self.count // 2048, (768,), 0),
            (self.count // 640, (64,), 0.99),
            (1 << 16, (), 0.99),
        ]:
            source = self.shaped(-1, *width)
            if equal:  # PyTorch would take seconds
                source = source[: len(source) // 16]
            x = torch.zeros(size, *width, device=self.device)
            # lunafuse counts from 1 and PyTorch from 0, so these are valid in both.
            ids = torch.randint(1, size, source.shape[:1], device=self.device)
            ids[torch.rand(ids.shape, device=self.device) < equal] = 1
            name = f"{label(source)} into {size}" + (f", {equal:.0%} equal" if equal else "")
            yield Case(f"index_add {name}", "x:index_add(1, ids, source)", add, (x, ids, source))
            if not equal:
                yield Case(f"x[ids] = {name}", "write(x, ids, source)", write, (x, ids, source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match")
    parser.add_argument("--alone", action="store_true", help="without PyTorch")
    options = parser.parse_args()
    runtime = lunafuse.Runtime(device=options.device)
    runtime.eval("function write(x, ids, source) x[ids] = source end")
    seconds_of = partial(loop_seconds, runtime, budget=0)
    cases = Cases(options.device, 1 << (26 if options.device == "cuda" else 22))
    torch.utils.deterministic.fill_uninitialized_memory = False

    print(f"{'':62}{'ms':>8}{'% of a copy':>12}{'PyTorch':>9}{'ratio':>7}")
    copy = seconds_of(cases.noise.clone) / cases.noise.nbytes
    for group in (cases.scans, cases.sorts, cases.scatters):
        torch.use_deterministic_algorithms(group == cases.scatters)
        for case in group():
            if not re.search(options.pattern, case.name):
                continue
            bind = f"local x, ids, source = ... return function() return {case.lua} end"
            own = seconds_of(runtime.eval(bind, *case.inputs))
            share = f"{100 * copy * case.inputs[0].nbytes / own:.0f}" if "cum" in case.name else ""
            line = f"{case.name:62}{own * 1e3:8.3f}{share:>12}"
            if case.peer and not options.alone:
                peer = seconds_of(partial(case.peer, *case.inputs))
                line += f"{peer * 1e3:9.3f}{peer / own:7.2f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
