#!/usr/bin/env python3
"""Times every public operation beside PyTorch, tiny and large, and lists the worst ratios first.

Calls are made back to back, with the host's time included, and a time is the best of three loops.
Needs lunafuse and its Python package installed, and for the stock lua5.4 LUA_CPATH set. From
Python, a call is that of a Lua function on PyTorch's tensors.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import lunafuse
import torch
from operation_cases import CASES, TORCH_DTYPES, torch_inputs

HERE = Path(__file__).parent
SIZES = {"tiny": {"cpu": 8, "cuda": 8}, "large": {"cpu": 1536, "cuda": 4096}}
LOOP_SECONDS = {"tiny": {"cpu": 5e-4, "cuda": 5e-4}, "large": {"cpu": 5e-3, "cuda": 1e-3}}
INTERFACES = ["script", "lua5.4", "C", "Python"]


class Table(NamedTuple):
    size: str
    dtype: str
    cases: list[str]


def seconds_of(loop: Callable[[int], None], least_seconds: float) -> float:
    """As in operations.lua. The first call may compile."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        loop(calls)
        return time.perf_counter() - start

    loop(1)
    calls = 1
    while (seconds := timed(calls)) < least_seconds:
        calls *= 2
    return min(seconds, timed(calls), timed(calls)) / calls


def loop_of(statement: str, names: dict[str, Any], device: str) -> Callable[[int], None]:
    scope = {**names, "wait": torch.cuda.synchronize if device == "cuda" else lambda: None}
    exec(f"def loop(calls):\n  for _ in range(calls): {statement}\n  wait()", scope)
    loop: Callable[[int], None] = scope["loop"]
    return loop


def torch_seconds(device: str, table: Table, inputs: dict[str, Any]) -> Iterator[float]:
    names = {"torch": torch, "F": torch.nn.functional, "on": torch.device(device)}
    names |= {"dtype": TORCH_DTYPES[table.dtype], **inputs}
    for case in table.cases:
        loop = loop_of(CASES[table.dtype][case], names, device)
        yield seconds_of(loop, LOOP_SECONDS[table.size][device])


def python_seconds(device: str, table: Table, inputs: dict[str, Any]) -> Iterator[float]:
    inputs = inputs | {name: inputs[name] + 1 for name in ["ids", "picks"]}  # Lua counts from 1
    with lunafuse.Runtime(device, arrays=torch.Tensor) as runtime:
        runtime.eval("dofile(...)", str(HERE / "operations.lua"))
        for case in table.cases:
            names = ", ".join(name for name in inputs if name in re.findall(r"\w+", case))
            call = runtime["function_of"](case, names, table.dtype)
            loop = loop_of(f"call({names})", {**inputs, "call": call}, device)
            yield seconds_of(loop, LOOP_SECONDS[table.size][device])


def process_seconds(command: list[str], device: str, tables: list[Table]) -> Iterator[float]:
    lines = [
        f"{LOOP_SECONDS[size][device]} {SIZES[size][device]} {dtype} {case}\n"
        for size, dtype, cases in tables
        for case in cases
    ]
    output = subprocess.check_output(
        [*command, HERE / "operations.lua"],
        input="".join(lines),
        text=True,
        env={**os.environ, "LUNAFUSE_DEVICE": device},
    )
    return map(float, output.split())


def command_of(interface: str, folder: str) -> list[str]:
    if interface != "C":
        return ["lunafuse" if interface == "script" else interface]
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "lunafuse"], text=True)
    host = f"{folder}/host"
    subprocess.check_call(["cc", "-O2", HERE / "operations.c", *flags.split(), "-o", host])
    return [host]


def report(title: str, cases: list[str], theirs: list[float], ours: dict[str, list[float]]) -> None:
    ratios = {
        name: [a / b for a, b in zip(theirs, times, strict=True)] for name, times in ours.items()
    }
    first = next(iter(ratios.values()))
    print(f"\n{title}: microseconds, and PyTorch's time over each")
    print(f"{'':46}{'PyTorch':>9}", *(f"{name:>16}" for name in ours))
    for i in sorted(range(len(cases)), key=first.__getitem__):
        columns = (f"{ours[name][i] * 1e6:9.2f} {ratios[name][i]:6.2f}" for name in ours)
        print(f"{cases[i]:46}{theirs[i] * 1e6:9.2f}", *columns)
    summaries: dict[str, Callable[[list[float]], float]] = {
        f"geometric mean of {len(cases)}": statistics.geometric_mean,
        "how many are below 0.9": lambda column: sum(ratio < 0.9 for ratio in column),
    }
    for label, summary in summaries.items():
        print(f"{label:55}", *(f"{summary(column):16.3g}" for column in ratios.values()))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("pattern", nargs="?", default="", help="times only the cases that match")
    add_choice = partial(parser.add_argument, nargs="+")
    add_choice("--sizes", choices=SIZES, default=list(SIZES))
    add_choice("--dtypes", choices=CASES, default=list(CASES))
    stock = "LUA_CPATH" in os.environ
    usable = [name for name in INTERFACES if stock or name != "lua5.4"]
    add_choice("--interfaces", choices=INTERFACES, default=usable)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    device = options.device
    tables = [
        Table(size, dtype, cases)
        for size in options.sizes
        for dtype in options.dtypes
        if (cases := [case for case in CASES[dtype] if re.search(options.pattern, case)])
    ]
    with tempfile.TemporaryDirectory() as folder:
        from_processes = {
            name: process_seconds(command_of(name, folder), device, tables)
            for name in options.interfaces
            if name != "Python"
        }
    for table in tables:
        n = SIZES[table.size][device]
        inputs = torch_inputs(n, table.dtype, device)
        ours = {name: [next(times) for _ in table.cases] for name, times in from_processes.items()}
        if "Python" in options.interfaces:
            ours["Python"] = list(python_seconds(device, table, inputs))
        theirs = list(torch_seconds(device, table, inputs))
        report(f"{device}, {table.dtype}, {n} x {n}", table.cases, theirs, ours)


if __name__ == "__main__":
    main()
