#!/usr/bin/env python3
"""Compares the ResNet example with the same network in PyTorch eager: logits and times.

Each call is made from Python to an idle GPU, and the host's time is included. PyTorch has TF32 in
cuDNN and cudnn.benchmark on, and is also timed with its channels last. Errors are against PyTorch
in f64.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import lunafuse
import torch
from loop_timer import loop_seconds
from torch import Tensor, nn

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
CHECKED_IMAGES = 4


def layer(inputs: int, outputs: int, window: int, stride: int) -> tuple[nn.Module, nn.Module]:
    conv = nn.Conv2d(inputs, outputs, window, stride, window // 2, bias=False)
    return conv, nn.BatchNorm2d(outputs)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = layer(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = layer(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*(layer(inputs, outputs, 1, 2) if stride > 1 else ()))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(x)).relu_()
        return self.bn2(self.conv2(hidden)).add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = layer(3, 64, 7, 2)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def compare(runtime: lunafuse.Runtime, path: Path, batch: int, dtype: str) -> None:
    model = ResNet18().eval()
    model.load_state_dict(runtime["lf"].load(path))
    images = torch.randn(batch, 3, 224, 224, device=runtime.device).to(DTYPES[dtype])
    exact = model.to(runtime.device, torch.float64)(images[-CHECKED_IMAGES:].double())

    def measure(name: str, call: partial[Tensor]) -> float:
        error = (call()[-CHECKED_IMAGES:] - exact).abs().max() / exact.abs().max()
        seconds = loop_seconds(runtime, call)
        print(f"{dtype:5}{name:24}{seconds * 1e3:10.3f}{error:10.1e}", end="")
        return seconds

    twin = runtime.eval("require('resnet_model').load(...)", path, dtype)
    ours = measure("lunafuse", partial(twin.forward, twin, images))
    print(flush=True)
    for name, layout in [("", torch.contiguous_format), (", channels last", torch.channels_last)]:
        model.to(DTYPES[dtype], memory_format=layout)
        theirs = measure(f"PyTorch{name}", partial(model, images.to(memory_format=layout)))
        print(f"{theirs / ours:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help="ResNet-18's model.safetensors; by default, random weights")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--dtypes", nargs="+", choices=DTYPES, default=["f32"])
    add("--batch", type=int, default=64)
    options = parser.parse_args()
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    runtime = lunafuse.Runtime(options.device, arrays=torch.Tensor, readable_folders=[EXAMPLES])
    print(f"PyTorch {torch.__version__} on {options.device}, batch {options.batch}")
    print(f"{'':29}{'ms':>10}{'error':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        path = options.model or Path(scratch) / "model.safetensors"
        if not options.model:
            runtime["lf"].save(path, dict(ResNet18().state_dict()))
        for dtype in options.dtypes:
            compare(runtime, path, options.batch, dtype)


if __name__ == "__main__":
    main()
