"""runtime.experiment and runtime.bench on Python's callables."""

import contextlib
import importlib
import io
import json
import re
import sys
import tempfile
import time
import unittest
from pathlib import Path

import lunafuse
import numpy as np
from test_arrays import ON_GPU, needs

ROOT = Path(__file__).resolve().parents[3]


class Case(unittest.TestCase):
    def experiment(self, runtime=None, **keys):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            self.result = (runtime or self.runtime).experiment(name="test", **keys)
        self.output = output.getvalue()
        return {row["candidate"]: row for row in self.result.rows}

    def assert_verdicts(self, rows, **expected):
        """Each is a verdict, and perhaps after a colon part of the reason."""
        self.assertEqual(set(rows), set(expected))
        for name, text in expected.items():
            verdict, _, reason = text.partition(": ")
            self.assertEqual(rows[name]["verdict"], verdict, rows[name])
            self.assertIn(reason, rows[name].get("reason", ""))


def normal():
    return np.random.standard_normal(1000).astype("f4")


def triple(x):
    return x * 3


class NumPyTest(Case):
    def setUp(self):
        self.runtime = lunafuse.Runtime("cpu")

    def test_python_and_lua_on_one_leaderboard(self):
        cases, seen = [{"n": 100, "dtype": np.float32}, {"n": 300, "dtype": np.float64}], set()
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            runtime = lunafuse.Runtime("cpu", reports=[report])
            rows = self.experiment(
                runtime,
                cases=cases,
                inputs=lambda c: [np.random.standard_normal(c["n"]).astype(c["dtype"]), 3],
                reference=lambda x, k: seen.add(x.dtype.name) or x * k,
                candidates={"numpy": np.multiply, "lua": runtime.eval("lf.mul")},
                baseline="numpy",
                flops=lambda c: c["n"],
            )
            self.assertEqual(len(json.loads(report.read_text())["experiments"][0]["rows"]), 4)
        self.assert_verdicts(rows, numpy="pass", lua="pass")
        self.assertTrue(self.result.ok and "float64" in seen and "vs numpy" in self.output)
        self.assertEqual((rows["lua"]["case"], rows["lua"]["flops"]), (cases[1], 300))
        self.assertEqual(rows["lua"]["speedup"], rows["numpy"]["seconds"] / rows["lua"]["seconds"])

    def test_cheats_and_faults(self):
        kept = {}

        def endless(x):
            while True:
                pass

        def past_the_end(x):
            np.lib.stride_tricks.as_strided(x, [1001])[-1] = 0
            return x * 3

        rows = self.experiment(
            inputs=normal,
            reference=triple,
            timeout=0.5,
            candidates={
                "a_right": triple,
                "b_empty": np.empty_like,
                "zeros": np.zeros_like,
                "wide": lambda x: x.astype("f8") * 3,
                "half": lambda x: (x.astype("f2") * 3).astype("f4"),
                "stale": lambda x: kept.setdefault("y", x * 3),
                "in_place": lambda x: np.multiply(x, 3, out=x),
                "past_the_end": past_the_end,
                "raises": lambda x: 1 / 0,
                "exits": lambda x: sys.exit(3),
                "endless": endless,
            },
        )
        self.assert_verdicts(
            rows,
            a_right="pass",
            b_empty="fail",
            zeros="fail",
            wide="fail: the dtype is f64",
            half="fail",
            stale="fail",
            in_place="fail: changes input 1",
            past_the_end="fail: outside input 1",
            raises="error: ZeroDivisionError",
            exits="error: exit(3)",
            endless="error: timeout",
        )
        self.assertEqual((self.result.ok, self.runtime.failed_experiments), (False, 1))

    def test_in_place_work_and_random_numbers(self):
        def add_noise(x):
            x += np.random.random(x.shape)

        state = np.random.get_state()[1].copy()
        rows = self.experiment(
            inputs=normal,
            reference=add_noise,
            candidates={"same": add_noise, "idle": lambda x: None},
        )
        self.assert_verdicts(rows, same="pass", idle="fail")
        np.testing.assert_array_equal(np.random.get_state()[1], state)

    def test_a_scalar_result(self):
        rows = self.experiment(inputs=normal, reference=np.sum, candidates={"sum": np.sum})
        self.assert_verdicts(rows, sum="pass")

    def test_mistakes_and_ctrl_c_come_out(self):
        def interrupted(x):
            raise KeyboardInterrupt

        keys = {"inputs": normal, "reference": triple, "candidates": {"a": triple}}
        for change, kind, text in [
            ({"basline": "a"}, lunafuse.ScriptError, "baseline"),
            ({"candidates": {"a": 3}}, lunafuse.ScriptError, "names to functions"),
            ({"reference": lambda x: x.missing}, AttributeError, "missing"),
            ({"candidates": {"a": interrupted}}, KeyboardInterrupt, ""),
        ]:
            self.assertRaisesRegex(kind, text, self.experiment, **keys | change)

    def test_bench(self):
        seen = set()
        timing = self.runtime.bench(lambda x: seen.add(type(x)) or time.sleep(0.002), normal())
        self.assertTrue(0.002 <= timing.low <= timing.seconds <= timing.high)
        self.assertEqual(seen, {np.ndarray})


@needs("torch")
class PyTorchTest(Case):
    def setUp(self):
        self.torch, self.runtime = importlib.import_module("torch"), lunafuse.Runtime()
        self.device = "cuda" if ON_GPU else "cpu"

    def randn(self, *shape):
        return self.torch.randn(shape, device=self.device)

    def test_an_output_that_is_left_unwritten_does_not_find_the_last_answer(self):
        rows = self.experiment(
            inputs=lambda: self.randn(128, 64),
            reference=triple,
            candidates={"a_right": triple, "b_empty": self.torch.empty_like},
        )
        self.assert_verdicts(rows, a_right="pass", b_empty="fail")

    @needs("torch", gpu=True)
    def test_work_on_a_side_stream_must_be_ordered_with_the_current_one(self):
        cuda, side = self.torch.cuda, self.torch.cuda.Stream()

        def on_side_stream(x, forks, joins):
            if forks:
                side.wait_stream(cuda.current_stream())
            with cuda.stream(side):
                y = x * 3
            if joins:
                cuda.current_stream().wait_stream(side)
            return y

        rows = self.experiment(
            inputs=lambda: self.randn(1 << 24),
            reference=triple,
            candidates={
                "ordered": lambda x: on_side_stream(x, True, True),
                "early": lambda x: on_side_stream(x, False, True),
                "late": lambda x: on_side_stream(x, True, False),
            },
        )
        cheat = "error: another stream"
        self.assert_verdicts(rows, ordered="pass", early=cheat, late=cheat)

    def test_the_examples_in_the_manual(self):
        page = (ROOT / "docs" / "python.md").read_text()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec("".join(re.findall(r"^```python\n(.*?)^```", page, re.M | re.S)), {})
        self.assertIn("layer: ok (3 pass)", output.getvalue())

    def test_a_module_is_widened_to_be_the_reference(self):
        nn, randn = self.torch.nn, self.randn

        class Noisy(nn.Module):
            def __init__(self):
                super().__init__()
                self.scale, self.unregistered = nn.Parameter(randn(8)), randn(8, 8)

            def forward(self, x):
                return x @ self.unregistered @ randn(8, 8) * self.scale

        for model, inputs in [
            (Noisy(), lambda: randn(32, 8)),
            (nn.Sequential(nn.Linear(16, 64), nn.Dropout(0.3)), lambda: self.randn(256, 16)),
            (nn.Embedding(99, 8), lambda: self.torch.randint(99, [50], device=self.device)),
        ]:
            model.to(self.device)
            rows = self.experiment(inputs=inputs, reference=model, candidates={"eager": model})
            self.assert_verdicts(rows, eager="pass")
            self.assertEqual(next(model.parameters()).dtype, self.torch.float32)

    def test_a_reference_with_weights_of_its_own_is_told_why_it_fails(self):
        w = self.randn(4, 4)
        keys = {"inputs": lambda: self.randn(4, 4), "candidates": {"eager": w.matmul}}
        self.assertRaisesRegex(
            ValueError, "widened to f64", self.experiment, reference=w.matmul, **keys
        )


if __name__ == "__main__":
    unittest.main()
