#!/usr/bin/env python3
"""Grade untrusted programs, several at once. Each has a sandbox of its own, with limits and no network."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from hutch_api import Hutch, Refused

# The task is to add numbers up. The answer is compared here, so no submission can read it.
INPUT, ANSWER = "3 4 35\n", "42"

SUBMISSIONS = {
    "right": "print(sum(map(int, input().split())))",
    "wrong": "print(max(map(int, input().split())))",
    "crashes": "print(1 / 0)",
    "spins": "while True: pass",
    "hoards": "hoard = []\nwhile True: hoard.append(b'x' * 2**20)",
    "forks": "import os, time\nfor _ in range(6): os.fork()\ntime.sleep(60)",
    "floods": "while True: print('42')",
    "phones": "import socket\nsocket.create_connection(('answers.example', 443))",
}


def grade(source: str) -> str:
    run = {
        "files": [{"path": "main.py", "text": source}],
        "command": ["python", "main.py"],
        "stdin": INPUT,
        "timeout": "60s",
        "limits": {"cpu_time": "3s", "memory_mib": 128, "processes": 4, "output_bytes": 65536},
        # Root in the guest could lift the limits.
        "no_new_privileges": True,
    }
    try:
        result = Hutch().call("POST", "/v1/run", run)
    except Refused as refusal:
        return f"not graded: {refusal}"
    if reason := result.get("exit_reason"):
        return f"over a limit: {reason}"
    if result.get("egress_denied"):
        return "tried to use the network"
    if result["exit_code"] != 0:
        return f"failed with exit code {result['exit_code']}"
    # stdout is None if it is not UTF-8.
    return "accepted" if (result["stdout"] or "").strip() == ANSWER else "wrong answer"


def main() -> None:
    with ThreadPoolExecutor(max_workers=4) as pool:
        for name, verdict in zip(SUBMISSIONS, pool.map(grade, SUBMISSIONS.values()), strict=True):
            print(f"{name}: {verdict}")


if __name__ == "__main__":
    main()
