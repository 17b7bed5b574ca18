"""Network rules and secrets, against the hosts that test/e2e plays."""

import pytest
from e2b import ALL_TRAFFIC, Secret, SecretException, SecretNotFoundException


def reached(sandbox, *hosts):
    script = "".join(f"curl -s -m 60 -o /dev/null http://{host}/ && echo {host}; " for host in hosts)
    return sandbox.commands.run(script + "true", timeout=0).stdout.split()


def test_the_internet_is_open_and_allow_beats_deny(create):
    hosts = ["web.test", "a.wild.test", "203.0.113.10", "203.0.113.12", "inward.test", "billing.test"]
    sandbox = create()
    assert reached(sandbox, *hosts) == hosts[:4]
    for network, open_ones in [
        ({"deny_out": ["203.0.113.0/24"], "allow_out": ["203.0.113.12"]}, ["203.0.113.12"]),
        ({"deny_out": [ALL_TRAFFIC], "allow_out": ["*.wild.test", "203.0.113.12/32"]}, ["a.wild.test", "203.0.113.12"]),
        ({"deny_out": ["203.0.113.10"]}, ["a.wild.test", "203.0.113.12"]),
        ({"allow_internet_access": False}, []),
    ]:
        sandbox.update_network(network)
        assert reached(sandbox, *hosts) == open_ones, network
    assert sandbox.get_info().network["deny_out"] == [ALL_TRAFFIC]
    assert reached(create(allow_internet_access=False), *hosts) == []


def test_secrets_and_rules(create):
    made = Secret.create("Api-Key", "first-value", metadata={"team": "a"})
    assert (made.name, made.version) == ("api-key", 1)
    with pytest.raises(SecretException, match="already"):
        Secret.create("api-key", "other-value")

    def setting(value):
        return [{"transform": {"headers": {"Authorization": value}}}]

    rules = {"api.test": setting(f"Bearer {Secret.fill(made)};"), "*.test": setting("wide"), "*.wild.test": setting("narrow")}
    sandbox = create(network={"rules": rules})
    assert sandbox.get_info().network["rules"] == rules
    sandbox.commands.run("curl -fsS https://api.test/first https://web.test/wide https://a.wild.test/narrow")
    updated = Secret.update(made.secret_id, "second-value")
    assert (updated.version, updated.metadata) == (2, {"team": "a"})
    assert "second-value" not in sandbox.commands.run("curl -fsSi --compressed https://api.test/echo").stdout

    assert [secret.secret_id for secret in Secret.list().next_items()] == [made.secret_id]
    sandbox.kill()
    assert (Secret.destroy("api-key"), Secret.destroy("api-key")) == (True, False)
    with pytest.raises(SecretNotFoundException):
        Secret.get_info(made.secret_id)
