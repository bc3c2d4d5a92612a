"""Times models whose shapes keep changing, from an empty kernel cache, and counts their kernels.

python3 changing_shapes.py [MODEL...] [--dtypes ...] [--modes ...] [--caches ...]
"""

import argparse
import itertools
import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

MODELS = ["gpt_block", "llama_block", "decoder", "gpt2", "mlp"]
SCRIPT = Path(__file__).with_suffix(".lua")


class Stage(NamedTuple):
    name: str
    seconds: float  # the first stage's include the start of the process
    kernels: int  # that it compiled


def run_stages(command: Sequence[str], environment: Mapping[str, str]) -> list[Stage]:
    stages: list[Stage] = []
    with tempfile.TemporaryDirectory() as cache:
        start, known = time.perf_counter(), 0
        with subprocess.Popen(
            command,
            env={**environment, "LUNAFUSE_CACHE": cache},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdin and process.stdout
            for line in process.stdout:
                seconds, kernels = time.perf_counter() - start, len([*Path(cache).glob("*.kernel")])
                stages.append(Stage(line.strip(), seconds, kernels - known))
                start, known = time.perf_counter(), kernels
                print(file=process.stdin, flush=True)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--dtypes", nargs="+", default=["f32", "bf16"])
    parser.add_argument(
        "--modes", nargs="+", default=["fused", "plain"], choices=["fused", "plain"]
    )
    parser.add_argument("--caches", nargs="+", default=["slices"], choices=["slices", "cat"])
    options = parser.parse_args()
    for case in itertools.product(options.models, options.dtypes, options.modes, options.caches):
        stages = run_stages(["lunafuse", "--device", "cuda", str(SCRIPT), *case], os.environ)
        figures = (f"{s.name}: {s.seconds:.2f} s, {s.kernels} kernels" for s in stages)
        print(f"{' '.join(case):32}", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main()
