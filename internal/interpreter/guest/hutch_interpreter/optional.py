"""R and Java, which a template has only if they were asked for."""

import asyncio
import secrets
import struct
from pathlib import Path

from .drivers import DrivenKernel
from .executions import Execution, Message
from .jupyter import JupyterKernel
from .kernels import EnvChanges, Kernel

JDK = Path("/usr/lib/jvm/default-java")


class RKernel(JupyterKernel):
    command = "/usr/bin/Rscript", str(Path(__file__).with_name("kernel.R"))

    def handle(self, execution: Execution, kind: str, content: Message) -> None:
        if kind == "stream":
            self.drain()
            execution.output({"type": "stderr" if content["name"] == "stderr" else "stdout", "text": content["text"]})
            return
        forms = content["data"] if kind.endswith("display_data") else {}
        # R breaks base64 into lines, which not every decoder takes.
        for media_type in forms.keys() & {"image/png", "image/jpeg", "application/pdf"}:
            forms[media_type] = forms[media_type].replace("\n", "")
        super().handle(execution, kind, content)


class JavaKernel(DrivenKernel):
    """Java has no parser of JSON, so a request is its count and then texts, each after its length."""

    OPTIONS = (
        *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("io", "lang", "util")),
        "-Dfile.encoding=UTF-8",
        "-XX:MaxRAMPercentage=60",
    )

    async def start(self) -> asyncio.subprocess.Process:
        driver = str(Path(__file__).with_name("Driver.java"))
        with await self.open_channel() as theirs:
            fd = theirs.fileno()
            return await self.spawn(str(JDK / "bin/java"), *self.OPTIONS, driver, str(fd), pass_fds=[fd])

    def send(self, execution: Execution, changes: EnvChanges, reseed: bool) -> None:
        texts = [execution.code, str(secrets.randbits(63)) if reseed else None]
        for variables in changes, execution.own_env:
            texts += [text for pair in variables.items() for text in pair] + [None]
        self.channel.write(struct.pack(">i", self.count) + b"".join(map(with_length, texts)))


def with_length(text: str | None) -> bytes:
    if text is None:
        return struct.pack(">i", -1)
    data = text.encode(errors="replace")
    return struct.pack(">i", len(data)) + data


OPTIONAL: dict[str, tuple[type[Kernel], Path]] = {
    "r": (RKernel, Path("/usr/lib/R/site-library/IRkernel")),
    "java": (JavaKernel, JDK / "bin/jshell"),
}
INSTALLED = {language: kernel for language, (kernel, needed) in OPTIONAL.items() if needed.exists()}
MISSING = OPTIONAL.keys() - INSTALLED.keys()
