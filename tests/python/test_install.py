"""Installs the last commit in each supported way, and runs it with its source gone."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOUNDING = Path("experiments", "linear_relu.lua")
UNSET = ("LD_LIBRARY_PATH", "LUA_PATH", "LUA_CPATH", "DESTDIR", "PYTHONPATH")


def run(*command, cwd=None, **settings):
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=environment | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise AssertionError(f"{command} failed:\n{done.stdout}")
    return done.stdout


@unittest.skipUnless((ROOT / ".git").exists(), "needs a git checkout")
class InstallTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.source, self.prefix = self.folder / "clone", self.folder / "prefix é"
        run("git", "clone", "--quiet", "--depth", "1", ROOT.as_uri(), self.source)

    def set_up_build(self):
        options = ["--prefix", self.prefix, "-Dtests=disabled", "--buildtype=plain"]
        run("meson", "setup", "build", *options, cwd=self.source)

    def install(self):
        self.set_up_build()
        run("meson", "install", "-C", "build", cwd=self.source)
        shutil.rmtree(self.source)

    def check_founding_experiment(self, *command, **settings):
        self.assertRegex(run(*command, cwd=self.folder, **settings), r"fused.* pass")

    def test_from_a_clone(self):
        self.install()
        lunafuse, shared = self.prefix / "bin" / "lunafuse", self.prefix / "share"
        self.check_founding_experiment(lunafuse, shared / "lunafuse" / FOUNDING)
        self.assertIn("Example:", run(lunafuse, "-e", "lf.help(lf.fuse)"))
        self.assertIn("cpu: ", run(lunafuse, "--info"))
        version = run(lunafuse, "--version")
        code = "print('lunafuse ' .. require('lunafuse').version)"
        (modules,) = self.prefix.glob("lib*/lua/5.4")
        self.assertEqual(run("lua5.4", "-e", code, LUA_CPATH=f"{modules}/?.so"), version)
        for path in [
            "man/man1/lunafuse.1",
            "doc/lunafuse/tutorial.md",
            "lunafuse/types/tensor.lua",
        ]:
            self.assertTrue((shared / path).is_file(), path)

    def test_from_the_dist_archive(self):
        self.set_up_build()
        run("meson", "dist", "-C", "build", "--no-tests", cwd=self.source)
        (archive,) = self.source.glob("build/meson-dist/*.tar.xz")
        shutil.unpack_archive(archive, self.folder)
        shutil.rmtree(self.source)
        (self.source,) = self.folder.glob("lunafuse-*")
        self.install()
        script = self.prefix / "share" / "lunafuse" / FOUNDING
        self.check_founding_experiment(self.prefix / "bin" / "lunafuse", script)

    def test_as_a_rock(self):
        tree = self.folder / "rocks"
        run("luarocks", "--lua-version", "5.4", "--tree", tree, "make", cwd=self.source)
        script = shutil.copy(self.source / "scripts" / FOUNDING, self.folder)
        shutil.rmtree(self.source)
        self.check_founding_experiment("lua5.4", script, LUA_CPATH=f"{tree}/lib/lua/5.4/?.so")

    def test_as_a_wheel_from_a_git_url(self):
        # pip asks for a partial clone, and git never finishes one of a shallow repository.
        shutil.rmtree(self.source / ".git")
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in [["init"], ["add", "--all"], [*author, "commit", "--message", "test"]]:
            run("git", *words, cwd=self.source)
        run(sys.executable, "-m", "venv", self.prefix)
        python, url = self.prefix / "bin" / "python3", f"git+{self.source.as_uri()}"
        quickly = "--config-settings=setup-args=-Doptimization=0"
        run(python, "-m", "pip", "wheel", "--wheel-dir", self.folder, quickly, url)
        shutil.rmtree(self.source)
        (wheel,) = self.folder.glob("lunafuse-*-abi3-*.whl")
        run(python, "-m", "pip", "install", "--no-index", wheel)
        code = "import lunafuse; print(lunafuse.Runtime().eval('lf.eye(2) * 3').tolist())"
        self.assertEqual(run(python, "-c", code, cwd=self.folder), "[[3.0, 0.0], [0.0, 3.0]]\n")
        (package,) = self.prefix.glob("lib/*/site-packages/lunafuse")
        sources = {path.name for path in ROOT.glob("runtime/python/lunafuse/*.py*")} | {"py.typed"}
        self.assertEqual(sources - {path.name for path in package.iterdir()}, set())


unittest.main()
