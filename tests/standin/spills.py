"""Runs a script on the stand-in driver, and reads what ptxas said of each kernel."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The bytes of spill stores that are known, by family. Each of these kernels is held to
# a number of registers, so that its blocks fit. Any other spill fails.
KNOWN_SPILLS = {
    "attention_tiles": 72,
    "conv_tiles": 80,
    "matmul_dynamic": 12,
    "matmul_tiles": 68,
    "scan": 4,
    "scatter_sorted": 8,
    "sort_block": 148,
}
EVERY_FAMILY = Path(__file__).with_name("every_family.lua")


def family_of(entry):
    return re.search(r"Compiling entry function '(\w+)'", entry)[1]


def declared_families():
    sources = (Path(__file__).parents[2] / "runtime" / "cuda").rglob("*.c")
    tables = re.findall(
        r"KernelFamily \w+(?:\[\w*\])? =(.*?);", "".join(map(Path.read_text, sources)), re.S
    )
    return set(re.findall(r'"(\w+)"', "".join(tables))) - {"cluster_probe"}  # which is empty


def complaints(entry):
    family = family_of(entry)
    spilled = sum(int(count) for count in re.findall(r"(\d+) bytes spill stores", entry))
    if spilled > KNOWN_SPILLS.get(family, 0):
        yield f"{family} spills {spilled} bytes"
    for remark in re.findall(r"wgmma.* serialized.*", entry):
        yield f"{family}: {remark}"


def check(build, script, arch):
    """Returns the number of kernels, and the text of each failure."""
    with tempfile.NamedTemporaryFile("r") as log:
        settings = {
            "LD_LIBRARY_PATH": str(build / "tests" / "standin"),
            "LUNAFUSE_ARCH": "",
            "LUNAFUSE_COMPILER_LOG": log.name,
            "STANDIN_ARCH": str(arch),
        }
        done = subprocess.run(
            [build / "lunafuse", "--device", "cuda", script],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        entries = log.read().split("\f")[:-1]
    failures = [done.stderr] if done.returncode or not entries else []
    for entry in entries:
        instance = entry[entry.rindex("#include") :].split("ptxas ")[0].split("\n\n\n")[0]
        failures += [f"{complaint}\n{instance[:1500]}" for complaint in complaints(entry)]
    if script == EVERY_FAMILY and arch == 90:
        missed = declared_families() - set(map(family_of, entries))
        failures += [f"{script.name} does not reach {family}" for family in sorted(missed)]
    return len(entries), failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("script", nargs="?", default=EVERY_FAMILY)
    parser.add_argument("--arch", type=int, action="append")
    options = parser.parse_intermixed_args()
    architectures = options.arch or [90, 80, 75]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(
            pool.map(lambda arch: check(options.build, options.script, arch), architectures)
        )
    for arch, (count, failures) in zip(architectures, results, strict=True):
        for failure in failures:
            print(f"sm_{arch}: {failure}\n")
        print(f"sm_{arch}: {count} kernels, {len(failures)} failures")
    return any(failures for _, failures in results)


sys.exit(main())
