#!/usr/bin/env python3
"""Times every public operation beside PyTorch, tiny and large, and lists the worst ratios first.

Calls are made back to back, with the host's time included. Needs lunafuse and its Python package
installed. The C API, and the stock lua5.4 if LUA_CPATH is set, are timed on tiny tensors too.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import lunafuse
import torch
from loop_timer import loop_seconds

HERE = Path(__file__).parent
TINY, LARGE = 8, {"cpu": 1536, "cuda": 4096}
BUDGET = 0.015  # as in operations.lua

# The same in both, but for the way that a method is called.
METHODS = """abs sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil round sign relu sigmoid
    isnan isfinite clone tril triu t sum mean max min argmax argmin var norm numel dim"""
BINARY_METHODS = "minimum maximum eq ne lt le gt ge matmul"
ALONG = "sum mean argmax var logsumexp softmax log_softmax"
SAME = [
    "x + y",
    "x - 2",
    "x * v",
    "x / y",
    "x // y",
    "x % y",
    "-x",
    "mask & mask",
    "~mask",
    "whole // 3",
]
# The Lua expression, and PyTorch's.
CASES = {
    **{f"x:{name}()": f"x.{name}()" for name in METHODS.split()},
    **{f"x:{name}(y)": f"x.{name}(y)" for name in BINARY_METHODS.split()},
    **{f"x:{name}({d + 1})": f"x.{name}({d})" for name in ALONG.split() for d in (0, 1)},
    **{
        f"x:{name}()": f"F.{name}(x)"
        for name in ["elu", "silu", "softplus", "mish", "gelu", "leaky_relu"]
    },
    **{
        f"lf.{name}(shape)": f"torch.{name}(shape)"
        for name in ["empty", "zeros", "ones", "rand", "randn"]
    },
    **{expression: expression for expression in SAME},
    "x ^ y": "x ** y",
    "x:max(2)": "x.amax(1)",
    "x:clamp(0.7, 1.2)": "x.clamp(0.7, 1.2)",
    "mask:where(x, y)": "torch.where(mask, x, y)",
    "mask:any()": "bool(mask.any())",
    "mask:all(2)": "mask.all(1)",
    "x:layer_norm(v, v)": "F.layer_norm(x, (n,), v, v)",
    "x:rms_norm(v)": "F.rms_norm(x, (n,), v)",
    "x:group_norm(4, v, v)": "F.group_norm(x, 4, v, v)",
    "x:batch_norm(v, v)": "F.batch_norm(x, None, None, v, v, True)",
    "x:dropout(0.5)": "F.dropout(x, 0.5)",
    "x:linear(y, v)": "F.linear(x, y, v)",
    "x:matmul(v)": "x @ v",
    "lf.full(shape, 3)": "torch.full(shape, 3.0)",
    "lf.eye(n)": "torch.eye(n)",
    "lf.arange(1, n * n)": "torch.arange(n * n)",
    "lf.randint(shape, 1, 9)": "torch.randint(1, 10, shape)",
    "lf.randperm(n * 64)": "torch.randperm(n * 64)",
    "lf.tensor(rows)": "torch.tensor(rows)",
    "corner:totable()": "corner.tolist()",
    "tostring(x)": "str(x)",
    "x:shape()": "x.shape",
    "x[2]": "x[1]",
    "x[{2, 3}]": "x[1, 2].item()",
    "x[{{}, {2, 4}}]": "x[:, 1:4]",
    "x:index(1, ids)": "x[ids]",
    "x:gather(2, picks)": "x.gather(1, picks)",
    "x:reshape{-1}": "x.reshape(-1)",
    "x:permute{2, 1}": "x.permute(1, 0)",
    "x:narrow(1, 2, 3)": "x.narrow(0, 1, 3)",
    "x:select(2, 2)": "x.select(1, 1)",
    "v:expand(shape)": "v.expand(shape)",
    "x:unsqueeze(1):squeeze(1)": "x.unsqueeze(0).squeeze(0)",
    "x:t():contiguous()": "x.t().contiguous()",
    "lf.cat({x, y}, 2)": "torch.cat([x, y], 1)",
    "lf.stack({x, y}, 1)": "torch.stack([x, y])",
    "z:copy(x)": "z.copy_(x)",
    "z:fill(1)": "z.fill_(1)",
    "x:to 'f16'": "x.half()",
    "x:to 'f64'": "x.double()",
    "x:to 'i64'": "x.long()",
    "x:to 'cpu'": "x.cpu()",
    "host:to(device)": "host.to(device)",
}


def torch_inputs(n: int, device: str) -> dict[str, Any]:
    x, picks = torch.rand(n, n) + 0.5, torch.randint(n, (n, n))
    corner = x[:256, :256].clone()
    tensors = {
        "x": x,
        "y": torch.rand(n, n) + 0.5,
        "z": torch.zeros(n, n),
        "v": torch.rand(n),
        "mask": x > 1,
        "ids": picks[0].clone(),
        "picks": picks,
        "whole": picks.int(),
        "host": x.cpu(),
        "corner": corner,
    }
    return {
        **tensors,
        "torch": torch,
        "F": torch.nn.functional,
        "n": n,
        "shape": (n, n),
        "rows": corner.tolist(),
        "device": device,
    }


def lunafuse_seconds(command: list[str], device: str, n: int, cases: list[str]) -> list[float]:
    lines = "".join(f"{n} {case}\n" for case in cases)
    environment = {**os.environ, "LUNAFUSE_DEVICE": device}
    output = subprocess.check_output(
        [*command, HERE / "operations.lua"], input=lines, text=True, env=environment
    )
    return [float(line) for line in output.split()]


def interfaces(folder: str) -> dict[str, list[str]]:
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "lunafuse"], text=True)
    subprocess.check_call(
        ["cc", "-O2", HERE / "operations.c", *flags.split(), "-o", f"{folder}/host"]
    )
    stock = {"lua5.4": ["lua5.4"]} if "LUA_CPATH" in os.environ else {}
    return {"script": ["lunafuse"], "C": [f"{folder}/host"], **stock}


def compare(device: str, n: int, cases: list[str], commands: dict[str, list[str]]) -> None:
    ours = [lunafuse_seconds(command, device, n, cases) for command in commands.values()]
    torch.set_default_device(device)
    inputs = torch_inputs(n, device)
    torch.set_default_device(None)  # it would slow every call down
    inputs["on"] = torch.device(device)
    rows, runtime = [], lunafuse.Runtime(device)
    for case, *times in zip(cases, *ours, strict=True):
        code = re.sub(r"^(torch\.(?!where|cat|stack).*)\)$", r"\1, device=on)", CASES[case])
        theirs = loop_seconds(runtime, eval(f"lambda: {code}", inputs), BUDGET)
        rows.append((theirs / times[0], case, theirs, times))
    print(f"\n{device}, {n} x {n}: microseconds in PyTorch, then {', '.join(commands)}; ratio")
    for ratio, case, theirs, times in sorted(rows):
        print(
            f"{case:26}",
            *(f"{seconds * 1e6:9.2f}" for seconds in [theirs, *times]),
            f"{ratio:7.2f}",
        )
    print(f"geometric mean of {len(rows)}: {statistics.geometric_mean(row[0] for row in rows):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=LARGE)
    parser.add_argument("pattern", nargs="?", default="", help="times only the cases that match")
    options = parser.parse_args()
    cases = [case for case in CASES if re.search(options.pattern, case)]
    with tempfile.TemporaryDirectory() as folder:
        compare(options.device, TINY, cases, interfaces(folder))
    compare(options.device, LARGE[options.device], cases, {"script": ["lunafuse"]})


if __name__ == "__main__":
    main()
