"""Template builds. HUTCH_TEST_IMAGE is a small image with bash and no accounts, in a registry that needs a password."""

import asyncio
import os
import time
import traceback
from pathlib import Path
from typing import Any

import pytest
from e2b import (
    AsyncTemplate,
    BuildException,
    Sandbox,
    Template,
    TemplateException,
    wait_for_file,
    wait_for_port,
)
from e2b.exceptions import TemplateNotFoundException
from e2b.template.main import TemplateBuilder, TemplateClass
from e2b.template.types import TemplateBuildStatus

IMAGE = os.environ["HUTCH_TEST_IMAGE"]
AWKWARD = "a 'b' \"c\" \\ `id` $(id) #d\nRUN false\n<<EOF"


def small(context: Path | None = None) -> TemplateBuilder:
    return Template(file_context_path=context).from_image(IMAGE, username="me", password="secret")


def build(template: TemplateClass, name: str, **options: Any) -> list[str]:
    lines: list[str] = []
    Template.build(template, name, on_build_logs=lambda entry: lines.append(entry.message), **options)
    return lines


def output(template: str, command: str) -> str:
    with Sandbox.create(template) as sandbox:
        return sandbox.commands.run(command).stdout


def test_steps_make_a_template_that_starts_warm(tmp_path: Path) -> None:
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.txt").write_text("copied")
    (tmp_path / "src/left-out").write_text("")
    (tmp_path / "src/link.txt").symlink_to("a.txt")
    template = (
        small(tmp_path)
        .copy("src/*.txt", "in home")
        .copy("src/a.txt", "/etc/$a\nb", user="root", mode=0o600)
        .set_envs({"TEXT": AWKWARD})
        .run_cmd('echo "$(id -un) $PWD" >first\nprintf %s "$TEXT" >text')
        .run_cmd("id -un >/home/user/second", user="root")
        .set_user("worker")
        .set_workdir("/srv/app")
        .set_start_cmd('printf %s "$TEXT" >started; sleep 1000', wait_for_file("started"))
    )
    info = Template.build(template, "py-steps", cpu_count=2, memory_mb=384)

    with Sandbox.create(info.template_id) as sandbox:
        described = sandbox.get_info()
        assert (described.cpu_count, described.memory_mb) == (2, 384)
        assert sandbox.commands.run('echo "$(id -un) $PWD ${TEXT-unset}"').stdout == "worker /srv/app unset\n"
        assert sandbox.files.read("/srv/app/started") == sandbox.files.read("/home/user/text") == AWKWARD
        assert sandbox.commands.run("cd ~user; cat first second; stat -c %U second").stdout == "user /home/user\nroot\nuser\n"
        assert sandbox.commands.run("cd ~user/in*; stat -c '%N %U' *").stdout == "'a.txt' user\n'link.txt' -> 'a.txt' user\n"
        assert sandbox.commands.run("stat -c '%a %U' /etc/'$a\nb'").stdout == "600 root\n"

    # A template on it keeps its size, its variables for steps, and its start command as that ran.
    build(Template().from_template("py-steps").run_cmd('[ -n "$TEXT" ] && rm -f started', user="root"), "py-child")
    assert output("py-child", "id -un; stat -c %U started") == "user\nworker\n"
    default_build = Template.get_info("py-child").default_build
    assert default_build is not None and default_build.memory_mb == 384


def test_the_cache_serves_until_it_is_skipped(tmp_path: Path) -> None:
    (tmp_path / "file").write_text("one")

    def steps(skip_last: bool = False) -> TemplateBuilder:
        template = small(tmp_path).copy("file", "file").run_cmd("cat file")
        return (template.skip_cache() if skip_last else template).run_cmd("echo last")

    def ran(lines: list[str]) -> list[str]:
        return [line for line in lines if line in ("one", "two", "last", "Uploaded 'file'")]

    assert ran(build(steps(), "py-cache")) == ["Uploaded 'file'", "one", "last"]
    assert ran(build(steps(), "py-cache")) == []
    assert ran(build(steps(skip_last=True), "py-cache")) == ["last"]
    assert ran(build(steps(), "py-cache", skip_cache=True)) == ["one", "last"]
    (tmp_path / "file").write_text("two")
    assert ran(build(steps(), "py-cache")) == ["Uploaded 'file'", "two", "last"]


def test_a_failure_points_at_its_step() -> None:
    good = small().run_cmd("true")
    cases: dict[str, tuple[TemplateClass, str]] = {
        "exited with code 3; its last output:\nwhy": (small().run_cmd("echo why; exit 3").run_cmd("true"), "exit 3"),
        "nobody-here": (small().run_cmd("true", user="nobody-here"), "nobody-here"),
        "must not contain =": (small().set_envs({"A=B": ""}), "A=B"),
        'template "absent': (Template().from_template("absent"), "absent"),
        "refused access": (Template().from_image(IMAGE, username="me", password="wrong"), "wrong"),
        "needs ss": (small().set_start_cmd("true", wait_for_port(80)), "wait_for_port"),
        "start command exited with code 4": (good.set_start_cmd("exit 4", "false"), "exit 4"),
    }
    for message, (template, source) in cases.items():
        with pytest.raises(BuildException, match=message) as raised:
            build(template, "py-failed")
        assert source in (traceback.extract_tb(raised.tb)[-1].line or "")
    assert not Template.exists("py-failed")
    assert [b.status for b in Template.list_builds("py-failed").next_items()] == [TemplateBuildStatus.ERROR] * len(cases)
    assert Template.delete("py-failed")


def test_what_is_unsupported_is_refused_by_name() -> None:
    with pytest.raises(BuildException, match="aws"):
        build(Template().from_aws_registry(IMAGE, "id", "key", "region"), "py-refused")
    with pytest.raises(BuildException, match="gcp"):
        build(Template().from_gcp_registry(IMAGE, {}), "py-refused")
    with pytest.raises(BuildException, match="maxCpuCount"):
        build(small(), "py-refused", max_cpu_count=4)


def test_tags_listing_and_deletion() -> None:
    first = Template.build(small(), "py-tags:v1", tags=["stable"])
    assert sorted(first.tags) == ["stable", "v1"]
    assert Template.exists("py-tags") and Template.exists("py-tags:v1") and not Template.exists("py-tags:v2")
    assert Template.get_info("py-tags").default_build is None
    second = Template.build(small().set_workdir("/etc"), "py-tags")
    assert second.tags == ["default"]

    assert Template.assign_tags("py-tags:v1", ["old", "gone"]).build_id == first.build_id
    Template.remove_tags("py-tags", ["gone", "stable"])
    assert {tag.tag: tag.build_id for tag in Template.get_tags("py-tags")} == {
        "default": second.build_id,
        "latest": second.build_id,
        "old": first.build_id,
        "v1": first.build_id,
    }
    with pytest.raises(TemplateException):
        Template.assign_tags("py-tags:v1", ["fine", "not:fine"])
    assert not Template.exists("py-tags:fine")
    assert [output(f"py-tags:{tag}", "pwd") for tag in ("default", "old", first.build_id)] == ["/etc\n", "/home/user\n", "/home/user\n"]

    pages = Template.list_builds("py-tags", limit=1)
    assert [pages.next_items()[0].build_id for _ in range(2)] == [second.build_id, first.build_id] and not pages.has_next
    assert [b.tags for b in Template.list_builds("py-tags", tags=["old"]).next_items()] == [["old", "v1"]]
    assert Template.list_builds("py-tags", statuses=[TemplateBuildStatus.ERROR]).next_items() == []
    listing, listed = Template.list(limit=1), {}
    while listing.has_next:
        listed |= {template.template_id: template for template in listing.next_items()}
    assert (listed["py-tags"].build_id, listed["py-tags"].build_count, listed["base"].is_default) == (second.build_id, 2, True)

    assert Template.delete("py-tags") and not Template.delete("py-tags")
    with pytest.raises(TemplateNotFoundException):
        Template.get_info("py-tags")


def test_a_build_in_the_background_has_all_of_its_log() -> None:
    async def follow() -> list[str]:
        template = AsyncTemplate().from_image(IMAGE, username="me", password="secret").run_cmd("printf '%s\\n' {1..2500}")
        info = await AsyncTemplate.build_in_background(template, "py-background")
        lines: list[str] = []
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            status = await AsyncTemplate.get_build_status(info, logs_offset=len(lines))
            lines += [entry.message for entry in status.log_entries]
            if status.status != TemplateBuildStatus.BUILDING and not status.log_entries:
                break
            await asyncio.sleep(0.05)
        assert await AsyncTemplate.alias_exists("py-background")
        return lines

    assert [line for line in asyncio.run(follow()) if line.isdigit()] == [str(n) for n in range(1, 2501)]
