#!/usr/bin/env python3
"""Times loading a large file beside NumPy, and measures the memory used beyond the tensor's own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

MIB = 1 << 20
NUMPY = "import sys, time, numpy; t = time.time(); x = {}; print(time.time() - t)"


def run(command: list[str]) -> tuple[float, float]:
    """The seconds that a command prints, or else takes, and its peak resident MiB."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status != 0 or child.stdout is None:
            sys.exit(f"failed: {command}")
        return float(child.stdout.read() or seconds), usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lunafuse", default="build/lunafuse")
    parser.add_argument("--mib", type=int, default=2048)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    lunafuse = [options.lunafuse, "--device", "cpu", "-e"]
    elements = options.mib * MIB // np.dtype("f4").itemsize

    print("lunafuse is timed as a whole process, and NumPy for the call alone")
    for name, value, numpy_load in [
        ("x.npy", "x", "numpy.load(sys.argv[1])"),
        ("x.npz", "{x = x}", "numpy.load(sys.argv[1])['x']"),
        ("x.safetensors", "{x = x}", None),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, name))
            quoted = json.dumps(path, ensure_ascii=False)
            run([*lunafuse, f"local x = lf.rand {{{elements}}}; lf.save({quoted}, {value})"])
            commands = {"lunafuse": [*lunafuse, f"lf.load({quoted})"]}
            if numpy_load:
                commands["NumPy"] = [sys.executable, "-c", NUMPY.format(numpy_load), path]
            rounds = [[run(c) for c in commands.values()] for _ in range(options.repeats)]
        for reader, results in zip(commands, zip(*rounds, strict=True), strict=True):
            seconds, peak = min(results)
            print(f"{name:14} {reader:9} {seconds:6.3f} s {peak - options.mib:6.0f} MiB extra")


if __name__ == "__main__":
    main()
