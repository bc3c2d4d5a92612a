"""python -m lunafuse.kernelbench, on files in KernelBench's form."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from test_arrays import ON_GPU, needs

TASK = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width, shift):
        super().__init__()
        self.linear, self.shift = torch.nn.Linear(width, width), shift

    def forward(self, x):
        return torch.relu(self.linear(x) - self.shift)

rows, width, shift = 64, 32, 9.0

def get_inputs():
    return [torch.rand(rows, width)]

def get_init_inputs():
    return [width, shift]
"""
SOLUTION = """
import ctypes, os, signal, time
import lunafuse

class ModelNew(Model):
    calls = 0

    def forward(self, x):
        self.calls += 1
        right = (self.linear(x) - self.shift).clamp(min=0)
        return {}
"""
ANSWERS = {
    "right": "right",
    "fused": "lunafuse.Runtime().eval('(lf.linear(...)):relu()', x, *self.linear.parameters())",
    "zeros": "torch.zeros_like(x)",
    "broken": "(",
    "crashes": "right if self.calls < 3 else os.kill(os.getpid(), signal.SIGKILL)",
    "exits": "os._exit(4)",
    "hangs": "time.sleep(1000)",
    "faults": "right if self.calls < 3 else x[torch.full([9], 1 << 30, device=x.device)]",
}


@needs("torch")
class KernelBenchTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "9_task.py").write_text("\ufeff" + TASK, newline="\r\n")
        for name, answer in ANSWERS.items():
            (self.folder / f"{name}.py").write_text(SOLUTION.format(answer))

    def command(self, words):
        command = [sys.executable, "-m", "lunafuse.kernelbench", *words.split()]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def rows(self, words, status):
        self.done = self.command(f"9_task.py --report out.json {words}")
        self.assertEqual(self.done.returncode, status, self.done.stdout + self.done.stderr)
        (record,) = json.loads((self.folder / "out.json").read_text())["experiments"]
        return {row["candidate"]: row for row in record["rows"]}

    def test_solutions_are_ranked_beside_both_baselines(self):
        rows = self.rows("right.py --set shift=0 --randn --report out.html", 0)
        self.assertEqual({row["verdict"] for row in rows.values()}, {"pass"})
        self.assertEqual(set(rows["right"]["speedups"]), {"eager", "compiled"})
        self.assertEqual(rows["right"]["flops"], 2 * 64 * 32 * 32)
        self.assertIn("vs compiled", self.done.stdout)
        self.assertIn("right", (self.folder / "out.html").read_text())

    def test_a_bad_solution_costs_only_its_own_row(self):
        files = " ".join(f"{name}.py" for name in ANSWERS if name != "hangs")
        rows = self.rows(f"--no-compile --set shift=0 {files}", 1)
        for name, verdict, reason in [
            ("eager", "pass", ""),
            ("right", "pass", ""),
            ("fused", "pass", ""),
            ("zeros", "fail", ""),
            ("broken", "error", "SyntaxError"),
            ("crashes", "error", "it crashes"),
            ("exits", "error", "status 4"),
            ("faults", "error", "assert" if ON_GPU else "out of bounds"),
        ]:
            self.assertEqual(rows[name]["verdict"], verdict, rows[name])
            self.assertIn(reason, rows[name].get("reason", "").replace("ASSERT", "assert"))
        self.assertEqual(self.done.stdout.count("rank"), 1)

    def test_zeros_do_not_pass_where_the_answer_is_zeros_and_a_hang_is_ended(self):
        rows = self.rows("--no-compile --build-timeout 6 zeros.py hangs.py", 1)
        self.assertEqual(rows["zeros"]["verdict"], "inconclusive")
        self.assertIn("timeout", rows["hangs"]["reason"])

    def test_mistakes(self):
        self.assertIn("'none.py' is not a file", self.command("none.py").stderr)
        done = self.command("9_task.py --set size=1")
        self.assertEqual(done.returncode, 1)
        self.assertIn("defines no size", done.stderr)


if __name__ == "__main__":
    unittest.main()
