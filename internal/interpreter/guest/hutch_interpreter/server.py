"""Answers the host's requests, one on each connection."""

import asyncio
import fcntl
import json
import os
import shutil
import site
import socket
import sys
import time
from pathlib import Path

from .contexts import KERNELS, Context
from .executions import Execution, Message, Setting, encode
from .kernels import FOLDER, KernelEnded
from .optional import MISSING

VERSION = 1
SOCKET = FOLDER / "socket"
MAX_REQUEST_BYTES = 32 << 20
MAX_CONTEXTS = 64
# Finished executions are kept for a host that was cut off before their end.
MAX_FINISHED = 64
MAX_FINISHED_BYTES = 16 << 20
WARM_UP = "__import__('hutch_interpreter.formats').formats.warm_up()"


class Refusal(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Server:
    def __init__(self) -> None:
        self.cwd = os.getcwd()
        self.account = {name: os.environ[name] for name in ("PATH", "HOME", "USER", "LOGNAME") if name in os.environ}
        self.contexts = {language: Context(language, language, self.cwd) for language in KERNELS}
        self.executions: dict[str, Execution] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            request = json.loads(await reader.readline())
            if request["version"] != VERSION:
                raise Refusal("version", f"it speaks version {VERSION}")
            if (language := request.get("language") or request.get("context")) in MISSING:
                raise Refusal("missing_language", language)
            if request["op"] == "run":
                self.run(request, writer)
                return
            writer.write(encode({"type": "contexts", "contexts": [c.describe() for c in await self.act(request)]}))
        except Refusal as refusal:
            writer.write(encode({"type": "refusal", "reason": refusal.reason, "text": str(refusal)}))
        except (KernelEnded, OSError, ValueError, KeyError) as error:
            writer.write(encode({"type": "refusal", "reason": "failed", "text": str(error)}))
        writer.close()

    def setting(self, request: Message) -> Setting:
        return Setting(request["sandbox"], self.account | (request.get("env") or {}))

    def find(self, request: Message) -> Context:
        if request["context"] not in self.contexts:
            raise Refusal("unknown_context", f"the sandbox has no context {request['context']}")
        return self.contexts[request["context"]]

    def run(self, request: Message, writer: asyncio.StreamWriter) -> None:
        execution = self.executions.get(request["execution"])
        if execution is None:
            if request.get("resume"):
                raise Refusal("unknown_execution", "the sandbox no longer knows the execution")
            context = self.find(request)
            self.forget_finished()
            execution = Execution(request.get("code", ""), self.setting(request), request.get("execution_env", {}))
            self.executions[request["execution"]] = execution
            execution.begin(context.run(execution), request["timeout_seconds"])
        execution.send_to(writer, request.get("skip", 0))

    def forget_finished(self) -> None:
        finished = [(key, execution) for key, execution in self.executions.items() if execution.ended]
        kept_bytes = 0
        for age, (key, execution) in enumerate(reversed(finished)):
            kept_bytes += execution.size
            if age >= MAX_FINISHED or kept_bytes > MAX_FINISHED_BYTES:
                del self.executions[key]

    async def act(self, request: Message) -> list[Context]:
        match request["op"]:
            case "list":
                return list(self.contexts.values())
            case "create":
                return [await self.create(request)]
            case "abandon":
                if execution := self.executions.get(request["execution"]):
                    execution.stop()
            case "interrupt":
                self.find(request).interrupt()
            case "restart":
                await self.find(request).restart(self.setting(request))
            case "delete":
                await self.delete(self.find(request))
            case _:
                raise Refusal("version", f"it does not know the call {request['op']}")
        return []

    async def create(self, request: Message) -> Context:
        context = self.contexts.get(request["context"])
        if context is None:
            if len(self.contexts) >= MAX_CONTEXTS:
                raise Refusal("too_many_contexts", f"the sandbox has {MAX_CONTEXTS} contexts: delete some")
            context = Context(request["context"], request["language"], self.enterable(request.get("cwd", "")))
            self.contexts[context.id] = context
        try:
            await context.started(self.setting(request))
        except (KernelEnded, OSError):
            await self.delete(context)
            raise
        return context

    def enterable(self, cwd: str) -> str:
        path = str(Path(self.cwd, cwd))
        try:
            os.makedirs(path, exist_ok=True)
            os.stat(path + "/.")
        except OSError as error:
            raise Refusal("bad_directory", f"cannot enter {path}: {error.strerror}") from error
        return path

    async def delete(self, context: Context) -> None:
        if context.id in KERNELS:
            self.contexts[context.id] = Context(context.id, context.language, context.cwd)
        else:
            self.contexts.pop(context.id, None)
        await context.close()

    async def warm_up(self) -> None:
        context = self.contexts["python"]
        # The second is for the code that shows a result.
        for code in WARM_UP, "0":
            execution = Execution(code, Setting("", dict(os.environ)), {})
            execution.kept_in_history = code != WARM_UP
            await context.run(execution)
            if execution.failed:
                sys.exit(b"".join(execution.events).decode())
        forget = Execution("get_ipython().reset()", execution.setting, {})
        forget.kept_in_history = False
        await context.run(forget)
        (await context.started(execution.setting)).count = 0
        (FOLDER / "warm").touch()


async def listen(warm: bool) -> None:
    server = Server()
    listener = await asyncio.start_unix_server(server.serve, SOCKET, limit=MAX_REQUEST_BYTES, backlog=1024)
    print("listening", flush=True)
    if warm:
        await server.warm_up()
    await listener.serve_forever()


def is_served() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(SOCKET)) == 0


def take_folder() -> bool:
    """Says whether this is the one server. If another is, that listens by the time this returns."""
    FOLDER.mkdir(0o700, exist_ok=True)
    lock = os.open(FOLDER, os.O_RDONLY)
    while True:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if is_served():
                return False
            time.sleep(0.05)
    for leftover in FOLDER.glob("kernel-*"):
        shutil.rmtree(leftover)
    return True


def main() -> None:
    if not take_folder():
        print("listening")
        return
    # Python finds what pip installs there only if the folder is older than the kernel.
    try:
        os.makedirs(site.getusersitepackages(), exist_ok=True)
    except OSError:
        pass
    asyncio.run(listen(warm="--warm" in sys.argv))
