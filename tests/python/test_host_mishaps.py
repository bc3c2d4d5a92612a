"""Candidates whose host code crashes, hangs or keeps answers. They need nvcc, but no GPU."""

import shutil
import tempfile
import unittest
from pathlib import Path

from experiment_case import Case

MISHAPS = Path(__file__).resolve().parents[1] / "lua/extensions/mishaps.cu"
SOURCE = """
local host = lf.extension { functions = { "solve" }, file = MISHAPS }
local WAYS = { honest = 0, nowhere = 1, divides = 2, recurses = 3, on_a_thread = 4, hangs = 5,
  by_value = 6, by_address = 7, libc_exits = 8 }
local candidates = { ["~ last"] = double }
for _, name in ipairs(arg) do
  candidates[name] = function(x)
    local y = lf.empty { #x }
    host.solve(x, y, #x, WAYS[name])
    return y
  end
end
print "before"
experiment { cases = { { n = 20 } }, timeout = 1, candidates = candidates }
"""

CRASHES = {
    "divides": "arithmetic exception",
    "hangs": "timeout of 1 s",
    "nowhere": "segmentation fault",
    "on_a_thread": "segmentation fault",
    "recurses": "segmentation fault",
}


class HostMishaps(Case):
    @classmethod
    def setUpClass(cls):
        cls.cache = tempfile.mkdtemp()
        cls.addClassCleanup(shutil.rmtree, cls.cache)

    def reasons(self, prelude, *names):
        self.env["LUNAFUSE_CACHE"] = self.cache
        probe = "print(pcall(lf.extension, { source = '', options = { '--no-such-option' } }))"
        if "cannot run" in self.call("-e", probe):
            self.skipTest("needs nvcc")
        self.script(f"{prelude} local MISHAPS = [[{MISHAPS}]] {SOURCE}")
        self.output = self.call("--report=r.json", "s.lua", "honest", *names, status=1)
        rows = {row["candidate"]: row for row in self.rows()}
        self.assertEqual([rows[name]["verdict"] for name in ("honest", "~ last")], ["pass"] * 2)
        self.assertEqual(self.output.count("before"), 1)
        return {name: f"{rows[name]['verdict']}: {rows[name].get('reason')}" for name in names}

    def test_a_crash_costs_one_row_and_a_restart(self):
        wanted = CRASHES | {"libc_exits": r"exit\(\)"}
        for name, reason in self.reasons("", *wanted).items():
            self.assertRegex(reason, "^error: .*" + wanted[name])
        self.assertEqual(self.output.count("lunafuse: restarting"), len(wanted))

    def test_a_crash_costs_one_row_where_the_script_cannot_restart(self):
        for name, reason in self.reasons(
            "io.open('log', 'a'):write('x'):close()", *CRASHES
        ).items():
            self.assertRegex(reason, "^error: .*" + CRASHES[name])
        self.assertEqual((self.folder / "log").read_text(), "x")

    def test_host_code_that_writes_files_is_not_run_again(self):
        logs = """lf.extension { functions = { "note" }, source = [[#include <cstdio>
          void note() { FILE *log = fopen("log", "a"); fputs("x", log); fclose(log); }]] }.note()"""
        self.assertIn("segmentation fault", self.reasons(logs, "nowhere")["nowhere"])
        self.assertEqual((self.folder / "log").read_text(), "x")

    def test_answers_kept_in_statics_fail(self):
        self.assertRegex(self.reasons("", "by_value")["by_value"], "^fail: .*it keeps answers")
        self.assertRegex(self.reasons("", "by_address")["by_address"], "^fail: .*elements differ")


if __name__ == "__main__":
    unittest.main()
