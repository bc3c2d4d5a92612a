"""The kernels that changing shapes compile.   test_kernel_counts.py LUNAFUSE STANDIN_FOLDER"""

import os
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts" / "bench"))
from changing_shapes import SCRIPT, run_stages

LUNAFUSE, STANDIN = sys.argv.pop(1), sys.argv.pop(1)


def kernels_by_stage(case):
    environment = {**os.environ, "LUNAFUSE_ARCH": "", "LUNAFUSE_SPECIALIZE": ""}
    environment["LD_LIBRARY_PATH"] = STANDIN + ":" + os.environ.get("LD_LIBRARY_PATH", "")
    command = [LUNAFUSE, "--device", "cuda", SCRIPT, *case.split()]
    return [stage.kernels for stage in run_stages(command, environment)]


class KernelCountTest(unittest.TestCase):
    def test_every_length_takes_few_kernels(self):
        # The counts include the kernels that make the weights, the masks and the rotations.
        for case, most in [
            ("gpt_block f32 plain cat", 15),
            ("gpt_block bf16 fused slices", 21),
            ("llama_block f32 plain slices", 26),
            ("llama_block bf16 fused cat", 28),
            ("gpt2 f32 plain", 20),
            ("mlp bf16 fused", 14),
        ]:
            with self.subTest(case):
                (kernels,) = kernels_by_stage(case)
                self.assertIn(kernels, range(5, most + 1))

    def test_a_decoder_compiles_almost_nothing_after_its_first_token(self):
        for case in ["decoder bf16 fused slices", "decoder bf16 plain cat"]:
            with self.subTest(case):
                first, thousand, later = kernels_by_stage(case)
                self.assertIn(first, range(10, 29))
                self.assertLessEqual(thousand, 4)
                self.assertEqual(later, 0)


unittest.main()
