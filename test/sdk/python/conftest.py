import time

import pytest
from e2b import Sandbox

PATIENCE_SECONDS = 120


@pytest.fixture
def create():
    made = []

    def make(*args, **options):
        made.append(Sandbox.create(*args, **options))
        return made[-1]

    yield make
    for sandbox in made:
        sandbox.kill()


@pytest.fixture(scope="module")
def shared():
    with Sandbox.create(timeout=1200, envs={"OF_SANDBOX": "one", "OVERRIDDEN": "old"}) as sandbox:
        yield sandbox


@pytest.fixture
def eventually():
    def wait(holds):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not holds():
            assert time.monotonic() < deadline, "gave up waiting"
            time.sleep(0.05)

    return wait
