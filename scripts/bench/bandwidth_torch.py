"""PyTorch's figures for some lines of bandwidth.lua, against a device-to-device cudaMemcpy."""

import math
from collections.abc import Callable

import lunafuse
import torch

RUNTIME = lunafuse.Runtime("cuda")
INPUT_BYTES = 1 << 30
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
MATRICES = ["square", "odd", "2xN", "Nx2", "3xN", "Nx3", "17xN", "Nx17", "100xN", "Nx100"]
LENGTHS = [16, 17, 50, 64, 100, 127, 255, 1024, 1025, 4096, 5000, 8191, 16384, 32767, 32768]

Operation = Callable[[torch.Tensor], torch.Tensor]


def bandwidth(run: Operation, x: torch.Tensor) -> float:
    """Bytes a second, counting the input and the output once."""
    return float(x.nbytes + run(x).nbytes) / RUNTIME.bench(run, x, budget=0).seconds


def matrix_of(case: str, count: int) -> tuple[int, int]:
    side = math.isqrt(count) // 128 * 128
    if case == "square":
        return side, side
    if case == "odd":
        return side - 1, side - 3
    short = int(case.strip("Nx"))
    long = count // short // 64 * 64
    return (long, short) if case.startswith("N") else (short, long)


def rows_of(case: str, count: int) -> tuple[int, int]:
    return count // int(case), int(case)


def main() -> None:
    noise = {
        name: torch.randn(INPUT_BYTES // dtype.itemsize, dtype=dtype, device="cuda")
        for name, dtype in DTYPES.items()
    }
    copy = bandwidth(torch.clone, noise["f32"])
    print(f"A copy of {INPUT_BYTES >> 20} MiB moves {copy / 1e9:.0f} GB/s.")

    def report(
        name: str, run: Operation, cases: list[str], shape: Callable[[str, int], tuple[int, int]]
    ) -> None:
        print("\n" + " " * 17 + "".join(f"{case:>7}" for case in cases))
        for dtype, flat in noise.items():
            shapes = [shape(case, flat.numel()) for case in cases]
            rates = [bandwidth(run, flat[: m * n].view(m, n)) for m, n in shapes]
            print(f"{name + ' ' + dtype:17}" + "".join(f"{100 * r / copy:7.0f}" for r in rates))

    report("transpose", lambda x: x.t().contiguous(), MATRICES, matrix_of)
    report("softmax", lambda x: x.softmax(1), [str(length) for length in LENGTHS], rows_of)


if __name__ == "__main__":
    main()
