"""Checks the GPT-2 example against NumPy, on a tiny random model.   test_gpt2.py LUNAFUSE"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
EXAMPLE = Path(__file__).resolve().parents[2] / "scripts" / "examples" / "gpt2.lua"
WIDTH, HEADS, LAYERS, WORDS, POSITIONS = 128, 2, 3, 97, 24
PROMPT = [0, 96, 5, 17, 5]
LOGITS = """local lf = require "lunafuse"
local model, ids = dofile(arg[2]).load(arg[1], "f32"), lf.load("ids.npy"):totable()
lf.save("y.npy", model:forward(ids, model:new_cache(#ids), 0))
"""


def random_weights():
    shapes = {"wte": (WORDS, WIDTH), "wpe": (POSITIONS, WIDTH), "ln_f": (WIDTH,)}
    for h in (f"h.{layer}." for layer in range(LAYERS)):
        shapes |= {h + "ln_1": (WIDTH,), h + "ln_2": (WIDTH,)}
        shapes |= {h + "attn.c_attn": (WIDTH, 3 * WIDTH), h + "attn.c_proj": (WIDTH, WIDTH)}
        shapes |= {h + "mlp.c_fc": (WIDTH, 4 * WIDTH), h + "mlp.c_proj": (4 * WIDTH, WIDTH)}
    random, weights = np.random.default_rng(1), {}
    for name, shape in shapes.items():
        weights[name + ".weight"] = random.normal(len(shape) == 1, 0.15, shape).astype("f4")
        weights[name + ".bias"] = random.normal(0, 0.1, shape[-1]).astype("f4")
    return weights


def next_logits(weights, ids):
    """In f64, a head at a time, and with no cache."""

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[name + ".weight"] + weights[name + ".bias"]

    def dense(x, name):
        return x @ weights[name + ".weight"] + weights[name + ".bias"]

    def attend(q, k, v):
        shares = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
        return shares / shares.sum(-1, keepdims=True) @ v

    x = weights["wte.weight"][ids].astype("f8") + weights["wpe.weight"][: len(ids)]
    for h in (f"h.{layer}." for layer in range(LAYERS)):
        parts = np.hsplit(dense(norm(x, h + "ln_1"), h + "attn.c_attn"), 3 * HEADS)
        x += dense(np.hstack([attend(*parts[i::HEADS]) for i in range(HEADS)]), h + "attn.c_proj")
        y = dense(norm(x, h + "ln_2"), h + "mlp.c_fc")
        y *= (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))) / 2
        x += dense(y, h + "mlp.c_proj")
    return weights["wte.weight"] @ norm(x[-1], "ln_f")


class Gpt2Test(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.weights = Path(folder.name), random_weights()
        safetensors.numpy.save_file(self.weights, self.folder / "model.safetensors")

    def run_script(self, script, *words):
        command = [LUNAFUSE, script, "model.safetensors", *map(str, words)]
        return subprocess.run(command, cwd=self.folder, text=True, capture_output=True, check=False)

    def test_logits(self):
        np.save(self.folder / "ids.npy", PROMPT)
        (self.folder / "logits.lua").write_text(LOGITS)
        result = self.run_script("logits.lua", EXAMPLE.with_name("gpt2_model.lua"))
        self.assertEqual(result.stderr, "")
        expected = next_logits(self.weights, PROMPT)
        np.testing.assert_allclose(np.load(self.folder / "y.npy"), expected, atol=1e-4)

    def test_decoding_up_to_the_last_position(self):
        ids = list(PROMPT)
        while len(ids) <= POSITIONS:
            ids.append(next_logits(self.weights, ids).argmax())
        expected = ids[len(PROMPT) :]
        self.assertGreater(len(set(expected)), 3)
        result = self.run_script(EXAMPLE, len(expected), *PROMPT)
        self.assertEqual([int(word) for word in result.stdout.split()], expected, result.stderr)

    def test_bad_requests(self):
        for words, message in [
            ([2], "usage"),
            ([2, "hello"], "'hello' is not a whole number"),
            ([2, WORDS], "no token 97"),
            ([POSITIONS + 1, 1], "25 tokens are more than the model's 24"),
        ]:
            result = self.run_script(EXAMPLE, *words)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(message, result.stderr)


unittest.main()
