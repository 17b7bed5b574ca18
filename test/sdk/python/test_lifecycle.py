"""Creating, listing, timeouts, pausing, snapshots and forks."""

import datetime

import pytest
from e2b import (
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxNotRunningException,
    SandboxQuery,
    SandboxState,
)


def left(sandbox):
    return (sandbox.get_info().end_at - datetime.datetime.now(datetime.UTC)).total_seconds()


def listed(**options):
    pages, found = Sandbox.list(limit=1, **options), []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


def test_listing(create):
    odd = {"a b&c": "50% +ü=/"}
    first, second = create(metadata=odd), create(metadata=odd, memory_mb=512)
    ids = [first.sandbox_id, second.sandbox_id]
    info = second.get_info()
    assert (info.metadata, info.memory_mb, info.template_id, info.state) == (odd, 512, "base", SandboxState.RUNNING)
    assert listed(query=SandboxQuery(metadata=odd), order="asc") == ids
    for template, found in [("base", ids), ("base:default", ids), ("base:latest", ids), ("base:other", [])]:
        assert listed(query=SandboxQuery(metadata=odd, template=template)) == found[::-1]
    assert listed(query=SandboxQuery(metadata=odd, started_after=info.started_at)) == ids[1:]
    assert listed(query=SandboxQuery(metadata=odd, state=[SandboxState.PAUSED])) == []
    assert listed(query=SandboxQuery(metadata={"a b&c": "other"})) == []
    metric = second.get_metrics()[-1]
    assert 0 < metric.mem_used < metric.mem_total == 512 << 20


def test_a_killed_sandbox(create):
    sandbox = create()
    waiting = sandbox.commands.run("sleep 600", background=True)
    assert (sandbox.kill(), sandbox.kill(), sandbox.is_running()) == (True, False, False)
    for call in [waiting.wait, lambda: sandbox.commands.run("true"), lambda: sandbox.files.read("a"), sandbox.commands.list]:
        with pytest.raises(SandboxNotRunningException):
            call()
    for call in [sandbox.connect, sandbox.get_info, sandbox.pause, sandbox.fork, lambda: Sandbox.connect("no-such")]:
        with pytest.raises(SandboxNotFoundException):
            call()


def test_timeouts(create, eventually):
    sandbox = create(timeout=1000)
    sandbox.connect(timeout=10)
    assert 500 < left(sandbox) <= 1000
    sandbox.connect(timeout=5000)
    assert left(sandbox) > 1000
    sandbox.set_timeout(1)
    eventually(lambda: not sandbox.is_running())
    with pytest.raises(SandboxNotFoundException):
        eventually(lambda: sandbox.get_info() is None)


def test_a_paused_sandbox_outlasts_its_timeout(create, eventually):
    sandbox, clock = create(), create()
    process = sandbox.commands.run("cat", background=True, stdin=True, timeout=0)
    assert (sandbox.pause(), sandbox.pause(), sandbox.is_running()) == (True, False, False)
    with pytest.raises(SandboxNotRunningException):
        process.wait()
    sandbox.set_timeout(0)
    clock.set_timeout(1)
    eventually(lambda: not clock.is_running())
    sandbox.connect(timeout=700)
    assert 400 < left(sandbox) <= 700
    assert [p.pid for p in sandbox.commands.list()] == [process.pid]

    sandbox.files.write("kept", "yes")
    sandbox.pause(mode="filesystem")
    sandbox.connect()
    assert (sandbox.files.read("kept"), sandbox.commands.list()) == ("yes", [])


def test_auto_pause_and_resume(create, eventually):
    sandbox = create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True})
    eventually(lambda: sandbox.get_info().state == SandboxState.PAUSED)
    assert sandbox.commands.run("echo back").stdout == "back\n"
    assert left(sandbox) > 100
    sandbox.set_paused_retention(3600)
    sandbox.pause()
    assert sandbox.get_info().paused_expires_at > datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=50)


def test_snapshots_and_forks(create):
    source = create(envs={"A": "1"})
    source.files.write("state", "old")
    process = source.commands.run("cat", background=True, stdin=True, timeout=0)
    live, cold = source.create_snapshot(name="stage-one"), source.create_snapshot(mode="filesystem")
    source.files.write("state", "new")
    for reference, processes in [("stage-one", 1), (live.snapshot_id, 1), (cold.snapshot_id, 0)]:
        copy = create(reference)
        assert copy.commands.run("echo $A $(cat state)").stdout == "1 old\n"
        assert len(copy.commands.list()) == processes
    ids = [cold.snapshot_id, live.snapshot_id]
    assert [s.snapshot_id for s in source.list_snapshots().next_items()] == ids
    assert [Sandbox.delete_snapshot(id) for id in ids * 2] == [True, True, False, False]

    with pytest.raises(SandboxException, match="timeout"):
        source.fork(timeout=0)
    for n, fork in enumerate(source.fork(count=2, timeout=900)):
        with fork:
            joined = fork.commands.connect(process.pid)
            joined.send_stdin(f"fork {n}")
            joined.close_stdin()
            assert (joined.wait().stdout, fork.files.read("state")) == (f"fork {n}", "new")
            assert left(fork) > 600 and fork._envd_access_token != source._envd_access_token
    process.send_stdin("source")
    process.close_stdin()
    assert process.wait().stdout == "source"


@pytest.mark.parametrize(
    "named, options",
    [
        ("mcp", {"template": "base", "mcp": {"duckduckgo": {}}}),
        ("egressProxy", {"network": {"egress_proxy": {"address": "127.0.0.1:1"}}}),
        ("dnsServers", {"network": {"dns_servers": ["127.0.0.1"]}}),
        ("exposeLocalhostPorts", {"network": {"expose_localhost_ports": False}}),
        ("envVars", {"envs": {"KEY": "${e2b.secrets.key}"}}),
        ("allowOut", {"network": {"allow_out": ["https://web.test/"]}}),
        ("no-such-template", {"template": "no-such-template"}),
        ("timeout", {"timeout": -1}),
    ],
)
def test_refusals_name_their_cause(create, named, options):
    with pytest.raises(SandboxException, match=named):
        create(**options)


def test_a_wrong_key():
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 64)
