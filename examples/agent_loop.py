#!/usr/bin/env python3
"""An agent's tool loop. The application makes a sandbox, and the loop gets a token for that one alone."""

from __future__ import annotations

import json
from typing import Any

from hutch_api import Hutch, Refused

Message = dict[str, Any]

RECORDED_TURNS: list[Message] = [
    {"tool": "write_file", "path": "primes.py", "text": "print(sum(all(n % d for d in range(2, n)) for n in range(2, 100)))"},
    {"tool": "write_file", "path": "/etc/motd", "text": "I was here"},
    {"tool": "shell", "script": "python primes.py"},
]


def ask_model(messages: list[Message]) -> Message:
    """YOUR MODEL GOES HERE: send it the messages and the two tools, and return its tool call or its answer.

    This stand-in plays recorded turns back, and then repeats the last result.
    """
    turn = sum(message["role"] == "tool" for message in messages)
    return RECORDED_TURNS[turn] if turn < len(RECORDED_TURNS) else {"answer": messages[-1]["content"]["output"].strip()}


def use_tool(agent: Hutch, sandbox: str, call: Message) -> Message:
    """A refusal is a result too, since the model can often work around it."""
    try:
        if call["tool"] == "shell":
            exit_code, output = agent.shell(sandbox, call["script"])
            return {"exit_code": exit_code, "output": output}
        if call["tool"] == "write_file":
            agent.write(sandbox, call["path"], call["text"])
            return {"written": call["path"]}
        return {"error": "there is no such tool"}
    except Refused as refusal:
        return {"error": str(refusal)}


def solve(agent: Hutch, sandbox: str, task: str, max_turns: int = 20) -> str:
    messages: list[Message] = [{"role": "user", "content": task}]
    for _ in range(max_turns):
        reply = ask_model(messages)
        if "answer" in reply:
            return str(reply["answer"])
        result = use_tool(agent, sandbox, reply)
        print(f"{reply['tool']}: {json.dumps(result)}")
        messages += [{"role": "assistant", "content": reply}, {"role": "tool", "content": result}]
    return "none, after too many turns"


def main() -> None:
    application = Hutch()
    with application.sandbox() as sandbox:
        grant = {"scopes": ["sandboxes:exec", "files:write"], "bounds": {"sandbox_id": sandbox}, "expires_in": "10m"}
        token = application.call("POST", "/v1/tokens", grant)
        agent = Hutch(token["token"])
        print("answer:", solve(agent, sandbox, "How many primes are below 100?"))

        # If this token leaked, it could neither open the network nor reach another sandbox.
        open_network = {"network_policy": {"mode": "set", "policy": {"egress": {"default_action": "allow"}}}}
        try:
            agent.call("PATCH", f"/v1/sandboxes/{sandbox}", open_network)
        except Refused as refusal:
            print("the agent's token cannot open the network:", refusal)
        application.call("DELETE", f"/v1/tokens/{token['id']}")


if __name__ == "__main__":
    main()
