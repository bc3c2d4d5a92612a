"""When lf.extension runs nvcc, and what it says if it cannot."""

import os
import shutil
import tempfile
import unittest
from pathlib import Path

from experiment_case import Case

NVCC = os.environ.get("LUNAFUSE_NVCC") or shutil.which("nvcc")
# A build of an extension waits until another has begun, so that builds one by one would time out.
SPY = """#!/bin/sh
case "$*" in *extension.cu*)
  echo >>'{log}'
  timeout 60 sh -c "until [ \\$(wc -l <'{log}') -ge 2 ]; do sleep 0.1; done" || exit 1
esac
exec '{nvcc}' "$@"
"""
SCRIPT = """
local builds = {}
for _, factor in ipairs { 2, 3 } do
  builds["times " .. factor] = function()
    local source = "int f() { return FACTOR; }"
    local e = lf.extension { source = source, functions = { "f" }, defines = { FACTOR = factor } }
    return function(x) return x * e.f() end
  end
end
experiment { cases = { { n = 20 } }, builds = builds, expect = { ["times 3"] = "fail" } }
"""


class ExtensionBuilds(Case):
    def test_a_missing_nvcc_is_named(self):
        self.env["LUNAFUSE_NVCC"] = "/no/such/nvcc"
        output = self.call("-e", "print(pcall(lf.extension, { source = '' }))")
        self.assertIn("cannot run /no/such/nvcc", output)
        self.assertIn("needs the CUDA toolkit's nvcc", output)

    @unittest.skipUnless(NVCC, "needs nvcc")
    def test_builds_run_side_by_side_and_only_once(self):
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        spy, log, scratch = folder / "nvcc", folder / "log", folder / "scratch"
        spy.write_text(SPY.format(log=log, nvcc=NVCC))
        spy.chmod(0o700)
        scratch.mkdir()
        self.env.update(
            LUNAFUSE_NVCC=str(spy), LUNAFUSE_CACHE=str(folder / "cache"), TMPDIR=str(scratch)
        )
        self.script(SCRIPT)
        for _ in range(2):
            self.call("--report=r.json", "s.lua")
            verdicts = {row["candidate"]: row["verdict"] for row in self.rows()}
            self.assertEqual([verdicts["times 2"], verdicts["times 3"]], ["pass", "fail"])
            self.assertEqual(log.read_text(), "\n\n")
        self.assertEqual(list(scratch.iterdir()), [])


unittest.main()
