#!/usr/bin/env python3
"""Compares the GPT-2 example with Hugging Face's model in PyTorch eager: logits, tokens and times.

Both keep a key-value cache, compute the last position's logits only, and read each token back.
Both are called from Python, and timed with the host's time included.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lunafuse
import torch
from loop_timer import loop_seconds
from transformers import GPT2Config, GPT2LMHeadModel

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
Generate = Callable[[int], list[int]]


def torch_generate(model: GPT2LMHeadModel, ids: torch.Tensor, count: int) -> list[int]:
    tokens, cache = [], None
    for _ in range(count):
        output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        ids, cache = output.logits.argmax(-1), output.past_key_values
        tokens.append(ids.item())
    return tokens


def milliseconds(runtime: lunafuse.Runtime, generate: Generate, tokens: int) -> tuple[float, float]:
    """For the prompt with the first token, and for each later token."""
    prefill, total = (loop_seconds(runtime, partial(generate, count)) for count in (1, tokens))
    return prefill * 1e3, (total - prefill) / (tokens - 1) * 1e3


def compare(
    runtime: lunafuse.Runtime, model: GPT2LMHeadModel, length: int, options: argparse.Namespace
) -> None:
    ids = torch.randint(model.config.vocab_size, (1, length), device=options.device)
    twin, prompt = runtime["model"], ids[0].tolist()
    expected = model(ids, logits_to_keep=1).logits.flatten().float()
    difference = abs(twin.forward(twin, prompt, twin.new_cache(twin, length), 0) - expected).max()

    sides: list[Generate] = [
        partial(torch_generate, model, ids),
        partial(twin.generate, twin, prompt),
    ]
    tokens = [generate(options.tokens) for generate in sides]
    alike = sum(a == b for a, b in zip(*tokens, strict=True))
    print(
        f"  prompt of {length}: logits up to {abs(expected).max():.3g} differ by at most "
        f"{difference:.2g}; {alike} of {options.tokens} tokens are the same"
    )
    times = [milliseconds(runtime, generate, options.tokens) for generate in sides]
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
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["f32"])
    parser.add_argument("--prompts", nargs="+", type=int, default=[16, 128, 960], help="lengths")
    parser.add_argument("--tokens", type=int, default=33, help="to generate; at least 2")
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
        runtime = lunafuse.Runtime(options.device, arrays=torch.Tensor, readable_folders=[EXAMPLES])
        for dtype in options.dtypes:
            print(dtype)
            runtime.eval(
                "model = require('gpt2_model').load(...)", folder / "model.safetensors", dtype
            )
            model = GPT2LMHeadModel.from_pretrained(folder).to(options.device, DTYPES[dtype])
            with torch.inference_mode():
                for length in options.prompts:
                    compare(runtime, model, length, options)


if __name__ == "__main__":
    main()
