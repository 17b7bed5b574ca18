"""An execution's events, which are kept so that a host that is cut off can come back for the rest."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

Message = dict[str, Any]

MAX_OUTPUT_BYTES = 16 << 20
MAX_ERROR_CHARACTERS = 64 << 10


def encode(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace") + b"\n"


@dataclass
class Setting:
    """What a kernel cannot know by itself, since it may be older than its sandbox."""

    sandbox: str
    env: dict[str, str]


class Execution:
    def __init__(self, code: str, setting: Setting, own_env: dict[str, str]) -> None:
        self.code, self.setting, self.own_env = code, setting, own_env
        self.kept_in_history = True
        self.events = [encode({"type": "accepted"})]
        self.size = self.count = 0
        self.failed = self.ended = self.truncated = self.timed_out = self.state_lost = False
        self.follower: asyncio.StreamWriter | None = None
        # Whoever has the execution now says how to stop it.
        self.stop: Callable[[], object] = lambda: None

    def begin(self, work: Coroutine[None, None, None], timeout_seconds: float) -> None:
        self.task = asyncio.create_task(work)
        self.stop = self.task.cancel
        self.timer = asyncio.get_running_loop().call_later(timeout_seconds, self.time_out)
        self.task.add_done_callback(self.end)

    def time_out(self) -> None:
        self.timed_out = True
        self.stop()

    def send_to(self, writer: asyncio.StreamWriter, skip: int) -> None:
        if self.follower:
            self.follower.transport.abort()
        self.follower = writer
        writer.write(b"".join(self.events[skip:]))
        if self.ended:
            self.let_go()

    def let_go(self) -> None:
        if self.follower:
            self.follower.close()
        self.follower = None

    def add(self, line: bytes) -> None:
        self.events.append(line)
        if self.follower and not self.follower.is_closing():
            self.follower.write(line)

    def output(self, message: Message) -> None:
        """Drops a result that does not fit. Text is dropped from the first cut on, so that it has no hole."""
        if self.truncated and message["type"] != "result":
            return
        line = encode(message)
        if self.size + len(line) > MAX_OUTPUT_BYTES:
            self.truncated = True
        else:
            self.size += len(line)
            self.add(line)

    def result(self, main: bool, data: Message) -> None:
        self.output({"type": "result", "result": {"main": main, "data": data}})

    def fail(self, name: str, value: str, traceback: str = "") -> None:
        if self.failed:
            return
        self.failed, most = True, MAX_ERROR_CHARACTERS
        error = {"name": name[:most], "value": value[:most], "traceback": (traceback or f"{name}: {value}")[-most:]}
        self.add(encode({"type": "error", "error": error}))

    def end(self, task: asyncio.Task[None]) -> None:
        self.timer.cancel()
        if task.cancelled():
            self.fail("Interrupted", "the code was stopped before it began")
        elif error := task.exception():
            self.fail("KernelError", str(error))
        self.code, self.ended, self.stop = "", True, lambda: None
        end = {"count": self.count, "timed_out": self.timed_out, "state_lost": self.state_lost}
        self.add(encode({"type": "end", "truncated": self.truncated} | end))
        self.let_go()
