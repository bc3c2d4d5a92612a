"""Builds and runs scripts/hosts against the installed library.   test_hosts.py BUILD_FOLDER"""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import tiny_bert

BUILD = sys.argv.pop(1)
HOSTS = Path(__file__).parents[2] / "scripts" / "hosts"
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "api-v1"

OWN_STATE = """#include <lauxlib.h>
#include <lualib.h>
#include <lunafuse.h>
int tiling_init, storage_release; /* names that the library uses inside */
int main(void) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  luaL_requiref(L, "lf", luaopen_lunafuse, 1);
  int failed = luaL_dostring(L, "print(lf.ones{3}:sum():item())");
  lua_close(L);
  return failed;
}
"""


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


class HostsTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        shell(f"meson install -C '{BUILD}' --no-rebuild --quiet --destdir {folder.name}")
        os.chdir(folder.name)
        cls.libraries = next(Path.cwd().rglob("liblunafuse.a")).parent
        prefix = next(Path.cwd().rglob("lunafuse.h")).parents[1]
        os.environ["PKG_CONFIG_PATH"] = str(cls.libraries / "pkgconfig")
        os.environ["LD_LIBRARY_PATH"] = f"{cls.libraries}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        query = f"pkg-config --define-variable=prefix={prefix} --cflags --libs lunafuse"
        cls.flags = shell(query).strip() + " -Wall -Wextra -pedantic -Werror"
        cls.static_flags = (
            shell(query + " --static").strip().replace("-llunafuse", "-l:liblunafuse.a")
        )

    def test_only_public_names_are_exported(self):
        for names in ["--dynamic liblunafuse.so.0", "--extern-only liblunafuse.a"]:
            lines = shell(f"cd {self.libraries} && nm --defined-only {names}").splitlines()
            symbols = [line.split()[2] for line in lines if len(line.split()) == 3]
            self.assertIn("lf_open", symbols)
            self.assertEqual([s for s in symbols if not s.startswith("lf_")], ["luaopen_lunafuse"])

    def test_the_minimal_host_in_c99_shared_and_static(self):
        for flags in [self.flags, self.static_flags]:
            self.assertEqual(
                shell(f"cc -std=c99 '{HOSTS}/minimal.c' {flags} && ./a.out"), "0 1 2.5 4, sum 7.5\n"
            )

    def test_a_host_of_version_1_runs_with_its_own_header_and_with_this_one(self):
        for header in [f"-I'{VERSION_1}'", ""]:
            build = f"cc -std=c99 '{VERSION_1}/host.c' {header} {self.flags}"
            self.assertEqual(shell(build + " && ./a.out"), "ok 5 6 12\n")
            self.assertEqual("lf_open_version" in shell("nm a.out"), not header)

    def test_a_host_with_its_own_lua_state(self):
        Path("own.c").write_text(OWN_STATE)
        build = f"cc own.c {self.static_flags} $(pkg-config --cflags lua5.4)"
        self.assertEqual(shell(build + " && ./a.out"), "3.0\n")

    def test_the_search_host_ranks_as_numpy_does(self):
        weights = tiny_bert.save(Path("model"))
        texts = list(tiny_bert.TOKENS)
        Path("texts").write_text("\r\n\r\n".join(texts), "utf-8-sig")
        shell(f"cc -std=c99 '{HOSTS}/search/search.c' {self.flags} -o search")
        lines = shell(f"echo '{texts[2]}' | ./search '{HOSTS}/search' model texts").splitlines()
        vectors = [tiny_bert.embed(weights, text) for text in texts]
        ranked = sorted(zip([v @ vectors[2] for v in vectors], texts, strict=True), reverse=True)
        for line, (similarity, text) in zip(lines, ranked[:3], strict=True):
            self.assertAlmostEqual(float(line.split()[0]), similarity, delta=1e-4)
            self.assertEqual(line.split(" ", 1)[1].lstrip("\ufeff"), text)

    def test_the_frame_loop_reloads_and_keeps_the_last_good_script(self):
        on_gpu = os.environ.get("LUNAFUSE_DEVICE") == "cuda"
        compiler = "nvcc -DON_GPU" if on_gpu else "c++"
        flags = self.flags.split(" -Wall")[0] if on_gpu else self.flags
        shell(f"{compiler} -std=c++17 '{HOSTS}/frame_loop.cpp' {flags} -o frames")
        script, pipe = Path("step.lua"), subprocess.PIPE
        with subprocess.Popen(
            ["./frames", script], stdin=pipe, stdout=pipe, stderr=pipe, text=True
        ) as host:

            def height_after(frames, source, saved_at):
                script.write_text(source)
                os.utime(script, (saved_at, saved_at))
                print(frames, file=host.stdin, flush=True)
                return float(host.stdout.readline())

            fallen = height_after(1, (HOSTS / "particles.lua").read_text(), 1)
            self.assertAlmostEqual(fallen, -10 / 64**2, places=6)
            self.assertAlmostEqual(
                height_after(3, "function step(p) p:copy(p + 1) end", 2), 3, places=1
            )
            self.assertAlmostEqual(height_after(2, "function step(", 3), 5, places=1)
            self.assertAlmostEqual(
                height_after(2, "function step(p) p:fill(99) error 'no' end", 4), 7, places=1
            )
            self.assertEqual(host.communicate()[1].count("keeping the old script"), 2)
        self.assertEqual(host.returncode, 0)


unittest.main()
