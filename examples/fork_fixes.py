#!/usr/bin/env python3
"""Try several fixes at once: prepare one sandbox, fork it, and test one fix in each copy."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from hutch_api import Hutch

BUGGY = "def median(xs): return xs[len(xs) // 2]"
TESTS = """from stats import median
assert median([3, 1, 2]) == 2, "it does not sort"
assert median([1, 2, 3, 4]) == 2.5, "it does not average"
"""
# As a model might propose them.
FIXES = {
    "sort": "def median(xs): return sorted(xs)[len(xs) // 2]",
    "average": "def median(xs): return (xs[len(xs) // 2] + xs[~(len(xs) // 2)]) / 2",
    "both": "def median(xs): xs = sorted(xs); return (xs[len(xs) // 2] + xs[~(len(xs) // 2)]) / 2",
}

hutch = Hutch()


def test(sandbox: str) -> str:
    exit_code, output = hutch.shell(sandbox, "python -B test_stats.py")
    return "passes" if exit_code == 0 else "fails: " + output.strip().rpartition("\n")[2]


def try_fix(copy: str, source: str) -> str:
    try:
        hutch.write(copy, "stats.py", source)
        return test(copy)
    finally:
        hutch.delete(copy)


def main() -> None:
    with hutch.sandbox() as original:
        # Whatever is slow goes here, once: each copy gets the files, and the running processes too.
        hutch.write(original, "stats.py", BUGGY)
        hutch.write(original, "test_stats.py", TESTS)

        copies = hutch.change("POST", f"/v1/sandboxes/{original}:fork", {"count": len(FIXES)})["copy_ids"]
        with ThreadPoolExecutor() as pool:
            outcomes = dict(zip(FIXES, pool.map(try_fix, copies, FIXES.values()), strict=True))
        for name, outcome in outcomes.items():
            print(f"the fix '{name}' {outcome}")

        print("the original, which no copy has touched,", test(original))
        if winner := next((name for name, outcome in outcomes.items() if outcome == "passes"), None):
            hutch.write(original, "stats.py", FIXES[winner])
            print(f"the original, with '{winner}',", test(original))


if __name__ == "__main__":
    main()
