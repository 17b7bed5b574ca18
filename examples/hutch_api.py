"""What the examples share: calls of hutch's HTTP API, with nothing but Python's standard library."""

from __future__ import annotations

import base64
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any

URL = os.environ.get("HUTCH_URL", "http://127.0.0.1:8080")


class Refused(Exception):
    """The server's message, which says why."""


@dataclass
class Hutch:
    token: str = os.environ.get("HUTCH_TOKEN", "")

    def send(self, method: str, path: str, body: object = None) -> HTTPResponse:
        request = urllib.request.Request(
            urllib.parse.urljoin(URL, path),
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json", "Prefer": "wait=30"},
        )
        try:
            response: HTTPResponse = urllib.request.urlopen(request, timeout=300)
        except urllib.error.HTTPError as refusal:
            failure = json.load(refusal)
            raise Refused(failure.get("error", failure)["message"]) from None  # a stream nests its error
        except urllib.error.URLError as failure:
            raise SystemExit(f"cannot reach {URL} ({failure.reason}): is `hutch serve` running?") from None
        return response

    def call(self, method: str, path: str, body: object = None) -> Any:
        with self.send(method, path, body) as response:
            return json.load(response)

    def change(self, method: str, path: str, body: object = None) -> Any:
        """A call that starts an operation, such as a create. This waits for its end."""
        accepted = self.call(method, path, body)
        operation = accepted.get("operation")
        while operation is None or operation["completed_at"] is None:
            operation = self.call("GET", f"/v1/operations/{accepted['operation_id']}")
        if operation["state"] != "succeeded":
            raise Refused(operation["progress_message"])
        return accepted

    @contextmanager
    def sandbox(self) -> Iterator[str]:
        """The ID of one with no network. Its lifetime deletes it even if this program is killed."""
        sandbox = self.change("POST", "/v1/sandboxes", {"template": "base", "lifetime": "10m"})["sandbox_id"]
        try:
            yield sandbox
        finally:
            self.delete(sandbox)

    def delete(self, sandbox: str) -> None:
        self.change("DELETE", f"/v1/sandboxes/{sandbox}")

    def write(self, sandbox: str, path: str, text: str) -> None:
        data = base64.b64encode(text.encode()).decode()
        self.call("POST", f"/v1/sandboxes/{sandbox}/files:write", {"path": path, "data_base64": data, "parents": True})

    def shell(self, sandbox: str, script: str) -> tuple[int, str]:
        """The exit code, and the end of stdout and stderr together."""
        command = {"command": ["sh", "-c", script], "timeout": "60s"}
        attach = self.call("POST", f"/v1/sandboxes/{sandbox}/commands", command)["attach"]
        output = b""
        with Hutch(attach["token"]).send("GET", attach["events_url"]) as stream:
            for event in (json.loads(line[len(b"data:") :]) for line in stream if line.startswith(b"data:")):
                if event["type"] in ("stdout", "stderr"):
                    output = (output + base64.b64decode(event["data_base64"]))[-16_384:]
                elif event["type"] == "process_exited":
                    return event["exit_code"], output.decode(errors="replace")
                elif event["type"] == "error":
                    raise Refused(event["message"])
        raise Refused("the stream ended before the command did")
