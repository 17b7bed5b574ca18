"""A context runs one execution at a time, in a kernel that it starts when that is first needed."""

import asyncio
import os
from contextlib import suppress

from .drivers import BashKernel, JavaScriptKernel, TypeScriptKernel
from .executions import Execution, Message, Setting
from .jupyter import PythonKernel
from .kernels import Kernel, KernelEnded
from .optional import INSTALLED

KERNELS: dict[str, type[Kernel]] = {
    "python": PythonKernel,
    "javascript": JavaScriptKernel,
    "typescript": TypeScriptKernel,
    "bash": BashKernel,
    **INSTALLED,
}


class Context:
    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = context_id, language, cwd
        self.turn = asyncio.Lock()
        self.kernel: Kernel | None = None
        self.closed = self.has_state = False

    def describe(self) -> Message:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def started(self, setting: Setting) -> Kernel:
        if self.closed:
            raise KernelEnded("the context was deleted")
        if self.kernel is None or self.kernel.life.done():
            with suppress(OSError):  # the kernel's start says what is wrong
                os.makedirs(self.cwd, exist_ok=True)
            self.kernel = KERNELS[self.language](self.cwd, setting)
        kernel = self.kernel
        await kernel.wait_for(kernel.ready)
        return kernel

    async def run(self, execution: Execution) -> None:
        async with self.turn:
            # An ending between two executions is the second one's to report.
            execution.state_lost = self.has_state and self.kernel is not None and self.kernel.life.done()
            try:
                kernel = await self.started(execution.setting)
                await kernel.execute(execution)
                self.has_state = True
            except KernelEnded as ending:
                execution.state_lost, self.has_state = True, False
                execution.fail("KernelEnded", str(ending))

    def interrupt(self) -> None:
        if self.kernel:
            self.kernel.interrupt()

    async def restart(self, setting: Setting) -> None:
        await self.end_kernel("the context was restarted")
        await self.started(setting)

    async def close(self) -> None:
        self.closed = True
        await self.end_kernel("the context was deleted")

    async def end_kernel(self, why: str) -> None:
        kernel, self.kernel, self.has_state = self.kernel, None, False
        if kernel:
            kernel.kill(why)
            await asyncio.wait([kernel.life])
