"""Holds runtime/cuda/abi/ to NVIDIA's headers.   test_cuda_abi.py COMPILER_OPTION..."""

import re
import subprocess
import sys
import unittest
from pathlib import Path

OPTIONS = sys.argv[1:]
del sys.argv[1:]
ABI = Path(__file__).parents[2] / "runtime" / "cuda" / "abi"
MEMBERS = {
    "CUlaunchAttribute": "id value value.cooperative value.programmaticStreamSerializationAllowed "
    "value.clusterDim.x value.clusterDim.y value.clusterDim.z",
    "CUlaunchConfig": "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ sharedMemBytes "
    "hStream attrs numAttrs",
    "CUtensorMap": "opaque",
}


def checks(text, result):
    """C that compiles after NVIDIA's header only if that declares the same as the text."""
    for name, value in re.findall(r"(\w+) = (-?\d+)", text):
        yield f'_Static_assert({name} == {value}, "{name}");'
    yield from re.findall(r"^(?:typedef|const char) [^{\n]*;", text, re.MULTILINE)
    for body, name in re.findall(r"^typedef struct \{(.*?)^\} (\w+);", text, re.M | re.S):
        yield f"typedef struct {{{body}}} Our{name};"
        yield f'_Static_assert(sizeof({name}) == sizeof(Our{name}), "{name}");'
        yield f'_Static_assert(_Alignof({name}) <= _Alignof(Our{name}), "{name}");'
        for member in MEMBERS[name].split():
            theirs, ours = f"offsetof({name}, {member})", f"offsetof(Our{name}, {member})"
            yield f'_Static_assert({theirs} == {ours}, "{member}");'
    for name, suffix, parameters in re.findall(r"X\((\w+), (\w*), (.*?)\)", text, re.DOTALL):
        if not name.startswith("cuProfiler"):  # their header is in a package of its own
            yield f"{result} (*our_{name})({parameters}) = {name}{suffix};"


class AbiTest(unittest.TestCase):
    def check(self, ours, theirs, result):
        def compiler(source):
            command = ["cc", *OPTIONS, "-fsyntax-only", "-Werror", "-Wenum-conversion", "-xc", "-"]
            source = f"#include <stddef.h>\n#include <cuda.h>\n#include <{theirs}>\n{source}\n\n"
            return subprocess.run(
                command, input=source, capture_output=True, text=True, check=False
            )

        if compiler("").returncode:
            self.skipTest(f"the toolkit lacks {theirs}")
        lines = list(checks((ABI / ours).read_text().replace("\\\n", " "), result))
        self.assertGreater(len(lines), 10)
        self.assertEqual(compiler("\n".join(lines)).stderr, "")

    def test_the_driver(self):
        self.check("driver.h", "cuda.h", "CUresult")

    def test_nvrtc(self):
        self.check("nvrtc.h", "nvrtc.h", "nvrtcResult")

    def test_cublas(self):
        self.check("cublas.h", "cublas_v2.h", "cublasStatus_t")


unittest.main()
