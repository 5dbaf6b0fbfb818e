"""Times `verify` on problems that need a polynomial invariant, a ranking or a recurrent set.

Usage: python -m benchmarks.invariants [SPEC...]
"""

import statistics
import sys
from pathlib import Path

import progverify
from benchmarks.common import print_table, read_expected_verdicts

DEFAULT_DIRECTORY = Path(__file__).parents[1] / "tests" / "data" / "invariants"
TIMEOUT = 20


def main():
    rows = []
    for path in list(map(Path, sys.argv[1:])) or sorted(DEFAULT_DIRECTORY.glob("*.spec")):
        expected = read_expected_verdicts(path.read_text())
        for result in progverify.verify(path, timeout=TIMEOUT):
            name = f"{path.stem}: {result.property}"
            rows.append(
                [
                    name,
                    expected[result.property],
                    str(result.verdict),
                    result.method,
                    result.seconds,
                ]
            )
    print_table(
        "Invariants and rankings", ["Property", "Expected", "Verdict", "Method", "Seconds"], rows
    )
    match_count = sum(row[1] == row[2] for row in rows)
    median = statistics.median(row[-1] for row in rows)
    print(f"\n{match_count} of {len(rows)} as expected; the median takes {median:.2f} s")


if __name__ == "__main__":
    main()
