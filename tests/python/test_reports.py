"""Experiments through the command line: reports, regressions and shards."""

import csv
import json
import os
import pty
import shutil
import unittest
from pathlib import Path

from experiment_case import STANDIN, Case, Page

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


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

    def test_the_page_has_sources_tolerances_and_the_times_of_inconclusive_rows(self):
        self.script("""experiment { cases = { { n = 20 } }, precision = { fused = "bf16" },
            candidates = { double = double, builtin = lf.abs,
              fused = lf.fuse(function(x)
                return x + x -- <twice>
              end) } }
          local function flat(x) return x * 0 end
          experiment { name = "flat", reference = flat, candidates = { flat = flat } }""")
        self.call("--report=r.json", "s.lua", status=1)
        self.call("--merge", "r.json", "--report=r.html", status=1)
        html = (self.folder / "r.html").read_text()
        page = Page(html)
        self.assertIn("function double(x)", page.targets[page.links["double"]])
        source = "fused = lf.fuse(function(x)\n  return x + x -- <twice>\nend) } }"
        self.assertEqual(page.targets[page.links["fused"]], source)
        self.assertRegex(page.text, r"Tolerance: an element may be off by [\d.e-]+ \+ 5e-05 . \|")
        self.assertRegex(page.text, r"Tolerance for bf16: .* \+ 0.03 ")
        self.assertRegex(html, r">flat</a></td><td>[\d.]+ [um]s</td>")
        self.assertEqual([row.get("rank") for row in self.rows()[3:]], [None] * 3)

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
        page = Page((self.folder / "r.html").read_text())
        candidate = self.rows()[0]["candidate"]
        self.assertIn("__global__", page.targets[page.links[candidate]])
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

    def test_a_regression_against_its_own_report_fails_until_it_is_accepted(self):
        self.script("""local how = ...
          local function f(x)
            for _ = 1, how == "slow" and 1e5 or 0 do end
            return x * (how == "wrong" and 3 or 2)
          end
          experiment { previous = "./r.json", max_slowdown = 20, cases = { { n = 20 } },
            candidates = { f = f } }""")

        def run(how, status):
            return self.call("--report=r.json", "s.lua", how, status=status)

        run("fast", 0)
        for how in ("slow", "slow", "wrong", "slow"):
            self.assertEqual("delete ./r.json" in run(how, 1), how == "slow")
        run("fast", 0)
        run("slow", 1)
        (self.folder / "r.json").unlink()
        run("slow", 0)
        run("slow", 0)

    def test_its_own_report_keeps_the_times_that_a_run_leaves_out(self):
        self.script("""local turns, without = tonumber((...)), select(2, ...)
          local function f(x) for _ = 1, turns do end return x * 2 end
          experiment { name = "a", cases = { { n = 20 } }, candidates = { f = double } }
          assert(without ~= "the rest")
          experiment { name = without == "name" and "new" or "b",
            previous = "r.json", max_slowdown = 20,
            cases = { { n = without == "case" and 30 or 20 } },
            candidates = { [without == "candidate" and "g" or "f"] = f } }""")
        self.call("--report=r.json", "s.lua", "0")
        for without in ("case", "candidate", "name", "the rest"):
            for _ in range(2):
                self.call("--report=r.json", "s.lua", "0", without, status=without == "the rest")
            self.assertIn("slower than", self.call("--report=r.json", "s.lua", "1e5", status=1))
        self.assertEqual([time["experiment"] for time in self.report()["carried"]], [*"bb", "new"])

    def test_a_regression_outlasts_a_merge_into_its_baseline(self):
        self.script("""local turns = tonumber((...))
          experiment { name = arg[2], previous = "r.json", max_slowdown = 20,
            candidates = { f = function(x) for _ = 1, turns do end return x * 2 end } }""")
        runs = (("0", "a", 0), ("1e5", "a", 1), ("0", "b", 0), ("1e5", "a", 1))
        for turns, name, status in runs:
            for rank in "01":
                self.env.update(PMI_RANK=rank, PMI_SIZE="2")
                self.call("--shard=auto", "--report=r.json", "s.lua", turns, name)
            self.call("--merge", "r.1-of-2.json", "r.2-of-2.json", "--report=r.json", status=status)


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

    def test_a_slurm_batch_script_is_no_task(self):
        self.env.update(SLURM_PROCID="0", SLURM_NTASKS="4", SLURM_LOCALID="0")
        words = ("--shard=auto", "--report=r.json", "s.lua")
        self.assertIn("must be started by mpirun or srun", self.call(*words, status=2))
        self.env["SLURM_STEP_NUM_TASKS"] = "4"
        self.call(*words)
        self.assertEqual(self.report("r.1-of-4.json")["shard"], {"index": 1, "count": 4})
        self.env["SLURM_STEP_NUM_TASKS"] = "1"  # no other task can be stopped by its failure
        self.call(*words, status=1)
        self.env.update(SLURM_STEP_NUM_TASKS="4", SLURM_PTY_PORT="1")
        self.call(*words, status=2)

    def test_wrong_usage(self):
        self.env = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": os.getenv("LD_LIBRARY_PATH", "")}
        for shard in ("0/2", "3/2", "1", "1/2x", "auto"):
            self.assertIn("--shard", self.call("--shard", shard, "s.lua", status=2))
        self.call("--merge", "a.json", "-e", "print(1)", status=2)


if __name__ == "__main__":
    unittest.main()
