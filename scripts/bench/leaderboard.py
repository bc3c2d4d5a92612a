#!/usr/bin/env python3
"""The founding leaderboard, with the speed-ups over eager PyTorch and torch.compile.

It runs scripts/experiments/linear_relu.lua with those two among the candidates.
"""

import argparse
import warnings
from pathlib import Path

import lunafuse
import torch

SCRIPT = Path(__file__).resolve().parents[1] / "experiments" / "linear_relu.lua"


def model(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.relu((torch.nn.functional.linear(x, w, b) - 2) * 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="the slow kernels at the large size too")
    parser.add_argument("--report", action="append", default=[], help="a .json, .csv or .html file")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "TensorFloat32")  # advice to give up f32's accuracy
    with lunafuse.Runtime(arrays=torch.Tensor, reports=options.report) as runtime:
        runtime["PEERS"] = [
            {"name": "PyTorch", "run": model},
            {"name": "torch.compile", "run": torch.compile(model, dynamic=False)},
        ]
        runtime.run(SCRIPT, *["all"] * options.all)
        raise SystemExit(runtime.failed_experiments > 0)


if __name__ == "__main__":
    main()
