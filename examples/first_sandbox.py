#!/usr/bin/env python3
"""Create a sandbox, run two commands in it, and delete it, with nothing but Python's standard library.

    sudo bin/hutch serve &
    HUTCH_TOKEN=$(sudo cat /var/lib/hutch/admin-token) python3 examples/first_sandbox.py
"""

from __future__ import annotations

import base64
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from http.client import HTTPResponse
from typing import Any

URL = os.environ.get("HUTCH_URL", "http://127.0.0.1:8080")
TOKEN = os.environ.get("HUTCH_TOKEN", "")


def send(method: str, path: str, token: str, body: object = None) -> HTTPResponse:
    request = urllib.request.Request(
        urllib.parse.urljoin(URL, path),
        method=method,
        data=None if body is None else json.dumps(body).encode(),
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Prefer": "wait=30"},
    )
    try:
        response: HTTPResponse = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as refusal:
        failure = json.load(refusal)
        sys.exit(f"{method} {path}: {failure.get('error', failure)['message']}")  # a stream nests its error
    except urllib.error.URLError as failure:
        sys.exit(f"cannot reach {URL} ({failure.reason}): is `hutch serve` running?")
    return response


def call(method: str, path: str, body: object = None) -> Any:
    with send(method, path, TOKEN, body) as response:
        return json.load(response)


def finish(accepted: Any) -> None:
    """Wait for an operation. With `Prefer: wait` it has nearly always ended already."""
    operation = accepted.get("operation")
    while operation is None or operation["completed_at"] is None:
        operation = call("GET", f"/v1/operations/{accepted['operation_id']}")
    if operation["state"] != "succeeded":
        sys.exit(f"{operation['kind']}: {operation['progress_message']}")


def run(sandbox: str, *argv: str) -> int:
    """Run a command, pass its output on as it comes, and return its exit code."""
    attach = call("POST", f"/v1/sandboxes/{sandbox}/commands", {"command": argv, "timeout": "60s"})["attach"]
    # Opening the stream starts the command. The stream takes its own token, which is good for nothing else.
    with send("GET", attach["events_url"], attach["token"]) as stream:
        for line in stream:
            if not line.startswith(b"data:"):
                continue
            event = json.loads(line[len(b"data:") :])
            if event["type"] in ("stdout", "stderr"):
                # Bytes, not text: a piece may end in the middle of a character.
                output = sys.stdout if event["type"] == "stdout" else sys.stderr
                output.buffer.write(base64.b64decode(event["data_base64"]))
                output.buffer.flush()
            elif event["type"] == "process_exited":
                return int(event["exit_code"])
            elif event["type"] == "error":
                sys.exit(event["message"])
    sys.exit("the stream ended before the command did")


def main() -> int:
    # The lifetime deletes the sandbox even if this program is killed.
    accepted = call("POST", "/v1/sandboxes", {"template": "base", "lifetime": "10m"})
    finish(accepted)
    sandbox = accepted["sandbox_id"]
    try:
        described = call("GET", f"/v1/sandboxes/{sandbox}")
        print(f"{sandbox} is {described['state']} on {described['runtime']} ({described['isolation']})", flush=True)
        # Commands in one sandbox share its files.
        return run(sandbox, "sh", "-c", "echo 'print(6 * 7)' > answer.py") or run(sandbox, "python", "answer.py")
    finally:
        finish(call("DELETE", f"/v1/sandboxes/{sandbox}"))
        print(f"{sandbox} is deleted")


if __name__ == "__main__":
    sys.exit(main())
