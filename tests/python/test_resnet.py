"""Checks the ResNet example against NumPy, on a narrow random model.   test_resnet.py LUNAFUSE"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
EXAMPLE = Path(__file__).resolve().parents[2] / "scripts" / "examples" / "resnet.lua"
WIDTHS, CLASSES = [8, 16, 24, 32], 11
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
LOGITS = """local model = dofile(arg[1] .. "/resnet_model.lua").load("model.safetensors")
local lf = require "lunafuse"
lf.save("y.npy", model:forward(lf.load "x.npy"))
"""
PIXELS = """local image = dofile(arg[1] .. "/resnet_image.lua")
require("lunafuse").save("y.npy", image.prepare(image.read "picture.ppm"))
"""


def random_weights():
    random, weights = np.random.default_rng(1), {}

    def layer(conv, norm, outputs, inputs, window):
        shape = (outputs, inputs, window, window)
        weights[conv + ".weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        for name, low in [
            ("weight", 0.5),
            ("running_var", 0.5),
            ("bias", -0.5),
            ("running_mean", -0.5),
        ]:
            weights[f"{norm}.{name}"] = random.uniform(low, low + 1, outputs)

    layer("conv1", "bn1", WIDTHS[0], 3, 7)
    for stage, (inputs, width) in enumerate(zip(WIDTHS[:1] + WIDTHS, WIDTHS, strict=False), 1):
        for name, first_inputs in [(f"layer{stage}.0.", inputs), (f"layer{stage}.1.", width)]:
            layer(name + "conv1", name + "bn1", width, first_inputs, 3)
            layer(name + "conv2", name + "bn2", width, width, 3)
        if stage > 1:
            layer(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, inputs, 1)
    weights["fc.weight"] = random.normal(0, 0.05, (CLASSES, WIDTHS[-1]))
    weights["fc.bias"] = random.normal(0, 0.1, CLASSES)
    return {name: values.astype("f4") for name, values in weights.items()}


def logits_of(weights, image):
    """In f64, with the channels last."""

    def windows(x, size, stride):
        padded = np.pad(x, [(size // 2, size // 2)] * 2 + [(0, 0)])
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def layer(x, conv, norm, stride):
        w = weights[conv + ".weight"]
        v = np.tensordot(windows(x, w.shape[-1], stride), w, [(2, 3, 4), (1, 2, 3)])
        v = (v - weights[norm + ".running_mean"]) / np.sqrt(weights[norm + ".running_var"] + 1e-5)
        return v * weights[norm + ".weight"] + weights[norm + ".bias"]

    x = layer(image.transpose(1, 2, 0).astype("f8"), "conv1", "bn1", 2).clip(0)
    x = windows(x, 3, 2).max((3, 4))
    for stage, block in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
        hidden = layer(x, name + "conv1", name + "bn1", stride).clip(0)
        if stride == 2:
            x = layer(x, name + "downsample.0", name + "downsample.1", 2)
        x = (layer(hidden, name + "conv2", name + "bn2", 1) + x).clip(0)
    return weights["fc.weight"] @ x.mean((0, 1)) + weights["fc.bias"]


def ramps(y, x):
    """A picture of 300 x 400 that resampling leaves as it is."""
    return np.stack(np.broadcast_arrays(y / 300, x / 400, 1 - (x + y) / 700), -1)


def prepared_ramps():
    offsets = (np.arange(224) - 111.5) * 300 * 0.95 / 224
    return ((ramps(149.5 + offsets[:, None], 199.5 + offsets) - MEAN) / DEVIATION).transpose(
        2, 0, 1
    )


class ResNetTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.weights = Path(folder.name), random_weights()
        safetensors.numpy.save_file(self.weights, self.folder / "model.safetensors")
        self.write_picture(b"P6 400 300 65535\n", ">u2")

    def write_picture(self, header, dtype):
        values = ramps(*np.ogrid[:300, :400]) * np.iinfo(dtype).max
        (self.folder / "picture.ppm").write_bytes(header + values.round().astype(dtype).tobytes())

    def run_script(self, *words):
        command = [LUNAFUSE, *words]
        return subprocess.run(command, cwd=self.folder, text=True, capture_output=True, check=False)

    def result_of(self, code):
        (self.folder / "script.lua").write_text(code)
        self.assertEqual(self.run_script("script.lua", EXAMPLE.parent).stderr, "")
        return np.load(self.folder / "y.npy")

    def test_logits(self):
        images = np.random.default_rng(2).normal(size=(2, 3, 70, 93)).astype("f4")
        np.save(self.folder / "x.npy", images)
        expected = [logits_of(self.weights, image) for image in images]
        np.testing.assert_allclose(self.result_of(LOGITS), expected, atol=2e-5)

    def test_pictures_of_16_and_8_bits(self):
        np.testing.assert_allclose(self.result_of(PIXELS), prepared_ramps(), atol=1e-3)
        self.write_picture(b"P6\n# by a camera\n400 300\n255\n", "u1")
        np.testing.assert_allclose(self.result_of(PIXELS), prepared_ramps(), atol=1e-2)

    def test_the_likeliest_classes(self):
        labels = "\ufeff" + "".join(f"thing {i}\r\n" for i in range(CLASSES)) + "\r\n"
        (self.folder / "labels.txt").write_bytes(labels.encode())
        result = self.run_script(EXAMPLE, "model.safetensors", "picture.ppm", "labels.txt")
        chances = np.exp(logits_of(self.weights, prepared_ramps()))
        rows = [line.split("%  ") for line in result.stdout.splitlines()]
        best = np.argsort(-chances)[:5]
        self.assertEqual([row[1] for row in rows], [f"class {i}  thing {i}" for i in best])
        shown = [float(row[0]) for row in rows]
        np.testing.assert_allclose(shown, 100 * chances[best] / chances.sum(), atol=0.06)

    def test_bad_requests(self):
        (self.folder / "photo.jpg").write_bytes(b"\xff\xd8\xff\xe0")
        (self.folder / "cut.ppm").write_bytes(b"P6 2 2 255\n1234567")
        safetensors.numpy.save_file({"w": np.ones(1)}, self.folder / "other.safetensors")
        for words, message in [
            (["model.safetensors"], "usage"),
            (["model.safetensors", "photo.jpg"], "photo.jpg is not a binary PPM file"),
            (["model.safetensors", "cut.ppm"], "cut.ppm ends in row 2 of 2"),
            (["other.safetensors", "picture.ppm"], "does not hold the weights of a ResNet-18"),
            (["model.safetensors", "picture.ppm", "cut.ppm"], "2 lines, but the model has 11"),
        ]:
            result = self.run_script(EXAMPLE, *words)
            self.assertNotEqual(result.returncode, 0)
            self.assertIn(message, result.stderr)


unittest.main()
