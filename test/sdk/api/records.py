"""A live sandbox, snapshot, token and so on, for the parameters of the API's paths."""

from __future__ import annotations

import io
import itertools
import json
import os
import re
import tarfile
from typing import Any

import requests

URL, TOKEN, ADMIN_TOKEN = os.environ["FUZZ_URL"], os.environ["FUZZ_TOKEN"], os.environ["FUZZ_ADMIN_TOKEN"]
# By operation ID, a query and a body that the route would take.
EXAMPLES: dict[str, dict[str, str]] = json.loads(os.environ["FUZZ_EXAMPLES"])
INTERPRETER = {"template": "code-interpreter", "runtime": os.environ["FUZZ_INTERPRETER_RUNTIME"]}
PARAMETER = re.compile(r"\{(\w+)\}")

http = requests.Session()
PATHS: dict[str, Any] = http.get(f"{URL}/openapi.json").json()["paths"]


def call(method: str, path: str, body: Any = None) -> Any:
    """The reply, or None for a refusal."""
    token = ADMIN_TOKEN if path.startswith("/projects") else TOKEN
    reply = http.request(method, f"{URL}/v1{path}", json=body, headers={"Authorization": f"Bearer {token}", "Prefer": "wait=120"})
    assert reply.status_code < 500, f"{method} {path}: {reply.text}"
    return reply.json() if reply.ok else None


def make(method: str, path: str, body: object) -> Any:
    made = call(method, path, body)
    assert made is not None, f"{method} {path} was refused"
    return made


# Schemathesis finds these in replies, and would end its own run with them.
IDENTITY = make("GET", "/identity", None)
OWN_RECORDS = (IDENTITY["token"]["id"], IDENTITY["project"]["id"], IDENTITY["project"]["name"])


def furnish(record: str) -> bool:
    """Gives a record that has files the one that the examples name."""
    call("POST", f"{record}/files:remove", {"path": "a", "recursive": True})
    return call("POST", f"{record}/files:write", {"path": "a", "data_base64": "YQ=="}) is not None


def pack(name: str, content: bytes) -> bytes:
    packed, entry = io.BytesIO(), tarfile.TarInfo(name)
    entry.size = len(content)
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


# It serves as a tree, a root file system, and a build's context.
ARCHIVE = pack("Dockerfile", b"FROM base\nENV A=b\n")


class Records:
    """Makes each record when it is first needed, and again for the next operation if this one may have spoilt it."""

    def __init__(self) -> None:
        self.changed = False
        self.operation = ""
        self.kind: dict[str, str] = {}
        self.creation: Any = None
        self.as_created: Any = None
        self.made: dict[str, Any] = {}
        self.numbers = itertools.count()

    def begin(self, operation: str, path: str) -> None:
        """Frees the quota, so that an operation does not fail for what the one before it made."""
        last, self.operation = self.operation, operation
        kind = INTERPRETER if re.search("/code$|/contexts", path) else {"template": "base"}
        if last == operation or not self.changed and kind == self.kind:
            return
        self.changed, self.made, last_kind, self.kind = False, {}, self.kind, kind
        if self.creation and (kind != last_kind or not self.is_sound()):
            self.creation = None
        for collection in (name for name in ("/sandboxes", "/snapshots", "/volumes", "/webhooks") if name in PATHS):
            for record in make("GET", collection, None)["data"]:
                if not self.creation or record["id"] != self.creation["sandbox_id"]:
                    call("DELETE", f"{collection}/{record['id']}")

    def is_sound(self) -> bool:
        now = call("GET", self.sandbox()) or {}
        same = all(now.get(key) == self.as_created.get(key) for key in ("state", "deadline", "idle_timeout", "auto_lifecycle"))
        return same and furnish(self.sandbox())

    def sandbox(self) -> str:
        if self.creation is None:
            policy = {"egress": {"default_action": "deny"}}
            self.creation = make("POST", "/sandboxes", self.kind | {"network_policy": policy})
            self.as_created = make("GET", self.sandbox(), None)
            assert furnish(self.sandbox())
        return f"/sandboxes/{self.creation['sandbox_id']}"

    def session(self, path: str) -> Any:
        kind = "port" if path.endswith("/proxy") else "ended" if path.startswith("/sessions/") else "running"
        if kind not in self.made:
            argv = {"port": ["python", "-m", "http.server", "8000"], "ended": ["echo", "a"], "running": ["sleep", "600"]}[kind]
            self.made[kind] = make("POST", f"{self.sandbox()}/process-sessions", {"command": argv, "detach": True})
            if kind == "port":
                self.made[kind] = make("POST", f"{self.sandbox()}/port-sessions", {"port": 8000})
                attach = self.made[kind]["attach"]
                while not http.get(URL + attach["url"], headers={"Authorization": f"Bearer {attach['token']}"}).ok:
                    assert next(self.numbers) < 100_000, "the guest's server does not answer"
        return self.made[kind]

    def parameters(self, path: str) -> dict[str, str]:
        return {found[1]: self.identify(found[1], path[: found.start() - 1], path) for found in PARAMETER.finditer(path)}

    def fill(self, text: str) -> str:
        """Completes an example, in which a name is a template's."""
        return PARAMETER.sub(lambda found: "base" if found[1] == "name" else self.identify(found[1], "", ""), text)

    def identify(self, parameter: str, collection: str, path: str) -> str:
        if parameter in ("sandbox_id", "operation_id"):
            self.sandbox()
            return str(self.creation[parameter])
        if parameter in ("session_id", "process_id"):
            return str(self.session(path)["id"])
        key = collection if parameter == "name" else parameter
        if key not in self.made:
            self.made[key] = self.create(parameter, collection)
        return str(self.made[key])

    def create(self, parameter: str, collection: str) -> str:
        name = f"made-{next(self.numbers)}"
        if parameter == "snapshot_id":
            return str(make("POST", f"{self.sandbox()}/snapshots", {})["snapshot_id"])
        if parameter == "build_id":
            built = http.post(f"{URL}/v1/builds?name={name}", data=ARCHIVE, headers={"Authorization": f"Bearer {TOKEN}"})
            return built.headers["Hutch-Build-Id"]
        if collection == "/templates":
            return str(make("POST", f"/templates/{name}:tag", {"source": "base"})["name"])
        if collection == "/secrets":
            return str(make("PUT", f"/secrets/{name.replace('-', '_')}", {"value": "a value"})["name"])
        # Any other kind is made as its collection's example shows.
        operation = PATHS.get(collection, {}).get("post", {}).get("operationId")
        body = json.loads(self.fill(EXAMPLES.get(operation, {}).get("body") or "{}"))
        made = call("POST", collection.format_map(self.parameters(collection)), body | {"name": name} if "name" in body else body) or {}
        identifier = str(made.get("name" if parameter == "name" else "id", name))
        if f"{collection}/{{{parameter}}}/files:write" in PATHS:
            furnish(f"{collection}/{identifier}")
        return identifier
