"""Node and bash, for which the distributions package no Jupyter kernel. Each reports in lines of JSON, on a socket."""

import asyncio
import json
import re
import secrets
import shlex
import socket
from pathlib import Path

from .executions import MAX_OUTPUT_BYTES, Execution, Message, encode
from .kernels import EnvChanges, Kernel

SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class DrivenKernel(Kernel):
    async def open_channel(self) -> socket.socket:
        """Returns the kernel's end."""
        ours, theirs = socket.socketpair()
        reader, self.channel = await asyncio.open_unix_connection(sock=ours, limit=2 * MAX_OUTPUT_BYTES)
        self.cleanup.callback(self.channel.close)
        self.cleanup.callback(asyncio.create_task(self.listen(reader)).cancel)
        return theirs

    async def listen(self, reader: asyncio.StreamReader) -> None:
        try:
            while line := await reader.readline():
                self.handle(json.loads(line))
        except ConnectionError:
            pass  # its exit follows
        except (ValueError, KeyError):
            self.kill("the kernel sent what cannot be read, so it was killed")

    def handle(self, message: Message) -> None:
        self.drain()
        execution = self.execution
        if not self.ready.done():
            self.ready.set_result(None)
        if execution is None or message["count"] != self.count:
            return
        match message["type"]:
            case "begun":
                self.on_begun()
            case "result":
                execution.result(True, message["data"])
            case "too_large":
                execution.truncated = True
            case "error":
                execution.fail(message["name"], message["value"], message["traceback"])
            case "done":
                if status := message.get("status"):
                    execution.fail("ExitStatus", str(status))
                self.on_done()


class JavaScriptKernel(DrivenKernel):
    language = "javascript"

    async def start(self) -> asyncio.subprocess.Process:
        driver = str(Path(__file__).with_name("driver.js"))
        with await self.open_channel() as theirs:
            fd = theirs.fileno()
            return await self.spawn("/usr/bin/node", driver, str(fd), self.language, pass_fds=[fd])

    def send(self, execution: Execution, changes: EnvChanges, reseed: bool) -> None:
        request = {"count": self.count, "code": execution.code, "changes": changes, "env": execution.own_env}
        self.channel.write(encode(request | {"seed": secrets.token_hex(16) if reseed else None}))


class TypeScriptKernel(JavaScriptKernel):
    language = "typescript"


class BashKernel(DrivenKernel):
    """An interactive bash, since only that goes back to its prompt at an interrupt, however deep the code is."""

    # Between executions, standard input is the socket.
    PROLOGUE = r"""
        __hutch_say() { builtin printf '{"type":"%s","count":%d,"status":%d}\n' "$1" "${__hutch_count-0}" "$2" >&0; }
        set +o history; PS1= PS2=
        readonly PROMPT_COMMAND='{ __hutch_say done $?; PS1=; } 2>/dev/null'
    """

    async def start(self) -> asyncio.subprocess.Process:
        prologue = self.folder / "prologue"
        prologue.write_text(self.PROLOGUE)
        with await self.open_channel() as theirs:
            return await self.spawn("/bin/bash", "--noediting", "--rcfile", str(prologue), "+H", "-i", stdin=theirs)

    def send(self, execution: Execution, changes: EnvChanges, reseed: bool) -> None:
        steps = [f"__hutch_count={self.count}"]
        for name, value in changes.items():
            if SHELL_NAME.fullmatch(name):
                steps.append(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
        if reseed:
            steps.append(f"RANDOM={secrets.randbits(31)}")
        own_env = " ".join(f"{name}={shlex.quote(value)}" for name, value in execution.own_env.items())
        cell, run = self.folder / "cell", self.folder / "run"
        steps.append("__hutch_say begun 0")
        # A new file, since a job in the background may still have the last one open.
        for path, text in (
            (cell, execution.code + "\n"),
            (run, f"{{ {'; '.join(steps)}; }} 2>/dev/null\n{own_env} source {cell} </dev/null\n"),
        ):
            path.unlink(missing_ok=True)
            path.write_text(text)
        self.channel.write(f"builtin source {run}\n".encode())
