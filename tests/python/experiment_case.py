"""What the tests of experiments through the command line share.

Each takes the arguments LUNAFUSE [STANDIN_FOLDER] [unittest options]. What needs a GPU is tried on
the stand-in driver if its folder is given, and else on a real one.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from html.parser import HTMLParser
from pathlib import Path

LUNAFUSE = str(Path(sys.argv.pop(1)).resolve())
STANDIN = (
    str(Path(sys.argv.pop(1)).resolve()) if sys.argv[1:] and Path(sys.argv[1]).is_dir() else None
)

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


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.links, self.targets, self.open = {}, {}, {}
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}
        self.open = dict(attrs)

    def handle_endtag(self, tag):
        self.open = {}

    def handle_data(self, data):
        self.text += data
        if "href" in self.open:
            self.links.setdefault(data, self.open["href"])
        if "id" in self.open:
            self.targets["#" + self.open["id"]] = data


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

    def use_gpu(self):
        self.env["LUNAFUSE_DEVICE"] = "cuda"
        if STANDIN:
            self.env["LD_LIBRARY_PATH"] = STANDIN
        elif "cuda:0: NVIDIA" not in self.call("--info"):
            self.skipTest("needs a GPU")
