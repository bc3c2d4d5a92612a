"""Candidates that fault, hang or exit, and what a restart may and may not do again."""

import os
import unittest

from experiment_case import PRELUDE, Case

# The tensors stay on the CPU, so that the stand-in, which computes nothing, will do for a GPU.
MISHAPS = """
local faults = lf.kernel { name = "faults", source = [[
  extern "C" __global__ void faults(int *nowhere) { *nowhere = 1; }]] }
local spins = lf.kernel { name = "spins", source = [[
  extern "C" __global__ void spins(int *) {
    for (long long start = clock64(); clock64() - start < 3'000'000'000;) {}
  }]] }
local function with(kernel, n)
  return function(x)
    if #x == n then kernel({ grid = 1, block = 1 }, false) end
    return x * 2
  end
end
print "before"
experiment { on = "cpu", timeout = 0.2, candidates = { a = double, b = with(%s, 30), c = double } }
experiment { on = "cpu", name = "later", cases = { { n = 20 } } }
"""

COUNT_RUNS = """
local found, count = pcall(lf.load, "count.npy", { device = "cpu" })
lf.save("count.npy", found and count + 1 or lf.ones({ 1 }, { device = "cpu" }))
"""


class Mishaps(Case):
    def assert_only_its_row_is_lost(self, output, reason):
        self.assertEqual(self.verdicts(), "pass " * 4 + "error" + " pass" * 6)
        self.assertIn(reason, self.rows()[4]["reason"])
        counts = [output.count(text) for text in ("before", "n=20", "n=30", "restarting the")]
        self.assertEqual(counts, [1, 2, 1, 1])

    def test_the_rest_run_after_a_fault_or_a_hang(self):
        self.use_gpu()
        for kernel, reason in (("faults", "700"), ("spins", "timeout of 0.2 s")):
            self.script(MISHAPS % kernel)
            output = self.call("--report", "r.json", "s.lua", status=1)
            self.assert_only_its_row_is_lost(output, reason)

    def test_with_no_restart_the_rest_are_not_run(self):
        self.use_gpu()
        for kernel in ("faults", "spins"):
            self.call("--report", "r.json", "-", input=PRELUDE + MISHAPS % kernel, status=1)
            self.assertEqual(self.verdicts(), "pass " * 3 + "error " * 7 + "error")
            not_run = [row["reason"].startswith("not run") for row in self.rows()[3:]]
            self.assertEqual(not_run, [True, False] + [True] * 6)

    def test_endless_lua_loops_time_out(self):
        self.script("""print "before"
          local function stuck(n) return function(x) while #x == n do end return x * 2 end end
          experiment { timeout = 0.5, candidates = { a = double, b = stuck(30), c = double } }
          experiment { name = "later", cases = { { n = 20 } } }
          experiment { timeout = 0.5, cases = { { n = tonumber(...) } },
            candidates = { b = stuck(9) } }
        """)
        output = self.call("--report", "r.json", "s.lua", "9", status=1)
        self.assertEqual(self.verdicts(), "pass " * 4 + "error " + "pass " * 6 + "error")
        self.assertEqual((output.count("before"), output.count("timeout of 0.5 s")), (1, 2))
        self.assertNotIn("restarting", output)

    def runs(self):
        return self.call("-e", "print(lf.load('count.npy', { device = 'cpu' })[1])")

    def test_a_timeout_repeats_nothing_and_loses_no_input(self):
        self.script(
            COUNT_RUNS
            + """local line = io.read()
          experiment { timeout = 0.2, cases = { { n = 20 } },
            candidates = { a = function() while true do end end, b = double } }
          print("read " .. line .. io.read())"""
        )
        output = self.call("--report=r.json", "s.lua", input="one\ntwo\n", status=1)
        self.assertEqual((self.verdicts(), self.runs()), ("error pass", "1.0\n"))
        self.assertIn("read onetwo", output)

    def test_a_script_with_side_effects_restarts_only_when_asked(self):
        self.use_gpu()
        os.mkfifo(self.folder / "pipe")
        for effect, code in {
            "saved tensors": COUNT_RUNS,
            "opened a file for writing": "io.open('log', 'a'):close()",
            "run a program": "os.execute 'true'",
            "removed a file": "os.remove 'log'",
            "read its standard input": "io.stdin:read()",
            "read from a pipe or a device": "io.open '/dev/stdin':read()",
        }.items():
            self.script(code + MISHAPS % "faults")
            output = self.call("--report=r.json", "s.lua", input="text", status=1)
            self.assertIn("not restarting, as the script has " + effect, output)
            self.assertEqual(self.verdicts(), "pass " * 3 + "error " * 7 + "error")
        self.assertEqual(self.runs(), "1.0\n")
        self.script(COUNT_RUNS + "io.open 's.lua':close()" + MISHAPS % "faults")
        output = self.call("--restart", "--report=r.json", "s.lua", status=1)
        self.assert_only_its_row_is_lost(output, "700")
        self.assertEqual(self.runs(), "3.0\n")

    def test_os_exit_in_a_candidate_is_an_error_row(self):
        self.script("""local exit = os.exit
          experiment { cases = { { n = 20 } },
            candidates = { a = function() exit(0) end, b = double } }""")
        self.assertIn("it called os.exit", self.call("--report=r.json", "s.lua", status=1))
        self.assertEqual(self.verdicts(), "error pass")

    def test_endless_lua_loops_time_out_with_no_restart(self):
        script = """local function stuck() while true do end end
          local function catching() while true do pcall(stuck) end end
          experiment { timeout = 0.2, cases = { { n = 20 } }, candidates = {
            a = stuck, b = catching, c = function() coroutine.wrap(catching)() end, d = double } }
          assert(not debug.gethook())"""
        output = self.call("--report", "r.json", "-", input=PRELUDE + script, status=1)
        self.assertEqual(self.verdicts(), "error error error pass")
        self.assertEqual((output.count("timeout of 0.2 s"), output.count("assertion")), (3, 0))


if __name__ == "__main__":
    unittest.main()
