"""--sanitize and --profile: with stand-ins for NVIDIA's tools, and on a GPU with the real ones."""

import shutil
import sys
import unittest

from experiment_case import PRELUDE, STANDIN, Case, Page

# Runs the command as the tool would, and then says what the candidate has told it to.
TOOL = """#!{python}
import os, pathlib, subprocess, sys
os.environ["UNDER_TOOL"] = "1"
words = sys.argv[1:]
start = next(i for i, word in enumerate(words) if word.endswith("/lunafuse"))
output = subprocess.run(words[start:], stdout=subprocess.PIPE, text=True).stdout
print(output, end="")
called = [line.split()[1] for line in output.splitlines() if line.startswith("calling ")]
{ending}
"""
SANITIZER = """
print("========= COMPUTE-SANITIZER")
if called == ["peeks"]:
    print("========= Invalid __global__ read of size 4 bytes")
    print("=========     at void peek<float>(const T1 *, T1 *, int, int)+0xe0")
    print("=========     by thread (250,0,0) in block (3,0,0)")
    print("========= ")
    print("========= ERROR SUMMARY: 11 errors")
elif called == ["unsupported"]:
    print("========= Error: Device not supported. Please refer to the documentation")
    print("========= ERROR SUMMARY: 1 error")
else:
    print("========= ERROR SUMMARY: 0 errors")
"""
PROFILER = """
if called[-1] == "unsupported":
    sys.exit(print("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission"))
pathlib.Path(words[words.index("--export") + 1]).write_text(called[-1])
print('"ID","Kernel Name","Block Size","gpu__time_duration.sum","lts__t_sector_hit_rate.pct"')
print('"","","","ns","%"')
print('"0","void k<a, b>(int, int)","(256, 1, 1)","1,250","62.5"')
"""

# The tensors stay on the CPU, so that the stand-in, which computes nothing, will do for a GPU.
TELLING = """
local function named(name, factor)
  return function(x)
    if os.getenv "UNDER_TOOL" then print("calling " .. name) end
    return x * (factor or 2)
  end
end
experiment { on = "cpu", cases = lf.grid { n = { 20, 30 } }, candidates = {
  ["a/../<b>"] = named "clean", peeks = named "peeks", unsupported = named "unsupported",
  wrong = named("wrong", 3) } }
"""

PEEKING = """
local shifted = lf.kernel { name = "shifted", source = [[
  __global__ void shifted(const float *x, float *y, int n, int past) {
    int i = threadIdx.x;
    float beyond = ((const volatile float *)x)[n - 1 + past];
    if (i < n) y[i] = 2 * x[i] + (beyond == 12345.f);
  }]] }
local function reading(past)
  return function(x)
    local y = lf.empty { #x }
    shifted({ grid = 1, block = 32 }, x, y, #x, past)
    return y
  end
end
experiment { cases = { { n = 20 } }, candidates = { %s } }
"""


@unittest.skipUnless(STANDIN, "needs the stand-in driver")
class WithStandIns(Case):
    def setUp(self):
        super().setUp()
        self.use_gpu()
        self.script(TELLING)
        self.env["PATH"] = str(self.folder / "bin")
        (self.folder / "bin").mkdir()

    def install(self, name, ending):
        tool = self.folder / "bin" / name
        tool.write_text(TOOL.format(python=sys.executable, ending=ending))
        tool.chmod(0o755)

    def test_a_row_passes_only_if_the_sanitizer_has_checked_it(self):
        self.install("compute-sanitizer", SANITIZER)
        output = self.call("--sanitize", "--report=r.json", "s.lua", status=1)
        self.assertEqual(self.verdicts(), "pass fail error fail pass fail error fail")
        clean, peeks, unsupported, _ = self.rows()[4:]
        self.assertEqual((clean["sanitized"], clean["rank"]), (True, 1))
        self.assertRegex(peeks["reason"], r"^compute-sanitizer: Invalid .*\n  at void peek.*\n  by")
        self.assertNotIn("seconds", peeks)
        self.assertIn("not sanitized: Device not supported", unsupported["reason"])
        self.assertEqual((output.count("n=20"), output.count("calling")), (1, 0))

    def test_passing_rows_get_counters_and_a_report(self):
        self.install("ncu", PROFILER)
        (self.folder / "out").mkdir()
        reports = ("--report=out/r.json", "--report=out/r.html")
        self.assertIn(
            "k: time 1.25 us, L2 hits 62%", self.call("--profile", *reports, "s.lua", status=1)
        )
        clean, peeks, unsupported, wrong = self.rows("out/r.json")[4:]
        counters = {"name": "void k<a, b>(int, int)", "seconds": 1.25e-6, "l2_hit_rate": 0.625}
        self.assertEqual(clean["profile"]["kernels"], [counters])
        self.assertEqual((self.folder / peeks["profile"]["report"]).read_text(), "peeks")
        self.assertEqual(len(list(self.folder.glob("out/r.profiles/*"))), 4)
        self.assertEqual((unsupported["verdict"], "profile" in wrong), ("pass", False))
        self.assertIn("not profiled: ERR_NVGPUCTRPERM", unsupported["reason"])
        html = (self.folder / "out/r.html").read_text()
        self.assertIn('href="r.profiles/1-2-2-peeks.ncu-rep"', html)
        self.assertIn("62%", Page(html).text)
        self.call("--merge", "out/r.json", "--report=again.json", status=1)
        self.assertEqual(self.rows("again.json"), self.rows("out/r.json"))

    def test_what_stands_in_the_way_is_named(self):
        self.assertIn("compute-sanitizer: No such file", self.call("--sanitize", "s.lua", status=1))
        self.assertIn("need a GPU", self.call("--profile", "--device=cpu", "s.lua", status=2))
        self.assertIn("in a file", self.call("--sanitize", "-", input=PRELUDE, status=2))
        self.install("compute-sanitizer", SANITIZER)
        self.script("io.open('log', 'a'):write('x'):close()" + TELLING)
        self.assertIn("has opened a file for writing", self.call("--sanitize", "s.lua", status=1))
        self.assertEqual((self.folder / "log").read_text(), "x")
        self.assertIn("pass, sanitized", self.call("--sanitize", "--restart", "s.lua", status=1))


class OnAGpu(Case):
    def need(self, tool):
        self.env["LUNAFUSE_DEVICE"] = "cuda"
        if not shutil.which(tool) or "cuda:0: NVIDIA" not in self.call("--info"):
            self.skipTest(f"needs a GPU and {tool}")

    def test_a_read_six_floats_past_a_tensor_fails(self):
        self.need("compute-sanitizer")
        self.script(PEEKING % "inside = reading(0), past = reading(6)")
        self.call("--sanitize", "--report=r.json", "s.lua", status=1)
        self.assertEqual(self.verdicts(), "pass fail")
        self.assertRegex(
            self.rows()[1]["reason"], r"(?s)Invalid __global__ read.* of size 80 bytes"
        )

    def test_the_profile_is_of_the_candidates_kernel_alone(self):
        self.need("ncu")
        self.script(PEEKING % "inside = reading(0)")
        output = self.call("--profile", "--report=r.json", "s.lua")
        self.assertIn("profile", self.rows()[0], output)
        profile = self.rows()[0]["profile"]
        (kernel,) = profile["kernels"]
        self.assertEqual((kernel["name"][:7], len(kernel)), ("shifted", 9))
        self.assertTrue((self.folder / profile["report"]).is_file())


if __name__ == "__main__":
    unittest.main()
