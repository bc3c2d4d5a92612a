"""Experiments through the command line: reports, shards, regressions, faults and timeouts.

usage: test_reports.py LUNAFUSE [STANDIN_FOLDER] [unittest options]

Faults and hangs are tried on the stand-in driver if its folder is given, and else on a GPU.
"""

import csv
import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import unittest
from html.parser import HTMLParser
from pathlib import Path

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
STANDIN = sys.argv.pop(1) if sys.argv[1:] and Path(sys.argv[1]).is_dir() else None
FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"

PRELUDE = """
local lf = require "lunafuse"
local function double(x) return x * 2 end
local function experiment(changes)
  local spec = {
    name = "doubling", cases = lf.grid { n = { 20, 30, 40 } }, reference = double,
    inputs = function(c) return lf.randn({ c.n }, { device = changes.on }) end,
    candidates = { double = double, add = function(x) return x + x end },
  }
  for key, value in pairs(changes) do spec[key] = key ~= "on" and value or nil end
  return lf.experiment(spec)
end
"""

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


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.env = {
            **os.environ,
            "LUNAFUSE_DEVICE": "cpu",
            "LUNAFUSE_CACHE": str(self.folder / "c"),
        }

    def script(self, text):
        (self.folder / "s.lua").write_text(PRELUDE + text)

    def call(self, *words, status=0, launcher=(), **options):
        done = subprocess.run(
            [*launcher, LUNAFUSE, *words],
            cwd=self.folder,
            env=self.env,
            text=True,
            timeout=120,
            check=False,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options},
        )
        self.assertEqual(done.returncode, status, done.stdout)
        return done.stdout

    def report(self, name="r.json"):
        return json.loads((self.folder / name).read_text())

    def rows(self, name="r.json"):
        return [row for record in self.report(name)["experiments"] for row in record["rows"]]

    def verdicts(self):
        return " ".join(row["verdict"] for row in self.rows())


class Reports(Case):
    def test_names_stay_text_in_every_format(self):
        name = "=1+1,\"<script>alert('&')</script>\n\x1b[2J"
        self.script(f"""local name = [[{name}]]
          experiment {{ name = name, baseline = name,
            cases = {{ {{ n = 20, [name] = name, f = print }} }},
            candidates = {{ [name] = double, ["\\xff"] = function() error(name) end }} }}""")
        reports = ["--report=r.json", "--report=r.csv", "--report=r.html"]
        self.assertNotIn("\x1b", self.call(*reports, "s.lua", status=1))

        self.assertEqual((self.report()["format_version"], self.report()["ok"]), (1, False))
        self.assertEqual([row["candidate"] for row in self.rows()], [name, "\ufffd"])
        self.assertEqual(self.rows()[0]["case"], {"n": 20, name: name, "f": "function"})
        with (self.folder / "r.csv").open(newline="") as file:
            first, _ = csv.DictReader(file)
        self.assertEqual((first["experiment"], first["candidate"]), ("'" + name, "'" + name))
        self.assertAlmostEqual(float(first["seconds"]), self.rows()[0]["seconds"])
        page = Page((self.folder / "r.html").read_text())
        self.assertIn(name, page.text)
        self.assertFalse({"script", "link", "img"} & set(page.tags) or "src" in page.attributes)

    def test_the_page_plots_candidates_sizes_and_tuning(self):
        self.script("""experiment {}
          lf.tune { name = "t", inputs = function() return lf.randn { 20 } end, reference = double,
            params = { p = { 1, 2 } }, build = function(p) return p.p == 1 and double end }""")
        self.call("--report", "r.html", "s.lua")
        text = Page((self.folder / "r.html").read_text()).text
        counts = [text.count(title) for title in ("Time by candidate", "Time by size", "Tuning:")]
        self.assertEqual(counts, [4, 1, 1])

    def test_a_bad_path_is_refused_before_the_script_runs(self):
        for path, message in (("r.txt", "must end in"), ("no/r.json", "No such file")):
            output = self.call("--report", path, "-e", "print 'started'", status=2)
            self.assertIn(message, output)
            self.assertNotIn("started", output)

    def test_a_report_is_whole_or_left_as_it_was(self):
        self.script("experiment {} os.exit(7)")
        self.call("--report", "r.json", "s.lua", status=7)
        before = self.report()
        self.assertEqual(len(self.rows()), 6)
        self.call("--report", "r.json", "-e", "error 'early'", status=1)
        self.assertIn("left as it was", self.call("--report", "r.json", "-e", "none = true"))
        limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh"]
        self.assertIn(
            "too large", self.call("--report=r.json", "s.lua", launcher=limited, status=1)
        )
        self.assertEqual(self.report(), before)
        self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["r.json", "s.lua"])

    def test_colour_is_for_terminals(self):
        self.script("experiment {}")
        for no_colour in ("", "1"):
            self.env["NO_COLOR"] = no_colour
            ours, theirs = pty.openpty()
            self.call("s.lua", stdout=theirs)
            self.assertEqual(b"\x1b[32mpass" in os.read(ours, 1 << 16), not no_colour)
            os.close(ours)
            os.close(theirs)

    def test_version_1_reports_still_open(self):
        fixture = str(FIXTURES / "report-v1.json")
        output = self.call(
            "--merge", fixture, "--report=r.json", "--report=r.html", "--report=r.csv"
        )
        self.assertIn("NVIDIA H100", output)
        stored = json.loads(Path(fixture).read_text())
        self.assertEqual(self.rows(), [row for e in stored["experiments"] for row in e["rows"]])

    def test_version_1_tuning_results_still_open(self):
        self.script("""print(select(2, lf.tune { name = "t", reference = double,
          params = { p = { 1 } }, build = function() return double end,
          inputs = function() return lf.randn { 20 } end
        }).rows[1].seconds)""")
        self.call("s.lua")
        (kept,) = (self.folder / "c/tuning").iterdir()
        (key,) = json.loads(kept.read_text())["times"]
        kept.write_text((FIXTURES / "tuning-v1.json").read_text().replace("KEY", key))
        self.assertEqual(self.call("s.lua").split()[-1], "0.125")
        kept.write_text('{"format": "lunafuse-tuning", "format_version": 1, "times": 3')
        self.assertNotEqual(self.call("s.lua").split()[-1], "0.125")

    def test_ranks_ties_and_the_best_follow_from_the_times(self):
        self.script("""print(lf.tune { name = "t", reference = double, baseline = "p=1",
          params = { p = { 1, 2, 3, 4, 5 } }, build = function() return double end,
          inputs = function() return lf.randn { 20 } end }.p)""")
        self.call("s.lua")
        (kept,) = (self.folder / "c/tuning").iterdir()
        stored = json.loads(kept.read_text())
        # Close medians; a spread that overlaps the leader's; a clear gap; and a last place.
        times = [(1, 1, 1), (1.005, 1.005, 1.005), (0.9, 1.2, 1.3), (1.5, 1.5, 1.5), (4, 4, 4)]
        for entry, (low, seconds, high) in zip(stored["times"].values(), times, strict=True):
            entry.update(low=low, seconds=seconds, high=high)
        kept.write_text(json.dumps(stored))
        best = self.call("--report=r.json", "s.lua").split()[-1]
        rows = sorted(self.rows(), key=lambda row: row["seconds"])
        self.assertEqual([row["rank"] for row in rows], [1, 1, 1, 4, 5])
        self.assertEqual(rows[0]["candidate"], f"p={best}")
        for row in rows:
            self.assertAlmostEqual(row["speedup"] * row["seconds"], self.rows()[0]["seconds"])

    def test_damaged_and_newer_reports_are_refused(self):
        text = (FIXTURES / "report-v1.json").read_text()
        for message, damaged in {
            "not a lunafuse report: line": text[:500],
            "format version is 2": text.replace('"format_version": 1', '"format_version": 2'),
            "damaged at experiments.1.rows.1.verdict": text.replace('"pass"', '"<b>"'),
        }.items():
            (self.folder / "old.json").write_text(damaged)
            self.assertIn(message, self.call("--merge", "old.json", status=1))

    def test_a_regression_fails(self):
        def against(change, status):
            report = self.report("first.json")
            for record in report["experiments"]:
                change(record)
            (self.folder / "r.json").write_text(json.dumps(report))
            return self.call("--report", "r.json", "s.lua", status=status)

        def took(seconds):
            times = dict.fromkeys(("seconds", "low", "high", "hot_seconds"), seconds)
            return lambda record: [row.update(times) for row in record["rows"]]

        self.script("experiment {} experiment { name = 'second' }")
        self.call("--report", "first.json", "s.lua")
        # The second experiment reads the report that the first has just replaced.
        self.script("experiment {} experiment { name = 'second', previous = 'r.json' }")
        against(took(1000), status=0)
        self.assertIn("slower than before", against(took(1e-12), status=1))
        self.assertEqual(self.verdicts(), " ".join(["pass"] * 6 + ["fail"] * 6))
        other = against(lambda record: record["machines"][0].update(model="Abacus"), status=1)
        self.assertIn("was measured on Abacus", other)


class Shards(Case):
    def setUp(self):
        super().setUp()
        self.script("""experiment {}
          experiment { name = "one", cases = { { n = 50 } }, candidates = { wrong = lf.abs } }""")

    def outline(self, name):
        return [(r["case"], r["candidate"], r["verdict"], r["max_diff"]) for r in self.rows(name)]

    def assert_merge_is_the_whole(self, *parts):
        self.call("--report", "whole.json", "s.lua", status=1)
        self.assertIn("one: NOT OK", self.call("--merge", *parts, "--report", "r.json", status=1))
        self.assertEqual(self.outline("r.json"), self.outline("whole.json"))

    def test_shards_merge_to_the_whole_and_none_may_be_missing(self):
        for index, status in ((1, 1), (2, 0), (3, 0)):
            self.call(f"--shard={index}/3", f"--report={index}.json", "s.lua", status=status)
        self.assertEqual(len(self.rows("2.json")), 2)
        self.assert_merge_is_the_whole("3.json", "1.json", "2.json")
        self.assertIn("missing shard 2/3", self.call("--merge", "1.json", "3.json", status=1))
        self.assertIn("both shard 1/3", self.call("--merge", "1.json", "1.json", status=1))
        self.script("experiment {}")
        self.call("--shard=3/3", "--report=3.json", "s.lua")
        self.assertIn("stop early", self.call("--merge", "1.json", "2.json", "3.json", status=1))

    def test_tuning_that_fails_in_any_shard_fails_the_merge(self):
        self.script("""lf.tune { name = "t", reference = double, params = { p = { 1 } },
          inputs = function() return lf.randn { 20 } end,
          build = function() return function(x) return x * tonumber(arg[1]) end end }""")
        self.call("--shard=1/2", "--report=1.json", "s.lua", "2")
        self.call("--shard=2/2", "--report=2.json", "s.lua", "3", status=1)
        self.assertIn("t: NOT OK", self.call("--merge", "1.json", "2.json", status=1))

    @unittest.skipUnless(shutil.which("mpirun"), "needs mpirun")
    def test_mpirun(self):
        for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
            self.env[name] = "1"
        self.env.update(OMPI_MCA_rmaps_base_oversubscribe="1", OMPI_MCA_plm_rsh_agent="false")
        self.call("--shard", "auto", "--report", "p.json", "s.lua", launcher=["mpirun", "-n", "2"])
        self.assert_merge_is_the_whole("p.1-of-2.json", "p.2-of-2.json")

    @unittest.skipUnless(STANDIN, "needs the stand-in driver's two GPUs")
    def test_slurm_tasks_take_a_gpu_each(self):
        self.env.update(SLURM_PROCID="5", SLURM_NTASKS="8", SLURM_LOCALID="3")
        self.env.update(LUNAFUSE_DEVICE="cuda", LD_LIBRARY_PATH=STANDIN)
        output = self.call("--shard=auto", "--report=r.json", "-e", "print(lf.device())")
        self.assertEqual(output, "cuda:1\n")
        self.assertEqual(self.report("r.6-of-8.json")["shard"], {"index": 6, "count": 8})

    def test_wrong_usage(self):
        self.env = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")}
        for shard in ("0/2", "3/2", "1", "1/2x", "auto"):
            self.assertIn("--shard", self.call("--shard", shard, "s.lua", status=2))
        self.call("--merge", "a.json", "-e", "print(1)", status=2)


class Mishaps(Case):
    def use_gpu(self):
        self.env["LUNAFUSE_DEVICE"] = "cuda"
        if STANDIN:
            self.env["LD_LIBRARY_PATH"] = STANDIN
        elif "cuda:0: NVIDIA" not in self.call("--info"):
            self.skipTest("needs a GPU")

    def assert_only_its_row_is_lost(self, output, reason):
        self.assertEqual(self.verdicts(), "pass " * 4 + "error" + " pass" * 6)
        self.assertIn(reason, self.rows()[4]["reason"])
        self.assertEqual([output.count(text) for text in ("before", "n=20", "n=30")], [1, 2, 1])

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
          experiment { timeout = 1, candidates = { a = double, b = stuck(30), c = double } }
          experiment { name = "later", cases = { { n = 20 } } }
          experiment { timeout = 1, cases = { { n = tonumber(...) } },
            candidates = { b = stuck(9) } }
        """)
        output = self.call("--report", "r.json", "s.lua", "9", status=1)
        self.assertEqual(self.verdicts(), "pass " * 4 + "error " + "pass " * 6 + "error")
        self.assertEqual((output.count("before"), output.count("timeout of 1 s")), (1, 2))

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
