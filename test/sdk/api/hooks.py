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

from records import ADMIN_TOKEN, EXAMPLES, TOKEN, Records

CLOSED_REGISTRY = "127.0.0.1:1/"

records = Records()
statuses: dict[str, collections.Counter[int]] = collections.defaultdict(collections.Counter)
calls: collections.Counter[str] = collections.Counter()
atexit.register(lambda: Path(os.environ["FUZZ_STATUSES"]).write_text(json.dumps(statuses)))


def mended(generated: Any, example: dict[str, Any], dice: random.Random, least: int) -> dict[str, Any]:
    """A request that works, with a few of the generated fields. All of them together would nearly always be refused."""
    fields = sorted(generated.items()) if isinstance(generated, dict) else []
    return example | dict(dice.sample(fields, min(len(fields), dice.randint(0, least))))


@schemathesis.hook
def before_call(_: schemathesis.HookContext, case: schemathesis.Case[Any], kwargs: dict[str, Any]) -> None:
    operation = case.operation.definition.raw
    name, path = operation["operationId"], case.operation.path
    own_method = case.method.upper() == case.operation.method.upper()
    positive = own_method and case.meta is not None and case.meta.generation.mode.is_positive
    calls[name] += positive
    first = positive and calls[name] == 1
    dice = random.Random(f"{name} {case.method} {sum(statuses[name].values())}")
    records.begin(name)

    if first or dice.random() < 0.9:
        case.path_parameters = records.parameters(path)
    if first or positive and dice.random() < 0.7:
        example, extra = EXAMPLES.get(name, {}), 0 if first else 2
        case.query = mended(case.query, dict(urllib.parse.parse_qsl(records.fill(example.get("query", "")))), dice, extra)
        case.headers = mended(dict(case.headers), {}, dice, extra)
        if case.media_type == "application/json":
            case.body = mended(case.body, json.loads(records.fill(example.get("body") or "{}")), dice, extra)
        elif case.media_type == "application/x-tar" and (first or dice.random() < 0.2):
            case.body = records.archive
    if isinstance(case.body, dict) and isinstance(image := case.body.get("image"), str):
        case.body["image"] = CLOSED_REGISTRY + image.removeprefix(CLOSED_REGISTRY)

    # A check of authentication leaves the token out, or sends a wrong one.
    for headers in (case.headers, kwargs.get("headers") or {}):
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            continue
        if operation.get("x-scope") == "admin":
            headers["Authorization"] = f"Bearer {ADMIN_TOKEN}"
        elif "x-scope" not in operation:
            headers["Authorization"] = f"Bearer {records.session(path)['attach']['token']}"


@schemathesis.hook
def after_call(_: schemathesis.HookContext, case: schemathesis.Case[Any], response: schemathesis.Response) -> None:
    if case.method.upper() == case.operation.method.upper():
        statuses[case.operation.definition.raw["operationId"]][response.status_code] += 1
        records.changed |= response.status_code < 300 and case.method.upper() != "GET"
