"""Commands, terminals, files and ports."""

import asyncio
import hashlib
import io
import os
import subprocess

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    FileNotFoundException,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    TimeoutException,
)


def test_a_command_has_its_place_and_variables(shared):
    run = shared.commands.run
    script = "echo $USER $PWD $OF_SANDBOX $OVERRIDDEN $E2B_SANDBOX $E2B_SANDBOX_ID; echo e >&2"
    result = run(script, envs={"OVERRIDDEN": "new"})
    assert (result.stdout, result.stderr) == (f"user /home/user one new true {shared.sandbox_id}\n", "e\n")
    assert run("whoami; pwd", user="root", cwd="~").stdout == "root\n/root\n"
    assert run(r"printf '\342\202'; sleep .2; printf '\254'").stdout == "€"
    assert run("seq 300000").stdout.split() == [str(n) for n in range(1, 300001)]


def test_failures_raise_their_exceptions(shared):
    with pytest.raises(CommandExitException) as failed:
        shared.commands.run("echo out; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.error) == (3, "out\n", "exit status 3")
    with pytest.raises(InvalidArgumentException, match="nowhere"):
        shared.commands.run("true", cwd="/nowhere")
    with pytest.raises(AuthenticationException, match="stranger"):
        shared.commands.run("true", user="stranger")
    with pytest.raises(FileNotFoundException):
        shared.files.read("missing")
    with pytest.raises(FileNotFoundException):
        shared.files.list("missing")
    with pytest.raises(InvalidArgumentException):
        shared.files.read("/tmp")
    with pytest.raises(NotFoundException):
        shared.commands.connect(999999)


def test_a_timeout_ends_the_command(shared, eventually):
    with pytest.raises(TimeoutException):
        shared.commands.run("sleep 600", timeout=1)
    eventually(lambda: shared.commands.list() == [])


def test_a_background_command_is_listed_fed_joined_and_killed(shared):
    first = shared.commands.run("cat", background=True, stdin=True, envs={"OWN": "1"}, cwd="/tmp")
    (listed,) = shared.commands.list()
    assert (listed.pid, listed.args[-1], listed.envs, listed.cwd) == (first.pid, "cat", {"OWN": "1"}, "/tmp")
    first.send_stdin("a")
    assert next(iter(first))[0] == "a"
    second = shared.commands.connect(first.pid)
    shared.commands.stream_input(first.pid, ["b", b"c"])
    first.close_stdin()
    assert second.wait().stdout == "bc"
    assert shared.commands.kill(first.pid) is False

    sleeper = shared.commands.run("sleep 600", background=True)
    assert sleeper.kill() is True
    with pytest.raises(CommandExitException) as killed:
        sleeper.wait()
    assert killed.value.exit_code == -1


def test_a_terminal(shared):
    terminal = shared.pty.create(PtySize(rows=24, cols=80))
    shared.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
    shared.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    shown = []
    terminal.wait(on_pty=shown.append)
    assert b"31 101" in b"".join(shown)


def test_files(shared):
    files, content = shared.files, os.urandom(3 << 20)
    assert files.write("~/deep/er/a", content).path == "/home/user/deep/er/a"
    files.write("deep/packed", io.BytesIO(content), gzip=True, metadata={"Author": "me"})
    assert files.read("deep/er/a", format="bytes") == files.read("deep/packed", format="bytes") == content
    assert shared.commands.run("sha256sum <deep/packed").stdout.split()[0] == hashlib.sha256(content).hexdigest()
    assert files.get_info("deep/packed").metadata == {"author": "me"}

    names = ['deep/many/q"uote', "deep/many/ü €"]
    files.write_files([{"path": name, "data": name} for name in names])
    assert [files.read(name) for name in names] == names

    assert (files.make_dir("deep/new/dir"), files.make_dir("deep/new/dir")) == (True, False)
    assert files.rename("deep/er/a", "deep/moved/b").path == "/home/user/deep/moved/b"
    shared.commands.run("ln -s moved deep/link")
    listed = {entry.path.removeprefix("/home/user/deep/"): entry for entry in files.list("deep", depth=2)}
    assert list(listed)[:2] == ["er", "link"] and listed["moved/b"].size == len(content)
    link = listed["link"]
    assert (link.type, link.symlink_target, link.symlink_target_type) == (
        FileType.SYMLINK, "/home/user/deep/moved", FileType.DIR)
    files.remove("deep")
    files.remove("deep")
    assert not files.exists("deep")


def test_a_file_can_be_written_anywhere_and_is_the_users(shared):
    shared.files.write("/app/src/main.py", "")
    for path in ["/app", "/app/src/main.py"]:
        info = shared.files.get_info(path)
        assert (info.owner, info.group) == ("user", "user")
    assert info.permissions == "-rw-r--r--"
    assert shared.files.write("note", "x", user="root").path == "/root/note"


def test_signed_urls(shared):
    upload = shared.upload_url("signed", use_signature_expiration=600)
    assert httpx.post(upload, files={"file": ("/etc/ignored", b"hello")}).json()[0]["path"] == "/home/user/signed"
    download = shared.download_url("signed")
    assert httpx.get(download).text == "hello"
    assert httpx.get(download).headers["Content-Disposition"] == "attachment; filename=signed"
    assert "Content-Disposition" not in httpx.get(shared.download_url("missing")).headers
    assert [send(download).headers["Access-Control-Allow-Origin"] for send in [httpx.get, httpx.options]] == ["*", "*"]
    assert httpx.get(download, headers={"Range": "bytes=1-2"}).text == "el"
    expired = shared.download_url("signed", use_signature_expiration=-10)
    for wrong in [upload, expired, download.replace("path=signed", "path=other"), download + "&username=root"]:
        assert httpx.get(wrong).status_code == 401
    assert httpx.post(download, content=b"x").status_code == 401
    assert httpx.get(download + "&username=root:read:").status_code == 400


def test_polled_watching(shared, eventually):
    shared.files.make_dir("watched/below")
    watch = shared.files.watch_dir("watched", recursive=True, include_entry=True)
    for size in range(1, 20):
        shared.files.write("/home/user/watched/below/a", "x" * size)
        last = watch.get_new_events()[-1]
        assert (last.type, last.name, last.entry.size) == (FilesystemEventType.WRITE, "below/a", size)
    Sandbox.delete_snapshot(shared.create_snapshot().snapshot_id)
    with pytest.raises(SandboxException, match="watch it again"):
        eventually(lambda: watch.get_new_events())
    watch.stop()
    with pytest.raises(InvalidArgumentException):
        shared.files.watch_dir("watched/below/a")


def test_git(shared):
    git = shared.git
    git.init("repo", initial_branch="main")
    shared.files.write("repo/a", "a")
    git.add("repo")
    git.commit("repo", "first", author_name="A", author_email="a@example.com")
    git.clone("/home/user/repo", "copy")
    assert git.status("copy").is_clean and shared.files.read("copy/a") == "a"


def curl(url, *args):
    command = ["curl", "-s", "-w", " %{http_code}", *args, url]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


SERVER = """python -c "
from http.server import *
class H(BaseHTTPRequestHandler):
    def do_GET(s):
        s.send_response(200); s.end_headers()
        s.wfile.write(f'{s.headers[\\"Host\\"]} {s.headers[\\"E2B-Traffic-Access-Token\\"]}'.encode())
HTTPServer(('', 8000), H).serve_forever()" """


def test_ports(shared, create, eventually):
    host = shared.get_host(8000)
    assert f'port is not open","sandboxId":"{shared.sandbox_id}","port":8000}}' in curl(f"http://{host}")
    server = shared.commands.run(SERVER, background=True)
    eventually(lambda: curl(f"http://{host}") == f"{host} None 200")
    server.kill()

    closed = create(network={"allow_public_traffic": False, "mask_request_host": "inner:${PORT}"})
    closed.commands.run(SERVER, background=True)
    url = f"http://{closed.get_host(8000)}"
    eventually(lambda: curl(url, "-H", f"E2B-Traffic-Access-Token: {closed.traffic_access_token}") == "inner:8000 None 200")
    assert curl(url).endswith(" 403")
    assert curl(url, "-H", f"E2B-Traffic-Access-Token: {shared.traffic_access_token}").endswith(" 403")


def test_the_async_client(shared):
    async def use():
        sandbox = await AsyncSandbox.connect(shared.sandbox_id)
        events = asyncio.Queue()
        watch = await sandbox.files.watch_dir("/tmp", events.put_nowait)
        await sandbox.files.write("/tmp/async", "text")
        assert (await events.get()).name == "async"
        await watch.stop()
        results = await asyncio.gather(*(sandbox.commands.run(f"echo {n} $(cat /tmp/async)") for n in range(8)))
        assert [result.stdout for result in results] == [f"{n} text\n" for n in range(8)]
        with pytest.raises(FileNotFoundException):
            await sandbox.files.read("missing")

    asyncio.run(asyncio.wait_for(use(), 120))
