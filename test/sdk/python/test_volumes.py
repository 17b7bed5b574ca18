import asyncio
import io
import os
import uuid
from collections.abc import Callable, Iterator

import pytest
from e2b import (
    AsyncVolume,
    AuthenticationException,
    Sandbox,
    SandboxException,
    Volume,
    VolumeException,
    VolumeFileType,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)


@pytest.fixture
def volume() -> Iterator[Volume]:
    made = Volume.create(f"test-{uuid.uuid4()}")
    yield made
    Volume.destroy(made.volume_id)


def test_volumes_are_listed_found_and_destroyed(volume: Volume) -> None:
    assert volume.name in [each.name for each in Volume.list()]
    assert Volume.connect(volume.volume_id).name == volume.name
    for name in (volume.name, "not a name"):
        with pytest.raises(VolumeException):
            Volume.create(name)
    assert not Volume.destroy(volume.name)
    assert Volume.destroy(volume.volume_id)
    assert not Volume.destroy(volume.volume_id)
    with pytest.raises(VolumeNotFoundException):
        Volume.connect(volume.volume_id)


def test_content_needs_no_sandbox(volume: Volume) -> None:
    assert volume.list("/") == []
    folder = volume.make_dir("/a b/ü", uid=1000, gid=7, mode=0o2750, force=True)
    assert (folder.type, folder.uid, folder.gid, folder.mode) == (VolumeFileType.DIRECTORY, 1000, 7, 0o2750)
    content = os.urandom(3 << 20)
    file = volume.write_file("a b/ü/50%+", io.BytesIO(content), mode=0o600)
    assert (file.path, file.size, file.mode) == ("/a b/ü/50%+", len(content), 0o600)
    assert file.ctime >= file.mtime >= folder.mtime
    assert b"".join(volume.read_file(file.path, format="stream")) == content
    assert [each.name for each in volume.list("/", depth=3)] == ["a b", "ü", "50%+"]
    assert Sandbox.list().next_items() == []

    with pytest.raises(VolumeException, match="already exists"):
        volume.write_file(file.path, "other")
    volume.write_file(file.path, "other", force=True)
    assert volume.read_file(file.path) == "other"
    assert volume.update_metadata(file.path, uid=5).uid == 5
    assert not volume.exists(file.path + "/below")
    volume.remove("/a b")
    for call in (volume.read_file, volume.get_info, volume.list, volume.remove):
        with pytest.raises(VolumePathNotFoundException):
            call("/a b")


def test_a_token_opens_only_its_volume(volume: Volume) -> None:
    other = Volume.create(f"other-{uuid.uuid4()}")
    for token in (other.token, os.environ["E2B_API_KEY"]):
        with pytest.raises(AuthenticationException):
            volume.read_file("/file", token=token)
    Volume.destroy(other.volume_id)


def test_sandboxes_take_turns(volume: Volume, create: Callable[..., Sandbox]) -> None:
    volume.write_file("/given", "uploaded")
    first = create(volume_mounts={"/mnt/data": volume})
    assert first.get_info().volume_mounts == [{"name": volume.name, "path": "/mnt/data"}]
    assert first.commands.run("cat /mnt/data/given; echo -n made > /mnt/data/made").stdout == "uploaded"
    assert volume.read_file("/made") == "made"
    with pytest.raises(SandboxException, match="for writing"):
        create(volume_mounts={"/mnt/data": volume})
    with pytest.raises(VolumeException, match="for writing"):
        Volume.destroy(volume.volume_id)
    first.pause()
    first.connect().files.write("/mnt/data/made", "after a pause")
    first.kill()
    assert create(volume_mounts={"/elsewhere": volume.name}).files.read("/elsewhere/made") == "after a pause"


def test_calls_at_once(volume: Volume) -> None:
    async def write_and_read() -> list[str]:
        same = await AsyncVolume.connect(volume.volume_id)
        await asyncio.gather(*(same.write_file(f"/{n}", str(n)) for n in range(12)))
        return await asyncio.gather(*(same.read_file(f"/{n}") for n in range(12)))

    assert asyncio.run(write_and_read()) == [str(n) for n in range(12)]
