"""What all kernels share: a process, its output, and the ways to stop it."""

import asyncio
import codecs
import os
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .executions import Execution, Setting

FOLDER = Path("/dev/shm/.hutch-interpreter")
# Code that is to stop is interrupted once a second, and after this many its kernel is killed.
MAX_INTERRUPTS = 5
PIPE_BYTES = 1 << 20
LAST_WORDS_CHARACTERS = 1000

EnvChanges = dict[str, str | None]


class KernelEnded(Exception):
    pass


class Kernel(ABC):
    """Its stdout and stderr are pipes, so that what its children print is in order with its own output."""

    def __init__(self, cwd: str, setting: Setting) -> None:
        self.cwd, self.setting = cwd, setting
        self.loop = asyncio.get_running_loop()
        self.ready: asyncio.Future[None] = self.loop.create_future()
        self.done: asyncio.Future[None] = self.loop.create_future()
        self.execution: Execution | None = None
        self.begun = self.interrupt_when_begun = False
        self.count = self.pid = 0
        self.pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        self.why_killed = self.last_words = ""
        self.cleanup = ExitStack()
        self.life = asyncio.create_task(self.live())

    @abstractmethod
    async def start(self) -> asyncio.subprocess.Process:
        """Calls spawn, and sees to it that ready is set."""

    @abstractmethod
    def send(self, execution: Execution, changes: EnvChanges, reseed: bool) -> None:
        """Hands over the code. The kernel's messages then lead to on_begun and on_done."""

    async def live(self) -> str:
        """Returns what ended the kernel."""
        with self.cleanup:
            try:
                self.folder = Path(tempfile.mkdtemp(prefix="kernel-", dir=FOLDER))
                self.cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
                process = await self.start()
            except (OSError, ValueError) as error:
                return f"the kernel cannot start: {error}"
            self.pid = process.pid
            if self.why_killed:
                self.signal(signal.SIGKILL)
            status = await process.wait()
            self.drain()
            self.signal(signal.SIGKILL)  # for what it left behind
            self.pid = 0
        if self.why_killed:
            return self.why_killed
        ending = f"the kernel exited with status {status}" if status >= 0 else f"the kernel ended by signal {-status}"
        if status == -signal.SIGKILL:
            ending += ", as it does when the sandbox runs out of memory"
        return ending if self.ready.done() else f"{ending}, before it was ready: {self.last_words}"

    async def spawn(self, *argv: str, **options: Any) -> asyncio.subprocess.Process:
        options.setdefault("stdin", subprocess.DEVNULL)
        with ExitStack() as childs_ends:
            for stream in "stdout", "stderr":
                pipe, options[stream] = os.pipe()
                childs_ends.callback(os.close, options[stream])
                self.cleanup.callback(os.close, pipe)
                self.pipes[pipe] = stream, codecs.getincrementaldecoder("utf-8")("replace")
                os.set_blocking(pipe, False)
                self.watch(pipe, self.read, pipe)
            dying_with_us = "/usr/bin/setpriv", "--pdeathsig", "KILL"
            return await asyncio.create_subprocess_exec(
                *dying_with_us, *argv, cwd=self.cwd, env=self.setting.env, start_new_session=True, **options
            )

    def watch(self, fd: int, *callback: Any) -> None:
        self.loop.add_reader(fd, *callback)
        self.cleanup.callback(self.loop.remove_reader, fd)

    def read(self, pipe: int) -> None:
        try:
            data = os.read(pipe, PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            self.loop.remove_reader(pipe)
        stream, decoder = self.pipes[pipe]
        text = decoder.decode(data)
        if text and self.execution:
            self.execution.output({"type": stream, "text": text})
        elif text:
            self.last_words = (self.last_words + text)[-LAST_WORDS_CHARACTERS:]

    def drain(self) -> None:
        """Takes what was printed before a message. One read empties a pipe."""
        for pipe in self.pipes:
            self.read(pipe)

    async def wait_for(self, event: asyncio.Future[None]) -> None:
        if not event.done():
            awaited: list[asyncio.Future[Any]] = [event, self.life]
            await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if not event.done():
            raise KernelEnded(self.life.result())

    async def execute(self, execution: Execution) -> None:
        before, now = self.setting, execution.setting
        changes: EnvChanges = {name: None for name in before.env if name not in now.env}
        changes |= {name: value for name, value in now.env.items() if before.env.get(name) != value}
        self.count += 1
        self.begun = self.interrupt_when_begun = False
        self.done = self.loop.create_future()
        self.send(execution, changes, reseed=before.sandbox != now.sandbox)
        self.setting, self.execution = now, execution
        execution.count, execution.stop = self.count, lambda: self.insist(execution, MAX_INTERRUPTS)
        try:
            await self.wait_for(self.done)
        finally:
            self.execution = None

    def on_begun(self) -> None:
        self.begun = True
        if self.interrupt_when_begun:
            self.interrupt()

    def on_done(self) -> None:
        self.drain()
        self.execution = None
        self.done.set_result(None)

    def interrupt(self) -> None:
        """A kernel ignores the signal until it has begun."""
        if self.execution and self.begun:
            self.signal(signal.SIGINT)
        self.interrupt_when_begun = not self.begun

    def insist(self, execution: Execution, interrupts_left: int) -> None:
        execution.stop = lambda: None
        if self.execution is not execution:
            return
        if interrupts_left == 0:
            self.kill(f"the code went on for {MAX_INTERRUPTS} seconds after an interrupt, so its kernel was killed")
        else:
            self.interrupt()
            self.loop.call_later(1, self.insist, execution, interrupts_left - 1)

    def kill(self, why: str) -> None:
        self.why_killed = why
        self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)
