#!/usr/bin/env python3
"""Compares the Llama example with transformers' logits, and times its captured step.

The peer is the same step in PyTorch, with packed projections, captured in a CUDA graph. Both read
each token back.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import lunafuse
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import LlamaConfig, LlamaForCausalLM

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
LLAMA_1B = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
    "eos_token_id": None,
}
LOGITS = """local ids = lf.tensor(..., { dtype = "i32" })
return model:forward(ids, lf.arange(1, #ids), model:new_cache(#ids))"""


def torch_step(model: LlamaForCausalLM, first: int, tokens: int) -> Callable[[], object]:
    config, layers = model.config, model.model.layers
    heads, key_heads, width = (
        config.num_attention_heads,
        config.num_key_value_heads,
        config.head_dim,
    )
    attentions = [layer.self_attn for layer in layers]
    packed = [torch.cat([a.q_proj.weight, a.k_proj.weight, a.v_proj.weight]) for a in attentions]
    cache = packed[0].new_zeros(len(layers), 1, 2 * key_heads, tokens, width)
    places = torch.arange(tokens, device=cache.device)
    cos, sin = (t[0] for t in model.model.rotary_emb(cache, places[None]))
    sin[:, : width // 2] *= -1
    token, place = places[:1].clone(), places[first : first + 1].clone()

    def norm(x: Tensor, module: torch.nn.Module) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], module.get_parameter("weight"), config.rms_norm_eps)

    def step() -> None:
        x, mask, c, s = model.model.embed_tokens(token), places <= place, cos[place], sin[place]
        for layer, weight, seen in zip(layers, packed, cache, strict=True):
            parts = F.linear(norm(x, layer.input_layernorm), weight).view(1, -1, 1, width)
            turned = parts[:, : heads + key_heads]
            torch.addcmul(turned * c, turned.roll(width // 2, 3), s, out=turned)
            seen.index_copy_(2, place, parts[:, heads:])
            q = parts[:, :heads].view(1, key_heads, -1, width)
            mixed = F.scaled_dot_product_attention(q, *seen.chunk(2, 1), attn_mask=mask[None])
            x = x + layer.self_attn.o_proj(mixed.reshape(1, -1))
            x = x + layer.mlp(norm(x, layer.post_attention_layernorm))
        token.copy_(model.lm_head(norm(x, model.model.norm)).argmax(-1))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay() -> object:
        graph.replay()
        return token.item()

    return replay


def compare(folder: Path, dtype: str, options: argparse.Namespace) -> None:
    model = LlamaForCausalLM.from_pretrained(folder, dtype=DTYPES[dtype]).to(options.device)
    runtime = lunafuse.Runtime(options.device, arrays=Tensor, readable_folders=[EXAMPLES])
    runtime.eval("model = require('llama_model').load(...)", folder, dtype)
    ids = torch.randint(model.config.vocab_size, (1, options.prompt), device=options.device)
    expected = model(ids, logits_to_keep=1).logits.flatten().float()
    difference = abs(runtime.eval(LOGITS, ids[0].tolist()) - expected).max()
    print(f"{dtype}: logits up to {abs(expected).max():.3g} differ by at most {difference:.2g}")
    if options.device == "cpu":
        return
    runtime.eval("model.last_ids = {}")
    ours = runtime.eval("model:generate(...)", ids[0].tolist(), options.room)
    ours()
    theirs = torch_step(model, options.prompt, options.prompt + options.room)
    times = [runtime.bench(f, cold=False, host=True, budget=0.1).seconds for f in (theirs, ours)]
    if ours() is None:
        raise SystemExit("the cache filled up while it was timed; raise --room")
    print(
        f"  a token: PyTorch {times[0] * 1e3:.3f} ms, lunafuse {times[1] * 1e3:.3f} ms:"
        f" {times[0] / times[1]:.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a folder; by default, a 1B with random weights")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["bf16"])
    parser.add_argument("--prompt", type=int, default=512, help="its length")
    parser.add_argument("--room", type=int, default=1536, help="in the cache, for later tokens")
    options = parser.parse_args()
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as scratch:
        if not options.model:
            with torch.device(options.device):
                LlamaForCausalLM(LlamaConfig(**LLAMA_1B)).bfloat16().save_pretrained(scratch)
        for dtype in options.dtypes:
            compare(options.model or Path(scratch), dtype, options)


if __name__ == "__main__":
    main()
