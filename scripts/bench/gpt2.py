#!/usr/bin/env python3
"""Compares the GPT-2 example with Hugging Face's model in PyTorch eager: logits, tokens and times.

Both keep a key-value cache, compute the last position's logits only, and read each token back.
Times are medians on one wall clock; lunafuse's include a round trip through a pipe.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Generate = Callable[[int], list[int]]


class Lunafuse:
    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def ask(self, request: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(request, file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise SystemExit(f"lunafuse failed at: {request}")
        return reply

    def generate(self, count: int) -> list[int]:
        return [int(word) for word in self.ask(f"generate {count}").split()]


def torch_generate(model: GPT2LMHeadModel, ids: torch.Tensor, count: int) -> list[int]:
    tokens, cache = [], None
    for _ in range(count):
        output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = output.logits.argmax(-1), output.past_key_values
        tokens.append(ids.item())
    return tokens


def median_seconds(generate: Generate, count: int, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        generate(count)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def milliseconds(generate: Generate, options: argparse.Namespace) -> tuple[float, float]:
    """For the prompt with the first token, and for each later token."""
    prefill = median_seconds(generate, 1, 3 * options.repeats)
    total = median_seconds(generate, options.tokens, options.repeats)
    return prefill * 1e3, (total - prefill) / (options.tokens - 1) * 1e3


def compare(
    model: GPT2LMHeadModel, lunafuse: Lunafuse, length: int, file: Path, options: argparse.Namespace
) -> None:
    ids = torch.randint(model.config.vocab_size, (1, length), device=options.device)
    np.save(file, ids[0].cpu().numpy())
    lunafuse.ask(f"prompt {file}")
    lunafuse.ask(f"logits {file}")
    expected = model(ids, logits_to_keep=1).logits.flatten().float().cpu().numpy()
    difference = abs(np.load(file) - expected).max()

    sides: list[Generate] = [partial(torch_generate, model, ids), lunafuse.generate]
    tokens = [generate(options.tokens) for generate in sides]
    alike = sum(a == b for a, b in zip(*tokens, strict=True))
    print(
        f"  prompt of {length}: logits up to {abs(expected).max():.3g} differ by at most "
        f"{difference:.2g}; {alike} of {options.tokens} tokens are the same"
    )
    times = [milliseconds(generate, options) for generate in sides]
    for phase, theirs, ours in zip(["prefill", "per token"], *times, strict=True):
        print(
            f"    {phase:9} PyTorch {theirs:7.3f} ms, lunafuse {ours:7.3f} ms: {theirs / ours:.2f}x"
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        type=Path,
        help="a folder with config.json and model.safetensors; by default, random weights",
    )
    parser.add_argument("--lunafuse", default="build/lunafuse")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["f32"])
    parser.add_argument("--prompts", nargs="+", type=int, default=[16, 128, 960], help="lengths")
    parser.add_argument("--tokens", type=int, default=33, help="to generate; at least 2")
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__} on {options.device}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.model or Path(scratch)
        if not options.model:
            with torch.device(options.device):
                GPT2LMHeadModel(GPT2Config()).save_pretrained(folder)
        script = [str(Path(__file__).with_suffix(".lua")), str(folder / "model.safetensors")]
        for dtype in options.dtypes:
            print(dtype)
            lunafuse = Lunafuse([options.lunafuse, "--device", options.device, *script, dtype])
            model = GPT2LMHeadModel.from_pretrained(folder).to(options.device, DTYPES[dtype])
            with lunafuse.process, torch.inference_mode():
                for length in options.prompts:
                    compare(model, lunafuse, length, Path(scratch, "exchange.npy"), options)


if __name__ == "__main__":
    main()
