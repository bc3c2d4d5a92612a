"""Shows each test program's closing lines from meson's log, and adds up their test cases."""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

# How cmocka and LuaUnit close.
COUNTS = {
    "passed": r"^\[  PASSED  \] (\d+) test|^Ran .* (\d+) success",
    "failed": r"^\[  FAILED  \] (?:\S+ )?(\d+) test|^Ran .* (\d+) fail(?:.* (\d+) error)?",
    "skipped": r"^\[  SKIPPED \] (?:\S+ )?(\d+) test|^Ran .* (\d+) skipped",
}
OUTCOMES = {"OK": "passed", "EXPECTEDFAIL": "passed", "SKIP": "skipped"}


def counts_in(line: str) -> Counter[str]:
    matches = {outcome: re.search(pattern, line) for outcome, pattern in COUNTS.items()}
    return Counter({o: sum(map(int, m.groups("0"))) for o, m in matches.items() if m})


def report(name: str, result: str, output: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for line in output.splitlines():
        if found := counts_in(line):
            print(f"{name}: {line}")
            counts += found
    # A program that crashed, or that counts nothing itself, is one case.
    outcome = OUTCOMES.get(result, "failed")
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
    print(", ".join(f"{total[outcome]} {outcome}" for outcome in COUNTS))


if __name__ == "__main__":
    main()
