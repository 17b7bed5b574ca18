"""Runs inside Python's kernel: ipykernel, with a sandbox's variables and its own randomness."""

import contextlib
import os
import random
import sys
import time
from typing import Any

import zmq
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from . import formats

# Code often wraps sys.stdout.buffer anew, and the last wrapper would close that if it were collected.
past_streams: dict[int, object] = {}


def set_env(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if "TZ" in values:
        time.tzset()


def reseed() -> None:
    random.seed()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if ssl := sys.modules.get("ssl"):
        ssl.RAND_add(os.urandom(48), 48)


def keep_streams_open() -> None:
    """With a closed one, ipykernel never reports the end of an execution."""
    for fd, name in (1, "stdout"), (2, "stderr"):
        try:
            getattr(sys, name).flush()
        except (ValueError, AttributeError):
            setattr(sys, name, os.fdopen(fd, "w", buffering=1, errors="backslashreplace", closefd=False))
        past_streams[id(getattr(sys, name))] = getattr(sys, name)


class SandboxKernel(IPythonKernel):  # type: ignore[misc]
    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        setting = parent["metadata"].get("hutch", {})
        changes, own_env = setting.get("changes", {}), setting.get("env", {})
        if setting.get("reseed"):
            reseed()
        set_env(changes)
        # Python reads this only when it starts, which may have been before the sandbox had it.
        if search_path := changes.get("PYTHONPATH"):
            sys.path[:0] = search_path.split(os.pathsep)
        before = {name: os.environ.get(name) for name in own_env}
        try:
            set_env(own_env)
            await super().execute_request(stream, ident, parent)
        finally:
            set_env(before)
            keep_streams_open()


class App(IPKernelApp):  # type: ignore[misc]
    outstream_class = None  # output goes to the pipes

    def init_iopub(self, context: Any) -> None:
        context.setsockopt(zmq.SNDHWM, 0)  # at a limit, messages would be dropped
        super().init_iopub(context)


def show_images_inline() -> None:
    """Pillow would prefer any desktop viewer that is installed, and R brings one along."""
    with contextlib.suppress(ImportError):
        from PIL import ImageShow

        ImageShow.register(ImageShow.IPythonViewer, 0)


def main() -> None:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    config.InteractiveShell.display_page = True
    # The pause is for clients that take the reply for the end of the output.
    config.Kernel._execute_sleep = 0.0
    app = App.instance(config=config, kernel_class=SandboxKernel)
    app.initialize()
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
    sys.argv = [""]
    formats.install(app.shell)
    show_images_inline()
    app.start()
