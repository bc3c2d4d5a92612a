"""Holds the includes to the layers in docs/architecture.md."""

import re
import unittest
from pathlib import Path

RUNTIME = Path(__file__).parents[2] / "runtime"
MAY_INCLUDE = {
    "core": set(),
    "cpu": {"core"},
    "cuda": {"core"},
    "graph": {"core"},
    "io": {"core"},
    "extension": set(),
    "bind": {"core", "graph", "io", "extension"},
    "embed": {"core", "graph", "io", "bind", "cpu", "cuda", "lunafuse.h"},
    "cli": {"lunafuse.h"},
    "python": {"lunafuse.h"},
    "include": set(),
}
# What only some layers may call.
RESERVED = {
    r"\bluaL?_\w+\(": {"bind", "embed"},
    r"(?<![\w.>])(signal|sigaction|_?exit|abort|setlocale|printf|puts|fprintf|perror)\(": {"cli"},
}


def sources():
    for path in RUNTIME.rglob("*.[ch]"):
        yield path, path.relative_to(RUNTIME).parts[0], re.sub(r"//.*", "", path.read_text())


class LayersTest(unittest.TestCase):
    def test_includes_point_downwards(self):
        for path, layer, text in sources():
            text = text.replace("io/dlpack_abi.h", "dlpack_abi.h")  # declares only DLPack's structs
            used = {name.split("/")[0] for name in re.findall(r'#include "(.+)"', text)}
            layers = used & {*MAY_INCLUDE, "lunafuse.h", ".."}
            self.assertEqual(layers - {layer} - MAY_INCLUDE[layer], set(), path)

    def test_only_the_upper_layers_call_lua_print_or_exit(self):
        for path, layer, text in sources():
            for pattern, allowed in RESERVED.items():
                if layer not in allowed:
                    self.assertIsNone(re.search(pattern, text.replace("format(printf", "")), path)


unittest.main()
