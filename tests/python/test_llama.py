"""Checks the Llama example against NumPy, on a tiny random model.   test_llama.py LUNAFUSE"""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
EXAMPLE = Path(__file__).resolve().parents[2] / "scripts" / "examples" / "llama.lua"
WIDTH, HEADS, KEY_HEADS, HEAD_WIDTH, HIDDEN, LAYERS, WORDS = 48, 6, 2, 8, 80, 2, 97
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 50.0,
    "rope_scaling": None,
    "eos_token_id": [500, 501],
}
PROMPT = [0, 96, 5, 17, 5]
SAMPLES = """package.path = arg[1]
local lf, Llama = require "lunafuse", require "llama_model"
local logits = lf.tensor({ 0.15, 0.5, 0.05, 0.3 }):log() * 2
for _ = 1, 400 do print(Llama.sample(logits, { temperature = 2, top_p = 0.7 }):item()) end
"""


def random_weights():
    shapes = {"embed_tokens": (WORDS, WIDTH), "norm": (WIDTH,)}
    for at in (f"layers.{layer}." for layer in range(LAYERS)):
        shapes |= {f"{at}{name}_layernorm": (WIDTH,) for name in ["input", "post_attention"]}
        for name, heads in zip("qkvo", [HEADS, KEY_HEADS, KEY_HEADS, HEADS], strict=True):
            shapes[f"{at}self_attn.{name}_proj"] = (heads * HEAD_WIDTH, WIDTH)
        shapes |= {f"{at}mlp.{name}_proj": (HIDDEN, WIDTH) for name in ["gate", "up"]}
        shapes[at + "mlp.down_proj"] = (WIDTH, HIDDEN)
    random = np.random.default_rng(1)
    return {
        f"model.{name}.weight": random.normal(len(shape) == 1, 0.25, shape).astype("f4")
        for name, shape in shapes.items()
    }


def next_logits(weights, ids):
    """In f64, a head at a time, and with no cache."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[name + ".weight"]

    def linear(x, name):
        return x @ weights[name + "_proj.weight"].T

    def turn(x):
        real, imaginary = np.hsplit(x, 2)
        angles = np.outer(range(len(x)), 50 ** -np.arange(0, 1, 2 / HEAD_WIDTH))
        turned = (real + 1j * imaginary) * np.exp(1j * angles)
        return np.hstack([turned.real, turned.imag])

    def attend(q, k, v):
        shares = np.tril(np.exp(turn(q) @ turn(k).T / np.sqrt(HEAD_WIDTH)))
        return shares / shares.sum(-1, keepdims=True) @ v

    words, group = weights["model.embed_tokens.weight"].astype("f8"), HEADS // KEY_HEADS
    x = words[ids]
    for at in (f"model.layers.{layer}." for layer in range(LAYERS)):
        h = norm(x, at + "input_layernorm")
        q = np.hsplit(linear(h, at + "self_attn.q"), HEADS)
        k, v = (np.hsplit(linear(h, at + "self_attn." + name), KEY_HEADS) for name in "kv")
        mixed = [attend(q[i], k[i // group], v[i // group]) for i in range(HEADS)]
        x += linear(np.hstack(mixed), at + "self_attn.o")
        h = norm(x, at + "post_attention_layernorm")
        gate = linear(h, at + "mlp.gate")
        x += linear(gate / (1 + np.exp(-gate)) * linear(h, at + "mlp.up"), at + "mlp.down")
    return words @ norm(x[-1], "model.norm")


class LlamaTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.weights = Path(folder.name), random_weights()
        safetensors.numpy.save_file(self.weights, self.folder / "model.safetensors")

    def generate(self, *words, **config):
        (self.folder / "config.json").write_text(json.dumps(CONFIG | config))
        command = [LUNAFUSE, EXAMPLE, self.folder, *map(str, words)]
        result = subprocess.run(command, text=True, capture_output=True, check=False)
        return result.stderr if result.returncode else [int(id) for id in result.stdout.split()]

    def test_greedy_decoding_up_to_the_end_of_the_text(self):
        ids = list(PROMPT)
        for _ in range(20):
            ids.append(int(next_logits(self.weights, ids).argmax()))
        expected = ids[len(PROMPT) :]
        self.assertGreater(len(set(expected)), 5)
        self.assertEqual(self.generate(20, *PROMPT), expected)
        self.assertEqual(self.generate(20, *PROMPT, "top_p=0.001"), expected)
        cut = expected[: expected.index(expected[9]) + 1]
        self.assertEqual(self.generate(20, *PROMPT, eos_token_id=cut[-1]), cut)

    def test_a_seed_fixes_the_samples(self):
        runs = [self.generate(20, *PROMPT, "top_p=0.9", f"seed={seed}") for seed in [1, 1, 2]]
        self.assertEqual(runs[0], runs[1])
        self.assertNotEqual(runs[0], runs[2])

    def test_top_p_draws_from_the_likeliest_in_proportion(self):
        (self.folder / "samples.lua").write_text(SAMPLES)
        command = [LUNAFUSE, self.folder / "samples.lua", EXAMPLE.with_name("?.lua")]
        ids = subprocess.check_output(command, text=True).split()
        self.assertEqual(set(ids), {"1", "3"})
        self.assertAlmostEqual(ids.count("1") / len(ids), 0.625, delta=0.08)

    def test_other_models_are_refused(self):
        self.assertIn("does not hold a Llama", self.generate(2, 1, model_type="qwen2"))
        self.assertIn("'yarn'", self.generate(2, 1, rope_scaling={"rope_type": "yarn"}))
        self.assertIn("no biases", self.generate(2, 1, attention_bias=True))


unittest.main()
