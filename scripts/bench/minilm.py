#!/usr/bin/env python3
"""Compares the search host's sentence embeddings with those of transformers, on lines of a file."""

import argparse
from pathlib import Path

import lunafuse
import torch
from transformers import AutoModel, AutoTokenizer

SCRIPTS = Path(__file__).resolve().parents[1] / "hosts" / "search"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of all-MiniLM-L6-v2")
    parser.add_argument("texts", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    texts = [line for line in options.texts.read_text("utf-8-sig").splitlines() if line.strip()]

    tokenize = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenize(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    states = AutoModel.from_pretrained(options.model)(**tokens).last_hidden_state
    expected = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))

    runtime = lunafuse.Runtime(options.device, arrays=torch.Tensor, readable_folders=[SCRIPTS])
    actual = runtime.eval("require('minilm')(...)", options.model)(texts).cpu()
    print(f"{len(texts)} embeddings differ by at most {abs(actual - expected).max():.2g}")


if __name__ == "__main__":
    main()
