#!/usr/bin/env python3
"""Times y = relu((x W^T + b - 2) * 1.5) on the GPU, in lunafuse and its peers, in one run.

Needs lunafuse installed, nvcc and PyTorch. The stock lua5.4 is timed too if it can load the module.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

HERE = Path(__file__).parent
FIRST_RESULT = """
local layer = lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end)
print(layer(lf.randn{128, 10}, lf.randn{5, 10}, lf.randn{5}))
"""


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


def torch_layer(m: int, k: int, n: int) -> Callable[[], torch.Tensor]:
    x, w, b = (torch.randn(shape, device="cuda") for shape in [(m, k), (n, k), (n,)])
    w, b = w / k**0.5, b * 0.1 + 2
    return lambda: torch.relu((torch.nn.functional.linear(x, w, b) - 2) * 1.5)


def torch_seconds(call: Callable[[], object], calls: int, samples: int, cold: bool) -> float:
    flood = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    times = []
    for _ in range(samples + 1):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if cold:
            flood.zero_()
        start.record()
        for _ in range(calls):
            call()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1e-3 / calls)
    return float(statistics.median(times[1:]))


def start_seconds(cache: Path) -> float:
    command = ["lunafuse", "--device", "cuda", "-e", FIRST_RESULT]
    start = time.perf_counter()
    subprocess.check_output(command, env={**os.environ, "LUNAFUSE_CACHE": str(cache)})
    return time.perf_counter() - start


def compare(title: str, ours: float, peer_name: str, peer: float) -> None:
    times = f"{ours * 1e6:9.2f} us   {peer_name:18} {peer * 1e6:9.2f} us"
    print(f"{title:34} {times}   {peer / ours:5.2f}x")


def main() -> None:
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
            "script": ["lunafuse", HERE / "founding.lua", "small"],
            "C": [folder / "host", "small"],
        }
        if shutil.which("lua5.4") and "LUA_CPATH" in os.environ:
            commands["lua5.4"] = ["lua5.4", HERE / "founding.lua", "small"]
        small = median_figures(commands)
        host = figures(folder / "host")

    peers = small.pop("peers")
    ours = small["script"] | figures("lunafuse", HERE / "founding.lua", "large")
    print(f"on {torch.cuda.get_device_name()}, beside PyTorch {torch.__version__}")
    for who, times in small.items():
        compare(f"128 x 10 x 5 from {who}", times["small"], "bare launch", peers["bare_launch"])
        compare("", times["small"], "cuBLASLt from C", peers["cublaslt"])
    compare(
        "128 x 10 x 5 from a script",
        ours["small"],
        "PyTorch eager",
        torch_seconds(torch_layer(128, 10, 5), 1000, 5, cold=False),
    )
    compare("  in a captured graph", ours["small_graph"], "tiles in a graph", peers["tiled_graph"])
    large = torch_layer(1024, 8192, 8192)
    compare(
        "1024 x 8192 x 8192, L2 flushed",
        ours["large_cold"],
        "PyTorch eager",
        torch_seconds(large, 1, 30, cold=True),
    )
    compare(
        "  sustained",
        ours["large_sustained"],
        "PyTorch eager",
        torch_seconds(large, 200, 3, cold=False),
    )
    print(f"  error {ours['error_auto']:.1e} against SGEMM's {ours['error_cublas']:.1e}")
    print(f"  scratch {ours['scratch'] / 2**20:.1f} MiB")
    print("the C API, in seconds and bytes:", host)


if __name__ == "__main__":
    main()
