"""Shows each test program's closing lines from meson's log, and adds up their test cases."""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

# How cmocka, LuaUnit and unittest close, and what they and meson call each outcome.
CMOCKA = re.compile(r"^\[ +(PASSED|FAILED|SKIPPED) +\] (?:\S+: )?(\d+) test")
LUAUNIT = re.compile(r", (\d+) (success|failure|error|skipped)")
UNITTEST = re.compile(r"^Ran (\d+) tests? in \S+\s+((?:OK|FAILED).*)", re.MULTILINE)
PASSED = {"PASSED", "success", "OK", "EXPECTEDFAIL"}
SKIPPED = {"SKIPPED", "skipped", "SKIP"}


def outcome_of(word: str) -> str:
    return "passed" if word in PASSED else "skipped" if word in SKIPPED else "failed"


def counts_in(line: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for word, number in CMOCKA.findall(line):
        counts[outcome_of(word)] += int(number)
    for number, word in LUAUNIT.findall(line) if line.startswith("Ran ") else []:
        counts[outcome_of(word)] += int(number)
    return counts


def report(name: str, result: str, output: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in output.splitlines():
        if found := counts_in(line):
            print(f"{name}: {line}")
            counts += found
    for total, verdict in UNITTEST.findall(output):
        print(f"{name}: ran {total}: {verdict}")
        for word, number in re.findall(r"(\w+)=(\d+)", verdict):
            counts[outcome_of(word)] += int(number)
        counts["passed"] += max(int(total) - counts.total(), 0)
    # A program that crashed, or that counts nothing itself, is one case.
    outcome = outcome_of(result)
    if not counts or (outcome == "failed" and not counts["failed"]):
        print(f"{name}: {outcome}")
        counts[outcome] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="meson-logs/testlog.json")
    total: Counter[str] = Counter()
    for test in map(json.loads, parser.parse_args().log.read_text().splitlines()):
        total += report(test["name"], test["result"], f"{test['stdout']}\n{test.get('stderr', '')}")
    print(", ".join(f"{total[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped")))


if __name__ == "__main__":
    main()
