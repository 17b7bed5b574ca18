"""Python's kernel is ipykernel. This end speaks Jupyter's messages itself, as jupyter_client would double the time."""

import asyncio
import json
import re

import zmq

from .executions import Execution, Message
from .kernels import EnvChanges, Kernel

LAUNCH = """
import sys
del sys.path[0]  # or a user's random.py would break the kernel; IPython adds the folder again, later
sys.modules["debugpy"] = sys.modules["jedi"] = None  # they are large, and only a notebook needs them
from hutch_interpreter.ipython import main
del sys.modules["debugpy"], sys.modules["jedi"]
main()
"""
PORTS = {"shell_port": 1, "iopub_port": 2, "stdin_port": 3, "control_port": 4, "hb_port": 5}
DELIMITER = b"<IDS|MSG>"
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
START_POLL_SECONDS = 0.02
# A flood of messages must leave the timers their turn.
MESSAGES_AT_ONCE = 64


class JupyterKernel(Kernel):
    command: tuple[str, ...]  # the connection file is added
    sent = 0

    async def start(self) -> asyncio.subprocess.Process:
        # Only this account can enter the folder, so messages need no signature.
        address, connection = str(self.folder / "port"), self.folder / "connection.json"
        connection.write_text(json.dumps({"transport": "ipc", "ip": address, "key": "", **PORTS}))
        self.shell = self.connect(zmq.DEALER, f"ipc://{address}-{PORTS['shell_port']}")
        self.iopub = self.connect(zmq.SUB, f"ipc://{address}-{PORTS['iopub_port']}")
        self.iopub.subscribe(b"")
        self.watch(self.iopub.fileno(), self.receive)
        self.cleanup.callback(asyncio.create_task(self.greet()).cancel)
        return await self.spawn(*self.command, str(connection))

    def connect(self, kind: int, address: str) -> "zmq.Socket[bytes]":
        socket = zmq.Context.instance().socket(kind)
        self.cleanup.callback(socket.close, linger=0)
        socket.rcvhwm, socket.reconnect_ivl = 0, int(START_POLL_SECONDS * 1000)
        socket.connect(address)
        return socket

    async def greet(self) -> None:
        """What a kernel publishes is lost until the subscription has reached it."""
        while not self.ready.done():
            self.request("kernel_info_request", {}, {})
            while not self.shell.poll(0):
                await asyncio.sleep(START_POLL_SECONDS)
            await asyncio.sleep(START_POLL_SECONDS)
            self.receive()

    def request(self, kind: str, metadata: Message, content: Message) -> None:
        self.sent += 1
        header = {"msg_id": str(self.sent), "msg_type": kind, "session": "hutch", "username": "", "version": "5.3"}
        parts = [json.dumps(part).encode() for part in (header, {}, metadata, content)]
        # Replies say nothing that is not also published.
        while self.shell.get(zmq.EVENTS) & zmq.POLLIN:
            self.shell.recv_multipart()
        self.shell.send_multipart([DELIMITER, b"", *parts])

    def send(self, execution: Execution, changes: EnvChanges, reseed: bool) -> None:
        self.request(
            "execute_request",
            {"hutch": {"changes": changes, "env": execution.own_env, "reseed": reseed}},
            {
                "code": execution.code,
                "silent": False,
                "store_history": execution.kept_in_history,
                "allow_stdin": False,
                "stop_on_error": False,
            },
        )

    def receive(self) -> None:
        for _ in range(MESSAGES_AT_ONCE):
            if self.iopub.closed or not self.iopub.get(zmq.EVENTS) & zmq.POLLIN:
                return
            frames = self.iopub.recv_multipart()
            header, parent, _, content = (
                json.loads(frame.decode(errors="replace"), parse_constant=lambda _: None)
                for frame in frames[frames.index(DELIMITER) + 2 :][:4]
            )
            if not self.ready.done():
                self.ready.set_result(None)
            if self.execution and parent.get("session") == "hutch" and parent.get("msg_id") == str(self.sent):
                self.handle(self.execution, header["msg_type"], content)
        self.loop.call_soon(self.receive)

    def handle(self, execution: Execution, kind: str, content: Message) -> None:
        if kind == "execute_input":
            self.on_begun()
        elif kind == "status" and content["execution_state"] == "idle":
            self.on_done()
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self.drain()
            execution.result(kind == "execute_result", content["data"])
        elif kind == "error":
            self.drain()
            execution.fail(content["ename"], content["evalue"], COLOURS.sub("", "\n".join(content["traceback"])))


class PythonKernel(JupyterKernel):
    command = "/usr/bin/python3", "-c", LAUNCH, "-f"
