#!/usr/bin/env python3
"""Times y = relu((x W^T + b - 2) * 1.5) on the GPU, in lunafuse and its peers, in one run.

Needs lunafuse and its Python package installed, nvcc and PyTorch. The stock lua5.4 is timed too if
it can load the module.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lunafuse
import torch
from leaderboard import model
from loop_timer import loop_seconds

HERE = Path(__file__).parent
LAYER = "lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end)"
FIRST_RESULT = f"print({LAYER}(lf.randn{{128, 10}}, lf.randn{{5, 10}}, lf.randn{{5}}))"
SUSTAINED_CALLS = 200


def figures(*command: str | Path) -> dict[str, float]:
    environment = {**os.environ, "LUNAFUSE_DEVICE": "cuda"}
    output = subprocess.check_output(command, text=True, env=environment)
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def median_figures(commands: dict[str, list[str | Path]]) -> dict[str, dict[str, float]]:
    """The commands take turns, as the cost of a launch differs by a tenth between processes."""
    turns = [{who: figures(*command) for who, command in commands.items()} for _ in range(5)]
    return {
        who: {name: statistics.median(turn[who][name] for turn in turns) for name in first}
        for who, first in turns[0].items()
    }


def draw(m: int, k: int, n: int) -> list[torch.Tensor]:
    x, w, b = (torch.randn(shape, device="cuda") for shape in [(m, k), (n, k), (n,)])
    return [x, w / k**0.5, b * 0.1 + 2]


def start_seconds(cache: Path) -> float:
    command = ["lunafuse", "--device", "cuda", "-e", FIRST_RESULT]
    start = time.perf_counter()
    subprocess.check_output(command, env={**os.environ, "LUNAFUSE_CACHE": str(cache)})
    return time.perf_counter() - start


def compare(title: str, ours: float, peer_name: str, peer: float) -> None:
    times = f"{ours * 1e6:9.2f} us   {peer_name:18} {peer * 1e6:9.2f} us"
    print(f"{title:34} {times}   {peer / ours:5.2f}x")


def repeat(call: Callable[[], object]) -> None:
    for _ in range(SUSTAINED_CALLS):
        call()


def from_python() -> None:
    """Both sides are called from Python, on PyTorch's tensors."""
    runtime = lunafuse.Runtime("cuda")
    sides = [runtime.eval(LAYER), model]

    def beside_eager(title: str, seconds: list[float]) -> None:
        compare(title, seconds[0], "PyTorch eager", seconds[1])

    small, large = draw(128, 10, 5), draw(1024, 8192, 8192)
    calls = [partial(side, *small) for side in sides]
    turns = [[loop_seconds(runtime, call, budget=0.03) for call in calls] for _ in range(9)]
    beside_eager("128 x 10 x 5 from Python", list(map(statistics.median, zip(*turns, strict=True))))

    runtime.trim()
    calls = [partial(side, *large) for side in sides]
    result = calls[0]()
    scratch = runtime.eval("lf.memory().cached")
    del result
    beside_eager("1024 x 8192 x 8192, L2 flushed", [runtime.bench(call).seconds for call in calls])
    loops = [runtime.bench(repeat, call, cold=False, host=True).seconds for call in calls]
    beside_eager("  sustained", [seconds / SUSTAINED_CALLS for seconds in loops])
    x, w, _ = large
    exact = x.double() @ w.double().T
    ours, theirs = (
        float((product - exact).norm() / exact.norm())
        for product in (runtime.eval("lf.linear(...)", x, w), x @ w.T)
    )
    print(f"  error {ours:.1e} against PyTorch's {theirs:.1e}; scratch {scratch / 2**20:.1f} MiB")


def from_other_hosts() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        empty = statistics.median(start_seconds(folder / str(run)) for run in range(3))
        full = statistics.median(start_seconds(folder / "0") for _ in range(3))
        print(f"first result, process start to exit: {empty:.2f} s, or {full:.2f} s from the cache")
        build = [
            "nvcc",
            "-O2",
            "-arch=native",
            str(HERE / "founding_peers.cu"),
            "-lcuda",
            "-lcublasLt",
        ]
        subprocess.check_call([*build, "-o", folder / "peers"])
        flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "lunafuse"], text=True)
        subprocess.check_call(
            ["cc", "-O2", HERE / "embedding.c", *flags.split(), "-o", folder / "host"]
        )
        commands: dict[str, list[str | Path]] = {
            "peers": [folder / "peers"],
            "script": ["lunafuse", HERE / "founding.lua"],
            "C": [folder / "host", "small"],
        }
        if shutil.which("lua5.4") and "LUA_CPATH" in os.environ:
            commands["lua5.4"] = ["lua5.4", HERE / "founding.lua"]
        small = median_figures(commands)
        host = figures(folder / "host")

    peers = small.pop("peers")
    for who, times in small.items():
        compare(f"128 x 10 x 5 from {who}", times["small"], "bare launch", peers["bare_launch"])
        compare("", times["small"], "cuBLASLt from C", peers["cublaslt"])
    captured = small["script"]["small_graph"]
    compare("  in a captured graph", captured, "tiles in a graph", peers["tiled_graph"])
    print("the C API, in seconds and bytes:", host)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-python", action="store_true", help="needs only the package")
    options = parser.parse_args()
    print(f"on {torch.cuda.get_device_name()}, beside PyTorch {torch.__version__}")
    from_python()
    if not options.only_python:
        from_other_hosts()


if __name__ == "__main__":
    main()
