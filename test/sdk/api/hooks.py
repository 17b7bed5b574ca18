"""Hooks that take schemathesis past 404 and the first check of a body, and count how far it got."""

from __future__ import annotations

import atexit
import collections
import json
import os
import random
import urllib.parse
from pathlib import Path
from typing import Any

import schemathesis
from records import ADMIN_TOKEN, ARCHIVE, EXAMPLES, OWN_RECORDS, TOKEN, Records
from requests.structures import CaseInsensitiveDict

# By a body's field, the test's own server that it is to lead to.
OWN_HOSTS = {"image": os.environ["FUZZ_REGISTRY"] + "/", "url": os.environ["FUZZ_RECEIVER"] + "/"}

records = Records()
statuses: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
calls: collections.Counter[str] = collections.Counter()
atexit.register(lambda: Path(os.environ["FUZZ_STATUSES"]).write_text(json.dumps(statuses)))


@schemathesis.serializer("application/x-tar")
def as_archive(_: schemathesis.SerializationContext, value: Any) -> bytes:
    """Schemathesis would take any bytes from a hook as a breach of the schema, so the hook gives a length of the archive."""
    return ARCHIVE[: int(value)] if isinstance(value, str) and value.isascii() and value.isdigit() else ascii(value).encode()


@schemathesis.auth()
class ProjectToken:
    def get(self, case: schemathesis.Case[Any], context: schemathesis.AuthContext) -> str:
        return TOKEN

    def set(self, case: schemathesis.Case[Any], data: str, context: schemathesis.AuthContext) -> None:
        case.headers["Authorization"] = f"Bearer {data}"


@schemathesis.hook
def before_load_schema(_: schemathesis.HookContext, document: dict[str, Any]) -> None:
    """Has the JSON within each server-sent event checked too, for which OpenAPI 3.0 has no keyword."""
    for operation in (operation for item in document["paths"].values() for operation in item.values()):
        for response in operation["responses"].values():
            data = response.get("content", {}).get("text/event-stream", {}).get("schema", {}).get("properties", {}).get("data", {})
            if "x-content-schema" in data:
                data.update(contentMediaType="application/json", contentSchema=data.pop("x-content-schema"))


def mended(generated: Any, example: dict[str, Any], dice: random.Random, most: int) -> dict[str, Any]:
    """A request that works, with a few of the generated fields. All of them together would nearly always be refused."""
    fields = sorted(generated.items()) if isinstance(generated, dict) else []
    return example | dict(dice.sample(fields, min(len(fields), dice.randint(0, most))))


@schemathesis.hook
def before_call(_: schemathesis.HookContext, case: schemathesis.Case[Any], kwargs: dict[str, Any]) -> None:
    operation = case.operation.definition.raw
    name, path = operation["operationId"], case.operation.path
    own_method = case.method.upper() == case.operation.method.upper()
    positive = own_method and case.meta is not None and case.meta.generation.mode.is_positive
    calls[name] += positive
    first = positive and calls[name] == 1
    dice = random.Random(f"{name} {case.method} {sum(statuses[name].values())}")
    records.begin(name, path)

    if first or dice.random() < 0.9 or any(value in OWN_RECORDS for value in case.path_parameters.values()):
        case.path_parameters = records.parameters(path)
    if first or positive and dice.random() < 0.7:
        example, extra = EXAMPLES.get(name, {}), 0 if first else 2
        case.query = mended(case.query, dict(urllib.parse.parse_qsl(records.fill(example.get("query", "")))), dice, extra)
        case.headers = CaseInsensitiveDict(mended(dict(case.headers), {"Authorization": case.headers.get("Authorization")}, dice, extra))
        if case.media_type == "application/json":
            case.body = mended(case.body, json.loads(records.fill(example.get("body") or "{}")), dice, extra)
        elif case.media_type == "application/x-tar":
            case.body = str(len(ARCHIVE) if first else dice.randrange(2048))
    # No generated name may lead the server to another host than the test's.
    for field, host in OWN_HOSTS.items():
        if isinstance(case.body, dict) and isinstance(address := case.body.get(field), str):
            case.body[field] = host + address.removeprefix(host)

    # A check of authentication leaves the token out, or sends a wrong one.
    if case.headers.get("Authorization") == f"Bearer {TOKEN}":
        if operation.get("x-scope") == "admin":
            case.headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        elif "x-scope" not in operation:
            case.headers["Authorization"] = f"Bearer {records.session(path)['attach']['token']}"


@schemathesis.hook
def after_call(_: schemathesis.HookContext, case: schemathesis.Case[Any], response: schemathesis.Response) -> None:
    if case.method.upper() == case.operation.method.upper():
        statuses[case.operation.definition.raw["operationId"]][response.status_code] += 1
        records.changed |= response.status_code < 300 and case.method.upper() != "GET"
