"""The rule that finds the CUDA toolkit, on folders laid out as each kind of toolkit is."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]
FAKES = """
int nvrtcVersion(int *major, int *minor) { *major = MAJOR, *minor = 4; return 0; }
int cuDriverGetVersion(int *version) { *version = 1000 * MAJOR; return 0; }
"""
# Where each has NVRTC, and its headers.
NVIDIA = ("lib64", ["include/cuda_fp16.h", "include/cccl/cuda"])
CONDA = ("lib", ["targets/x86_64-linux/include/cuda_fp16.h"])
DEBIAN = (f"lib/{subprocess.getoutput('uname -m')}-linux-gnu", ["include/cuda_fp16.h"])
PIP_12 = ("cuda_nvrtc/lib", ["cuda_runtime/include/cuda.h", "cuda_cccl/include/cuda"])
PIP_13 = ("lib", ["include/cuda_fp16.h", "include/cccl/cuda"])


class ToolkitTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.base = Path(folder.name).resolve()
        cls.home = cls.base / "a [home]"
        for major in (12, 13):
            command = [
                "cc",
                "-shared",
                "-fPIC",
                f"-DMAJOR={major}",
                "-xc",
                "-o",
                f"{major}.so",
                "-",
            ]
            subprocess.run(command, input=FAKES, text=True, cwd=cls.base, check=True)
        places = [
            f'-DTOOLKIT_{name}="{cls.home / name}"' for name in ("OPTION", "OF_BUILD", "USUAL")
        ]
        sources = [f"runtime/core/{name}.c" for name in ("status", "text", "toolkit")]
        command = ["cc", "-D_GNU_SOURCE", "-Iruntime", "scripts/support/report_toolkit.c", *sources]
        subprocess.run([*command, *places, "-o", cls.base / "report", "-ldl"], cwd=ROOT, check=True)

    def setUp(self):
        self.package = self.home / "env/lib/python3.12/site-packages/lunafuse"
        self.package.mkdir(parents=True)
        self.addCleanup(shutil.rmtree, self.home)
        shutil.copy(self.base / "report", self.package / "_core.report")
        self.use_driver(13)

    def use_driver(self, major):
        shutil.copy(self.base / f"{major}.so", self.home / "libcuda.so.1")

    def toolkit(self, name, layout=NVIDIA, major=13):
        root = self.home / name
        for file in ["bin/nvcc", f"{layout[0]}/empty", *layout[1]]:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).touch()
        shutil.copy(self.base / f"{major}.so", root / layout[0] / f"libnvrtc.so.{major}")
        return root

    def find(self, libraries="", **settings):
        settings["LD_LIBRARY_PATH"] = f"{self.home}:{libraries}"
        command = [self.package / "_core.report"]
        done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
        self.passed_over = done.stderr
        return done.stdout.splitlines()

    def test_each_place_is_taken_in_its_turn(self):
        wheels = self.package.parent / "nvidia"
        places = [
            ("OPTION", NVIDIA, 12, "-Dtoolkit_path"),
            ("home", NVIDIA, 13, "CUDA_HOME"),
            ("path", NVIDIA, 12, "nvcc on the PATH"),
            ("conda", CONDA, 12, "CONDA_PREFIX"),
            (wheels / "cu13", PIP_13, 13, "pip's wheels"),
            (wheels, PIP_12, 12, "pip's wheels"),
            ("env", CONDA, 13, "Python's prefix"),
            ("OF_BUILD", CONDA, 13, "found by the build"),
            ("USUAL", NVIDIA, 13, "the usual place"),
            ("usr", DEBIAN, 13, "the library path"),
        ]
        roots = [self.toolkit(*place[:3]) for place in places]
        settings = {
            "CUDA_HOME": roots[1],
            "PATH": f"/none::{roots[2]}/bin",
            "CONDA_PREFIX": roots[3],
        }
        for root, (_, (libraries, headers), major, how) in zip(roots, places, strict=True):
            folders = [str((root / header).parent) for header in headers]
            found = self.find(roots[-1] / DEBIAN[0], **settings)
            self.assertEqual(found, [str(root), how, *folders])
            (root / libraries / f"libnvrtc.so.{major}").unlink()

    def test_one_that_cannot_serve_is_passed_over_with_the_reason(self):
        self.use_driver(12)
        damaged, newer = self.toolkit("OPTION", major=12), self.toolkit("new")
        (damaged / "lib64/libnvrtc.so.12").write_text("damaged")
        old = self.toolkit("old")
        (old / "lib64/libnvrtc.so.13").rename(old / "lib64/libnvrtc.so.11.2")
        good = self.toolkit("good", CONDA, 12)
        found = self.find(CUDA_HOME=newer, PATH=f"{old}/bin", CONDA_PREFIX=good)
        self.assertEqual(found[0], str(good))
        self.assertRegex(
            self.passed_over,
            r"\(-Dtoolkit_path\) .*too short; .*\(CUDA_HOME\) is newer than the NVIDIA driver; "
            r".*\(nvcc on the PATH\) has no NVRTC of CUDA 12",
        )

    def test_lunafuse_toolkit_allows_no_other(self):
        self.toolkit("OPTION")
        chosen = self.toolkit("chosen", PIP_12, 12)
        self.assertEqual(self.find(LUNAFUSE_TOOLKIT=chosen)[0], str(chosen))
        self.assertEqual(self.find(LUNAFUSE_TOOLKIT=self.home / "none"), [])
        self.assertEqual(self.find(LUNAFUSE_TOOLKIT="x" * 50000), [])

    def test_nvcc_may_be_a_link(self):
        root = self.toolkit("real")
        (self.home / "nvcc").symlink_to(root / "bin/nvcc")
        self.assertEqual(self.find(PATH=f"{'x' * 50000}:{self.home}")[0], str(root))

    def test_meson_refuses_a_wrong_toolkit_path(self):
        command = ["meson", "setup", self.home / "build", ROOT, f"-Dtoolkit_path={self.base}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertRegex(done.stdout, "ERROR.*toolkit_path is wrong.*has no NVRTC")


unittest.main()
